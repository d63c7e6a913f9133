use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use strum::VariantArray;

use super::*;

const DONE: TurnStatus = TurnStatus::Over(TurnEnd::Stopped(StopReason::EndTurn));

/// A monitor with a clock that only the test moves.
struct MonitorWithClock {
    monitor: TurnMonitor,
    now: Instant,
}

impl MonitorWithClock {
    fn new(family: AgentFamily) -> Self {
        Self { monitor: TurnMonitor::new(family), now: Instant::now() }
    }

    fn record(&mut self, signal: AgentSignal) -> TurnStatus {
        self.monitor.record(signal, self.now);
        self.after(0)
    }

    fn end_turn(&mut self, last_message: &str) -> TurnStatus {
        self.monitor.record(AgentSignal::Said(last_message.into()), self.now);
        self.monitor.record_stop(StopReason::EndTurn, self.now);
        self.after(0)
    }

    fn after(&mut self, seconds: u64) -> TurnStatus {
        self.now += Duration::from_secs(seconds);
        let status = self.monitor.status(self.now, true);
        if matches!(status, TurnStatus::Over(_)) {
            self.monitor.start_turn();
        }
        status
    }
}

fn retrying(words: &str, seconds: Option<u64>) -> AgentSignal {
    AgentSignal::Retrying {
        model_error: ModelError::read(words, "", &ZonedDateTime::now()),
        delay: seconds.map(Duration::from_secs),
    }
}

fn running(titles: &[&str]) -> AgentSignal {
    AgentSignal::BackgroundCommands(titles.iter().map(|title| (title.to_string(), title.to_string())).collect())
}

fn model_error(status: TurnStatus) -> ModelError {
    let TurnStatus::Over(TurnEnd::ModelFailed(model_error)) = status else { panic!("{status:?}") };
    model_error
}

fn is_under_way(status: TurnStatus) -> bool {
    matches!(status, TurnStatus::UnderWay(_))
}

#[test]
fn an_agent_that_keeps_retrying_is_stopped_and_one_that_recovers_is_not() {
    let mut clocked = MonitorWithClock::new(AgentFamily::Claude);
    for _ in 0..3 {
        assert!(is_under_way(clocked.record(retrying("status 401", Some(1)))));
        assert!(is_under_way(clocked.record(retrying("status 401", Some(2)))));
        clocked.record(AgentSignal::CalledTool);
    }
    for _ in 0..2 {
        clocked.record(retrying("status 401", Some(1)));
    }
    assert_eq!(model_error(clocked.record(retrying("status 401", Some(1)))).cause, ModelErrorCause::SignedOut);

    let until = model_error(clocked.record(retrying("status 429", Some(3600)))).until.unwrap();
    assert!((3590..=3600).contains(&until.duration_since(Timestamp::now()).as_secs()));

    assert!(is_under_way(clocked.record(retrying("status 429", None))));
    assert_eq!(model_error(clocked.after(20)).cause, ModelErrorCause::UsageLimit);
}

#[test]
fn a_command_that_ends_wakes_the_worker_or_has_it_told() {
    let mut clocked = MonitorWithClock::new(AgentFamily::Claude);
    clocked.record(running(&["build"]));
    assert!(is_under_way(clocked.end_turn("I will go on when it ends.")));
    assert!(is_under_way(clocked.after(29)) && is_under_way(clocked.record(running(&[]))));
    clocked.record(AgentSignal::Busy(true));
    assert!(is_under_way(clocked.after(600)) && is_under_way(clocked.record(AgentSignal::Busy(false))));
    assert_eq!(clocked.after(2), DONE);

    let mut clocked = MonitorWithClock::new(AgentFamily::Codex);
    clocked.record(AgentSignal::CommandStarted { id: "1".into(), title: "build".into() });
    assert!(is_under_way(clocked.end_turn("Started.")));
    assert_eq!(clocked.record(AgentSignal::CommandEnded { id: "1".into() }), TurnStatus::Over(TurnEnd::CommandsEnded));
    assert_eq!(clocked.end_turn("Done."), DONE);
}

#[test]
fn a_command_that_goes_on_is_waited_for_as_long_as_the_worker_says() {
    let mut clocked = MonitorWithClock::new(AgentFamily::Claude);
    let asks = || TurnStatus::Over(TurnEnd::CommandsRunning(vec!["serve".into()]));
    clocked.record(running(&["serve"]));
    clocked.end_turn("Started.");
    assert_eq!(clocked.after(30), asks());
    clocked.end_turn("Waiting.");
    assert!(is_under_way(clocked.after(59)));
    assert_eq!(clocked.after(1), asks());
    assert_eq!(clocked.end_turn("That is only the dev server. The work is done."), DONE);
    assert_eq!(clocked.end_turn("Fixed."), DONE);
}

#[test]
fn an_empty_last_reply_is_no_claim_from_an_agent_that_hides_its_errors() {
    let mut clocked = MonitorWithClock::new(AgentFamily::Gemini);
    clocked.record(AgentSignal::Said("Let me look.".into()));
    clocked.record(AgentSignal::CalledTool);
    assert_eq!(clocked.end_turn(""), TurnStatus::Over(TurnEnd::Silent { again: false }));
    assert_eq!(clocked.end_turn(" "), TurnStatus::Over(TurnEnd::Silent { again: true }));
    assert_eq!(clocked.end_turn("Done."), DONE);
    assert_eq!(MonitorWithClock::new(AgentFamily::Other).end_turn(""), DONE);
}

fn any_signal() -> impl Strategy<Value = AgentSignal> {
    proptest::sample::select(vec![
        AgentSignal::Said("Done.".into()),
        AgentSignal::Thought,
        AgentSignal::CalledTool,
        AgentSignal::Failing,
        AgentSignal::Busy(false),
        retrying("status 503", None),
        retrying("status 429", Some(1)),
        retrying("SAFETY_BLOCKED", Some(1)),
        running(&["a", "b"]),
        running(&[]),
    ])
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_stopped_turn_ends_and_is_never_done_after_a_failure_or_over_a_running_command(
        family in proptest::sample::select(AgentFamily::VARIANTS),
        signals in prop::collection::vec(any_signal(), 0..12),
    ) {
        let mut clocked = MonitorWithClock::new(family);
for signal in &signals { clocked.monitor.record(signal.clone(), clocked.now); }
        clocked.monitor.record_stop(StopReason::EndTurn, clocked.now);
        let status = match clocked.after(0) {
            TurnStatus::UnderWay(_) => clocked.after(30),
            over => over,
        };
        let last_list = signals.iter().rfind(|signal| matches!(signal, AgentSignal::BackgroundCommands(_)));
        if signals.contains(&AgentSignal::Failing) || last_list == Some(&running(&["a", "b"])) {
            prop_assert_ne!(&status, &DONE);
        }
        prop_assert!(!is_under_way(status));
    }
}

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

    fn hear(&mut self, signal: AgentSignal) -> TurnStatus {
        self.monitor.hear(signal, self.now);
        self.after(0)
    }

    fn end_turn(&mut self, last_words: &str) -> TurnStatus {
        self.monitor.hear(AgentSignal::Said(last_words.into()), self.now);
        self.monitor.hear_stop(StopReason::EndTurn, self.now);
        self.after(0)
    }

    fn after(&mut self, seconds: u64) -> TurnStatus {
        self.now += Duration::from_secs(seconds);
        let standing = self.monitor.standing(self.now, true);
        if matches!(standing, TurnStatus::Over(_)) {
            self.monitor.start_turn();
        }
        standing
    }
}

fn retrying(words: &str, seconds: Option<u64>) -> AgentSignal {
    AgentSignal::Retrying {
        trouble: ModelError::read(words, "", &ZonedDateTime::now()),
        delay: seconds.map(Duration::from_secs),
    }
}

fn running(titles: &[&str]) -> AgentSignal {
    AgentSignal::BackgroundCommands(titles.iter().map(|title| (title.to_string(), title.to_string())).collect())
}

fn trouble(standing: TurnStatus) -> ModelError {
    let TurnStatus::Over(TurnEnd::Troubled(trouble)) = standing else { panic!("{standing:?}") };
    trouble
}

fn is_under_way(standing: TurnStatus) -> bool {
    matches!(standing, TurnStatus::UnderWay(_))
}

#[test]
fn an_agent_that_keeps_retrying_is_stopped_and_one_that_recovers_is_not() {
    let mut story = MonitorWithClock::new(AgentFamily::Claude);
    for _ in 0..3 {
        assert!(is_under_way(story.hear(retrying("status 401", Some(1)))));
        assert!(is_under_way(story.hear(retrying("status 401", Some(2)))));
        story.hear(AgentSignal::CalledTool);
    }
    (0..2).for_each(|_| drop(story.hear(retrying("status 401", Some(1)))));
    assert_eq!(trouble(story.hear(retrying("status 401", Some(1)))).cause, ModelErrorCause::SignedOut);

    let until = trouble(story.hear(retrying("status 429", Some(3600)))).until.unwrap();
    assert!((3590..=3600).contains(&until.duration_since(Timestamp::now()).as_secs()));

    assert!(is_under_way(story.hear(retrying("status 429", None))));
    assert_eq!(trouble(story.after(20)).cause, ModelErrorCause::UsageLimit);
}

#[test]
fn a_command_that_ends_wakes_the_worker_or_has_it_told() {
    let mut story = MonitorWithClock::new(AgentFamily::Claude);
    story.hear(running(&["build"]));
    assert!(is_under_way(story.end_turn("I will go on when it ends.")));
    assert!(is_under_way(story.after(29)) && is_under_way(story.hear(running(&[]))));
    story.hear(AgentSignal::Busy(true));
    assert!(is_under_way(story.after(600)) && is_under_way(story.hear(AgentSignal::Busy(false))));
    assert_eq!(story.after(2), DONE);

    let mut story = MonitorWithClock::new(AgentFamily::Codex);
    story.hear(AgentSignal::CommandStarted { id: "1".into(), title: "build".into() });
    assert!(is_under_way(story.end_turn("Started.")));
    assert_eq!(story.hear(AgentSignal::CommandEnded { id: "1".into() }), TurnStatus::Over(TurnEnd::CommandsEnded));
    assert_eq!(story.end_turn("Done."), DONE);
}

#[test]
fn a_command_that_goes_on_is_waited_for_as_long_as_the_worker_says() {
    let mut story = MonitorWithClock::new(AgentFamily::Claude);
    let asks = || TurnStatus::Over(TurnEnd::CommandsRunning(vec!["serve".into()]));
    story.hear(running(&["serve"]));
    story.end_turn("Started.");
    assert_eq!(story.after(30), asks());
    story.end_turn("Waiting.");
    assert!(is_under_way(story.after(59)));
    assert_eq!(story.after(1), asks());
    assert_eq!(story.end_turn("That is only the dev server. The work is done."), DONE);
    assert_eq!(story.end_turn("Fixed."), DONE);
}

#[test]
fn an_empty_last_reply_is_no_claim_from_an_agent_that_hides_its_errors() {
    let mut story = MonitorWithClock::new(AgentFamily::Gemini);
    story.hear(AgentSignal::Said("Let me look.".into()));
    story.hear(AgentSignal::CalledTool);
    assert_eq!(story.end_turn(""), TurnStatus::Over(TurnEnd::Silent { again: false }));
    assert_eq!(story.end_turn(" "), TurnStatus::Over(TurnEnd::Silent { again: true }));
    assert_eq!(story.end_turn("Done."), DONE);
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
        let mut story = MonitorWithClock::new(family);
        signals.iter().for_each(|signal| story.monitor.hear(signal.clone(), story.now));
        story.monitor.hear_stop(StopReason::EndTurn, story.now);
        let standing = match story.after(0) {
            TurnStatus::UnderWay(_) => story.after(30),
            over => over,
        };
        let last_list = signals.iter().rfind(|signal| matches!(signal, AgentSignal::BackgroundCommands(_)));
        if signals.contains(&AgentSignal::Failing) || last_list == Some(&running(&["a", "b"])) {
            prop_assert_ne!(&standing, &DONE);
        }
        prop_assert!(!is_under_way(standing));
    }
}

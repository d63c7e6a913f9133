use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use strum::VariantArray;

use super::*;

const DONE: Standing = Standing::Over(Ending::Stopped(StopReason::EndTurn));

/// A monitor with a clock that only the test moves.
struct Story {
    monitor: Monitor,
    now: Instant,
}

impl Story {
    fn new(family: Family) -> Self {
        Self { monitor: Monitor::new(family), now: Instant::now() }
    }

    fn hear(&mut self, signal: Signal) -> Standing {
        self.monitor.hear(signal, self.now);
        self.after(0)
    }

    fn end_turn(&mut self, last_words: &str) -> Standing {
        self.monitor.hear(Signal::Said(last_words.into()), self.now);
        self.monitor.hear_stop(StopReason::EndTurn, self.now);
        self.after(0)
    }

    fn after(&mut self, seconds: u64) -> Standing {
        self.now += Duration::from_secs(seconds);
        let standing = self.monitor.standing(self.now, true);
        if matches!(standing, Standing::Over(_)) {
            self.monitor.start_turn();
        }
        standing
    }
}

fn retrying(words: &str, seconds: Option<u64>) -> Signal {
    Signal::Retrying {
        trouble: Trouble::read(words, "", &ZonedDateTime::now()),
        delay: seconds.map(Duration::from_secs),
    }
}

fn running(titles: &[&str]) -> Signal {
    Signal::BackgroundCommands(titles.iter().map(|title| (title.to_string(), title.to_string())).collect())
}

fn trouble(standing: Standing) -> Trouble {
    let Standing::Over(Ending::Troubled(trouble)) = standing else { panic!("{standing:?}") };
    trouble
}

fn is_under_way(standing: Standing) -> bool {
    matches!(standing, Standing::UnderWay(_))
}

#[test]
fn an_agent_that_keeps_retrying_is_stopped_and_one_that_recovers_is_not() {
    let mut story = Story::new(Family::Claude);
    for _ in 0..3 {
        assert!(is_under_way(story.hear(retrying("status 401", Some(1)))));
        assert!(is_under_way(story.hear(retrying("status 401", Some(2)))));
        story.hear(Signal::CalledTool);
    }
    (0..2).for_each(|_| drop(story.hear(retrying("status 401", Some(1)))));
    assert_eq!(trouble(story.hear(retrying("status 401", Some(1)))).cause, Cause::SignedOut);

    let until = trouble(story.hear(retrying("status 429", Some(3600)))).until.unwrap();
    assert!((3590..=3600).contains(&until.duration_since(Timestamp::now()).as_secs()));

    assert!(is_under_way(story.hear(retrying("status 429", None))));
    assert_eq!(trouble(story.after(20)).cause, Cause::UsageLimit);
}

#[test]
fn a_command_that_ends_wakes_the_worker_or_has_it_told() {
    let mut story = Story::new(Family::Claude);
    story.hear(running(&["build"]));
    assert!(is_under_way(story.end_turn("I will go on when it ends.")));
    assert!(is_under_way(story.after(29)) && is_under_way(story.hear(running(&[]))));
    story.hear(Signal::Busy(true));
    assert!(is_under_way(story.after(600)) && is_under_way(story.hear(Signal::Busy(false))));
    assert_eq!(story.after(2), DONE);

    let mut story = Story::new(Family::Codex);
    story.hear(Signal::CommandStarted { id: "1".into(), title: "build".into() });
    assert!(is_under_way(story.end_turn("Started.")));
    assert_eq!(story.hear(Signal::CommandEnded { id: "1".into() }), Standing::Over(Ending::CommandsEnded));
    assert_eq!(story.end_turn("Done."), DONE);
}

#[test]
fn a_command_that_goes_on_is_waited_for_as_long_as_the_worker_says() {
    let mut story = Story::new(Family::Claude);
    let asks = || Standing::Over(Ending::CommandsRunning(vec!["serve".into()]));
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
    let mut story = Story::new(Family::Gemini);
    story.hear(Signal::Said("Let me look.".into()));
    story.hear(Signal::CalledTool);
    assert_eq!(story.end_turn(""), Standing::Over(Ending::Silent { again: false }));
    assert_eq!(story.end_turn(" "), Standing::Over(Ending::Silent { again: true }));
    assert_eq!(story.end_turn("Done."), DONE);
    assert_eq!(Story::new(Family::Other).end_turn(""), DONE);
}

fn any_signal() -> impl Strategy<Value = Signal> {
    proptest::sample::select(vec![
        Signal::Said("Done.".into()),
        Signal::Thought,
        Signal::CalledTool,
        Signal::Failing,
        Signal::Busy(false),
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
        family in proptest::sample::select(Family::VARIANTS),
        signals in prop::collection::vec(any_signal(), 0..12),
    ) {
        let mut story = Story::new(family);
        signals.iter().for_each(|signal| story.monitor.hear(signal.clone(), story.now));
        story.monitor.hear_stop(StopReason::EndTurn, story.now);
        let standing = match story.after(0) {
            Standing::UnderWay(_) => story.after(30),
            over => over,
        };
        let last_list = signals.iter().rfind(|signal| matches!(signal, Signal::BackgroundCommands(_)));
        if signals.contains(&Signal::Failing) || last_list == Some(&running(&["a", "b"])) {
            prop_assert_ne!(&standing, &DONE);
        }
        prop_assert!(!is_under_way(standing));
    }
}

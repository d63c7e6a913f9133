//! How far a subscription has got, and the rules for retrying and giving up. It reads no clock and does no I/O.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::outbound::Fault;

/// The seconds before each retry: about twenty minutes in all. The first is short, because a receiver often answers 503
/// until the subscription's own answer has reached it.
const RETRIES: [u64; 6] = [2, 10, 30, 120, 300, 720];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// How many events may be waiting for a retry before later ones are held back.
const PENDING: usize = 100;
const RECENT: usize = 5;
const HOUR: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Every event up to here is delivered, given up, or in `pending`.
    pub cursor: i64,
    pub pending: Vec<Pending>,
    pub last_delivery: Option<Timestamp>,
    pub streak: Option<Streak>,
    /// The last attempts, oldest first, each with how it failed if it did.
    #[serde(default)]
    pub recent: Vec<(Timestamp, Option<Fault>)>,
    /// The renewal under which it stopped. The next one starts it again.
    pub stopped_under: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Pending {
    pub seq: i64,
    failures: usize,
    pub due: Timestamp,
}

/// Failures with no success and no break of an hour between them.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Streak {
    pub since: Timestamp,
    last: Timestamp,
    pub fault: Fault,
}

pub(super) enum Attempt {
    Delivered,
    /// The receiver said not to send this one again.
    Rejected,
    Failed {
        fault: Fault,
        retry_after: Option<Duration>,
    },
}

impl Progress {
    pub fn starting_after(cursor: i64) -> Self {
        Self { cursor, ..Self::default() }
    }

    pub fn has_room(&self) -> bool {
        self.pending.len() < PENDING
    }

    pub fn soonest(&self) -> Option<Pending> {
        self.pending.iter().copied().min_by_key(|pending| pending.due)
    }

    /// A cursor that skips nothing that may still be delivered, other than `settled`.
    pub fn watermark(&self, settled: Option<i64>) -> i64 {
        let open = self.pending.iter().map(|pending| pending.seq).filter(|seq| Some(*seq) != settled);
        open.min().map_or(self.cursor.max(settled.unwrap_or(0)), |seq| seq - 1)
    }

    /// `jitter` is a factor near 1.
    pub fn record(&mut self, seq: i64, attempt: &Attempt, now: Timestamp, jitter: f64) {
        let failures =
            self.pending.extract_if(.., |pending| pending.seq == seq).last().map_or(0, |pending| pending.failures);
        self.cursor = self.cursor.max(seq);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT - 1));
        let fault = match *attempt {
            Attempt::Delivered => {
                self.recent.push((now, None));
                return (self.last_delivery, self.streak) = (Some(now), None);
            }
            Attempt::Rejected => Fault::Http4xx,
            Attempt::Failed { fault, retry_after } => {
                let pause = RETRIES.get(failures).map(|seconds| Duration::from_secs(*seconds).mul_f64(jitter));
                let pause = pause.map(|pause| pause.max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER)));
                self.pending.extend(pause.map(|pause| Pending { seq, failures: failures + 1, due: now + pause }));
                fault
            }
        };
        self.recent.push((now, Some(fault)));
        let since = self.streak.filter(|streak| now < streak.last + HOUR).map_or(now, |streak| streak.since);
        self.streak = Some(Streak { since, last: now, fault });
    }

    /// Whether it has failed for a day or, having no expiry, for a week.
    pub fn is_hopeless(&self, has_expiry: bool) -> bool {
        self.streak.is_some_and(|streak| streak.last >= streak.since + HOUR * if has_expiry { 24 } else { 7 * 24 })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const FAILED: Attempt = Attempt::Failed { fault: Fault::Timeout, retry_after: None };

    #[test]
    fn an_event_is_tried_seven_times_over_about_twenty_minutes() {
        let (mut progress, mut tries) = (Progress::default(), vec![Timestamp::UNIX_EPOCH]);
        progress.record(1, &FAILED, tries[0], 1.0);
        while let Some(Pending { due, .. }) = progress.soonest() {
            tries.push(due);
            progress.record(1, &FAILED, due, 1.0);
        }
        assert_eq!((tries.len(), tries[6].as_second() / 60, progress.watermark(None)), (7, 19, 1));
        progress.record(2, &Attempt::Failed { fault: Fault::Http4xx, retry_after: Some(HOUR) }, tries[0], 1.0);
        assert_eq!(progress.soonest().unwrap().due.as_second(), 600);
    }

    #[test]
    fn only_an_unbroken_day_or_week_of_failures_is_hopeless() {
        let first_hopeless = |minutes_apart: i64, succeeds_at: i64, has_expiry: bool| {
            let mut progress = Progress::default();
            (0..1000).find(|step| {
                let attempt = if *step == succeeds_at { Attempt::Delivered } else { FAILED };
                progress.record(*step, &attempt, Timestamp::from_second(step * minutes_apart * 60).unwrap(), 1.0);
                progress.is_hopeless(has_expiry)
            })
        };
        assert_eq!([first_hopeless(30, -1, true), first_hopeless(30, 40, true)], [Some(48), Some(41 + 48)]);
        assert_eq!([first_hopeless(30, -1, false), first_hopeless(60, -1, true)], [Some(7 * 48), None]);
    }

    #[test]
    fn a_watermark_never_passes_an_event_that_may_still_come() {
        for seed in 0..200 {
            let (mut random, mut progress, mut settled) =
                (StdRng::seed_from_u64(seed), Progress::default(), BTreeSet::new());
            for _ in 0..60 {
                let seq =
                    progress.soonest().filter(|_| random.random()).map_or(progress.cursor + 1, |pending| pending.seq);
                assert!(
                    (1..=progress.watermark(Some(seq))).all(|it| it == seq || settled.contains(&it)),
                    "seed {seed}"
                );
                let attempt = if random.random_bool(0.4) { Attempt::Delivered } else { FAILED };
                progress.record(seq, &attempt, Timestamp::UNIX_EPOCH, random.random_range(0.9..1.1));
                settled.extend(progress.pending.iter().all(|pending| pending.seq != seq).then_some(seq));
                assert_eq!(
                    progress.watermark(None),
                    (1..).find(|it| !settled.contains(it)).unwrap() - 1,
                    "seed {seed}"
                );
            }
        }
    }
}

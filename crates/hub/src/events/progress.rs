//! How far a subscription has got, and the rules for retrying and giving up. It reads no clock and does no I/O.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::outbound::OutboundError;

/// The seconds before each retry: about twenty minutes in all. The first is short, because a receiver often answers 503
/// until the subscription's own answer has reached it.
const RETRY_DELAYS: [u64; 6] = [2, 10, 30, 120, 300, 720];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// How many events may be waiting for a retry before later ones are held back.
const PENDING_LIMIT: usize = 100;
const RECENT_ATTEMPTS_KEPT: usize = 5;
const HOUR: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct DeliveryProgress {
    /// Every event up to here is delivered, given up, or in `pending`.
    pub cursor: i64,
    pub pending: Vec<PendingRetry>,
    pub last_delivery: Option<Timestamp>,
    pub streak: Option<FailureStreak>,
    /// The last attempts, oldest first, each with its error if it failed.
    #[serde(default)]
    pub recent: Vec<(Timestamp, Option<OutboundError>)>,
    /// The renewal under which the subscription stopped. The next renewal starts it again.
    pub stopped_under: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct PendingRetry {
    pub seq: i64,
    failures: usize,
    pub due: Timestamp,
}

/// A run of failures, with no success and no break of an hour between them.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct FailureStreak {
    pub since: Timestamp,
    last: Timestamp,
    pub fault: OutboundError,
}

pub(super) enum DeliveryAttempt {
    Delivered,
    /// The receiver said not to send this event again.
    Rejected,
    Failed {
        fault: OutboundError,
        retry_after: Option<Duration>,
    },
}

impl DeliveryProgress {
    pub fn starting_after(cursor: i64) -> Self {
        Self { cursor, ..Self::default() }
    }

    pub fn has_room(&self) -> bool {
        self.pending.len() < PENDING_LIMIT
    }

    pub fn next_retry(&self) -> Option<PendingRetry> {
        self.pending.iter().copied().min_by_key(|pending| pending.due)
    }

    /// Returns a cursor that skips nothing that may still be delivered, other than the event `settled`.
    pub fn watermark(&self, settled: Option<i64>) -> i64 {
        let open = self.pending.iter().map(|pending| pending.seq).filter(|seq| Some(*seq) != settled);
        open.min().map_or(self.cursor.max(settled.unwrap_or(0)), |seq| seq - 1)
    }

    /// Records an attempt to deliver the event `seq`, and plans its retry if it failed. `jitter` is a factor near 1.
    pub fn record(&mut self, seq: i64, attempt: &DeliveryAttempt, now: Timestamp, jitter: f64) {
        let failures =
            self.pending.extract_if(.., |pending| pending.seq == seq).last().map_or(0, |pending| pending.failures);
        self.cursor = self.cursor.max(seq);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_ATTEMPTS_KEPT - 1));
        let fault = match *attempt {
            DeliveryAttempt::Delivered => {
                self.recent.push((now, None));
                self.last_delivery = Some(now);
                self.streak = None;
                return;
            }
            DeliveryAttempt::Rejected => OutboundError::Http4xx,
            DeliveryAttempt::Failed { fault, retry_after } => {
                let pause = RETRY_DELAYS.get(failures).map(|seconds| Duration::from_secs(*seconds).mul_f64(jitter));
                let pause = pause.map(|pause| pause.max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER)));
                self.pending.extend(pause.map(|pause| PendingRetry { seq, failures: failures + 1, due: now + pause }));
                fault
            }
        };
        self.recent.push((now, Some(fault)));
        let since = self.streak.filter(|streak| now < streak.last + HOUR).map_or(now, |streak| streak.since);
        self.streak = Some(FailureStreak { since, last: now, fault });
    }

    /// Whether deliveries have failed for a day or, for a subscription that has no expiry, for a week.
    pub fn should_give_up(&self, has_expiry: bool) -> bool {
        self.streak.is_some_and(|streak| streak.last >= streak.since + HOUR * if has_expiry { 24 } else { 7 * 24 })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const FAILED: DeliveryAttempt = DeliveryAttempt::Failed { fault: OutboundError::Timeout, retry_after: None };

    #[test]
    fn an_event_is_tried_seven_times_over_about_twenty_minutes() {
        let mut progress = DeliveryProgress::default();
        let mut tries = vec![Timestamp::UNIX_EPOCH];
        progress.record(1, &FAILED, tries[0], 1.0);
        while let Some(PendingRetry { due, .. }) = progress.next_retry() {
            tries.push(due);
            progress.record(1, &FAILED, due, 1.0);
        }
        assert_eq!((tries.len(), tries[6].as_second() / 60, progress.watermark(None)), (7, 19, 1));
        progress.record(
            2,
            &DeliveryAttempt::Failed { fault: OutboundError::Http4xx, retry_after: Some(HOUR) },
            tries[0],
            1.0,
        );
        assert_eq!(progress.next_retry().unwrap().due.as_second(), 600);
    }

    #[test]
    fn only_an_unbroken_day_or_week_of_failures_is_hopeless() {
        let first_give_up = |minutes_apart: i64, succeeds_at: i64, has_expiry: bool| {
            let mut progress = DeliveryProgress::default();
            (0..1000).find(|step| {
                let attempt = if *step == succeeds_at { DeliveryAttempt::Delivered } else { FAILED };
                progress.record(*step, &attempt, Timestamp::from_second(step * minutes_apart * 60).unwrap(), 1.0);
                progress.should_give_up(has_expiry)
            })
        };
        assert_eq!([first_give_up(30, -1, true), first_give_up(30, 40, true)], [Some(48), Some(41 + 48)]);
        assert_eq!([first_give_up(30, -1, false), first_give_up(60, -1, true)], [Some(7 * 48), None]);
    }

    #[test]
    fn a_watermark_never_passes_an_event_that_may_still_come() {
        for seed in 0..200 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut progress = DeliveryProgress::default();
            let mut settled = BTreeSet::new();
            for _ in 0..60 {
                let seq = progress
                    .next_retry()
                    .filter(|_| random.random())
                    .map_or(progress.cursor + 1, |pending| pending.seq);
                assert!(
                    (1..=progress.watermark(Some(seq))).all(|earlier| earlier == seq || settled.contains(&earlier)),
                    "seed {seed}"
                );
                let attempt = if random.random_bool(0.4) { DeliveryAttempt::Delivered } else { FAILED };
                progress.record(seq, &attempt, Timestamp::UNIX_EPOCH, random.random_range(0.9..1.1));
                settled.extend(progress.pending.iter().all(|pending| pending.seq != seq).then_some(seq));
                assert_eq!(
                    progress.watermark(None),
                    (1..).find(|seq| !settled.contains(seq)).unwrap() - 1,
                    "seed {seed}"
                );
            }
        }
    }
}

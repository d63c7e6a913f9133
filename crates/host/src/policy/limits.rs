//! How much of the machine tasks may take, over all repositories.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use tieline_core::Cost;

use super::{Budget, Money, Timeout};

/// Every field is optional, so that the file holds only what the owner chose.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub max_workers: Option<NonZeroUsize>,
    pub max_computers: Option<NonZeroUsize>,
    pub start_timeout: Option<Timeout>,
    pub silence_timeout: Option<Timeout>,
    pub ready_folders: Option<usize>,
    pub ready_workers: Option<usize>,
    pub ready_timeout: Option<Timeout>,
    pub task_time: Option<Budget<Timeout>>,
    pub task_cost: Option<Budget<Money>>,
    pub daily_cost: Option<Budget<Money>>,
}

impl Limits {
    /// How long a task's agents may work before the owner is asked.
    pub fn task_time(&self) -> Option<Timeout> {
        self.task_time.as_ref()?.0
    }

    pub fn task_cost(&self) -> Option<&Cost> {
        self.task_cost.as_ref()?.0.as_ref().map(|money| &money.0)
    }

    /// What all of the machine's tasks may cost between two midnights of its time zone.
    pub fn daily_cost(&self) -> Option<&Cost> {
        self.daily_cost.as_ref()?.0.as_ref().map(|money| &money.0)
    }

    /// How many tasks may be worked on at once.
    pub fn max_workers(&self) -> usize {
        self.max_workers.map_or(4, NonZeroUsize::get)
    }

    /// How many tasks may have a computer at once, also while they wait.
    pub fn max_computers(&self) -> usize {
        self.max_computers.map_or(4, NonZeroUsize::get)
    }

    /// How long a worker may take over each step of opening its session.
    pub fn start_timeout(&self) -> Timeout {
        self.start_timeout.unwrap_or(Timeout::minutes(1))
    }

    /// How long a new worker is tried for, since a person is waiting at a terminal.
    pub fn trial_timeout(&self) -> Timeout {
        self.start_timeout.unwrap_or(Timeout::seconds(20))
    }

    /// How long a worker may say nothing in the middle of a turn.
    pub fn silence_timeout(&self) -> Timeout {
        self.silence_timeout.unwrap_or(Timeout::minutes(30))
    }

    /// For how many requests a folder may be checked out and set up in advance.
    pub fn ready_folders(&self) -> usize {
        self.ready_folders.unwrap_or(4)
    }

    /// How many of those folders may have a worker that is already started.
    pub fn ready_workers(&self) -> usize {
        self.ready_workers.unwrap_or_else(|| ready_workers_for(*crate::os::MEMORY_BYTES))
    }

    /// For how long after the last work in a repository folders are made ready for it, and workers kept.
    pub fn ready_timeout(&self) -> Timeout {
        self.ready_timeout.unwrap_or(Timeout::minutes(60))
    }
}

/// A waiting worker takes about 250 MB, so by default they take at most a sixteenth of the memory. A machine reports a
/// little less than it was sold with.
fn ready_workers_for(memory_bytes: u64) -> usize {
    (memory_bytes / 3_800_000_000).clamp(1, 4) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_worker_waits_for_each_four_gigabytes() {
        let workers = [1.9, 7.7, 15.5, 128.0].map(|gigabytes| ready_workers_for((gigabytes * 1e9) as u64));
        assert_eq!(workers, [1, 2, 4, 4]);
    }
}

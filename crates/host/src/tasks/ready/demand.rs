//! Decides how many folders and workers are kept ready for each repository.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::policy::Limits;

/// Requests that come within this time of each other could not have waited for the next folder.
pub(super) const BURST_WINDOW: SignedDuration = SignedDuration::from_secs(30);
/// The registries' packages and the machine's tools change, and a folder knows of neither.
pub(super) const FOLDER_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// How one repository has been used.
#[derive(Clone, Copy, Debug)]
pub(super) struct RepoDemand {
    pub last_used: Timestamp,
    /// The most tasks that have lately started together.
    pub burst: usize,
    pub has_check: bool,
    /// How many tasks are at work and have no folder for their check yet.
    pub awaited_checks: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Allowance {
    pub work_folders: usize,
    pub check_folders: usize,
    pub workers: usize,
    /// Whether missing folders are made, and follow the owner's branch. Otherwise those that are there merely stay.
    pub is_active: bool,
}

/// Returns for how much longer folders are made for a repository, if at all.
pub(super) fn active_time_left(last_used: Timestamp, limits: &Limits, now: Timestamp) -> Option<Duration> {
    limits.ready_timeout().duration().checked_sub(now.duration_since(last_used).unsigned_abs())
}

/// Shares out the machine's limits. Each repository gets one folder before any gets a second, and the one that was used
/// last goes first.
pub(super) fn share_out(repos: &[RepoDemand], limits: &Limits, now: Timestamp) -> Vec<Allowance> {
    let is_active = |repo: &RepoDemand| active_time_left(repo.last_used, limits, now).is_some();
    let mut allowances: Vec<_> =
        repos.iter().map(|repo| Allowance { is_active: is_active(repo), ..Allowance::default() }).collect();
    let mut claims: Vec<_> = (repos.iter().enumerate())
        .filter(|(_, repo)| repo.last_used + FOLDER_LIFETIME > now)
        .flat_map(|(index, repo)| (0..if is_active(repo) { repo.burst } else { 1 }).map(move |round| (round, index)))
        .collect();
    claims.sort_by_key(|(round, index)| {
        (!allowances[*index].is_active, *round, std::cmp::Reverse(repos[*index].last_used))
    });
    for (position, (_, index)) in claims.into_iter().take(limits.ready_folders()).enumerate() {
        let allowance = &mut allowances[index];
        allowance.work_folders += 1;
        allowance.workers += usize::from(allowance.is_active && position < limits.ready_workers());
    }
    for (repo, allowance) in repos.iter().zip(&mut allowances) {
        if repo.has_check && limits.ready_folders() > 0 {
            allowance.check_folders = allowance.work_folders.max(repo.awaited_checks);
        }
    }
    allowances
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

    fn used(minutes_ago: i64, burst: usize) -> RepoDemand {
        let last_used = NOW - SignedDuration::from_mins(minutes_ago);
        RepoDemand { last_used, burst, has_check: true, awaited_checks: 0 }
    }

    fn folders_and_workers(repos: &[RepoDemand]) -> Vec<(usize, usize)> {
        let allowances = share_out(repos, &Limits { ready_workers: Some(2), ..Limits::default() }, NOW);
        allowances.iter().map(|allowance| (allowance.work_folders, allowance.workers)).collect()
    }

    #[test]
    fn one_request_at_a_time_keeps_one_worker_and_a_burst_keeps_more() {
        assert_eq!(folders_and_workers(&[used(1, 1)]), [(1, 1)]);
        assert_eq!(folders_and_workers(&[used(1, 9)]), [(4, 2)]);
    }

    #[test]
    fn every_repository_gets_a_folder_before_any_gets_a_second() {
        assert_eq!(folders_and_workers(&[used(9, 1), used(1, 4), used(5, 1)]), [(1, 0), (2, 1), (1, 1)]);
    }

    #[test]
    fn workers_go_after_the_timeout_and_the_last_folder_after_a_day() {
        assert_eq!(folders_and_workers(&[used(61, 3), used(24 * 60, 3)]), [(1, 0), (0, 0)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_limits_are_never_passed(
            uses in prop::collection::vec((0..2000_i64, 1..6_usize, 0..4_usize), 0..8),
            folders in 0..6_usize,
            workers in 0..6_usize,
        ) {
            let demand = |(age, burst, awaited_checks)| RepoDemand { awaited_checks, ..used(age, burst) };
            let repos: Vec<_> = uses.into_iter().map(demand).collect();
            let limits = Limits { ready_folders: Some(folders), ready_workers: Some(workers), ..Limits::default() };
            let all = share_out(&repos, &limits, NOW);
            prop_assert!(all.iter().map(|allowance| allowance.work_folders).sum::<usize>() <= folders);
            prop_assert!(all.iter().map(|allowance| allowance.workers).sum::<usize>() <= workers);
            for allowance in all {
                prop_assert!(allowance.workers <= allowance.work_folders);
                prop_assert!(folders > 0 || allowance.check_folders == 0);
            }
        }
    }
}

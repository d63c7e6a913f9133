//! Tracks who controls the desktop. While one holder has the lease, the others may read but not change anything. A
//! person in the viewer outranks every holder.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

#[derive(Default)]
pub struct DesktopLease {
    held: Mutex<Option<(String, Instant)>>,
    pub people: watch::Sender<ViewerPresence>,
}

/// The people who have the viewer open.
#[derive(Clone, Default)]
pub struct ViewerPresence {
    pub watching: usize,
    /// The id of the viewer connection that has taken control.
    pub driver: Option<u64>,
    /// What the agent has asked the people to do, and their answer until the agent has read it.
    pub ask: Option<(String, Option<PersonAnswer>)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PersonAnswer {
    Done,
    Declined,
}

impl DesktopLease {
    /// Returns the lease's holder, and how long the lease still lasts.
    pub fn current(&self) -> Option<(String, Duration)> {
        let (holder, until) = self.held.lock().expect("no panic under the lock").clone()?;
        Some((holder, until.checked_duration_since(Instant::now())?))
    }

    pub fn check(&self, caller: &str) -> Result<()> {
        ensure!(
            self.people.borrow().driver.is_none(),
            "a person has taken control in the viewer, so nothing was changed. Reading still works. Control returns \
             when they give it back or rest for ten seconds; `state wait_person` waits for that"
        );
        refuse_others(&self.held.lock().expect("no panic under the lock"), caller)
    }

    /// Takes or renews the lease for `time`. A time of zero releases the lease.
    pub fn take(&self, caller: &str, time: Duration) -> Result<()> {
        let mut lease = self.held.lock().expect("no panic under the lock");
        refuse_others(&lease, caller)?;
        *lease = (!time.is_zero()).then(|| (caller.into(), Instant::now() + time));
        Ok(())
    }

    /// Shows a request in the viewer, in place of any earlier request. `None` withdraws the request.
    pub fn ask(&self, request: Option<String>) {
        self.people.send_modify(|people| people.ask = request.map(|request| (request, None)));
    }

    /// Waits until no person has control and no request is unanswered. Returns whether that happened in time, and the
    /// answer if there was one.
    pub async fn wait_for_people(&self, max_wait: Duration) -> (bool, Option<PersonAnswer>) {
        let is_free = |people: &ViewerPresence| people.driver.is_none() && !matches!(people.ask, Some((_, None)));
        let mut people = self.people.subscribe();
        if tokio::time::timeout(max_wait, async { people.wait_for(is_free).await.map(drop) }).await.is_err() {
            return (false, None);
        }
        let mut outcome = None;
        self.people.send_modify(|people| outcome = people.ask.take_if(|ask| ask.1.is_some()).and_then(|ask| ask.1));
        (true, outcome)
    }
}

fn refuse_others(lease: &Option<(String, Instant)>, caller: &str) -> Result<()> {
    if let Some((holder, until)) = lease.as_ref().filter(|(holder, _)| holder != caller)
        && let Some(left) = until.checked_duration_since(Instant::now())
    {
        bail!(
            "{holder:?} has control of the desktop for {} s more, so nothing was changed. Reading still works",
            left.as_secs() + 1
        );
    }
    Ok(())
}

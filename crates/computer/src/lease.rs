//! Tracks who controls the desktop. While one holder has the lease, the others may read but not change anything. A
//! person in the viewer outranks every holder.
//!
//! Control passes to a person in two steps. First the [`InputGate`] closes, so that no more of an agent's input is
//! sent. The person is told that they are driving only once the input that was on its way has arrived.

use std::{
    fmt,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

#[derive(Default)]
pub struct DesktopLease {
    held: Mutex<Option<(String, Instant)>>,
    gate: Mutex<InputGate>,
    pub people: watch::Sender<ViewerPresence>,
}

/// The people who have the viewer open.
#[derive(Clone, Default)]
pub struct ViewerPresence {
    pub watching: usize,
    /// Whether a person has control, or is about to.
    pub is_claimed: bool,
    /// The id of the viewer connection that has control.
    pub driver: Option<u64>,
    /// Whether the computer is about to be stopped, so that nobody may take control any more.
    pub is_stopping: bool,
    pub request: Option<PersonRequest>,
}

/// What the agent has asked the people to do.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PersonRequest {
    /// An answer names this id, so that it cannot be taken for the answer to a later request.
    pub id: String,
    pub text: String,
    /// The answer, until the agent has read it.
    pub answer: Option<PersonAnswer>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PersonAnswer {
    Done,
    Declined,
}

/// Lets one call's keys and clicks through until a person takes control. The gate then stays closed for that call, since
/// the focus is no longer where the call left it.
#[derive(Clone, Default)]
pub struct InputGate {
    closed: CancellationToken,
    sending: TaskTracker,
}

/// The error of a call that found the gate closed.
#[derive(Debug)]
pub struct PersonHasControl;

impl fmt::Display for PersonHasControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        "a person has taken control in the viewer, so this call stopped there. Reading still works. `state wait_person` \
         waits until they give it back; then look again before you go on"
            .fmt(f)
    }
}

impl InputGate {
    pub fn check(&self) -> Result<()> {
        ensure!(!self.closed.is_cancelled(), PersonHasControl);
        Ok(())
    }

    /// Returns a token to hold until the input has arrived.
    pub fn enter(&self) -> Result<TaskTrackerToken> {
        // The token comes before the check, so that whoever closes the gate afterwards waits for it.
        let token = self.sending.token();
        self.check().map(|()| token)
    }
}

impl ViewerPresence {
    pub fn open_request(&self) -> Option<&PersonRequest> {
        self.request.as_ref().filter(|request| request.answer.is_none())
    }
}

impl DesktopLease {
    /// Returns the lease's holder, and how long the lease still lasts.
    pub fn current(&self) -> Option<(String, Duration)> {
        let (holder, until) = self.held.lock().expect("no panic under the lock").clone()?;
        Some((holder, until.checked_duration_since(Instant::now())?))
    }

    /// Returns the gate for a call that begins now.
    pub fn gate(&self) -> InputGate {
        self.gate.lock().expect("no panic under the lock").clone()
    }

    pub fn check(&self, caller: &str) -> Result<()> {
        refuse_others(&self.held.lock().expect("no panic under the lock"), caller)
    }

    /// Takes or renews the lease for `time`. A time of zero releases the lease.
    pub fn take(&self, caller: &str, time: Duration) -> Result<()> {
        let mut lease = self.held.lock().expect("no panic under the lock");
        refuse_others(&lease, caller)?;
        *lease = (!time.is_zero()).then(|| (caller.into(), Instant::now() + time));
        Ok(())
    }

    /// Closes the gate for a person. The future that is returned ends when all input that had passed it has arrived.
    pub fn claim_for_person(&self) -> Result<impl Future<Output = ()> + use<>> {
        let is_claimed = self.people.send_if_modified(|people| {
            people.is_claimed = !people.is_stopping;
            people.is_claimed
        });
        ensure!(is_claimed, "This computer is stopping.");
        let InputGate { closed, sending } = self.gate();
        closed.cancel();
        sending.close();
        Ok(async move { sending.wait().await })
    }

    /// Opens a new gate for the calls that begin from now on.
    pub fn release_from_person(&self) {
        *self.gate.lock().expect("no panic under the lock") = InputGate::default();
        self.people.send_modify(|people| {
            people.is_claimed = false;
            people.driver = None;
        });
    }

    /// Waits until no person has control, and then lets nobody take it. Returns whether that happened in time.
    pub async fn close_to_people(&self, max_wait: Duration) -> bool {
        let mut people = self.people.subscribe();
        let _ = tokio::time::timeout(max_wait, async { people.wait_for(|people| !people.is_claimed).await.map(drop) })
            .await;
        self.people.send_if_modified(|people| {
            people.is_stopping = !people.is_claimed;
            people.is_stopping
        })
    }

    /// Shows a request in the viewer, in place of any earlier request. `None` withdraws the request.
    pub fn ask(&self, request: Option<PersonRequest>) {
        self.people.send_modify(|people| people.request = request);
    }

    /// Answers the request `id`, if it is the one that is open.
    pub fn answer(&self, id: &str, answer: PersonAnswer) -> Result<()> {
        let is_answered = self.people.send_if_modified(|people| {
            let open = people.request.as_mut().filter(|request| request.id == id && request.answer.is_none());
            open.map(|request| request.answer = Some(answer)).is_some()
        });
        ensure!(is_answered, "That request is no longer open, so nothing was answered.");
        Ok(())
    }

    /// Waits until no person has control and no request is unanswered. Returns whether that happened in time, and the
    /// answer if there was one.
    pub async fn wait_for_people(&self, max_wait: Duration) -> (bool, Option<PersonAnswer>) {
        let is_free = |people: &ViewerPresence| !people.is_claimed && people.open_request().is_none();
        let mut people = self.people.subscribe();
        if tokio::time::timeout(max_wait, async { people.wait_for(is_free).await.map(drop) }).await.is_err() {
            return (false, None);
        }
        let mut outcome = None;
        self.people.send_modify(|people| {
            outcome = people.request.take_if(|request| request.answer.is_some()).and_then(|request| request.answer)
        });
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

//! A cap on workers, or on computers, at once. Waiting tasks go by priority, then by age.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tieline_core::{Priority, TaskId};
use tokio::sync::oneshot;

use crate::{
    Host,
    awake::{Awake, Inhibitors},
    policy::Limits,
};

#[derive(Clone)]
pub(super) struct Slots {
    host: Host,
    cap: fn(&Limits) -> usize,
    line: Arc<Mutex<Line>>,
    /// Set if the machine has to stay awake while a slot is taken.
    awake: Option<Awake>,
}

#[derive(Default)]
struct Line {
    taken: usize,
    waiting: BTreeMap<(Reverse<Priority>, TaskId), oneshot::Sender<Slot>>,
}

/// The right to run one, given back when dropped.
pub(super) struct Slot {
    slots: Slots,
    _awake: Option<Arc<Inhibitors>>,
}

/// Places in the two lines that were taken for a task before its runner started.
#[derive(Default)]
pub(super) struct Reserved {
    pub slot: Option<oneshot::Receiver<Slot>>,
    pub seat: Option<oneshot::Receiver<Slot>>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.hand_out(|line| line.taken -= 1);
    }
}

impl Slots {
    pub fn new(host: Host, cap: fn(&Limits) -> usize, awake: Option<Awake>) -> Self {
        Self { host, cap, awake, line: Arc::default() }
    }

    /// Joins the line at once, and returns what waits for the slot.
    pub fn join(&self, priority: Priority, task: TaskId) -> oneshot::Receiver<Slot> {
        let (sender, slot) = oneshot::channel();
        self.hand_out(|line| drop(line.waiting.insert((Reverse(priority), task), sender)));
        slot
    }

    /// Hands out what a cap that was raised allows.
    pub fn follow_cap(&self) {
        self.hand_out(|_| {});
    }

    fn hand_out(&self, change: impl FnOnce(&mut Line)) {
        // With a policy that cannot be read, tasks still start, so that each can fail with the reason.
        let cap = (self.cap)(&self.host.policy().unwrap_or_default().limits);
        let mut chosen = Vec::new();
        {
            let mut line = self.line.lock().expect("no panic under the lock");
            change(&mut line);
            while line.taken < cap
                && let Some((_, waiter)) = line.waiting.pop_first()
            {
                if !waiter.is_closed() {
                    line.taken += 1;
                    chosen.push(waiter);
                }
            }
        }
        // Outside the lock, since a slot that nobody takes is dropped and comes back through here.
        for waiter in chosen {
            let _ = waiter.send(Slot { slots: self.clone(), _awake: self.awake.as_ref().map(Awake::hold) });
        }
    }
}

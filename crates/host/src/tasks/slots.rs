//! A cap on workers, or on computers, at once. Waiting tasks go by priority, then by age.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tieline_core::{Priority, TaskId};
use tokio::sync::oneshot;

use crate::{Host, policy::Limits};

#[derive(Clone)]
pub(super) struct Slots {
    host: Host,
    cap: fn(&Limits) -> usize,
    line: Arc<Mutex<Line>>,
}

#[derive(Default)]
struct Line {
    taken: usize,
    waiting: BTreeMap<(Reverse<Priority>, TaskId), oneshot::Sender<Slot>>,
}

/// The right to run one, given back when dropped.
pub(super) struct Slot(Slots);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.hand_out(|line| line.taken -= 1);
    }
}

impl Slots {
    pub fn new(host: Host, cap: fn(&Limits) -> usize) -> Self {
        Self { host, cap, line: Arc::default() }
    }

    /// Joins the line at once, and returns what waits for the slot.
    pub fn join(&self, priority: Priority, task: TaskId) -> oneshot::Receiver<Slot> {
        let (sender, slot) = oneshot::channel();
        self.hand_out(|line| drop(line.waiting.insert((Reverse(priority), task), sender)));
        slot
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
            let _ = waiter.send(Slot(self.clone()));
        }
    }
}

//! A cap on how many workers, or computers, run at once. Waiting tasks go by priority, and then by age.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tieline_core::{Priority, TaskId};
use tokio::sync::oneshot;

use crate::awake::{Awake, Inhibitors};

#[derive(Clone)]
pub(crate) struct Slots {
    /// Reads the cap. It is called at every change, so that a new limit needs no restart.
    cap: Arc<dyn Fn() -> usize + Send + Sync>,
    queue: Arc<Mutex<SlotQueue>>,
    /// Set if the machine has to stay awake while a slot is taken.
    awake: Option<Awake>,
}

#[derive(Default)]
struct SlotQueue {
    taken: usize,
    waiting: BTreeMap<(Reverse<Priority>, TaskId), oneshot::Sender<Slot>>,
}

/// The right to run one worker or one computer. Dropping the slot gives it back.
pub(crate) struct Slot {
    slots: Slots,
    _awake: Option<Arc<Inhibitors>>,
}

/// Places in the two queues that were taken for a task before its runner started.
#[derive(Default)]
pub(crate) struct SlotReservations {
    pub worker_slot: Option<oneshot::Receiver<Slot>>,
    pub computer_slot: Option<oneshot::Receiver<Slot>>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.change_and_hand_out(|queue| queue.taken -= 1);
    }
}

impl Slots {
    pub fn new(cap: impl Fn() -> usize + Send + Sync + 'static, awake: Option<Awake>) -> Self {
        Self { cap: Arc::new(cap), awake, queue: Arc::default() }
    }

    /// Joins the queue at once. The slot arrives on the receiver, and dropping the receiver leaves the queue.
    pub fn join(&self, priority: Priority, task: TaskId) -> oneshot::Receiver<Slot> {
        let (sender, receiver) = oneshot::channel();
        self.change_and_hand_out(|queue| drop(queue.waiting.insert((Reverse(priority), task), sender)));
        receiver
    }

    /// Hands out the slots that a raised cap allows.
    pub fn follow_cap(&self) {
        self.change_and_hand_out(|_| {});
    }

    fn change_and_hand_out(&self, change: impl FnOnce(&mut SlotQueue)) {
        let cap = (self.cap)();
        let mut chosen = Vec::new();
        {
            let mut queue = self.queue.lock().expect("no panic under the lock");
            change(&mut queue);
            while queue.taken < cap
                && let Some((_, waiter)) = queue.waiting.pop_first()
            {
                if !waiter.is_closed() {
                    queue.taken += 1;
                    chosen.push(waiter);
                }
            }
        }
        // This is outside the lock, since a slot that nobody takes is dropped and comes back through here.
        for waiter in chosen {
            let _ = waiter.send(Slot { slots: self.clone(), _awake: self.awake.as_ref().map(Awake::hold) });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use proptest::prelude::*;

    use super::*;

    fn slots_with_cap(cap: usize) -> (Slots, Arc<AtomicUsize>) {
        let cap = Arc::new(AtomicUsize::new(cap));
        let read = cap.clone();
        (Slots::new(move || read.load(Ordering::Relaxed), None), cap)
    }

    #[test]
    fn waiting_tasks_go_by_priority_and_then_by_age() {
        let (slots, _) = slots_with_cap(1);
        let mut running = slots.join(Priority::Low, TaskId(1)).try_recv().unwrap();
        let joined = [(Priority::Normal, 3), (Priority::Low, 2), (Priority::Urgent, 5), (Priority::Normal, 4)];
        let mut waiting = BTreeMap::from(joined.map(|(priority, task)| (task, slots.join(priority, TaskId(task)))));
        for next in [5, 3, 4, 2] {
            assert!(waiting.values_mut().all(|receiver| receiver.try_recv().is_err()));
            drop(running);
            running = waiting.remove(&next).unwrap().try_recv().unwrap();
        }
    }

    #[test]
    fn a_lowered_cap_stops_nothing_and_a_raised_cap_starts_more() {
        let (slots, cap) = slots_with_cap(2);
        let [mut first, mut second, mut third] = [1, 2, 3].map(|task| slots.join(Priority::Normal, TaskId(task)));
        let _still_running = first.try_recv().unwrap();
        cap.store(1, Ordering::Relaxed);
        drop(second.try_recv().unwrap());
        assert!(third.try_recv().is_err());
        cap.store(2, Ordering::Relaxed);
        slots.follow_cap();
        assert!(third.try_recv().is_ok());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        /// Tasks join, finish and give up in any order, also with a slot that they have yet to pick up.
        #[test]
        fn no_slot_is_lost_and_the_cap_is_never_passed(
            steps in prop::collection::vec((0..3_u8, any::<prop::sample::Index>()), 0..60)
        ) {
            let (slots, _) = slots_with_cap(3);
            let mut waiting = Vec::new();
            let mut running = Vec::new();
            for (task, (step, index)) in (1..).zip(steps) {
                match step {
                    0 if !running.is_empty() => drop(running.remove(index.index(running.len()))),
                    1 => drop(slots.join(Priority::Urgent, TaskId(task))),
                    _ => waiting.push(slots.join(Priority::Normal, TaskId(task))),
                }
                waiting.retain_mut(|receiver| receiver.try_recv().map(|slot| running.push(slot)).is_err());
                prop_assert!(running.len() == 3 || (running.len() < 3 && waiting.is_empty()));
            }
        }
    }
}

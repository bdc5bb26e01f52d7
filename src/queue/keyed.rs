//! Tasks in the order of a user's key. This is the one queue with a lock.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{AtomicU64, Counter, Mutex, lock};
use crate::task::{Key, Location, Offer, RawTask};
use crate::wait::Moment;

/// The user's key, and a serial number that keeps tasks with equal keys in order of arrival.
type SortKey = (Key, u64);

#[derive(Default)]
struct Tasks {
    in_order: BTreeMap<SortKey, Box<RawTask>>,
    /// The keys of the tasks that have a handle or can expire, by serial number.
    removable: BTreeMap<u64, Key>,
    /// When tasks expire, and their serial numbers.
    deadlines: BTreeSet<(Moment, u64)>,
    next_serial: u64,
    closed: bool,
}

impl Tasks {
    fn remove(&mut self, serial: u64) -> Option<(SortKey, Box<RawTask>)> {
        let key = self.removable.get(&serial)?.clone();
        self.in_order.remove_entry(&(key, serial))
    }

    fn earliest(&self) -> Moment {
        self.deadlines.first().map_or(Moment::NEVER, |first| first.0)
    }
}

fn is_removable(task: &RawTask) -> bool {
    task.promise().is_some() || task.expiry().is_some()
}

pub(super) struct Keyed {
    tasks: Mutex<Tasks>,
    /// Lets idle workers check for tasks without the lock.
    len: AtomicU64,
    /// The first of the `deadlines`, for a look without the lock.
    earliest: Counter,
}

impl Keyed {
    pub(super) fn new() -> Self {
        let earliest = Counter::new(Moment::NEVER.to_bits());
        Self { tasks: Mutex::new(Tasks::default()), len: AtomicU64::new(0), earliest }
    }

    /// Returns false, and leaves the task and its key in the offer, if the queue is closed. Success
    /// ends with a read-modify-write, so `fence_after_rmw` may follow.
    pub(super) fn push(&self, offer: &mut Offer, key: Key) -> bool {
        let mut tasks = lock(&self.tasks);
        if tasks.closed {
            offer.rank.key = Some(key);
            return false;
        }
        let (task, serial) = (Box::new(offer.take()), tasks.next_serial);
        tasks.next_serial += 1;
        if is_removable(&task) {
            tasks.removable.insert(serial, key.clone());
            tasks.deadlines.extend(task.expiry().map(|deadline| (deadline, serial)));
            self.earliest.store(tasks.earliest().to_bits(), Relaxed);
        }
        tasks.in_order.insert((key, serial), task);
        offer.location = Some(Location::Keyed { serial });
        self.len.fetch_add(1, Relaxed);
        true
    }

    pub(super) fn close(&self) {
        lock(&self.tasks).closed = true;
    }

    pub(super) fn has_tasks(&self) -> bool {
        self.len.load(Relaxed) > 0
    }

    /// Pops the oldest task with the least key.
    pub(super) fn pop_first(&self) -> Option<Box<RawTask>> {
        self.pop(|tasks| tasks.in_order.pop_first())
    }

    /// Pops the oldest task with the greatest key.
    pub(super) fn pop_least_urgent(&self) -> Option<Box<RawTask>> {
        self.pop(|Tasks { in_order, .. }| {
            let first_tie = (in_order.last_key_value()?.0.0.clone(), 0);
            let oldest = in_order.extract_if(first_tie.., |_, _| true).next();
            oldest.or_else(|| in_order.pop_last())
        })
    }

    /// Takes out a task that has a handle, if it is still queued.
    pub(super) fn remove(&self, serial: u64) -> Option<Box<RawTask>> {
        self.pop(|tasks| tasks.remove(serial))
    }

    pub(super) fn earliest_deadline(&self) -> Moment {
        Moment::from_bits(self.earliest.load(Relaxed))
    }

    /// Takes out the tasks that have expired by `now`.
    pub(super) fn remove_expired(&self, now: Moment) -> Vec<RawTask> {
        let pick = |tasks: &mut Tasks| {
            let (_, serial) = (tasks.earliest() <= now).then(|| tasks.deadlines.pop_first())??;
            // A key whose order is inconsistent may not be found. Its task expires when popped.
            self.earliest.store(tasks.earliest().to_bits(), Relaxed);
            tasks.remove(serial)
        };
        iter::from_fn(|| self.pop(pick)).map(|task| *task).collect()
    }

    fn pop(
        &self,
        pick: impl FnOnce(&mut Tasks) -> Option<(SortKey, Box<RawTask>)>,
    ) -> Option<Box<RawTask>> {
        let mut tasks = lock(&self.tasks);
        let ((key, serial), task) = pick(&mut tasks)?;
        if is_removable(&task) {
            tasks.removable.remove(&serial);
            task.expiry().inspect(|&deadline| _ = tasks.deadlines.remove(&(deadline, serial)));
            self.earliest.store(tasks.earliest().to_bits(), Relaxed);
        }
        self.len.fetch_sub(1, Relaxed);
        drop(tasks);
        // The key's destructor is user code, so it runs outside the lock and may panic.
        drop(key);
        Some(task)
    }
}

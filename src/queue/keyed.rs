//! Tasks in the order of a user's key. This is the one queue with a lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{AtomicU64, Mutex, lock};
use crate::task::{Key, Location, Offer, RawTask};

/// The user's key, and a serial number that keeps tasks with equal keys in order of arrival.
type SortKey = (Key, u64);

#[derive(Default)]
struct Tasks {
    in_order: BTreeMap<SortKey, Box<RawTask>>,
    /// The keys of the tasks that have a handle, by serial number.
    cancellable: HashMap<u64, Key>,
    /// Entries that `mark_tombstone` has taken out of `in_order`, and that nobody has popped yet.
    tombstones: Vec<(SortKey, Box<RawTask>)>,
    next_serial: u64,
    closed: bool,
}

pub(super) struct Keyed {
    tasks: Mutex<Tasks>,
    /// Counts tasks and tombstones, so that idle workers can check for them without the lock.
    len: AtomicU64,
}

impl Keyed {
    pub(super) fn new() -> Self {
        Self { tasks: Mutex::new(Tasks::default()), len: AtomicU64::new(0) }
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
        if task.promise().is_some() {
            tasks.cancellable.insert(serial, key.clone());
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

    /// Pops a tombstone if there is one, and otherwise the oldest task with the least key.
    pub(super) fn pop_first(&self) -> Option<Box<RawTask>> {
        self.pop(|tasks| tasks.tombstones.pop().or_else(|| tasks.in_order.pop_first()))
    }

    /// Pops the oldest task with the greatest key.
    pub(super) fn pop_least_urgent(&self) -> Option<Box<RawTask>> {
        self.pop(|Tasks { in_order, .. }| {
            let first_tie = (in_order.last_key_value()?.0.0.clone(), 0);
            let oldest = in_order.extract_if(first_tie.., |_, _| true).next();
            oldest.or_else(|| in_order.pop_last())
        })
    }

    pub(super) fn pop_tombstone(&self) -> Option<Box<RawTask>> {
        self.pop(|tasks| tasks.tombstones.pop())
    }

    fn pop(
        &self,
        pick: impl FnOnce(&mut Tasks) -> Option<(SortKey, Box<RawTask>)>,
    ) -> Option<Box<RawTask>> {
        let mut tasks = lock(&self.tasks);
        let ((key, serial), task) = pick(&mut tasks)?;
        if task.promise().is_some() {
            tasks.cancellable.remove(&serial);
        }
        self.len.fetch_sub(1, Relaxed);
        drop(tasks);
        // The key's destructor is user code, so it runs outside the lock and may panic.
        drop(key);
        Some(task)
    }

    /// Moves the task, if it is still queued, to where `pop_tombstone` finds it.
    pub(super) fn mark_tombstone(&self, serial: u64) {
        let mut tasks = lock(&self.tasks);
        let key = tasks.cancellable.remove(&serial);
        let tombstone = key.and_then(|key| tasks.in_order.remove_entry(&(key, serial)));
        tasks.tombstones.extend(tombstone);
    }
}

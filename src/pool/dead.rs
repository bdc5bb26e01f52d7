//! The account of dead entries.
//!
//! A ring cannot remove from its middle. So a handle that claims its queued task leaves a dead
//! entry, and whoever pops that buries it. Two rules bound their number. A cancel frees the place
//! only while there are fewer dead entries than the capacity. A join always frees it, and its
//! worker compacts the queue when the dead outnumber the living.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::shared::Shared;
use crate::sync::{fence, fence_after_rmw, lock, scaled};
use crate::task::{Location, Promise, RawTask, Tombstone};

const DEAD_WORTH_COMPACTING: usize = scaled(128, 1);
const DEAD_WORTH_WAITING: usize = 1024;

impl Shared {
    /// Returns how many others there are.
    pub(super) fn count_dead_entry(&self) -> usize {
        self.dead_entries.fetch_add(1, Relaxed) as usize
    }

    pub(super) fn remains_beside(&self, other_dead_entries: usize) -> Tombstone {
        if other_dead_entries < self.limits.capacity() {
            Tombstone::Vacated
        } else {
            Tombstone::HoldingPlace
        }
    }

    pub(super) fn uncount_dead_entry(&self) {
        self.dead_entries.fetch_sub(1, Relaxed);
    }

    pub(super) fn leave_dead_entry(&self, location: Location, remains: Tombstone) {
        self.queue.mark_tombstone(location);
        self.sweep_dead_entries();
        if remains == Tombstone::Vacated {
            self.release_place();
        }
    }

    /// Only a worker may do this. With anyone else, a pool's only worker could overtake a task.
    pub(super) fn compact_if_mostly_dead(&self) {
        let dead = self.dead_entries.load(Relaxed) as usize;
        if dead < self.limits.capacity().clamp(1, DEAD_WORTH_COMPACTING) {
            return;
        }
        let alive = self.places.held();
        if dead + self.ctl.load().workers() < alive {
            return;
        }
        // Behind a compactor that has been preempted, the dead would pile up without bound.
        let must_wait = || (dead >= DEAD_WORTH_WAITING).then(|| lock(&self.compaction));
        let compacting = self.compaction.try_lock().ok().or_else(must_wait);
        if compacting.is_none() || self.ctl.load().is_shut_down() {
            return;
        }
        let mut unburied = Vec::new();
        self.queue.compact(dead + alive, |task| {
            let remains = task.promise().and_then(Promise::remains);
            unburied.extend(remains);
            remains.is_none().then_some(task)
        });
        // A burial may call a waker, which is user code.
        drop(compacting);
        unburied.into_iter().for_each(|remains| self.bury(remains));
        // Pairs with the fence of a worker that goes to sleep.
        fence(SeqCst);
        self.wake_worker_if_needed();
    }

    /// After a pop: the dead entries that it has brought to the head may hold places.
    #[inline]
    pub(super) fn sweep_for_waiters(&self) {
        // Pairs with the fence of a submitter that goes to wait for room.
        fence_after_rmw();
        if self.waiters.room.has_sleepers() || self.waiters.async_room.has_sleepers() {
            self.sweep_dead_entries();
        }
    }

    /// Buries the dead entries at the head. Returns whether there were any.
    #[inline]
    pub(super) fn sweep_dead_entries(&self) -> bool {
        self.dead_entries.load(Relaxed) > 0 && self.sweep()
    }

    #[inline(never)]
    fn sweep(&self) -> bool {
        let mut swept = false;
        while let Some(dead) = self.queue.pop_tombstone() {
            let alive = self.bury_if_dead(dead);
            debug_assert!(alive.is_none());
            swept = true;
        }
        swept
    }

    /// Settles the account of a dead entry that has left the queue.
    pub(super) fn bury(&self, remains: Tombstone) {
        if remains != Tombstone::Unnoticed {
            self.uncount_dead_entry();
        }
        if remains != Tombstone::Vacated {
            self.release_place();
        }
    }

    /// Sorts out an entry that was popped, but not to be run. A live task comes back, out of its
    /// handle's reach, and the caller must release its place.
    pub(super) fn bury_if_dead(&self, task: RawTask) -> Option<RawTask> {
        let remains = task.promise().and_then(Promise::release);
        remains.map(|remains| self.bury(remains)).is_none().then_some(task)
    }
}

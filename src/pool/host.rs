//! Tasks that leave the pool other than by a worker's pop: cancelled, joined, evicted or drained.
//!
//! A ring cannot remove from its middle. So a handle that claims its queued task leaves a dead
//! entry, and whoever pops that buries it. Two rules bound their number. A cancel frees the place
//! only while there are fewer dead entries than the capacity. A join always frees it, and its
//! worker compacts the queue when the dead outnumber the living.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::shared::Shared;
use super::worker;
use crate::sync::{fence, fence_after_rmw, lock, scaled};
use crate::task::{
    Cancelled, Failure, Host, Panic, Promise, RawTask, Receipt, Remains, Spot, TaskError,
};
use crate::unwind::swallow;
use crate::wait::Spinner;

const DEAD_WORTH_COMPACTING: usize = scaled(128, 1);
const DEAD_WORTH_WAITING: usize = 1024;

impl Host for Shared {
    fn id(&self) -> u64 {
        self.settings.id.0
    }

    fn name(&self) -> &Arc<str> {
        &self.settings.name
    }

    fn spinner(&self) -> Spinner {
        Spinner::for_cpus(self.settings.cpus.count())
    }

    fn cancel(&self, receipt: &Receipt, spot: Option<Spot>) -> bool {
        let spot = spot.filter(|_| receipt.is_queued());
        let remains =
            spot.map_or(Remains::Unnoticed, |_| self.remains_beside(self.count_dead_entry()));
        let cancelled = receipt.cancel(remains);
        if cancelled.is_some() {
            self.count(Failure::Cancelled);
        }
        match (spot, &cancelled) {
            (Some(spot), Some(Cancelled::Queued(_))) => self.leave_dead_entry(spot, remains),
            (Some(_), _) => self.uncount_dead_entry(),
            (None, _) => {}
        }
        // Last, since a destructor may wait for room, or for an idle pool.
        match cancelled {
            Some(Cancelled::Queued(mut claim) | Cancelled::Released(mut claim)) => {
                self.dispose(&mut claim)
            }
            Some(Cancelled::Running) => {}
            None => return false,
        }
        true
    }

    fn help(&self, receipt: &Receipt, spot: Spot, has_expired: bool, may_run: bool) {
        let worker = may_run.then(|| worker::current_of(self)).flatten();
        if worker.is_none() && !has_expired || !receipt.is_queued() {
            return;
        }
        let others = self.count_dead_entry();
        let remains = if worker.is_some() { Remains::Vacated } else { self.remains_beside(others) };
        let Some(claim) = receipt.claim(remains) else {
            return self.uncount_dead_entry();
        };
        self.leave_dead_entry(spot, remains);
        if worker.is_some() && others + 1 >= self.limits.capacity().min(DEAD_WORTH_COMPACTING) {
            self.compact_if_mostly_dead();
        }
        match worker.filter(|_| !has_expired) {
            Some(worker) => worker.run_inline(claim),
            None => self.abandon_claim(claim, TaskError::Expired),
        }
    }

    fn count(&self, failure: Failure) {
        let tally = match failure {
            Failure::Panicked => &self.tallies.panicked,
            Failure::Cancelled => &self.tallies.cancelled,
            Failure::Discarded => &self.tallies.discarded,
            Failure::Expired => &self.tallies.expired,
        };
        tally.add_one();
    }

    #[cold]
    fn report(&self, panic: Panic) {
        swallow(|| match &self.settings.hooks.on_panic {
            Some(on_panic) => on_panic(panic),
            None => eprintln!("{panic}"),
        });
    }
}

impl Shared {
    /// Returns how many others there are.
    fn count_dead_entry(&self) -> usize {
        self.dead_entries.fetch_add(1, Relaxed) as usize
    }

    fn remains_beside(&self, other_dead_entries: usize) -> Remains {
        if other_dead_entries < self.limits.capacity() {
            Remains::Vacated
        } else {
            Remains::HoldingPlace
        }
    }

    fn uncount_dead_entry(&self) {
        self.dead_entries.fetch_sub(1, Relaxed);
    }

    fn leave_dead_entry(&self, spot: Spot, remains: Remains) {
        self.queue.mark_dead(spot);
        self.sweep_dead_entries();
        if remains == Remains::Vacated {
            self.release_place();
        }
    }

    /// Only a worker may do this. With anyone else, a pool's only worker could overtake a task.
    #[cold]
    fn compact_if_mostly_dead(&self) {
        let (dead, alive) = (self.dead_entries.load(Relaxed) as usize, self.places.held());
        if dead == 0 || dead + self.ctl.load().workers() < alive {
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
    #[inline(never)]
    pub(super) fn sweep_dead_entries(&self) -> bool {
        let mut swept = false;
        while self.dead_entries.load(Relaxed) > 0
            && let Some(dead) = self.queue.pop_dead()
        {
            let alive = self.bury_if_dead(dead);
            debug_assert!(alive.is_none());
            swept = true;
        }
        swept
    }

    /// Settles the account of a dead entry that has left the queue.
    pub(super) fn bury(&self, remains: Remains) {
        if remains != Remains::Unnoticed {
            self.uncount_dead_entry();
        }
        if remains != Remains::Vacated {
            self.release_place();
        }
    }

    /// Sorts out an entry that was popped, but not to be run. A live task comes back, out of its
    /// handle's reach, and the caller must release its place.
    pub(super) fn bury_if_dead(&self, task: RawTask) -> Option<RawTask> {
        let remains = task.promise().and_then(Promise::release);
        remains.map(|remains| self.bury(remains)).is_none().then_some(task)
    }

    /// Ends a task that a worker has found past its limit.
    #[cold]
    pub(super) fn expire(&self, task: RawTask) {
        if let Some(task) = self.bury_if_dead(task) {
            self.release_place();
            self.abandon(task, TaskError::Expired);
        }
    }

    /// Drops the oldest of the least urgent tasks, if one that came at `level` overfilled the pool.
    pub(super) fn evict_if_overfull(&self, level: u8) {
        while self.places.exceed(self.limits.places())
            && let Some(oldest) = self.queue.pop_least_urgent(level)
        {
            if let Some(task) = self.bury_if_dead(oldest) {
                self.release_place();
                return self.abandon(task, TaskError::Discarded);
            }
        }
    }
}

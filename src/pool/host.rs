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
use crate::sync::{fence, fence_after_rmw, scaled};
use crate::task::{Cancelled, Host, Panic, Promise, RawTask, Receipt, Remains, Spot};
use crate::unwind::swallow;
use crate::wait::Spinner;

const DEAD_WORTH_COMPACTING: usize = scaled(128, 1);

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
        let remains = match spot.map(|_| self.count_dead_entry()) {
            Some(others) if others < self.settings.capacity => Remains::Vacated,
            Some(_) => Remains::HoldingPlace,
            None => Remains::Unnoticed,
        };
        let cancelled = receipt.cancel(remains);
        if cancelled.is_some() {
            self.tallies.cancelled.add_one();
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

    fn run_if_worker(&self, receipt: &Receipt, spot: Spot) {
        let Some(worker) = worker::current_of(self).filter(|_| receipt.is_queued()) else { return };
        let dead = self.count_dead_entry() + 1;
        let Some(mut claim) = receipt.claim(Remains::Vacated) else {
            return self.uncount_dead_entry();
        };
        // The task runs in the place of the one that joins it.
        self.leave_dead_entry(spot, Remains::Vacated);
        if dead >= self.settings.capacity.min(DEAD_WORTH_COMPACTING) {
            self.compact_if_mostly_dead();
        }
        if worker.run_claimed(&mut claim) {
            self.tallies.completed_inline.add_one();
        }
        self.publish(claim);
    }

    fn count_discarded(&self) {
        self.tallies.discarded.add_one();
    }

    fn count_panicked(&self) {
        self.tallies.panicked.add_one();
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
        let worthwhile = dead > 0 && dead + self.ctl.load().workers() >= alive;
        if worthwhile
            && let Ok(_compacting) = self.compaction.try_lock()
            && !self.ctl.load().is_shut_down()
        {
            self.queue.compact(dead + alive, |task| self.bury_if(task, Promise::remains));
            // Pairs with the fence of a worker that goes to sleep.
            fence(SeqCst);
            self.wake_worker_if_needed();
        }
    }

    /// After a pop: the dead entries that it has brought to the head may hold places.
    #[inline]
    pub(super) fn sweep_for_waiters(&self) {
        // Pairs with the fence of a submitter that goes to wait for room.
        fence_after_rmw();
        if self.waiters.room.has_sleepers() {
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
        self.bury_if(task, Promise::release)
    }

    fn bury_if(&self, task: RawTask, dead: fn(&Promise) -> Option<Remains>) -> Option<RawTask> {
        let promise = match task.downcast::<Promise>() {
            Ok(promise) => promise,
            Err(plain) => return Some(plain),
        };
        let alive = dead(&promise).map(|remains| self.bury(remains)).is_none();
        alive.then(|| RawTask::new(promise))
    }

    /// Drops the oldest queued task, if the pool holds more than it should.
    pub(super) fn evict_if_overfull(&self) {
        while self.places.exceed(self.place_limit(self.ctl.load()))
            && let Ok(oldest) = self.queue.pop()
        {
            if let Some(task) = self.bury_if_dead(oldest.into_task()) {
                self.release_place();
                return self.discard_task(task);
            }
        }
    }

    /// Drops a task unrun. It must hold no place.
    pub(super) fn discard_task(&self, task: RawTask) {
        match task.downcast::<Promise>() {
            Ok(promise) => promise.claim_to_drop().map_or((), |claim| self.discard(claim)),
            Err(plain) => {
                self.guard(|| drop(plain));
                self.count_discarded();
            }
        }
    }
}

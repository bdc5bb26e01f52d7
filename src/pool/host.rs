//! Tasks that leave the pool other than by a worker's pop: cancelled, joined, evicted or drained.
//!
//! A ring cannot remove from its middle. So a handle that claims its queued task leaves a dead
//! entry, and whoever pops that buries it. The task's place goes with the handle, unless there are
//! as many dead entries as the capacity: then it stays with the entry, which bounds their number.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::shared::Shared;
use super::worker;
use crate::task::{Cancelled, Host, Panic, Promise, RawTask, Receipt, Remains, Spot};
use crate::unwind::swallow;
use crate::wait::Spinner;

impl Host for Shared {
    fn name(&self) -> &Arc<str> {
        &self.settings.name
    }

    fn spinner(&self) -> Spinner {
        Spinner::for_cpus(self.settings.cpus.count())
    }

    fn cancel(&self, receipt: &Receipt, spot: Option<Spot>) -> bool {
        let spot = spot.filter(|_| receipt.is_queued());
        let remains = spot.map_or(Remains::Unnoticed, |_| self.count_dead_entry());
        let cancelled = receipt.cancel(remains);
        let in_time = cancelled.is_some();
        if in_time {
            self.tallies.cancelled.add_one();
        }
        let left_entry = matches!(cancelled, Some(Cancelled::Queued(_)));
        if let Some(Cancelled::Queued(mut claim) | Cancelled::Released(mut claim)) = cancelled {
            self.dispose(&mut claim);
        }
        match spot {
            Some(spot) if left_entry => {
                self.leave_dead_entry(spot);
                if remains == Remains::Vacated {
                    self.release_place();
                }
            }
            Some(_) => self.uncount_dead_entry(),
            None => {}
        }
        in_time
    }

    fn run_if_worker(&self, receipt: &Receipt, spot: Spot) {
        let Some(worker) = worker::current_of(self).filter(|_| receipt.is_queued()) else { return };
        let remains = self.count_dead_entry();
        match receipt.claim(remains) {
            Some(claim) => {
                self.leave_dead_entry(spot);
                worker.run_claimed(claim, remains == Remains::Vacated);
            }
            None => self.uncount_dead_entry(),
        }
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
    fn count_dead_entry(&self) -> Remains {
        let others = self.dead_entries.fetch_add(1, Relaxed);
        if others < self.settings.capacity as u64 {
            Remains::Vacated
        } else {
            Remains::HoldingPlace
        }
    }

    fn uncount_dead_entry(&self) {
        self.dead_entries.fetch_sub(1, Relaxed);
    }

    fn leave_dead_entry(&self, spot: Spot) {
        self.queue.mark_dead(spot);
        self.sweep_dead_entries();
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
        let promise = match task.downcast::<Promise>() {
            Ok(promise) => promise,
            Err(plain) => return Some(plain),
        };
        promise.release().inspect_err(|&remains| self.bury(remains)).ok()?;
        Some(RawTask::new(promise))
    }

    /// Drops the oldest queued task, if the pool holds more than it should.
    pub(super) fn evict_if_overfull(&self) {
        while self.places.exceed(self.place_limit(self.ctl.load()))
            && let Ok(oldest) = self.queue.pop()
        {
            if let Some(task) = self.bury_if_dead(oldest.into_task()) {
                self.discard_task(task);
                self.release_place();
                return;
            }
        }
    }

    /// Drops a task unrun. Its place, if it has one, is the caller's to release.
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

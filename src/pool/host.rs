//! Tasks that leave the pool without a worker's run: cancelled, joined, expired or evicted.

use smol_str::SmolStr;

use super::shared::Shared;
use super::worker;
use crate::observe::{Event, LoggedPanic};
use crate::task::{
    Cancelled, Failure, Host, Location, Panic, RawTask, Receiver, TaskError, Tombstone,
};
use crate::unwind::{Payload, message_of, swallow};
use crate::wait::Spinner;

impl Host for Shared {
    fn id(&self) -> u64 {
        self.settings.id.0
    }

    fn name(&self) -> &SmolStr {
        &self.settings.name
    }

    fn spinner(&self) -> Spinner {
        Spinner::for_cpus(self.settings.cpus.count())
    }

    fn cancel(&self, receipt: &Receiver, location: Option<Location>) -> bool {
        let location = location.filter(|_| receipt.is_queued());
        let remains =
            location.map_or(Tombstone::Unnoticed, |_| self.remains_beside(self.count_dead_entry()));
        let cancelled = receipt.cancel(remains);
        if cancelled.is_some() {
            self.count(Failure::Cancelled);
        }
        match (location, &cancelled) {
            (Some(location), Some(Cancelled::Queued(_))) => {
                self.leave_dead_entry(location, remains)
            }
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

    fn help(&self, receipt: &Receiver, location: Location, has_expired: bool, may_run: bool) {
        let worker = may_run.then(|| worker::current_of(self)).flatten();
        if worker.is_none() && !has_expired || !receipt.is_queued() {
            return;
        }
        let others = self.count_dead_entry();
        let remains =
            if worker.is_some() { Tombstone::Vacated } else { self.remains_beside(others) };
        let Some(claim) = receipt.claim(remains) else {
            return self.uncount_dead_entry();
        };
        self.leave_dead_entry(location, remains);
        if worker.is_some() {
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
        match failure {
            Failure::Discarded => self.emit(Event::Dropped(&TaskError::Discarded)),
            Failure::Expired => self.emit(Event::Dropped(&TaskError::Expired)),
            Failure::Panicked | Failure::Cancelled => {}
        }
    }

    #[cold]
    fn caught(&self, payload: Payload) -> Panic {
        let payload =
            payload.downcast::<LoggedPanic>().map(|told| told.0).unwrap_or_else(|untold| {
                self.emit(Event::Panicked(message_of(&untold)));
                untold
            });
        Panic::new(self.name(), payload)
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
    /// Ends a task that a worker has found past its limit.
    #[cold]
    pub(super) fn expire(&self, task: RawTask) {
        if let Some(mut task) = self.bury_if_dead(task) {
            self.release_place();
            self.abandon(&mut task, TaskError::Expired);
        }
    }

    /// Drops the oldest of the least urgent tasks, if one that came at `level` overfilled the pool.
    pub(super) fn evict_if_overfull(&self, level: u8) {
        while self.places.exceed(self.limits.places())
            && let Some(oldest) = self.queue.pop_least_urgent(level)
        {
            if let Some(mut task) = self.bury_if_dead(oldest) {
                self.release_place();
                return self.abandon(&mut task, TaskError::Discarded);
            }
        }
    }
}

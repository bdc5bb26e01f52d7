//! What the scheduler, scopes, bulk calls and overflow need of a pool, beyond its public calls.

use std::mem::ManuallyDrop;
use std::time::Duration;

use super::places::Baton;
use super::rejected::{RejectReason, SubmitError};
use super::settings::Growth;
use super::shared::{PoolHandle, Shared};
use super::worker;
use crate::cpu::Cpus;
use crate::observe::Event;
use crate::task::{Host, Offer, Receiver, Tombstone};

/// A place in a pool, which is given back unless it is filled.
pub(crate) struct Reservation<'pool> {
    pool: &'pool PoolHandle,
    baton: Option<Baton<'pool>>,
}

impl Reservation<'_> {
    /// No policy or expiry applies, and a refusal is not counted.
    #[inline]
    pub(crate) fn fill(mut self, task: &mut Offer) -> Result<(), RejectReason> {
        self.baton = None;
        ManuallyDrop::new(self).pool.dispatch(task, true)
    }

    /// No policy or expiry applies, and the job runs in no span.
    #[cfg(feature = "overflow")]
    #[inline]
    pub(crate) fn execute<J: crate::task::Job<Output = ()>>(self, job: J) -> Result<(), J> {
        let mut place = ManuallyDrop::new(self);
        let terms =
            super::terms::Terms { keeps_span: false, expires_in: None, ..place.pool.terms() };
        terms
            .enter::<J, super::reply::NoHandle>(job, None, place.baton.take())
            .map_err(super::rejected::Rejected::into_inner)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.baton = None;
        self.pool.0.release_place();
    }
}

impl PoolHandle {
    pub(crate) fn host(&self) -> &impl Host {
        &*self.0
    }

    pub(crate) fn cpus(&self) -> &Cpus {
        &self.0.settings.cpus
    }

    /// Whether this thread must not wait for the pool.
    pub(crate) fn needs_this_thread(&self) -> bool {
        self.0.settings.id.needs_this_thread()
    }

    #[inline]
    pub(super) fn take_place_within(
        &self,
        limit: Duration,
    ) -> Result<Option<Baton<'_>>, RejectReason> {
        match self.take_place(0) {
            Err(RejectReason::Full) if !limit.is_zero() => self.wait_for_place(limit),
            answer => answer,
        }
    }

    /// Takes a place, if there is one within `limit`.
    #[inline]
    pub(crate) fn reserve(&self, limit: Duration) -> Result<Reservation<'_>, RejectReason> {
        self.take_place_within(limit).map(|_baton| Reservation { pool: self, baton: None })
    }

    /// Takes a place, if there is one, for a caller that runs no user code until it fills it.
    #[cfg(feature = "overflow")]
    #[inline]
    pub(crate) fn reserve_briefly(&self) -> Option<Reservation<'_>> {
        self.take_place(0).ok().map(|baton| Reservation { pool: self, baton })
    }

    /// Takes a place as soon as there is one, in line with the pool's async submitters.
    #[cfg(feature = "overflow")]
    pub(crate) async fn reserve_async(&self) -> Result<Reservation<'_>, RejectReason> {
        self.await_place().await.map(|()| Reservation { pool: self, baton: None })
    }

    /// Whether one more task would start at once. For work that only more CPUs would speed up, so
    /// threads beyond both the core size and the number of CPUs do not count.
    pub(crate) fn has_spare_worker(&self) -> bool {
        let pool = &*self.0;
        let ctl = pool.ctl.load();
        let grows = pool.settings.growth == Growth::ThreadsFirst || pool.limits.capacity() == 0;
        let reach = if grows { ctl.max().min(pool.settings.cpus.count()) } else { 1 };
        !ctl.is_shut_down() && !pool.places.exceed(reach.max(ctl.core()).max(ctl.workers()) - 1)
    }

    /// Wakes the worker that a task would wake, ahead of the task.
    pub(crate) fn rouse_worker(&self) {
        let pool = &*self.0;
        let awake = pool.ctl.load().running().saturating_sub(pool.waiters.task.sleepers());
        if pool.places.held() >= awake && !pool.limits.workers_poll() {
            pool.waiters.task.wake_lowest();
        }
    }

    /// Runs a task that is on its way to this pool, if this thread is one of its workers. It calls
    /// `first` once the task is its own.
    pub(crate) fn run_if_worker(&self, receipt: &Receiver, first: impl FnOnce()) {
        if let Some(worker) = worker::current_of(&self.0)
            && let Some(claim) = receipt.claim(Tombstone::Unnoticed)
        {
            first();
            worker.run_inline(claim);
        }
    }

    /// Counts a refusal, and describes it. Returning that from a call would cost a third as much
    /// again, in a stalled copy.
    #[inline(always)]
    pub(crate) fn refusal(&self, reason: RejectReason) -> SubmitError {
        let (unfinished, completed) = self.0.note_refusal(reason);
        let ctl = self.0.ctl.load();
        SubmitError {
            pool_name: self.0.settings.name.clone(),
            reason,
            by_scheduler: false,
            state: ctl.state(),
            threads: ctl.running() as u16,
            unfinished,
            completed,
        }
    }
}

impl Shared {
    #[inline(never)]
    fn note_refusal(&self, reason: RejectReason) -> (usize, u64) {
        self.tallies.rejected.add_one();
        self.emit(Event::Refused(&reason));
        self.unfinished_and_completed()
    }
}

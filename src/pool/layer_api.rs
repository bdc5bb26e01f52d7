//! The one interface between the pool and its layers: timers, scopes, bulk calls and overflow.
//!
//! A layer uses the public calls of `PoolHandle`, and beyond those only a [`LayerApi`]. It puts a
//! task in the pool in two steps: it reserves a permit, and then fills the [`Reservation`]. No
//! policy applies to either.

use std::io;
use std::time::Duration;

use super::admission::{Grant, Ticket};
use super::rejected::{RejectReason, Rejected, SubmitError};
use super::shared::{Pool, PoolHandle};
use super::submit::{
    NoHandle, Options, Reply, Submission, WithHandle, refusal, wait_for_room, wait_for_room_while,
};
use super::worker::Worker;
use super::worker_set::PoolId;
use crate::observe::{Event, Observer, SubmitContext};
use crate::sync::thread::{self, JoinHandle};
use crate::task::{Host, Job, Observed, Reporter, TaskHandle};
use crate::wait::Spinner;

#[derive(Clone, Copy)]
pub(crate) struct LayerApi<'pool>(&'pool PoolHandle);

impl PoolHandle {
    #[inline]
    pub(crate) fn layer_api(&self) -> LayerApi<'_> {
        LayerApi(self)
    }
}

impl<'pool> LayerApi<'pool> {
    #[inline]
    fn pool(self) -> &'pool Pool {
        &self.0.0
    }

    /// Takes the layer's outcomes, panics and events.
    #[inline]
    pub(crate) fn reporter(self) -> &'pool Reporter {
        &self.pool().reporter
    }

    /// Logs an event from a place that must not block. If the subscriber submits a task, that
    /// neither waits for room nor starts a worker.
    pub(crate) fn emit(self, event: Event<'_>) {
        self.pool().id.call_back(|| self.reporter().emit(event));
    }

    /// Serves the handle of a task that the layer has passed on to the pool.
    pub(crate) fn host(self) -> &'pool dyn Host {
        self.pool()
    }

    pub(crate) fn spinner(self) -> Spinner {
        self.pool().settings.cpus.spinner()
    }

    pub(crate) fn cpu_count(self) -> usize {
        self.pool().settings.cpus.count()
    }

    /// Spawns a thread for the layer. Like a worker, it inherits from the pool's builder.
    pub(crate) fn spawn_thread(
        self,
        role: &str,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let name = format!("{}-{role}", self.reporter().pool_name());
        self.pool().workers.spawn(thread::Builder::new().name(name), body)
    }

    /// Whether the pool may be waiting for the current thread, which must then not wait for it.
    pub(crate) fn needs_this_thread(self) -> bool {
        self.pool().id.needs_this_thread()
    }

    /// Reserves a permit, if there is one within `limit`.
    pub(crate) fn reserve(self, limit: Duration) -> Result<Reservation<'pool>, RejectReason> {
        self.reserve_or(|pool| match limit.is_zero() {
            true => Err(RejectReason::Full),
            false => wait_for_room(pool, limit),
        })
    }

    /// Reserves a permit, and keeps its turn for as long as that `is_wanted`. It asks at least once
    /// in each period of `recheck`, and passes the ticket for `revoke_turn` once it has one.
    pub(crate) fn reserve_while(
        self,
        recheck: Duration,
        is_wanted: impl Fn(Option<Ticket>) -> bool,
    ) -> Result<Reservation<'pool>, RejectReason> {
        self.reserve_or(|pool| wait_for_room_while(pool, recheck, is_wanted))
    }

    /// Makes a `reserve_while` answer `Full`, and keep no permit from others from now on.
    pub(crate) fn revoke_turn(self, ticket: Ticket) {
        self.pool().admission.revoke_turn(ticket);
    }

    fn reserve_or(
        self,
        wait: impl FnOnce(&'pool Pool) -> Result<Grant<'pool>, RejectReason>,
    ) -> Result<Reservation<'pool>, RejectReason> {
        let pool = self.pool();
        let mut grant = match pool.admission.try_acquire(pool) {
            Err(RejectReason::Full) => wait(pool),
            answer => answer,
        }?;
        Ok(Reservation { handle: self.0, grant: grant.take_permit().into() })
    }

    /// Reserves a permit, if there is one, for a task that may take the fast path. The caller may
    /// be given the producer token, so it must fill the reservation without blocking or running
    /// user code.
    #[inline]
    pub(crate) fn reserve_briefly(self) -> Result<Reservation<'pool>, RejectReason> {
        let grant = self.pool().admission.try_acquire(self.pool())?;
        Ok(Reservation { handle: self.0, grant })
    }

    /// Reserves a permit as soon as there is one, in turn with the pool's async submitters.
    #[cfg(feature = "overflow")]
    pub(crate) async fn reserve_async(self) -> Result<Reservation<'pool>, RejectReason> {
        let permit = super::submit::await_room(self.pool()).await?;
        Ok(Reservation { handle: self.0, grant: permit.into() })
    }

    /// Counts a job that the layer gives back to its user, and describes the pool for the error.
    pub(crate) fn refusal(self, reason: RejectReason) -> SubmitError {
        refusal(self.pool(), reason, true)
    }

    /// Whether one more task would start at once. This is for work that only more CPUs would speed
    /// up, so threads beyond both the core size and the number of CPUs do not count.
    pub(crate) fn has_spare_worker(self) -> bool {
        let (pool, ctl) = (self.pool(), self.pool().workers.ctl());
        let grows_before_queueing = pool.growth_threshold(ctl, true) == ctl.workers();
        let reach = if grows_before_queueing { ctl.max().min(self.cpu_count()) } else { 1 };
        let workers = reach.max(ctl.core()).max(ctl.workers());
        !ctl.is_shut_down() && !pool.admission.holds_more_than(workers - 1)
    }

    /// Whether the pool calls user code before or after each task.
    pub(crate) fn has_task_hooks(self) -> bool {
        let hooks = &self.pool().settings.hooks;
        hooks.before_task.is_some() || hooks.after_task.is_some()
    }

    /// Whether more than `count` queued tasks have to wait because every worker is busy.
    #[inline]
    pub(crate) fn has_waiting_tasks_beyond(self, count: usize) -> bool {
        let pool = self.pool();
        pool.admission.holds_more_than(pool.workers.ctl().running() + count)
            && pool.queue.has_task_or_is_closed()
    }

    /// Wakes the worker that one more task would wake, ahead of that task.
    pub(crate) fn wake_for_next_task(self) {
        self.pool().workers.wake_for_next_task(&self.pool().admission);
    }
}

/// A permit, which goes back to the pool unless it is filled.
pub(crate) struct Reservation<'pool> {
    handle: &'pool PoolHandle,
    grant: Grant<'pool>,
}

impl Reservation<'_> {
    /// Submits a task of the layer's own. It never expires, and its refusal is not counted.
    #[inline]
    pub(crate) fn execute<J: Job<Output = ()>>(
        self,
        job: J,
        context: Option<SubmitContext>,
    ) -> Result<(), Rejected<J>> {
        self.send::<J, NoHandle>(job, context)
    }

    /// Like `execute`, for a task that stands for no job of a user's. `shutdown_now` drops it, and
    /// the layer can [retract](TaskHandle::retract) it.
    pub(crate) fn submit_internal<J: Job<Output = ()>>(
        self,
        job: J,
        context: Option<SubmitContext>,
    ) -> Result<TaskHandle<()>, Rejected<J>> {
        self.send::<J, WithHandle<(), true>>(job, context)
    }

    #[inline(always)]
    fn send<J: Job, R: Reply<J::Output>>(
        mut self,
        job: J,
        context: Option<SubmitContext>,
    ) -> Result<R::Kept, Rejected<J>> {
        let submission = Submission::new(self.handle, Options::LAYER);
        match context.filter(|_| Observer::CAN_EXIST) {
            None => submission.execute::<J, R>(job, &mut self.grant),
            Some(context) => submission
                .execute::<_, R>(Observed { job, context }, &mut self.grant)
                .map_err(|rejected| rejected.map(Observed::into_job)),
        }
    }

    /// Submits a user's job, as `PoolHandle::submit` does once it has a permit.
    #[inline]
    pub(crate) fn submit<J: Job>(mut self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        Submission::new(self.handle, Options::PLAIN)
            .execute::<J, WithHandle<_>>(job, &mut self.grant)
    }
}

/// The pool whose worker, or stand-in, the current thread is.
pub(crate) fn pool_of_this_thread() -> Option<PoolId> {
    Worker::current().map(|worker| worker.pool().id)
}

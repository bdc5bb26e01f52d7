//! A task outside any pool.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

use super::end::{self, abandon, abandon_claimed};
use super::{Exit, Forwarder, Host, Job, Observed, Promise, RawTask, Reporter, TaskError};
use crate::wait::Moment;

/// A task that a pool gave up: to a [custom policy](crate::WhenFull::custom), or in
/// [`shutdown_now`](crate::PoolHandle::shutdown_now).
///
/// [Run](Self::run) it, pass it to a pool's `execute`, or [recover the job](Self::downcast) in it.
/// If it has a [`TaskHandle`](crate::TaskHandle), that gets the outcome wherever the task runs, and
/// [`Discarded`](crate::TaskError::Discarded) if the task is dropped. A pool that accepts the task
/// becomes its pool, for a join and a cancel too.
pub struct Task {
    /// `None` only while the task is being taken apart.
    raw: Option<RawTask>,
    origin: Arc<dyn Host>,
}

impl Task {
    pub(crate) fn new(raw: RawTask, origin: Arc<dyn Host>) -> Self {
        Self { raw: Some(raw), origin }
    }

    /// Like `new`, for a task that leaves a scheduler. `None` if its handle has claimed it.
    pub(crate) fn released(raw: RawTask, origin: Arc<dyn Host>) -> Option<Self> {
        raw.promise()
            .and_then(|promise| promise.leave_pool(Exit::Returned))
            .is_none()
            .then(|| Self::new(raw, origin))
    }

    /// Erases a job's type. A `Task` is unwrapped, so that it keeps its identity and its own expiry
    /// from pool to pool.
    #[inline]
    pub(crate) fn erase<J: Job>(job: J, expiry: Option<Moment>) -> RawTask {
        cast::<J, Self>(job).map_or_else(|job| RawTask::expiring(job, expiry), Self::into_raw)
    }

    #[inline(always)]
    pub(crate) fn is_type<J: Job>() -> bool {
        TypeId::of::<J>() == TypeId::of::<Self>()
    }

    /// If `job` is a task with a handle, returns a way to tell that handle where the task goes.
    #[inline]
    pub(crate) fn forwarder_for<J: Job>(job: &J) -> Option<Forwarder> {
        Some((job as &dyn Any).downcast_ref::<Self>()?.promise()?.forwarder())
    }

    /// Wakes a thread that waits for this task, which `shutdown_now` has just taken from its pool.
    pub(crate) fn announce_departure(&self) {
        self.promise().inspect(|promise| promise.announce_departure());
    }

    /// Undoes `erase`, for a task that a pool hands back.
    #[inline]
    pub(crate) fn restore<J: Job>(
        raw: RawTask,
        origin: &Arc<impl Host + 'static>,
    ) -> Result<J, Self> {
        raw.downcast().or_else(|other| cast(Self::new(other, origin.clone())))
    }

    pub(crate) fn into_raw(mut self) -> RawTask {
        self.take_raw()
    }

    fn reporter(&self) -> &Reporter {
        self.origin.executor().reporter()
    }

    fn take_raw(&mut self) -> RawTask {
        self.raw.take().expect("a task is taken apart once")
    }

    fn promise(&self) -> Option<&Promise> {
        self.raw.as_ref()?.promise()
    }

    fn downcast_plain<J: Job>(mut self) -> Result<J, Self> {
        self.take_raw().downcast().map_err(|other| {
            self.raw = Some(other);
            self
        })
    }

    /// Runs the task on this thread, unless it has been cancelled.
    ///
    /// A panic goes to the task's handle, or else to the `on_panic` hook of the pool that the task
    /// came from.
    pub fn run(mut self) {
        let mut raw = self.take_raw();
        _ = end::run(&mut raw, self.reporter());
    }

    /// Whether the task came from `submit`, and so was given a [`TaskHandle`](crate::TaskHandle).
    pub fn has_handle(&self) -> bool {
        self.promise().is_some()
    }

    /// Whether the task was made from a job of type `J`.
    pub fn is<J: Job>(&self) -> bool {
        self.holds::<J>() || self.holds::<Observed<J>>()
    }

    fn holds<J: Job>(&self) -> bool {
        self.raw.as_ref().is_some_and(RawTask::is::<J>)
            || self.promise().is_some_and(Promise::holds::<J>)
    }

    /// Takes out the job. The task's handle, if it has one, resolves as
    /// [`Discarded`](crate::TaskError::Discarded).
    ///
    /// # Errors
    ///
    /// The task comes back if its job is not a `J`, or has been cancelled.
    pub fn downcast<J: Job>(self) -> Result<J, Self> {
        self.take_job().or_else(|task| task.take_job().map(Observed::into_job))
    }

    fn take_job<J: Job>(self) -> Result<J, Self> {
        if let Some(promise) = self.promise()
            && promise.holds::<J>()
            && let Ok(mut claim) = promise.claim_to_drop()
        {
            let job = claim.take_job();
            abandon_claimed(claim, TaskError::Discarded, self.reporter());
            return Ok(job);
        }
        self.downcast_plain()
    }
}

/// Returns `value` as a `To`, if that is its type. The test costs nothing at run time.
#[inline]
fn cast<From: 'static, To: 'static>(value: From) -> Result<To, From> {
    let mut value = Some(value);
    let same = (&mut value as &mut dyn Any).downcast_mut::<Option<To>>().and_then(Option::take);
    same.ok_or_else(|| value.expect("a value of another type was left alone"))
}

impl Job for Task {
    type Output = ();

    fn run(self) {
        Task::run(self);
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let reporter = self.origin.executor().reporter();
        match &mut self.raw {
            Some(raw) if raw.promise().is_some() => abandon(raw, TaskError::Discarded, reporter),
            // In a `Vec` of tasks, a second destructor to panic would abort the process.
            Some(plain) => reporter.guard(|| plain.clear()),
            None => {}
        }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task")
            .field("origin", self.reporter().pool_name())
            .field("has_handle", &self.has_handle())
            .finish_non_exhaustive()
    }
}

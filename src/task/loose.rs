//! A task outside any pool.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::{Host, Job, Promise, RawTask, Tracker};
use crate::unwind::catch;

/// A task that a pool gave up: to a [custom policy](crate::WhenFull::custom), or in
/// [`shutdown_now`](crate::PoolHandle::shutdown_now).
///
/// [Run](Self::run) it, pass it to a pool's `execute`, or [recover the job](Self::downcast) in it.
/// If it has a [`TaskHandle`](crate::TaskHandle), that gets the outcome wherever the task runs, and
/// [`Discarded`](crate::TaskError::Discarded) if the task is dropped.
pub struct Task {
    /// `None` only while the task is being taken apart.
    work: Option<Work>,
    origin: Arc<dyn Host>,
}

enum Work {
    Plain(RawTask),
    Promised(Promise),
}

impl Task {
    pub(crate) fn new(raw: RawTask, origin: Arc<dyn Host>) -> Self {
        Self { work: Some(raw.downcast().map_or_else(Work::Plain, Work::Promised)), origin }
    }

    /// Erases a job's type. A `Task` is unwrapped, so it keeps its identity from pool to pool.
    #[inline]
    pub(crate) fn erase<J: Job>(job: J) -> RawTask {
        cast::<J, Self>(job).map_or_else(RawTask::new, Self::into_raw)
    }

    /// If `job` is a task whose handle belongs to `pool`, returns a way to tell that handle.
    #[inline]
    pub(crate) fn tracker_for<J: Job>(job: &J, pool: &dyn Host) -> Option<Tracker> {
        let task = (job as &dyn Any).downcast_ref::<Self>()?;
        match &task.work {
            Some(Work::Promised(promise)) if promise.is_from(pool.id()) => Some(promise.tracker()),
            _ => None,
        }
    }

    /// Undoes `erase`, for a task that a pool hands back.
    pub(crate) fn restore<J: Job>(raw: RawTask, origin: Arc<dyn Host>) -> Result<J, Self> {
        if std::any::TypeId::of::<J>() == std::any::TypeId::of::<Self>() {
            return cast(Self::new(raw, origin));
        }
        raw.downcast().map_err(|other| Self::new(other, origin))
    }

    pub(crate) fn into_raw(mut self) -> RawTask {
        match self.work.take().expect("a task is taken apart once") {
            Work::Plain(raw) => raw,
            Work::Promised(promise) => RawTask::new(promise),
        }
    }

    /// Runs the task on this thread, unless it has been cancelled.
    ///
    /// A panic goes to the task's handle, or else to the `on_panic` hook of the pool that the task
    /// came from.
    pub fn run(self) {
        let origin = self.origin.clone();
        origin.run_outside(self.into_raw());
    }

    /// Whether the task came from `submit`, and so was given a [`TaskHandle`](crate::TaskHandle).
    pub fn has_handle(&self) -> bool {
        matches!(self.work, Some(Work::Promised(_)))
    }

    /// Whether the task was made from a job of type `J`.
    pub fn is<J: Job>(&self) -> bool {
        match &self.work {
            Some(Work::Plain(raw)) => raw.is::<J>(),
            Some(Work::Promised(promise)) => promise.holds::<J>(),
            None => false,
        }
    }

    /// Takes out the job. The task's handle, if it has one, resolves as
    /// [`Discarded`](crate::TaskError::Discarded).
    ///
    /// # Errors
    ///
    /// The task comes back if its job is not a `J`, or has been cancelled.
    pub fn downcast<J: Job>(self) -> Result<J, Self> {
        if let Some(Work::Promised(promise)) = &self.work
            && promise.holds::<J>()
            && let Ok(mut claim) = promise.claim_to_drop()
        {
            let job = claim.take_job();
            self.origin.discard(claim);
            return Ok(job);
        }
        let origin = self.origin.clone();
        self.into_raw().downcast().map_err(|other| Self::new(other, origin))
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
        match self.work.take() {
            Some(Work::Promised(promise)) => {
                if let Ok(claim) = promise.claim_to_drop() {
                    self.origin.discard(claim);
                }
            }
            // In a `Vec` of tasks, a second destructor to panic would abort the process.
            plain => {
                if let Err(payload) = catch(|| drop(plain)) {
                    self.origin.report(self.origin.caught(payload));
                }
            }
        }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task")
            .field("origin", self.origin.name())
            .field("has_handle", &self.has_handle())
            .finish_non_exhaustive()
    }
}

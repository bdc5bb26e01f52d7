//! The difference between `execute` and `submit`.

use std::sync::Arc;

use crate::pool::shared::Pool;
use crate::task::{Job, Location, RawTask, Task, TaskHandle};
use crate::wait::Moment;

/// What a submitter keeps of its job: nothing, or a handle.
pub(crate) trait Reply<T>: Sized {
    /// What the submitter gets. To convert a `Result` afterwards would cost a third of a submit.
    type Kept;

    /// Whether a job that is a `Task` is put inside a new task, rather than queued as it is.
    const WRAPS_JOB: bool;

    fn keep(self) -> Self::Kept;

    /// Turns a job into a task for the queue. This runs no user code, unless the job is a `Task`.
    fn pack<J: Job<Output = T>>(
        job: J,
        expiry: Option<Moment>,
        pool: &Arc<Pool>,
    ) -> (Self, RawTask);

    /// Notes where the task went: `None` if a policy has it.
    fn placed(&mut self, location: Option<Location>);

    /// Recovers the job from a task that came back, if it is the one that was packed.
    fn unpack<J: Job<Output = T>>(&self, task: RawTask, pool: &Arc<Pool>) -> Result<J, Task>;
}

/// What `execute` keeps.
pub(crate) struct NoHandle;

impl Reply<()> for NoHandle {
    type Kept = ();
    const WRAPS_JOB: bool = false;

    #[inline]
    fn keep(self) {}

    #[inline]
    fn pack<J: Job<Output = ()>>(
        job: J,
        expiry: Option<Moment>,
        pool: &Arc<Pool>,
    ) -> (Self, RawTask) {
        if RawTask::would_leave_empty_box::<J>(expiry.is_some()) {
            pool.recycler.before_allocating();
        }
        (Self, Task::erase(job, expiry))
    }

    #[inline]
    fn placed(&mut self, _: Option<Location>) {}

    #[cold]
    fn unpack<J: Job<Output = ()>>(&self, task: RawTask, pool: &Arc<Pool>) -> Result<J, Task> {
        Task::restore(task, pool)
    }
}

/// What `submit` keeps. A task that `IS_INTERNAL` is never counted as failed, or given to a user.
pub(crate) struct WithHandle<T, const IS_INTERNAL: bool = false>(TaskHandle<T>);

impl<T, const IS_INTERNAL: bool> Reply<T> for WithHandle<T, IS_INTERNAL> {
    type Kept = TaskHandle<T>;
    const WRAPS_JOB: bool = true;

    #[inline]
    fn keep(self) -> TaskHandle<T> {
        self.0
    }

    #[inline]
    fn pack<J: Job<Output = T>>(
        job: J,
        expiry: Option<Moment>,
        pool: &Arc<Pool>,
    ) -> (Self, RawTask) {
        let (handle, promise) = TaskHandle::new(job, expiry, pool.clone(), IS_INTERNAL);
        (Self(handle), RawTask::expiring(promise, expiry))
    }

    #[inline]
    fn placed(&mut self, location: Option<Location>) {
        self.0.set_location(location);
    }

    #[cold]
    fn unpack<J: Job<Output = T>>(&self, task: RawTask, pool: &Arc<Pool>) -> Result<J, Task> {
        self.0.take_back(task).map_err(|other| Task::new(other, pool.clone()))
    }
}

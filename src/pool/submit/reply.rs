//! The difference between `execute` and `submit`.

use std::sync::Arc;

use crate::pool::shared::Pool;
use crate::task::{Job, Location, RawTask, Task, TaskHandle, Tracker};
use crate::wait::Moment;

/// What a submitter keeps of its job: nothing, or a handle.
pub(crate) trait Reply<T>: Sized {
    /// What the submitter gets. To convert a `Result` afterwards would cost a third of a submit.
    type Kept;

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

/// What `execute` keeps. It is empty unless the job is a [`Task`] that returns to its own pool.
pub(crate) struct NoHandle(Option<Tracker>);

impl Reply<()> for NoHandle {
    type Kept = ();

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
        (Self(Task::tracker_for(&job, &**pool)), Task::erase(job, expiry))
    }

    #[inline]
    fn placed(&mut self, location: Option<Location>) {
        if let (Some(tracker), Some(_)) = (&self.0, location) {
            tracker.note_resubmitted();
        }
    }

    #[cold]
    fn unpack<J: Job<Output = ()>>(&self, task: RawTask, pool: &Arc<Pool>) -> Result<J, Task> {
        Task::restore(task, pool)
    }
}

impl<T> Reply<T> for TaskHandle<T> {
    type Kept = Self;

    #[inline]
    fn keep(self) -> Self {
        self
    }

    #[inline]
    fn pack<J: Job<Output = T>>(
        job: J,
        expiry: Option<Moment>,
        pool: &Arc<Pool>,
    ) -> (Self, RawTask) {
        let (handle, promise) = Self::new(job, expiry, pool.clone());
        (handle, RawTask::expiring(promise, expiry))
    }

    #[inline]
    fn placed(&mut self, location: Option<Location>) {
        self.set_location(location);
    }

    #[cold]
    fn unpack<J: Job<Output = T>>(&self, task: RawTask, pool: &Arc<Pool>) -> Result<J, Task> {
        self.take_back(task).map_err(|other| Task::new(other, pool.clone()))
    }
}

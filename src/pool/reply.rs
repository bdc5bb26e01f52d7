//! The difference between `execute` and `submit`.

use super::shared::PoolHandle;
use crate::task::{Job, Location, RawTask, Task, TaskHandle, Tracker};
use crate::wait::Moment;

/// What a submitter keeps of its job: nothing, or a handle.
pub(super) trait Reply<T>: Sized {
    /// What the submitter gets. To convert a `Result` afterwards would cost a third of a submit.
    type Kept;

    fn keep(self) -> Self::Kept;

    fn pack<J: Job<Output = T>>(
        job: J,
        expiry: Option<Moment>,
        pool: &PoolHandle,
    ) -> (Self, RawTask);

    fn placed(&mut self, location: Option<Location>);

    /// Recovers the job from a task that came back, if it is the one that was packed.
    fn unpack<J: Job<Output = T>>(&self, task: RawTask, pool: &PoolHandle) -> Result<J, Task>;
}

/// What `execute` keeps. It is empty unless the job is a [`Task`] that is coming home.
pub(super) struct NoHandle(Option<Tracker>);

impl Reply<()> for NoHandle {
    type Kept = ();

    #[inline]
    fn keep(self) {}

    #[inline]
    fn pack<J: Job<Output = ()>>(
        job: J,
        expiry: Option<Moment>,
        pool: &PoolHandle,
    ) -> (Self, RawTask) {
        if RawTask::would_leave_husk::<J>(expiry.is_some()) {
            pool.0.husks.make_room();
        }
        (Self(Task::tracker_for(&job, &*pool.0)), Task::erase(job, expiry))
    }

    #[inline]
    fn placed(&mut self, location: Option<Location>) {
        if let (Some(tracker), Some(_)) = (&self.0, location) {
            tracker.note_homecoming();
        }
    }

    #[cold]
    fn unpack<J: Job<Output = ()>>(&self, task: RawTask, pool: &PoolHandle) -> Result<J, Task> {
        Task::restore(task, &pool.0)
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
        pool: &PoolHandle,
    ) -> (Self, RawTask) {
        let (handle, promise) = Self::new(job, expiry, pool.0.clone());
        (handle, RawTask::expiring(promise, expiry))
    }

    #[inline]
    fn placed(&mut self, location: Option<Location>) {
        self.set_location(location);
    }

    #[cold]
    fn unpack<J: Job<Output = T>>(&self, task: RawTask, pool: &PoolHandle) -> Result<J, Task> {
        self.take_back(task).map_err(|other| Task::new(other, pool.0.clone()))
    }
}

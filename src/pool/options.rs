//! One task's options.

use std::fmt;
use std::time::Duration;

use super::policy::Route;
use super::rejected::{RejectReason, Rejected};
use super::reply::NoHandle;
use super::shared::PoolHandle;
use super::terms::Terms;
use super::when_full::WhenFull;
use crate::task::{Job, Key, TaskHandle};

/// [Options](PoolHandle::task) for one task, followed by any of the calls that submit one.
#[must_use = "options do nothing until a task is submitted with them"]
pub struct TaskOptions<'pool> {
    terms: Terms<'pool>,
    key: Option<Key>,
}

impl PoolHandle {
    /// Starts on the options for one task.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ctlpool::{Queue, ThreadPool};
    ///
    /// let pool = ThreadPool::builder().queue(Queue::priority(2, 100)).build()?;
    /// let quote = pool.task().priority(1).expires_in(Duration::from_secs(60)).submit(|| 42)?;
    /// assert_eq!(quote.join()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn task(&self) -> TaskOptions<'_> {
        TaskOptions { terms: self.terms(), key: None }
    }
}

impl TaskOptions<'_> {
    /// The task's level in a [priority queue](crate::Queue::priority): 0 is the default and the
    /// least urgent. A level above the queue's highest counts as that. Other queues ignore it.
    #[inline]
    pub fn priority(mut self, level: u8) -> Self {
        self.terms.level = level;
        self
    }

    /// The task's key in a [keyed queue](crate::Queue::keyed): the least goes first. Other queues
    /// ignore it.
    pub fn key(mut self, key: impl Ord + Send + Sync + 'static) -> Self {
        self.key = Some(Key::new(key));
        self
    }

    /// Limits the task's time in the queue, in place of the pool's
    /// [own limit](crate::Builder::expires_in). Such a task is inline up to 40 bytes.
    ///
    /// A task that expires is dropped unrun, usually by a worker. To learn which one it was, keep
    /// its handle, or give it a capture with a `Drop`.
    #[inline]
    pub fn expires_in(mut self, limit: Duration) -> Self {
        self.terms.expires_in = Some(limit);
        self
    }

    /// [`PoolHandle::execute`], with these options.
    #[inline]
    pub fn execute<J: Job<Output = ()>>(self, job: J) -> Result<(), Rejected<J>> {
        self.terms.offer::<J, NoHandle>(job, self.key, None)
    }

    /// [`PoolHandle::try_execute`], with these options.
    #[inline]
    pub fn try_execute<J: Job<Output = ()>>(self, job: J) -> Result<(), Rejected<J>> {
        self.terms.offer::<J, NoHandle>(job, self.key, Some(&WhenFull::Reject))
    }

    /// [`PoolHandle::submit`], with these options.
    pub fn submit<J: Job>(self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.terms.offer::<J, TaskHandle<_>>(job, self.key, None)
    }

    /// [`PoolHandle::try_submit`], with these options.
    pub fn try_submit<J: Job>(self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.terms.offer::<J, TaskHandle<_>>(job, self.key, Some(&WhenFull::Reject))
    }

    /// [`PoolHandle::execute_async`], with these options.
    pub async fn execute_async<J: Job<Output = ()>>(self, job: J) -> Result<(), Rejected<J>> {
        let place = self.terms.pool.await_place().await;
        self.terms.follow::<J, NoHandle>(job, self.key, place.map(|()| Route::Pool(None)))
    }

    /// [`PoolHandle::submit_async`], with these options.
    pub async fn submit_async<J: Job>(self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        let place = self.terms.pool.await_place().await;
        self.terms.follow::<J, TaskHandle<_>>(job, self.key, place.map(|()| Route::Pool(None)))
    }

    /// Submits as soon as there is room, if that is within `limit`. A pool that stays full has not
    /// refused the job, which comes back as it is.
    pub(crate) fn submit_within<J: Job>(
        self,
        job: J,
        limit: Duration,
    ) -> Result<Result<TaskHandle<J::Output>, Rejected<J>>, J> {
        match self.terms.pool.take_place_within(limit) {
            // A worker does not wait, and is refused only at the ceiling of its overdraft.
            Err(RejectReason::Full) if limit.is_zero() || !self.terms.pool.needs_this_thread() => {
                Err(job)
            }
            place => {
                Ok(self.terms.follow::<J, TaskHandle<_>>(job, self.key, place.map(Route::Pool)))
            }
        }
    }
}

impl fmt::Debug for TaskOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskOptions")
            .field("priority", &self.terms.level)
            .field("expires_in", &self.terms.expires_in)
            .finish_non_exhaustive()
    }
}

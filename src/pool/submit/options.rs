//! One task's options.

use std::fmt;
use std::time::Duration;

use super::reply::{NoHandle, Reply, WithHandle};
use super::room::await_room;
use super::submission::{Answer, Options, Submission};
use crate::pool::admission::Grant;
use crate::pool::rejected::Rejected;
use crate::pool::shared::PoolHandle;
use crate::task::{Job, Key, TaskHandle};

/// [Options](PoolHandle::task) for one task, followed by any of the calls that submit one.
#[must_use = "options do nothing until a task is submitted with them"]
pub struct TaskOptions<'pool> {
    pool: &'pool PoolHandle,
    options: Options,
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
        TaskOptions { pool: self, options: Options::new() }
    }
}

impl TaskOptions<'_> {
    /// The task's level in a [priority queue](crate::Queue::priority): 0 is the default and the
    /// least urgent. A level above the queue's highest counts as that. Other queues ignore it.
    #[inline]
    pub fn priority(mut self, level: u8) -> Self {
        self.options.level = level;
        self
    }

    /// The task's key in a [keyed queue](crate::Queue::keyed): the least goes first. Other queues
    /// ignore it.
    pub fn key(mut self, key: impl Ord + Send + Sync + 'static) -> Self {
        self.options.key = Some(Key::new(key));
        self
    }

    /// Limits the task's time in the queue, in place of the pool's
    /// [own limit](crate::Builder::expires_in). Such a task is inline up to 40 bytes.
    ///
    /// A task that expires is dropped unrun, and frees its room. To learn which one it was, keep
    /// its handle, or give it a capture with a `Drop`.
    #[inline]
    pub fn expires_in(mut self, limit: Duration) -> Self {
        self.options.expires_in = Some(limit);
        self
    }

    /// [`PoolHandle::execute`], with these options.
    #[inline(always)]
    pub fn execute<J: Job<Output = ()>>(self, job: J) -> Result<(), Rejected<J>> {
        self.send::<J, NoHandle>(job)
    }

    /// [`PoolHandle::try_execute`], with these options.
    #[inline(always)]
    pub fn try_execute<J: Job<Output = ()>>(self, job: J) -> Result<(), Rejected<J>> {
        self.without_policy().send::<J, NoHandle>(job)
    }

    /// [`PoolHandle::submit`], with these options.
    #[inline(always)]
    pub fn submit<J: Job>(self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.send::<J, WithHandle<_>>(job)
    }

    /// [`PoolHandle::try_submit`], with these options.
    #[inline(always)]
    pub fn try_submit<J: Job>(self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.without_policy().send::<J, WithHandle<_>>(job)
    }

    /// [`PoolHandle::execute_async`], with these options.
    pub async fn execute_async<J: Job<Output = ()>>(self, job: J) -> Result<(), Rejected<J>> {
        self.send_async::<J, NoHandle>(job).await
    }

    /// [`PoolHandle::submit_async`], with these options.
    pub async fn submit_async<J: Job>(self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.send_async::<J, WithHandle<_>>(job).await
    }

    #[inline(always)]
    fn send<J: Job, R: Reply<J::Output>>(self, job: J) -> Answer<J, R> {
        send::<J, R>(self.pool, &self.options, job)
    }

    #[inline]
    fn without_policy(self) -> Self {
        Self { options: self.options.without_policy(), ..self }
    }

    async fn send_async<J: Job, R: Reply<J::Output>>(self, job: J) -> Answer<J, R> {
        let submission = Submission::new(self.pool, &self.options);
        match await_room(submission.pool()).await {
            Ok(permit) => submission.execute::<J, R>(job, &mut permit.into()),
            Err(reason) => submission.refuse::<J, R>(job, reason),
        }
    }
}

/// Submits a job for which the caller has no permit yet.
#[inline(always)]
pub(super) fn send<J: Job, R: Reply<J::Output>>(
    pool: &PoolHandle,
    options: &Options,
    job: J,
) -> Answer<J, R> {
    Submission::new(pool, options).execute::<J, R>(job, &mut Grant::empty(&pool.0.admission))
}

impl fmt::Debug for TaskOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskOptions")
            .field("priority", &self.options.level)
            .field("expires_in", &self.options.expires_in.or(self.pool.0.settings.expires_in))
            .finish_non_exhaustive()
    }
}

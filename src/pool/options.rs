//! One task's options, and the path that every submit takes from them.

use std::fmt;
use std::time::Duration;

use super::policy::{Route, WhenFull};
use super::rejected::{RejectReason, Rejected};
use super::reply::{NoHandle, Reply};
use super::shared::PoolHandle;
use crate::task::{Job, Key, Offer, Rank, TaskHandle};
use crate::wait::Moment;

/// [Options](PoolHandle::task) for one task, followed by any of the calls that submit one.
#[must_use = "options do nothing until a task is submitted with them"]
pub struct TaskOptions<'pool> {
    pool: &'pool PoolHandle,
    rank: Rank,
    expires_in: Option<Duration>,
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
        TaskOptions { pool: self, rank: Rank::default(), expires_in: self.0.settings.expires_in }
    }
}

impl TaskOptions<'_> {
    /// The task's level in a [priority queue](crate::Queue::priority): 0 is the default and the
    /// least urgent. A level above the queue's highest counts as that. Other queues ignore it.
    #[inline]
    pub fn priority(mut self, level: u8) -> Self {
        self.rank.level = level;
        self
    }

    /// The task's key in a [keyed queue](crate::Queue::keyed): the least goes first. Other queues
    /// ignore it.
    pub fn key(mut self, key: impl Ord + Send + Sync + 'static) -> Self {
        self.rank.key = Some(Key::new(key));
        self
    }

    /// Limits the task's time in the queue, in place of the pool's
    /// [own limit](crate::Builder::expires_in).
    #[inline]
    pub fn expires_in(self, limit: Duration) -> Self {
        Self { expires_in: Some(limit), ..self }
    }

    /// [`PoolHandle::execute`], with these options.
    #[inline]
    pub fn execute<J: Job<Output = ()>>(self, job: J) -> Result<(), Rejected<J>> {
        self.offer::<J, NoHandle>(job, None).map(drop)
    }

    /// [`PoolHandle::try_execute`], with these options.
    #[inline]
    pub fn try_execute<J: Job<Output = ()>>(self, job: J) -> Result<(), Rejected<J>> {
        self.offer::<J, NoHandle>(job, Some(&WhenFull::Reject)).map(drop)
    }

    /// [`PoolHandle::submit`], with these options.
    pub fn submit<J: Job>(self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.offer(job, None)
    }

    /// [`PoolHandle::try_submit`], with these options.
    pub fn try_submit<J: Job>(self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.offer(job, Some(&WhenFull::Reject))
    }

    /// [`PoolHandle::execute_async`], with these options.
    pub async fn execute_async<J: Job<Output = ()>>(self, job: J) -> Result<(), Rejected<J>> {
        let place = self.pool.await_place().await;
        self.deliver::<J, NoHandle>(job, place.map(|()| Route::Pool)).map(drop)
    }

    /// [`PoolHandle::submit_async`], with these options.
    pub async fn submit_async<J: Job>(self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        let place = self.pool.await_place().await;
        self.deliver(job, place.map(|()| Route::Pool))
    }

    /// Submits as soon as there is room, if that is within `limit`. A pool that stays full has not
    /// refused the job, which comes back as it is.
    pub(crate) fn submit_within<J: Job>(
        self,
        job: J,
        limit: Duration,
    ) -> Result<Result<TaskHandle<J::Output>, Rejected<J>>, J> {
        match self.pool.take_place_within(limit) {
            // A worker does not wait, and is refused only at the ceiling of its overdraft.
            Err(RejectReason::Full) if limit.is_zero() || !self.pool.needs_this_thread() => {
                Err(job)
            }
            place => Ok(self.deliver(job, place.map(|()| Route::Pool))),
        }
    }

    /// `policy` replaces the pool's own.
    #[inline(always)]
    fn offer<J: Job, R: Reply<J>>(
        self,
        job: J,
        policy: Option<&WhenFull>,
    ) -> Result<R, Rejected<J>> {
        let route = match self.pool.take_place(0) {
            Ok(()) => Ok(Route::Pool),
            Err(RejectReason::Full) => self.pool.route(policy),
            Err(reason) => Err(reason),
        };
        self.deliver(job, route)
    }

    #[inline(always)]
    pub(super) fn deliver<J: Job, R: Reply<J>>(
        self,
        job: J,
        route: Result<Route, RejectReason>,
    ) -> Result<R, Rejected<J>> {
        let Self { pool, rank, expires_in } = self;
        let route = match route {
            Ok(route) => route,
            Err(reason) => return Err(Rejected::new(job, pool.refusal(reason))),
        };
        let (mut reply, task) = R::pack(job, expires_in.map(Moment::after), pool);
        let mut task = Offer::ranked(task, rank);
        let sent = match route {
            Route::Pool => pool.dispatch(&mut task, true),
            Route::InBatch => pool.dispatch(&mut task, false),
            detour => pool.send(&mut task, detour),
        };
        match sent {
            Ok(()) => reply.placed(task.spot),
            Err(reason) => {
                // A custom policy that returns some other task has kept ours, and drops that one.
                if let Ok(job) = reply.unpack(task.take(), pool) {
                    return Err(Rejected::new(job, pool.refusal(reason)));
                }
            }
        }
        Ok(reply)
    }
}

impl fmt::Debug for TaskOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskOptions")
            .field("priority", &self.rank.level)
            .field("expires_in", &self.expires_in)
            .finish_non_exhaustive()
    }
}

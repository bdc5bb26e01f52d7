//! The submitter's end of a task.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::cell::{Reader, promise};
use super::{Host, Job, Location, Promise, RawTask, Receiver, TaskError};
use crate::wait::{Moment, Stopwatch};

/// How long a join looks for the outcome before it sleeps: about the cost of being woken.
const JOIN_SPIN: Duration = Duration::from_micros(10);

const TAKEN: &str = "the task's outcome has already been taken from this handle";

/// The outcome of a [submitted](crate::PoolHandle::submit) task: join it, or await it on any
/// runtime.
///
/// Dropping the handle lets the task run on. If it then panics, the pool's `on_panic` hook is told.
///
/// ```
/// let pool = ctlpool::ThreadPool::fixed(2)?;
/// let (first, second) = (pool.submit(|| 6)?, pool.submit(|| 7)?);
/// assert_eq!(first.join()? * pollster::block_on(second)?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "Future", alias = "FutureTask")]
pub struct TaskHandle<T> {
    /// `None` once the outcome has been taken.
    receipt: Option<Receiver>,
    reader: Reader<T>,
    location: Option<Location>,
    /// When a joiner should ask the host for help again: at the expiry, or when a timer is due.
    due: Option<Moment>,
    host: Arc<dyn Host>,
}

impl<T> TaskHandle<T> {
    /// Returns a handle for `job`, and the promise that will fulfil it.
    pub(crate) fn new<J: Job<Output = T>>(
        job: J,
        due: Option<Moment>,
        host: Arc<dyn Host>,
    ) -> (Self, Promise) {
        let (promise, receipt, reader) = promise(job, host.id());
        (Self { receipt: Some(receipt), reader, location: None, due, host }, promise)
    }

    /// Notes where the pool put the task: `None` if a policy sent it elsewhere.
    pub(crate) fn set_location(&mut self, location: Option<Location>) {
        self.location = location;
    }

    /// Undoes `new`, for a task that a pool hands back. Fails if it is not this handle's task.
    pub(crate) fn take_back<J: Job>(&self, task: RawTask) -> Result<J, RawTask> {
        let promise = task.promise().filter(|promise| promise.belongs_to(self.receipt()));
        let job = promise.and_then(|promise| Some(promise.claim_to_drop().ok()?.take_job()));
        job.ok_or(task)
    }

    /// Waits for the task's outcome.
    ///
    /// A worker that joins a queued task of its own pool runs that task, and no other, on the location.
    ///
    /// # Errors
    ///
    /// The task panicked, or did not run.
    ///
    /// # Panics
    ///
    /// If `join_timeout` or `.await` has already taken the outcome.
    #[doc(alias = "get")]
    pub fn join(mut self) -> Result<T, TaskError> {
        self.wait(Duration::MAX, true);
        self.take_outcome()
    }

    /// Like [`join`](Self::join), but gives `None` if `limit` passes first, and leaves the task be.
    ///
    /// A limit of zero only looks. With any other, a worker of the task's pool runs the task as in
    /// `join`, however long that takes.
    ///
    /// # Panics
    ///
    /// If the outcome has already been taken.
    pub fn join_timeout(&mut self, limit: Duration) -> Option<Result<T, TaskError>> {
        let finished = if limit.is_zero() { self.is_finished() } else { self.wait(limit, true) };
        finished.then(|| self.take_outcome())
    }

    /// Whether [`join`](Self::join) would return without waiting or running the task.
    #[doc(alias = "isDone")]
    pub fn is_finished(&self) -> bool {
        self.receipt.as_ref().is_none_or(|receipt| receipt.is_finished() || self.help(false))
    }

    /// For a [scheduled](crate::Scheduler::schedule) task, the time until it is due: zero once it
    /// is. For any other, `None`.
    #[doc(alias = "getDelay")]
    pub fn delay(&self) -> Option<Duration> {
        let due = self.due.filter(|_| matches!(self.location, Some(Location::Timer { .. })))?;
        Some(due.since(Moment::now()))
    }

    /// Makes the outcome [`Cancelled`](TaskError::Cancelled), at once. Returns false if the outcome
    /// was already decided.
    ///
    /// A queued task is dropped before this returns, and frees its place. A running task carries
    /// on until it polls [`should_stop`](crate::should_stop), and its result is dropped.
    ///
    /// A cancelled task leaves a dead entry in the queue until the tasks ahead of it have left.
    /// While there are as many of those as the queue's capacity, further ones keep their places.
    pub fn cancel(&self) -> bool {
        self.receipt.as_ref().is_some_and(|receipt| self.host.cancel(receipt, self.location()))
    }

    fn location(&self) -> Option<Location> {
        self.location.or_else(|| self.receipt().has_come_home().then_some(Location::Unlisted))
    }

    fn receipt(&self) -> &Receiver {
        self.receipt.as_ref().expect(TAKEN)
    }

    /// Returns whether the task has finished, after doing what this thread can towards that.
    pub(crate) fn help(&self, may_run: bool) -> bool {
        let is_due = self.due.is_some_and(Moment::has_come);
        if let Some(location) = self.location().filter(|_| is_due || may_run) {
            self.host.help(self.receipt(), location, is_due, may_run);
        }
        self.receipt().is_finished()
    }

    /// When `help` may be able to do more.
    pub(crate) fn due(&self) -> Option<Moment> {
        self.due
    }

    pub(crate) fn is_queued(&self) -> bool {
        self.receipt().is_queued()
    }

    /// Speeds up a join that comes soon.
    #[inline]
    pub(crate) fn prefetch(&self) {
        self.receipt().prefetch();
    }

    /// Has the waker called when the task finishes. Unlike a poll, this never runs the task.
    pub(crate) fn watch(&self, cx: &Context<'_>) -> Poll<()> {
        self.receipt().poll(cx)
    }

    /// The part of a wait that stays awake.
    pub(crate) fn spin_until(
        &self,
        watch: &mut Stopwatch,
        limit: Duration,
        done: impl Fn() -> bool,
    ) -> bool {
        self.host.spinner().until(watch, limit.min(JOIN_SPIN), done)
    }

    /// Returns whether the task has finished.
    pub(crate) fn wait(&self, limit: Duration, may_run: bool) -> bool {
        if self.help(may_run) {
            return true;
        }
        let (receipt, mut watch) = (self.receipt(), Stopwatch::start());
        if self.spin_until(&mut watch, limit, || receipt.is_finished()) {
            return true;
        }
        let deadline = watch.deadline(limit);
        let due = self.due.map(Moment::deadline).filter(|&due| due < deadline);
        due.is_some_and(|due| receipt.block(due) || self.help(may_run)) || receipt.block(deadline)
    }

    fn take_outcome(&mut self) -> Result<T, TaskError> {
        self.receipt.take().expect(TAKEN).into_outcome(&self.reader)
    }
}

impl<T> Future for TaskHandle<T> {
    type Output = Result<T, TaskError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.help(true) {
            ready!(self.watch(cx));
        }
        Poll::Ready(self.take_outcome())
    }
}

impl<T> Drop for TaskHandle<T> {
    fn drop(&mut self) {
        if let Some(receipt) = self.receipt.take() {
            receipt.detach(|mut claim| self.host.dispose(&mut claim));
        }
    }
}

impl<T> UnwindSafe for TaskHandle<T> {}
impl<T> RefUnwindSafe for TaskHandle<T> {}

impl<T> fmt::Debug for TaskHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle")
            .field("pool", self.host.name())
            .field("is_finished", &self.receipt.as_ref().is_none_or(Receiver::is_finished))
            .finish_non_exhaustive()
    }
}

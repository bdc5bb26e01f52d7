//! The submitter's end of a task.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::cell::{Cancelled, Reader, promise};
use super::end::{abandon_claimed, dispose};
use super::{
    Claim, Counted, Host, Job, Location, Promise, RawTask, Receiver, Reporter, TaskError,
    Tombstone, Withdrawal,
};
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
    receiver: Option<Receiver>,
    reader: Reader<T>,
    /// Where the host put the task: `None` if a policy sent it elsewhere.
    location: Option<Location>,
    /// When the task expires or, if it is a timer, when it is due.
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
        let (promise, receiver, reader) = promise(job, host.executor().id());
        (Self { receiver: Some(receiver), reader, location: None, due, host }, promise)
    }

    pub(crate) fn set_location(&mut self, location: Option<Location>) {
        self.location = location;
    }

    /// Undoes `new`, for a task that a pool hands back. Fails if it is not this handle's task.
    pub(crate) fn take_back<J: Job>(&self, task: RawTask) -> Result<J, RawTask> {
        let promise = task.promise().filter(|promise| promise.belongs_to(self.receiver()));
        let job = promise.and_then(|promise| Some(promise.claim_to_drop().ok()?.take_job()));
        job.ok_or(task)
    }

    /// Waits for the task's outcome.
    ///
    /// A worker that joins a queued task of its own pool runs that task itself, and no other.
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
        self.receiver.as_ref().is_none_or(|receiver| receiver.is_finished() || self.help(false))
    }

    /// For a [scheduled](crate::Scheduler::schedule) task, the time until it is due: zero once it
    /// is. For any other, `None`.
    #[doc(alias = "getDelay")]
    pub fn delay(&self) -> Option<Duration> {
        let due = self.due.filter(|_| self.is_timer())?;
        Some(due.since(Moment::now()))
    }

    /// Makes the outcome [`Cancelled`](TaskError::Cancelled), at once. Returns false if the outcome
    /// was already decided.
    ///
    /// A queued task is dropped before this returns, and its room in the pool is free. A running
    /// task carries on until it polls [`should_stop`](crate::should_stop), and its result is
    /// dropped.
    ///
    /// A cancelled task leaves a tombstone in the queue until the tasks ahead of it have left.
    /// While there are as many tombstones as the queue's capacity, a further cancel frees no room
    /// until its tombstone has left too.
    pub fn cancel(&self) -> bool {
        let Some(receiver) = &self.receiver else { return false };
        let mut found = None;
        let mut cancel = |tombstone| {
            found = receiver.cancel(tombstone);
            if found.is_some() {
                self.reporter().count(Counted::Cancelled);
            }
            matches!(found, Some(Cancelled::Queued(_)))
        };
        match self.location().filter(|_| receiver.is_queued()) {
            Some(location) => self.host.withdraw(location, Withdrawal::Drop, &mut cancel),
            None => _ = cancel(Tombstone::Uncounted),
        }
        // The job is dropped last, since its destructor may wait for room, or for an idle pool.
        if let Some(Cancelled::Queued(claim) | Cancelled::OutsidePool(claim)) = &mut found {
            dispose(claim, self.reporter());
        }
        found.is_some()
    }

    fn is_timer(&self) -> bool {
        matches!(self.location, Some(Location::Timer { .. }))
    }

    /// Where the task waits, if it has not started yet.
    fn location(&self) -> Option<Location> {
        let may_have_moved = self.location.is_none() || self.is_timer();
        let has_moved = may_have_moved && self.receiver().is_resubmitted();
        if has_moved { Some(Location::Unlisted) } else { self.location }
    }

    fn receiver(&self) -> &Receiver {
        self.receiver.as_ref().expect(TAKEN)
    }

    fn reporter(&self) -> &Reporter {
        self.host.executor().reporter()
    }

    /// Ends a waiting task here and now, if this thread can: it drops one that has expired, and a
    /// worker of the task's pool runs one if it `may_run`. Returns whether the task has finished.
    pub(crate) fn help(&self, may_run: bool) -> bool {
        let is_due = self.due.is_some_and(Moment::has_come);
        let has_expired = is_due && !self.is_timer();
        let is_joining =
            may_run && (is_due || !self.is_timer()) && self.host.executor().is_on_worker();
        let purpose = if is_joining { Withdrawal::Join } else { Withdrawal::Drop };
        if (is_joining || has_expired)
            && let Some(claim) = self.withdraw(purpose)
        {
            match has_expired {
                true => abandon_claimed(claim, TaskError::Expired, self.reporter()),
                false => self.host.executor().run_inline(claim),
            }
        }
        self.receiver().is_finished()
    }

    /// Takes the task from its host, if it still waits there.
    fn withdraw(&self, purpose: Withdrawal) -> Option<Claim<'_>> {
        let location = self.location().filter(|_| self.is_queued())?;
        let mut claim = None;
        self.host.withdraw(location, purpose, &mut |tombstone| {
            claim = self.receiver().claim(tombstone);
            claim.is_some()
        });
        claim
    }

    /// When `help` may be able to do more.
    pub(crate) fn due(&self) -> Option<Moment> {
        self.due
    }

    pub(crate) fn is_queued(&self) -> bool {
        self.receiver().is_queued()
    }

    /// Speeds up a join that comes soon.
    #[inline]
    pub(crate) fn prefetch(&self) {
        self.receiver().prefetch();
    }

    /// Has the waker called when the task finishes. Unlike a poll, this never runs the task.
    pub(crate) fn watch(&self, cx: &Context<'_>) -> Poll<()> {
        self.receiver().poll(cx)
    }

    /// Spins until `done`, for a short while at most. Returns whether it came true.
    pub(crate) fn spin_until(
        &self,
        watch: &mut Stopwatch,
        limit: Duration,
        done: impl Fn() -> bool,
    ) -> bool {
        self.host.executor().spinner().until(watch, limit.min(JOIN_SPIN), done)
    }

    /// Returns whether the task has finished.
    pub(crate) fn wait(&self, limit: Duration, may_run: bool) -> bool {
        if self.help(may_run) {
            return true;
        }
        let (receiver, mut watch) = (self.receiver(), Stopwatch::start());
        if self.spin_until(&mut watch, limit, || receiver.is_finished()) {
            return true;
        }
        let deadline = watch.deadline(limit);
        let due = self.due.map(Moment::deadline).filter(|&due| due < deadline);
        due.is_some_and(|due| receiver.block(due) || self.help(may_run)) || receiver.block(deadline)
    }

    fn take_outcome(&mut self) -> Result<T, TaskError> {
        self.receiver.take().expect(TAKEN).into_outcome(&self.reader)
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
        if let Some(receiver) = self.receiver.take() {
            receiver.detach(|mut claim| dispose(&mut claim, self.reporter()));
        }
    }
}

impl<T> UnwindSafe for TaskHandle<T> {}
impl<T> RefUnwindSafe for TaskHandle<T> {}

impl<T> fmt::Debug for TaskHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle")
            .field("pool", self.reporter().pool_name())
            .field("is_finished", &self.receiver.as_ref().is_none_or(Receiver::is_finished))
            .finish_non_exhaustive()
    }
}

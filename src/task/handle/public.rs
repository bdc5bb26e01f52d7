//! [`TaskHandle`], and how it waits.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::task_ref::{TaskRef, Wait};
use crate::task::cell::{Address, Reader, Receiver, Snapshot, promise};
use crate::task::end::dispose;
use crate::task::{Host, Job, Location, Promise, RawTask, Role, TaskError, WaitGuard};
use crate::wait::{Deadline, Moment, Stopwatch};

/// How long a join looks for the outcome before it sleeps: about the cost of being woken.
const JOIN_SPIN: Duration = Duration::from_micros(10);

const TAKEN: &str = "the task's outcome has already been taken from this handle";

/// The outcome of a [submitted](crate::PoolHandle::submit) task: join it, or await it on any
/// runtime.
///
/// A poll never runs the task. If a worker awaits a task of its own pool that no worker takes, a
/// temporary thread stands in for the worker, and runs it.
///
/// A task that expires in the queue resolves its handle at that time, even if every worker is
/// stuck. For an awaited handle that takes one more thread for each pool; if the OS refuses it, the
/// handle resolves when it is next polled, or a worker reaches the task.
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
    origin: Address,
    /// When the task expires or, if it is a timer, when it is due.
    due: Option<Moment>,
    /// Set once a wait has needed any of it.
    waiting: Option<Box<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    /// The start of a worker's first wait, so that many short waits get a stand-in as one long one
    /// would.
    since: Option<Moment>,
    /// What `announce_wait` gave in the last poll.
    guard: Option<WaitGuard>,
    /// The alarm for the task's expiry, and the state in which it was set.
    alarm: Option<(Snapshot, WaitGuard)>,
}

impl<T> TaskHandle<T> {
    /// Returns a handle for `job`, and the promise that will fulfil it.
    #[inline]
    pub(crate) fn new<J: Job<Output = T>>(
        job: J,
        due: Option<Moment>,
        host: Arc<dyn Host>,
        is_internal: bool,
    ) -> (Self, Promise) {
        let (promise, receiver, reader) = promise(job, is_internal);
        let origin = Address { host, location: None, departures: 0 };
        (Self { receiver: Some(receiver), reader, origin, due, waiting: None }, promise)
    }

    #[inline]
    pub(crate) fn set_location(&mut self, location: Option<Location>) {
        self.origin.location = location;
    }

    /// Undoes `new`, for a task that a pool hands back. Fails if it is not this handle's task.
    pub(crate) fn take_back<J: Job>(&self, task: RawTask) -> Result<J, RawTask> {
        let promise = task.promise().filter(|promise| promise.belongs_to(self.receiver()));
        let job = promise.and_then(|promise| Some(promise.claim_to_drop().ok()?.take_job()));
        job.ok_or(task)
    }

    /// Waits for the task's outcome.
    ///
    /// A worker that joins a queued task of its own pool runs that task itself, and no other. To
    /// `before_task` and `after_task` it is a part of the joining task. If such joins nest deeply,
    /// they continue on a temporary thread with a fresh stack.
    ///
    /// If the `shutdown_now` of a pool or a scheduler has returned the task, a worker of that pool,
    /// or of any stopped pool, does not wait for it, but cancels it.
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
        self.wait(Duration::MAX, Wait::Inline);
        self.take_outcome()
    }

    /// Like [`join`](Self::join), but gives `None` if `limit` passes first, and leaves the task be.
    ///
    /// A limit of zero only looks. The calling thread never runs the task. If it is a worker of the
    /// task's pool, and no other worker takes the task, a temporary thread stands in and runs it.
    ///
    /// # Panics
    ///
    /// If the outcome has already been taken.
    pub fn join_timeout(&mut self, limit: Duration) -> Option<Result<T, TaskError>> {
        let finished =
            if limit.is_zero() { self.is_finished() } else { self.wait(limit, Wait::WithStandIn) };
        finished.then(|| self.take_outcome())
    }

    /// Whether [`join`](Self::join) would return without waiting or running the task.
    #[doc(alias = "isDone")]
    pub fn is_finished(&self) -> bool {
        self.receiver.is_none() || self.try_finish_here(Wait::Look)
    }

    /// For a [scheduled](crate::Scheduler::schedule) task, the time until it is due: zero once it
    /// is. For any other, `None`.
    #[doc(alias = "getDelay")]
    pub fn delay(&self) -> Option<Duration> {
        let due =
            self.due.filter(|_| matches!(self.origin.location, Some(Location::Timer { .. })))?;
        Some(due.since(Moment::now()))
    }

    /// Makes the outcome [`Cancelled`](TaskError::Cancelled), at once. Returns false if the outcome
    /// was already decided.
    ///
    /// A queued task is dropped before this returns, and its room in the pool is free. A running
    /// task carries on until it polls [`should_stop`](crate::should_stop), and its result is
    /// dropped.
    pub fn cancel(&self) -> bool {
        self.receiver.is_some() && self.task().cancel()
    }

    #[inline]
    fn receiver(&self) -> &Receiver {
        self.receiver.as_ref().expect(TAKEN)
    }

    #[inline]
    fn task(&self) -> TaskRef<'_> {
        TaskRef { cell: self.receiver(), origin: &self.origin, due: self.due }
    }

    /// Ends a task that has not started, if this thread can: it drops one that has expired, runs
    /// one if `wait` allows, and cancels one that a stopped pool has returned. Returns whether the
    /// task has finished.
    pub(crate) fn try_finish_here(&self, wait: Wait) -> bool {
        self.state_unless_finished(wait).is_none()
    }

    /// Like `try_finish_here`. If the task has not finished, returns the state that it saw.
    #[inline]
    fn state_unless_finished(&self, wait: Wait) -> Option<Snapshot> {
        let state = self.receiver().state();
        (!state.is_finished() && !self.task().try_finish_here(state, wait)).then_some(state)
    }

    /// Drops a task of the library's own if it has not started, and otherwise waits for its end,
    /// for `limit` at most. Unless that passes, the task then holds no permit.
    pub(crate) fn retract(mut self, limit: Duration) {
        let state = self.receiver().state();
        if !state.is_finished() && !self.task().retract(state) {
            self.spin_and_block(state, limit, Wait::Passive);
        }
    }

    /// When `try_finish_here` may be able to do more.
    pub(crate) fn due(&self) -> Option<Moment> {
        self.due
    }

    pub(crate) fn is_queued(&self) -> bool {
        self.task().is_queued()
    }

    /// Whether the task waits in the current worker's own pool, and may start now.
    pub(crate) fn is_for_this_worker(&self) -> bool {
        self.task().is_for_this_worker()
    }

    /// Speeds up a join that comes soon.
    #[inline]
    pub(crate) fn prefetch(&self) {
        self.receiver().prefetch();
    }

    /// Returns whether the task has finished. If not, the waker will be called when it finishes, or
    /// moves to or from a pool.
    pub(crate) fn watch(&self, cx: &Context<'_>) -> bool {
        loop {
            let seen = self.receiver().state();
            if seen.is_finished() || self.receiver().poll(seen, cx).is_pending() {
                return seen.is_finished();
            }
        }
    }

    /// Spins until `done`, for a short while at most. Returns whether it came true.
    pub(crate) fn spin_until(
        &self,
        watch: &mut Stopwatch,
        limit: Duration,
        done: impl Fn() -> bool,
    ) -> bool {
        self.origin.host.executor().spinner().until(watch, limit.min(JOIN_SPIN), done)
    }

    /// For a thread that is about to block. If it is a worker, it must keep the result meanwhile.
    pub(crate) fn announce_wait(&mut self, wait: Wait) -> Option<WaitGuard> {
        self.announce_wait_in(self.receiver().state(), wait)
    }

    fn announce_wait_in(&mut self, state: Snapshot, wait: Wait) -> Option<WaitGuard> {
        if self.task().role(state) == Role::Outsider {
            return None;
        }
        let since = *self.waiting.get_or_insert_default().since.get_or_insert_with(Moment::now);
        self.task().announce_wait(state, wait, since)
    }

    /// For a poll that has left its waker: sees to it that the waker is called at the task's
    /// expiry. Is ready if that has come, since the alarm may have gone off before the waker was
    /// there.
    fn poll_expiry(&mut self, seen: Snapshot) -> Poll<()> {
        let Some(expiry) = self.task().expiry_in_queue(seen) else { return Poll::Pending };
        if expiry.has_come() {
            return Poll::Ready(());
        }
        // An alarm ends with its pool, so it must follow a task that moves.
        let alarm = self.waiting.as_ref().and_then(|waiting| waiting.alarm.as_ref());
        if alarm.is_none_or(|(set_in, _)| seen.has_moved_since(*set_in)) {
            let alarm = self.task().set_alarm(seen, expiry);
            self.waiting.get_or_insert_default().alarm = alarm.map(|alarm| (seen, alarm));
        }
        Poll::Pending
    }

    /// Returns whether the task has finished.
    pub(crate) fn wait(&mut self, limit: Duration, wait: Wait) -> bool {
        self.state_unless_finished(wait).is_none_or(|seen| self.spin_and_block(seen, limit, wait))
    }

    fn spin_and_block(&mut self, mut seen: Snapshot, limit: Duration, wait: Wait) -> bool {
        let (receiver, mut watch) = (self.receiver(), Stopwatch::start());
        if self.spin_until(&mut watch, limit, || receiver.state().is_finished()) {
            return true;
        }
        // At its due time the task may expire, or be ours to run. If that has just passed, the
        // first block returns at once.
        let (deadline, mut due) = (watch.deadline(limit), self.due);
        loop {
            let guard = self.announce_wait_in(seen, wait);
            self.receiver()
                .block(seen, deadline.min(due.map_or(Deadline::Never, Moment::deadline)));
            drop(guard);
            due = due.filter(|due| !due.has_come());
            match self.state_unless_finished(wait) {
                None => return true,
                Some(_) if deadline.has_passed() => return false,
                Some(state) => seen = state,
            }
        }
    }

    fn take_outcome(&mut self) -> Result<T, TaskError> {
        self.waiting = None;
        self.receiver.take().expect(TAKEN).into_outcome(&self.reader)
    }
}

impl<T> Future for TaskHandle<T> {
    type Output = Result<T, TaskError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(seen) = self.state_unless_finished(Wait::WithStandIn) {
            // The thread may block after this poll, so the guard stays until the next.
            let guard = self.announce_wait_in(seen, Wait::WithStandIn);
            if let Some(waiting) = &mut self.waiting {
                waiting.guard = guard;
            }
            if self.receiver().poll(seen, cx).is_pending() {
                ready!(self.poll_expiry(seen));
            }
        }
        Poll::Ready(self.take_outcome())
    }
}

impl<T> Drop for TaskHandle<T> {
    fn drop(&mut self) {
        if let Some(receiver) = self.receiver.take() {
            receiver
                .detach(|mut claim| dispose(&mut claim, self.origin.host.executor().reporter()));
        }
    }
}

impl<T> UnwindSafe for TaskHandle<T> {}
impl<T> RefUnwindSafe for TaskHandle<T> {}

impl<T> fmt::Debug for TaskHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle")
            .field("pool", self.origin.host.executor().reporter().pool_name())
            .field(
                "is_finished",
                &self.receiver.as_ref().is_none_or(|receiver| receiver.state().is_finished()),
            )
            .finish_non_exhaustive()
    }
}

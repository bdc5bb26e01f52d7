//! The scheduler's public face.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::heap::TimerId;
use super::periodic::{Cadence, Periodic, PeriodicHandle};
use super::timers::{Timer, TimerState, Timers};
use crate::observe::Event;
use crate::pool::{
    BuildError, PoolHandle, RejectReason, Rejected, RunState, SubmitError, ThreadPool,
};
use crate::sync::{Instant, MutexGuard, lock, thread};
use crate::task::{Host, Job, Location, Observed, RawTask, Task, TaskHandle};
use crate::wait::{Deadline, Moment};

const MOST_PENDING: usize = u32::MAX as usize;

/// Runs tasks later, or again and again, on a pool.
///
/// A task never starts early. Those that are due at the same time are queued in the order in which
/// they were scheduled. If the pool is full, a due task waits for room, whatever the policy. The
/// pool's [expiry](crate::Builder::expires_in) does not apply to it, but once it is queued, another
/// submitter's `DiscardOldest` can drop it like any task.
///
/// One thread keeps the time, from the first timer on. Dropping the scheduler
/// [shuts it down](Self::shutdown) and [waits](Self::wait_terminated), except during a panic.
///
/// ```
/// use std::time::Duration;
///
/// let timers = ctlpool::Scheduler::with_threads(2)?;
/// let period = Duration::from_millis(1);
/// let heartbeat = timers.schedule_at_fixed_rate(period, period, || println!("alive"))?;
/// let answer = timers.schedule(Duration::from_millis(5), || 42)?;
/// assert_eq!(answer.join()?, 42);
/// heartbeat.cancel();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "ScheduledThreadPoolExecutor", alias = "ScheduledExecutorService")]
pub struct Scheduler(Arc<Timers>);

/// Counts one more pending timer, which the caller must then set.
fn admit(timers: &Arc<Timers>) -> Result<MutexGuard<'_, TimerState>, RejectReason> {
    let mut state = timers.state();
    if state.shut_down || timers.pool.state() != RunState::Running {
        return Err(RejectReason::ShutDown);
    }
    if state.pending >= state.max_pending {
        return Err(RejectReason::Full);
    }
    if !state.thread_started
        && let Err(error) = timers.start_thread()
    {
        drop(state);
        timers.pool.layer_api().emit(Event::NoThread(&error));
        return Err(RejectReason::NoThread);
    }
    state.thread_started = true;
    state.pending += 1;
    Ok(state)
}

impl Scheduler {
    /// A scheduler for any pool. If that pool is shut down, the timers are cancelled when the next
    /// one is due.
    pub fn new(pool: PoolHandle) -> Self {
        Self::on(pool, false)
    }

    fn on(pool: PoolHandle, owns_pool: bool) -> Self {
        let timers = Arc::new(Timers::new(pool, owns_pool));
        #[cfg(feature = "metrics")]
        {
            let watched = timers.clone();
            // The pool's own metrics have started the thread, which is all that could fail.
            _ = timers.reporter().watch(move || watched.sample());
        }
        Self(timers)
    }

    /// A scheduler with a [fixed pool](ThreadPool::fixed) of its own, which ends with it.
    ///
    /// # Errors
    ///
    /// `threads` is 0, or above 16,383.
    #[doc(alias = "newScheduledThreadPool")]
    pub fn with_threads(threads: usize) -> Result<Self, BuildError> {
        Ok(Self::on(ThreadPool::fixed(threads)?.detach(), true))
    }

    /// The pool that runs the tasks, and counts their outcomes.
    pub fn pool(&self) -> &PoolHandle {
        &self.0.pool
    }

    /// Runs `job` once `delay` has passed. A cancel drops it, and its timer, at once.
    ///
    /// # Errors
    ///
    /// The scheduler or its pool has been shut down, [too many](Self::set_max_pending) timers are
    /// pending, or the thread that keeps the time cannot be started.
    pub fn schedule<J: Job>(
        &self,
        delay: Duration,
        job: J,
    ) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.schedule_once(Moment::after(delay), job)
    }

    /// Like [`schedule`](Self::schedule), at an instant. One in the past means now.
    ///
    /// # Errors
    ///
    /// As `schedule`.
    pub fn schedule_at<J: Job>(
        &self,
        due: Instant,
        job: J,
    ) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.schedule_once(Moment::at(due), job)
    }

    /// Runs `job` after `first_delay`, and from then on at ticks that are `period` apart.
    ///
    /// Runs never overlap. After a delay of several ticks there is one late run, and the others are
    /// [counted](PeriodicHandle::missed) and skipped, unless the scheduler
    /// [catches up](Self::set_catch_up). A panic goes to the pool's `on_panic`, and the job goes
    /// on.
    ///
    /// # Errors
    ///
    /// As [`schedule`](Self::schedule).
    #[doc(alias = "scheduleAtFixedRate")]
    pub fn schedule_at_fixed_rate<F: FnMut() + Send + 'static>(
        &self,
        first_delay: Duration,
        period: Duration,
        job: F,
    ) -> Result<PeriodicHandle, Rejected<F>> {
        // Ticks that never move on would stay ahead of every other timer.
        let cadence = if period.is_zero() { Cadence::Delay(period) } else { Cadence::Rate(period) };
        self.schedule_periodic(first_delay, cadence, job)
    }

    /// Like [`schedule_at_fixed_rate`](Self::schedule_at_fixed_rate), but each run is due `delay`
    /// after the end of the one before.
    ///
    /// # Errors
    ///
    /// As [`schedule`](Self::schedule).
    #[doc(alias = "scheduleWithFixedDelay")]
    pub fn schedule_with_fixed_delay<F: FnMut() + Send + 'static>(
        &self,
        first_delay: Duration,
        delay: Duration,
        job: F,
    ) -> Result<PeriodicHandle, Rejected<F>> {
        self.schedule_periodic(first_delay, Cadence::Delay(delay), job)
    }

    /// How many timers have yet to fire. A periodic job counts as one until it ends.
    pub fn pending(&self) -> usize {
        self.0.state().pending
    }

    /// Limits the [pending](Self::pending) timers, past which the answer is
    /// [`Full`](RejectReason::Full). The default is 4,194,304, and the most is `u32::MAX`.
    pub fn set_max_pending(&self, limit: usize) {
        self.0.state().max_pending = limit.min(MOST_PENDING);
    }

    /// Makes fixed-rate jobs run once for each tick that they are behind, as in Java.
    pub fn set_catch_up(&self, catch_up: bool) {
        self.0.state().catch_up = catch_up;
    }

    /// Makes a later [`shutdown`](Self::shutdown) keep the timers that run once, however distant.
    #[doc(alias = "setExecuteExistingDelayedTasksAfterShutdownPolicy")]
    pub fn set_run_delayed_after_shutdown(&self, run: bool) {
        self.0.state().outlast_shutdown = run;
    }

    /// Refuses new timers, ends the periodic jobs, and cancels the tasks that are not yet due.
    /// Those that are due still run. It does not wait.
    pub fn shutdown(&self) {
        self.0.close_and_cancel(|state| {
            Some(if state.outlast_shutdown { Moment::NEVER } else { Moment::now() })
        });
    }

    /// Refuses new timers, ends the periodic jobs, and returns the other tasks that have not gone
    /// to the pool, soonest first. A pool of its own is [stopped](PoolHandle::shutdown_now) too,
    /// and that pool's tasks come before them. [`should_stop`](crate::should_stop) turns true in
    /// the periodic jobs that are running.
    #[doc(alias = "shutdownNow")]
    pub fn shutdown_now(&self) -> Vec<Task> {
        self.0.stop_runs();
        let timed =
            self.0.close(|_| None).into_iter().map(|task| Task::released(task, self.0.clone()));
        let queued = self.0.owns_pool.then(|| self.0.pool.shutdown_now());
        queued
            .into_iter()
            .flatten()
            .chain(timed.flatten().inspect(Task::announce_departure))
            .collect()
    }

    /// Blocks until the scheduler has been shut down, its last task has gone to the pool, and its
    /// threads have been joined, or until `limit` has passed. On its pool's threads the answer is
    /// false, at once.
    #[doc(alias = "awaitTermination")]
    pub fn wait_terminated(&self, limit: Duration) -> bool {
        let (timers, end) = (&*self.0, Moment::after(limit));
        let _waiting = timers.executor().note_foreign_wait();
        let has_ended = || timers.ended.load(Relaxed) != 0;
        if timers.is_on_own_thread()
            || timers.pool.layer_api().needs_this_thread()
            || !timers.end_waiters.block_until(Deadline::after(limit), has_ended)
        {
            return false;
        }
        // Under the lock, so that a second caller waits for the join too.
        drop(lock(&timers.thread).take().map(thread::JoinHandle::join));
        !timers.owns_pool || timers.pool.wait_terminated(end.since(Moment::now()))
    }

    fn schedule_once<J: Job>(
        &self,
        due: Moment,
        job: J,
    ) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        // Before the lock, since a subscriber is user code.
        let context = self
            .0
            .reporter()
            .submit_context()
            .map(|context| context.waiting_since(due.max(Moment::now())));
        let state = match admit(&self.0) {
            Ok(state) => state,
            Err(reason) => return Err(Rejected::new(job, self.refusal(reason))),
        };
        let (mut handle, promise) = match context {
            Some(context) => {
                TaskHandle::new(Observed { job, context }, Some(due), self.0.clone(), false)
            }
            None => TaskHandle::new(job, Some(due), self.0.clone(), false),
        };
        let TimerId { slot, serial } = self.0.set(state, due, Timer::Once(RawTask::new(promise)));
        handle.set_location(Some(Location::Timer { slot, serial }));
        Ok(handle)
    }

    fn schedule_periodic<F: FnMut() + Send + 'static>(
        &self,
        first_delay: Duration,
        cadence: Cadence,
        job: F,
    ) -> Result<PeriodicHandle, Rejected<F>> {
        Periodic::begin(&self.0, Moment::after(first_delay), cadence, job, admit)
            .map_err(|(job, reason)| Rejected::new(job, self.refusal(reason)))
    }

    fn refusal(&self, reason: RejectReason) -> SubmitError {
        self.0.pool.layer_api().refusal(reason).by_scheduler()
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.shutdown();
        if !thread::panicking() {
            self.wait_terminated(Duration::MAX);
        }
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler")
            .field("pool", self.pool())
            .field("pending", &self.pending())
            .finish()
    }
}

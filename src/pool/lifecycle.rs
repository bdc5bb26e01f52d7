//! Waiting for a pool, and ending it.

use std::iter;
use std::time::Duration;

use super::ctl::RunState;
use super::roster::{self, Member};
use super::shared::{PoolHandle, Shared};
use crate::sync::lock;
use crate::task::{Host, Task};
use crate::wait::Deadline;

/// What had not finished when [`PoolHandle::shutdown_timeout`] gave up.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Leftovers {
    /// The tasks that never started, oldest first.
    pub queued: Vec<Task>,
    /// How many tasks are still running.
    pub running: usize,
}

impl PoolHandle {
    /// Blocks until no task is queued or running, tasks submitted by tasks included. The pool
    /// stays open.
    ///
    /// # Panics
    ///
    /// On one of the pool's own threads, where it could never return.
    pub fn wait_idle(&self) {
        let pool = &*self.0;
        assert!(
            !pool.settings.id.needs_this_thread(),
            "wait_idle was called from inside pool {:?}, which would wait for itself for ever",
            self.name(),
        );
        // A worker gives back its place first, and then publishes the result.
        let is_idle = || pool.places.are_all_free() && pool.roster.census().busy_workers == 0;
        pool.waiters.idle.block_until(Deadline::Never, is_idle);
    }

    /// Refuses new tasks, and lets the queued and running ones finish. It does not wait for them.
    pub fn shutdown(&self) {
        self.0.close(RunState::Shutdown, || ());
    }

    /// Refuses new tasks, and returns the queued ones, oldest first. It does not wait for running
    /// tasks, for which [`should_stop`](crate::should_stop) turns true.
    #[doc(alias = "shutdownNow")]
    pub fn shutdown_now(&self) -> Vec<Task> {
        let pool = &*self.0;
        pool.close(RunState::Stop, || {
            iter::from_fn(|| pool.queue.pop(&mut None).ok())
                .filter_map(|taken| pool.bury_if_dead(taken.into_task()))
                .inspect(|_| pool.release_place())
                .map(|task| Task::new(task, self.0.clone()))
                .collect()
        })
    }

    /// Shuts the pool down and waits for it, for `limit` at most. Then it stops the pool, as
    /// [`shutdown_now`](Self::shutdown_now) does, and returns what is left.
    ///
    /// It blocks. Async code can put its runtime's time limit on [`terminated`](Self::terminated).
    pub fn shutdown_timeout(&self, limit: Duration) -> Leftovers {
        self.shutdown();
        if self.wait_terminated(limit) {
            return Leftovers::default();
        }
        let queued = self.shutdown_now();
        Leftovers { queued, running: self.stats().active }
    }

    /// Blocks until the pool has terminated, or `limit` has passed. It does not shut the pool down.
    ///
    /// True means that every thread that the pool ever started has been joined, for which their
    /// thread-local destructors may overrun the limit. On one of the pool's own threads the answer
    /// is false, at once.
    #[doc(alias = "awaitTermination")]
    pub fn wait_terminated(&self, limit: Duration) -> bool {
        let pool = &*self.0;
        let terminated = !pool.settings.id.needs_this_thread()
            && pool.waiters.ctl.block_until(Deadline::after(limit), || pool.is_terminated());
        if terminated {
            pool.roster.join_all();
        }
        terminated
    }

    /// Resolves when the pool has terminated, on any runtime. Its threads may still be exiting.
    ///
    /// ```
    /// let pool = ctlpool::ThreadPool::fixed(2)?;
    /// pool.shutdown();
    /// pollster::block_on(pool.terminated());
    /// # Ok::<(), ctlpool::BuildError>(())
    /// ```
    pub fn terminated(&self) -> impl Future<Output = ()> + Send + use<> {
        let pool = self.0.clone();
        async move { pool.waiters.ctl.until(|| pool.is_terminated()).await }
    }
}

impl Shared {
    fn is_terminated(&self) -> bool {
        self.ctl.load().has_reached(RunState::Terminated)
    }

    /// Java rechecks the state after it queues a task, and takes the task back out. A ring cannot
    /// do that, so the queue itself is closed, and workers leave when it is closed and drained.
    fn close<R>(&self, state: RunState, drain: impl FnOnce() -> R) -> R {
        let drained = self.roster.while_closing(|| {
            self.ctl.advance_to(state);
            // Only threads wait here, so no user code runs.
            self.waiters.room.wake_all();
            // Waits out a compaction, which has a task in hand. No other will begin.
            drop(lock(&self.compaction));
            self.await_baton();
            self.queue.close();
            self.waiters.task.wake_all();
            drain()
        });
        // Only now: an async waker is user code, and may wait for the termination.
        self.terminate_if_done();
        self.waiters.wake_all_submitters();
        self.waiters.ctl.wake_all();
        drained
    }

    /// Ends the record of a worker that has left the count, or never started.
    pub(super) fn dismiss(&self, member: &Member) {
        let predecessors = self.roster.strike(member);
        self.signal_worker_free();
        self.terminate_if_done();
        roster::join(predecessors);
    }

    fn terminate_if_done(&self) {
        // No worker starts after shutdown, so an empty roster then stays empty.
        let ctl = self.ctl.load();
        let done = ctl.is_shut_down() && ctl.workers() == 0 && self.roster.is_empty();
        if done && self.ctl.advance_to(RunState::Tidying) {
            if let Some(on_terminated) = &self.settings.hooks.on_terminated {
                self.settings.id.call_back(|| self.guard(&**on_terminated));
            }
            self.ctl.advance_to(RunState::Terminated);
            self.waiters.ctl.wake_all();
        }
    }
}

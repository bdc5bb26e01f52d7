//! Waiting for a pool, and ending it.

use std::iter;
use std::time::Duration;

use crate::pool::ctl::RunState;
use crate::pool::shared::{Pool, PoolHandle};
use crate::task::Task;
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
            !pool.id.needs_this_thread(),
            "wait_idle was called from inside pool {:?}, which would wait for itself for ever",
            self.name(),
        );
        // A worker gives back its permit first, and then publishes the result.
        pool.admission.wait_idle(|| pool.workers.census().busy_workers == 0);
    }

    /// Refuses new tasks, and lets the queued and running ones finish. It does not wait for them.
    pub fn shutdown(&self) {
        shut_down(&self.0, RunState::Shutdown, || ());
    }

    /// Refuses new tasks, and returns the queued ones, oldest first. It does not wait for running
    /// tasks, for which [`should_stop`](crate::should_stop) turns true.
    #[doc(alias = "shutdownNow")]
    pub fn shutdown_now(&self) -> Vec<Task> {
        let pool = &*self.0;
        shut_down(pool, RunState::Stop, || {
            iter::from_fn(|| pool.queue.pop(&mut None).ok())
                .filter_map(|entry| pool.tombstones.take_out(entry.into_task(), &pool.admission))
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
        !pool.id.needs_this_thread() && pool.workers.wait_terminated(Deadline::after(limit))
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
        async move { pool.workers.terminated().await }
    }
}

/// Advances the run state, closes the queue, and lets `drain` take what is in it.
///
/// Java rechecks the state after it queues a task, and takes the task back out. A ring cannot do
/// that, so the queue itself is closed: a push comes before the close, or fails. Workers leave when
/// the queue is closed and empty, or under `Stop` after their current task. The last one to leave
/// terminates the pool.
fn shut_down<R>(pool: &Pool, state: RunState, drain: impl FnOnce() -> R) -> R {
    let drained = pool.workers.shut_down(state, || {
        pool.admission.wake_blocked_submitters();
        // A compaction has a task out of the queue, and the token's holder does not look for a
        // close.
        pool.tombstones.wait_for_compaction();
        pool.admission.wait_for_token();
        pool.queue.close();
        pool.workers.wake_all();
        drain()
    });
    // There may be no worker to do this.
    pool.terminate_if_done();
    // Futures are woken only now, since a waker is user code, and may wait for the termination.
    pool.admission.wake_all_submitters();
    pool.workers.wake_ctl_waiters();
    drained
}

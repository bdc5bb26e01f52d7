//! Waiting for a pool, and ending it.

use std::iter;
use std::time::Duration;

use crate::pool::ctl::RunState;
use crate::pool::shared::{Pool, PoolHandle};
use crate::queue::Rivals;
use crate::task::{self, Executor, Exit, Promise, RawTask, Task, TaskError, announce_stop};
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
    /// Blocks until there has been a moment at which no task was queued or running, tasks submitted
    /// by tasks included. The pool stays open, so other threads may have submitted more since.
    ///
    /// # Panics
    ///
    /// On one of the pool's own threads, where it could never return.
    pub fn wait_idle(&self) {
        assert_outside(&self.0);
        self.wait_idle_timeout(Duration::MAX);
    }

    /// Like [`wait_idle`](Self::wait_idle), but returns false if `limit` passes first. On one of
    /// the pool's own threads the answer is false, at once.
    pub fn wait_idle_timeout(&self, limit: Duration) -> bool {
        let (pool, deadline) = (&*self.0, Deadline::after(limit));
        let _waiting = pool.note_foreign_wait();
        // A worker gives back its permit first, and then publishes the result.
        !pool.id.needs_this_thread()
            && pool.admission.block_until_idle(pool.admission.idle_ticket(), deadline)
            && pool.workers.block_until_settled(deadline)
    }

    /// The async form of [`wait_idle`](Self::wait_idle), for any runtime. Any idle moment from this
    /// call on counts, also one before the first poll.
    ///
    /// # Panics
    ///
    /// If it is first polled on one of the pool's own threads.
    ///
    /// ```
    /// let pool = ctlpool::ThreadPool::fixed(2)?;
    /// pool.execute(|| println!("hello"))?;
    /// pollster::block_on(pool.idle());
    /// assert_eq!(pool.stats().completed, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn idle(&self) -> impl Future<Output = ()> + Send + use<> {
        let (pool, ticket) = (self.0.clone(), self.0.admission.idle_ticket());
        async move {
            assert_outside(&pool);
            let _waiting = pool.note_foreign_wait();
            pool.admission.until_idle(ticket).await;
            pool.workers.until_settled().await;
        }
    }

    /// Refuses new tasks, and lets the queued and running ones finish. It does not wait for them.
    pub fn shutdown(&self) {
        shut_down(&self.0, RunState::Shutdown, || ());
    }

    /// Refuses new tasks, and returns the queued ones, oldest first. It does not wait for running
    /// tasks, for which [`should_stop`](crate::should_stop) turns true.
    ///
    /// If a running task of this pool waits for a task that this or any other pool has returned,
    /// that task is [cancelled](crate::TaskError::Cancelled). So the pool can end while you keep
    /// the list.
    #[doc(alias = "shutdownNow")]
    pub fn shutdown_now(&self) -> Vec<Task> {
        let pool = &*self.0;
        let queued: Vec<RawTask> = shut_down(pool, RunState::Stop, || {
            announce_stop();
            let mut cursor = pool.queue.cursor(0);
            iter::from_fn(|| pool.queue.pop(&mut cursor, || Rivals::Few).ok())
                .filter_map(|entry| {
                    pool.dead_tasks.take_out(entry.into_task(), Exit::Returned, &pool.admission)
                })
                .collect()
        });
        pool.workers.call_stop_callbacks();
        let hand_back = |mut task: RawTask| {
            if task.promise().is_some_and(Promise::is_internal) {
                task::abandon(&mut task, TaskError::Cancelled, &pool.reporter);
                return None;
            }
            Some(Task::new(task, self.0.clone())).inspect(Task::announce_departure)
        };
        queued.into_iter().filter_map(hand_back).collect()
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
        let _waiting = pool.note_foreign_wait();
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
        async move {
            let _waiting = pool.note_foreign_wait();
            pool.workers.terminated().await
        }
    }
}

fn assert_outside(pool: &Pool) {
    assert!(
        !pool.id.needs_this_thread(),
        "wait_idle was called from inside pool {:?}, which would wait for itself for ever",
        pool.reporter.pool_name(),
    );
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
        pool.dead_tasks.wait_for_compaction();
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

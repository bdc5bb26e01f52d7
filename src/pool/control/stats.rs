//! What a pool has done, and is doing.

use std::fmt;

use crate::pool::ctl::RunState;
use crate::pool::rejected::active_and_queued;
use crate::pool::shared::PoolHandle;
use crate::task::Counted;

/// A pool's [figures](crate::PoolHandle::stats). They are exact while nothing is changing.
///
/// A task that the pool has taken ends in one of `completed`, `panicked`, `cancelled`,
/// `discarded` and `expired`, before its handle learns the outcome. Only one that leaves as a
/// [`Task`](crate::Task) may end in none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Worker threads.
    #[doc(alias = "getPoolSize")]
    pub threads: usize,
    /// The most worker threads that there have been at once.
    #[doc(alias = "getLargestPoolSize")]
    pub largest_threads: usize,
    /// Workers that are in a task or its hooks, or are starting with one.
    #[doc(alias = "getActiveCount")]
    pub active: usize,
    /// Tasks that wait for a worker.
    pub queued: usize,
    /// Submitters that wait for room: threads and futures. A scheduler with due timers counts as
    /// one, and so does an overflow layer with stored jobs.
    pub waiting: usize,
    /// Tasks that a worker ran to their end.
    #[doc(alias = "getCompletedTaskCount")]
    pub completed: u64,
    /// Tasks that panicked, on a worker or on their submitter.
    pub panicked: u64,
    /// Tasks that went back to their submitter in a [`Rejected`](crate::Rejected).
    pub rejected: u64,
    /// Tasks that `Discard` or `DiscardOldest` dropped, and those with a handle that were dropped
    /// as a [`Task`](crate::Task).
    pub discarded: u64,
    /// Tasks that were cancelled, while queued or running.
    pub cancelled: u64,
    /// Tasks that waited in the queue for longer than their limit.
    pub expired: u64,
    /// Tasks that `CallerRuns` ran on their submitter.
    pub caller_ran: u64,
}

impl PoolHandle {
    /// The name that the pool's threads and errors carry.
    pub fn name(&self) -> &str {
        self.0.reporter.pool_name()
    }

    /// Where the pool is in its life.
    #[doc(alias = "isShutdown", alias = "isTerminating", alias = "isTerminated")]
    pub fn state(&self) -> RunState {
        self.0.workers.ctl().state()
    }

    /// Reads the pool's figures. This visits every worker, and never holds up a task.
    pub fn stats(&self) -> Stats {
        let pool = &*self.0;
        let census = pool.workers.census();
        let threads = pool.workers.ctl().running();
        let (unfinished, completed) = pool.unfinished_and_completed();
        let (active, queued) =
            active_and_queued(unfinished, threads, census.busy_workers, pool.admission.capacity());
        let total = |outcome| pool.reporter.total(outcome);
        Stats {
            threads,
            largest_threads: census.largest.max(threads),
            active,
            queued,
            waiting: pool.admission.waiting(),
            completed,
            panicked: total(Counted::Panicked),
            rejected: total(Counted::Rejected),
            discarded: total(Counted::Discarded),
            cancelled: total(Counted::Cancelled),
            expired: total(Counted::Expired),
            caller_ran: total(Counted::CallerRan),
        }
    }
}

impl fmt::Debug for PoolHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolHandle")
            .field("name", &self.name())
            .field("state", &self.state())
            .field("stats", &self.stats())
            .finish()
    }
}

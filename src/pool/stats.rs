//! What a pool has done, and is doing.

use std::sync::atomic::Ordering::Relaxed;

use crate::sync::Counter;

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

/// A count of something that is not the usual end of a task, and so may be shared by all threads.
#[derive(Default)]
pub(crate) struct EventCount(Counter);

impl EventCount {
    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn add_one(&self) {
        self.add(1);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Tallies {
    /// Tasks that a join ran, in the place of the task that joined them.
    pub(super) completed_inline: EventCount,
    pub(super) panicked: EventCount,
    pub(super) rejected: EventCount,
    pub(super) discarded: EventCount,
    pub(super) cancelled: EventCount,
    pub(super) expired: EventCount,
    pub(super) caller_ran: EventCount,
}

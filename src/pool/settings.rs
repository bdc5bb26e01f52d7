//! The choices that shape a pool.

use std::time::Duration;

/// Where tasks wait for a worker, first in, first out.
///
/// An idle worker counts as room too, so a pool holds `max + capacity` unfinished tasks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "BlockingQueue")]
pub struct Queue(pub(super) QueueKind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QueueKind {
    Bounded(usize),
    Unbounded,
    Handoff,
}

/// More places than memory can hold tasks for, and far enough from overflow to add to.
pub(super) const ENDLESS: usize = usize::MAX / 4;

impl Queue {
    /// Room for exactly `capacity` tasks, at least 1. Memory is allocated as the backlog grows.
    #[doc(alias = "ArrayBlockingQueue")]
    pub const fn bounded(capacity: usize) -> Self {
        Self(QueueKind::Bounded(capacity))
    }

    /// Never full. Memory is the only limit.
    #[doc(alias = "LinkedBlockingQueue")]
    pub const fn unbounded() -> Self {
        Self(QueueKind::Unbounded)
    }

    /// No waiting: a task is taken only if a worker is idle, or one can be started.
    #[doc(alias = "SynchronousQueue")]
    pub const fn handoff() -> Self {
        Self(QueueKind::Handoff)
    }

    pub(super) fn capacity(&self) -> usize {
        match self.0 {
            QueueKind::Bounded(capacity) => capacity.min(ENDLESS),
            QueueKind::Unbounded => ENDLESS,
            QueueKind::Handoff => 0,
        }
    }
}

impl Default for Queue {
    /// `bounded(8192)`.
    fn default() -> Self {
        Self::bounded(8192)
    }
}

/// When a pool grows beyond its core size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Growth {
    /// Only when the queue is full, as in Java.
    #[default]
    QueueFirst,
    /// Whenever no worker is idle. Tasks wait in the queue only once the pool is at its max size.
    ThreadsFirst,
}

/// What a worker does while there is no task for it.
///
/// A spinning worker starts a task within a few hundred nanoseconds. A sleeping one takes several
/// microseconds, and costs the submitter a system call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Idle {
    /// Spin for as long as spinning has lately paid, 50 µs at most, and then sleep.
    #[default]
    Adaptive,
    /// Sleep at once.
    Park,
    /// Never sleep. Each worker needs a CPU of its own.
    Spin,
    /// Look for tasks once in each period, and sleep in between. Submitters never wake a worker.
    Poll(Duration),
}

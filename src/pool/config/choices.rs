//! The choices that shape a pool.

use std::time::Duration;

use crate::queue::Order;

/// Where tasks wait for a worker: first in, first out, unless it has priorities or keys.
///
/// An idle worker counts as room too, so a pool holds `max + capacity` unfinished tasks. Only a
/// submitter that [must not wait](crate::WhenFull::Wait) can add more.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "BlockingQueue")]
pub struct Queue {
    /// `None` for a hand-off.
    capacity: Option<usize>,
    order: Order,
}

/// More tasks than memory can hold, and far enough from overflow to add to.
const ENDLESS: usize = usize::MAX / 4;

impl Queue {
    /// Room for exactly `capacity` tasks, at least 1. Memory is allocated as the backlog grows.
    #[doc(alias = "ArrayBlockingQueue")]
    pub const fn bounded(capacity: usize) -> Self {
        Self { capacity: Some(capacity), order: Order::Fifo }
    }

    /// Like [`bounded`](Self::bounded), but it keeps only the order of each submitting thread. So
    /// submitters share no cache line, and throughput rises with the number of cores.
    ///
    /// Threads are spread over 8 to 64 shards, and workers serve the shards in turn. The capacity
    /// is exact, and one submitter can use all of it. A future that moves to another thread is
    /// another submitter there. `DiscardOldest` drops the oldest task of the longest shard.
    ///
    /// ```
    /// use ctlpool::{Queue, ThreadPool};
    ///
    /// let pool = ThreadPool::builder().queue(Queue::sharded(8192)).build()?;
    /// std::thread::scope(|threads| {
    ///     for feed in 0..4 {
    ///         let pool = &pool;
    ///         threads.spawn(move || pool.execute(move || println!("tick from feed {feed}")));
    ///     }
    /// });
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub const fn sharded(capacity: usize) -> Self {
        Self { capacity: Some(capacity), order: Order::Sharded }
    }

    /// Never full: `bounded(usize::MAX)`. Memory is the only limit.
    #[doc(alias = "LinkedBlockingQueue")]
    pub const fn unbounded() -> Self {
        Self::bounded(usize::MAX)
    }

    /// No waiting: a task is taken only if a worker is idle, or one can be started.
    #[doc(alias = "SynchronousQueue")]
    pub const fn handoff() -> Self {
        Self { capacity: None, order: Order::Fifo }
    }

    /// From 1 to 64 `levels`, which share one `capacity`: `usize::MAX` for no bound. A worker takes
    /// the oldest task of the highest [level](crate::TaskOptions::priority) that has one.
    pub const fn priority(levels: usize, capacity: usize) -> Self {
        Self { capacity: Some(capacity), order: Order::Levels(levels) }
    }

    /// Ordered by a [key](crate::TaskOptions::key) of your own, least first, and ties in the order
    /// in which they came. Tasks without a key go last. For no bound, use `usize::MAX`.
    ///
    /// This queue gives up two promises. It is not lock-free: submits and takes of tasks with keys
    /// share a mutex, under which keys are compared, so a comparison must not call the pool. And
    /// each such task allocates. Keys of different types are grouped by type, in no given order.
    ///
    /// ```
    /// use std::cmp::Reverse;
    /// use ctlpool::{Queue, ThreadPool};
    ///
    /// let pool = ThreadPool::builder().queue(Queue::keyed(1000)).build()?;
    /// for price in [101, 99, 104] {
    ///     pool.task().key(Reverse(price)).execute(move || println!("bid of {price}"))?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "PriorityBlockingQueue")]
    pub const fn keyed(capacity: usize) -> Self {
        Self { capacity: Some(capacity), order: Order::Keys }
    }

    /// How many tasks may wait: 0 for a hand-off.
    pub const fn capacity(&self) -> usize {
        match self.capacity {
            Some(capacity) => capacity,
            None => 0,
        }
    }

    /// The capacity, as a number that is safe to add to.
    pub(crate) fn finite_capacity(&self) -> usize {
        self.capacity().min(ENDLESS)
    }

    pub(crate) fn order(&self) -> Order {
        self.order
    }

    pub(crate) fn is_handoff(&self) -> bool {
        self.capacity.is_none()
    }

    pub(crate) fn is_unbounded(&self) -> bool {
        self.capacity() == usize::MAX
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
    /// Spin while tasks come less than 50 µs apart, and then sleep. A spin lasts for an eighth of
    /// the stream so far, and 250 µs at most. Workers that the load does not need sleep.
    #[default]
    Adaptive,
    /// Sleep at once.
    Park,
    /// Never sleep. Each worker needs a CPU of its own.
    Spin,
    /// Look for tasks once in each period, and sleep in between. Submitters never wake a worker.
    Poll(Duration),
    /// Spin for this long after each task or wake-up, and then sleep. Every worker does so, and
    /// needs a CPU of its own meanwhile. Zero is like `Park`, and `Duration::MAX` like `Spin`.
    SpinFor(Duration),
}

//! A task on its way into a pool.

use super::{RawTask, VTable};

const TAKEN: &str = "an offer is taken once";

/// Where a pool put a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spot {
    /// Where the handle cannot mark it: with a new worker, say.
    Unlisted,
    /// In the queue.
    Queue { segment: u32, position: u64 },
}

/// Each step of a submit borrows this. The one that succeeds takes the task, and says where to.
///
/// Passing both by value, in and out of `Result`s, would nearly double the cost of a submit.
pub(crate) struct Offer {
    task: Option<RawTask>,
    /// Stays `None` if a policy sends the task out of the pool.
    pub(crate) spot: Option<Spot>,
}

impl Offer {
    #[inline]
    pub(crate) fn new(task: RawTask) -> Self {
        Self { task: Some(task), spot: None }
    }

    #[inline]
    pub(crate) fn vtable(&self) -> &'static VTable {
        self.task.as_ref().expect(TAKEN).vtable()
    }

    #[inline]
    pub(crate) fn take(&mut self) -> RawTask {
        self.task.take().expect(TAKEN)
    }
}

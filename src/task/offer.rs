//! A task on its way into a pool.

use super::{Rank, RawTask, VTable};

const TAKEN: &str = "an offer is taken once";

/// One of a lane's rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RingId(u32);

impl RingId {
    pub(crate) const SINGLE_PRODUCER: Self = Self(0);
    pub(crate) const RESIDENT: Self = Self(1);

    /// Each spill has an id of its own, so that a place in one is never taken for one in the next.
    pub(crate) fn spill(number: u64) -> Self {
        Self(2 + (number % u64::from(u32::MAX - 1)) as u32)
    }
}

/// An entry of a lane. It is packed to keep a `Location`, and so a handle, small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub(crate) struct RingPosition {
    pub(crate) ring: RingId,
    pub(crate) sequence_number: u64,
}

impl RingPosition {
    #[inline]
    pub(crate) fn new(ring: RingId, sequence_number: u64) -> Self {
        Self { ring, sequence_number }
    }
}

/// Where a pool put a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    /// In the pool, but at no known position: for example, it is a new worker's first task.
    Unlisted,
    /// On its way to a worker, but without a queue entry or a permit of its own.
    NoEntry,
    Lane {
        lane: u8,
        at: RingPosition,
    },
    Keyed {
        serial: u64,
    },
    /// With a scheduler.
    Timer {
        slot: u32,
        serial: u64,
    },
}

/// Each step of a submit borrows this. The one that succeeds takes the task, and fills in where
/// it went.
///
/// Passing both by value, in and out of `Result`s, would nearly double the cost of a submit.
pub(crate) struct Offer {
    task: Option<RawTask>,
    pub(crate) rank: Rank,
    /// Stays `None` if a policy sends the task out of the pool.
    pub(crate) location: Option<Location>,
}

impl Offer {
    #[inline]
    pub(crate) fn new(task: RawTask) -> Self {
        Self::ranked(task, Rank::default())
    }

    #[inline]
    pub(crate) fn ranked(task: RawTask, rank: Rank) -> Self {
        Self { task: Some(task), rank, location: None }
    }

    /// Undoes `take`.
    pub(crate) fn put_back(&mut self, task: RawTask) {
        self.task = Some(task);
    }

    #[inline]
    pub(crate) fn vtable(&self) -> &'static VTable {
        self.task.as_ref().expect(TAKEN).vtable()
    }

    /// The task, for a policy that runs or drops it without moving it.
    #[inline]
    pub(crate) fn task(&mut self) -> &mut RawTask {
        self.task.as_mut().expect(TAKEN)
    }

    #[inline]
    pub(crate) fn take(&mut self) -> RawTask {
        self.task.take().expect(TAKEN)
    }
}

//! The state word of a submitted task. Its flags are only ever set, never cleared.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::AtomicU32;

/// Someone has won the job, to run it or to drop it.
const CLAIMED: u32 = 1;
/// The outcome is decided, so it is too late to cancel.
const SETTLED: u32 = 1 << 1;
/// The outcome is the handle's to take.
const PUBLISHED: u32 = 1 << 2;
const CANCELLED: u32 = 1 << 3;
/// The handle is gone.
const DETACHED: u32 = 1 << 4;
/// The handle may have left a waker.
const WATCHED: u32 = 1 << 5;
/// The task has left the pool that accepted it, without running.
const LEFT_POOL: u32 = 1 << 6;
/// The task's own pool accepted it later than the call that made the handle: from a scheduler, or
/// from a custom policy that tried again.
const RESUBMITTED: u32 = 1 << 7;
const TOMBSTONE_SHIFT: u32 = 8;

/// What stays in the queue when a handle claims its own task, to cancel it or to run it. The kind
/// tells whoever pops the entry whether to uncount it, and whether to give back a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tombstone {
    /// It holds a permit, and is not in the pool's count of tombstones.
    Uncounted,
    /// It holds a permit, and is in that count.
    HoldsPermit,
    /// It is in that count, and the handle has given back its permit.
    PermitReturned,
}

/// Who will see the outcome of a task that has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::task) enum Interest {
    Wanted,
    Detached,
    Cancelled,
}

#[derive(Clone, Copy)]
pub(super) struct Snapshot(u32);

impl Snapshot {
    fn has(self, flags: u32) -> bool {
        self.0 & flags != 0
    }

    pub(super) fn is_claimed(self) -> bool {
        self.has(CLAIMED)
    }

    pub(super) fn is_cancelled(self) -> bool {
        self.has(CANCELLED)
    }

    pub(super) fn is_finished(self) -> bool {
        self.has(PUBLISHED | CANCELLED)
    }

    /// Whether the cell's contents have passed to the handle.
    pub(super) fn has_outcome(self) -> bool {
        self.has(PUBLISHED) && !self.has(CANCELLED)
    }

    pub(super) fn is_detached(self) -> bool {
        self.has(DETACHED)
    }

    pub(super) fn is_watched(self) -> bool {
        self.has(WATCHED)
    }

    /// Whether the task still waits in the pool that accepted it.
    pub(super) fn is_queued(self) -> bool {
        !self.has(CLAIMED | LEFT_POOL)
    }

    pub(super) fn is_resubmitted(self) -> bool {
        self.has(RESUBMITTED)
    }

    /// `None` while the job is unclaimed.
    pub(super) fn tombstone(self) -> Option<Tombstone> {
        let kinds = [Tombstone::Uncounted, Tombstone::HoldsPermit, Tombstone::PermitReturned];
        self.is_claimed().then(|| kinds[(self.0 >> TOMBSTONE_SHIFT) as usize])
    }

    pub(super) fn interest(self) -> Interest {
        match (self.is_cancelled(), self.is_detached()) {
            (true, _) => Interest::Cancelled,
            (false, true) => Interest::Detached,
            (false, false) => Interest::Wanted,
        }
    }

    fn claimed_leaving(self, tombstone: Tombstone) -> u32 {
        let tombstone = if self.is_queued() { tombstone as u32 } else { 0 };
        self.0 | CLAIMED | tombstone << TOMBSTONE_SHIFT
    }
}

/// Each transition returns the state that it found.
///
/// Only `publish` has to pass data between threads. The claims can be relaxed, since both sides
/// have already seen the job written: the handle's thread wrote it, and the queue passes it on
/// together with the promise.
pub(super) struct State(AtomicU32);

impl State {
    pub(super) fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub(super) fn load(&self) -> Snapshot {
        // Acquire: pairs with `publish`.
        Snapshot(self.0.load(Acquire))
    }

    pub(super) fn claim(&self) -> Snapshot {
        Snapshot(self.0.fetch_or(CLAIMED, Relaxed))
    }

    pub(super) fn claim_to_drop(&self) -> Snapshot {
        let claim = |state| (state & CLAIMED == 0).then_some(state | CLAIMED | SETTLED);
        Snapshot(self.0.fetch_update(Relaxed, Relaxed, claim).unwrap_or_else(|lost| lost))
    }

    pub(super) fn claim_if_queued(&self, tombstone: Tombstone) -> bool {
        let claim = |state| {
            let state = Snapshot(state);
            state.is_queued().then(|| state.claimed_leaving(tombstone))
        };
        self.0.fetch_update(Relaxed, Relaxed, claim).is_ok()
    }

    /// Returns `None` if it is too late.
    pub(super) fn cancel(&self, tombstone: Tombstone) -> Option<Snapshot> {
        let cancel = |state| {
            let state = Snapshot(state);
            (!state.has(SETTLED)).then(|| state.claimed_leaving(tombstone) | SETTLED | CANCELLED)
        };
        self.0.fetch_update(Relaxed, Relaxed, cancel).ok().map(Snapshot)
    }

    pub(super) fn leave_pool(&self) -> Snapshot {
        Snapshot(self.0.fetch_or(LEFT_POOL, Relaxed))
    }

    pub(super) fn resubmit(&self) {
        self.0.fetch_or(RESUBMITTED, Relaxed);
    }

    pub(super) fn settle(&self) -> Snapshot {
        Snapshot(self.0.fetch_or(SETTLED, Relaxed))
    }

    pub(super) fn publish(&self) -> Snapshot {
        // Release: hands the outcome to `load` and `detach`.
        Snapshot(self.0.fetch_or(PUBLISHED, Release))
    }

    pub(super) fn watch(&self) {
        self.0.fetch_or(WATCHED, Relaxed);
    }

    pub(super) fn detach(&self) -> Snapshot {
        // Once the outcome is in, nobody else looks at the flag.
        let state = self.load();
        // Acquire: pairs with `publish`.
        if state.is_finished() { state } else { Snapshot(self.0.fetch_or(DETACHED, Acquire)) }
    }
}

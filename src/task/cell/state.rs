//! The state word of a submitted task. Its flags are only ever set, and its counts only rise.
//!
//! ```text
//! | forwards: 28 | departures: 28 | flags: 8 |
//! ```

use std::convert::identity;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::AtomicU64;
use crate::task::Tombstone;

/// Someone has won the job, to run it or to drop it.
const CLAIMED: u64 = 1;
/// The outcome is decided, so it is too late to cancel.
const SETTLED: u64 = 1 << 1;
/// The outcome is the handle's to take.
const PUBLISHED: u64 = 1 << 2;
const CANCELLED: u64 = 1 << 3;
/// The handle is gone.
const DETACHED: u64 = 1 << 4;
/// The handle may have left a waker.
const WATCHED: u64 = 1 << 5;
/// The task was claimed through its handle, and its tombstone is of the kind `NoPermit`.
const COUNTED: u64 = 1 << 6;
/// The promise has left the queue for good, so the kind of its tombstone can no longer change.
const POPPED: u64 = 1 << 7;
/// Counts the times that the task has left a pool, or a scheduler, without running.
const DEPARTURE: u64 = 1 << 8;
/// Counts the times that a pool has accepted it, after the call that made its handle.
const FORWARD: u64 = 1 << 36;

/// Who will see the outcome of a task that has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::task) enum Interest {
    Wanted,
    Detached,
    Cancelled,
}

#[derive(Clone, Copy)]
pub(in crate::task) struct Snapshot(u64);

impl Snapshot {
    #[inline]
    fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline]
    pub(in crate::task) fn is_claimed(self) -> bool {
        self.has(CLAIMED)
    }

    #[inline]
    pub(super) fn is_cancelled(self) -> bool {
        self.has(CANCELLED)
    }

    #[inline]
    pub(in crate::task) fn is_finished(self) -> bool {
        self.has(PUBLISHED | CANCELLED)
    }

    pub(in crate::task) fn is_published(self) -> bool {
        self.has(PUBLISHED)
    }

    /// Whether the cell's contents have passed to the handle.
    #[inline]
    pub(super) fn has_outcome(self) -> bool {
        self.has(PUBLISHED) && !self.has(CANCELLED)
    }

    #[inline]
    pub(super) fn is_watched(self) -> bool {
        self.has(WATCHED)
    }

    #[inline]
    pub(super) fn departures(self) -> u32 {
        (self.0 % FORWARD / DEPARTURE) as u32
    }

    #[inline]
    pub(in crate::task) fn was_forwarded(self) -> bool {
        self.0 >= FORWARD
    }

    /// Whether the task has left or entered a pool since `earlier`.
    #[inline]
    pub(in crate::task) fn has_moved_since(self, earlier: Self) -> bool {
        self.0 / DEPARTURE != earlier.0 / DEPARTURE
    }

    /// Whether the task still waits where it came to after that many `departures`.
    #[inline]
    pub(super) fn is_waiting_after(self, departures: u32) -> bool {
        !self.is_claimed() && self.departures() == departures
    }

    /// `None` while the job is unclaimed.
    pub(super) fn tombstone(self) -> Option<Tombstone> {
        let kind = if self.has(COUNTED) { Tombstone::NoPermit } else { Tombstone::Uncounted };
        self.is_claimed().then_some(kind)
    }

    /// Whether it is a tombstone that holds a permit where it came to after that many `departures`.
    pub(super) fn holds_a_dead_permit(self, departures: u32) -> bool {
        self.is_claimed() && !self.has(COUNTED | POPPED) && self.departures() == departures
    }

    pub(super) fn interest(self) -> Interest {
        match (self.is_cancelled(), self.has(DETACHED)) {
            (true, _) => Interest::Cancelled,
            (false, true) => Interest::Detached,
            (false, false) => Interest::Wanted,
        }
    }

    /// A pool that the task has left since has not counted `tombstone`, so that kind is not kept.
    fn claimed_leaving(self, departures: u32, tombstone: Tombstone) -> u64 {
        let is_counted = self.is_waiting_after(departures) && tombstone == Tombstone::NoPermit;
        self.0 | CLAIMED | if is_counted { COUNTED } else { 0 }
    }
}

/// Each transition returns the state that it found.
///
/// Only `publish` and `forward` pass data between threads. The claims can be relaxed, since both
/// sides have already seen the job written: the handle's thread wrote it, and the queue passes it
/// on together with the promise.
pub(super) struct State(AtomicU64);

impl State {
    pub(super) fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline]
    pub(super) fn load(&self) -> Snapshot {
        // Acquire: pairs with `publish` and `forward`.
        Snapshot(self.0.load(Acquire))
    }

    pub(super) fn claim(&self) -> Snapshot {
        Snapshot(self.0.fetch_or(CLAIMED | POPPED, Relaxed))
    }

    pub(super) fn claim_to_drop(&self) -> Snapshot {
        let claim =
            |state| Some(state | POPPED | if state & CLAIMED == 0 { CLAIMED | SETTLED } else { 0 });
        Snapshot(self.0.fetch_update(Relaxed, Relaxed, claim).unwrap_or_else(identity))
    }

    pub(super) fn claim_if_waiting(&self, departures: u32, tombstone: Tombstone) -> bool {
        let claim = |state| {
            let state = Snapshot(state);
            state.is_waiting_after(departures).then(|| state.claimed_leaving(departures, tombstone))
        };
        self.0.fetch_update(Relaxed, Relaxed, claim).is_ok()
    }

    /// Returns `None` if it is too late.
    pub(super) fn cancel(&self, departures: u32, tombstone: Tombstone) -> Option<Snapshot> {
        let cancel = |state| {
            let state = Snapshot(state);
            let claimed = state.claimed_leaving(departures, tombstone);
            (!state.has(SETTLED)).then_some(claimed | SETTLED | CANCELLED)
        };
        self.0.fetch_update(Relaxed, Relaxed, cancel).ok().map(Snapshot)
    }

    /// A task that `will_be_dropped` can no longer be cancelled. A tombstone never leaves.
    pub(super) fn leave_pool(&self, will_be_dropped: bool) -> Snapshot {
        let settled = if will_be_dropped { SETTLED } else { 0 };
        let leave = |state| {
            Some(if state & CLAIMED == 0 { (state + DEPARTURE) | settled } else { state | POPPED })
        };
        Snapshot(self.0.fetch_update(Relaxed, Relaxed, leave).unwrap_or_else(identity))
    }

    /// Turns a tombstone that `holds_a_dead_permit` into one that does not.
    pub(super) fn count_tombstone(&self, departures: u32) -> bool {
        let count =
            |state| Snapshot(state).holds_a_dead_permit(departures).then_some(state | COUNTED);
        self.0.fetch_update(Relaxed, Relaxed, count).is_ok()
    }

    pub(super) fn forward(&self) -> Snapshot {
        // Release: pairs with `load`, for the new address.
        Snapshot(self.0.fetch_add(FORWARD, Release))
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

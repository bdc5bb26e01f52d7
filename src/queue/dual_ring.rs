//! One queue on two rings, so that an uncontended producer needs no atomic read-modify-write.
//!
//! One producer at a time may use the *single-producer ring*, with plain stores. All others use the
//! *shared ring*, so a producer that stops half way on the first ring holds up nobody. The *merge
//! point* is a sequence number of the shared ring, and fixes the order of the whole queue:
//!
//! ```text
//! shared tasks before the merge point | single-producer tasks | the other shared tasks
//! ```
//!
//! A task added to the single-producer ring is therefore last in the queue only while the shared
//! ring's tail is at the merge point. After a shared push, every producer uses the shared ring
//! until the single-producer ring is empty. The merge point can then move up to the shared ring's
//! tail.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::ring::{First, HeadHint, NoTask, ReservedSlot, Ring};
use super::segment::Popped;
use crate::sync::{AtomicU32, AtomicU64, Counter, fence_after_rmw, scaled};
use crate::task::{Location, Offer, RawTask};

/// The single-producer ring stops growing at this many slots, which is enough for the default
/// capacity. A longer backlog continues in the shared ring.
const MAX_SINGLE_PRODUCER_LEN: usize = scaled(16_384, 4);
/// While the single-producer ring drains, only one push in this many checks whether it is empty,
/// since each check slows its consumers.
const EMPTY_CHECK_INTERVAL: u64 = scaled(32, 1) as u64;

/// A first-in, first-out queue. A method without a comment does what that of [`Ring`] does.
pub(crate) struct DualRing {
    single_producer: Ring,
    shared: Ring,
    /// Shared tasks with a lower sequence number go before the single-producer tasks. It changes
    /// only while the single-producer ring is empty.
    merge_point: AtomicU64,
    /// A merge point before which no shared task is left. While it equals `merge_point`, a consumer
    /// that has found a single-producer task need not look at the shared ring.
    drained_merge_point: AtomicU64,
    /// 1 if the shared ring's tail may be past the merge point. Each shared push sets it before it
    /// returns.
    is_past_merge_point: AtomicU32,
    /// How many times in a row `move_merge_point` has failed.
    fallbacks: CachePadded<Counter>,
    /// The length at which the single-producer ring stops growing, or 0 if it is not to be used.
    max_single_producer_len: usize,
}

impl DualRing {
    /// A queue that holds at least `tasks` before its shared ring grows. With `is_preallocated`,
    /// the single-producer ring never grows.
    pub(crate) fn with_room_for(tasks: usize, is_preallocated: bool) -> Self {
        let (shared, single_producer_room) =
            (Ring::with_room_for(tasks), tasks.min(MAX_SINGLE_PRODUCER_LEN));
        Self {
            single_producer: Ring::with_room_for(single_producer_room),
            merge_point: AtomicU64::new(shared.tail_sequence_number()),
            drained_merge_point: AtomicU64::new(shared.tail_sequence_number()),
            shared,
            is_past_merge_point: AtomicU32::new(0),
            fallbacks: Counter::new(0).into(),
            max_single_producer_len: if is_preallocated {
                single_producer_room
            } else {
                MAX_SINGLE_PRODUCER_LEN
            },
        }
    }

    /// Makes `reserve_slot` always return `None`. It reuses checks that are made anyway, so that
    /// the option costs other queues nothing.
    pub(crate) fn disable_fast_path(&mut self) {
        (self.max_single_producer_len, self.is_past_merge_point) = (0, AtomicU32::new(1));
    }

    /// Adds the task to the shared ring. Returns false, and leaves the task in the offer, if the
    /// queue is closed.
    #[inline]
    pub(crate) fn push(&self, task: &mut Offer, level: u8) -> bool {
        let is_pushed = self.shared.push(task, level);
        // Pairs with the fence in `move_merge_point`. Either the new merge point comes after this
        // task, or we see that the flag was cleared and set it again.
        fence_after_rmw();
        if self.is_past_merge_point.load(Relaxed) == 0 {
            self.is_past_merge_point.swap(1, Relaxed);
        }
        is_pushed
    }

    /// Reserves the next slot of the single-producer ring. Returns `None` if that ring has no room,
    /// or if a task there might overtake a shared one. The caller should then `push`.
    ///
    /// # Safety
    ///
    /// Any other call of this method must happen before this one, or after the reserved slot has
    /// been filled or dropped. Any `close` must happen after that too.
    #[inline(always)]
    pub(crate) unsafe fn reserve_slot(&self, level: u8) -> Option<ReservedSlot<'_>> {
        if self.is_past_merge_point.load(Relaxed) != 0 && !self.move_merge_point() {
            return None;
        }
        // SAFETY: nothing pushes to that ring or closes it, and the caller excludes other calls.
        unsafe { self.single_producer.reserve_slot(level, self.max_single_producer_len) }
    }

    /// Moves the merge point to the shared ring's tail, if the single-producer ring is found empty.
    /// Returns true if it moved, in which case that ring may be used again.
    #[inline(never)]
    fn move_merge_point(&self) -> bool {
        let fallbacks = self.fallbacks.load(Relaxed);
        let can_move = self.max_single_producer_len > 0
            && fallbacks.is_multiple_of(EMPTY_CHECK_INTERVAL)
            && self.single_producer.first().is_err();
        if can_move {
            self.is_past_merge_point.swap(0, Relaxed);
            // Pairs with the fence in `push`.
            fence_after_rmw();
            // Release: pairs with `older_shared_task`, which must see the shared tasks before it.
            self.merge_point.store(self.shared.tail_sequence_number(), Release);
        }
        self.fallbacks.store(if can_move { 0 } else { fallbacks + 1 }, Relaxed);
        can_move
    }

    /// Refuses all further pushes. Only the shared ring is sealed, so the caller must itself stop
    /// using `reserve_slot`.
    pub(crate) fn close(&self) {
        self.shared.close();
    }

    /// Finds the first task in the queue without taking it. If it is in the single-producer ring,
    /// `head_hint` is set to the position after it.
    #[inline(always)]
    fn first<'q>(&'q self, head_hint: &mut Option<HeadHint<'q>>) -> Result<First<'q>, NoTask> {
        loop {
            if let Ok(first) = self.single_producer.first() {
                return Ok(self.older_shared_task().unwrap_or_else(|| {
                    *head_hint = Some(first.head_hint());
                    first
                }));
            }
            let shared = self.shared.first();
            // A single-producer task may have arrived since we looked at that ring, and it may go
            // before the shared task.
            if self.single_producer.first().is_err() {
                return shared;
            }
        }
    }

    #[inline(always)]
    fn may_have_older_shared_tasks(&self) -> bool {
        self.drained_merge_point.load(Relaxed) != self.merge_point.load(Relaxed)
    }

    /// The first shared task, if it goes before the single-producer task that the caller has just
    /// seen.
    #[inline(always)]
    fn older_shared_task(&self) -> Option<First<'_>> {
        // Acquire: pairs with `move_merge_point`.
        let merge_point =
            self.may_have_older_shared_tasks().then(|| self.merge_point.load(Acquire))?;
        let older = self.shared.first().ok().filter(|first| first.sequence_number() < merge_point);
        if older.is_none() {
            self.drained_merge_point.store(merge_point, Relaxed);
        }
        older
    }

    /// Takes the first task, and may set `head_hint` for `pop_at`.
    #[inline]
    pub(crate) fn pop<'q>(
        &'q self,
        head_hint: &mut Option<HeadHint<'q>>,
    ) -> Result<Popped<'q>, NoTask> {
        First::take_with_retry(|| self.first(head_hint))
    }

    /// A faster `pop` for a run of single-producer tasks. `None` does not mean that the queue is
    /// empty: the caller should then try `pop`.
    #[inline(always)]
    pub(crate) fn pop_at<'q>(&self, head_hint: &mut HeadHint<'q>) -> Option<Popped<'q>> {
        let first = head_hint.first().filter(|_| !self.may_have_older_shared_tasks())?;
        *head_hint = first.head_hint();
        first.take()
    }

    /// Pops a tombstone from the head of either ring.
    pub(crate) fn pop_tombstone(&self) -> Option<RawTask> {
        self.single_producer.pop_tombstone().or_else(|| self.shared.pop_tombstone())
    }

    pub(crate) fn mark_tombstone(&self, location: Location) {
        let is_single_producer =
            matches!(location, Location::Lane { is_single_producer: true, .. });
        if is_single_producer { &self.single_producer } else { &self.shared }
            .mark_tombstone(location);
    }

    pub(crate) fn refresh_cached_tail(&self) {
        self.single_producer.refresh_cached_tail();
        self.shared.refresh_cached_tail();
    }

    #[inline]
    pub(crate) fn look(&self) -> Result<(), NoTask> {
        self.single_producer.look().or_else(|_| self.shared.look())
    }
}

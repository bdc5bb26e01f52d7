//! One queue on two rings: one that is fastest without contention, and one that copes with it.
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
//!
//! Only in the shared ring can consumers draw positions. So consumers that keep losing races send
//! even a lone producer there, until the load has passed.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use super::elastic::ElasticRing;
use super::shared::{First, NoTask};
use super::single::{HeadHint, ReservedSlot, SingleProducerRing};
use super::slot::Popped;
use crate::sync::{AtomicU32, AtomicU64, Counter, fence, fence_after_rmw, scaled};
use crate::task::{Offer, RingId, RingPosition};

/// While the single-producer ring is out of use, only one push in this many checks whether that can
/// end, since each check slows the consumers.
const CHECK_INTERVAL: u64 = scaled(32, 1) as u64;
/// The same, while consumers draw positions. To go back too early would cost them microseconds.
const CONTENDED_CHECK_INTERVAL: u64 = scaled(512, 1) as u64;

/// The numbers of slots of a queue's rings. All are powers of two.
#[derive(Clone, Copy)]
pub(crate) struct RingSizes {
    /// What each ring starts with, but for a single-producer ring whose limit is lower. A shared
    /// ring that can grow starts with a quarter, since a lone producer never uses it.
    pub(crate) first: usize,
    /// Where the single-producer ring stops growing, or 0 if it is not to be used.
    pub(crate) single_producer: usize,
    /// Where the shared ring goes on in a spill.
    pub(crate) resident: usize,
}

/// A first-in, first-out queue. A method without a comment does what that of [`ElasticRing`] does.
pub(crate) struct DualRing {
    single_producer: SingleProducerRing,
    shared: ElasticRing,
    /// Resident shared tasks with a lower sequence number go before the single-producer tasks. It
    /// changes only while the single-producer ring and any spill are empty.
    merge_point: AtomicU64,
    /// A merge point before which no shared task is left. While it equals `merge_point`, a consumer
    /// that has found a single-producer task need not look at the shared ring.
    drained_merge_point: AtomicU64,
    /// 1 if the shared ring's tail may be past the merge point. Each shared push sets it before it
    /// returns.
    is_past_merge_point: AtomicU32,
    /// 1 while consumers ask for the shared ring.
    is_contended: Counter,
    /// How many times in a row `move_merge_point` has failed.
    fallbacks: CachePadded<Counter>,
    has_fast_path: bool,
}

impl DualRing {
    pub(crate) fn new(sizes: RingSizes) -> Self {
        let has_fast_path = sizes.single_producer > 0;
        let shared_len = if sizes.first < sizes.resident { sizes.first / 4 } else { sizes.first };
        let shared = ElasticRing::new(shared_len.max(2), sizes.resident);
        let merge_point = shared.resident().tail_sequence_number();
        let len = sizes.first.min(sizes.single_producer).max(1);
        Self {
            single_producer: SingleProducerRing::new(len, sizes.single_producer),
            shared,
            merge_point: AtomicU64::new(merge_point),
            drained_merge_point: AtomicU64::new(merge_point),
            // It stays 1 without a fast path, so `reserve_slot` needs no other check for that.
            is_past_merge_point: AtomicU32::new((!has_fast_path).into()),
            is_contended: Counter::new(0),
            fallbacks: Counter::new(0).into(),
            has_fast_path,
        }
    }

    pub(crate) fn shared(&self) -> &ElasticRing {
        &self.shared
    }

    /// Adds the task to the shared ring.
    #[inline]
    pub(crate) fn push(&self, task: &mut Offer) -> Option<RingPosition> {
        let position = self.shared.push(task)?;
        // Pairs with the fence in `move_merge_point`. Either the new merge point comes after this
        // task, or we see that the flag was cleared and set it again.
        fence_after_rmw();
        self.stop_single_producer();
        Some(position)
    }

    #[inline]
    fn stop_single_producer(&self) {
        if self.is_past_merge_point.load(Relaxed) == 0 {
            self.is_past_merge_point.swap(1, Relaxed);
        }
    }

    /// For a consumer that needs to draw positions.
    pub(crate) fn note_contention(&self) {
        if self.is_contended.load(Relaxed) == 0 {
            self.is_contended.store(1, Relaxed);
        }
        self.stop_single_producer();
    }

    /// Reserves the next slot of the single-producer ring. Returns `None` if that ring has no room,
    /// or if a task there might overtake a shared one. The caller should then `push`.
    ///
    /// # Safety
    ///
    /// Any other call of this method must happen before this one, or after the reserved slot has
    /// been filled or dropped. Any `close` must happen after that too.
    #[inline(always)]
    pub(crate) unsafe fn reserve_slot(&self) -> Option<ReservedSlot<'_>> {
        if self.is_past_merge_point.load(Relaxed) != 0 && !self.may_resume_single_producer() {
            return None;
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { self.single_producer.reserve_slot() }
    }

    #[inline(never)]
    fn may_resume_single_producer(&self) -> bool {
        let fallbacks = self.fallbacks.load(Relaxed);
        let is_time = match self.is_contended.load(Relaxed) {
            0 => fallbacks.is_multiple_of(CHECK_INTERVAL),
            // The load has passed when neither a task nor a consumer waits.
            _ => {
                (fallbacks + 1).is_multiple_of(CONTENDED_CHECK_INTERVAL)
                    && self.shared.backlog() == 0
            }
        };
        let has_moved = self.has_fast_path && is_time && self.move_merge_point();
        self.fallbacks.store(if has_moved { 0 } else { fallbacks + 1 }, Relaxed);
        has_moved
    }

    /// Moves the merge point to the shared ring's tail, unless some task has to come after it.
    fn move_merge_point(&self) -> bool {
        if !self.single_producer.is_empty() || !self.shared.is_spill_drained() {
            return false;
        }
        self.is_past_merge_point.swap(0, Relaxed);
        // Pairs with the fence in `push`.
        fence_after_rmw();
        if !self.shared.is_spill_drained() {
            self.stop_single_producer();
            return false;
        }
        // Release: pairs with `older_shared_task`, which must see the shared tasks before it.
        self.merge_point.store(self.shared.resident().tail_sequence_number(), Release);
        self.is_contended.store(0, Relaxed);
        true
    }

    /// Refuses all further pushes. Only the shared ring is sealed, so the caller must itself stop
    /// using `reserve_slot`.
    pub(crate) fn close(&self) {
        self.shared.close();
    }

    #[inline(always)]
    fn may_have_older_shared_tasks(&self) -> bool {
        self.drained_merge_point.load(Relaxed) != self.merge_point.load(Relaxed)
    }

    /// The first shared task, if it goes before the single-producer task that the caller has just
    /// seen.
    #[inline(never)]
    fn older_shared_task(&self) -> Option<First<'_>> {
        // Acquire: pairs with `move_merge_point`.
        let merge_point = self.merge_point.load(Acquire);
        let older = || {
            let first = self.shared.resident().first_skipping(merge_point).ok();
            first.filter(|first| first.sequence_number() < merge_point)
        };
        older().or_else(|| {
            // Pairs with the fence of a consumer that gives back a position: we see the head moved
            // back, or it sees this merge point.
            fence(SeqCst);
            older().or_else(|| {
                self.drained_merge_point.store(merge_point, Relaxed);
                None
            })
        })
    }

    /// One attempt to take the first task, if `is_next` still holds once that has been found.
    /// `Ok(None)` means that the caller must try again. It may set `hint` for `pop_at`.
    ///
    /// If `would_draw` says yes, a shared task is left for `draw_and_pop`.
    #[inline]
    pub(crate) fn try_pop<'q>(
        &'q self,
        hint: &mut Option<HeadHint<'q>>,
        is_next: impl FnOnce() -> bool,
        would_draw: impl FnOnce() -> bool,
    ) -> Result<Option<Popped<'q>>, NoTask> {
        let Some(first) = self.single_producer.first() else {
            let shared = self.shared.first();
            // A single-producer task may have arrived since we looked at that ring, and it may go
            // before the shared task.
            if !self.single_producer.is_empty() || !is_next() {
                return Ok(None);
            }
            return shared.map(|first| if would_draw() { None } else { first.take() });
        };
        let older = self.may_have_older_shared_tasks().then(|| self.older_shared_task()).flatten();
        if !is_next() {
            return Ok(None);
        }
        Ok(match older {
            Some(older) => older.take(),
            None => first.take().inspect(|_| *hint = Some(first.next())),
        })
    }

    /// A faster `try_pop` for a run of single-producer tasks.
    #[inline(always)]
    pub(crate) fn pop_at<'q>(
        &self,
        hint: &mut HeadHint<'q>,
        is_next: impl FnOnce() -> bool,
    ) -> Option<Popped<'q>> {
        let first = hint.first().filter(|_| !self.may_have_older_shared_tasks() && is_next())?;
        *hint = first.next();
        first.take()
    }

    /// Draws a position of the shared ring, and takes its task. After `None` the caller must go on
    /// to `try_pop`.
    #[inline]
    pub(crate) fn draw_and_pop(&self) -> Option<Popped<'_>> {
        let is_next = || self.single_producer.is_empty();
        let is_abandoned = |sequence_number| sequence_number < self.merge_point.load(Relaxed);
        is_next().then(|| self.shared.draw_and_take(is_next, is_abandoned))?
    }

    /// Pops a tombstone from the head of either ring.
    pub(crate) fn pop_tombstone(&self) -> Option<Popped<'_>> {
        loop {
            let popped = match self.single_producer.first().filter(|first| first.is_tombstone) {
                Some(first) => first.take(),
                None => self.shared.first().ok().filter(|first| first.is_tombstone())?.take(),
            };
            if popped.is_some() {
                return popped;
            }
        }
    }

    /// Marks the entry as a tombstone, which lets `pop_tombstone` take it.
    pub(crate) fn mark_tombstone(&self, at: RingPosition) {
        match at.ring {
            RingId::SINGLE_PRODUCER => self.single_producer.mark_tombstone(at.sequence_number),
            _ => self.shared.mark_tombstone(at),
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.single_producer.len() + self.shared.len()
    }

    pub(crate) fn refresh(&self, pops: u64) -> u64 {
        self.single_producer.refresh(pops) + self.shared.refresh(pops)
    }

    /// What a pop would find, without taking anything.
    #[inline]
    pub(crate) fn look(&self) -> Result<(), NoTask> {
        if self.single_producer.is_empty() { self.shared.first().map(drop) } else { Ok(()) }
    }
}

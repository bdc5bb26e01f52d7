//! One queue on two rings, so that a producer who is alone needs no atomic read-modify-write.
//!
//! One producer at a time may use the *express* ring, with plain stores. Any others use the
//! *common* ring, so one that stops on the express ring holds up nobody. The line runs:
//!
//! ```text
//! common tasks before the junction | express tasks | the other common tasks
//! ```
//!
//! An express push therefore comes last in line only while the common tail is at the junction. Once
//! that has moved on, everyone uses the common ring until the express ring is empty, and the
//! junction can be moved up.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::ring::{First, HeadHint, NoTask, ReservedSlot, Ring};
use super::segment::Popped;
use crate::sync::{AtomicU32, AtomicU64, Counter, fence_after_rmw, scaled};
use crate::task::{Location, Offer, RawTask};

/// Enough for the default capacity. A longer backlog goes on in the common ring.
const LARGEST_EXPRESS: usize = scaled(16_384, 4);
/// The pushes between two looks at an express ring that is draining, since each look slows that.
const LOOK_EVERY: u64 = scaled(32, 1) as u64;

/// Except for `vacancy`, its methods are those of [`Ring`].
pub(crate) struct DualRing {
    express: Ring,
    common: Ring,
    /// A milestone of the common ring. It changes only while the express ring is empty.
    junction: AtomicU64,
    /// A junction before which no common task is left. It spares consumers a look.
    passed: AtomicU64,
    /// Raised by each common push, before it returns.
    is_past_junction: AtomicU32,
    detours: CachePadded<Counter>,
    largest_express: usize,
}

impl DualRing {
    /// With `is_final`, only the common ring will grow.
    pub(crate) fn with_room_for(tasks: usize, is_final: bool) -> Self {
        let (common, express_room) = (Ring::with_room_for(tasks), tasks.min(LARGEST_EXPRESS));
        Self {
            express: Ring::with_room_for(express_room),
            junction: AtomicU64::new(common.tail_milestone()),
            passed: AtomicU64::new(common.tail_milestone()),
            common,
            is_past_junction: AtomicU32::new(0),
            detours: Counter::new(0).into(),
            largest_express: if is_final { express_room } else { LARGEST_EXPRESS },
        }
    }

    /// From now on there is no vacancy, at no cost to the queues that have them.
    pub(crate) fn disable_fast_path(&mut self) {
        (self.largest_express, self.is_past_junction) = (0, AtomicU32::new(1));
    }

    #[inline]
    pub(crate) fn push(&self, task: &mut Offer, level: u8) -> bool {
        let is_pushed = self.common.push(task, level);
        // Pairs with the fence in `move_junction`, which sees this push or has its flag raised
        // again.
        fence_after_rmw();
        if self.is_past_junction.load(Relaxed) == 0 {
            self.is_past_junction.swap(1, Relaxed);
        }
        is_pushed
    }

    /// # Safety
    ///
    /// From this call to the end of the vacancy, any other call must happen before or after, and
    /// any `close` after.
    #[inline(always)]
    pub(crate) unsafe fn reserve_slot(&self, level: u8) -> Option<ReservedSlot<'_>> {
        if self.is_past_junction.load(Relaxed) != 0 && !self.move_junction() {
            return None;
        }
        // SAFETY: nothing else adds to that ring, or closes it, and the caller is alone.
        unsafe { self.express.reserve_slot(level, self.largest_express) }
    }

    #[inline(never)]
    fn move_junction(&self) -> bool {
        let detours = self.detours.load(Relaxed);
        let is_clear = self.largest_express > 0
            && detours.is_multiple_of(LOOK_EVERY)
            && self.express.first().is_err();
        if is_clear {
            self.is_past_junction.swap(0, Relaxed);
            // Pairs with the fence in `push`.
            fence_after_rmw();
            // Release: pairs with `elder`, for the common tasks before it.
            self.junction.store(self.common.tail_milestone(), Release);
        }
        self.detours.store(if is_clear { 0 } else { detours + 1 }, Relaxed);
        is_clear
    }

    pub(crate) fn close(&self) {
        self.common.close();
    }

    /// The first task in line. If it is an express one, the bookmark goes behind it.
    #[inline(always)]
    fn first<'q>(&'q self, bookmark: &mut Option<HeadHint<'q>>) -> Result<First<'q>, NoTask> {
        loop {
            if let Ok(express) = self.express.first() {
                return Ok(self.elder().unwrap_or_else(|| {
                    *bookmark = Some(express.bookmark());
                    express
                }));
            }
            let common = self.common.first();
            // An express task may have come between the two looks, ahead of what the second saw.
            if self.express.first().is_err() {
                return common;
            }
        }
    }

    #[inline(always)]
    fn may_have_elders(&self) -> bool {
        self.passed.load(Relaxed) != self.junction.load(Relaxed)
    }

    /// A common task that goes before an express one that has just been seen.
    #[inline(always)]
    fn elder(&self) -> Option<First<'_>> {
        // Acquire: pairs with `move_junction`.
        let junction = self.may_have_elders().then(|| self.junction.load(Acquire))?;
        let elder = self.common.first().ok().filter(|first| first.milestone() < junction);
        if elder.is_none() {
            self.passed.store(junction, Relaxed);
        }
        elder
    }

    #[inline]
    pub(crate) fn pop<'q>(
        &'q self,
        bookmark: &mut Option<HeadHint<'q>>,
    ) -> Result<Popped<'q>, NoTask> {
        First::race(|| self.first(bookmark))
    }

    /// A short cut for `pop`, which works in a streak of express tasks.
    #[inline(always)]
    pub(crate) fn pop_at<'q>(&self, bookmark: &mut HeadHint<'q>) -> Option<Popped<'q>> {
        let first = bookmark.first().filter(|_| !self.may_have_elders())?;
        *bookmark = first.bookmark();
        first.take()
    }

    pub(crate) fn pop_tombstone(&self) -> Option<RawTask> {
        self.express.pop_tombstone().or_else(|| self.common.pop_tombstone())
    }

    pub(crate) fn mark_tombstone(&self, location: Location) {
        let is_express = matches!(location, Location::Lane { is_express: true, .. });
        if is_express { &self.express } else { &self.common }.mark_tombstone(location);
    }

    pub(crate) fn refresh_cached_tail(&self) {
        self.express.refresh_cached_tail();
        self.common.refresh_cached_tail();
    }

    #[inline]
    pub(crate) fn look(&self) -> Result<(), NoTask> {
        self.express.look().or_else(|_| self.common.look())
    }
}

//! A ring whose dead entries can be cleared from behind live ones.
//!
//! In a recursion of submits and joins, the first task stays at the head while millions die behind
//! it. A ring cannot drop those. So the few live tasks move out, in order, to a ring that is served
//! first. There are two such rings, used in turn, since tasks go on to die there as well.

#![allow(unsafe_code)]

use std::iter;
use std::sync::atomic::Ordering::Relaxed;

use super::dual_ring::DualRing;
use super::ring::{HeadHint, NoTask, ReservedSlot, Ring};
use super::segment::Popped;
use crate::once_box::OnceBox;
use crate::sync::{AtomicU32, scaled};
use crate::task::{Location, Offer, RawTask};

const SMALLEST_RING: usize = scaled(256, 2);

struct Sidings {
    rings: [Ring; 2],
    /// Which ring has the older tasks.
    ahead: AtomicU32,
}

impl Sidings {
    fn in_order(&self) -> [&Ring; 2] {
        let ahead = self.ahead.load(Relaxed) as usize;
        [&self.rings[ahead], &self.rings[1 - ahead]]
    }

    #[inline(never)]
    fn pop(&self) -> Option<Popped<'_>> {
        self.in_order().into_iter().find_map(|ring| ring.pop().ok())
    }
}

/// A first-in, first-out queue. Except for `compact`, its methods are those of [`DualRing`].
pub(crate) struct Lane {
    main: DualRing,
    sidings: OnceBox<Sidings>,
}

impl Lane {
    /// A lane that is given any room allocates no more until it needs more.
    pub(crate) fn with_room_for(tasks: usize) -> Self {
        Self {
            main: DualRing::with_room_for(tasks.max(SMALLEST_RING), tasks > 0),
            sidings: OnceBox::new(),
        }
    }

    pub(crate) fn disable_fast_path(&mut self) {
        self.main.disable_fast_path();
    }

    #[inline]
    pub(crate) fn push(&self, task: &mut Offer, level: u8) -> bool {
        self.main.push(task, level)
    }

    /// # Safety
    ///
    /// As [`DualRing::vacancy`].
    #[inline(always)]
    pub(crate) unsafe fn reserve_slot(&self, level: u8) -> Option<ReservedSlot<'_>> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.main.reserve_slot(level) }
    }

    /// No `compact` may be running, or follow.
    pub(crate) fn close(&self) {
        self.main.close();
    }

    #[inline]
    pub(crate) fn pop<'q>(
        &'q self,
        bookmark: &mut Option<HeadHint<'q>>,
    ) -> Result<Popped<'q>, NoTask> {
        let sided = || self.sidings.get().and_then(Sidings::pop);
        match sided().map_or_else(|| self.main.pop(bookmark), Ok) {
            // The last tasks may have moved between the two looks.
            Err(NoTask::Closed) => sided().ok_or(NoTask::Closed),
            other => other,
        }
    }

    #[inline(always)]
    pub(crate) fn pop_at<'q>(&self, bookmark: &mut HeadHint<'q>) -> Option<Popped<'q>> {
        if self.sidings.get().is_some() { None } else { self.main.pop_at(bookmark) }
    }

    pub(crate) fn pop_tombstone(&self) -> Option<RawTask> {
        self.main.pop_tombstone()
    }

    pub(crate) fn mark_tombstone(&self, location: Location) {
        self.main.mark_tombstone(location);
    }

    pub(crate) fn refresh_cached_tail(&self) {
        self.main.refresh_cached_tail();
    }

    #[inline]
    pub(crate) fn look(&self) -> Result<(), NoTask> {
        let has_tasks = |sidings: &Sidings| sidings.rings.iter().any(|ring| ring.look().is_ok());
        if self.sidings.get().is_some_and(has_tasks) { Ok(()) } else { self.main.look() }
    }

    /// Passes the first `entries` through `keep`, and leaves those that it returns first in line.
    ///
    /// One thread at a time may call this. It has one task in hand at any moment, which a pop may
    /// overtake or miss, so it must afterwards wake consumers as a producer would.
    pub(crate) fn compact(&self, entries: usize, keep: impl FnMut(RawTask) -> Option<RawTask>) {
        let sidings = self.sidings.get_or_init(|| Sidings {
            rings: [(); 2].map(|()| Ring::with_room_for(SMALLEST_RING)),
            ahead: AtomicU32::new(0),
        });
        let [old, new] = sidings.in_order();
        sidings.ahead.store(1 - sidings.ahead.load(Relaxed), Relaxed);
        let (sided, main) =
            (iter::from_fn(|| old.pop().ok()), iter::from_fn(|| self.main.pop(&mut None).ok()));
        for task in sided.chain(main.take(entries)).map(Popped::into_task).filter_map(keep) {
            let taken = new.push(&mut Offer::new(task), 0);
            debug_assert!(taken, "sidings are never closed");
        }
    }
}

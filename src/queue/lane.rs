//! A queue whose tombstones can be removed from behind live tasks.
//!
//! When tasks recursively submit and join, the first task stays at the head while millions behind
//! it become tombstones. A ring can only remove entries at its head. So a compaction pops
//! entries, and moves the few live tasks, in order, to a *compaction ring* that consumers try
//! first. Those tasks can become tombstones too, so there are two such rings, and each compaction
//! empties one into the other.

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

struct CompactionRings {
    rings: [Ring; 2],
    /// The index of the ring that has the older tasks, and is therefore popped first.
    older: AtomicU32,
}

impl CompactionRings {
    fn in_order(&self) -> [&Ring; 2] {
        let older = self.older.load(Relaxed) as usize;
        [&self.rings[older], &self.rings[1 - older]]
    }

    #[inline(never)]
    fn pop(&self) -> Option<Popped<'_>> {
        self.in_order().into_iter().find_map(|ring| ring.pop().ok())
    }
}

/// A first-in, first-out queue. A method without a comment does what that of [`DualRing`] does.
pub(crate) struct Lane {
    main: DualRing,
    /// Allocated by the first compaction. Its tasks go before those in `main`.
    compaction: OnceBox<CompactionRings>,
}

impl Lane {
    /// If `tasks` is above 0, pushes allocate nothing until the lane holds more than that.
    pub(crate) fn with_room_for(tasks: usize) -> Self {
        Self {
            main: DualRing::with_room_for(tasks.max(SMALLEST_RING), tasks > 0),
            compaction: OnceBox::new(),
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
    /// As [`DualRing::reserve_slot`].
    #[inline(always)]
    pub(crate) unsafe fn reserve_slot(&self, level: u8) -> Option<ReservedSlot<'_>> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.main.reserve_slot(level) }
    }

    /// Refuses all further pushes. No `compact` may run at the same time, or later.
    pub(crate) fn close(&self) {
        self.main.close();
    }

    #[inline]
    pub(crate) fn pop<'q>(
        &'q self,
        head_hint: &mut Option<HeadHint<'q>>,
    ) -> Result<Popped<'q>, NoTask> {
        let pop_compacted = || self.compaction.get().and_then(CompactionRings::pop);
        match pop_compacted().map_or_else(|| self.main.pop(head_hint), Ok) {
            // A compaction may have moved the last tasks out of `main` after our first look.
            Err(NoTask::Closed) => pop_compacted().ok_or(NoTask::Closed),
            other => other,
        }
    }

    #[inline(always)]
    pub(crate) fn pop_at<'q>(&self, head_hint: &mut HeadHint<'q>) -> Option<Popped<'q>> {
        if self.compaction.get().is_some() { None } else { self.main.pop_at(head_hint) }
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
        let has_tasks =
            |compaction: &CompactionRings| compaction.rings.iter().any(|ring| ring.look().is_ok());
        if self.compaction.get().is_some_and(has_tasks) { Ok(()) } else { self.main.look() }
    }

    /// Passes the tasks of earlier compactions, and then up to `entries` more, through `keep`.
    /// Those that it returns stay at the front of the queue, in order.
    ///
    /// One thread at a time may call this. While it moves a task, that task is in no ring, so a pop
    /// may overtake it or find the queue empty. The caller must therefore wake consumers
    /// afterwards, as a producer would.
    pub(crate) fn compact(&self, entries: usize, keep: impl FnMut(RawTask) -> Option<RawTask>) {
        let compaction = self.compaction.get_or_init(|| CompactionRings {
            rings: [(); 2].map(|()| Ring::with_room_for(SMALLEST_RING)),
            older: AtomicU32::new(0),
        });
        let [old, new] = compaction.in_order();
        compaction.older.store(1 - compaction.older.load(Relaxed), Relaxed);
        let (compacted, main) =
            (iter::from_fn(|| old.pop().ok()), iter::from_fn(|| self.main.pop(&mut None).ok()));
        for task in compacted.chain(main.take(entries)).map(Popped::into_task).filter_map(keep) {
            let is_pushed = new.push(&mut Offer::new(task), 0);
            debug_assert!(is_pushed, "a compaction ring is never closed");
        }
    }
}

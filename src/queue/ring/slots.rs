//! The array of one segment.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use super::entry::FIRST_POSITION;
use super::slot::Slot;
use crate::cpu::prefetch_for_write;
use crate::sync::{AtomicU64, Counter, IS_MODEL};

/// How many slots ahead a thread prefetches, so that it does not wait for another core's cache.
const PREFETCH_DISTANCE: u64 = 32;

/// This many slots are a MiB, which takes well under a millisecond to touch.
const SMALL: usize = 16_384;

/// When the pages of a new segment are touched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Touch {
    Now,
    /// In a large segment, by the pushes that reach them, so that its size costs no time. That is
    /// wrong for a small one: a page that a consumer reads first takes two faults, and the second
    /// interrupts every core.
    IfSmall,
}

pub(super) struct Slots {
    first: NonNull<Slot>,
    mask: u64,
    /// Plain words, since the allocator zeroes memory for free only if its alignment is small.
    _memory: Vec<u64>,
}

// SAFETY: this owns its slots, as a `Box<[Slot]>` would.
unsafe impl Send for Slots {}
// SAFETY: as above.
unsafe impl Sync for Slots {}

impl Slots {
    /// `len` must be a power of two.
    pub(super) fn new(len: usize, touch: Touch) -> Self {
        assert!(len.is_power_of_two());
        let mut memory = vec![0u64; (len + 1) * (size_of::<Slot>() / size_of::<u64>())];
        let first = memory.as_mut_ptr().map_addr(|at| at.next_multiple_of(align_of::<Slot>()));
        let first = NonNull::new(first.cast::<Slot>()).expect("a vector's pointer is not null");
        if touch == Touch::Now || len <= SMALL || IS_MODEL {
            // SAFETY: the spare slot leaves room for the alignment. A write of zeroes to zeroed
            // memory would be left out unless it is volatile.
            (0..len).for_each(|index| unsafe { first.add(index).write_volatile(Slot::new()) });
        }
        Self { first, mask: len as u64 - 1, _memory: memory }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.mask as usize + 1
    }

    #[inline]
    pub(super) fn at(&self, position: u64) -> &Slot {
        // SAFETY: the mask keeps the index below the length, and each slot is written or all zero.
        unsafe { self.first.add((position & self.mask) as usize).as_ref() }
    }

    #[inline]
    pub(super) fn prefetch_ahead_of(&self, position: u64) {
        prefetch_for_write(self.at(position + PREFETCH_DISTANCE));
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        // SAFETY: the slots are ours, and their memory is freed only after this.
        unsafe { ptr::slice_from_raw_parts_mut(self.first.as_ptr(), self.len()).drop_in_place() }
    }
}

/// The part of a segment that its consumers write.
pub(super) struct Head {
    pub(super) position: AtomicU64,
    /// The tail as of the last `refresh`. Producers have finished with the slots before it, so
    /// consumers can prefetch those without slowing them.
    cached_tail: Counter,
}

impl Head {
    pub(super) fn new() -> Self {
        Self { position: AtomicU64::new(FIRST_POSITION), cached_tail: Counter::new(FIRST_POSITION) }
    }

    #[inline]
    pub(super) fn prefetch_ahead_of(&self, position: u64, slots: &Slots) {
        if position + PREFETCH_DISTANCE < self.cached_tail.load(Relaxed) {
            slots.prefetch_ahead_of(position);
        }
    }

    /// Lets the next `pops` prefetch, and returns how many tasks are known to wait. To read the
    /// tail takes its cache line from the producers, so that is done only if too few are known.
    pub(super) fn refresh(&self, pops: u64, tail: impl FnOnce() -> u64) -> u64 {
        let (head, mut known) = (self.position.load(Relaxed), self.cached_tail.load(Relaxed));
        if known < head + pops + 2 * PREFETCH_DISTANCE {
            known = tail();
            self.cached_tail.store(known, Relaxed);
        }
        known.saturating_sub(head)
    }
}

//! A ring for one producer at a time, which needs only plain stores, and any number of consumers.
//!
//! The producer fills the slots in order. A consumer takes a task with one CAS on the head, and
//! leaves the entry as it is. If the next cell is still in use, the producer goes elsewhere.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::chain::{Chain, End, Link};
use super::entry::FIRST_POSITION;
use super::slot::{Popped, Slot};
use super::slots::{Head, Slots, Touch};
use crate::sync::{Counter, scaled};
use crate::task::RawTask;

/// The segments are never freed, and with a large factor the older ones waste little.
const GROWTH: usize = scaled(4, 2);

struct Segment {
    head: CachePadded<Head>,
    /// The producers' own. Each passes it to the next together with the right to push.
    tail: CachePadded<Counter>,
    slots: Slots,
}

impl Segment {
    fn new(len: usize, touch: Touch) -> Self {
        let (head, tail) = (Head::new().into(), Counter::new(FIRST_POSITION).into());
        Self { head, tail, slots: Slots::new(len, touch) }
    }

    #[inline]
    fn head(&self) -> u64 {
        // Acquire: pairs with `First::take`, for what a consumer did before it took a task.
        self.head.position.load(Acquire)
    }
}

/// A position at which a consumer expects the head. Starting there avoids a chain of dependent
/// loads, which is half the cost of a pop.
#[derive(Clone, Copy)]
pub(crate) struct HeadHint<'ring> {
    segment: &'ring Segment,
    position: u64,
}

impl<'ring> HeadHint<'ring> {
    /// The task at the head, if the hint is right.
    #[inline(always)]
    pub(super) fn first(self) -> Option<First<'ring>> {
        let entry = self.segment.slots.at(self.position).entry();
        (self.segment.head() == self.position && entry.position() == self.position)
            .then_some(First { at: self, is_tombstone: entry.is_tombstone() })
    }
}

/// A task that was seen at the head. Another consumer may still take it.
#[derive(Clone, Copy)]
pub(super) struct First<'ring> {
    at: HeadHint<'ring>,
    pub(super) is_tombstone: bool,
}

impl<'ring> First<'ring> {
    /// Where the head will be once this task is taken.
    #[inline]
    pub(super) fn next(self) -> HeadHint<'ring> {
        HeadHint { position: self.at.position + 1, ..self.at }
    }

    /// Takes the task, unless another thread has taken it.
    #[inline]
    pub(super) fn take(self) -> Option<Popped<'ring>> {
        let HeadHint { segment: Segment { head, slots, .. }, position } = self.at;
        // Release: pairs with `Segment::head`.
        head.position.compare_exchange(position, position + 1, Release, Relaxed).ok()?;
        head.prefetch_ahead_of(position, slots);
        // SAFETY: we saw the entry for this position, and only we have moved the head past it.
        Some(unsafe { Popped::new(slots.at(position)) })
    }
}

/// The sole right to the ring's next slot.
pub(crate) struct ReservedSlot<'ring> {
    link: &'ring Link<Segment>,
    slot: &'ring Slot,
    position: u64,
}

impl<'ring> ReservedSlot<'ring> {
    #[inline(always)]
    fn at_tail_of(link: &'ring Link<Segment>) -> Option<Self> {
        let position = link.segment.tail.load(Relaxed);
        let slot = link.segment.slots.at(position);
        slot.is_free().then_some(Self { link, slot, position })
    }

    /// Puts the task in the queue, and returns its sequence number. This takes no
    /// read-modify-write, and so does not act as a fence.
    #[inline(always)]
    pub(crate) fn fill(self, task: RawTask) -> u64 {
        let Self { link, slot, position } = self;
        // SAFETY: the cell was seen free, and the caller of `reserve_slot` is the only producer.
        unsafe { slot.fill_exclusive(task, position) };
        link.segment.slots.prefetch_ahead_of(position);
        link.segment.tail.store(position + 1, Relaxed);
        link.sequence_number(position)
    }
}

pub(super) struct SingleProducerRing {
    chain: Chain<Segment>,
    /// The length at which it stops growing.
    largest: usize,
}

impl SingleProducerRing {
    /// Both lengths must be powers of two.
    pub(super) fn new(len: usize, largest: usize) -> Self {
        Self { chain: Chain::new(Segment::new(len, Touch::Now)), largest }
    }

    /// Reserves the next slot. Returns `None` if its cell is in use, and the ring does not grow.
    ///
    /// # Safety
    ///
    /// Any other call of this method must happen before this one, or after the reserved slot has
    /// been filled or dropped.
    #[inline(always)]
    pub(super) unsafe fn reserve_slot(&self) -> Option<ReservedSlot<'_>> {
        let link = self.chain.link(End::Back);
        ReservedSlot::at_tail_of(link).or_else(|| ReservedSlot::at_tail_of(self.grow(link)?))
    }

    #[cold]
    fn grow<'ring>(&'ring self, link: &'ring Link<Segment>) -> Option<&'ring Link<Segment>> {
        let (segment, len) = (&link.segment, link.segment.slots.len());
        // A cell that a slow consumer still holds is no reason to grow.
        (len < self.largest && segment.tail.load(Relaxed) >= segment.head() + len as u64).then(
            || {
                link.extend(|| Segment::new(self.largest.min(GROWTH * len), Touch::IfSmall));
                self.chain.advance(End::Back, link)
            },
        )
    }

    /// Finds the task at the head without taking it.
    #[inline(always)]
    pub(super) fn first(&self) -> Option<First<'_>> {
        let mut link = self.chain.link(End::Front);
        loop {
            let at = HeadHint { segment: &link.segment, position: link.segment.head() };
            let entry = || at.segment.slots.at(at.position).entry();
            let seen = entry();
            if seen.position() == at.position {
                return Some(First { at, is_tombstone: seen.is_tombstone() });
            }
            // A higher position is that of a later lap, so our copy of the head is out of date.
            if seen.position() < at.position {
                if !link.has_next() {
                    return None;
                }
                // The segment's last task comes before its next link, and we may have missed it.
                if entry() == seen {
                    link = self.chain.advance(End::Front, link);
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.first().is_none()
    }

    pub(super) fn len(&self) -> u64 {
        let len = |segment: &Segment| segment.tail.load(Relaxed).saturating_sub(segment.head());
        self.chain.undrained().map(len).sum()
    }

    /// Lets the next `pops` prefetch, and returns how many tasks are known to wait.
    pub(super) fn refresh(&self, pops: u64) -> u64 {
        let segment = &self.chain.link(End::Front).segment;
        segment.head.refresh(pops, || segment.tail.load(Relaxed))
    }

    pub(super) fn mark_tombstone(&self, sequence_number: u64) {
        if let Some((segment, position)) = self.chain.find(sequence_number) {
            segment.slots.at(position).mark_tombstone(position);
        }
    }
}

impl Drop for SingleProducerRing {
    fn drop(&mut self) {
        while let Some(first) = self.first() {
            drop(first.take().map(Popped::into_task));
        }
    }
}

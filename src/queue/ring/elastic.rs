//! A shared ring that gives back the memory of a spike.
//!
//! The *resident* ring grows to a modest size, and is never freed. When it is full, tasks go on in
//! a *spill*: a second ring, which grows without a limit, and which threads must pin before they
//! use it. For as long as there is a spill, every push goes there, and pops try the resident ring
//! first. `trim` closes a spill that is empty and has long been shallow, and then frees it.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::reclaim::{Pin, Reclaimable};
use super::shared::{self, NoTask, Refused, Ring};
use super::slot::Popped;
use super::slots::Touch;
use crate::sync::{AtomicU32, AtomicU64, Counter, fence};
use crate::task::{Offer, RingId, RingPosition};
use crate::wait::Moment;

struct Spill {
    ring: Ring,
    id: RingId,
    /// When it was last seen with too many tasks for the resident ring to hold with ease.
    last_deep: Counter,
    /// Consumers may have stopped looking for tasks before this sequence number.
    abandoned_before: AtomicU64,
}

impl Spill {
    /// If no task is left, and none can come back, returns the tail's sequence number.
    fn drained_tail(&self) -> Option<u64> {
        let tail = self.ring.tail_sequence_number();
        let raise = |before| (before < tail).then_some(tail);
        let _ = self.abandoned_before.fetch_update(Relaxed, Relaxed, raise);
        // Pairs with the fence of a consumer that gives back a position: we see the head moved
        // back, or it takes its task after all.
        fence(SeqCst);
        (self.ring.backlog() <= 0 && self.ring.tail_sequence_number() == tail).then_some(tail)
    }

    fn close_if_drained(&self) -> bool {
        self.ring.first_skipping(u64::MAX).is_err()
            && self.drained_tail().is_some_and(|tail| self.ring.close_at(tail))
    }
}

/// A task that was seen at the head. Another consumer may still take it.
pub(crate) struct First<'ring> {
    /// Always initialized. The wrapper lets its reference dangle once `pin` has been dropped.
    first: MaybeUninit<shared::First<'ring>>,
    pin: Option<Pin<'ring>>,
}

impl<'ring> First<'ring> {
    #[inline]
    fn new(first: shared::First<'ring>, pin: Option<Pin<'ring>>) -> Self {
        Self { first: MaybeUninit::new(first), pin }
    }

    #[inline]
    fn get(&self) -> shared::First<'ring> {
        // SAFETY: `new` has initialized it, and we still hold the pin.
        unsafe { self.first.assume_init() }
    }

    pub(super) fn is_tombstone(&self) -> bool {
        self.get().is_tombstone()
    }

    /// Takes the task, unless another thread has taken it.
    #[inline]
    pub(crate) fn take(self) -> Option<Popped<'ring>> {
        Some(self.get().take()?.holding(self.pin))
    }
}

/// A first-in, first-out queue. A method without a comment does what that of [`Ring`] does.
pub(crate) struct ElasticRing {
    resident: Ring,
    spill: Reclaimable<Spill>,
    /// How many spills have been allocated.
    spills: Counter,
    /// 1 from the start of `close`. It tells a closed queue from a spill that is being trimmed.
    is_closed: AtomicU32,
}

impl ElasticRing {
    /// The resident ring starts with `len` slots and grows to `largest`. Both are powers of two.
    pub(crate) fn new(len: usize, largest: usize) -> Self {
        Self {
            resident: Ring::new(len, largest, Touch::Now),
            spill: Reclaimable::new(),
            spills: Counter::new(0),
            is_closed: AtomicU32::new(0),
        }
    }

    pub(super) fn resident(&self) -> &Ring {
        &self.resident
    }

    /// Adds the task, and returns where it waits. Success ends with a read-modify-write. Returns
    /// `None`, and leaves the task in the offer, if the ring is closed.
    #[inline]
    pub(crate) fn push(&self, task: &mut Offer) -> Option<RingPosition> {
        loop {
            let Some(pinned) = self.spill.pin() else {
                match self.resident.try_push(task) {
                    Ok(number) => return Some(RingPosition::new(RingId::RESIDENT, number)),
                    Err(Refused::Closed) => return None,
                    Err(Refused::Full) => self.add_spill(),
                }
                continue;
            };
            // The pin's fence pairs with that in `close`: it sees this spill, or we see the flag.
            let is_closed = || self.is_closed.load(Relaxed) != 0;
            if is_closed() {
                return None;
            }
            match self.push_to(pinned.get(), task) {
                None if !is_closed() => self.spill.retire(&pinned),
                position => return position,
            }
        }
    }

    #[cold]
    fn add_spill(&self) {
        self.spill.set_if_none(Spill {
            ring: Ring::new(self.resident.largest(), usize::MAX, Touch::IfSmall),
            id: RingId::spill(self.spills.fetch_add(1, Relaxed)),
            last_deep: Counter::new(Moment::now().to_bits()),
            abandoned_before: AtomicU64::new(0),
        });
    }

    #[inline(never)]
    fn push_to(&self, spill: &Spill, task: &mut Offer) -> Option<RingPosition> {
        let number = spill.ring.try_push(task).ok()?;
        let deep = (self.resident.largest() as u64 / 2).max(1);
        if number & (deep - 1) == 0 && spill.ring.backlog() >= deep as i64 {
            spill.last_deep.store(Moment::now().to_bits(), Relaxed);
        }
        Some(RingPosition::new(spill.id, number))
    }

    /// The resident ring closes last, so a pop that finds it closed knows that the spill is too.
    pub(super) fn close(&self) {
        self.is_closed.store(1, Relaxed);
        // Pairs with the fence of a producer that pins a spill.
        fence(SeqCst);
        self.spill.pin().inspect(|pinned| pinned.get().ring.close());
        self.resident.close();
    }

    #[inline(always)]
    pub(crate) fn first(&self) -> Result<First<'_>, NoTask> {
        loop {
            let end = match self.resident.first() {
                Ok(first) => return Ok(First::new(first, None)),
                Err(end) => end,
            };
            // SAFETY: whatever is borrowed from the spill travels together with the pin.
            let (spill, pin) = unsafe { self.spill.pin().ok_or(end)?.split() };
            let spilled = spill.ring.first();
            // The resident ring may have filled up since we looked at it.
            if !self.resident.has_task() {
                return spilled.map(|first| First::new(first, Some(pin))).or(Err(end));
            }
        }
    }

    /// `is_abandoned` is asked only about the resident ring.
    #[inline]
    pub(super) fn draw_and_take(
        &self,
        is_next: impl FnOnce() -> bool,
        is_abandoned: impl FnOnce(u64) -> bool,
    ) -> Option<Popped<'_>> {
        let Some(pinned) = self.spill.pin().filter(|_| !self.resident.has_task()) else {
            return self.resident.draw_and_take(is_next, is_abandoned);
        };
        // SAFETY: whatever is borrowed from the spill travels together with the pin.
        let (spill, pin) = unsafe { pinned.split() };
        let is_next = || !self.resident.has_task() && is_next();
        let is_abandoned = |sequence_number| sequence_number < spill.abandoned_before.load(Relaxed);
        Some(spill.ring.draw_and_take(is_next, is_abandoned)?.holding(Some(pin)))
    }

    pub(crate) fn take_at(&self, at: RingPosition) -> Option<Popped<'_>> {
        if at.ring == RingId::RESIDENT {
            return self.resident.take_at(at.sequence_number);
        }
        // SAFETY: whatever is borrowed from the spill travels together with the pin.
        let (spill, pin) = unsafe { self.spill.pin()?.split() };
        let popped = (spill.id == at.ring).then(|| spill.ring.take_at(at.sequence_number))??;
        Some(popped.holding(Some(pin)))
    }

    pub(super) fn mark_tombstone(&self, at: RingPosition) {
        if at.ring == RingId::RESIDENT {
            self.resident.mark_tombstone(at.sequence_number);
        } else if let Some(pinned) = self.spill.pin().filter(|pinned| pinned.get().id == at.ring) {
            pinned.get().ring.mark_tombstone(at.sequence_number);
        }
    }

    /// The backlog of the spill, or of the resident ring if there is no spill.
    pub(super) fn backlog(&self) -> i64 {
        self.spill.pin().map_or_else(|| self.resident.backlog(), |it| it.get().ring.backlog())
    }

    /// Whether every task that was pushed to a spill has left it for good. A consumer that has
    /// drawn one of them takes it from now on, even ahead of single-producer tasks.
    pub(super) fn is_spill_drained(&self) -> bool {
        self.spill.pin().is_none_or(|pinned| pinned.get().drained_tail().is_some())
    }

    /// Roughly how many entries it has.
    pub(crate) fn len(&self) -> u64 {
        self.resident.len() + self.spill.pin().map_or(0, |pinned| pinned.get().ring.len())
    }

    pub(super) fn refresh(&self, pops: u64) -> u64 {
        let spilled = self.spill.pin().map_or(0, |pinned| pinned.get().ring.refresh(pops));
        self.resident.refresh(pops) + spilled
    }

    /// Whether `trim` may have something to free.
    #[inline]
    pub(crate) fn has_spill(&self) -> bool {
        self.spill.holds_memory()
    }

    /// Frees the spill if it is empty, and has not been deep for the time `quiet`. Returns the
    /// earliest moment at which another call can free more, which may be past.
    pub(crate) fn trim(&self, quiet: Duration) -> Moment {
        let mut due = Moment::now();
        if let Some(pinned) = self.spill.pin() {
            due = Moment::from_bits(pinned.get().last_deep.load(Relaxed)).plus(quiet);
            if due.has_come() && pinned.get().close_if_drained() {
                self.spill.retire(&pinned);
            }
        }
        self.spill.free_retired();
        if self.has_spill() { due } else { Moment::NEVER }
    }
}

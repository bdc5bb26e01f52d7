//! A ring of a fixed size for any number of threads, in which none ever waits for another.
//!
//! A producer gets a position by fetch-and-add on the tail, which cannot fail however many try at
//! once. It then fills that slot. Whoever turns the entry from full to done has won the task.
//!
//! A stalled producer is *skipped*: once a later task is there, a consumer marks its position as
//! done, and the producer tries again at a new one. A stalled consumer holds one cell, and the
//! producers that come to it try again too. The idea is that of Nikolaev's SCQ (DISC 2019).
//!
//! The head says only where to look. A consumer that has few rivals reads it, and moves it past
//! positions that are done. One that has many *draws* a position of its own, by
//! fetch-and-add. If it finds no task there, it moves the head back. So every position before the
//! head is done, or has a consumer that is looking at it.

#![allow(unsafe_code)]

use std::iter;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use super::entry::{Entry, FIRST_POSITION};
use super::slot::Popped;
use super::slots::{Head, Slots, Touch};
use crate::cpu::prefetch_for_write;
use crate::sync::{AtomicU64, fence, scaled, spin_loop};
use crate::task::Offer;

/// For how many spins a consumer waits for its slot to be filled: about two microseconds, which is
/// enough for a producer that is running to get the cache lines that it needs.
const WAIT_SPINS: usize = scaled(128, 0);

/// Why a segment takes no more tasks. Each is a bit of the tail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub(super) enum Seal {
    /// The queue continues in the next segment.
    Grown = 1 << 62,
    /// The whole queue refuses further tasks.
    Closed = 1 << 63,
}

/// The next position for a producer, and the seal. Positions that are handed out after the seal
/// are never filled.
#[derive(Clone, Copy)]
struct Tail(u64);

impl Tail {
    #[inline]
    fn position(self) -> u64 {
        self.0 % Seal::Grown as u64
    }

    #[inline]
    fn seal(self) -> Option<Seal> {
        [Seal::Grown, Seal::Closed].into_iter().find(|&seal| self.0 & seal as u64 != 0)
    }
}

/// Why a push failed.
pub(super) enum Blocked {
    Full,
    Sealed(Seal),
}

/// A position, and its slot's entry at some moment.
#[derive(Clone, Copy)]
pub(super) struct Front {
    pub(super) position: u64,
    entry: Entry,
}

impl Front {
    pub(super) fn is_tombstone(self) -> bool {
        self.entry.is_tombstone()
    }

    /// The task may be that of an earlier lap, if the consumer that drew it has stalled.
    #[inline]
    fn has_task(self) -> bool {
        self.entry.is_full() && self.entry.position() <= self.position
    }

    /// Whether a task may yet come.
    #[inline]
    fn is_pending(self) -> bool {
        !self.entry.is_full() && self.entry.position() < self.position
    }
}

pub(super) struct Segment {
    head: CachePadded<Head>,
    tail: CachePadded<AtomicU64>,
    slots: Slots,
}

impl Segment {
    /// `len` must be a power of two.
    pub(super) fn new(len: usize, touch: Touch) -> Self {
        let (head, tail) = (Head::new().into(), AtomicU64::new(FIRST_POSITION).into());
        Self { head, tail, slots: Slots::new(len, touch) }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn head(&self) -> u64 {
        // Acquire: pairs with `pass`, for what that consumer had seen.
        self.head.position.load(Acquire)
    }

    #[inline]
    fn tail(&self) -> Tail {
        // Acquire: pairs with `seal_if`, for the next segment.
        Tail(self.tail.load(Acquire))
    }

    /// Above the position of every task so far, and no higher than that of the next.
    #[inline]
    pub(super) fn tail_position(&self) -> u64 {
        self.tail().position()
    }

    #[inline]
    fn front(&self, position: u64) -> Front {
        Front { position, entry: self.slots.at(position).entry() }
    }

    /// Puts the task in the queue, and returns its position. Success ends with a
    /// read-modify-write. On failure the task stays in the offer.
    #[inline]
    pub(super) fn push(&self, task: &mut Offer) -> Result<u64, Blocked> {
        loop {
            // Acquire: as in `tail`.
            let tail = Tail(self.tail.fetch_add(1, Acquire));
            if let Some(seal) = tail.seal() {
                return Err(Blocked::Sealed(seal));
            }
            let position = tail.position();
            if self.slots.at(position).fill(task, position) {
                self.slots.prefetch_ahead_of(position);
                return Ok(position);
            }
            if position >= self.head() + self.len() as u64 {
                return Err(Blocked::Full);
            }
        }
    }

    /// Seals the segment if it has no seal, and its tail meets the condition. Returns the seal in
    /// force.
    pub(super) fn seal_if(&self, seal: Seal, condition: impl Fn(u64) -> bool) -> Option<Seal> {
        let add_seal =
            |word| (Tail(word).seal().is_none() && condition(word)).then_some(word | seal as u64);
        // Release: pairs with `tail` and `push`. Acquire: as in `tail`.
        self.tail
            .fetch_update(Release, Acquire, add_seal)
            .map_or_else(|word| Tail(word).seal(), |_| Some(seal))
    }

    /// Finds the first task without taking it. If there is none, it returns the seal, with which
    /// there never will be. It skips every unfinished push before the position `skip_before`.
    #[inline]
    pub(super) fn first(&self, skip_before: u64) -> Result<Front, Option<Seal>> {
        loop {
            let front = self.front(self.head());
            if front.has_task() {
                return Ok(front);
            }
            if !front.is_pending() {
                self.pass(front.position);
                continue;
            }
            let tail = self.tail();
            if front.position >= tail.position() && tail.seal().is_none() {
                return Err(None);
            }
            if self.has_ended_at(front, tail, skip_before) {
                return Err(tail.seal());
            }
        }
    }

    /// For a head that has no task yet, in a segment that has a seal or a push under way. Returns
    /// false if the caller must look again.
    #[inline(never)]
    fn has_ended_at(&self, front: Front, tail: Tail, skip_before: u64) -> bool {
        if front.position >= tail.position() {
            // Pairs with the fence in `give_back`: we see the head moved back, or it sees the seal.
            fence(SeqCst);
            return self.head() >= tail.position();
        }
        let is_full = |later| self.slots.at(later).entry().is_full_at(later);
        if tail.seal().is_none()
            && front.position >= skip_before
            && !(front.position + 1..tail.position()).any(is_full)
        {
            // If the position is still pending, no later task has left while we looked for one.
            return self.front(front.position).is_pending();
        }
        // A sealed segment that was full has many positions that no producer will fill.
        let front = if tail.seal().is_some() { front } else { self.wait_for(front.position) };
        if front.is_pending() {
            self.finish(front);
        }
        false
    }

    /// Reads the entry once it is no longer pending, or after a short time.
    #[inline]
    fn wait_for(&self, position: u64) -> Front {
        for _ in iter::repeat_n((), WAIT_SPINS) {
            match self.front(position) {
                front if front.is_pending() => spin_loop(),
                front => return front,
            }
        }
        self.front(position)
    }

    /// Makes the position done, unless its entry has changed. Returns the task, if it had one.
    #[inline]
    fn finish(&self, Front { position, entry }: Front) -> Option<Popped<'_>> {
        let slot = self.slots.at(position);
        let has_won = slot.replace_entry(entry, Entry::done(position)) && entry.is_full();
        // SAFETY: we saw the entry full, and only we have made it done.
        has_won.then(|| unsafe { Popped::new(slot) })
    }

    /// Moves the head past a position that is done, if it is still there.
    #[inline]
    fn pass(&self, position: u64) {
        // Release: pairs with `head`.
        let _ = self.head.position.compare_exchange(position, position + 1, Release, Relaxed);
    }

    /// Takes a task that `first` has found, unless another thread has taken it.
    #[inline]
    pub(super) fn take(&self, front: Front) -> Option<Popped<'_>> {
        let popped = self.finish(front)?;
        self.pass(front.position);
        self.head.prefetch_ahead_of(front.position, &self.slots);
        Some(popped)
    }

    /// Takes the task that was pushed at `position`, wherever that is in the queue.
    pub(super) fn take_at(&self, position: u64) -> Option<Popped<'_>> {
        loop {
            let front = Some(self.front(position)).filter(|it| it.entry.is_full_at(position))?;
            if let Some(popped) = self.finish(front) {
                return Some(popped);
            }
        }
    }

    /// Draws a position, and takes its task if that `is_next` in the queue. `None` does not mean
    /// that the segment is empty, and the caller must then go on to `first`.
    ///
    /// `is_abandoned` says whether the others may have stopped looking at a position for good. Any
    /// thread that stops must first make that true, then fence, and then find the head beyond it.
    #[inline]
    pub(super) fn draw_and_take(
        &self,
        is_next: impl FnOnce() -> bool,
        is_abandoned: impl FnOnce(u64) -> bool,
    ) -> Option<Popped<'_>> {
        loop {
            let position = self.head.position.fetch_add(1, Relaxed);
            prefetch_for_write(self.slots.at(position));
            let front = self.wait_for(position);
            if front.is_pending() || front.has_task() {
                let popped = (front.has_task() && is_next()).then(|| self.finish(front)).flatten();
                return popped.or_else(|| self.give_back(position, is_abandoned));
            }
        }
    }

    /// Moves the head back to a position that was drawn in vain. If that comes too late for the
    /// others to see, it makes the position done itself, and returns any task that it finds there.
    #[cold]
    fn give_back(
        &self,
        position: u64,
        is_abandoned: impl FnOnce(u64) -> bool,
    ) -> Option<Popped<'_>> {
        let open = || Some(self.front(position)).filter(|it| it.has_task() || it.is_pending());
        let move_back = |head| (head > position && open().is_some()).then_some(position);
        let _ = self.head.position.fetch_update(Relaxed, Relaxed, move_back);
        // Pairs with the fence of a consumer that is about to stop looking here.
        fence(SeqCst);
        if self.tail().seal().is_none() && !is_abandoned(position) {
            return None;
        }
        loop {
            if let Some(popped) = self.finish(open()?) {
                return Some(popped);
            }
        }
    }

    /// Lets the next `pops` prefetch, and returns how many tasks are known to wait.
    pub(super) fn refresh(&self, pops: u64) -> u64 {
        self.head.refresh(pops, || self.tail_position())
    }

    pub(super) fn mark_tombstone(&self, position: u64) {
        self.slots.at(position).mark_tombstone(position);
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        while let Ok(front) = self.first(0) {
            drop(self.take(front).map(Popped::into_task));
        }
    }
}

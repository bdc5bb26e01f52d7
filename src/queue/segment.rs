//! A ring of a fixed size, in which no thread ever waits for another.
//!
//! A producer first moves its task into a free cell, and then puts it in the queue with one CAS on
//! the first unwritten entry. A consumer takes the entry at the head with one CAS, and then moves
//! the task out. A thread that stops half way holds one cell, and the others use the rest.
//!
//! A producer never needs to read the head. Each entry that is still in the queue holds a cell, and
//! the producer holds one more. There are as many cells as entries, so less than a lap of entries
//! is in the queue, and the entry that the producer replaces, a lap behind the tail, has been
//! taken.

#![allow(unsafe_code)]

use std::cmp::Ordering::{Equal, Greater, Less};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::entry::{Entry, Seal};
use super::slot::Slot;
use crate::cpu::prefetch_for_write;
use crate::sync::{AtomicU64, Counter};
use crate::task::{Offer, RawTask};

/// Positions start just short of their wrap-around, so that every test crosses it.
const FIRST_POSITION: u64 = u64::MAX - 1;

/// How many slots ahead a thread prefetches, so that it does not wait for another core's cache.
const PREFETCH_DISTANCE: u64 = 32;

/// How many tasks a busy consumer pops between two calls of `refresh_cached_tail`.
pub(crate) const TAIL_REFRESH_INTERVAL: u32 = 256;

/// A refresh is skipped if the cached tail is this far ahead of the head, since the next refresh
/// will come before those tasks run out. Each refresh takes the tail's cache line from the
/// producer.
const ENOUGH_KNOWN_TASKS: i64 = TAIL_REFRESH_INTERVAL as i64 + 2 * PREFETCH_DISTANCE as i64;

/// Why a push failed.
pub(super) enum Blocked {
    /// Every cell is in use.
    Full,
    Sealed(Seal),
}

/// What a consumer finds at the head.
pub(super) enum Head {
    Task(Front),
    /// There is no task. If the segment is sealed, there never will be one.
    End(Option<Seal>),
}

/// An entry that was seen at the head.
#[derive(Clone, Copy)]
pub(super) struct Front {
    position: u64,
    entry: Entry,
}

impl Front {
    pub(super) fn is_tombstone(&self) -> bool {
        self.entry.is_tombstone()
    }

    #[inline]
    pub(super) fn next_position(&self) -> u64 {
        self.position.wrapping_add(1)
    }

    /// How many entries of the segment came before this one.
    #[inline]
    pub(super) fn ordinal(&self) -> u64 {
        self.position.wrapping_sub(FIRST_POSITION)
    }
}

/// The cell of an entry that has left the queue, with the task still inside. Unlike the task, it is
/// small enough to be returned in a register.
#[must_use = "the task leaks, and its cell stays in use"]
pub(crate) struct Popped<'ring>(&'ring Slot);

impl Popped<'_> {
    /// Moves the task out, and frees the cell.
    #[inline]
    pub(crate) fn into_task(self) -> RawTask {
        // SAFETY: only we moved the head past the entry, which passes its cell to us. We acquired
        // the entry, so the cell's `fill` came before.
        unsafe { self.0.empty() }
    }
}

/// The free slot in which a segment's only producer will put its next task.
pub(super) struct Tail<'ring> {
    segment: &'ring Segment,
    slot: &'ring Slot,
    position: u64,
}

impl Tail<'_> {
    /// Like a push, without a CAS. Returns the position.
    ///
    /// # Safety
    ///
    /// Since `free_tail`, nobody else may have pushed to the segment, which must not be sealed.
    #[inline(always)]
    pub(super) unsafe fn fill_exclusive(self, task: RawTask) -> u64 {
        let Self { segment, slot, position } = self;
        // A mask of 0 keeps the position's low bits as the cell number, which names this slot's own
        // cell.
        let entry = Entry::new(position, 0, 0);
        // SAFETY: `free_tail` saw the cell free, and the caller is the only producer.
        unsafe { slot.fill_exclusive(task) };
        // Release: pairs with `Segment::entry`.
        slot.entry.store(entry.0, Release);
        segment.note_push(position, position);
        position
    }
}

/// What consumers write.
struct ConsumerState {
    head: AtomicU64,
    /// The tail as of the last `refresh_cached_tail`. Producers have finished with the slots before
    /// it, so consumers can prefetch those without slowing them.
    cached_tail: Counter,
}

/// What producers write.
struct ProducerHints {
    /// Where the search for the tail starts. Every position before this one is written. It may lag,
    /// and a slow producer may even move it back.
    tail: AtomicU64,
    /// Where `fill_any` starts to search: the cell after the last one that it found.
    next_free: Counter,
}

pub(super) struct Segment {
    front: CachePadded<ConsumerState>,
    hints: CachePadded<ProducerHints>,
    slots: Box<[Slot]>,
}

impl Segment {
    /// `len` must be a power of two.
    pub(super) fn new(len: usize) -> Self {
        assert!(len.is_power_of_two());
        let mask = len as u64 - 1;
        let slots = (0..len as u64).map(|index| {
            // Each slot starts with an entry from the lap before its first use, so it reads as
            // unwritten.
            let first_use = FIRST_POSITION.wrapping_add(index.wrapping_sub(FIRST_POSITION) & mask);
            Slot::new(Entry::new(first_use.wrapping_sub(len as u64), 0, mask))
        });
        let hints =
            ProducerHints { tail: AtomicU64::new(FIRST_POSITION), next_free: Counter::new(0) };
        Self {
            front: ConsumerState {
                head: AtomicU64::new(FIRST_POSITION),
                cached_tail: Counter::new(FIRST_POSITION),
            }
            .into(),
            hints: hints.into(),
            slots: slots.collect(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    fn mask(&self) -> u64 {
        self.slots.len() as u64 - 1
    }

    #[inline]
    fn slot(&self, position: u64) -> &Slot {
        // SAFETY: the length is a power of two, so the mask keeps the index below it.
        unsafe { self.slots.get_unchecked((position & self.mask()) as usize) }
    }

    #[inline]
    fn entry(&self, position: u64) -> Entry {
        // Acquire: pairs with `append` and `fill_exclusive`, for the task in the cell and for every
        // earlier entry.
        Entry(self.slot(position).entry.load(Acquire))
    }

    /// Finds the first unwritten position from `position` on, and the old entry in its slot.
    #[inline]
    fn find_tail(&self, mut position: u64) -> (u64, Entry) {
        loop {
            let entry = self.entry(position);
            match u64::try_from(entry.lead_over(position, self.mask())) {
                Ok(lead) => position = position.wrapping_add(lead + 1),
                Err(_) => return (position, entry),
            }
        }
    }

    /// The first unwritten position, and the old entry in its slot.
    #[inline]
    fn tail(&self) -> (u64, Entry) {
        // Acquire: pairs with `note_push`, for every earlier entry.
        self.find_tail(self.hints.tail.load(Acquire))
    }

    /// Replaces the old entry at the tail with `new(position, old)`, and tries again further on if
    /// another producer was first. Returns the position written, or the seal that prevented it.
    #[inline]
    fn append(
        &self,
        (mut position, mut old): (u64, Entry),
        new: impl Fn(u64, Entry) -> Entry,
    ) -> Result<u64, Seal> {
        loop {
            if let Some(seal) = old.seal() {
                return Err(seal);
            }
            let word = &self.slot(position).entry;
            // Release: pairs with `entry`.
            if word.compare_exchange(old.0, new(position, old).0, Release, Relaxed).is_ok() {
                return Ok(position);
            }
            (position, old) = self.find_tail(position);
        }
    }

    /// Puts the task in the queue, and returns its position. On failure the task stays in the
    /// offer.
    #[inline]
    pub(super) fn push(&self, task: &mut Offer) -> Result<u64, Blocked> {
        let tail @ (guess, _) = self.tail();
        let cell = if self.slot(guess).fill(task) { guess } else { self.fill_any(task)? };
        let cell_number = (cell & self.mask()) as usize;
        match self.append(tail, |position, _| Entry::new(position, cell_number, self.mask())) {
            Ok(position) => {
                self.note_push(position, cell);
                Ok(position)
            }
            Err(seal) => {
                // SAFETY: we filled the cell, and no entry names it, so we still own it.
                task.put_back(unsafe { self.slot(cell).empty() });
                Err(Blocked::Sealed(seal))
            }
        }
    }

    /// The slot at the tail, if its cell is free. This is only for a segment that gets all its
    /// tasks from `fill_exclusive`. Each entry then names its own slot's cell, so a free cell means
    /// that the old entry in that slot has left the queue.
    #[inline(always)]
    pub(super) fn free_tail(&self) -> Option<Tail<'_>> {
        let position = self.hints.tail.load(Relaxed);
        let slot = self.slot(position);
        slot.is_free().then_some(Tail { segment: self, slot, position })
    }

    /// Whether the queue has as many entries as the segment has slots.
    pub(super) fn holds_a_full_lap(&self) -> bool {
        self.hints.tail.load(Relaxed).wrapping_sub(self.front.head.load(Relaxed)) > self.mask()
    }

    /// Moves the tail hint past `position`, and prefetches a slot for a later push.
    #[inline]
    fn note_push(&self, position: u64, cell: u64) {
        prefetch_for_write(self.slot(cell.wrapping_add(PREFETCH_DISTANCE)));
        // Release: pairs with `tail`.
        self.hints.tail.store(position.wrapping_add(1), Release);
    }

    /// The `ordinal` that the next entry will have.
    #[inline]
    pub(super) fn tail_ordinal(&self) -> u64 {
        self.tail().0.wrapping_sub(FIRST_POSITION)
    }

    /// Moves the task into any free cell, and returns that cell's index before masking. This is the
    /// slow path, for when the cell at the tail is in use.
    #[inline(never)]
    fn fill_any(&self, task: &mut Offer) -> Result<u64, Blocked> {
        let first = self.hints.next_free.load(Relaxed);
        let mut cells = (0..=self.mask()).map(|offset| first.wrapping_add(offset));
        let cell = cells.find(|&cell| self.slot(cell).fill(task)).ok_or(Blocked::Full)?;
        self.hints.next_free.store(cell.wrapping_add(1), Relaxed);
        Ok(cell)
    }

    /// Ends the segment after its last task. Returns the seal in force: `seal`, unless the segment
    /// already had one.
    pub(super) fn seal(&self, seal: Seal) -> Seal {
        self.append(self.tail(), |_, old| old.with_seal(seal)).err().unwrap_or(seal)
    }

    #[inline]
    pub(super) fn head(&self) -> Head {
        loop {
            let position = self.front.head.load(Relaxed);
            let entry = self.entry(position);
            match entry.compare_to(position, self.mask()) {
                Equal => return Head::Task(Front { position, entry }),
                Less => return Head::End(entry.seal()),
                // A later lap has replaced the entry, so our copy of the head is out of date.
                Greater => {}
            }
        }
    }

    /// The entry at the head, if the head is at `position` and has a task. It is faster than
    /// `head`, because the processor can load the head and the entry at the same time.
    #[inline(always)]
    pub(super) fn head_at(&self, position: u64) -> Option<Front> {
        let entry = self.entry(position);
        let is_head = self.front.head.load(Relaxed) == position;
        (is_head && entry.compare_to(position, self.mask()).is_eq())
            .then_some(Front { position, entry })
    }

    /// Takes an entry that `head` of this segment has seen, unless another thread has taken it.
    #[inline]
    pub(super) fn take(&self, Front { position, entry }: Front) -> Option<Popped<'_>> {
        let next = position.wrapping_add(1);
        self.front.head.compare_exchange(position, next, Relaxed, Relaxed).ok()?;
        let ahead = position.wrapping_add(PREFETCH_DISTANCE);
        if self.front.cached_tail.load(Relaxed).wrapping_sub(ahead) as i64 > 0 {
            prefetch_for_write(self.slot(ahead));
        }
        Some(Popped(self.slot(entry.cell(self.mask()) as u64)))
    }

    /// Lets pops prefetch as far as the tail is now.
    pub(super) fn refresh_cached_tail(&self) {
        let ConsumerState { head, cached_tail } = &*self.front;
        if (cached_tail.load(Relaxed).wrapping_sub(head.load(Relaxed)) as i64) < ENOUGH_KNOWN_TASKS
        {
            cached_tail.store(self.hints.tail.load(Relaxed), Relaxed);
        }
    }

    /// Marks the entry at `position` as a tombstone, unless a later lap has replaced it.
    pub(super) fn mark_tombstone(&self, position: u64) {
        let mark = |word| {
            let entry = Entry(word);
            entry.compare_to(position, self.mask()).is_eq().then(|| entry.with_tombstone().0)
        };
        // Release: pairs with `entry`, so that whoever pops the tombstone finds its task claimed.
        let _ = self.slot(position).entry.fetch_update(Release, Relaxed, mark);
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        while let Head::Task(front) = self.head() {
            drop(self.take(front).map(Popped::into_task));
        }
    }
}

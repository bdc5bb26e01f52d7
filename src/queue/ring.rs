//! A queue that grows: a chain of segments, each twice the size of the one before.
//!
//! Tasks never move, and a drained segment stays until the ring is dropped, so no thread can be
//! left holding a freed one. The older segments together are smaller than the newest.

#![allow(unsafe_code)]

use std::iter::{self, successors};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::entry::Seal;
use super::segment::{Blocked, Front, Head, Popped, Segment, Tail};
use crate::once_box::OnceBox;
use crate::sync::{AtomicPtr, Counter, fence, thread};
use crate::task::{Location, Offer, RawTask};
use crate::wait::Backoff;

/// Why a pop found nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoTask {
    Empty,
    /// The queue is empty and closed, so no task will ever come.
    Closed,
}

/// One segment in the chain.
struct Link {
    segment: Segment,
    /// How many links come before this one.
    number: u32,
    /// Set before the segment is sealed as grown.
    next: OnceBox<Link>,
    /// How many threads have called `grow`.
    growers: Counter,
}

impl Link {
    fn new(len: usize, number: u32) -> Self {
        Self { segment: Segment::new(len), number, next: OnceBox::new(), growers: Counter::new(0) }
    }

    /// Numbers the segment's entry with this `ordinal` so that the numbers rise along the whole
    /// ring. An ordinal would take centuries to outgrow its 58 bits.
    #[inline]
    fn sequence_number(&self, ordinal: u64) -> u64 {
        u64::from(self.number) << 58 | ordinal
    }

    #[inline]
    fn location(&self, level: u8, is_single_producer: bool, position: u64) -> Location {
        Location::Lane { level, is_single_producer, segment: self.number, position }
    }

    /// Adds the next segment and seals this one. Returns the seal in force, which is `Closed` if a
    /// close came first.
    #[cold]
    fn grow(&self) -> Seal {
        if self.growers.fetch_add(1, Relaxed) > 0 {
            // Another thread is allocating already. Waiting for it avoids a duplicate segment, and
            // the bound keeps us lock-free.
            let max_yields = self.segment.len() / 8;
            (0..max_yields)
                .take_while(|_| self.next.get().is_none())
                .for_each(|_| thread::yield_now());
        }
        self.next.get_or_init(|| Self::new(2 * self.segment.len(), self.number + 1));
        self.segment.seal(Seal::Grown)
    }
}

/// A task that was seen at the head of the queue. Another consumer may still take it.
#[derive(Clone, Copy)]
pub(super) struct First<'ring> {
    link: &'ring Link,
    front: Front,
}

impl<'ring> First<'ring> {
    #[inline]
    pub(super) fn sequence_number(self) -> u64 {
        self.link.sequence_number(self.front.ordinal())
    }

    /// Where the head will be once this task is taken.
    #[inline]
    pub(super) fn head_hint(self) -> HeadHint<'ring> {
        HeadHint { link: self.link, position: self.front.next_position() }
    }

    /// Takes the task, unless another thread has taken it.
    #[inline]
    pub(super) fn take(self) -> Option<Popped<'ring>> {
        self.link.segment.take(self.front)
    }

    /// Takes what `look` finds, and looks again whenever another thread was quicker.
    #[inline(always)]
    pub(super) fn take_with_retry(
        mut look: impl FnMut() -> Result<Self, NoTask>,
    ) -> Result<Popped<'ring>, NoTask> {
        let mut backoff = Backoff::starting_at(4);
        loop {
            match look()?.take() {
                Some(popped) => return Ok(popped),
                None => backoff = backoff.pause(),
            }
        }
    }
}

/// Where a consumer expects its next task. Starting there avoids a chain of dependent loads, which
/// is half the cost of a pop.
#[derive(Clone, Copy)]
pub(crate) struct HeadHint<'ring> {
    link: &'ring Link,
    position: u64,
}

impl<'ring> HeadHint<'ring> {
    /// The task at the head, if the hint is right.
    #[inline(always)]
    pub(super) fn first(self) -> Option<First<'ring>> {
        Some(First { link: self.link, front: self.link.segment.head_at(self.position)? })
    }
}

/// The sole right to a ring's next slot. Filling it takes no read-modify-write, and so does not act
/// as a fence.
pub(crate) struct ReservedSlot<'ring> {
    link: &'ring Link,
    tail: Tail<'ring>,
    level: u8,
}

impl ReservedSlot<'_> {
    /// Puts the task in the queue, and returns where it waits.
    #[inline(always)]
    pub(crate) fn fill(self, task: RawTask) -> Location {
        // SAFETY: the caller of `Ring::reserve_slot` is the only producer. The segment is not
        // sealed: the ring is never closed, and that producer moves on from any segment it seals.
        self.link.location(self.level, true, unsafe { self.tail.fill_exclusive(task) })
    }
}

/// Names the link at which producers, or consumers, start. It only moves forward.
struct Cursor(AtomicPtr<Link>);

/// A first-in, first-out queue for any number of producers and consumers.
pub(crate) struct Ring {
    front: Cursor,
    back: Cursor,
    /// Owns the chain. Unlike a `Box`, it can be moved while the cursors point into it.
    first: OnceBox<Link>,
}

impl Ring {
    /// A ring that holds at least `tasks` before it first grows.
    pub(crate) fn with_room_for(tasks: usize) -> Self {
        let first = OnceBox::new();
        let len = tasks.next_power_of_two().max(2);
        let link = ptr::from_ref(first.get_or_init(|| Link::new(len, 0))).cast_mut();
        Self { front: Cursor(AtomicPtr::new(link)), back: Cursor(AtomicPtr::new(link)), first }
    }

    #[inline]
    fn link(&self, cursor: &Cursor) -> &Link {
        // Acquire: pairs with the CAS in `advance`.
        let link = cursor.0.load(Acquire);
        // SAFETY: both cursors point into the chain, which lives as long as `self`.
        unsafe { &*link }
    }

    /// Moves `cursor` past a link that is sealed as grown, and returns the next link.
    #[cold]
    fn advance<'ring>(&'ring self, cursor: &Cursor, link: &'ring Link) -> &'ring Link {
        let next = link.next.get().expect("a segment is linked before it is sealed as grown");
        let (old, new) = (ptr::from_ref(link).cast_mut(), ptr::from_ref(next).cast_mut());
        // Release: pairs with `link`.
        let _ = cursor.0.compare_exchange(old, new, Release, Relaxed);
        next
    }

    /// Adds the task, and records its location, which includes `level`, in the offer. Returns
    /// false, and leaves the task in the offer, if the ring is closed.
    #[inline]
    pub(crate) fn push(&self, task: &mut Offer, level: u8) -> bool {
        let mut link = self.link(&self.back);
        loop {
            let seal = match link.segment.push(task) {
                Ok(position) => {
                    task.location = Some(link.location(level, false, position));
                    return true;
                }
                Err(Blocked::Full) => link.grow(),
                Err(Blocked::Sealed(seal)) => seal,
            };
            if seal == Seal::Closed {
                return false;
            }
            link = self.advance(&self.back, link);
        }
    }

    /// Reserves the next slot, and grows the ring if it is full. Returns `None` if the next cell is
    /// in use and the ring does not grow: see `grow_exclusive`.
    ///
    /// # Safety
    ///
    /// This ring must never get a `push` or a `close`. Any other call of this method must happen
    /// before this one, or after the reserved slot has been filled or dropped.
    #[inline(always)]
    pub(super) unsafe fn reserve_slot(
        &self,
        level: u8,
        largest: usize,
    ) -> Option<ReservedSlot<'_>> {
        let link = self.link(&self.back);
        match link.segment.free_tail() {
            Some(tail) => Some(ReservedSlot { link, tail, level }),
            None => {
                let link = self.grow_exclusive(link, largest)?;
                Some(ReservedSlot { link, tail: link.segment.free_tail()?, level })
            }
        }
    }

    /// Grows the ring for its only producer, and returns the new link. Returns `None` if the
    /// segment already has `largest` slots, or is not full.
    #[cold]
    fn grow_exclusive<'ring>(
        &'ring self,
        link: &'ring Link,
        largest: usize,
    ) -> Option<&'ring Link> {
        // A cell that a slow consumer still holds is no reason to grow.
        (link.segment.len() < largest && link.segment.holds_a_full_lap())
            .then(|| link.grow())
            .map(|_| self.advance(&self.back, link))
    }

    /// Refuses all further pushes. The tasks in the ring can still be popped. Ends with a fence.
    pub(crate) fn close(&self) {
        let mut link = self.link(&self.back);
        while link.segment.seal(Seal::Closed) == Seal::Grown {
            link = self.advance(&self.back, link);
        }
        // Pairs with the fence of a consumer that goes to sleep.
        fence(SeqCst);
    }

    /// Finds the task at the head without taking it.
    #[inline(always)]
    pub(super) fn first(&self) -> Result<First<'_>, NoTask> {
        let mut link = self.link(&self.front);
        loop {
            match link.segment.head() {
                Head::Task(front) => return Ok(First { link, front }),
                Head::End(Some(Seal::Grown)) => link = self.advance(&self.front, link),
                Head::End(Some(Seal::Closed)) => return Err(NoTask::Closed),
                Head::End(None) => return Err(NoTask::Empty),
            }
        }
    }

    #[inline]
    pub(crate) fn pop(&self) -> Result<Popped<'_>, NoTask> {
        First::take_with_retry(|| self.first())
    }

    /// Pops the first entry only if it is a tombstone.
    pub(crate) fn pop_tombstone(&self) -> Option<RawTask> {
        let first_tombstone = || self.first().ok().filter(|first| first.front.is_tombstone());
        iter::from_fn(first_tombstone).find_map(First::take).map(Popped::into_task)
    }

    /// Above the `sequence_number` of every task so far, and no higher than that of the next.
    #[inline]
    pub(super) fn tail_sequence_number(&self) -> u64 {
        let link = self.link(&self.back);
        link.sequence_number(link.segment.tail_ordinal())
    }

    /// Lets pops prefetch the tasks that are queued now, at the cost of one cache miss.
    pub(crate) fn refresh_cached_tail(&self) {
        self.link(&self.front).segment.refresh_cached_tail();
    }

    /// What a pop would find, without taking anything. It may report a task when there is none, if
    /// it finds the end of a segment that has grown.
    #[inline]
    pub(crate) fn look(&self) -> Result<(), NoTask> {
        match self.link(&self.front).segment.head() {
            Head::Task(_) | Head::End(Some(Seal::Grown)) => Ok(()),
            Head::End(Some(Seal::Closed)) => Err(NoTask::Closed),
            Head::End(None) => Err(NoTask::Empty),
        }
    }

    /// Marks the entry at `location` as a tombstone, which lets `pop_tombstone` take it.
    pub(crate) fn mark_tombstone(&self, location: Location) {
        let Location::Lane { segment, position, .. } = location else { return };
        let mut links = successors(self.first.get(), |link| link.next.get());
        if let Some(link) = links.nth(segment as usize) {
            link.segment.mark_tombstone(position);
        }
        // Pairs with itself: if two threads mark neighbouring entries and then pop tombstones, at
        // least one of them sees both marks.
        fence(SeqCst);
    }
}

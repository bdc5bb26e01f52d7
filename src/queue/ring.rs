//! A queue that grows: a chain of segments, each twice the size of the one before.
//!
//! Tasks never move, and a drained segment stays until the ring is dropped, so no thread can be
//! left holding a freed one. All of them together are smaller than the newest.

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
    /// Empty for good.
    Closed,
}

struct Link {
    segment: Segment,
    number: u32,
    /// Set before the segment is sealed as grown.
    next: OnceBox<Link>,
    growers: Counter,
}

impl Link {
    fn new(len: usize, number: u32) -> Self {
        Self { segment: Segment::new(len), number, next: OnceBox::new(), growers: Counter::new(0) }
    }

    /// A number that rises along the whole ring. A rank would take centuries to fill its bits.
    #[inline]
    fn milestone(&self, rank: u64) -> u64 {
        u64::from(self.number) << 58 | rank
    }

    #[inline]
    fn location(&self, level: u8, is_express: bool, position: u64) -> Location {
        Location::Lane { level, is_express, segment: self.number, position }
    }

    /// Adds the next segment and seals this one. Returns the seal that holds.
    #[cold]
    fn grow(&self) -> Seal {
        if self.growers.fetch_add(1, Relaxed) > 0 {
            // Someone is allocating already. Waiting a bounded while spares the memory for a twin.
            let patience = self.segment.len() / 8;
            (0..patience)
                .take_while(|_| self.next.get().is_none())
                .for_each(|_| thread::yield_now());
        }
        self.next.get_or_init(|| Self::new(2 * self.segment.len(), self.number + 1));
        self.segment.seal(Seal::Grown)
    }
}

/// The task that was seen first in line.
#[derive(Clone, Copy)]
pub(super) struct First<'ring> {
    link: &'ring Link,
    front: Front,
}

impl<'ring> First<'ring> {
    #[inline]
    pub(super) fn milestone(self) -> u64 {
        self.link.milestone(self.front.rank())
    }

    #[inline]
    pub(super) fn bookmark(self) -> HeadHint<'ring> {
        HeadHint { link: self.link, position: self.front.next_position() }
    }

    /// Fails if another thread has taken it.
    #[inline]
    pub(super) fn take(self) -> Option<Popped<'ring>> {
        self.link.segment.take(self.front)
    }

    /// Takes what `look` finds, and looks again whenever another thread was quicker.
    #[inline(always)]
    pub(super) fn race(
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

/// Where a consumer expects its next task. It spares a chain of loads, which is half of a pop.
#[derive(Clone, Copy)]
pub(crate) struct HeadHint<'ring> {
    link: &'ring Link,
    position: u64,
}

impl<'ring> HeadHint<'ring> {
    #[inline(always)]
    pub(super) fn first(self) -> Option<First<'ring>> {
        Some(First { link: self.link, front: self.link.segment.head_at(self.position)? })
    }
}

/// The sole right to a ring's next slot. To fill it takes no read-modify-write, and is no fence.
pub(crate) struct ReservedSlot<'ring> {
    link: &'ring Link,
    tail: Tail<'ring>,
    level: u8,
}

impl ReservedSlot<'_> {
    #[inline(always)]
    pub(crate) fn fill(self, task: RawTask) -> Location {
        // SAFETY: the caller of `Ring::vacancy` is alone, and leaves any segment that it seals.
        self.link.location(self.level, true, unsafe { self.tail.fill_alone(task) })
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

    /// Moves on from a link that is sealed as grown.
    #[cold]
    fn advance<'ring>(&'ring self, cursor: &Cursor, link: &'ring Link) -> &'ring Link {
        let next = link.next.get().expect("a segment is linked before it is sealed as grown");
        let (old, new) = (ptr::from_ref(link).cast_mut(), ptr::from_ref(next).cast_mut());
        // Release: pairs with `link`.
        let _ = cursor.0.compare_exchange(old, new, Release, Relaxed);
        next
    }

    /// Leaves the task, and returns false, if the ring is closed. `level` goes into its location.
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

    /// Room for a task, unless the next cell is in use and the segment has `largest` slots.
    ///
    /// # Safety
    ///
    /// The ring must get no `push` and no `close`. From this call to the end of the vacancy, any
    /// other call must happen before or after.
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
                let link = self.grow_alone(link, largest)?;
                Some(ReservedSlot { link, tail: link.segment.free_tail()?, level })
            }
        }
    }

    #[cold]
    fn grow_alone<'ring>(&'ring self, link: &'ring Link, largest: usize) -> Option<&'ring Link> {
        // A cell that a slow consumer still holds is no reason to grow.
        (link.segment.len() < largest && link.segment.is_a_lap_long())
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
        First::race(|| self.first())
    }

    /// Pops the first task only if its entry is marked dead.
    pub(crate) fn pop_tombstone(&self) -> Option<RawTask> {
        let first_dead = || self.first().ok().filter(|first| first.front.is_dead());
        iter::from_fn(first_dead).find_map(First::take).map(Popped::into_task)
    }

    /// Above the `milestone` of every task so far, and no higher than that of the next.
    #[inline]
    pub(super) fn tail_milestone(&self) -> u64 {
        let link = self.link(&self.back);
        link.milestone(link.segment.tail_rank())
    }

    /// Speeds up the pops of the present backlog, at the cost of a cache miss.
    pub(crate) fn refresh_cached_tail(&self) {
        self.link(&self.front).segment.refresh_cached_tail();
    }

    /// What a pop would find, except that it may be wrong about there being a task.
    #[inline]
    pub(crate) fn look(&self) -> Result<(), NoTask> {
        match self.link(&self.front).segment.head() {
            Head::Task(_) | Head::End(Some(Seal::Grown)) => Ok(()),
            Head::End(Some(Seal::Closed)) => Err(NoTask::Closed),
            Head::End(None) => Err(NoTask::Empty),
        }
    }

    /// Lets `pop_tombstone` take the entry at `location`.
    pub(crate) fn mark_tombstone(&self, location: Location) {
        let Location::Lane { segment, position, .. } = location else { return };
        let mut links = successors(self.first.get(), |link| link.next.get());
        if let Some(link) = links.nth(segment as usize) {
            link.segment.mark_tombstone(position);
        }
        // Of two threads that mark neighbours and then pop dead entries, one sees both marks.
        fence(SeqCst);
    }
}

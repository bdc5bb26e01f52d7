//! A ring that grows, for any number of producers and consumers: a chain of segments, each twice
//! the size of the one before. Tasks never move.

use std::sync::atomic::Ordering::SeqCst;

use super::chain::{Chain, End, Link};
use super::segment::{Blocked, Front, Seal, Segment};
use super::slot::Popped;
use super::slots::Touch;
use crate::sync::fence;
use crate::task::Offer;
use crate::wait::Backoff;

/// Why a pop found nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoTask {
    Empty,
    /// The queue is empty and closed, so no task will ever come.
    Closed,
}

/// Why a push failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Refused {
    /// The ring is full, and may not grow.
    Full,
    Closed,
}

/// A task that was seen at the head. Another consumer may still take it.
#[derive(Clone, Copy)]
pub(super) struct First<'ring> {
    link: &'ring Link<Segment>,
    front: Front,
}

impl<'ring> First<'ring> {
    #[inline]
    pub(super) fn sequence_number(self) -> u64 {
        self.link.sequence_number(self.front.position)
    }

    pub(super) fn is_tombstone(self) -> bool {
        self.front.is_tombstone()
    }

    /// Takes the task, unless another thread has taken it.
    #[inline]
    pub(super) fn take(self) -> Option<Popped<'ring>> {
        self.link.segment.take(self.front)
    }
}

/// A first-in, first-out queue. A method without a comment does what that of `Segment` does.
pub(crate) struct Ring {
    chain: Chain<Segment>,
    /// The length at which it stops growing.
    largest: usize,
}

impl Ring {
    /// A ring that holds at least `tasks` before it first grows, and grows without a limit.
    pub(crate) fn with_room_for(tasks: usize) -> Self {
        Self::new(tasks.next_power_of_two().max(2), usize::MAX, Touch::Now)
    }

    pub(super) fn new(len: usize, largest: usize, touch: Touch) -> Self {
        Self { chain: Chain::new(Segment::new(len, touch)), largest }
    }

    pub(super) fn largest(&self) -> usize {
        self.largest
    }

    /// Adds the task. Returns false, and leaves the task in the offer, if the ring is closed.
    #[inline]
    pub(crate) fn push(&self, task: &mut Offer) -> bool {
        self.try_push(task).is_ok()
    }

    /// Adds the task, and returns its sequence number.
    #[inline]
    pub(super) fn try_push(&self, task: &mut Offer) -> Result<u64, Refused> {
        let mut link = self.chain.link(End::Back);
        loop {
            let seal = match link.segment.push(task) {
                Ok(position) => return Ok(link.sequence_number(position)),
                Err(Blocked::Full) => self.grow(link).ok_or(Refused::Full)?,
                Err(Blocked::Sealed(seal)) => seal,
            };
            if seal == Seal::Closed {
                return Err(Refused::Closed);
            }
            link = self.chain.advance(End::Back, link);
        }
    }

    /// Adds the next segment and seals this one, unless the ring has its largest size. Returns the
    /// seal in force, which is `Closed` if a close came first.
    #[cold]
    fn grow(&self, link: &Link<Segment>) -> Option<Seal> {
        let len = Some(link.segment.len()).filter(|&len| len < self.largest)?;
        link.extend(|| Segment::new(2 * len, Touch::IfSmall));
        link.segment.seal_if(Seal::Grown, |_| true)
    }

    /// Refuses all further pushes. The tasks in the ring can still be popped. Ends with a fence.
    pub(crate) fn close(&self) {
        let mut link = self.chain.link(End::Back);
        while link.segment.seal_if(Seal::Closed, |_| true) == Some(Seal::Grown) {
            link = self.chain.advance(End::Back, link);
        }
        // Pairs with the fence of a consumer that goes to sleep.
        fence(SeqCst);
    }

    /// Closes the ring if no push has begun since this was its `tail_sequence_number`. Returns
    /// whether it is closed.
    pub(super) fn close_at(&self, sequence_number: u64) -> bool {
        let link = self.chain.link(End::Back);
        let is_unchanged = |tail| link.sequence_number(tail) == sequence_number;
        link.segment.seal_if(Seal::Closed, is_unchanged) == Some(Seal::Closed)
    }

    #[inline(always)]
    pub(super) fn first(&self) -> Result<First<'_>, NoTask> {
        self.first_skipping(0)
    }

    /// Like `first`, but it skips every unfinished push before this sequence number.
    #[inline(always)]
    pub(super) fn first_skipping(&self, skip_before: u64) -> Result<First<'_>, NoTask> {
        let mut link = self.chain.link(End::Front);
        loop {
            match link.segment.first(link.position_of(skip_before)) {
                Ok(front) => return Ok(First { link, front }),
                Err(Some(Seal::Grown)) => link = self.chain.advance(End::Front, link),
                Err(Some(Seal::Closed)) => return Err(NoTask::Closed),
                Err(None) => return Err(NoTask::Empty),
            }
        }
    }

    pub(crate) fn has_task(&self) -> bool {
        self.first().is_ok()
    }

    #[inline]
    pub(crate) fn pop(&self) -> Result<Popped<'_>, NoTask> {
        let mut backoff = Backoff::starting_at(4);
        loop {
            match self.first()?.take() {
                Some(popped) => return Ok(popped),
                None => backoff = backoff.pause(),
            }
        }
    }

    /// `is_abandoned` takes a sequence number.
    #[inline]
    pub(super) fn draw_and_take(
        &self,
        is_next: impl FnOnce() -> bool,
        is_abandoned: impl FnOnce(u64) -> bool,
    ) -> Option<Popped<'_>> {
        let link = self.chain.link(End::Front);
        link.segment.draw_and_take(is_next, |position| is_abandoned(link.sequence_number(position)))
    }

    pub(super) fn take_at(&self, sequence_number: u64) -> Option<Popped<'_>> {
        let (segment, position) = self.chain.find(sequence_number)?;
        segment.take_at(position)
    }

    /// Above the sequence number of every task so far, and no higher than that of the next.
    #[inline]
    pub(super) fn tail_sequence_number(&self) -> u64 {
        let link = self.chain.link(End::Back);
        link.sequence_number(link.segment.tail_position())
    }

    /// How far the tail is ahead of the head. It is negative while consumers wait at drawn
    /// positions, and huge while the two are in different segments.
    pub(super) fn backlog(&self) -> i64 {
        let link = self.chain.link(End::Front);
        let head = link.sequence_number(link.segment.head());
        self.tail_sequence_number().wrapping_sub(head) as i64
    }

    pub(super) fn len(&self) -> u64 {
        let len = |segment: &Segment| segment.tail_position().saturating_sub(segment.head());
        self.chain.undrained().map(len).sum()
    }

    pub(crate) fn refresh(&self, pops: u64) -> u64 {
        self.chain.link(End::Front).segment.refresh(pops)
    }

    pub(super) fn mark_tombstone(&self, sequence_number: u64) {
        if let Some((segment, position)) = self.chain.find(sequence_number) {
            segment.mark_tombstone(position);
        }
    }
}

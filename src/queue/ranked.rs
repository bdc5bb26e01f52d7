//! The pool's queue: one lane, and ahead of it those of higher priorities, or tasks with keys.

#![allow(unsafe_code)]

use std::iter;

use super::keyed::Keyed;
use super::lane::Lane;
use super::ring::{HeadHint, NoTask, ReservedSlot};
use super::segment::Popped;
use crate::task::{Location, Offer, RawTask};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Fifo,
    Levels(usize),
    Keys,
}

/// A task that has left the queue, in a form that is cheap to return.
#[must_use]
pub(crate) enum Dequeued<'queue> {
    InLane(Popped<'queue>),
    Keyed(Box<RawTask>),
}

impl Dequeued<'_> {
    #[inline]
    pub(crate) fn into_task(self) -> RawTask {
        match self {
            Self::InLane(popped) => popped.into_task(),
            Self::Keyed(task) => *task,
        }
    }
}

/// What stands ahead of the base lane.
struct Ahead {
    /// Levels 1 and up.
    lanes: Vec<Lane>,
    keyed: Option<Keyed>,
}

/// Its methods are those of [`Lane`], over all lanes.
pub(crate) struct TaskQueue {
    base: Lane,
    ahead: Option<Box<Ahead>>,
}

impl TaskQueue {
    pub(crate) fn new(order: Order, room: usize) -> Self {
        let lane = || Lane::with_room_for(room);
        let ahead = match order {
            Order::Fifo => None,
            Order::Levels(count) => {
                Some(Ahead { lanes: (1..count).map(|_| lane()).collect(), keyed: None })
            }
            Order::Keys => Some(Ahead { lanes: Vec::new(), keyed: Some(Keyed::new()) }),
        };
        Self { base: lane(), ahead: ahead.map(Box::new) }
    }

    pub(crate) fn disable_fast_path(&mut self) {
        let higher = self.ahead.iter_mut().flat_map(|ahead| &mut ahead.lanes);
        higher.chain([&mut self.base]).for_each(Lane::disable_fast_path);
    }

    /// From the least urgent to the most.
    fn lanes(&self) -> impl DoubleEndedIterator<Item = &Lane> {
        iter::once(&self.base).chain(self.ahead.as_ref().map_or(&[][..], |ahead| &ahead.lanes))
    }

    #[inline]
    pub(crate) fn has_keys(&self) -> bool {
        self.keyed().is_some()
    }

    #[inline]
    fn keyed(&self) -> Option<&Keyed> {
        self.ahead.as_ref()?.keyed.as_ref()
    }

    /// The lane for a task without a key, and its level brought into range.
    #[inline(always)]
    fn lane_for(&self, level: u8) -> (&Lane, u8) {
        let higher = self.ahead.as_ref().map_or(&[][..], |ahead| &ahead.lanes);
        match level.min(higher.len() as u8) {
            0 => (&self.base, 0),
            level => (&higher[usize::from(level) - 1], level),
        }
    }

    #[inline]
    pub(crate) fn push(&self, task: &mut Offer) -> bool {
        if let Some(keyed) = self.keyed()
            && let Some(key) = task.rank.key.take()
        {
            // Any task without a key is less urgent than this one.
            task.rank.level = 1;
            return keyed.push(task, key);
        }
        let (lane, level) = self.lane_for(task.rank.level);
        task.rank.level = level;
        lane.push(task, level)
    }

    /// # Safety
    ///
    /// As [`Lane::vacancy`].
    #[inline(always)]
    pub(crate) unsafe fn reserve_slot(&self, level: u8) -> Option<ReservedSlot<'_>> {
        let (lane, level) = self.lane_for(level);
        // SAFETY: the caller's promise is passed on.
        unsafe { lane.reserve_slot(level) }
    }

    /// The base lane closes last, so that once a pop has found it closed, so are the others.
    pub(crate) fn close(&self) {
        self.keyed().inspect(|keyed| keyed.close());
        self.lanes().rev().for_each(Lane::close);
    }

    /// A consumer that keeps its `bookmark` from pop to pop is faster.
    #[inline(always)]
    pub(crate) fn pop<'q>(
        &'q self,
        bookmark: &mut Option<HeadHint<'q>>,
    ) -> Result<Dequeued<'q>, NoTask> {
        if let Some(popped) = bookmark.as_mut().and_then(|bookmark| self.base.pop_at(bookmark)) {
            return Ok(Dequeued::InLane(popped));
        }
        match &self.ahead {
            None => self.base.pop(bookmark).map(Dequeued::InLane),
            Some(ahead) => self.pop_ranked(ahead),
        }
    }

    #[inline(never)]
    fn pop_ranked<'q>(&'q self, ahead: &'q Ahead) -> Result<Dequeued<'q>, NoTask> {
        let urgent = |thorough: bool| match &ahead.keyed {
            Some(keyed) if thorough || keyed.has_tasks() => keyed.pop_first().map(Dequeued::Keyed),
            _ => ahead
                .lanes
                .iter()
                .rev()
                .find_map(|lane| lane.pop(&mut None).ok())
                .map(Dequeued::InLane),
        };
        match urgent(false).map_or_else(|| self.base.pop(&mut None).map(Dequeued::InLane), Ok) {
            // A task may have come between the look at its lane and the close.
            Err(NoTask::Closed) => urgent(true).ok_or(NoTask::Closed),
            other => other,
        }
    }

    /// Pops the oldest of the least urgent tasks, if it is no more urgent than one that was pushed
    /// at `level`.
    pub(crate) fn pop_least_urgent(&self, level: u8) -> Option<RawTask> {
        let in_lane =
            self.lanes().take(usize::from(level) + 1).find_map(|lane| lane.pop(&mut None).ok());
        let keyed = || self.keyed().filter(|_| level > 0)?.pop_least_urgent().map(Dequeued::Keyed);
        in_lane.map(Dequeued::InLane).or_else(keyed).map(Dequeued::into_task)
    }

    pub(crate) fn pop_tombstone(&self) -> Option<RawTask> {
        self.lanes().find_map(Lane::pop_tombstone).or_else(|| Some(*self.keyed()?.pop_tombstone()?))
    }

    pub(crate) fn mark_tombstone(&self, location: Location) {
        match location {
            Location::Lane { level, .. } => {
                self.lanes().nth(level.into()).map_or((), |lane| lane.mark_tombstone(location))
            }
            Location::Keyed { serial } => {
                self.keyed().map_or((), |keyed| keyed.mark_tombstone(serial))
            }
            Location::Unlisted | Location::Timer { .. } => {}
        }
    }

    pub(crate) fn refresh_cached_tail(&self) {
        self.lanes().for_each(Lane::refresh_cached_tail);
    }

    /// Whether a pop may find something other than `Empty`.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.base.look() != Err(NoTask::Empty)
            || self.ahead.as_ref().is_some_and(|ahead| {
                ahead.lanes.iter().any(|lane| lane.look().is_ok())
                    || ahead.keyed.as_ref().is_some_and(Keyed::has_tasks)
            })
    }

    pub(crate) fn compact(&self, entries: usize, mut keep: impl FnMut(RawTask) -> Option<RawTask>) {
        self.lanes()
            .filter(|lane| lane.look().is_ok())
            .for_each(|lane| lane.compact(entries, &mut keep));
    }
}

//! The pool's queue, which adds priorities to lanes.
//!
//! Every queue has a base lane, for the least urgent tasks. It may also have one more lane for each
//! higher priority level, or else a queue of tasks with keys. Consumers try those first.

#![allow(unsafe_code)]

use std::iter;

use super::keyed::Keyed;
use super::lane::Lane;
use super::ring::{HeadHint, NoTask, ReservedSlot};
use super::segment::Popped;
use crate::task::{Location, Offer, RawTask};

/// The order in which tasks leave the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Fifo,
    /// By priority, with this many levels. The highest goes first.
    Levels(usize),
    /// By a user's key. The least goes first, and tasks without a key go last.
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

/// The queues whose tasks go before those of the base lane.
struct Urgent {
    /// Levels 1 and up.
    lanes: Vec<Lane>,
    keyed: Option<Keyed>,
}

/// A method without a comment does what that of [`Lane`] does, over all lanes.
pub(crate) struct TaskQueue {
    base: Lane,
    urgent: Option<Box<Urgent>>,
}

impl TaskQueue {
    /// Each lane is allocated with `room` for that many tasks.
    pub(crate) fn new(order: Order, room: usize) -> Self {
        let lane = || Lane::with_room_for(room);
        let urgent = match order {
            Order::Fifo => None,
            Order::Levels(count) => {
                Some(Urgent { lanes: (1..count).map(|_| lane()).collect(), keyed: None })
            }
            Order::Keys => Some(Urgent { lanes: Vec::new(), keyed: Some(Keyed::new()) }),
        };
        Self { base: lane(), urgent: urgent.map(Box::new) }
    }

    pub(crate) fn disable_fast_path(&mut self) {
        let higher = self.urgent.iter_mut().flat_map(|urgent| &mut urgent.lanes);
        higher.chain([&mut self.base]).for_each(Lane::disable_fast_path);
    }

    /// From the least urgent to the most.
    fn lanes(&self) -> impl DoubleEndedIterator<Item = &Lane> {
        iter::once(&self.base).chain(self.urgent.as_ref().map_or(&[][..], |urgent| &urgent.lanes))
    }

    #[inline]
    pub(crate) fn has_keys(&self) -> bool {
        self.keyed().is_some()
    }

    #[inline]
    fn keyed(&self) -> Option<&Keyed> {
        self.urgent.as_ref()?.keyed.as_ref()
    }

    /// The lane for a task without a key, and its level brought into range.
    #[inline(always)]
    fn lane_for(&self, level: u8) -> (&Lane, u8) {
        let higher = self.urgent.as_ref().map_or(&[][..], |urgent| &urgent.lanes);
        match level.min(higher.len() as u8) {
            0 => (&self.base, 0),
            level => (&higher[usize::from(level) - 1], level),
        }
    }

    /// Adds the task by its key or level. Returns false, and leaves the task in the offer, if the
    /// queue is closed.
    #[inline]
    pub(crate) fn push(&self, task: &mut Offer) -> bool {
        if let Some(keyed) = self.keyed()
            && let Some(key) = task.rank.key.take()
        {
            return keyed.push(task, key);
        }
        let (lane, level) = self.lane_for(task.rank.level);
        lane.push(task, level)
    }

    /// # Safety
    ///
    /// As [`Lane::reserve_slot`].
    #[inline(always)]
    pub(crate) unsafe fn reserve_slot(&self, level: u8) -> Option<ReservedSlot<'_>> {
        let (lane, level) = self.lane_for(level);
        // SAFETY: the caller's promise is passed on.
        unsafe { lane.reserve_slot(level) }
    }

    /// Refuses all further pushes. The base lane closes last, so a pop that finds it closed knows
    /// that the others are closed too.
    pub(crate) fn close(&self) {
        self.keyed().inspect(|keyed| keyed.close());
        self.lanes().rev().for_each(Lane::close);
    }

    /// Takes the most urgent task. A consumer that keeps its `head_hint` from pop to pop is faster.
    #[inline(always)]
    pub(crate) fn pop<'q>(
        &'q self,
        head_hint: &mut Option<HeadHint<'q>>,
    ) -> Result<Dequeued<'q>, NoTask> {
        if let Some(popped) = head_hint.as_mut().and_then(|head_hint| self.base.pop_at(head_hint)) {
            return Ok(Dequeued::InLane(popped));
        }
        match &self.urgent {
            None => self.base.pop(head_hint).map(Dequeued::InLane),
            Some(urgent) => self.pop_ranked(urgent),
        }
    }

    #[inline(never)]
    fn pop_ranked<'q>(&'q self, urgent: &'q Urgent) -> Result<Dequeued<'q>, NoTask> {
        let pop_urgent = |must_lock: bool| match &urgent.keyed {
            Some(keyed) if must_lock || keyed.has_tasks() => keyed.pop_first().map(Dequeued::Keyed),
            _ => urgent
                .lanes
                .iter()
                .rev()
                .find_map(|lane| lane.pop(&mut None).ok())
                .map(Dequeued::InLane),
        };
        match pop_urgent(false).map_or_else(|| self.base.pop(&mut None).map(Dequeued::InLane), Ok) {
            // An urgent task may have arrived after our first look and before the close.
            Err(NoTask::Closed) => pop_urgent(true).ok_or(NoTask::Closed),
            other => other,
        }
    }

    /// How urgent this queue takes a task to be. In a keyed queue, any task with a key is more
    /// urgent than those without.
    pub(crate) fn urgency(&self, level: u8, has_key: bool) -> u8 {
        if self.has_keys() { has_key.into() } else { level }
    }

    /// Pops the oldest of the least urgent tasks, unless its `urgency` is above `level`.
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
            Location::Unlisted | Location::NoEntry | Location::Timer { .. } => {}
        }
    }

    pub(crate) fn refresh_cached_tail(&self) {
        self.lanes().for_each(Lane::refresh_cached_tail);
    }

    /// Whether a pop may find a task, or find the queue closed.
    #[inline]
    pub(crate) fn has_task_or_is_closed(&self) -> bool {
        self.base.look() != Err(NoTask::Empty)
            || self.urgent.as_ref().is_some_and(|urgent| {
                urgent.lanes.iter().any(|lane| lane.look().is_ok())
                    || urgent.keyed.as_ref().is_some_and(Keyed::has_tasks)
            })
    }

    /// Calls [`Lane::compact`] on each lane that is not empty.
    pub(crate) fn compact(&self, entries: usize, mut keep: impl FnMut(RawTask) -> Option<RawTask>) {
        self.lanes()
            .filter(|lane| lane.look().is_ok())
            .for_each(|lane| lane.compact(entries, &mut keep));
    }
}

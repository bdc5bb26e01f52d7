//! The pool's queue: one lane, or one for each priority level, or one for each shard.
//!
//! Lane 0 is the *base lane*. It has the least urgent tasks, and in a queue with keys those without
//! a key. A worker serves the shards in turn, so no submitter waits for another's whole backlog.

#![allow(unsafe_code)]

use std::iter;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::keyed::Keyed;
use super::lane::{Hint, Lane, Purpose, Rivals};
use super::ring::{NoTask, Popped, ReservedSlot, RingSizes};
use super::shards::{UsedShards, shard_count, thread_number};
use crate::sync::{fence, scaled};
use crate::task::{Location, Offer, RawTask, RingId, RingPosition};
use crate::wait::Moment;

/// What the rings of all lanes start with together, unless the queue is allocated in advance.
const FIRST_SLOTS: usize = scaled(256, 2);
/// What a ring may keep for good: enough for the default capacity. Lanes share that.
const KEPT_SLOTS: usize = scaled(16_384, 4);
/// One submitter may fill a whole sharded queue, so the shards share this many times as much.
const FULL_SIZE_SHARDS: usize = 4;

/// A worker's *visit* is the tasks that it pops before it looks how far it can prefetch, and moves
/// on to the next shard. It is as long as the shard's backlog, within these bounds.
const SHORTEST_VISIT: u64 = scaled(20, 1) as u64;
const LONGEST_VISIT: u64 = 256;

/// The order in which tasks leave the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Fifo,
    /// First in, first out for each submitting thread.
    Sharded,
    /// By priority, with this many levels. The highest goes first.
    Levels(usize),
    /// By a user's key. The least goes first, and tasks without a key go last.
    Keys,
}

impl Order {
    pub(crate) fn lanes(self, cpus: usize) -> usize {
        match self {
            Self::Fifo | Self::Keys => 1,
            Self::Sharded => shard_count(cpus),
            Self::Levels(count) => count,
        }
    }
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

/// What a consumer keeps from one pop to the next.
pub(crate) struct Cursor<'queue> {
    /// The lane that it serves, and its index. Only a sharded queue moves it from the base lane.
    lane: &'queue Lane,
    index: usize,
    hint: Hint<'queue>,
    /// What is left of its visit.
    pops_left: u64,
}

impl Cursor<'_> {
    /// Makes the next pop begin a visit, and so prefetch.
    pub(crate) fn expect_backlog(&mut self) {
        self.pops_left = 0;
    }
}

/// The sole right to the next slot of a lane's single-producer ring.
pub(crate) struct Reserved<'queue> {
    slot: ReservedSlot<'queue>,
    lane: u8,
}

impl Reserved<'_> {
    /// Puts the task in the queue, without a fence, and returns where it waits.
    #[inline(always)]
    pub(crate) fn fill(self, task: RawTask) -> Location {
        let at = RingPosition::new(RingId::SINGLE_PRODUCER, self.slot.fill(task));
        Location::Lane { lane: self.lane, at }
    }
}

/// A method without a comment does what that of [`Lane`] does, over all lanes.
pub(crate) struct TaskQueue {
    base: Lane,
    /// Lanes 1 and up.
    others: Box<[Lane]>,
    /// The lanes that have ever had a task.
    used: UsedShards,
    highest_level: u8,
    order: Order,
    keyed: Option<Box<Keyed>>,
}

impl TaskQueue {
    /// If `room` is above 0, pushes allocate nothing until a lane holds more than that.
    pub(crate) fn new(order: Order, cpus: usize, room: usize, has_fast_path: bool) -> Self {
        let lanes = order.lanes(cpus);
        let share = |slots: usize| (slots / lanes.next_power_of_two()).max(scaled(32, 2));
        let full_size = if order == Order::Sharded { FULL_SIZE_SHARDS } else { 2 };
        let first =
            if room > 0 { room.next_power_of_two().max(FIRST_SLOTS) } else { share(FIRST_SLOTS) };
        let (single_producer, resident) = match room {
            0 => (share(full_size * KEPT_SLOTS), share(KEPT_SLOTS)),
            _ => (first, first),
        };
        let single_producer = if has_fast_path { single_producer.min(KEPT_SLOTS) } else { 0 };
        let lane = || Lane::new(RingSizes { first, single_producer, resident });
        Self {
            base: lane(),
            others: (1..lanes).map(|_| lane()).collect(),
            used: UsedShards::new(),
            highest_level: if order == Order::Sharded { 0 } else { (lanes - 1) as u8 },
            order,
            keyed: (order == Order::Keys).then(|| Box::new(Keyed::new())),
        }
    }

    #[inline(always)]
    fn lane(&self, index: usize) -> &Lane {
        index.checked_sub(1).map_or(&self.base, |index| &self.others[index])
    }

    /// Those that have been used, from the least urgent to the most.
    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.used.starting_at(0).map(|index| self.lane(index))
    }

    #[inline]
    pub(crate) fn has_keys(&self) -> bool {
        self.keyed.is_some()
    }

    /// The current thread's shard, which is 0 unless the queue is sharded.
    #[inline]
    fn own_shard(&self) -> usize {
        if self.order == Order::Sharded { thread_number() & self.others.len() } else { 0 }
    }

    /// The lane for a task without a key, and its index.
    #[inline(always)]
    fn lane_for(&self, level: u8, shard: usize) -> (&Lane, u8) {
        let index = usize::from(level.min(self.highest_level)) + shard;
        if index > 0 {
            self.used.add(index);
        }
        (self.lane(index), index as u8)
    }

    /// Adds the task by its key, level or thread, and records its location in the offer. Returns
    /// false, and leaves the task in the offer, if the queue is closed.
    #[inline]
    pub(crate) fn push(&self, task: &mut Offer) -> bool {
        if let Some(keyed) = &self.keyed
            && let Some(key) = task.rank.key.take()
        {
            return keyed.push(task, key);
        }
        let (lane, index) = self.lane_for(task.rank.level, self.own_shard());
        task.location = lane.push(task).map(|at| Location::Lane { lane: index, at });
        task.location.is_some()
    }

    /// `shard` must be the current thread's.
    ///
    /// # Safety
    ///
    /// As [`Lane::reserve_slot`], for all calls with this `shard`.
    #[inline(always)]
    pub(crate) unsafe fn reserve_slot(&self, level: u8, shard: usize) -> Option<Reserved<'_>> {
        let (lane, index) = self.lane_for(level, shard);
        // SAFETY: the caller's promise is passed on, since no two shards have a lane in common.
        Some(Reserved { slot: unsafe { lane.reserve_slot() }?, lane: index })
    }

    /// Refuses all further pushes. The base lane closes last, so a pop that finds it closed knows
    /// that the others are closed too.
    pub(crate) fn close(&self) {
        self.keyed.as_ref().inspect(|keyed| keyed.close());
        self.others.iter().chain([&self.base]).for_each(Lane::close);
    }

    /// Consumers with different `number`s start at different shards.
    pub(crate) fn cursor(&self, number: usize) -> Cursor<'_> {
        let index = if self.order == Order::Sharded { number & self.others.len() } else { 0 };
        Cursor { lane: self.lane(index), index, hint: Hint::default(), pops_left: SHORTEST_VISIT }
    }

    /// Takes the most urgent task.
    #[inline(always)]
    pub(crate) fn pop<'q>(
        &'q self,
        cursor: &mut Cursor<'q>,
        rivals: impl FnOnce() -> Rivals,
    ) -> Result<Dequeued<'q>, NoTask> {
        if cursor.pops_left == 0 {
            self.begin_visit(cursor);
        }
        cursor.pops_left -= 1;
        if let Some(popped) = cursor.lane.pop_at(&mut cursor.hint) {
            return Ok(Dequeued::InLane(popped));
        }
        match self.order {
            Order::Fifo => self.base.pop(&mut cursor.hint, rivals()).map(Dequeued::InLane),
            _ => self.pop_from_any(cursor, rivals()),
        }
        .inspect_err(|_| cursor.pops_left = SHORTEST_VISIT)
    }

    #[inline(never)]
    fn begin_visit<'q>(&'q self, cursor: &mut Cursor<'q>) {
        if self.order == Order::Sharded {
            let has_task = |&index: &usize| self.lane(index).look().is_ok();
            let next = self.used.starting_at(cursor.index + 1).find(has_task);
            self.move_to(next.unwrap_or(cursor.index), cursor);
            cursor.pops_left =
                cursor.lane.refresh(LONGEST_VISIT).clamp(SHORTEST_VISIT, LONGEST_VISIT);
        } else {
            self.lanes().for_each(|lane| _ = lane.refresh(LONGEST_VISIT));
            cursor.pops_left = LONGEST_VISIT;
        }
    }

    fn move_to<'q>(&'q self, index: usize, cursor: &mut Cursor<'q>) {
        if index != cursor.index {
            *cursor =
                Cursor { pops_left: cursor.pops_left.min(SHORTEST_VISIT), ..self.cursor(index) };
        }
    }

    #[inline(never)]
    fn pop_from_any<'q>(
        &'q self,
        cursor: &mut Cursor<'q>,
        rivals: Rivals,
    ) -> Result<Dequeued<'q>, NoTask> {
        let mut is_closed = false;
        loop {
            let end = match self.order {
                Order::Sharded => self.pop_sharded(cursor, rivals),
                _ => self.pop_ranked(cursor, rivals, is_closed),
            };
            match end {
                // A task may have arrived after our look at its lane and before the close.
                Err(NoTask::Closed) if !is_closed => is_closed = true,
                other => return other,
            }
        }
    }

    fn pop_sharded<'q>(
        &'q self,
        cursor: &mut Cursor<'q>,
        rivals: Rivals,
    ) -> Result<Dequeued<'q>, NoTask> {
        let mut end = NoTask::Empty;
        for index in self.used.starting_at(cursor.index) {
            let mut hint = if index == cursor.index { cursor.hint } else { Hint::default() };
            let popped = self.lane(index).pop(&mut hint, rivals);
            if popped.is_ok() || index == cursor.index {
                self.move_to(index, cursor);
                cursor.hint = hint;
            }
            match popped {
                Ok(popped) => return Ok(Dequeued::InLane(popped)),
                Err(of_base) if index == 0 => end = of_base,
                Err(_) => {}
            }
        }
        Err(end)
    }

    fn pop_ranked<'q>(
        &'q self,
        cursor: &mut Cursor<'q>,
        rivals: Rivals,
        is_closed: bool,
    ) -> Result<Dequeued<'q>, NoTask> {
        let keyed = self.keyed.as_ref().filter(|keyed| is_closed || keyed.has_tasks());
        if let Some(task) = keyed.and_then(|keyed| keyed.pop_first()) {
            return Ok(Dequeued::Keyed(task));
        }
        // A cursor has a hint for one lane only, and without one it cannot go on drawing positions.
        let without_draws = if rivals == Rivals::Many { Rivals::Few } else { rivals };
        let pop = |lane: &'q Lane| lane.pop(&mut Hint::default(), without_draws).ok();
        let urgent = self.others.iter().rev().find_map(pop);
        let popped = urgent.map_or_else(|| self.base.pop(&mut cursor.hint, rivals), Ok);
        cursor.hint.forget_head();
        popped.map(Dequeued::InLane)
    }

    /// How urgent this queue takes a task to be. In a keyed queue, any task with a key is more
    /// urgent than those without.
    pub(crate) fn urgency(&self, level: u8, has_key: bool) -> u8 {
        if self.has_keys() { has_key.into() } else { level }
    }

    /// Pops the oldest of the least urgent tasks, unless its `urgency` is above `level`. A sharded
    /// queue gives the oldest of its longest shard, so that a flood displaces its own tasks.
    pub(crate) fn pop_least_urgent(&self, level: u8) -> Option<RawTask> {
        let (first, last) = match self.order {
            Order::Sharded => (self.longest_shard(), usize::MAX),
            _ => (0, level.into()),
        };
        let mut lanes = self.used.starting_at(first).filter(|&index| index <= last);
        let pop = |index| self.lane(index).pop(&mut Hint::default(), Rivals::Few).ok();
        let keyed = || Some(*self.keyed.as_ref().filter(|_| level > 0)?.pop_least_urgent()?);
        lanes.find_map(pop).map(Popped::into_task).or_else(keyed)
    }

    fn longest_shard(&self) -> usize {
        // A tie goes to another thread's shard, since ours may hold only the newest task.
        let shards = self.used.starting_at(self.own_shard());
        shards.max_by_key(|&index| self.lane(index).len()).unwrap_or(0)
    }

    /// Marks the entry at `location` as a tombstone, and pops those at the head of its lane.
    pub(crate) fn mark_and_pop_tombstones(
        &self,
        location: Location,
    ) -> impl Iterator<Item = RawTask> {
        let (mut lane, mut removed) = (None, None);
        match location {
            Location::Lane { lane: index, at } => {
                lane.insert(self.lane(index.into())).mark_tombstone(at);
                // Pairs with itself: if two threads mark neighbouring entries and then pop
                // tombstones, at least one of them sees both marks.
                fence(SeqCst);
            }
            Location::Keyed { serial } => {
                removed = self.keyed.as_ref().and_then(|keyed| keyed.remove(serial));
            }
            Location::Unlisted | Location::NoEntry | Location::Timer { .. } => {}
        }
        iter::from_fn(move || removed.take().map(|task| *task).or_else(|| lane?.pop_tombstone()))
    }

    /// Whether a pop may find a task, or find the queue closed.
    #[inline]
    pub(crate) fn has_task_or_is_closed(&self) -> bool {
        self.base.look() != Err(NoTask::Empty)
            || self.order != Order::Fifo && self.has_task_beyond_base()
    }

    #[inline(never)]
    fn has_task_beyond_base(&self) -> bool {
        self.lanes().skip(1).any(|lane| lane.look().is_ok())
            || self.keyed.as_ref().is_some_and(|keyed| keyed.has_tasks())
    }

    pub(crate) fn compact(
        &self,
        purpose: Purpose,
        entries: usize,
        now: Moment,
        remove: &mut dyn FnMut(RawTask),
    ) -> Moment {
        let lanes = self.lanes().filter(|lane| lane.look().is_ok());
        lanes
            .map(|lane| lane.compact(purpose, entries, now, remove))
            .fold(Moment::NEVER, Moment::min)
    }

    /// When the first task with a key expires.
    #[inline]
    pub(crate) fn earliest_keyed_deadline(&self) -> Moment {
        self.keyed.as_ref().map_or(Moment::NEVER, |keyed| keyed.earliest_deadline())
    }

    /// This runs user code, since it compares keys.
    pub(crate) fn remove_expired_keyed(&self, now: Moment) -> Vec<RawTask> {
        self.keyed.as_ref().map_or_else(Vec::new, |keyed| keyed.remove_expired(now))
    }

    #[inline]
    pub(crate) fn has_spill(&self) -> bool {
        self.lanes().any(Lane::has_spill)
    }

    pub(crate) fn trim(&self, quiet: Duration) -> Moment {
        self.lanes().map(|lane| lane.trim(quiet)).fold(Moment::NEVER, Moment::min)
    }
}

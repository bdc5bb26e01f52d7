//! A queue from whose middle dead tasks can be removed: tombstones, and tasks that have expired.
//!
//! A *compaction* pops entries, and moves the live tasks, in order, to a *compaction ring* that
//! consumers try first. Those tasks can die too, so there are two such rings, and a compaction can
//! empty one into the other. It also notes the deadline of each task that it moves, so that a later
//! one can take an expired task from where it is, and need not move the others again.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{iter, mem};

use super::ring::{DualRing, ElasticRing, HeadHint, NoTask, Popped, ReservedSlot, RingSizes};
use crate::once_box::OnceBox;
use crate::sync::{AtomicU64, Mutex, lock, scaled, thread};
use crate::task::{Offer, RawTask, RingPosition};
use crate::wait::{Backoff, Deadline, Moment};

// The bits of a lane's state. The rest count compactions.
/// The compaction rings may have tasks.
const COMPACTED: u64 = 1;
/// A compaction is under way, so a task may be in no ring.
const MOVING: u64 = 1 << 1;
/// Which compaction ring has the older tasks, and gets those that are moved.
const OLDER: u64 = 1 << 2;
const ROUND: u64 = 1 << 3;

/// After this many races lost in a row, a consumer with many rivals asks for the shared ring.
const LOSSES: usize = scaled(2, 1);

/// How long a lone consumer waits for a compaction. After that it takes the compacting thread for
/// frozen, and overtakes the one task which that may hold.
const COMPACTION_WAIT: Duration = Duration::from_secs(1);
const COMPACTION_RECHECK: Duration = Duration::from_micros(50);

/// How many other workers may pop at the same time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rivals {
    /// The order is then exact, so a pop waits for a compaction that is under way, within a limit.
    None,
    Few,
    /// So many that a CAS on the head would mostly fail.
    Many,
}

/// How a consumer expects to get its next task.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hint<'lane> {
    head: Option<HeadHint<'lane>>,
    draws: bool,
    /// The state of a compaction for which it has waited long enough.
    waited_out: u64,
}

impl Hint<'_> {
    /// Keeps `pop_at` from taking a task.
    pub(super) fn forget_head(&mut self) {
        self.head = None;
    }
}

/// What a compaction is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// To remove every dead task.
    Tombstones,
    /// To remove some expired tasks, if there are any, at a constant cost for each task ever
    /// pushed.
    Expiry,
}

/// What compactions know about the tasks in the compaction ring. Some of those may have left.
#[derive(Default)]
struct Index {
    deadlines: BinaryHeap<Reverse<(Moment, RingPosition)>>,
    /// How many tasks have been moved there since it was last emptied.
    moved: usize,
}

impl Index {
    fn earliest(&self) -> Moment {
        self.deadlines.peek().map_or(Moment::NEVER, |first| first.0.0)
    }

    fn pop_due(&mut self, now: Moment) -> Option<RingPosition> {
        (self.earliest() <= now).then(|| self.deadlines.pop()).flatten().map(|first| first.0.1)
    }

    fn add(&mut self, task: RawTask, ring: &ElasticRing) {
        let deadline = task.expiry();
        let at = ring.push(&mut Offer::new(task)).expect("a compaction ring is never closed");
        self.deadlines.extend(deadline.map(|deadline| Reverse((deadline, at))));
        self.moved += 1;
    }
}

struct Compaction {
    rings: [ElasticRing; 2],
    index: Mutex<Index>,
}

impl Compaction {
    fn rings_in_order(&self, state: u64) -> [&ElasticRing; 2] {
        let older = usize::from(state & OLDER != 0);
        [&self.rings[older], &self.rings[1 - older]]
    }
}

/// A first-in, first-out queue. A method without a comment does what that of [`DualRing`] does.
pub(crate) struct Lane {
    main: DualRing,
    state: AtomicU64,
    /// Allocated by the first compaction. Its tasks go before those in `main`.
    compaction: OnceBox<Compaction>,
    sizes: RingSizes,
}

impl Lane {
    pub(crate) fn new(sizes: RingSizes) -> Self {
        let (main, state) = (DualRing::new(sizes), AtomicU64::new(0));
        Self { main, state, compaction: OnceBox::new(), sizes }
    }

    #[inline]
    pub(crate) fn push(&self, task: &mut Offer) -> Option<RingPosition> {
        self.main.push(task)
    }

    /// # Safety
    ///
    /// As [`DualRing::reserve_slot`].
    #[inline(always)]
    pub(crate) unsafe fn reserve_slot(&self) -> Option<ReservedSlot<'_>> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.main.reserve_slot() }
    }

    /// Refuses all further pushes. No `compact` may run at the same time, or later.
    pub(crate) fn close(&self) {
        self.main.close();
    }

    #[inline(always)]
    fn state(&self) -> u64 {
        // Acquire: pairs with `compact`, for the compaction rings and their tasks.
        self.state.load(Acquire)
    }

    /// A faster `pop` for a run of single-producer tasks. `None` does not mean that the lane is
    /// empty.
    #[inline(always)]
    pub(crate) fn pop_at<'q>(&self, hint: &mut Hint<'q>) -> Option<Popped<'q>> {
        self.main.pop_at(hint.head.as_mut()?, || self.state() & COMPACTED == 0)
    }

    /// Takes the first task.
    #[inline]
    pub(crate) fn pop<'q>(
        &'q self,
        hint: &mut Hint<'q>,
        rivals: Rivals,
    ) -> Result<Popped<'q>, NoTask> {
        let may_draw = |state| rivals == Rivals::Many && state & COMPACTED == 0;
        let (mut backoff, mut losses) = (Backoff::starting_at(4), 0);
        loop {
            let state = self.state();
            if mem::take(&mut hint.draws)
                && may_draw(state)
                && let Some(popped) = self.main.draw_and_pop()
            {
                if losses == 0 {
                    // A task was there as soon as the last one had ended, so the load is high.
                    self.main.note_contention();
                }
                (hint.head, hint.draws) = (None, true);
                return Ok(popped);
            }
            let compacted =
                (state & COMPACTED != 0).then(|| self.try_pop_compacted(state, rivals, hint));
            let popped = match compacted {
                Some(Ok(attempt)) => attempt,
                // A compaction that has begun since may have moved older tasks.
                _ => self.main.try_pop(
                    &mut hint.head,
                    || self.is_first_after(state, 2),
                    || {
                        hint.draws = may_draw(state);
                        hint.draws
                    },
                )?,
            };
            if let Some(popped) = popped {
                return Ok(popped);
            }
            losses += 1;
            if !hint.draws {
                if losses >= LOSSES && rivals == Rivals::Many {
                    self.main.note_contention();
                }
                backoff = backoff.pause();
            }
        }
    }

    /// Whether a task that has just been found, after `earlier` compaction rings were found empty
    /// in this `state`, is still the first.
    #[inline]
    fn is_first_after(&self, state: u64, earlier: usize) -> bool {
        let are_empty = |compaction: &Compaction| {
            compaction.rings_in_order(state)[..earlier].iter().all(|ring| ring.first().is_err())
        };
        (state & MOVING == 0 || self.compaction.get().is_some_and(are_empty))
            && self.state() == state
    }

    /// Fails if the caller should go on to the main ring.
    #[inline(never)]
    fn try_pop_compacted(
        &self,
        state: u64,
        rivals: Rivals,
        hint: &mut Hint<'_>,
    ) -> Result<Option<Popped<'_>>, NoTask> {
        if state & MOVING != 0 && rivals == Rivals::None && hint.waited_out != state {
            let limit = Deadline::after(COMPACTION_WAIT);
            while self.state() == state && !limit.has_passed() {
                thread::park_timeout(COMPACTION_RECHECK);
            }
            hint.waited_out = state;
            return Ok(None);
        }
        let compaction = self.compaction.get().expect("it is allocated before the state changes");
        let mut rings = compaction.rings_in_order(state).into_iter().enumerate();
        match rings.find_map(|(earlier, ring)| Some((earlier, ring.first().ok()?))) {
            Some((earlier, first)) => {
                Ok(self.is_first_after(state, earlier).then(|| first.take()).flatten())
            }
            None if state & MOVING != 0 => Err(NoTask::Empty),
            None => {
                let _ = self.state.compare_exchange(state, state - COMPACTED, Relaxed, Relaxed);
                Ok(None)
            }
        }
    }

    pub(crate) fn pop_tombstone(&self) -> Option<RawTask> {
        self.main.pop_tombstone().map(Popped::into_task)
    }

    pub(crate) fn mark_tombstone(&self, at: RingPosition) {
        self.main.mark_tombstone(at);
    }

    /// Roughly how many entries it has.
    pub(crate) fn len(&self) -> u64 {
        self.main.len() + self.compaction_rings().map(ElasticRing::len).sum::<u64>()
    }

    pub(crate) fn refresh(&self, pops: u64) -> u64 {
        self.main.refresh(pops)
    }

    #[inline]
    pub(crate) fn look(&self) -> Result<(), NoTask> {
        match self.main.look() {
            Err(_) if self.state() & COMPACTED != 0 => self.look_again(),
            found => found,
        }
    }

    /// A consumer may give back a position of the main ring, and then take a compacted task.
    #[inline(never)]
    fn look_again(&self) -> Result<(), NoTask> {
        if self.compaction_rings().any(|ring| ring.first().is_ok()) {
            Ok(())
        } else {
            self.main.look()
        }
    }

    fn compaction_rings(&self) -> impl Iterator<Item = &ElasticRing> {
        self.compaction.get().into_iter().flat_map(|compaction| &compaction.rings)
    }

    /// Passes to `remove` the tombstones, and the tasks that have expired by `now`. It pops at most
    /// `entries` from the main ring. Returns a moment before which none of the tasks expires that
    /// were in the lane at the call.
    ///
    /// One thread at a time may call this. While it moves a task, that task is in no ring, so a pop
    /// with rivals may overtake it, and any may find the lane empty. The caller must therefore wake
    /// consumers afterwards, as a producer would.
    pub(crate) fn compact(
        &self,
        purpose: Purpose,
        entries: usize,
        now: Moment,
        remove: &mut dyn FnMut(RawTask),
    ) -> Moment {
        let compaction = self.compaction.get_or_init(|| Compaction {
            rings: [(); 2].map(|()| {
                let resident = (self.sizes.resident / 4).max(2);
                ElasticRing::new(resident.min(scaled(256, 2)), resident)
            }),
            index: Mutex::new(Index::default()),
        });
        let (mut index, before) = (lock(&compaction.index), self.state());
        if before & COMPACTED == 0 {
            *index = Index::default();
        }
        // Tasks that have left leave gaps in the ring and entries in the index.
        let rewrites = purpose == Purpose::Tombstones || index.moved > 2 * entries;
        let state = ((before + ROUND) | COMPACTED) ^ if rewrites { OLDER } else { 0 };
        // Release: pairs with `state`.
        self.state.swap(state | MOVING, Release);

        let ([ring, other], has_removed) = (compaction.rings_in_order(state), Cell::new(false));
        // Returns whether the task is live.
        let mut sort = |popped: Popped<'_>, index: &mut Index| {
            let task = popped.into_task();
            let is_live = !task.is_tombstone() && !task.has_expired_by(now);
            if is_live {
                index.add(task, ring)
            } else {
                remove(task)
            }
            has_removed.set(has_removed.get() || !is_live);
            is_live
        };
        if rewrites {
            *index = Index::default();
            let popped = iter::from_fn(|| other.first().ok()).filter_map(|first| first.take());
            popped.for_each(|popped| _ = sort(popped, &mut index));
        }
        while let Some(at) = index.pop_due(now) {
            ring.take_at(at).map(|popped| sort(popped, &mut index));
        }
        let popped = iter::from_fn(|| self.main.try_pop(&mut None, || true, || false).ok());
        let is_complete = popped.flatten().enumerate().all(|(count, popped)| {
            let has_enough =
                sort(popped, &mut index) && purpose == Purpose::Expiry && has_removed.get();
            !has_enough && count + 1 < entries
        });
        // Release: pairs with `state`.
        self.state.swap(state, Release);
        if is_complete { index.earliest() } else { now }
    }

    fn elastic_rings(&self) -> impl Iterator<Item = &ElasticRing> {
        iter::once(self.main.shared()).chain(self.compaction_rings())
    }

    #[inline]
    pub(crate) fn has_spill(&self) -> bool {
        self.elastic_rings().any(ElasticRing::has_spill)
    }

    /// Calls [`ElasticRing::trim`] on each ring, and frees an index that is out of use.
    pub(crate) fn trim(&self, quiet: Duration) -> Moment {
        if let Some(mut index) = self.compaction.get().and_then(|it| it.index.try_lock().ok())
            && self.state() & COMPACTED == 0
        {
            *index = Index::default();
        }
        self.elastic_rings().map(|ring| ring.trim(quiet)).fold(Moment::NEVER, Moment::min)
    }
}

//! The jobs that have a place in the pool, and have not started.
//!
//! They wait here and not in the pool's queue, so that a shutdown can take them back from a pool
//! that is busy, or shared. The pool gets one turn for each job, *after* the job has come here. A
//! turn is good for any job, so there is always a job for a turn, until some are taken back.

use std::collections::VecDeque;
use std::iter;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Instant;

use crossbeam_utils::CachePadded;

use super::id::JobId;
use super::store::Delivery;
use crate::queue::TAIL_REFRESH_INTERVAL;
use crate::queue::ring::Ring;
use crate::sync::{AtomicU32, AtomicU64, Mutex, fence, fence_after_rmw, lock, scaled};
use crate::task::{Job, Offer, RawTask};

/// A job that has never been stored.
pub(super) struct Fresh<J> {
    pub(super) id: JobId,
    pub(super) job: J,
}

// Only so that a ring can hold it.
impl<J: Send + 'static> Job for Fresh<J> {
    type Output = ();

    fn run(self) {}
}

pub(super) enum Next<J> {
    Fresh(Fresh<J>),
    Stored(Delivery),
}

/// What became of a turn.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Succeeded,
    Failed,
    /// It ran no job.
    Unused,
}

#[derive(Default)]
struct Returned {
    deliveries: VecDeque<Delivery>,
    /// Fresh and stored jobs alternate, so that neither starves.
    goes_next: bool,
    is_closed: bool,
}

struct Turns {
    begun: AtomicU64,
    ended: [AtomicU64; 3],
}

pub(super) struct Backlog<J> {
    fresh: Ring,
    /// Spares the lock while no stored job waits. Only fairness depends on it.
    has_returned: AtomicU32,
    returned: CachePadded<Mutex<Returned>>,
    turns: CachePadded<Turns>,
    _jobs: PhantomData<fn(J) -> J>,
}

impl<J: Send + 'static> Backlog<J> {
    pub(super) fn new() -> Self {
        let count = || AtomicU64::new(0);
        Self {
            fresh: Ring::with_room_for(scaled(256, 2)),
            has_returned: AtomicU32::new(0),
            returned: Mutex::new(Returned::default()).into(),
            turns: Turns { begun: count(), ended: [count(), count(), count()] }.into(),
            _jobs: PhantomData,
        }
    }

    #[inline]
    fn unpack(task: RawTask) -> Fresh<J> {
        task.downcast().ok().expect("a backlog holds one type of job")
    }

    /// The job comes back if the backlog is closed.
    #[inline]
    pub(super) fn add_fresh(&self, fresh: Fresh<J>) -> Result<(), Fresh<J>> {
        let mut offer = Offer::new(RawTask::new(fresh));
        if self.fresh.push(&mut offer, 0) { Ok(()) } else { Err(Self::unpack(offer.take())) }
    }

    pub(super) fn add_stored(&self, delivery: Delivery) {
        let mut returned = lock(&self.returned);
        returned.deliveries.push_back(delivery);
        self.has_returned.store(1, Relaxed);
    }

    #[inline]
    fn pop_fresh(&self) -> Option<Fresh<J>> {
        self.fresh.pop().ok().map(|popped| Self::unpack(popped.into_task()))
    }

    /// Takes a job for a turn. Each call, whatever it returns, must be followed by `end_turn`.
    #[inline]
    pub(super) fn begin_turn(&self) -> Option<Next<J>> {
        let before = self.turns.begun.fetch_add(1, Relaxed);
        // Pairs with the fence in `close`: whoever finds a job gone finds its turn counted.
        fence_after_rmw();
        if before.is_multiple_of(TAIL_REFRESH_INTERVAL.into()) {
            self.fresh.refresh_cached_tail();
        }
        if self.has_returned.load(Relaxed) == 0
            && let Some(fresh) = self.pop_fresh()
        {
            return Some(Next::Fresh(fresh));
        }
        self.pop_either()
    }

    /// Both looks are under the lock, or a job of each kind could slip past the other's look.
    #[inline(never)]
    fn pop_either(&self) -> Option<Next<J>> {
        let mut returned = lock(&self.returned);
        let has_stored = !returned.is_closed && !returned.deliveries.is_empty();
        self.has_returned.store(has_stored.into(), Relaxed);
        returned.goes_next = !returned.goes_next;
        let fresh = if has_stored && returned.goes_next { None } else { self.pop_fresh() };
        let mut stored = || has_stored.then(|| returned.deliveries.pop_front()).flatten();
        fresh.map(Next::Fresh).or_else(|| stored().map(Next::Stored))
    }

    /// Ends with a `SeqCst` fence.
    #[inline]
    pub(super) fn end_turn(&self, ending: Ending) {
        // Release: pairs with `ended`.
        self.turns.ended[ending as usize].fetch_add(1, Release);
        fence_after_rmw();
    }

    pub(super) fn ended(&self, ending: Ending) -> u64 {
        // Acquire: pairs with `end_turn`, for what the turn left in the outbox.
        self.turns.ended[ending as usize].load(Acquire)
    }

    /// The turns that are under way, and perhaps some that ended during the call.
    pub(super) fn running(&self) -> usize {
        let ended = [Ending::Succeeded, Ending::Failed, Ending::Unused].map(|way| self.ended(way));
        (self.turns.begun.load(Relaxed) - ended.iter().sum::<u64>()) as usize
    }

    /// When the oldest stored job must start.
    pub(super) fn first_start_by(&self) -> Option<Instant> {
        lock(&self.returned).deliveries.front()?.start_by
    }

    /// Takes back the stored jobs, from the oldest on, for as long as they are `unwanted`.
    pub(super) fn withdraw_stored(&self, unwanted: impl Fn(&Delivery) -> bool) -> Vec<u64> {
        let mut returned = lock(&self.returned);
        let count = returned.deliveries.iter().take_while(|&delivery| unwanted(delivery)).count();
        returned.deliveries.drain(..count).map(|delivery| delivery.tag).collect()
    }

    /// Returns the fresh jobs. No job starts afterwards, and `running` counts all that have.
    pub(super) fn close(&self) -> Vec<Fresh<J>> {
        lock(&self.returned).is_closed = true;
        self.fresh.close();
        let fresh = iter::from_fn(|| self.pop_fresh()).collect();
        // Pairs with the fence in `begin_turn`.
        fence(SeqCst);
        fresh
    }
}

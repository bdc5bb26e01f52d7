//! Counts unfinished tasks, without a counter that both producers and workers write.
//!
//! Each unfinished task holds a place. Producers count the places ever taken, and workers count
//! those given back, each on a cache line of its own. Both counts only rise, so an old sum of the
//! second is a safe one, and producers add it up afresh only when the old one would say no.
//!
//! The CAS that takes a place also picks up a [`Baton`], if that is at home. So a producer that has
//! the pool to itself learns as much without another CAS.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU64, fence_after_rmw, scaled};
use crate::wait::Backoff;

/// The workers with a count of their own: at least this many, and one for each CPU up to the most.
const OWN_COUNTS: std::ops::RangeInclusive<usize> = scaled(16, 1)..=scaled(64, 1);

/// Flips each time that the baton is picked up. The bits above it count the places taken.
const TURN: u64 = 1;
const PLACE: u64 = 2;

/// Counts start just short of their wrap-around, so that every test crosses it.
const ORIGIN: u64 = u64::MAX - 1;

struct Intake {
    taken: AtomicU64,
    /// A sum of the places given back, from some time ago.
    given_earlier: AtomicU64,
    /// The turn on which the baton last came home.
    returned: AtomicU64,
}

pub(super) struct Places {
    intake: CachePadded<Intake>,
    /// Places given back by tasks that ran to their end. Each has one writer, and needs no RMW.
    completed_by: Box<[CachePadded<AtomicU64>]>,
    completed_by_others: CachePadded<AtomicU64>,
    /// Places given back for any other reason.
    released: CachePadded<AtomicU64>,
    /// Whether a new task waits behind all that hold places.
    is_fifo: bool,
}

/// A pool has one, which nobody waits for but a shutdown. Its holder must not call user code.
pub(super) struct Baton<'pool> {
    returned: &'pool AtomicU64,
    turn: u64,
}

impl Drop for Baton<'_> {
    #[inline]
    fn drop(&mut self) {
        // Release: pairs with `is_home`, for all that the holder did.
        self.returned.store(self.turn, Release);
    }
}

/// `given` may have been read later than `taken`, and be ahead of it.
#[inline]
fn held(taken: u64, given: u64) -> usize {
    usize::try_from(taken.wrapping_sub(given.wrapping_mul(PLACE)) as i64 >> 1).unwrap_or(0)
}

impl Places {
    pub(super) fn new(cpus: usize, workers: usize, is_fifo: bool) -> Self {
        let own_counts = cpus.clamp(*OWN_COUNTS.start(), *OWN_COUNTS.end()).min(workers);
        let intake = Intake {
            taken: AtomicU64::new(ORIGIN.wrapping_mul(PLACE)),
            given_earlier: AtomicU64::new(ORIGIN),
            returned: AtomicU64::new(0),
        };
        Self {
            intake: intake.into(),
            completed_by: (0..own_counts).map(|_| AtomicU64::new(0).into()).collect(),
            completed_by_others: AtomicU64::new(0).into(),
            released: AtomicU64::new(ORIGIN).into(),
            is_fifo,
        }
    }

    /// Takes as many places as are `wanted` and free below `limit`. Returns how many that is, and
    /// the baton. Success ends with a `SeqCst` fence.
    #[inline(always)]
    pub(super) fn take_up_to(&self, wanted: usize, limit: usize) -> (usize, Option<Baton<'_>>) {
        let Intake { taken: word, returned, .. } = &*self.intake;
        let mut backoff = Backoff::starting_at(16);
        loop {
            let taken = self.taken();
            let in_use = self.held_unless_below(taken, (limit + 1).saturating_sub(wanted));
            let count = limit.saturating_sub(in_use).min(wanted);
            if count == 0 {
                return (0, None);
            }
            let gets_baton = self.is_home(taken);
            let next = taken.wrapping_add(count as u64 * PLACE) ^ u64::from(gets_baton);
            // Release: pairs with `taken`.
            if word.compare_exchange(taken, next, Release, Relaxed).is_ok() {
                // Pairs with the fences of workers that retire or go to sleep, and of a shutdown.
                fence_after_rmw();
                return (count, gets_baton.then(|| Baton { returned, turn: next & TURN }));
            }
            backoff = self.give_way(backoff);
        }
    }

    /// Behind a backlog, a longer pause lets the winner go on at full speed, and delays no start.
    #[cold]
    fn give_way(&self, backoff: Backoff) -> Backoff {
        backoff.at_least(|| if self.is_fifo { self.held() / 2 } else { 0 }).pause()
    }

    #[inline]
    fn taken(&self) -> u64 {
        // Acquire: pairs with `take_up_to`, so that `is_home` sees no return from two turns ago.
        self.intake.taken.load(Acquire)
    }

    #[inline]
    fn is_home(&self, taken: u64) -> bool {
        // Acquire: pairs with the baton's drop.
        self.intake.returned.load(Acquire) == taken & TURN
    }

    /// A no shows all that was done with the baton by those who picked it up before the call.
    pub(super) fn baton_is_out(&self) -> bool {
        !self.is_home(self.taken())
    }

    /// Gives back the place of a task that `worker` ran to its end. This is no fence.
    #[inline]
    pub(super) fn complete(&self, worker: usize) {
        // Release: pairs with `completed`.
        match self.completed_by.get(worker) {
            Some(own) => own.store(own.load(Relaxed) + 1, Release),
            None => _ = self.completed_by_others.fetch_add(1, Release),
        }
    }

    /// Gives back any other place. Ends with a `SeqCst` fence.
    pub(super) fn release(&self) {
        // Release: pairs with `given`.
        self.released.fetch_add(1, Release);
        // Pairs with the fence of a thread that goes to wait for room, or for an idle pool.
        fence_after_rmw();
    }

    #[inline]
    fn completed(&self) -> u64 {
        // Acquire: pairs with `complete`, for all that the task did, the places it took included.
        let counts = self.completed_by.iter().chain([&self.completed_by_others]);
        counts.map(|count| count.load(Acquire)).fold(0, u64::wrapping_add)
    }

    fn given(&self) -> u64 {
        self.given_with(self.completed())
    }

    #[inline]
    fn given_with(&self, completed: u64) -> u64 {
        // Acquire: as in `completed`.
        completed.wrapping_add(self.released.load(Acquire))
    }

    /// The places held, or any number that is too high but below `count`.
    #[inline]
    fn held_unless_below(&self, taken: u64, count: usize) -> usize {
        // Acquire: pairs with the store in `recount`, and so with `complete`.
        let earlier = self.intake.given_earlier.load(Acquire);
        let at_most = held(taken, earlier);
        if at_most < count { at_most } else { held(taken, self.recount(earlier)) }
    }

    #[inline(never)]
    fn recount(&self, earlier: u64) -> u64 {
        let given = self.given();
        // Submitters that a full pool turns away then share this line, and do not fight over it.
        if given != earlier {
            // Release: pairs with `held_unless_below`.
            self.intake.given_earlier.store(given, Release);
        }
        given
    }

    /// Whether more than `count` places are held. A yes was true at some moment of the call. A no
    /// covers every place that was taken before the call.
    #[inline]
    pub(super) fn exceed(&self, count: usize) -> bool {
        self.held_unless_below(self.intake.taken.load(Relaxed), count + 1) > count
    }

    /// No more than the number of places that were held at some moment of the call.
    pub(super) fn held(&self) -> usize {
        self.held_and_completed().0
    }

    #[inline]
    pub(super) fn held_and_completed(&self) -> (usize, u64) {
        let (taken, completed) = (self.intake.taken.load(Relaxed), self.completed());
        (held(taken, self.given_with(completed)), completed)
    }

    pub(super) fn intake_mark(&self) -> u64 {
        self.intake.taken.load(Relaxed)
    }

    /// How many places have been taken since `intake_mark` returned `mark`.
    pub(super) fn taken_since(&self, mark: u64) -> u64 {
        (self.intake_mark() & !TURN).wrapping_sub(mark & !TURN) / PLACE
    }

    /// Whether no place was held, at some moment of the call.
    pub(super) fn are_all_free(&self) -> bool {
        // In this order, a task that finishes meanwhile cannot hide one that it submitted.
        let given = self.given();
        held(self.intake.taken.load(Relaxed), given) == 0
    }
}

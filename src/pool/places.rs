//! Counts unfinished tasks, without a counter that both producers and workers write.
//!
//! Each unfinished task holds a place. Producers count the places ever taken, and workers count
//! those given back, each on a cache line of its own. Both counts only rise, so an old sum of the
//! second is a safe one, and producers add it up afresh only when the old one would say no.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU64, fence_after_rmw, scaled};
use crate::wait::Backoff;

const MOST_SHARDS: usize = scaled(64, 1);

/// Counts start just short of their wrap-around, so that every test crosses it.
const ORIGIN: u64 = u64::MAX - 1;

struct Intake {
    taken: AtomicU64,
    /// A sum of the places given back, from some time ago.
    given_earlier: AtomicU64,
}

pub(super) struct Places {
    intake: CachePadded<Intake>,
    /// Places given back by tasks that ran to their end. Workers beyond the CPU count share.
    completed: Box<[CachePadded<AtomicU64>]>,
    /// Places given back for any other reason.
    released: CachePadded<AtomicU64>,
}

/// `given` may have been read later than `taken`, and be ahead of it.
#[inline]
fn held(taken: u64, given: u64) -> usize {
    usize::try_from(taken.wrapping_sub(given) as i64).unwrap_or(0)
}

impl Places {
    pub(super) fn new(cpus: usize) -> Self {
        let shards = cpus.next_power_of_two().min(MOST_SHARDS);
        let intake =
            Intake { taken: AtomicU64::new(ORIGIN), given_earlier: AtomicU64::new(ORIGIN) };
        Self {
            intake: intake.into(),
            completed: (0..shards).map(|_| AtomicU64::new(0).into()).collect(),
            released: AtomicU64::new(ORIGIN).into(),
        }
    }

    /// Takes a place, unless `limit` of them are held. Success ends with a `SeqCst` fence.
    #[inline]
    pub(super) fn take(&self, limit: usize) -> bool {
        self.take_up_to(1, limit) == 1
    }

    /// Like `take`, for as many as are `wanted` and free. Returns how many that is.
    #[inline(always)]
    pub(super) fn take_up_to(&self, wanted: usize, limit: usize) -> usize {
        let mut backoff = Backoff::starting_at(64);
        loop {
            let taken = self.intake.taken.load(Relaxed);
            let in_use = self.held_unless_below(taken, (limit + 1).saturating_sub(wanted));
            let count = limit.saturating_sub(in_use).min(wanted);
            if count == 0 {
                return 0;
            }
            let next = taken.wrapping_add(count as u64);
            if self.intake.taken.compare_exchange(taken, next, Relaxed, Relaxed).is_ok() {
                // Pairs with the fence of a worker that proposes to retire.
                fence_after_rmw();
                return count;
            }
            backoff.pause();
        }
    }

    /// Gives back the place of a task that `worker` ran to its end. Ends with a `SeqCst` fence.
    #[inline]
    pub(super) fn complete(&self, worker: usize) {
        Self::give_back(&self.completed[worker & (self.completed.len() - 1)]);
    }

    /// Gives back any other place. Ends with a `SeqCst` fence.
    pub(super) fn release(&self) {
        Self::give_back(&self.released);
    }

    #[inline]
    fn give_back(count: &AtomicU64) {
        // Release: pairs with `given`.
        count.fetch_add(1, Release);
        // Pairs with the fence of a thread that goes to wait for room, or for an idle pool.
        fence_after_rmw();
    }

    pub(super) fn completed(&self) -> u64 {
        // Acquire: pairs with `give_back`, for all that the task did, the places it took included.
        self.completed.iter().map(|shard| shard.load(Acquire)).fold(0, u64::wrapping_add)
    }

    fn given(&self) -> u64 {
        // Acquire: as in `completed`.
        self.completed().wrapping_add(self.released.load(Acquire))
    }

    /// The places held, or any number that is too high but below `count`.
    #[inline]
    fn held_unless_below(&self, taken: u64, count: usize) -> usize {
        // Acquire: pairs with the store in `recount`, and so with `give_back`.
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
        let taken = self.intake.taken.load(Relaxed);
        held(taken, self.given())
    }

    /// Whether no place was held, at some moment of the call.
    pub(super) fn are_all_free(&self) -> bool {
        // In this order, a task that finishes meanwhile cannot hide one that it submitted.
        let given = self.given();
        given == self.intake.taken.load(Relaxed)
    }
}

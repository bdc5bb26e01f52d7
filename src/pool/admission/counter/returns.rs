//! The count of the permits ever given back. Each worker has a part of its own.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::word::ORIGIN;
use crate::sync::{AtomicU64, fence_after_rmw, scaled};

/// How many workers get a count of their own: one for each CPU, within this range.
const OWN_COUNTS: std::ops::RangeInclusive<usize> = scaled(16, 1)..=scaled(64, 1);

pub(super) struct Returns {
    /// The whole count, from some time ago.
    cached: CachePadded<AtomicU64>,
    /// Permits returned by tasks that ran to their end. Each has one writer, and needs no RMW.
    completed_by: Box<[CachePadded<AtomicU64>]>,
    completed_by_others: CachePadded<AtomicU64>,
    /// Permits returned for any other reason.
    released: CachePadded<AtomicU64>,
}

impl Returns {
    pub(super) fn new(cpus: usize, workers: usize) -> Self {
        let own_counts = cpus.clamp(*OWN_COUNTS.start(), *OWN_COUNTS.end()).min(workers);
        Self {
            cached: AtomicU64::new(ORIGIN).into(),
            completed_by: (0..own_counts).map(|_| AtomicU64::new(0).into()).collect(),
            completed_by_others: AtomicU64::new(0).into(),
            released: AtomicU64::new(ORIGIN).into(),
        }
    }

    #[inline]
    pub(super) fn complete(&self, worker: usize) {
        // Release: pairs with `total_and_completed`.
        match self.completed_by.get(worker) {
            Some(own) => own.store(own.load(Relaxed) + 1, Release),
            None => _ = self.completed_by_others.fetch_add(1, Release),
        }
    }

    pub(super) fn release(&self) {
        // Release: pairs with `total_and_completed`.
        self.released.fetch_add(1, Release);
        // Pairs with the fence of a thread that goes to wait for room, or for an idle pool.
        fence_after_rmw();
    }

    #[inline]
    pub(super) fn total_and_completed(&self) -> (u64, u64) {
        // Acquire: pairs with `complete`, for all that the task did, the permits it took included.
        let counts = self.completed_by.iter().chain([&self.completed_by_others]);
        let completed = counts.map(|count| count.load(Acquire)).fold(0, u64::wrapping_add);
        // Acquire: pairs with `release`, likewise.
        (completed.wrapping_add(self.released.load(Acquire)), completed)
    }

    /// A total that may be too low.
    #[inline]
    pub(super) fn cached(&self) -> u64 {
        // Acquire: pairs with the store in `recount`, and so with `complete`.
        self.cached.load(Acquire)
    }

    /// Adds up the total, and caches it in place of `cached`.
    #[inline(never)]
    pub(super) fn recount(&self, cached: u64) -> u64 {
        let (total, _) = self.total_and_completed();
        // No store without a change, so that submitters to a full pool only read this cache line.
        if total != cached {
            // Release: pairs with `cached`.
            self.cached.store(total, Release);
        }
        total
    }
}

//! Counts the permits that are held, without a word that both producers and workers write.
//!
//! Producers count the permits ever acquired, and workers count those returned, each on a cache
//! line of its own. Both counts only rise, so an old sum of the returns errs on the safe side.
//! Producers cache that sum, and add it up afresh only when the old one would say "full".
//!
//! The CAS that acquires a permit also takes the [`ProducerToken`], if that is free. So a producer
//! that has the pool to itself needs no second CAS to enter the queue.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU64, fence_after_rmw, scaled};
use crate::wait::Backoff;

/// How many workers get a count of their own: one for each CPU, within this range.
const OWN_COUNTS: std::ops::RangeInclusive<usize> = scaled(16, 1)..=scaled(64, 1);

/// This bit of `acquired` flips each time that the token is taken. The bits above count permits.
const PARITY: u64 = 1;
const PERMIT: u64 = 2;

/// Counts start just short of their wrap-around, so that every test crosses it.
const ORIGIN: u64 = u64::MAX - 1;

/// What producers write.
struct Producers {
    acquired: AtomicU64,
    /// A sum of the permits returned, from some time ago.
    cached_returns: AtomicU64,
    /// The token is free while this equals the parity of `acquired`. Its holder sets it so.
    token_parity: AtomicU64,
}

pub(super) struct PermitCounter {
    producers: CachePadded<Producers>,
    /// Permits returned by tasks that ran to their end. Each has one writer, and needs no RMW.
    completed_by: Box<[CachePadded<AtomicU64>]>,
    completed_by_others: CachePadded<AtomicU64>,
    /// Permits returned for any other reason.
    released: CachePadded<AtomicU64>,
    /// Whether a new task waits behind all that hold permits.
    is_fifo: bool,
}

/// The sole right to fill the queue's single-producer rings. A producer that finds it taken uses
/// the shared rings, so only a shutdown ever waits for it.
pub(crate) struct ProducerToken<'pool> {
    token_parity: &'pool AtomicU64,
    parity: u64,
}

impl ProducerToken<'_> {
    /// The holder wakes nobody when it gives the token back. So a thread that needs it back sleeps
    /// for this long at a time.
    pub(crate) const RECHECK: Duration = Duration::from_micros(100);
}

impl Drop for ProducerToken<'_> {
    #[inline]
    fn drop(&mut self) {
        // Release: pairs with `is_token_free`, for all that the holder did.
        self.token_parity.store(self.parity, Release);
    }
}

/// `returns` may have been read later than `acquired`, and be ahead of it.
#[inline]
fn held(acquired: u64, returns: u64) -> usize {
    usize::try_from(acquired.wrapping_sub(returns.wrapping_mul(PERMIT)) as i64 >> 1).unwrap_or(0)
}

impl PermitCounter {
    pub(super) fn new(cpus: usize, workers: usize, is_fifo: bool) -> Self {
        let own_counts = cpus.clamp(*OWN_COUNTS.start(), *OWN_COUNTS.end()).min(workers);
        let producers = Producers {
            acquired: AtomicU64::new(ORIGIN.wrapping_mul(PERMIT)),
            cached_returns: AtomicU64::new(ORIGIN),
            token_parity: AtomicU64::new(0),
        };
        Self {
            producers: producers.into(),
            completed_by: (0..own_counts).map(|_| AtomicU64::new(0).into()).collect(),
            completed_by_others: AtomicU64::new(0).into(),
            released: AtomicU64::new(ORIGIN).into(),
            is_fifo,
        }
    }

    /// Acquires up to `wanted` permits, but no more than leave `limit` held in all. Returns how
    /// many it got, and the token if that was free. Success ends with a `SeqCst` fence.
    #[inline(always)]
    pub(super) fn acquire_up_to(
        &self,
        wanted: usize,
        limit: usize,
    ) -> (usize, Option<ProducerToken<'_>>) {
        let Producers { acquired: word, token_parity, .. } = &*self.producers;
        let mut backoff = Backoff::starting_at(16);
        loop {
            let acquired = self.acquired();
            let in_use = self.held_or_bound(acquired, (limit + 1).saturating_sub(wanted));
            let count = limit.saturating_sub(in_use).min(wanted);
            if count == 0 {
                return (0, None);
            }
            let gets_token = self.is_token_free(acquired);
            let next = acquired.wrapping_add(count as u64 * PERMIT) ^ u64::from(gets_token);
            // Release: pairs with `acquired`.
            if word.compare_exchange(acquired, next, Release, Relaxed).is_ok() {
                // Pairs with the fences of workers that retire or go to sleep, and of a shutdown.
                fence_after_rmw();
                return (
                    count,
                    gets_token.then(|| ProducerToken { token_parity, parity: next & PARITY }),
                );
            }
            backoff = self.back_off(backoff);
        }
    }

    /// Pauses after a lost CAS. Behind a backlog the task would wait anyway, so the pause can be
    /// longer, which lets the winner go on at full speed.
    #[cold]
    fn back_off(&self, backoff: Backoff) -> Backoff {
        backoff.at_least(|| if self.is_fifo { self.held_and_completed().0 / 2 } else { 0 }).pause()
    }

    #[inline]
    fn acquired(&self) -> u64 {
        // Acquire: pairs with `acquire_up_to`, so that `is_token_free` cannot mistake an older
        // return of the token, with the same parity, for the last one.
        self.producers.acquired.load(Acquire)
    }

    #[inline]
    fn is_token_free(&self, acquired: u64) -> bool {
        // Acquire: pairs with the token's drop.
        self.producers.token_parity.load(Acquire) == acquired & PARITY
    }

    /// If this is false, everyone who took the token before the call has given it back, and what
    /// they wrote is visible.
    pub(super) fn is_token_held(&self) -> bool {
        !self.is_token_free(self.acquired())
    }

    /// Gives back the permit of a task that `worker` ran to its end. This is no fence.
    #[inline]
    pub(super) fn complete(&self, worker: usize) {
        // Release: pairs with `completed`.
        match self.completed_by.get(worker) {
            Some(own) => own.store(own.load(Relaxed) + 1, Release),
            None => _ = self.completed_by_others.fetch_add(1, Release),
        }
    }

    /// Gives back any other permit. Ends with a `SeqCst` fence.
    pub(super) fn release(&self) {
        // Release: pairs with `returns`.
        self.released.fetch_add(1, Release);
        // Pairs with the fence of a thread that goes to wait for room, or for an idle pool.
        fence_after_rmw();
    }

    #[inline]
    fn completed(&self) -> u64 {
        // Acquire: pairs with `complete`, for all that the task did, the permits it took included.
        let counts = self.completed_by.iter().chain([&self.completed_by_others]);
        counts.map(|count| count.load(Acquire)).fold(0, u64::wrapping_add)
    }

    fn returns(&self) -> u64 {
        self.returns_with(self.completed())
    }

    #[inline]
    fn returns_with(&self, completed: u64) -> u64 {
        // Acquire: as in `completed`.
        completed.wrapping_add(self.released.load(Acquire))
    }

    /// The number of permits held. If the cached sum already shows that this is below `count`, it
    /// returns that upper bound instead, and spares the recount.
    #[inline]
    fn held_or_bound(&self, acquired: u64, count: usize) -> usize {
        // Acquire: pairs with the store in `recount`, and so with `complete`.
        let cached = self.producers.cached_returns.load(Acquire);
        let at_most = held(acquired, cached);
        if at_most < count { at_most } else { held(acquired, self.recount(cached)) }
    }

    #[inline(never)]
    fn recount(&self, cached: u64) -> u64 {
        let returns = self.returns();
        // No store without a change, so that submitters to a full pool only read this cache line.
        if returns != cached {
            // Release: pairs with `held_or_bound`.
            self.producers.cached_returns.store(returns, Release);
        }
        returns
    }

    /// Whether more than `count` permits are held. A true answer held at some moment of the
    /// call. A false one has counted every permit that was acquired before the call.
    #[inline]
    pub(super) fn holds_more_than(&self, count: usize) -> bool {
        self.held_or_bound(self.producers.acquired.load(Relaxed), count + 1) > count
    }

    /// The permits held, and the tasks completed. Under change the first may be too low, but it is
    /// never higher than it was at some moment of the call.
    #[inline]
    pub(super) fn held_and_completed(&self) -> (usize, u64) {
        let (acquired, completed) = (self.producers.acquired.load(Relaxed), self.completed());
        (held(acquired, self.returns_with(completed)), completed)
    }

    pub(super) fn mark(&self) -> u64 {
        self.producers.acquired.load(Relaxed)
    }

    /// How many permits have been acquired since `mark` gave this value.
    pub(super) fn acquired_since(&self, mark: u64) -> u64 {
        (self.mark() & !PARITY).wrapping_sub(mark & !PARITY) / PERMIT
    }

    /// Whether no permit was held, at some moment of the call.
    pub(super) fn are_all_free(&self) -> bool {
        // In this order, a task that finishes meanwhile cannot hide one that it submitted.
        let returns = self.returns();
        held(self.producers.acquired.load(Relaxed), returns) == 0
    }
}

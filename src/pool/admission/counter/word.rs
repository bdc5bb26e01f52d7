//! The word on which producers count the permits ever acquired, and pass the producer token.
//!
//! The count only rises. So a CAS that succeeds proves that nobody has taken the token meanwhile.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::sync::{AtomicU64, fence_after_rmw};

/// This bit of the word flips each time that the token is taken. The bits above count permits.
const PARITY: u64 = 1;
const PERMIT: u64 = 2;

/// Counts start just short of their wrap-around, so that every test crosses it.
pub(super) const ORIGIN: u64 = u64::MAX - 1;

/// How far one count is ahead of another, or 0 if it is behind. Counts have 63 bits, and wrap.
#[inline]
pub(super) fn lead(count: u64, other: u64) -> usize {
    usize::try_from((count.wrapping_sub(other) << 1) as i64 >> 1).unwrap_or(0)
}

/// The word at one moment.
#[derive(Clone, Copy)]
pub(super) struct Seen(u64);

impl Seen {
    #[inline]
    pub(super) fn count(self) -> u64 {
        self.0 / PERMIT
    }
}

/// The sole right to fill one shard's single-producer rings. A producer that finds it taken uses
/// the shared rings, so only a shutdown ever waits for it.
pub(crate) struct ProducerToken<'pool> {
    word: &'pool AcquiredWord,
    parity: u64,
}

impl ProducerToken<'_> {
    /// The holder wakes nobody when it gives the token back. So a thread that needs it back sleeps
    /// for this long at a time.
    pub(crate) const RECHECK: Duration = Duration::from_micros(100);

    #[inline(always)]
    pub(crate) fn shard(&self) -> usize {
        self.word.shard
    }
}

impl Drop for ProducerToken<'_> {
    #[inline]
    fn drop(&mut self) {
        // Release: pairs with `is_token_free`, for all that the holder did.
        self.word.token_parity.store(self.parity, Release);
    }
}

pub(super) struct AcquiredWord {
    word: AtomicU64,
    /// The token is free while this equals the parity of `word`. Its holder sets it so.
    token_parity: AtomicU64,
    shard: usize,
}

impl AcquiredWord {
    pub(super) fn new(count: u64, shard: usize) -> Self {
        let word = AtomicU64::new(count.wrapping_mul(PERMIT));
        Self { word, token_parity: AtomicU64::new(0), shard }
    }

    #[inline]
    pub(super) fn load(&self) -> Seen {
        // Acquire: pairs with `try_add`, so that `is_token_free` cannot mistake an older return of
        // the token, with the same parity, for the last one.
        Seen(self.word.load(Acquire))
    }

    /// Counts `permits` if the word is still `seen`, and then fences. That also takes the token, if
    /// it is free, so a producer that is alone needs no second CAS to enter the queue.
    #[inline(always)]
    pub(super) fn try_add(
        &self,
        seen: Seen,
        permits: usize,
    ) -> Result<Option<ProducerToken<'_>>, ()> {
        let gets_token = self.is_token_free(seen);
        let next = seen.0.wrapping_add(permits as u64 * PERMIT) ^ u64::from(gets_token);
        // Release: pairs with `load`.
        self.word.compare_exchange(seen.0, next, Release, Relaxed).map_err(drop)?;
        // Pairs with the fences of workers that retire or go to sleep, and of a shutdown.
        fence_after_rmw();
        Ok(gets_token.then(|| ProducerToken { word: self, parity: next & PARITY }))
    }

    /// Counts one permit, fences, and returns the count before.
    #[inline]
    pub(super) fn add_one(&self) -> u64 {
        let before = Seen(self.word.fetch_add(PERMIT, Relaxed));
        // As in `try_add`.
        fence_after_rmw();
        before.count()
    }

    #[inline]
    fn is_token_free(&self, seen: Seen) -> bool {
        // Acquire: pairs with the token's drop.
        self.token_parity.load(Acquire) == seen.0 & PARITY
    }

    pub(super) fn is_token_held(&self) -> bool {
        !self.is_token_free(self.load())
    }
}

//! The permits acquired in a sharded pool, where each shard counts its own.
//!
//! To add up the shards for every task would cost more than one shared word. So a shard first takes
//! a *lease*: it adds a block to a shared upper bound on that sum, and then counts up to the end of
//! the block by itself. While the bound shows room, nobody needs the sum. A lease reserves nothing,
//! so none has to be taken back before a refusal, and a frozen shard withholds no permit.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::word::{AcquiredWord, ORIGIN, Seen, lead};
use crate::queue::{UsedShards, thread_number};
use crate::sync::{AtomicU64, scaled};

/// With leases of this size, their shared word is written too seldom to matter.
const LARGEST_LEASE: usize = scaled(256, 1);
/// All leases together cover at most one part in this many of the limit.
const LEASED_PART: usize = 8;

pub(super) struct Shard {
    pub(super) word: AcquiredWord,
    /// The count up to which its leases reach. The word never gets beyond that.
    leased: AtomicU64,
}

pub(super) struct Shards {
    shards: Box<[CachePadded<Shard>]>,
    used: UsedShards,
    /// At least the sum of all `leased`.
    bound: CachePadded<AtomicU64>,
}

impl Shards {
    /// `count` must be a power of two.
    pub(super) fn new(count: usize) -> Self {
        let shard = |index| Shard { word: AcquiredWord::new(0, index), leased: AtomicU64::new(0) };
        Self {
            shards: (0..count).map(|index| shard(index).into()).collect(),
            used: UsedShards::new(),
            bound: AtomicU64::new(ORIGIN).into(),
        }
    }

    /// The current thread's shard and its word, with a lease for `permits` more.
    #[inline(always)]
    pub(super) fn own(&self, permits: usize, limit: usize) -> (&AcquiredWord, Seen) {
        let index = thread_number() & (self.shards.len() - 1);
        let shard = &*self.shards[index];
        let seen = shard.word.load();
        // Acquire: pairs with `lease`, for the bound and the set of used shards.
        if lead(shard.leased.load(Acquire), seen.count()) < permits {
            self.lease(index, permits, limit);
        }
        (&shard.word, seen)
    }

    #[inline(never)]
    fn lease(&self, index: usize, permits: usize, limit: usize) {
        self.used.add(index);
        let share = limit / (LEASED_PART * self.used.starting_at(0).count());
        let block = share.min(LARGEST_LEASE).max(permits) as u64;
        self.bound.fetch_add(block, Relaxed);
        // Release: pairs with `own`.
        self.shards[index].leased.fetch_add(block, Release);
    }

    /// At least `acquired`.
    #[inline(always)]
    pub(super) fn bound(&self) -> u64 {
        self.bound.load(Relaxed)
    }

    fn words(&self) -> impl Iterator<Item = &AcquiredWord> {
        self.used.starting_at(0).map(|index| &self.shards[index].word)
    }

    #[inline(never)]
    pub(super) fn acquired(&self) -> u64 {
        self.words().map(|word| word.load().count()).fold(ORIGIN, u64::wrapping_add)
    }

    pub(super) fn is_any_token_held(&self) -> bool {
        self.words().any(AcquiredWord::is_token_held)
    }
}

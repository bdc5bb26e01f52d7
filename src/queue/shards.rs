//! Which shard a thread submits to, and which shards are in use.

use std::cell::Cell;
use std::iter;
use std::sync::atomic::Ordering::Relaxed;

use crate::global::global;
use crate::sync::{AtomicU64, Counter, fence_after_rmw, scaled, thread_local};

global! {
    static LAST_NUMBER: Counter = Counter::new(0);
}

thread_local! {
    /// 0 until the thread first asks.
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

/// Numbers the threads that ask, from 0, so that they can spread evenly over some array.
#[inline]
pub(crate) fn thread_number() -> usize {
    #[cold]
    fn assign(number: &Cell<usize>) -> usize {
        number.set(LAST_NUMBER.fetch_add(1, Relaxed) as usize + 1);
        number.get()
    }
    NUMBER.with(|number| if number.get() == 0 { assign(number) } else { number.get() }) - 1
}

/// How many shards a sharded queue has: a power of two, and 64 at most. Submitters often outnumber
/// the CPUs of a small machine.
pub(crate) fn shard_count(cpus: usize) -> usize {
    cpus.next_power_of_two().clamp(scaled(8, 2), 64)
}

/// The shards that have ever been used, so that nobody has to look at the others. Shard 0 always
/// counts as used.
pub(crate) struct UsedShards(AtomicU64);

impl UsedShards {
    pub(crate) fn new() -> Self {
        Self(AtomicU64::new(1))
    }

    /// Whoever sees a later write of this thread, by a pair of fences, sees the shard too.
    #[inline]
    pub(crate) fn add(&self, shard: usize) {
        if self.0.load(Relaxed) & 1 << shard == 0 {
            self.0.fetch_or(1 << shard, Relaxed);
            // Pairs with the fence of a thread that goes to sleep, or shuts the pool down.
            fence_after_rmw();
        }
    }

    /// Each once, from `first` on and round.
    #[inline]
    pub(crate) fn starting_at(&self, first: usize) -> impl Iterator<Item = usize> + use<> {
        let mut left = self.0.load(Relaxed).rotate_right(first as u32);
        iter::from_fn(move || {
            let offset = (left != 0).then(|| left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some((first + offset) % 64)
        })
    }
}

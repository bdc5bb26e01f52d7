//! Any number of waiters, which can be counted and woken without a lock.
//!
//! Each waiter holds a slot, which has a bit that says it is asleep. A waiter sets its bit, fences,
//! and checks its condition once more. A waker changes the condition, fences, and reads the bits.
//! Of two `SeqCst` fences one comes first, so the waiter sees the change or the waker sees the bit.
//! A waker that clears a waiter's bit must wake that waiter.
//!
//! Blocks of slots stay once they are added. Two counts say whether any but the first is in use, so
//! that a past crowd of waiters costs nothing.

use std::future::poll_fn;
use std::iter::{once, once_with, successors};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::{Deadline, WakerCell};
use crate::once_box::OnceBox;
use crate::sync::{AtomicU64, fence, fence_after_rmw, scaled};

const SLOTS_PER_BLOCK: usize = scaled(64, 2);
/// The rank of a slot that is free, or was claimed without one.
const UNRANKED: u64 = u64::MAX;

/// A group of waiter slots. The list adds a block when all its slots are claimed.
///
/// Every submit reads `asleep` and `next`. The alignment keeps them off the cache lines of the
/// other fields of the struct that contains the list.
#[repr(C, align(128))]
struct Block {
    /// One bit for each slot whose holder is asleep, or about to be.
    asleep: AtomicU64,
    next: OnceBox<Block>,
    /// One bit for each slot that has a holder.
    claimed: AtomicU64,
    wakers: [WakerCell; SLOTS_PER_BLOCK],
    ranks: [AtomicU64; SLOTS_PER_BLOCK],
}

impl Block {
    fn new() -> Self {
        Self {
            asleep: AtomicU64::new(0),
            next: OnceBox::new(),
            claimed: AtomicU64::new(0),
            wakers: std::array::from_fn(|_| WakerCell::new()),
            ranks: std::array::from_fn(|_| AtomicU64::new(UNRANKED)),
        }
    }

    /// The index and the rank of each slot whose bit is in `slots`.
    fn ranks_of(&self, slots: u64) -> impl Iterator<Item = (usize, u64)> {
        let rests = successors(Some(slots), |rest| Some(rest & rest.wrapping_sub(1)));
        let indexes =
            rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize);
        indexes.map(|index| (index, self.ranks[index].load(Relaxed)))
    }

    /// Wakes the lowest sleeper whose bit is in `candidates`, and returns its index in the block.
    fn wake_lowest(&self, candidates: u64) -> Option<usize> {
        let mut asleep = self.asleep.load(Relaxed) & candidates;
        while asleep != 0 {
            let index = asleep.trailing_zeros() as usize;
            // Release: pairs with `is_woken` and `withdraw`, so the sleeper sees why it was woken.
            let before = self.asleep.fetch_and(!(1 << index), Release);
            if before & (1 << index) != 0 {
                self.wakers[index].wake();
                return Some(index);
            }
            asleep = before & candidates;
        }
        None
    }
}

/// A set of waiters. Before it counts or wakes sleepers, a caller must issue a `SeqCst` fence.
pub(crate) struct WaitList {
    first: Block,
    /// How many slots beyond the first block have a holder.
    later_holders: AtomicU64,
    /// How many of those are in a call that sleeps.
    later_sleepers: AtomicU64,
}

impl WaitList {
    pub(crate) fn new() -> Self {
        let (later_holders, later_sleepers) = (AtomicU64::new(0), AtomicU64::new(0));
        Self { first: Block::new(), later_holders, later_sleepers }
    }

    /// The first block, and the others unless `count` is zero.
    #[inline]
    fn blocks<'a>(&'a self, count: &'a AtomicU64) -> impl Iterator<Item = &'a Block> {
        let later = move || {
            let second = self.first.next.get().filter(|_| count.load(Relaxed) != 0);
            successors(second, |block| block.next.get())
        };
        once(&self.first).chain(once_with(later).flatten())
    }

    #[inline]
    fn blocks_with_sleepers(&self) -> impl Iterator<Item = &Block> {
        self.blocks(&self.later_sleepers)
    }

    /// Claims the lowest free slot, and adds a block if there is none.
    pub(crate) fn claim_slot(&self) -> WaiterSlot<'_> {
        let (mut block, mut base) = (&self.first, 0);
        loop {
            let lowest_free = |claimed: u64| claimed.trailing_ones() as usize;
            let claim = |claimed| {
                (lowest_free(claimed) < SLOTS_PER_BLOCK)
                    .then(|| claimed | 1 << lowest_free(claimed))
            };
            // Acquire: pairs with the previous holder's `drop`.
            if let Ok(before) = block.claimed.fetch_update(Acquire, Relaxed, claim) {
                let index = base + lowest_free(before);
                let _holder = Tally::if_later(index, &self.later_holders);
                return WaiterSlot { list: self, block, index, is_ranked: false, _holder };
            }
            block = block.next.get_or_init(Block::new);
            base += SLOTS_PER_BLOCK;
        }
    }

    /// Claims a slot for a waiter that `wake_in_turn` wakes before those of a higher rank.
    pub(crate) fn claim_ranked_slot(&self, rank: u64) -> WaiterSlot<'_> {
        let mut slot = self.claim_slot();
        slot.rank().store(rank, Relaxed);
        slot.is_ranked = true;
        slot
    }

    /// Whether the rank of any holder, asleep or not, passes `test`.
    pub(crate) fn has_rank(&self, test: impl Fn(u64) -> bool) -> bool {
        self.blocks(&self.later_holders)
            .flat_map(|block| block.ranks_of(block.claimed.load(Relaxed)))
            .any(|(_, rank)| rank != UNRANKED && test(rank))
    }

    /// Takes `rank` away from its holder, if it has one, and wakes that.
    pub(crate) fn revoke_rank(&self, rank: u64) {
        for block in self.blocks(&self.later_holders) {
            for (index, _) in block.ranks_of(block.claimed.load(Relaxed)).filter(|it| it.1 == rank)
            {
                if block.ranks[index].compare_exchange(rank, UNRANKED, Relaxed, Relaxed).is_ok() {
                    // Pairs with the fence in `WaiterSlot::announce`.
                    fence_after_rmw();
                    block.wake_lowest(1 << index);
                }
            }
        }
    }

    #[inline]
    pub(crate) fn has_sleepers(&self) -> bool {
        self.first.asleep.load(Relaxed) != 0
            || self.first.next.get().is_some() && self.has_later_sleepers()
    }

    #[inline(never)]
    fn has_later_sleepers(&self) -> bool {
        self.later_sleepers.load(Relaxed) != 0
            && self.blocks_with_sleepers().skip(1).any(|block| block.asleep.load(Relaxed) != 0)
    }

    pub(crate) fn sleepers(&self) -> usize {
        let sleepers = |block: &Block| block.asleep.load(Relaxed).count_ones() as usize;
        self.blocks_with_sleepers().map(sleepers).sum()
    }

    /// Wakes the sleeper in the lowest slot, so that those in high slots stay asleep.
    pub(crate) fn wake_lowest(&self) {
        self.blocks_with_sleepers().find_map(|block| block.wake_lowest(u64::MAX));
    }

    /// Wakes the sleeper with the lowest rank.
    #[cold]
    pub(crate) fn wake_in_turn(&self) {
        let first_sleeper = || {
            let sleepers = self.blocks_with_sleepers().flat_map(|block| {
                let ranks = block.ranks_of(block.asleep.load(Relaxed));
                ranks.map(move |(index, rank)| (rank, block, index))
            });
            sleepers.min_by_key(|&(rank, ..)| rank)
        };
        while let Some((_, block, index)) = first_sleeper()
            && block.wake_lowest(1 << index).is_none()
        {}
    }

    pub(crate) fn wake_all(&self) {
        for block in self.blocks_with_sleepers() {
            // Each slot is woken at most once, since its waiter may sleep again before we finish.
            let mut left = block.asleep.load(Relaxed);
            while let Some(index) = (left != 0).then(|| block.wake_lowest(left)).flatten() {
                left &= !(1 << index);
            }
        }
    }

    /// `wake_all`, for a caller that has not fenced.
    pub(crate) fn fence_and_wake_all(&self) {
        // Pairs with the fence in `WaiterSlot::announce`.
        fence(SeqCst);
        self.wake_all();
    }

    /// Blocks until `done`, and returns true, or until the deadline, and returns false. Whoever
    /// makes `done` true must then fence and call `wake_all`.
    pub(crate) fn block_until(&self, deadline: Deadline, done: impl Fn() -> bool) -> bool {
        let mut slot = None;
        while !done() {
            if deadline.has_passed() {
                return false;
            }
            slot.get_or_insert_with(|| self.claim_slot()).sleep(deadline, &done);
        }
        true
    }

    /// The async form of `block_until`.
    pub(crate) async fn until(&self, done: impl Fn() -> bool) {
        let slot = self.claim_slot();
        while !done() {
            slot.sleep_async(&done).await;
        }
    }
}

impl Drop for WaitList {
    fn drop(&mut self) {
        // Unlinked one by one, since a long chain would overflow the stack.
        let mut next = self.first.next.take();
        while let Some(mut block) = next {
            next = block.next.take();
        }
    }
}

/// Adds one to a count until it is dropped.
struct Tally<'list>(&'list AtomicU64);

impl<'list> Tally<'list> {
    /// Counts a slot that is not in the first block.
    fn if_later(index: usize, count: &'list AtomicU64) -> Option<Self> {
        (index >= SLOTS_PER_BLOCK).then(|| {
            count.fetch_add(1, Relaxed);
            Self(count)
        })
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// One waiter's slot in a [`WaitList`]. Dropping it frees the slot.
pub(crate) struct WaiterSlot<'list> {
    list: &'list WaitList,
    block: &'list Block,
    index: usize,
    is_ranked: bool,
    _holder: Option<Tally<'list>>,
}

impl WaiterSlot<'_> {
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    pub(crate) fn has_rank(&self) -> bool {
        self.rank().load(Relaxed) != UNRANKED
    }

    /// Sleeps until woken or until the deadline, unless `ready` returns true first. Returns true if
    /// a waker chose this slot.
    ///
    /// `ready` must only check the condition, not act on it. A waker may choose this slot while
    /// `ready` runs. The caller acts after the return, so that such a wake-up is not wasted.
    pub(crate) fn sleep(&self, deadline: Deadline, ready: impl FnOnce() -> bool) -> bool {
        let _sleeper = self.announce();
        (!ready() && self.waker().block_until(deadline, || self.is_woken())) || !self.withdraw()
    }

    /// The async form of `sleep`. The future may be woken and then dropped, or never polled again,
    /// so no other waiter may depend on it to act on a wake-up.
    pub(crate) async fn sleep_async(&self, ready: impl FnOnce() -> bool) {
        let _sleeper = self.announce();
        if !ready() {
            poll_fn(|cx| self.waker().poll_until(cx, || self.is_woken())).await;
        }
        self.withdraw();
    }

    fn bit(&self) -> u64 {
        1 << (self.index % SLOTS_PER_BLOCK)
    }

    fn waker(&self) -> &WakerCell {
        &self.block.wakers[self.index % SLOTS_PER_BLOCK]
    }

    fn rank(&self) -> &AtomicU64 {
        &self.block.ranks[self.index % SLOTS_PER_BLOCK]
    }

    /// Sets our `asleep` bit, so that wakers can choose this slot.
    fn announce(&self) -> Option<Tally<'_>> {
        let sleeper = Tally::if_later(self.index, &self.list.later_sleepers);
        self.block.asleep.fetch_or(self.bit(), Relaxed);
        // Pairs with the fence that a waker issues before it reads the bits.
        fence_after_rmw();
        sleeper
    }

    /// Whether our `asleep` bit is clear. After `announce`, that means that a waker chose this
    /// slot.
    fn is_woken(&self) -> bool {
        // Acquire: pairs with `wake_lowest`.
        self.block.asleep.load(Acquire) & self.bit() == 0
    }

    /// Clears our `asleep` bit. Returns false if a waker cleared it first.
    fn withdraw(&self) -> bool {
        // Acquire: pairs with `wake_lowest`.
        self.block.asleep.fetch_and(!self.bit(), Acquire) & self.bit() != 0
    }
}

impl Drop for WaiterSlot<'_> {
    fn drop(&mut self) {
        if !self.is_woken() {
            // A future has been dropped in mid-wait.
            self.withdraw();
            self.waker().clear();
        }
        if self.is_ranked {
            self.rank().store(UNRANKED, Relaxed);
        }
        // Release: pairs with `claim_slot`, so our use of the slot comes before the next holder's.
        self.block.claimed.fetch_and(!self.bit(), Release);
    }
}

#[cfg(all(test, not(feature = "test-facade")))]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_block_is_visited_once_a_crowd_has_gone() {
        let list = WaitList::new();
        let mut crowd = Vec::from_iter((0..2000).map(|rank| list.claim_ranked_slot(rank)));
        let last = crowd.pop().unwrap();
        drop(crowd);
        last.sleep(Deadline::Never, || {
            assert!(list.has_sleepers() && list.sleepers() == 1);
            true
        });
        assert_eq!(list.blocks_with_sleepers().count(), 1);
        assert!(list.has_rank(|rank| rank == 1999) && !list.has_rank(|rank| rank < 1999));
        drop(last);
        assert_eq!(list.blocks(&list.later_holders).count(), 1);
    }
}

//! Any number of waiters, which can be counted and woken without a lock.
//!
//! Each waiter holds a slot, which has a bit that says it is asleep. A waiter sets its bit, fences,
//! and checks its condition once more. A waker changes the condition, fences, and reads the bits.
//! Of two `SeqCst` fences one comes first, so the waiter sees the change or the waker sees the bit.
//! A waker that clears a waiter's bit must wake that waiter.

use std::future::poll_fn;
use std::iter::successors;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::{Deadline, WakerCell};
use crate::once_box::OnceBox;
use crate::sync::{AtomicU64, Counter, fence, fence_after_rmw, scaled};

const SLOTS_PER_BLOCK: usize = scaled(64, 2);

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
}

impl Block {
    fn new() -> Self {
        Self {
            asleep: AtomicU64::new(0),
            next: OnceBox::new(),
            claimed: AtomicU64::new(0),
            wakers: std::array::from_fn(|_| WakerCell::new()),
        }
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
    /// The slot at which `wake_in_turn` starts to search.
    next_to_wake: Counter,
}

impl WaitList {
    pub(crate) fn new() -> Self {
        Self { first: Block::new(), next_to_wake: Counter::new(0) }
    }

    #[inline]
    fn blocks(&self) -> impl Iterator<Item = &Block> {
        successors(Some(&self.first), |block| block.next.get())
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
                return WaiterSlot { block, index: base + lowest_free(before) };
            }
            block = block.next.get_or_init(Block::new);
            base += SLOTS_PER_BLOCK;
        }
    }

    #[inline]
    pub(crate) fn has_sleepers(&self) -> bool {
        let has_sleepers = |block: &Block| block.asleep.load(Relaxed) != 0;
        has_sleepers(&self.first)
            || self.first.next.get().is_some() && self.blocks().skip(1).any(has_sleepers)
    }

    pub(crate) fn sleepers(&self) -> usize {
        self.blocks().map(|block| block.asleep.load(Relaxed).count_ones() as usize).sum()
    }

    /// Wakes the sleeper in the lowest slot, so that those in high slots stay asleep.
    pub(crate) fn wake_lowest(&self) {
        self.wake_from(0);
    }

    /// Wakes one sleeper, in round-robin order of slots, so that none is passed over for ever.
    #[cold]
    pub(crate) fn wake_in_turn(&self) {
        let next_to_wake = self.next_to_wake.load(Relaxed) as usize;
        if let Some(woken) = self.wake_from(next_to_wake).or_else(|| self.wake_from(0)) {
            self.next_to_wake.store(woken as u64 + 1, Relaxed);
        }
    }

    pub(crate) fn wake_all(&self) {
        for block in self.blocks() {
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

    /// Wakes the lowest sleeper from `first_slot` on, and returns the index of its slot.
    fn wake_from(&self, first_slot: usize) -> Option<usize> {
        let bases = (0..).step_by(SLOTS_PER_BLOCK);
        self.blocks().zip(bases).skip(first_slot / SLOTS_PER_BLOCK).find_map(|(block, base)| {
            let candidates = u64::MAX << first_slot.saturating_sub(base);
            Some(base + block.wake_lowest(candidates)?)
        })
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

/// One waiter's slot in a [`WaitList`]. Dropping it frees the slot.
pub(crate) struct WaiterSlot<'list> {
    block: &'list Block,
    index: usize,
}

impl WaiterSlot<'_> {
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// Sleeps until woken or until the deadline, unless `ready` returns true first. Returns true if
    /// a waker chose this slot.
    ///
    /// `ready` must only check the condition, not act on it. A waker may choose this slot while
    /// `ready` runs. The caller acts after the return, so that such a wake-up is not wasted.
    pub(crate) fn sleep(&self, deadline: Deadline, ready: impl FnOnce() -> bool) -> bool {
        self.announce();
        (!ready() && self.waker().block_until(deadline, || self.is_woken())) || !self.withdraw()
    }

    /// The async form of `sleep`. The future may be woken and then dropped, or never polled again,
    /// so no other waiter may depend on it to act on a wake-up.
    pub(crate) async fn sleep_async(&self, ready: impl FnOnce() -> bool) {
        self.announce();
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

    /// Sets our `asleep` bit, so that wakers can choose this slot.
    fn announce(&self) {
        self.block.asleep.fetch_or(self.bit(), Relaxed);
        // Pairs with the fence that a waker issues before it reads the bits.
        fence_after_rmw();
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
        // Release: pairs with `claim_slot`, so our use of the slot comes before the next holder's.
        self.block.claimed.fetch_and(!self.bit(), Release);
    }
}

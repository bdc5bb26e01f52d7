//! Any number of waiters, which can be counted and woken without a lock.
//!
//! A waiter sets its bit, fences, and looks at its condition once more. A waker changes the
//! condition, fences, and reads the bits. Of two `SeqCst` fences one comes first, so the waiter
//! sees the change or the waker sees the bit. Whoever clears the bit of a waiter wakes it.

use std::future::poll_fn;
use std::iter::successors;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::{Deadline, WakerCell};
use crate::once_box::OnceBox;
use crate::sync::{AtomicU64, Counter, fence, fence_after_rmw, scaled};

const SEATS_PER_BLOCK: usize = scaled(64, 2);

// The alignment keeps the words that every submit reads clear of their owner's other fields.
#[repr(C, align(128))]
struct Block {
    asleep: AtomicU64,
    next: OnceBox<Block>,
    leased: AtomicU64,
    wakers: [WakerCell; SEATS_PER_BLOCK],
}

impl Block {
    fn new() -> Self {
        Self {
            asleep: AtomicU64::new(0),
            next: OnceBox::new(),
            leased: AtomicU64::new(0),
            wakers: std::array::from_fn(|_| WakerCell::new()),
        }
    }

    /// Wakes the lowest sleeper among `candidates`, and returns its place in the block.
    fn wake_lowest(&self, candidates: u64) -> Option<usize> {
        let mut asleep = self.asleep.load(Relaxed) & candidates;
        while asleep != 0 {
            let place = asleep.trailing_zeros() as usize;
            // Release: shows the sleeper the reason for the wake.
            let before = self.asleep.fetch_and(!(1 << place), Release);
            if before & (1 << place) != 0 {
                self.wakers[place].wake();
                return Some(place);
            }
            asleep = before & candidates;
        }
        None
    }
}

/// The methods that read or wake sleepers must follow a `SeqCst` fence.
pub(crate) struct WaitList {
    first: Block,
    /// The seat at which `wake_in_turn` starts to look.
    turn: Counter,
}

impl WaitList {
    pub(crate) fn new() -> Self {
        Self { first: Block::new(), turn: Counter::new(0) }
    }

    #[inline]
    fn blocks(&self) -> impl Iterator<Item = &Block> {
        successors(Some(&self.first), |block| block.next.get())
    }

    /// Leases the lowest free seat.
    pub(crate) fn claim_slot(&self) -> WaiterSlot<'_> {
        let (mut block, mut base) = (&self.first, 0);
        loop {
            let lowest_free = |leased: u64| leased.trailing_ones() as usize;
            let lease = |leased| {
                (lowest_free(leased) < SEATS_PER_BLOCK).then(|| leased | 1 << lowest_free(leased))
            };
            // Acquire: pairs with the last tenant's `drop`.
            if let Ok(before) = block.leased.fetch_update(Acquire, Relaxed, lease) {
                return WaiterSlot { block, index: base + lowest_free(before) };
            }
            block = block.next.get_or_init(Block::new);
            base += SEATS_PER_BLOCK;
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

    /// Wakes the sleeper in the lowest seat, so that those in high seats sleep on undisturbed.
    pub(crate) fn wake_lowest(&self) {
        self.wake_from(0);
    }

    /// Wakes one sleeper, going round the seats so that none is passed over for ever.
    #[cold]
    pub(crate) fn wake_in_turn(&self) {
        let turn = self.turn.load(Relaxed) as usize;
        if let Some(woken) = self.wake_from(turn).or_else(|| self.wake_from(0)) {
            self.turn.store(woken as u64 + 1, Relaxed);
        }
    }

    pub(crate) fn wake_all(&self) {
        for block in self.blocks() {
            // One pass only: a waiter may be back before we have finished.
            let mut left = block.asleep.load(Relaxed);
            while let Some(place) = (left != 0).then(|| block.wake_lowest(left)).flatten() {
                left &= !(1 << place);
            }
        }
    }

    /// `wake_all`, for a caller that has not fenced.
    pub(crate) fn fence_and_wake_all(&self) {
        // Pairs with the fence in `WaiterSlot::announce`.
        fence(SeqCst);
        self.wake_all();
    }

    fn wake_from(&self, first_seat: usize) -> Option<usize> {
        let bases = (0..).step_by(SEATS_PER_BLOCK);
        self.blocks().zip(bases).skip(first_seat / SEATS_PER_BLOCK).find_map(|(block, base)| {
            let candidates = u64::MAX << first_seat.saturating_sub(base);
            Some(base + block.wake_lowest(candidates)?)
        })
    }

    /// Blocks until `done` or the deadline. Whoever makes `done` true must call `wake_all`.
    pub(crate) fn block_until(&self, deadline: Deadline, done: impl Fn() -> bool) -> bool {
        let mut seat = None;
        while !done() {
            if deadline.has_passed() {
                return false;
            }
            seat.get_or_insert_with(|| self.claim_slot()).sleep(deadline, &done);
        }
        true
    }

    /// The async form of `block_until`.
    pub(crate) async fn until(&self, done: impl Fn() -> bool) {
        let seat = self.claim_slot();
        while !done() {
            seat.sleep_async(&done).await;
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

/// One waiter's place in a [`WaitList`].
pub(crate) struct WaiterSlot<'list> {
    block: &'list Block,
    index: usize,
}

impl WaiterSlot<'_> {
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// Sleeps until woken or the deadline, unless `ready`. Returns whether a waker chose this seat.
    ///
    /// `ready` must only look. The caller acts afterwards, and so honours any wake that it got.
    pub(crate) fn sleep(&self, deadline: Deadline, ready: impl FnOnce() -> bool) -> bool {
        self.announce();
        (!ready() && self.waker().block_until(deadline, || self.is_woken())) || !self.withdraw()
    }

    /// The async form of `sleep`. It can be dropped, or left unpolled, with a wake that it has not
    /// honoured, so nobody else may depend on that wake.
    pub(crate) async fn sleep_async(&self, ready: impl FnOnce() -> bool) {
        self.announce();
        if !ready() {
            poll_fn(|cx| self.waker().poll_until(cx, || self.is_woken())).await;
        }
        self.withdraw();
    }

    fn bit(&self) -> u64 {
        1 << (self.index % SEATS_PER_BLOCK)
    }

    fn waker(&self) -> &WakerCell {
        &self.block.wakers[self.index % SEATS_PER_BLOCK]
    }

    fn announce(&self) {
        self.block.asleep.fetch_or(self.bit(), Relaxed);
        // Pairs with the fence that a waker issues before it reads the bits.
        fence_after_rmw();
    }

    fn is_woken(&self) -> bool {
        // Acquire: pairs with `wake_lowest`.
        self.block.asleep.load(Acquire) & self.bit() == 0
    }

    /// Returns false if a waker cleared the bit first.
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
        // Release: orders our use of the seat before the next tenant's.
        self.block.leased.fetch_and(!self.bit(), Release);
    }
}

//! What the participants of one scope share: the deques, and who is searching, busy or asleep.

#![forbid(unsafe_code)]

use std::iter::successors;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::once_box::OnceBox;
use crate::sync::deque::{Stealer, Worker as Deque};
use crate::sync::{AtomicU64, Mutex, fence, fence_after_rmw, lock};
use crate::wait::{Deadline, WakerCell};

const BUSY: u64 = 1;
const ARRIVAL: u64 = 1 << 24;

/// A deque, which one participant at a time may borrow. Anyone may steal from it.
struct DequeSlot<T> {
    stealer: Stealer<T>,
    /// `None` while it is borrowed.
    deque: Mutex<Option<Deque<T>>>,
    next: OnceBox<Self>,
}

impl<T> DequeSlot<T> {
    fn new() -> Self {
        let deque = Deque::new_lifo();
        Self { stealer: deque.stealer(), deque: Mutex::new(Some(deque)), next: OnceBox::new() }
    }
}

pub(super) struct ScopeState<T> {
    deques: DequeSlot<T>,
    /// Includes helpers that have been called for, and have not arrived yet.
    searching: AtomicU64,
    /// `| times that a helper has turned busy: 40 | helpers that are busy: 24 |`
    helpers: AtomicU64,
    owner_asleep: AtomicU64,
    ended: AtomicU64,
    owner: WakerCell,
}

impl<T> ScopeState<T> {
    pub(super) fn new() -> Self {
        Self {
            deques: DequeSlot::new(),
            searching: AtomicU64::new(0),
            helpers: AtomicU64::new(0),
            owner_asleep: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            owner: WakerCell::new(),
        }
    }

    /// Lends `work` a deque that nobody else has, or a new one. `work` must return it.
    pub(super) fn lend_deque<R>(&self, work: impl FnOnce(Deque<T>) -> (Deque<T>, R)) -> R {
        let mut slot = &self.deques;
        let deque = loop {
            match lock(&slot.deque).take() {
                Some(deque) => break deque,
                None => slot = slot.next.get_or_init(DequeSlot::new),
            }
        };
        let (deque, result) = work(deque);
        *lock(&slot.deque) = Some(deque);
        result
    }

    /// The deques that seem to hold a task.
    pub(super) fn victims(&self) -> impl Iterator<Item = &Stealer<T>> {
        let slots = successors(Some(&self.deques), |slot| slot.next.get());
        slots.map(|slot| &slot.stealer).filter(|stealer| !stealer.is_empty())
    }

    pub(super) fn has_tasks(&self) -> bool {
        self.victims().next().is_some()
    }

    pub(super) fn start_searching(&self) {
        self.searching.fetch_add(1, Relaxed);
    }

    pub(super) fn stop_searching(&self) {
        self.searching.fetch_sub(1, Relaxed);
        // Pairs with the fence in `Participant::push`.
        fence_after_rmw();
    }

    /// Must follow a `SeqCst` fence.
    #[inline]
    pub(super) fn has_searcher(&self) -> bool {
        self.searching.load(Relaxed) != 0
    }

    /// Counts a helper as busy while it steals and runs tasks.
    pub(super) fn while_busy<R>(&self, work: impl FnOnce() -> R) -> R {
        self.helpers.fetch_add(BUSY + ARRIVAL, Relaxed);
        // Pairs with the fence in `is_done`.
        fence(Release);
        let result = work();
        // Release: pairs with `is_done`.
        if self.helpers.fetch_sub(BUSY, Release) % ARRIVAL == BUSY {
            self.owner.wake();
        }
        result
    }

    fn has_busy_helper(&self) -> bool {
        !self.helpers.load(Relaxed).is_multiple_of(ARRIVAL)
    }

    /// Whether the owner has nothing to wait for: it can steal a task, or no helper is busy.
    pub(super) fn owner_can_go_on(&self) -> bool {
        self.has_tasks() || !self.has_busy_helper()
    }

    /// For the owner, between its tasks: whether every task has ended.
    pub(super) fn is_done(&self) -> bool {
        // Acquire: pairs with `while_busy`, for all that the tasks did, and for any that were left.
        let before = self.helpers.load(Acquire);
        before.is_multiple_of(ARRIVAL) && !self.has_tasks() && {
            // Pairs with the fence in `while_busy`: if a deque is empty because a helper has just
            // stolen from it, we see that helper's arrival.
            fence(Acquire);
            self.helpers.load(Relaxed) == before
        }
    }

    /// For the owner, as a searcher: sleeps until there may be a task, or no helper is busy.
    pub(super) fn sleep_as_owner(&self) {
        self.owner_asleep.swap(1, Relaxed);
        self.stop_searching();
        let is_called = || self.owner_asleep.load(Relaxed) == 0;
        let must_wake = || is_called() || self.owner_can_go_on();
        self.owner.block_until(Deadline::Never, must_wake);
        self.owner_asleep.swap(0, Relaxed);
        self.start_searching();
    }

    /// Returns false if the owner is not asleep, or another thread is waking it.
    pub(super) fn wake_owner(&self) -> bool {
        let is_asleep =
            self.owner_asleep.load(Relaxed) != 0 && self.owner_asleep.swap(0, Relaxed) != 0;
        if is_asleep {
            self.owner.wake();
        }
        is_asleep
    }

    /// Lets helpers leave without waiting for their search to time out.
    pub(super) fn end(&self) {
        self.ended.store(1, Relaxed);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(Relaxed) != 0
    }
}

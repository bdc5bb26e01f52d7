//! Those who wait for a moment at which no permit is held.
//!
//! That moment may be over before a waiter has woken, so waiters do not look for it themselves.
//! Each takes a number, and whoever sees the moment calls all the numbers taken before it looked.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU64, fence_after_rmw};
use crate::wait::{Deadline, WaitList};

/// A waiter's number.
#[derive(Clone, Copy)]
pub(crate) struct IdleTicket(u64);

pub(super) struct IdleWaiters {
    last_taken: AtomicU64,
    last_called: AtomicU64,
    sleepers: WaitList,
}

impl IdleWaiters {
    pub(super) fn new() -> Self {
        Self {
            last_taken: AtomicU64::new(0),
            last_called: AtomicU64::new(0),
            sleepers: WaitList::new(),
        }
    }

    /// The caller must then call `signal_if`, in case the pool is idle already.
    pub(super) fn take_ticket(&self) -> IdleTicket {
        // Release: pairs with `signal_if`, which must count the permits that this thread acquired.
        let ticket = self.last_taken.fetch_add(1, Release) + 1;
        // Pairs with the fence of a thread that has given back a permit.
        fence_after_rmw();
        IdleTicket(ticket)
    }

    /// Must follow a `SeqCst` fence.
    #[inline]
    pub(super) fn signal_if(&self, is_idle: impl FnOnce() -> bool) {
        // This is read first, since a later waiter may have submitted a task that we do not see.
        // Acquire: pairs with `take_ticket`.
        let taken = self.last_taken.load(Acquire);
        if taken != 0 && taken > self.last_called.load(Relaxed) && is_idle() {
            self.call_up_to(taken);
        }
    }

    #[cold]
    fn call_up_to(&self, ticket: u64) {
        // Release: pairs with `is_called`, for all that the finished tasks did.
        let raise = |called| (called < ticket).then_some(ticket);
        if self.last_called.fetch_update(Release, Relaxed, raise).is_ok() {
            self.sleepers.fence_and_wake_all();
        }
    }

    fn is_called(&self, ticket: IdleTicket) -> bool {
        // Acquire: pairs with `call_up_to`.
        self.last_called.load(Acquire) >= ticket.0
    }

    pub(super) fn block(&self, ticket: IdleTicket, deadline: Deadline) -> bool {
        self.sleepers.block_until(deadline, || self.is_called(ticket))
    }

    pub(super) async fn until_called(&self, ticket: IdleTicket) {
        self.sleepers.until(|| self.is_called(ticket)).await;
    }
}

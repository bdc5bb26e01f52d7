//! The threads and futures that wait for a permit, and whose turn it is.
//!
//! Each waiter has a ticket. After a millisecond it is *starving*, and from then on nobody who came
//! later takes the last free permit. No permit is handed over, so a waiter that is frozen, or is no
//! longer polled, keeps that one permit from the others and no more.
//!
//! The oldest waiter never goes on sleeping beside a free permit: whoever frees one wakes the
//! oldest thread that is asleep and the first future, and so does a waiter that leaves room behind.
//!
//! Each method that signals or wakes must follow a `SeqCst` fence, as `WaitList` explains.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::ticket::{Ticket, Tickets, starving};
use super::wait_queue::WaitQueue;
use crate::sync::Counter;
use crate::wait::{Deadline, WaitList, WaiterSlot};

pub(super) struct Waiters {
    /// How many there are. Every submit reads this, and no worker does.
    count: CachePadded<Counter>,
    tickets: CachePadded<Tickets>,
    /// How many threads wait, including those that only pause and have no ticket yet.
    blocked: CachePadded<Counter>,
    /// Every waiting thread has a slot here, ranked by its ticket. It sleeps here once it starves.
    threads: WaitList,
    /// Where it sleeps until then, if the pool has a queue. Only a worker that has run out of tasks
    /// wakes it, which spares the workers a system call for each task.
    draining: WaitList,
    futures: WaitQueue,
    /// Those of the futures that are polled by workers of other pools.
    on_workers: WaitList,
}

/// Adds one to a count until it is dropped.
pub(super) struct Counted<'pool>(&'pool Counter);

impl<'pool> Counted<'pool> {
    fn new(count: &'pool Counter) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Waiters {
    pub(super) fn new() -> Self {
        Self {
            count: Counter::new(0).into(),
            tickets: Tickets::new().into(),
            blocked: Counter::new(0).into(),
            threads: WaitList::new(),
            draining: WaitList::new(),
            futures: WaitQueue::new(),
            on_workers: WaitList::new(),
        }
    }

    pub(super) fn arrive(&self) -> (Ticket, Counted<'_>) {
        (self.tickets.take(), Counted::new(&self.count))
    }

    pub(super) fn note_blocked(&self) -> Counted<'_> {
        Counted::new(&self.blocked)
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count.load(Relaxed) as usize
    }

    pub(super) fn tickets(&self) -> &Tickets {
        &self.tickets
    }

    pub(super) fn futures(&self) -> &WaitQueue {
        &self.futures
    }

    /// A thread keeps its turn for as long as it holds this slot.
    pub(super) fn add_thread(&self, ticket: Ticket) -> WaiterSlot<'_> {
        self.threads.claim_ranked_slot(ticket)
    }

    /// Ends a thread's turn at once. The thread leaves when it gets to run.
    pub(super) fn revoke(&self, ticket: Ticket) {
        self.threads.revoke_rank(ticket);
    }

    pub(super) fn sleep_until_drained(
        &self,
        ticket: Ticket,
        deadline: Deadline,
        ready: impl FnOnce() -> bool,
    ) -> bool {
        self.draining.claim_ranked_slot(ticket).sleep(deadline, ready)
    }

    /// Whether a newcomer must leave the last free permit.
    pub(super) fn is_any_starving(&self) -> bool {
        let is_starving = starving();
        self.threads.has_rank(&is_starving)
            || self.futures.has_starved() && self.futures.first().is_some_and(is_starving)
    }

    /// Whether the holder of `ticket` must leave the last free permit.
    pub(super) fn is_any_starving_before(&self, ticket: Ticket) -> bool {
        let is_starving = starving();
        let goes_first = |other| other < ticket && is_starving(other);
        self.threads.has_rank(goes_first) || self.futures.first().is_some_and(goes_first)
    }

    #[inline]
    pub(super) fn wants_room(&self) -> bool {
        self.threads.has_sleepers() || self.futures.is_first_asleep()
    }

    #[inline]
    pub(super) fn signal_room(&self) {
        if self.threads.has_sleepers() {
            self.threads.wake_in_turn();
        }
        // It may never be polled again, so it takes no wake-up from a thread.
        if self.futures.is_first_asleep() {
            self.futures.wake_first();
        }
    }

    /// Wakes a thread, unless `enough` are awake and about to submit. Their tasks will bring a
    /// worker here again.
    pub(super) fn signal_drained(&self, enough: usize) {
        let asleep = || self.draining.sleepers() + self.threads.sleepers();
        if self.draining.has_sleepers() && (self.blocked.load(Relaxed) as usize) < asleep() + enough
        {
            self.draining.wake_in_turn();
        }
    }

    pub(super) fn wake_threads(&self) {
        self.threads.wake_all();
        self.draining.wake_all();
    }

    pub(super) fn prompt(&self) {
        self.wake_threads();
        self.on_workers.wake_all();
    }

    pub(super) async fn watch_prompts(&self, done: impl Fn() -> bool) {
        self.on_workers.until(done).await;
    }

    pub(super) fn wake_threads_and_futures(&self) {
        self.wake_threads();
        self.futures.wake_all();
    }
}

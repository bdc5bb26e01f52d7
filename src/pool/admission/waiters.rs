//! The threads and futures that wait for a permit.
//!
//! Each method that signals or wakes must follow a `SeqCst` fence, as `WaitList` explains.

use std::time::Duration;

use super::wait_queue::WaitQueue;
use crate::wait::{Deadline, WaitList};

/// The longest that a submitter waits for a deep queue to run dry.
const DRAIN_LIMIT: Duration = Duration::from_millis(1);

pub(super) struct Waiters {
    /// Threads that wait for one permit.
    threads: WaitList,
    /// Threads that wait, briefly, for a deep queue to run dry.
    draining: WaitList,
    /// The first of the futures that wait for one permit. It may never be polled again, so it gets
    /// a wake of its own, and takes none from a thread.
    first_future: WaitList,
    futures: WaitQueue,
    /// Those of the futures that are polled by workers of other pools.
    on_workers: WaitList,
}

impl Waiters {
    pub(super) fn new() -> Self {
        Self {
            threads: WaitList::new(),
            draining: WaitList::new(),
            first_future: WaitList::new(),
            futures: WaitQueue::new(),
            on_workers: WaitList::new(),
        }
    }

    /// Repeats `attempt` until it gives an answer, and sleeps in between unless `may_have_room`.
    pub(super) fn block_for_room<T>(
        &self,
        deadline: Deadline,
        attempt: impl Fn() -> Option<T>,
        may_have_room: impl Fn() -> bool,
    ) -> T {
        if let Some(answer) = attempt() {
            return answer;
        }
        let slot = self.threads.claim_slot();
        loop {
            if let Some(answer) = attempt() {
                return answer;
            }
            slot.sleep(deadline, &may_have_room);
        }
    }

    /// The async form of `block_for_room`. Futures that have to wait do so in order.
    pub(super) async fn await_room<T>(
        &self,
        attempt: impl Fn() -> Option<T>,
        may_have_room: impl Fn() -> bool,
    ) -> T {
        if let Some(answer) = attempt() {
            return answer;
        }
        let _first = self.futures.reach_front().await;
        let slot = self.first_future.claim_slot();
        loop {
            if let Some(answer) = attempt() {
                return answer;
            }
            slot.sleep_async(&may_have_room).await;
        }
    }

    pub(super) fn sleep_until_drained(&self, deadline: Deadline, has_room: impl FnOnce() -> bool) {
        self.draining.claim_slot().sleep(deadline.min(Deadline::after(DRAIN_LIMIT)), has_room);
    }

    #[inline]
    pub(super) fn wants_room(&self) -> bool {
        self.threads.has_sleepers() || self.first_future.has_sleepers()
    }

    #[inline]
    pub(super) fn signal_room(&self) {
        if self.threads.has_sleepers() {
            self.threads.wake_in_turn();
        }
        if self.first_future.has_sleepers() {
            self.first_future.wake_in_turn();
        }
    }

    pub(super) fn signal_drained(&self) {
        if self.draining.has_sleepers() {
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
        self.first_future.wake_all();
    }
}

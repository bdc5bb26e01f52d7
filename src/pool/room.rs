//! Waiting for a place in a full pool.

use std::time::Duration;

use super::places::Baton;
use super::rejected::RejectReason::{self, Full};
use super::shared::{PoolHandle, Shared};
use crate::task::Host;
use crate::wait::Deadline;

/// How far a pool's own workers may overfill it, since they cannot wait for room.
pub(super) const OVERDRAFT: usize = 4_000_000;

/// From this capacity on, a queue keeps its workers busy while a submitter is away for a moment.
const DEEP_QUEUE: usize = 64;
/// How long a submitter lets the workers get ahead before it looks for room again.
const HEAD_START: Duration = Duration::from_micros(4);
/// How long a submitter leaves a deep queue alone, unless it runs dry.
const REFILL_DELAY: Duration = Duration::from_millis(1);

impl Shared {
    /// Whether `take_place` is worth another try.
    fn may_have_room(&self) -> bool {
        self.ctl.load().is_shut_down()
            || self.sweep_dead_entries()
            || !self.places.exceed(self.limits.places() - 1)
    }
}

impl PoolHandle {
    pub(super) fn wait_for_place(
        &self,
        limit: Duration,
    ) -> Result<Option<Baton<'_>>, RejectReason> {
        let pool = &*self.0;
        if pool.settings.id.needs_this_thread() {
            return self.take_place(OVERDRAFT);
        }
        let deadline = Deadline::after(limit);
        let answer = || {
            Some(self.take_place(0))
                .filter(|got| !matches!(got, Err(Full)) || deadline.has_passed())
        };

        pool.spinner().pause(HEAD_START.min(limit));
        // To be woken for each place would cost the workers a system call per task, and to stay
        // awake for a few places at a time would cost them a CPU.
        let is_nearly_full =
            || pool.places.exceed(pool.limits.places().saturating_sub(DEEP_QUEUE / 2));
        if pool.limits.capacity() >= DEEP_QUEUE && is_nearly_full() {
            let refill_by = deadline.min(Deadline::after(REFILL_DELAY));
            pool.waiters
                .refill
                .claim_slot()
                .sleep(refill_by, || pool.ctl.load().is_shut_down() || !is_nearly_full());
        }
        if let Some(answer) = answer() {
            return answer;
        }
        let seat = pool.waiters.room.claim_slot();
        loop {
            if let Some(answer) = answer() {
                return answer;
            }
            seat.sleep(deadline, || pool.may_have_room());
        }
    }

    /// The place is taken in the poll that returns it, so a future that is dropped holds none.
    pub(super) async fn await_place(&self) -> Result<(), RejectReason> {
        let pool = &*self.0;
        let answer = || {
            let overdraft = if pool.settings.id.needs_this_thread() { OVERDRAFT } else { 0 };
            // The baton must not be held while the next in line is woken.
            Some(self.take_place(overdraft).map(drop))
                .filter(|&got| got != Err(Full) || overdraft > 0)
        };
        if let Some(answer) = answer() {
            return answer;
        }
        let _turn = pool.waiters.async_line.turn().await;
        let seat = pool.waiters.async_room.claim_slot();
        loop {
            if let Some(answer) = answer() {
                return answer;
            }
            seat.sleep_async(|| pool.may_have_room()).await;
        }
    }
}

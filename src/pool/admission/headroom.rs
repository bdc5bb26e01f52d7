//! Room beyond the limit, for waiters that overcommitting submitters keep overtaking.
//!
//! Tasks that resubmit themselves can keep a pool overfull for ever, so that no permit is ever
//! free. Waiters then get a ceiling of their own, a little above what the pool holds. Their tasks
//! may add to the load for good, so each raise of that ceiling takes twice as long as the last.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::ticket::Ticket;
use crate::sync::{Counter, epoch};

/// How far above the permits that are held a raise puts the ceiling.
const STEP: usize = 16;
/// The time from the first raise to the second.
const FIRST_DELAY: Duration = Duration::from_millis(1);

pub(super) struct Headroom {
    /// The last ticket that had been taken when a submitter overcommitted.
    overtaken_up_to: Counter,
    /// How many permits beyond the limit may be held once a waiter has its own.
    permits: Counter,
    /// The time from the last raise to the next, in nanoseconds. Zero before the first.
    delay: Counter,
    /// When the last raise was, in nanoseconds since `epoch`.
    raised_at: Counter,
}

impl Headroom {
    pub(super) fn new() -> Self {
        let [overtaken_up_to, permits, delay, raised_at] = [0; 4].map(Counter::new);
        Self { overtaken_up_to, permits, delay, raised_at }
    }

    pub(super) fn note_overcommit(&self, last_ticket: Ticket) {
        // No store without a change, since workers may come here for every task.
        if self.overtaken_up_to.load(Relaxed) < last_ticket {
            self.overtaken_up_to.store(last_ticket, Relaxed);
        }
    }

    pub(super) fn has_overcommit_since(&self, ticket: Ticket) -> bool {
        self.overtaken_up_to.load(Relaxed) >= ticket
    }

    /// The headroom of a pool that is `excess` permits over its limit, after a raise if that is
    /// needed and due.
    pub(super) fn permits(&self, excess: usize) -> usize {
        let (now, raised_at) = (epoch().elapsed().as_nanos() as u64, self.raised_at.load(Relaxed));
        let delay = self.delay.load(Relaxed);
        if excess as u64 + 1 >= self.permits.load(Relaxed)
            && now.saturating_sub(raised_at) >= delay
            && self.raised_at.compare_exchange(raised_at, now, Relaxed, Relaxed).is_ok()
        {
            self.delay.store(delay.saturating_mul(2).max(FIRST_DELAY.as_nanos() as u64), Relaxed);
            self.permits.store((excess + STEP) as u64, Relaxed);
        }
        self.permits.load(Relaxed) as usize
    }

    /// For one who has seen that the pool is not overfull.
    #[inline]
    pub(super) fn reset(&self) {
        if self.permits.load(Relaxed) != 0 {
            self.permits.store(0, Relaxed);
            self.delay.store(0, Relaxed);
        }
    }
}

#[cfg(all(test, not(feature = "test-facade")))]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn waiters_that_stay_for_good_add_only_a_step_for_each_doubling_of_time() {
        let (headroom, start) = (Headroom::new(), Instant::now());
        let mut excess = 500;
        while excess < 500 + 6 * STEP {
            excess = headroom.permits(excess);
        }
        assert!(start.elapsed() >= FIRST_DELAY * 31);
        headroom.reset();
        assert_eq!(headroom.permits(3), 3 + STEP);
    }
}

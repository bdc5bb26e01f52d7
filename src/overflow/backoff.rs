//! Exponential back-off, for the retries of a job and for calls to a store that fails.

use std::time::Duration;

use crate::wait::Deadline;

/// A delay that starts at `first` and doubles with each failure, up to `longest`.
#[derive(Clone, Copy, Debug)]
pub(super) struct ExponentialBackoff {
    pub(super) first: Duration,
    pub(super) longest: Duration,
}

impl ExponentialBackoff {
    /// The delay after this many `failures` in a row, which must be at least 1.
    pub(super) fn after(self, failures: u32) -> Duration {
        // The loop can stop at 64, since by then even a nanosecond has grown past any delay that is
        // allowed.
        (1..failures.min(64)).fold(self.first, |wait, _| wait.saturating_mul(2)).min(self.longest)
    }
}

const BETWEEN_STORE_CALLS: ExponentialBackoff =
    ExponentialBackoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };

/// One thread's back-off from a store that fails, so that it does not retry in a tight loop. The
/// default value is not backing off.
#[derive(Default)]
pub(super) struct StoreBackoff {
    failures: u32,
    until: Option<Deadline>,
}

impl StoreBackoff {
    /// Counts a failure, and starts the next delay.
    pub(super) fn record_failure(&mut self) {
        self.failures = self.failures.saturating_add(1);
        self.until = Some(Deadline::after(BETWEEN_STORE_CALLS.after(self.failures)));
    }

    /// When the current delay ends, or `None` if the store may be called now.
    pub(super) fn end(&self) -> Option<Deadline> {
        self.until.filter(|until| !until.has_passed())
    }
}

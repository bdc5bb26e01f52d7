//! Waits that double.

use std::time::Duration;

use crate::wait::Deadline;

#[derive(Clone, Copy, Debug)]
pub(super) struct Doubling {
    pub(super) first: Duration,
    pub(super) longest: Duration,
}

impl Doubling {
    /// The wait after `failures` in a row, of which there is at least one.
    pub(super) fn after(self, failures: u32) -> Duration {
        // Sixty-four doublings take a nanosecond past any wait that is allowed.
        (1..failures.min(64)).fold(self.first, |wait, _| wait.saturating_mul(2)).min(self.longest)
    }
}

const BETWEEN_STORE_CALLS: Doubling =
    Doubling { first: Duration::from_millis(50), longest: Duration::from_secs(2) };

/// Keeps a thread from hammering a store that fails.
#[derive(Default)]
pub(super) struct Pause {
    failures: u32,
    until: Option<Deadline>,
}

impl Pause {
    pub(super) fn lengthen(&mut self) {
        self.failures = self.failures.saturating_add(1);
        self.until = Some(Deadline::after(BETWEEN_STORE_CALLS.after(self.failures)));
    }

    /// The end of the pause, unless it is over.
    pub(super) fn end(&self) -> Option<Deadline> {
        self.until.filter(|until| !until.has_passed())
    }
}

//! A flag that every send reads, and that seldom changes.

use std::sync::atomic::Ordering::Relaxed;

use crate::sync::Counter;

/// It is only a hint, and orders no other memory. Calls to `set` must not race with each other.
pub(super) struct ReadMostlyFlag(Counter);

impl ReadMostlyFlag {
    /// A flag that is not set.
    pub(super) fn new() -> Self {
        Self(Counter::new(0))
    }

    #[inline]
    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Writes only if the value changes, since a write takes the cache line from every sender.
    pub(super) fn set(&self, value: bool) {
        if self.get() != value {
            self.0.store(value.into(), Relaxed);
        }
    }
}

//! A count of events, for statistics.

use std::sync::atomic::Ordering::Relaxed;

use crate::sync::Counter;

/// All threads write the same word, so this is only for events that are off the hot path.
#[derive(Default)]
pub(crate) struct EventCount(Counter);

impl EventCount {
    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn add_one(&self) {
        self.add(1);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

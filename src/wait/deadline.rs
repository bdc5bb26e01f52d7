//! Time limits that accept any `Duration`.

use std::time::Duration;

use crate::sync::{Instant, thread};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deadline {
    At(Instant),
    Never,
}

impl Deadline {
    pub(crate) fn after(limit: Duration) -> Self {
        Self::counted_from(Instant::now(), limit)
    }

    pub(crate) fn counted_from(start: Instant, limit: Duration) -> Self {
        start.checked_add(limit).map_or(Self::Never, Self::At)
    }

    pub(crate) fn has_passed(self) -> bool {
        matches!(self, Self::At(end) if end <= Instant::now())
    }

    /// Parks the thread until this deadline at the latest.
    pub(super) fn park(self) {
        match self {
            Self::At(end) => thread::park_timeout(end.saturating_duration_since(Instant::now())),
            Self::Never => thread::park(),
        }
    }
}

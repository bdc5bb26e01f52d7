//! Time limits that accept any `Duration`.

use std::time::Duration;

use crate::sync::{Instant, thread};

/// The time since a start, as of the last look at the clock. Reading it costs nothing.
pub(crate) struct Stopwatch {
    start: Instant,
    reading: Duration,
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { start: Instant::now(), reading: Duration::ZERO }
    }

    pub(crate) fn update(&mut self) {
        self.reading = self.reading.max(self.start.elapsed());
    }

    #[inline]
    pub(crate) fn reading(&self) -> Duration {
        self.reading
    }

    /// The moment at which the watch reaches `limit`.
    pub(crate) fn deadline(&self, limit: Duration) -> Deadline {
        self.start.checked_add(limit).map_or(Deadline::Never, Deadline::At)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deadline {
    At(Instant),
    Never,
}

impl Deadline {
    pub(crate) fn after(limit: Duration) -> Self {
        Stopwatch::start().deadline(limit)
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

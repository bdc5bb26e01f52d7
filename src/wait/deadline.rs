//! Time limits that accept any `Duration`.

use std::time::Duration;

use crate::sync::{Instant, epoch, thread};

/// The time since a start, as of the last `update`. Only `update` reads the clock, so `reading`
/// costs nothing.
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

    /// Starts again from now, and returns the time since the last reading.
    pub(crate) fn restart(&mut self) -> Duration {
        let last = std::mem::replace(self, Self::start());
        self.start.saturating_duration_since(last.start).saturating_sub(last.reading)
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

/// When a wait gives up. A limit too long for an `Instant` becomes `Never`.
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

    /// Parks the thread until this deadline at the latest. It may return earlier for no reason.
    pub(super) fn park(self) {
        match self {
            Self::At(end) => thread::park_timeout(end.saturating_duration_since(Instant::now())),
            Self::Never => thread::park(),
        }
    }
}

/// A point in time in 8 bytes: the nanoseconds since `epoch`. Anything beyond their range, about
/// 584 years, becomes `NEVER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    pub(crate) const NEVER: Self = Self(u64::MAX);
    pub(crate) const EPOCH: Self = Self(0);

    /// For an atomic. The bits of two moments compare as the moments do.
    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(crate) fn now() -> Self {
        Self(0).plus(epoch().elapsed())
    }

    pub(crate) fn after(delay: Duration) -> Self {
        Self::now().plus(delay)
    }

    pub(crate) fn at(instant: Instant) -> Self {
        Self(0).plus(instant.saturating_duration_since(epoch()))
    }

    pub(crate) fn plus(self, length: Duration) -> Self {
        Self(self.0.saturating_add(length.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    /// The time from `earlier` to this moment, or zero if `earlier` is in fact later.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// Whether this moment is now or in the past.
    pub(crate) fn has_come(self) -> bool {
        self <= Self::now()
    }

    pub(crate) fn deadline(self) -> Deadline {
        let instant =
            epoch().checked_add(Duration::from_nanos(self.0)).filter(|_| self != Self::NEVER);
        instant.map_or(Deadline::Never, Deadline::At)
    }
}

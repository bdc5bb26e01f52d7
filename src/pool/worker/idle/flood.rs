//! Notices a flood of tasks.
//!
//! A worker that chases the producer pulls each slot away while it is being written. One that drops
//! behind for a moment lets both run several times as fast.

use std::time::Duration;

const TAIL_REFRESH_INTERVAL: u32 = 256;

/// Tasks closer together than this belong to one streak.
const STREAK_GAP: Duration = Duration::from_nanos(500);
/// The streak that is taken for a flood: at first, and after many mistakes.
const LEAST_THRESHOLD: u32 = 64;
const MOST_THRESHOLD: u32 = 8192;
/// More tasks than a steady stream brings in one time slice.
pub(super) const BURST: u32 = 2048;
/// How long a worker leaves a flooding producer alone.
const PAUSE: Duration = Duration::from_micros(4);
/// The fewest tasks that such a pause must bring.
const WORTH_A_PAUSE: u32 = 32;

pub(super) struct FloodDetector {
    streak: u32,
    threshold: u32,
    paused: bool,
}

impl FloodDetector {
    pub(super) fn new() -> Self {
        Self { streak: 0, threshold: LEAST_THRESHOLD, paused: false }
    }

    /// Returns whether it is time to refresh the queue's cached tail: straight after a pause, and
    /// now and then.
    #[inline]
    pub(super) fn note_task(&mut self) -> bool {
        self.streak = self.streak.wrapping_add(1);
        self.streak % TAIL_REFRESH_INTERVAL == u32::from(self.paused)
    }

    pub(super) fn is_burst(&self) -> bool {
        self.streak >= BURST
    }

    #[inline]
    pub(super) fn note_wait(&mut self, waited: Duration) {
        if waited >= STREAK_GAP {
            self.streak = 0;
        }
    }

    /// For a worker that has found the queue empty: how long to pause, if this is a flood.
    /// A flood is still `flowing` after a pause, whereas a sender that awaits its batch has
    /// stopped.
    pub(super) fn pause(&mut self, flowing: impl FnOnce() -> bool) -> Option<Duration> {
        let flood = match self.paused {
            true => self.streak >= WORTH_A_PAUSE && flowing(),
            false => self.streak >= self.threshold,
        };
        if self.paused {
            // A producer that waits for each task in turn also makes streaks.
            self.threshold =
                if flood { LEAST_THRESHOLD } else { MOST_THRESHOLD.min(4 * self.threshold) };
        }
        if flood || self.paused {
            self.streak = 0;
        }
        self.paused = flood;
        flood.then_some(PAUSE)
    }
}

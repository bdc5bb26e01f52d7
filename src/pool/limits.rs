//! The settings that a submit reads, each in a word of its own.

use std::sync::atomic::Ordering::Relaxed;

use super::config::Config;
use super::settings::Idle;
use crate::sync::Setting;

pub(super) struct Limits {
    places: Setting,
    capacity: Setting,
    polls: Setting,
}

impl Limits {
    pub(super) fn of(config: &Config) -> Self {
        let [places, capacity, polls] = [0; 3].map(Setting::new);
        let limits = Self { places, capacity, polls };
        limits.set(config);
        limits
    }

    pub(super) fn set(&self, config: &Config) {
        self.places.store((config.max_threads + config.queue.places()) as u64, Relaxed);
        self.capacity.store(config.queue.places() as u64, Relaxed);
        self.polls.store(matches!(config.idle, Idle::Poll(_)).into(), Relaxed);
    }

    /// How many unfinished tasks the pool may hold.
    #[inline]
    pub(super) fn places(&self) -> usize {
        self.places.load(Relaxed) as usize
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity.load(Relaxed) as usize
    }

    #[inline]
    pub(super) fn workers_poll(&self) -> bool {
        self.polls.load(Relaxed) != 0
    }
}

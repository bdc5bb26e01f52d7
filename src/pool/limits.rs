//! The settings that a submit reads, each in a word of its own.

use std::mem::discriminant;
use std::sync::atomic::Ordering::Relaxed;

use super::config::Config;
use super::settings::Idle;
use super::when_full::WhenFull;
use crate::sync::Setting;

static PLAIN_POLICIES: [WhenFull; 5] = [
    WhenFull::Reject,
    WhenFull::CallerRuns,
    WhenFull::Discard,
    WhenFull::DiscardOldest,
    WhenFull::Wait,
];

pub(super) struct Limits {
    places: Setting,
    capacity: Setting,
    polls: Setting,
    /// An index into `PLAIN_POLICIES`, or past its end.
    policy: Setting,
}

impl Limits {
    pub(super) fn of(config: &Config) -> Self {
        let [places, capacity, polls, policy] = [0; 4].map(Setting::new);
        let limits = Self { places, capacity, polls, policy };
        limits.set(config);
        limits
    }

    pub(super) fn set(&self, config: &Config) {
        self.places.store((config.max_threads + config.queue.places()) as u64, Relaxed);
        self.capacity.store(config.queue.places() as u64, Relaxed);
        self.polls.store(matches!(config.idle, Idle::Poll(_)).into(), Relaxed);
        let is_chosen = |plain: &WhenFull| discriminant(plain) == discriminant(&config.when_full);
        self.policy.store(
            PLAIN_POLICIES.iter().take_while(|&plain| !is_chosen(plain)).count() as u64,
            Relaxed,
        );
    }

    /// The policy, unless it has a value, which only the `Config` can give.
    #[inline]
    pub(super) fn plain_policy(&self) -> Option<&'static WhenFull> {
        PLAIN_POLICIES.get(self.policy.load(Relaxed) as usize)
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

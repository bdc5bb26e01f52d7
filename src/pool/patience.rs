//! Learns how long an `Adaptive` worker should spin before it sleeps.

use std::time::Duration;

/// The longest spin: a few times what a sleep and a wake would cost.
const LONGEST_SPIN: Duration = Duration::from_micros(50);
const SHORTEST_SPIN: Duration = Duration::from_micros(2);
/// How much longer it spins in a steady stream, so as not to fall asleep at a submitter's hiccup.
const LONGEST_GRACE: Duration = Duration::from_micros(200);

/// After a wait this long, the worker sleeps at once. Tasks are rare, or else it shares its CPU
/// with a busy thread, and a wake lets the kernel move it.
const LONG_ABSENCE: Duration = Duration::from_micros(500);

/// When this many tasks come just as the worker has gone to sleep, its spinning may be what keeps
/// their submitter from running.
const SUSPICIOUS_SLEEPS: u32 = 3;
/// That suspicion ends once spinning has paid for this long.
const SETTLED: Duration = Duration::from_millis(2);

/// A worker that has lost its CPU for a long absence does not offer it again for this much waiting.
const GRUDGE: Duration = Duration::from_secs(1);
/// Meanwhile, on a CPU that seems shared, it sleeps at once but for one wait in this many.
const TRY_EVERY: u32 = 32;

/// How a wait for a task ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waited {
    Awake,
    /// It lay down, and got up by itself.
    Asleep,
    UntilWoken,
}

pub(super) struct Patience {
    /// With one CPU, to spin is to yield.
    has_one_cpu: bool,
    spin: Duration,
    /// Recent waits that ended soon after the worker gave up spinning.
    short_sleeps: u32,
    /// The spinning that has paid since the last sleep.
    spun_for: Duration,
    grudge: Duration,
}

impl Patience {
    pub(super) fn new(cpus: usize) -> Self {
        Self {
            has_one_cpu: cpus == 1,
            spin: SHORTEST_SPIN,
            short_sleeps: 0,
            spun_for: Duration::ZERO,
            grudge: Duration::ZERO,
        }
    }

    fn suspects_shared_cpu(&self) -> bool {
        self.short_sleeps >= SUSPICIOUS_SLEEPS
    }

    /// Whether to find out, by a yield, if another thread needs this CPU.
    pub(super) fn would_yield(&self) -> bool {
        self.suspects_shared_cpu() && self.grudge.is_zero()
    }

    /// Follows a spin that may have yielded. In a flood, a long yield is the best use of the CPU.
    pub(super) fn judge_yields(&mut self, length: Duration, was_flooded: impl FnOnce() -> bool) {
        if length > LONG_ABSENCE && !was_flooded() {
            self.grudge = GRUDGE;
        }
    }

    pub(super) fn forgive(&mut self) {
        self.grudge = Duration::ZERO;
    }

    /// A worker that was `roused`, and has found no task, is about to get one from a scheduler.
    pub(super) fn next_spin(&self, roused: bool) -> Duration {
        let is_trying = !self.spun_for.is_zero() || self.short_sleeps.is_multiple_of(TRY_EVERY);
        if !self.grudge.is_zero() && (self.has_one_cpu || self.suspects_shared_cpu() && !is_trying)
        {
            return Duration::ZERO;
        }
        let spin = if roused { LONGEST_SPIN } else { self.spin };
        spin + LONGEST_GRACE.min(self.spun_for / 4)
    }

    #[inline]
    pub(super) fn learn(&mut self, waited: Waited, length: Duration) {
        self.grudge = self.grudge.saturating_sub(length);
        self.spun_for = match waited {
            Waited::Awake if length > LONG_ABSENCE => self.spun_for,
            Waited::Awake => self.spun_for + length,
            Waited::Asleep | Waited::UntilWoken => Duration::ZERO,
        };
        self.short_sleeps = match length > LONG_ABSENCE || self.spun_for > SETTLED {
            true => 0,
            false => self.short_sleeps.saturating_add((waited == Waited::UntilWoken).into()),
        };
        self.spin = if length <= LONGEST_SPIN {
            self.spin.max(length + length).clamp(SHORTEST_SPIN, LONGEST_SPIN)
        } else if length <= LONG_ABSENCE {
            self.spin / 2
        } else {
            Duration::ZERO
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GAP: Duration = Duration::from_micros(10);
    const TIME_SLICE: Duration = Duration::from_millis(3);

    fn lose_a_time_slice(patience: &mut Patience) {
        patience.judge_yields(TIME_SLICE, || false);
        patience.learn(Waited::Awake, TIME_SLICE);
    }

    /// Counts the waits that begin with a spin, while each task comes only after a sleep.
    fn spins_on_a_shared_cpu(patience: &mut Patience, waits: u32) -> usize {
        let mut wait = || {
            let spin = patience.next_spin(false);
            patience.learn(Waited::UntilWoken, spin + GAP);
            spin
        };
        (0..waits).filter(|_| !wait().is_zero()).count()
    }

    #[test]
    fn a_yield_that_cost_a_time_slice_is_not_repeated_until_a_flood_or_much_later() {
        let mut patience = Patience::new(2);
        spins_on_a_shared_cpu(&mut patience, SUSPICIOUS_SLEEPS);
        patience.judge_yields(TIME_SLICE, || true);
        assert!(patience.would_yield());

        for forgives in [true, false] {
            lose_a_time_slice(&mut patience);
            spins_on_a_shared_cpu(&mut patience, SUSPICIOUS_SLEEPS);
            assert_eq!(spins_on_a_shared_cpu(&mut patience, 10 * TRY_EVERY), 10);
            assert!(!patience.would_yield());
            match forgives {
                true => patience.forgive(),
                false => _ = spins_on_a_shared_cpu(&mut patience, 100_000),
            }
            assert!(patience.would_yield());
        }
    }

    #[test]
    fn on_one_cpu_a_grudge_ends_all_spinning() {
        let mut patience = Patience::new(1);
        lose_a_time_slice(&mut patience);
        assert_eq!(spins_on_a_shared_cpu(&mut patience, 10 * TRY_EVERY), 0);
    }

    #[test]
    fn a_spin_that_pays_goes_on_despite_a_grudge() {
        let mut patience = Patience::new(2);
        lose_a_time_slice(&mut patience);
        spins_on_a_shared_cpu(&mut patience, SUSPICIOUS_SLEEPS);
        assert_eq!(patience.next_spin(false), Duration::ZERO);
        patience.learn(Waited::Awake, GAP);
        assert!(patience.next_spin(false) >= 2 * GAP);
    }
}

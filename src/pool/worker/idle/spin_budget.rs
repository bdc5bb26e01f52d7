//! Learns how long an `Adaptive` worker should spin before it sleeps.

use std::time::Duration;

/// The longest spin, before any extension: a few times what a sleep and a wake would cost.
const LONGEST_SPIN: Duration = Duration::from_micros(50);
const SHORTEST_SPIN: Duration = Duration::from_micros(2);
/// How much longer it spins in a steady stream, so that a submitter's short delay finds it awake.
const LONGEST_EXTENSION: Duration = Duration::from_micros(200);

/// After a wait this long, the worker sleeps at once. Tasks are rare, or else it shares its CPU
/// with a busy thread, and a wake lets the kernel move it.
const LONG_WAIT: Duration = Duration::from_micros(500);

/// When this many tasks come just as the worker has gone to sleep, its spinning may be what keeps
/// their submitter from running.
const SUSPICIOUS_SLEEPS: u32 = 3;
/// That suspicion ends once spinning has paid for this long.
const SETTLED: Duration = Duration::from_millis(2);

/// After a yield that took a `LONG_WAIT`, the worker does not yield again until it has been idle
/// for this long in all.
const YIELD_COOL_DOWN: Duration = Duration::from_secs(1);
/// Meanwhile, on a CPU that seems shared, it spins in only one of this many waits.
const TRY_EVERY: u32 = 32;

/// How a wait for a task ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waited {
    Awake,
    /// It went to sleep, and woke by itself.
    Asleep,
    UntilWoken,
}

pub(super) struct SpinBudget {
    /// With one CPU, every spin is a yield.
    has_one_cpu: bool,
    spin: Duration,
    /// Recent waits that ended soon after the worker gave up spinning.
    short_sleeps: u32,
    /// The spinning that has paid since the last sleep.
    spun_for: Duration,
    /// What is left of the `YIELD_COOL_DOWN`.
    yield_cool_down: Duration,
}

impl SpinBudget {
    pub(super) fn new(cpus: usize) -> Self {
        Self {
            has_one_cpu: cpus == 1,
            spin: SHORTEST_SPIN,
            short_sleeps: 0,
            spun_for: Duration::ZERO,
            yield_cool_down: Duration::ZERO,
        }
    }

    fn suspects_shared_cpu(&self) -> bool {
        self.short_sleeps >= SUSPICIOUS_SLEEPS
    }

    /// Whether to find out, by a yield, if another thread needs this CPU.
    pub(super) fn would_yield(&self) -> bool {
        self.suspects_shared_cpu() && self.yield_cool_down.is_zero()
    }

    /// Notes the length of a spin that may have yielded. A long one starts the cool-down, except in
    /// a flood, where the producer has made the best use of the CPU.
    pub(super) fn note_yields(&mut self, length: Duration, was_flooded: impl FnOnce() -> bool) {
        if length > LONG_WAIT && !was_flooded() {
            self.yield_cool_down = YIELD_COOL_DOWN;
        }
    }

    pub(super) fn end_cool_down(&mut self) {
        self.yield_cool_down = Duration::ZERO;
    }

    /// How long to spin now. A worker that `was_woken` and found no task spins for longest, since a
    /// scheduler wakes one just before a timer is due.
    pub(super) fn next_spin(&self, was_woken: bool) -> Duration {
        let is_trying = !self.spun_for.is_zero() || self.short_sleeps.is_multiple_of(TRY_EVERY);
        if !self.yield_cool_down.is_zero()
            && (self.has_one_cpu || self.suspects_shared_cpu() && !is_trying)
        {
            return Duration::ZERO;
        }
        let spin = if was_woken { LONGEST_SPIN } else { self.spin };
        spin + LONGEST_EXTENSION.min(self.spun_for / 4)
    }

    #[inline]
    pub(super) fn learn(&mut self, waited: Waited, length: Duration) {
        self.yield_cool_down = self.yield_cool_down.saturating_sub(length);
        self.spun_for = match waited {
            Waited::Awake if length > LONG_WAIT => self.spun_for,
            Waited::Awake => self.spun_for + length,
            Waited::Asleep | Waited::UntilWoken => Duration::ZERO,
        };
        self.short_sleeps = match length > LONG_WAIT || self.spun_for > SETTLED {
            true => 0,
            false => self.short_sleeps.saturating_add((waited == Waited::UntilWoken).into()),
        };
        self.spin = if length <= LONGEST_SPIN {
            self.spin.max(length + length).clamp(SHORTEST_SPIN, LONGEST_SPIN)
        } else if length <= LONG_WAIT {
            self.spin / 2
        } else {
            Duration::ZERO
        };
    }
}

#[cfg(all(test, not(feature = "test-facade")))]
mod tests {
    use super::*;

    const GAP: Duration = Duration::from_micros(10);
    const TIME_SLICE: Duration = Duration::from_millis(3);

    fn lose_a_time_slice(budget: &mut SpinBudget) {
        budget.note_yields(TIME_SLICE, || false);
        budget.learn(Waited::Awake, TIME_SLICE);
    }

    /// Counts the waits that begin with a spin, while each task comes only after a sleep.
    fn spins_on_a_shared_cpu(budget: &mut SpinBudget, waits: u32) -> usize {
        let mut wait = || {
            let spin = budget.next_spin(false);
            budget.learn(Waited::UntilWoken, spin + GAP);
            spin
        };
        (0..waits).filter(|_| !wait().is_zero()).count()
    }

    #[test]
    fn a_yield_that_cost_a_time_slice_is_not_repeated_until_a_flood_or_much_later() {
        let mut budget = SpinBudget::new(2);
        spins_on_a_shared_cpu(&mut budget, SUSPICIOUS_SLEEPS);
        budget.note_yields(TIME_SLICE, || true);
        assert!(budget.would_yield());

        for is_ended_early in [true, false] {
            lose_a_time_slice(&mut budget);
            spins_on_a_shared_cpu(&mut budget, SUSPICIOUS_SLEEPS);
            assert_eq!(spins_on_a_shared_cpu(&mut budget, 10 * TRY_EVERY), 10);
            assert!(!budget.would_yield());
            match is_ended_early {
                true => budget.end_cool_down(),
                false => _ = spins_on_a_shared_cpu(&mut budget, 100_000),
            }
            assert!(budget.would_yield());
        }
    }

    #[test]
    fn on_one_cpu_a_cool_down_ends_all_spinning() {
        let mut budget = SpinBudget::new(1);
        lose_a_time_slice(&mut budget);
        assert_eq!(spins_on_a_shared_cpu(&mut budget, 10 * TRY_EVERY), 0);
    }

    #[test]
    fn a_spin_that_pays_goes_on_despite_a_cool_down() {
        let mut budget = SpinBudget::new(2);
        lose_a_time_slice(&mut budget);
        spins_on_a_shared_cpu(&mut budget, SUSPICIOUS_SLEEPS);
        assert_eq!(budget.next_spin(false), Duration::ZERO);
        budget.learn(Waited::Awake, GAP);
        assert!(budget.next_spin(false) >= 2 * GAP);
    }
}

//! Short waits that spin or yield, and never put the thread to sleep.

use std::cell::Cell;
use std::time::Duration;

use super::Stopwatch;
use super::costs::{SWITCH, TIME_SLICE, WAKE};
use crate::sync::{IS_MODEL, spin_loop, thread, thread_local};

/// How often the condition is checked between two readings of the clock, which cost more.
const CHECKS_PER_CLOCK_READ: usize = 16;

thread_local! {
    /// Whether this thread's last yield found another thread waiting for its CPU.
    static CPU_IS_SHARED: Cell<bool> = const { Cell::new(false) };
}

/// Waits by checking a condition again and again.
///
/// Spinning helps only while the awaited thread runs on another CPU. So a thread that finds its own
/// CPU in demand yields between checks, until a yield returns at once.
#[derive(Clone, Copy)]
pub(crate) struct Spinner {
    one_cpu: bool,
    /// Whether it yields now and then, to find out if its CPU is in demand.
    probes: bool,
}

impl Spinner {
    pub(crate) fn for_cpus(count: usize) -> Self {
        Self { one_cpu: count == 1, probes: true }
    }

    /// Sets whether the spinner yields now and then, to find out if its CPU is in demand.
    ///
    /// A yield to a thread that does not yield back costs milliseconds. A waiter that sleeps
    /// instead is woken on a free CPU, so one that can sleep should not probe without cause.
    pub(crate) fn probing(self, probes: bool) -> Self {
        Self { probes, ..self }
    }

    /// Whether other threads seem to need this CPU, so that yielding is better than spinning.
    pub(crate) fn cpu_is_contended(self) -> bool {
        self.one_cpu || CPU_IS_SHARED.with(Cell::get)
    }

    /// Returns true once `ready` does, or false when `watch` reaches `limit`.
    #[inline]
    pub(crate) fn until(
        self,
        watch: &mut Stopwatch,
        limit: Duration,
        ready: impl Fn() -> bool,
    ) -> bool {
        self.until_with(watch, limit, ready, || ())
    }

    /// Like `until`, and calls `before_yield` each time that it gives up the CPU.
    #[inline]
    pub(crate) fn until_with(
        self,
        watch: &mut Stopwatch,
        limit: Duration,
        ready: impl Fn() -> bool,
        mut before_yield: impl FnMut(),
    ) -> bool {
        // A check changes nothing, so repeating it would show a model checker nothing new.
        let limit = if IS_MODEL { Duration::ZERO } else { limit };
        // A thread that waits for this CPU is held up for no longer than a wake would take.
        let mut next_yield = WAKE;
        while watch.reading() < limit {
            if self.cpu_is_contended() || self.probes && watch.reading() >= next_yield {
                before_yield();
                Self::yield_and_measure(watch);
                next_yield = watch.reading() + WAKE;
                if ready() {
                    return true;
                }
                continue;
            }
            for _ in 0..CHECKS_PER_CLOCK_READ {
                if ready() {
                    return true;
                }
                spin_loop();
            }
            watch.update();
        }
        false
    }

    /// Lets other threads get ahead: yields if they need this CPU, and otherwise spins for
    /// `length`.
    pub(crate) fn pause(self, length: Duration) {
        self.until(&mut Stopwatch::start(), length, || self.cpu_is_contended());
    }

    /// Yields, and judges from how long that took whether this CPU is shared: another thread ran,
    /// and gave it back before its time slice was over.
    fn yield_and_measure(watch: &mut Stopwatch) {
        let before = watch.reading();
        thread::yield_now();
        watch.update();
        let is_shared = (SWITCH..TIME_SLICE).contains(&(watch.reading() - before));
        CPU_IS_SHARED.with(|shared| shared.set(is_shared));
    }
}

/// Pauses after a lost race, longer each time, so that the winner keeps the cache line for a while.
pub(crate) struct Backoff {
    pauses: usize,
}

impl Backoff {
    const MAX_PAUSES: usize = 256;

    #[inline]
    pub(crate) fn starting_at(pauses: usize) -> Self {
        Self { pauses: if IS_MODEL { 0 } else { pauses } }
    }

    /// Lengthens the next pause to `pauses()` spins, up to the maximum. Under a model checker there
    /// are no pauses, and the closure is not called.
    pub(crate) fn at_least(self, pauses: impl FnOnce() -> usize) -> Self {
        if IS_MODEL { self } else { Self { pauses: pauses().clamp(self.pauses, Self::MAX_PAUSES) } }
    }

    /// Spins, and returns a backoff that is twice as long, up to the maximum.
    #[inline]
    pub(crate) fn pause(self) -> Self {
        (0..self.pauses).for_each(|_| spin_loop());
        Self { pauses: Self::MAX_PAUSES.min(2 * self.pauses) }
    }
}

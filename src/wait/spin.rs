//! Short waits that stay out of the kernel's sleep queues.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use super::Stopwatch;
use crate::sync::{IS_MODEL, spin_loop, thread, thread_local};

/// Looks between two readings of the clock, which costs more than a look.
const LOOKS_PER_ROUND: usize = 16;
/// How long a thread spins before it offers its CPU to others. A yield blinds it for about 1 µs.
const YIELD_EVERY: Duration = Duration::from_micros(25);
/// A yield that takes this long let another thread run, and that one soon gave the CPU back.
const SHARED_CPU_YIELD: Range<Duration> = Duration::from_micros(2)..Duration::from_millis(1);

thread_local! {
    /// Whether this thread's last yield found another thread waiting for its CPU.
    static CPU_IS_SHARED: Cell<bool> = const { Cell::new(false) };
}

/// Waits by looking again and again.
///
/// Spinning helps only while the awaited thread runs on another CPU. So a thread that finds its
/// own CPU in demand yields between looks, until a yield comes straight back.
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

    /// A yield to a thread that does not yield back costs milliseconds. A waiter that can sleep
    /// instead is woken on a free CPU, so it should not probe without cause.
    pub(crate) fn probing(self, probes: bool) -> Self {
        Self { probes, ..self }
    }

    /// Whether the thread had better yield than spin.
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
        // A look changes nothing, so a model learns nothing from repeating it.
        let limit = if IS_MODEL { Duration::ZERO } else { limit };
        let mut next_yield = YIELD_EVERY;
        while watch.reading() < limit {
            if self.cpu_is_contended() || self.probes && watch.reading() >= next_yield {
                Self::give_way(watch);
                next_yield = watch.reading() + YIELD_EVERY;
                if ready() {
                    return true;
                }
                continue;
            }
            for _ in 0..LOOKS_PER_ROUND {
                if ready() {
                    return true;
                }
                spin_loop();
            }
            watch.update();
        }
        false
    }

    /// Lets other threads get ahead: by a yield if they need this CPU, or else by a pause.
    pub(crate) fn pause(self, length: Duration) {
        self.until(&mut Stopwatch::start(), length, || self.cpu_is_contended());
    }

    fn give_way(watch: &mut Stopwatch) {
        let before = watch.reading();
        thread::yield_now();
        watch.update();
        CPU_IS_SHARED
            .with(|shared| shared.set(SHARED_CPU_YIELD.contains(&(watch.reading() - before))));
    }
}

/// Pauses after a lost race, longer each time, so that the winner keeps the cache line for a while.
pub(crate) struct Backoff {
    pauses: usize,
}

impl Backoff {
    const MOST_PAUSES: usize = 256;

    #[inline]
    pub(crate) fn starting_at(pauses: usize) -> Self {
        Self { pauses: if IS_MODEL { 0 } else { pauses } }
    }

    /// A model neither pauses nor asks for how long.
    pub(crate) fn at_least(self, pauses: impl FnOnce() -> usize) -> Self {
        if IS_MODEL {
            self
        } else {
            Self { pauses: pauses().clamp(self.pauses, Self::MOST_PAUSES) }
        }
    }

    /// Returns the next, longer one.
    #[inline]
    pub(crate) fn pause(self) -> Self {
        (0..self.pauses).for_each(|_| spin_loop());
        Self { pauses: Self::MOST_PAUSES.min(2 * self.pauses) }
    }
}

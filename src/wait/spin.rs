//! Short waits that stay out of the kernel's sleep queues.

use std::time::Duration;

use super::Deadline;
use crate::sync::{Instant, scaled, spin_loop, thread, thread_local};

/// Looks between two readings of the clock, which costs more than a look.
const LOOKS_PER_ROUND: usize = 16;
/// How long a thread spins before it offers its CPU to others. A yield blinds it for about 1 µs.
const YIELD_EVERY: Duration = Duration::from_micros(25);
/// A yield that takes longer than this let another thread run.
const SHARED_CPU_YIELD: Duration = Duration::from_micros(2);

thread_local! {
    /// Whether this thread's last yield found another thread waiting for its CPU.
    static CPU_IS_SHARED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Waits by looking again and again.
///
/// Spinning helps only while the awaited thread runs on another CPU. So a thread that finds its
/// own CPU in demand yields between looks, until a yield comes straight back.
#[derive(Clone, Copy)]
pub(crate) struct Spinner {
    one_cpu: bool,
}

impl Spinner {
    pub(crate) fn for_cpus(count: usize) -> Self {
        Self { one_cpu: count == 1 }
    }

    /// Whether the thread had better yield than spin.
    pub(crate) fn is_crowded(self) -> bool {
        self.one_cpu || CPU_IS_SHARED.with(std::cell::Cell::get)
    }

    /// Returns true once `ready` does, or false at the deadline. `now` is kept roughly current,
    /// which spares the caller a reading of the clock when it is in a hurry.
    pub(crate) fn until(self, now: &mut Instant, end: Deadline, ready: impl Fn() -> bool) -> bool {
        // A look changes nothing, so a model learns nothing from repeating it.
        if scaled(1, 0) == 0 && end != Deadline::Never {
            return false;
        }
        let mut yielded_at = *now;
        while Deadline::At(*now) < end {
            if self.is_crowded() || now.saturating_duration_since(yielded_at) >= YIELD_EVERY {
                yielded_at = self.give_way(*now);
                *now = yielded_at;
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
            *now = Instant::now();
        }
        false
    }

    /// Lets other threads get ahead: by a yield if they need this CPU, or else by a pause.
    pub(crate) fn stand_back(self, length: Duration) {
        let start = Instant::now();
        if self.is_crowded() {
            self.give_way(start);
        } else {
            self.until(&mut { start }, Deadline::counted_from(start, length), || false);
        }
    }

    fn give_way(self, before: Instant) -> Instant {
        thread::yield_now();
        let after = Instant::now();
        let shared = after.saturating_duration_since(before) > SHARED_CPU_YIELD;
        CPU_IS_SHARED.with(|flag| flag.set(shared));
        after
    }
}

/// Backs off after the `losses`-th lost race in a row, so that the winner keeps the cache line.
#[cold]
pub(crate) fn pause(losses: u32) {
    for _ in 0..scaled(1, 0) << losses.min(7) {
        spin_loop();
    }
}

//! What a benchmark is.

use std::thread;
use std::time::{Duration, Instant};

use super::progress::forget_threads;

/// Builds a contestant. The result times a number of operations on it.
pub type Setup = Box<dyn Fn() -> Box<dyn Fn(u64) -> Duration>>;

pub struct Contestant {
    pub name: &'static str,
    /// Whether it is shown for scale, and is no peer: another language's pool, or a physical limit.
    pub is_yardstick: bool,
    pub setup: Setup,
}

pub struct Case {
    pub name: String,
    /// Enough operations for a steady figure.
    pub operations: u64,
    /// ctlpool comes first.
    pub contestants: Vec<Contestant>,
}

impl Case {
    pub fn new(name: impl Into<String>, operations: u64) -> Self {
        Self { name: name.into(), operations, contestants: Vec::new() }
    }

    /// Adds a contestant, which is warmed up with a quarter of the operations.
    pub fn with<S: 'static>(
        mut self,
        name: &'static str,
        build: impl Fn() -> S + 'static,
        time: impl Fn(&S, u64) -> Duration + Copy + 'static,
    ) -> Self {
        let warm_up = self.operations.div_ceil(4);
        let setup = move || -> Box<dyn Fn(u64) -> Duration> {
            forget_threads();
            let subject = build();
            time(&subject, warm_up);
            Box::new(move |operations| time(&subject, operations))
        };
        self.contestants.push(Contestant { name, is_yardstick: false, setup: Box::new(setup) });
        self
    }

    /// Says so of the last contestant.
    #[allow(clippy::wrong_self_convention)]
    pub fn as_yardstick(mut self) -> Self {
        self.contestants.last_mut().unwrap().is_yardstick = true;
        self
    }
}

/// Every thread count follows this.
pub fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}

pub fn spin_until(end: Instant) {
    while Instant::now() < end {
        std::hint::spin_loop();
    }
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Calls `batch` with sizes of up to `size` that add up to `operations`.
pub fn in_batches(operations: u64, size: u64, mut batch: impl FnMut(u64)) -> Duration {
    timed(|| {
        (0..operations).step_by(size as usize).for_each(|done| batch(size.min(operations - done)))
    })
}

/// Shares `operations` out among `threads`, of which the caller is one.
pub fn on_threads(threads: u64, operations: u64, operation: impl Fn(u64) + Sync) {
    let share = |first| (first..operations).step_by(threads as usize).for_each(&operation);
    thread::scope(|scope| {
        for first in 1..threads {
            scope.spawn(move || share(first));
        }
        share(0);
    });
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<f64> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

//! What is timed.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::pools::{ChannelPool, Pool};
use super::progress::{await_tasks, finish};

/// Builds a pool and warms it up. The result times a number of operations on it.
pub type Setup = Box<dyn Fn() -> Box<dyn Fn(u64) -> Duration>>;

pub struct Case {
    pub name: String,
    /// Enough operations for a steady figure.
    #[allow(dead_code, reason = "criterion chooses its own")]
    pub operations: u64,
    /// ctlpool comes first.
    pub contestants: Vec<(&'static str, Setup)>,
}

#[derive(Clone, Copy)]
enum Workload {
    /// Small closures, as fast as they are taken. The time runs until the last has finished.
    Flood { producers: u64 },
    /// Tasks at a fixed rate. Each counts as the median time from its submit to its start.
    Latency { gap: Duration },
    /// One task at a time, each waited for.
    RoundTrip { callers: u64 },
}

impl Workload {
    fn time(self, pool: &impl Pool, operations: u64) -> Duration {
        match self {
            Self::Flood { producers } => flood(pool, producers, operations),
            Self::Latency { gap } => {
                median_latency(pool, gap, operations).mul_f64(operations as f64)
            }
            Self::RoundTrip { callers } => round_trips(pool, callers, operations),
        }
    }

    fn entry<P: Pool>(self, workers: usize, warm_up: u64) -> (&'static str, Setup) {
        let setup = move || -> Box<dyn Fn(u64) -> Duration> {
            let pool = P::with_workers(workers);
            self.time(&pool, warm_up);
            Box::new(move |operations| self.time(&pool, operations))
        };
        (P::NAME, Box::new(setup))
    }

    fn case(self, name: String, workers: usize, operations: u64) -> Case {
        let warm_up = operations / 4;
        let contestants = vec![
            self.entry::<ctlpool::ThreadPool>(workers, warm_up),
            self.entry::<threadpool::ThreadPool>(workers, warm_up),
            self.entry::<rayon::ThreadPool>(workers, warm_up),
            self.entry::<ChannelPool>(workers, warm_up),
        ];
        Case { name, operations, contestants }
    }
}

pub fn all_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (producers, workers) in [(1, 1), (1, 2), (1, 8), (2, 2), (4, 4), (8, 1), (8, 8)] {
        let name = format!("flood, {producers} to {workers}");
        cases.push(Workload::Flood { producers }.case(name, workers, 400_000));
    }
    for (micros, workers) in [(2, 1), (2, 2), (5, 1), (5, 2), (20, 1), (20, 2)] {
        let name = format!("submit to start, {micros} us apart, 1 to {workers}");
        let gap = Duration::from_micros(micros);
        cases.push(Workload::Latency { gap }.case(name, workers, 20_000 / micros));
    }
    for (callers, workers) in [(1, 1), (1, 2), (4, 4)] {
        let name = format!("submit and join, {callers} to {workers}");
        cases.push(Workload::RoundTrip { callers }.case(name, workers, 8_000));
    }
    cases
}

/// Shares `operations` out among `threads`, of which the caller is one.
fn on_threads(threads: u64, operations: u64, operation: impl Fn(u64) + Sync) {
    let share = |first| (first..operations).step_by(threads as usize).for_each(&operation);
    thread::scope(|scope| {
        for first in 1..threads {
            scope.spawn(move || share(first));
        }
        share(0);
    });
}

fn flood(pool: &impl Pool, producers: u64, tasks: u64) -> Duration {
    let start = Instant::now();
    await_tasks(tasks, || {
        on_threads(producers, tasks, |id| {
            pool.execute(move || {
                black_box(id);
                finish();
            });
        });
    });
    start.elapsed()
}

fn median_latency(pool: &impl Pool, gap: Duration, tasks: u64) -> Duration {
    const KEPT: usize = 1 << 15;
    static NANOS: [CachePadded<AtomicU64>; KEPT] =
        [const { CachePadded::new(AtomicU64::new(0)) }; KEPT];

    await_tasks(tasks, || {
        let mut submitted = Instant::now();
        for id in 0..tasks as usize {
            while submitted.elapsed() < gap {
                spin_loop();
            }
            submitted = Instant::now();
            pool.execute(move || {
                NANOS[id % KEPT].store(submitted.elapsed().as_nanos() as u64, Relaxed);
                finish();
            });
        }
    });
    let samples = NANOS.iter().take(tasks as usize).map(|nanos| nanos.load(Relaxed) as f64);
    Duration::from_nanos(median(samples) as u64)
}

fn round_trips(pool: &impl Pool, callers: u64, calls: u64) -> Duration {
    let start = Instant::now();
    on_threads(callers, calls, |id| assert_eq!(pool.call(move || id + 1), id + 1));
    start.elapsed()
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<f64> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

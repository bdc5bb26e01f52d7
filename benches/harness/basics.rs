//! The calls that every pool has.

use std::hint::spin_loop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use ctlpool::{Builder, Queue};

use super::case::{Case, in_batches, median, on_threads, timed};
use super::pools::{ChannelPool, Pool};
use super::progress::{await_tasks, finish, small_task};

#[derive(Clone, Copy)]
enum Workload {
    /// Small closures, as fast as they are taken. The time runs until the last has finished.
    Flood { producers: u64 },
    /// Tasks at a fixed rate. Each counts as the median time from its submit to its start.
    Latency { gap: Duration },
    /// One task at a time, each waited for.
    RoundTrip { callers: u64 },
    /// The same, with every thread on one CPU.
    #[cfg(target_os = "linux")]
    RoundTripOnOneCpu { callers: u64 },
}

impl Workload {
    fn time(self, pool: &impl Pool, operations: u64) -> Duration {
        self.on_its_cpus(|| match self {
            Self::Flood { producers } => flood(pool, producers, operations),
            Self::Latency { gap } => {
                median_latency(pool, gap, operations).mul_f64(operations as f64)
            }
            Self::RoundTrip { callers } => round_trips(pool, callers, operations),
            #[cfg(target_os = "linux")]
            Self::RoundTripOnOneCpu { callers } => round_trips(pool, callers, operations),
        })
    }

    fn on_its_cpus<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg(target_os = "linux")]
        if let Self::RoundTripOnOneCpu { .. } = self {
            use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

            let (all, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
            one.set((0..).find(|&cpu| all.is_set(cpu)).unwrap());
            sched_setaffinity(None, &one).unwrap();
            let result = work();
            sched_setaffinity(None, &all).unwrap();
            return result;
        }
        work()
    }

    fn enter<P: Pool>(self, case: Case, workers: usize) -> Case {
        let build = move || self.on_its_cpus(|| P::with_workers(workers));
        case.with(P::NAME, build, move |pool, operations| self.time(pool, operations))
    }

    fn case(self, name: String, workers: usize, operations: u64) -> Case {
        let case = self.enter::<ctlpool::ThreadPool>(Case::new(name, operations), workers);
        let case = self.enter::<threadpool::ThreadPool>(case, workers);
        let case = self.enter::<rayon::ThreadPool>(case, workers);
        self.enter::<ChannelPool>(case, workers)
    }
}

pub fn cases() -> Vec<Case> {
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
    #[cfg(target_os = "linux")]
    cases.push(Workload::RoundTripOnOneCpu { callers: 4 }.case(
        "submit and join, 4 to 4, on one CPU".into(),
        4,
        8_000,
    ));
    for size in [100_000, 1_000_000] {
        let unbounded = || Builder::single().queue(Queue::unbounded()).build().unwrap();
        let case = Case::new(format!("fill and drain a new backlog of {size}"), size)
            .with("ctlpool", || (), move |(), tasks| backlogs(unbounded, size, tasks))
            .with(
                "threadpool",
                || (),
                move |(), tasks| backlogs(|| threadpool::ThreadPool::new(1), size, tasks),
            )
            .with(
                "rayon",
                || (),
                move |(), tasks| backlogs(|| rayon::ThreadPool::with_workers(1), size, tasks),
            );
        cases.push(case);
    }
    cases
}

fn backlogs<P: Pool>(build: impl Fn() -> P, size: u64, tasks: u64) -> Duration {
    in_batches(tasks, size, |size| {
        let (pool, gate) = (build(), Arc::new(RwLock::new(())));
        await_tasks(size, || {
            let (_shut, worker_gate) = (gate.write(), gate.clone());
            pool.execute(move || drop(worker_gate.read()));
            (0..size).for_each(|id| pool.execute(small_task(id)));
        });
    })
}

fn flood(pool: &impl Pool, producers: u64, tasks: u64) -> Duration {
    timed(|| await_tasks(tasks, || on_threads(producers, tasks, |id| pool.execute(small_task(id)))))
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
    timed(|| on_threads(callers, calls, |id| assert_eq!(pool.call(move || id + 1), id + 1)))
}

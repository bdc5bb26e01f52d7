//! Tasks that take time, block or submit others; few CPUs, many threads, and short-lived pools.

#![allow(unsafe_code)]

use std::thread;
use std::time::{Duration, Instant};

use ctlpool::{Builder, ThreadPool};

use super::case::{Case, cores, in_batches, spin_until, timed};
use super::floods::{Flood, flood};
use super::latency::RoundTrips;
use super::pools::{ChannelPool, Pool, Workload};
use super::progress::{await_tasks, finish, small_task};

/// Tasks that keep a CPU busy, for each of these microseconds in turn.
#[derive(Clone, Copy)]
struct Busy(&'static [u64]);

impl Workload for Busy {
    fn time(self, pool: &impl Pool, tasks: u64) -> Duration {
        flood(1, tasks, |id| {
            let length = Duration::from_micros(self.0[id as usize % self.0.len()]);
            pool.execute(move || {
                spin_until(Instant::now() + length);
                finish();
            });
        })
    }
}

/// Tasks that sleep for a millisecond.
#[derive(Clone, Copy)]
struct Blocking;

impl Workload for Blocking {
    fn time(self, pool: &impl Pool, tasks: u64) -> Duration {
        flood(1, tasks, |_| {
            pool.execute(|| {
                thread::sleep(Duration::from_millis(1));
                finish();
            });
        })
    }
}

/// Binary trees, in which each task submits its children.
#[derive(Clone, Copy)]
struct Trees;

impl Workload for Trees {
    fn time(self, pool: &impl Pool, tasks: u64) -> Duration {
        fn grow(pool: &'static impl Pool, size: u64) {
            pool.execute(move || {
                let halves = [(size - 1) / 2, size / 2];
                halves.into_iter().filter(|&half| half > 0).for_each(|half| grow(pool, half));
                finish();
            });
        }
        // SAFETY: each task is done with the pool before it counts as finished, and all are
        // awaited. An `Arc` would add a contended count to every task.
        let pool = unsafe { &*std::ptr::from_ref(pool) };
        // Small enough for the bounded channel, whose workers would otherwise deadlock.
        in_batches(tasks, 8191, |size| await_tasks(size, || grow(pool, size)))
    }
}

#[cfg(target_os = "linux")]
#[derive(Clone, Copy)]
struct OnOneCpu<W>(W);

#[cfg(target_os = "linux")]
impl<W: Workload> Workload for OnOneCpu<W> {
    fn time(self, pool: &impl Pool, operations: u64) -> Duration {
        self.0.time(pool, operations)
    }

    fn around<R>(self, work: impl FnOnce() -> R) -> R {
        use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

        let (all, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
        one.set((0..).find(|&cpu| all.is_set(cpu)).unwrap());
        sched_setaffinity(None, &one).unwrap();
        let result = work();
        sched_setaffinity(None, &all).unwrap();
        result
    }
}

/// Only for pools whose drop waits for their threads.
fn enter_lives<P: Pool>(case: Case, workers: usize) -> Case {
    let live = move |_| {
        let pool = P::with_workers(workers);
        await_tasks(workers as u64, || {
            (0..workers as u64).for_each(|id| pool.execute(small_task(id)))
        });
    };
    case.with(P::NAME, || (), move |(), lives| timed(|| (0..lives).for_each(live)))
}

pub fn cases() -> Vec<Case> {
    const MIXED: &[u64] = &[1, 1, 10, 1, 1, 1, 100, 1, 1, 10, 1];
    let (mut cases, cores) = (Vec::new(), cores());
    for (name, lengths, tasks) in [
        ("1 us", &[1][..], 40_000),
        ("10 us", &[10], 8_000),
        ("100 us", &[100], 800),
        ("mixed length", MIXED, 8_000),
    ] {
        cases.push(
            Case::new(format!("tasks of {name}"), tasks).with_every_pool(cores, Busy(lengths)),
        );
    }
    cases.push(Case::new("tasks that submit tasks", 200_000).with_every_pool(cores, Trees));
    cases.push(
        Case::new("hand-off to 500 threads that block", 10_000)
            .with_ours(Builder::cached().max_threads(500), Blocking)
            .with_pool(|| ChannelPool::new(500, 0), Blocking)
            .with_pool(|| tokio::runtime::Runtime::with_workers(500), Blocking)
            .with_pool(|| rusty_pool::ThreadPool::new(0, 500, Duration::from_secs(60)), Blocking),
    );
    #[cfg(target_os = "linux")]
    cases.extend([
        Case::new("one CPU, flood, 4 to 4", 200_000)
            .with_every_pool(4, OnOneCpu(Flood { producers: 4 })),
        Case::new("one CPU, submit and join, 4 to 4", 8_000)
            .with_every_pool(4, OnOneCpu(RoundTrips { callers: 4 })),
    ]);
    for workers in [cores, 16 * cores] {
        let case = Case::new(
            format!("start {workers} threads, give each a task, and end them"),
            400 / workers as u64 + 1,
        );
        let case = enter_lives::<ChannelPool>(enter_lives::<ThreadPool>(case, workers), workers);
        cases.push(enter_lives::<tokio::runtime::Runtime>(case, workers));
    }
    cases
}

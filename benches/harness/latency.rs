//! Tasks that come at a fixed rate, and calls that wait for their results.

use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use cpu_time::{ProcessTime, ThreadTime};
use crossbeam_utils::CachePadded;
use ctlpool::{Builder, Idle};
use hdrhistogram::Histogram;

use super::case::{Case, cores, on_threads, spin_until, timed};
use super::pools::{Pool, Workload};
use super::progress::{await_tasks, finish, small_task};

const MILLISECOND: Duration = Duration::from_millis(1);

/// What the clock runs between.
#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    /// From when a task was due, so that a submitter which is held up hides nothing.
    DueToStart,
    /// From the first submit of a burst to the start of its last task.
    SubmitToStart,
    InsideExecute,
}

/// Bursts of tasks, `gap` apart.
#[derive(Clone, Copy)]
pub struct Paced {
    pub gap: Duration,
    /// Whether the gaps are those of independent arrivals, with `gap` as their mean.
    pub is_random: bool,
    pub burst: u64,
    pub span: Span,
}

impl Paced {
    pub fn nanos(self, pool: &impl Pool, bursts: u64) -> Histogram<u64> {
        const KEPT: usize = 1 << 15;
        static NANOS: [CachePadded<AtomicU64>; KEPT] =
            [const { CachePadded::new(AtomicU64::new(0)) }; KEPT];
        fn note(id: usize, since: Instant) {
            NANOS[id % KEPT].store(since.elapsed().as_nanos() as u64, Relaxed);
        }

        NANOS.iter().take(bursts as usize).for_each(|nanos| nanos.store(0, Relaxed));
        await_tasks(bursts * self.burst, || {
            let (mut due, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
            for id in 0..bursts as usize {
                due += match self.is_random {
                    true => self.gap.mul_f64(-(1.0 - random.f64()).ln()),
                    false => self.gap,
                };
                spin_until(due);
                if self.span != Span::DueToStart {
                    due = Instant::now();
                }
                (1..self.burst).for_each(|id| pool.execute(small_task(id)));
                if self.span == Span::InsideExecute {
                    pool.execute(finish);
                    note(id, due);
                } else {
                    pool.execute(move || {
                        note(id, due);
                        finish();
                    });
                }
            }
        });
        let mut histogram = Histogram::new(3).unwrap();
        NANOS.iter().take(bursts as usize).for_each(|nanos| histogram += nanos.load(Relaxed));
        histogram
    }
}

/// Each burst counts as this quantile of them all.
#[derive(Clone, Copy)]
struct Quantile(Paced, f64);

impl Workload for Quantile {
    fn time(self, pool: &impl Pool, bursts: u64) -> Duration {
        Duration::from_nanos(self.0.nanos(pool, bursts).value_at_quantile(self.1) * bursts)
    }
}

/// The CPU time that other threads use during `work`.
pub fn with_others_cpu<R>(work: impl FnOnce() -> R) -> (R, Duration) {
    let (own, all) = (ThreadTime::now(), ProcessTime::now());
    let result = work();
    let all = all.elapsed();
    (result, all.saturating_sub(own.elapsed()))
}

#[derive(Clone, Copy)]
struct WorkerCpu(Paced);

impl Workload for WorkerCpu {
    fn time(self, pool: &impl Pool, tasks: u64) -> Duration {
        with_others_cpu(|| self.0.nanos(pool, tasks)).1
    }
}

/// One call at a time for each caller.
#[derive(Clone, Copy)]
pub struct RoundTrips {
    pub callers: usize,
}

impl Workload for RoundTrips {
    fn time(self, pool: &impl Pool, calls: u64) -> Duration {
        timed(|| {
            on_threads(self.callers as u64, calls, |id| {
                assert_eq!(pool.call(move || id + 1), id + 1)
            })
        })
    }
}

/// The physical limit: one thread writes the time to a cache line on which another spins.
fn bare_hand_over(gap: Duration, count: u64) -> Duration {
    let (line, epoch) = (Arc::new(CachePadded::new(AtomicU64::new(0))), Instant::now());
    let (is_done, mut histogram) = (AtomicBool::new(false), Histogram::<u64>::new(3).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut last = 0;
            while !is_done.load(Acquire) {
                match line.load(Acquire) {
                    sent if sent == last => spin_loop(),
                    sent => {
                        histogram += epoch.elapsed().as_nanos() as u64 - sent;
                        last = sent;
                    }
                }
            }
        });
        for _ in 0..count {
            spin_until(Instant::now() + gap);
            line.store(epoch.elapsed().as_nanos() as u64, Release);
        }
        is_done.store(true, Release);
    });
    Duration::from_nanos(histogram.value_at_quantile(0.5) * count)
}

pub fn cases() -> Vec<Case> {
    let (mut cases, cores) = (Vec::new(), cores());
    let paced = |gap, burst| Paced { gap, is_random: false, burst, span: Span::SubmitToStart };
    for (quantile, name) in [(0.5, "median"), (0.99, "p99")] {
        for (micros, workers) in
            [2, 5, 20].into_iter().flat_map(|micros| [(micros, 1), (micros, cores)])
        {
            let gap = Duration::from_micros(micros);
            let case = Case::new(
                format!("submit to start, {name}, {micros} us apart, 1 to {workers}"),
                40_000 / micros,
            );
            let case = case.with_every_pool(workers, Quantile(paced(gap, 1), quantile));
            cases.push(match name {
                "median" => case
                    .with("bare hand-over", || (), move |(), count| bare_hand_over(gap, count))
                    .as_yardstick(),
                _ => case,
            });
        }
    }
    for (name, gap, bursts) in
        [("20 us apart", Duration::from_micros(20), 1000), ("on a sleeping pool", MILLISECOND, 40)]
    {
        for workers in [1, cores] {
            let case = Case::new(format!("burst of 16, {name}, 1 to {workers}"), bursts);
            cases.push(case.with_every_pool(workers, Quantile(paced(gap, 16), 0.5)));
        }
    }

    // One worker for each core that the submitter leaves.
    let (rare, workers) = (paced(MILLISECOND, 1), cores.max(2) - 1);
    let with_idle = |name: &str, idle, workload| {
        Case::new(name, 60)
            .with_ours(Builder::fixed(workers).idle(idle), workload)
            .with_peers(workers, workload)
    };
    cases.push(with_idle(
        "submit to start, 1 ms apart, Idle::Spin",
        Idle::Spin,
        Quantile(rare, 0.5),
    ));
    cases.push(with_idle(
        "submit to start on a sleeping pool",
        Idle::default(),
        Quantile(rare, 0.5),
    ));
    let at_random = Paced { is_random: true, ..paced(Duration::from_micros(120), 1) };
    cases.push(with_idle(
        "submit to start, 120 us apart at random, Idle::SpinFor",
        Idle::SpinFor(MILLISECOND),
        Quantile(at_random, 0.5),
    ));
    let inside = Quantile(Paced { span: Span::InsideExecute, ..rare }, 0.5);
    cases.push(with_idle(
        "inside execute on a quiet pool, Idle::Poll",
        Idle::Poll(MILLISECOND / 10),
        inside,
    ));
    cases.push(
        Case::new("worker CPU per task, 1 ms apart", 60).with_every_pool(cores, WorkerCpu(rare)),
    );
    for burst in [4, 16] {
        let workload = WorkerCpu(paced(MILLISECOND, burst));
        let parking = move || Builder::fixed(cores).idle(Idle::Park).build().unwrap();
        cases.push(
            Case::new(format!("worker CPU per burst of {burst}, 1 ms apart"), 60)
                .with_every_pool(cores, workload)
                .with("Idle::Park", parking, move |pool, bursts| workload.time(pool, bursts))
                .as_yardstick(),
        );
    }

    for (callers, workers) in [(1, 1), (1, cores), (2 * cores, 2 * cores)] {
        let case = Case::new(format!("submit and join, {callers} to {workers}"), 8_000);
        cases.push(case.with_every_pool(workers, RoundTrips { callers }));
    }
    cases
}

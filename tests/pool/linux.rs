//! What only the kernel can tell: wake-ups and CPU masks.

use std::time::{Duration, Instant};
use std::{fs, thread};

use ctlpool::{Builder, Idle, ThreadPool};
use rustix::thread::{CpuSet, Pid, gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::common::poll_once;
use crate::support::{Gate, Log, eventually};

fn status_of(thread: Pid, field: &str) -> String {
    let status =
        fs::read_to_string(format!("/proc/self/task/{}/status", thread.as_raw_pid())).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
}

struct Watched {
    pool: ThreadPool,
    workers: Vec<Pid>,
}

impl Watched {
    fn new(builder: Builder) -> Self {
        let log = Log::new();
        let note = log.hook();
        let pool = builder.on_thread_start(move |_| note(gettid())).prestart(true).build().unwrap();
        Self { pool, workers: log.take() }
    }

    /// How often the workers have gone to sleep, once all of them are asleep.
    fn sleeps(&self) -> u64 {
        let sleeps_of = |&worker| {
            eventually("the worker sleeps", || status_of(worker, "State:").starts_with('S'));
            status_of(worker, "voluntary_ctxt_switches:").parse::<u64>().unwrap()
        };
        self.workers.iter().map(sleeps_of).sum()
    }
}

fn pin_to_one_cpu() {
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).unwrap();
}

#[test]
fn a_trickle_wakes_one_worker_per_task_and_an_idle_pool_none() {
    let watched = Watched::new(Builder::new().core_threads(8));
    let before = watched.sleeps();
    for _ in 0..200 {
        watched.pool.submit(|| ()).unwrap().join().unwrap();
        thread::sleep(Duration::from_millis(1));
    }
    let after = watched.sleeps();
    assert!(after - before <= 220, "{} wake-ups for 200 tasks", after - before);

    // Only time can show that nothing happens.
    thread::sleep(Duration::from_millis(300));
    assert_eq!(watched.sleeps(), after);
}

#[test]
fn the_alarm_thread_starts_with_the_first_alarm_and_a_cancelled_one_does_not_wake_it() {
    let alarm_threads = || {
        let threads = fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path());
        let is_ours = |name: String| name == "lazy-alarms\n";
        let ours = threads.filter(|path| fs::read_to_string(path.join("comm")).is_ok_and(is_ours));
        let id = |path: std::path::PathBuf| path.file_name()?.to_str()?.parse().ok();
        ours.filter_map(id).filter_map(Pid::from_raw).collect::<Vec<_>>()
    };
    let pool = Builder::single().name("lazy").build().unwrap();
    let gate = Gate::holding(&pool, 1);
    assert!(poll_once(&mut pool.submit(|| ()).unwrap()).is_pending());
    assert_eq!(alarm_threads(), []);

    let limit = Duration::from_millis(1500);
    let mut task = pool.task().expires_in(limit).submit(|| ()).unwrap();
    assert!(poll_once(&mut task).is_pending());
    eventually("the thread has its name", || alarm_threads().len() == 1);
    let watched = Watched { pool, workers: alarm_threads() };
    watched.sleeps();
    drop((task, gate));
    // Only time can show that nothing happens.
    thread::sleep(limit * 2 / 3);
    let before = watched.sleeps();
    thread::sleep(limit / 2);
    assert_eq!(watched.sleeps(), before);

    drop(watched);
    eventually("the thread has gone", || alarm_threads().is_empty());
}

#[test]
fn under_spin_for_a_worker_stays_awake_between_tasks_until_its_limit_is_lowered() {
    for limit in [Duration::ZERO, Duration::from_millis(5)] {
        let watched = Watched::new(Builder::single().idle(Idle::SpinFor(Duration::MAX)));
        let run_task = || watched.pool.submit(|| ()).unwrap().join().unwrap();
        let sleeps = || status_of(watched.workers[0], "voluntary_ctxt_switches:");
        run_task();
        let before: u64 = sleeps().parse().unwrap();
        for _ in 0..50 {
            // Only time can show that the worker does not go to sleep.
            thread::sleep(Duration::from_millis(2));
            run_task();
        }
        // The kernel may block a thread for reasons of its own, such as a page fault.
        assert!(sleeps().parse::<u64>().unwrap() - before < 10);

        watched.pool.reconfigure(|config| config.idle = Idle::SpinFor(limit)).unwrap();
        eventually("the worker has slept", || watched.sleeps() > before);
        run_task();
    }
}

#[test]
fn under_spin_for_a_worker_spins_out_its_limit_and_then_sleeps() {
    let limit = Duration::from_millis(30);
    let watched = Watched::new(Builder::single().idle(Idle::SpinFor(limit)));
    let last_task = watched.pool.submit(Instant::now).unwrap().join().unwrap();
    watched.sleeps();
    assert!(last_task.elapsed() >= limit);
}

#[test]
fn under_poll_a_submitter_wakes_nobody() {
    let watched = Watched::new(Builder::fixed(2).idle(Idle::Poll(Duration::from_secs(3600))));
    let before = watched.sleeps();
    (0..100).for_each(|_| watched.pool.execute(|| ()).unwrap());
    assert_eq!((watched.sleeps(), watched.pool.stats().queued), (before, 100));
}

#[test]
fn a_worker_gets_the_mask_of_the_builder_and_not_the_pin_of_its_submitter() {
    let (pool, mask) = (ThreadPool::single().unwrap(), sched_getaffinity(None).unwrap());
    let submit_pinned = move || {
        pin_to_one_cpu();
        pool.submit(|| sched_getaffinity(None).unwrap()).unwrap().join()
    };
    assert_eq!(thread::spawn(submit_pinned).join().unwrap(), Ok(mask));
}

/// `freeze-tests` checks that nothing spins here, and the benchmarks race it against a mutex pool.
#[test]
fn round_trips_get_through_on_one_cpu() {
    let pinned = || {
        pin_to_one_cpu();
        let pool = ThreadPool::fixed(4).unwrap();
        let call =
            || (0..5000).for_each(|id| assert_eq!(pool.submit(move || id).unwrap().join(), Ok(id)));
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(call))));
        pool.stats().completed
    };
    assert_eq!(thread::spawn(pinned).join().unwrap(), 20_000);
}

fn allowed_cpus() -> Vec<usize> {
    let mask = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect()
}

/// Each worker's index and CPUs, as its start hook sees them.
fn placements(builder: Builder) -> Vec<(usize, Vec<usize>)> {
    let log = Log::new();
    let note = log.hook();
    drop(
        builder
            .on_thread_start(move |index| note((index, allowed_cpus())))
            .prestart(true)
            .build()
            .unwrap(),
    );
    let mut placements = log.take();
    placements.sort();
    placements
}

#[test]
fn workers_are_pinned_together_or_one_each_whatever_the_builders_own_pin() {
    let all = allowed_cpus();
    let pinned = move || {
        pin_to_one_cpu();
        let reversed: Vec<_> = all.iter().copied().rev().collect();
        let one_each = reversed.iter().map(|&cpu| vec![cpu]).enumerate();
        assert_eq!(
            placements(Builder::new().pin_each_to(reversed.clone())),
            Vec::from_iter(one_each)
        );
        assert_eq!(
            placements(Builder::fixed(2).pin_to(all.clone())),
            [(0, all.clone()), (1, all.clone())]
        );
        assert_eq!(placements(Builder::new().pin_to([reversed[0]])), [(0, vec![reversed[0]])]);
    };
    thread::spawn(pinned).join().unwrap();
}

#[test]
fn a_pin_that_cannot_be_had_fails_the_build() {
    let own = allowed_cpus()[0];
    let refusal = |builder: Builder| builder.build().unwrap_err().to_string();
    for absent in [CpuSet::MAX_CPU - 1, usize::MAX] {
        let words = format!("workers cannot be pinned (CPU {absent} is not available)");
        assert!(
            refusal(Builder::new().pin_to([own, absent])).starts_with(&format!("pin_to: {words}"))
        );
        assert!(refusal(Builder::new().pin_each_to([own, absent])).contains(&words));
    }
    assert!(refusal(Builder::new().pin_to([])).contains("no CPU"));
    assert!(refusal(Builder::new().pin_each_to([own, own])).contains("twice"));
    assert!(refusal(Builder::fixed(2).pin_each_to([own])).starts_with("max_threads"));
    let pool = Builder::new().pin_each_to([own]).build().unwrap();
    assert_eq!(
        pool.reconfigure(|config| config.max_threads = 2).unwrap_err().setting(),
        "max_threads"
    );
}

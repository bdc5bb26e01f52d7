//! Random pools under random abuse, round after round. `SOAK_TASKS` says how many tasks to get
//! through.
//!
//! Each task adds its random weight to one sum if it runs, and to another if it is dropped unrun.
//! A task that is lost, or has two outcomes, leaves the sums at odds with what was issued.

#[path = "support/counting.rs"]
mod counting;
mod support;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, io, mem, thread};

use ctlpool::{
    Completions, Growth, Job, PoolHandle, Queue, Scheduler, Scope, TaskError, TaskHandle,
    ThreadPool, WhenFull,
};
use fastrand::Rng;
use support::{IDLE_STRATEGIES, TIMEOUT, fail, queues_and_policies, sized};

/// A round ends at whichever comes first. Settings differ a hundredfold in speed.
const TASKS_PER_ROUND: u64 = 2_000_000;
const TIME_PER_ROUND: Duration = Duration::from_millis(150);

#[derive(Default)]
#[repr(align(128))]
struct Sums {
    ran: AtomicU64,
    ran_weight: AtomicU64,
    unrun_weight: AtomicU64,
    panics: AtomicU64,
}

struct Weighed {
    weight: u64,
    sums: Arc<Sums>,
}

impl Job for Weighed {
    type Output = ();

    fn run(mut self) {
        let weight = mem::take(&mut self.weight);
        self.sums.ran.fetch_add(1, Relaxed);
        self.sums.ran_weight.fetch_add(weight, Relaxed);
        if weight.is_multiple_of(1000) {
            self.sums.panics.fetch_add(1, Relaxed);
            fail("soak");
        }
    }
}

impl Drop for Weighed {
    fn drop(&mut self) {
        if self.weight != 0 {
            self.sums.unrun_weight.fetch_add(self.weight, Relaxed);
        }
    }
}

/// What one producer saw.
#[derive(Default)]
struct Seen {
    sums: Arc<Sums>,
    weight: u64,
    taken: u64,
    refused: u64,
    cancelled: u64,
    joined_panics: u64,
}

impl Seen {
    fn settle(&mut self, handle: TaskHandle<()>, random: &mut Rng) {
        match random.u8(..4) {
            0 => self.cancelled += u64::from(handle.cancel()),
            1 => {
                self.joined_panics +=
                    u64::from(matches!(handle.join(), Err(TaskError::Panicked(_))))
            }
            _ => drop(handle),
        }
    }
}

/// Submits `tasks`, or as many as fit in `time`.
fn produce(pool: &PoolHandle, tasks: u64, time: Duration, mut random: Rng) -> Seen {
    let (mut seen, mut handles, start) = (Seen::default(), Vec::new(), Instant::now());
    for _ in (0..tasks).take_while(|issued| issued % 16 != 0 || start.elapsed() < time) {
        let job = Weighed { weight: random.u64(1..), sums: seen.sums.clone() };
        seen.weight = seen.weight.wrapping_add(job.weight);
        let taken = match random.u8(..16) {
            0 => pool.submit(job).map(|handle| handles.push(handle)).is_ok(),
            1 => pool.try_execute(job).is_ok(),
            2 => {
                let options = pool.task().priority(random.u8(..3)).key(random.u8(..));
                let expires_in = Duration::from_micros(random.u64(..500));
                options
                    .expires_in(expires_in)
                    .submit(job)
                    .map(|handle| handles.push(handle))
                    .is_ok()
            }
            3 if random.u8(..16) == 0 => pollster::block_on(pool.execute_async(job)).is_ok(),
            4 => pool.execute_all([job]).is_ok(),
            _ => pool.execute(job).is_ok(),
        };
        *(if taken { &mut seen.taken } else { &mut seen.refused }) += 1;
        if handles.len() > 3 {
            seen.settle(handles.swap_remove(random.usize(..4)), &mut random);
        }
    }
    handles.into_iter().for_each(|handle| seen.settle(handle, &mut random));
    seen
}

fn random_pool(
    random: &mut Rng,
    (queue, policy): (Queue, WhenFull),
    max: usize,
    panics: Arc<AtomicU64>,
) -> ThreadPool {
    let threads_first = queue == Queue::unbounded() || random.bool();
    let factory_dice = std::sync::Mutex::new(random.fork());
    let keep_alives = [Duration::ZERO, Duration::from_micros(200), Duration::MAX];
    sized(random.usize(0..=max), max, 0)
        .queue(queue)
        .when_full(policy)
        .growth(if threads_first { Growth::ThreadsFirst } else { Growth::QueueFirst })
        .idle(random.choice(IDLE_STRATEGIES).unwrap())
        .keep_alive(random.choice(keep_alives).unwrap())
        .retire_core_threads(random.u8(..4) == 0)
        .thread_factory(move |thread| {
            let fails = factory_dice.lock().unwrap().u8(..10) == 0;
            if fails { Err(io::Error::other("soak")) } else { thread.spawn() }
        })
        .on_panic(move |_| _ = panics.fetch_add(1, Relaxed))
        .build()
        .unwrap()
}

/// Some of these are refused, and must then change nothing.
fn reconfigure(pool: &PoolHandle, most_workers: usize, random: &mut Rng) {
    let _ = pool.reconfigure(|config| {
        config.max_threads = random.usize(1..=most_workers);
        config.core_threads = random.usize(..=config.max_threads);
        config.idle = random.choice(IDLE_STRATEGIES).unwrap();
        config.keep_alive = Duration::from_micros(random.u64(..1000));
        if random.bool() {
            config.queue = Queue::bounded(random.usize(..200));
        }
    });
}

/// Timers, scopes and bulk calls at once, on one pool. Returns how many tasks they ran.
fn layers(pool: &PoolHandle, random: &mut Rng) -> u64 {
    fn tree<'env>(scope: &Scope<'env>, depth: u32, leaves: &'env AtomicU64) {
        match depth.checked_sub(1) {
            Some(below) => {
                (0..2).for_each(|_| scope.spawn(move |scope| tree(scope, below, leaves)))
            }
            None => _ = leaves.fetch_add(1, Relaxed),
        }
    }
    let (timers, ticks) = (Scheduler::new(pool.clone()), Arc::new(AtomicU64::new(0)));
    let count = ticks.clone();
    let tick = move || _ = count.fetch_add(1, Relaxed);
    let periodic =
        timers.schedule_at_fixed_rate(Duration::ZERO, Duration::from_micros(50), tick).unwrap();
    let schedule =
        |id| timers.schedule(Duration::from_micros(random.u64(..2000)), move || id).unwrap();
    let timed: Vec<_> = (0..500).map(schedule).collect();

    let (depth, leaves) = (random.u32(..14), AtomicU64::new(0));
    pool.scope(|scope| tree(scope, depth, &leaves));
    assert_eq!(leaves.into_inner(), 1 << depth);
    let cancelled: Vec<_> = timed.iter().map(|task| random.bool() && task.cancel()).collect();
    assert!(
        pool.invoke_all((0..200).map(|id| move || id)).unwrap().into_iter().eq((0..200).map(Ok))
    );
    assert!(pool.invoke_any((0..20).map(|id| move || id)).unwrap() < 20);
    for (id, outcome) in Completions::from_iter(timed) {
        assert_eq!(outcome, if cancelled[id] { Err(TaskError::Cancelled) } else { Ok(id) });
    }

    drop(timers);
    pool.wait_idle();
    assert_eq!((periodic.runs(), periodic.is_finished()), (ticks.load(Relaxed), true));
    assert_eq!(Arc::strong_count(&ticks), 1);
    (2 << depth) + 700
}

fn round(seed: u64, setting: (Queue, WhenFull)) -> u64 {
    let mut random = Rng::with_seed(seed);
    let cpus = machine::use_cpus(1 + random.usize(..2));
    let mut crowd = |usual| if random.u8(..8) == 0 { 64 * cpus } else { random.usize(1..=usual) };
    let (workers, producers) = (crowd(4), crowd(8) as u64);
    let reported = Arc::new(AtomicU64::new(0));
    let pool = random_pool(&mut random, setting, workers, reported.clone());
    let closes = random.u8(..4) == 0;

    let share = TASKS_PER_ROUND.div_ceil(producers);
    let mut returned_by_stop = 0;
    let seen: Vec<Seen> = thread::scope(|scope| {
        let pool = &pool;
        let start = |_| {
            let random = random.fork();
            scope.spawn(move || produce(pool, share, TIME_PER_ROUND, random))
        };
        let mut producers: Vec<_> = (0..producers).map(start).collect();
        if seed.is_multiple_of(3) {
            support::eventually("the producers finish", || {
                reconfigure(pool, workers, &mut random);
                closes || producers.iter().all(thread::ScopedJoinHandle::is_finished)
            });
        }
        if closes {
            // In the midst of the traffic, once one more producer has done its smaller share.
            let random = random.fork();
            producers
                .push(scope.spawn(move || produce(pool, share / 2, TIME_PER_ROUND / 2, random)));
            support::eventually("it is time to close", || producers.last().unwrap().is_finished());
            pool.shutdown();
            if seed.is_multiple_of(2) {
                // The pool counts those with a handle, as discarded or cancelled.
                returned_by_stop =
                    pool.shutdown_now().iter().filter(|task| !task.has_handle()).count() as u64;
            }
        }
        producers.into_iter().map(|producer| producer.join().unwrap()).collect()
    });
    pool.wait_idle();
    pool.shutdown();
    assert!(pool.wait_terminated(TIMEOUT));

    let total = |figure: fn(&Seen) -> u64| seen.iter().map(figure).sum::<u64>();
    for Seen { sums, weight, .. } in &seen {
        assert_eq!(
            sums.ran_weight.load(Relaxed).wrapping_add(sums.unrun_weight.load(Relaxed)),
            *weight
        );
        assert_eq!(Arc::strong_count(sums), 1);
    }
    let (stats, ran) = (pool.stats(), total(|seen| seen.sums.ran.load(Relaxed)));
    assert_eq!(
        (stats.rejected, stats.cancelled),
        (total(|seen| seen.refused), total(|seen| seen.cancelled))
    );
    assert_eq!(
        total(|seen| seen.sums.panics.load(Relaxed)),
        reported.load(Relaxed) + total(|seen| seen.joined_panics)
    );
    assert!(stats.largest_threads <= workers && ran >= stats.completed + stats.caller_ran);

    // A panic on the caller is counted twice.
    let ended = stats.completed
        + stats.panicked
        + stats.cancelled
        + stats.expired
        + stats.discarded
        + stats.caller_ran;
    let twice = ended + returned_by_stop - total(|seen| seen.taken);
    assert!(twice <= stats.panicked.min(stats.caller_ran), "{stats:?}");
    total(|seen| seen.taken)
}

#[cfg(target_os = "linux")]
mod machine {
    use std::sync::LazyLock;

    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    /// Confines this thread, and those that it starts, to `count` CPUs. Returns how many it got.
    pub fn use_cpus(count: usize) -> usize {
        static ALL: LazyLock<CpuSet> = LazyLock::new(|| sched_getaffinity(None).unwrap());
        let mut chosen = CpuSet::new();
        (0..CpuSet::MAX_CPU)
            .filter(|&cpu| ALL.is_set(cpu))
            .take(count)
            .for_each(|cpu| chosen.set(cpu));
        sched_setaffinity(None, &chosen).unwrap();
        chosen.count() as usize
    }

    pub fn threads() -> Option<usize> {
        Some(std::fs::read_dir("/proc/self/task").unwrap().count())
    }
}

#[cfg(not(target_os = "linux"))]
mod machine {
    pub fn use_cpus(count: usize) -> usize {
        count
    }

    pub fn threads() -> Option<usize> {
        None
    }
}

/// The pool must have no worker yet, and queue its second task.
fn start_alarm_thread(pool: &PoolHandle) {
    let _gate = support::Gate::holding(pool, 1);
    let task = pool.task().expires_in(Duration::from_secs(3600)).submit(|| ()).unwrap();
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(std::pin::pin!(task).poll(&mut context).is_pending());
}

fn main() {
    if env::args().any(|arg| arg == "--list") {
        return;
    }
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (goal, first_seed) = (setting("SOAK_TASKS", 10_000_000), setting("SOAK_SEED", 0));
    let settings: Vec<_> = queues_and_policies().collect();
    // One pool lives through it all, starting and retiring workers.
    let veteran = sized(0, 4, 16)
        .keep_alive(Duration::ZERO)
        .when_full(WhenFull::Wait)
        .on_panic(drop)
        .build()
        .unwrap();
    // A sanitizer starts a thread of its own along with the first.
    thread::spawn(|| ()).join().unwrap();
    // The veteran keeps its alarm thread, once it has needed that.
    let threads = machine::threads().map(|count| count + 1);
    start_alarm_thread(&veteran);
    let bytes_in_use = || counting::COMMON.bytes.load(Relaxed);
    let bytes = bytes_in_use();
    let start = Instant::now();
    let (mut tasks, mut seed, mut most_kept) = (0, first_seed, 0);
    while tasks < goal || seed - first_seed < settings.len() as u64 {
        let setting = settings[seed as usize % settings.len()].clone();
        let blame =
            support::OnDrop(|| _ = thread::panicking().then(|| eprintln!("SOAK_SEED={seed}")));
        tasks += round(seed, setting);
        tasks +=
            produce(&veteran, TASKS_PER_ROUND, TIME_PER_ROUND / 20, Rng::with_seed(seed)).taken;
        tasks += layers(&veteran, &mut Rng::with_seed(seed));
        // The kernel lists a joined thread for a moment longer.
        support::eventually("the round's threads are gone", || machine::threads() <= threads);
        most_kept = most_kept.max(bytes_in_use() - bytes);
        // crossbeam-deque frees its buffers a little later.
        assert!(most_kept < 1 << 20, "{most_kept} bytes were not freed");
        drop(blame);
        seed += 1;
    }
    println!(
        "soak: {tasks} tasks taken in {} rounds, {:.0?}; at most {most_kept} bytes kept between them",
        seed - first_seed,
        start.elapsed()
    );
}

//! Seeded random operations on a real pool, against a sequential model of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard};

use ctlpool::{
    Growth, Job, PoolHandle, Queue, RejectReason, TaskError, TaskHandle, ThreadPool, WhenFull,
};

use crate::support::{Gate, IDLE_STRATEGIES, eventually, fail, sized};

type Id = u8;

/// What the jobs of the current run can reach without capturing it.
struct World {
    pool: Option<PoolHandle>,
    gates: BTreeMap<Id, Gate>,
    running: BTreeSet<Id>,
    runs: Vec<Id>,
    drops: Vec<Id>,
}

const EMPTY_WORLD: fn() -> World = || World {
    pool: None,
    gates: BTreeMap::new(),
    running: BTreeSet::new(),
    runs: Vec::new(),
    drops: Vec::new(),
};

fn world() -> MutexGuard<'static, World> {
    static WORLD: std::sync::LazyLock<Mutex<World>> =
        std::sync::LazyLock::new(|| EMPTY_WORLD().into());
    WORLD.lock().unwrap()
}

static EMPTY_JOB_RUNS: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
#[repr(align(128))]
struct OverAligned;

const QUIET: u8 = 0;
const PANICS_IN_DROP: u8 = 1;
const CALLS_POOL_IN_DROP: u8 = 2;

/// A job of `SIZE` bytes, each of which is its id. It runs until its gate opens.
struct Gated<const SIZE: usize, const ON_DROP: u8 = QUIET, Alignment = ()>(
    [u8; SIZE],
    [Alignment; 0],
);

impl<const SIZE: usize, const ON_DROP: u8, A> Gated<SIZE, ON_DROP, A> {
    fn id(&self) -> Id {
        assert!(std::hint::black_box(std::ptr::from_ref(self)).is_aligned());
        assert_eq!(self.0, [self.0[0]; SIZE]);
        self.0[0]
    }
}

impl<const SIZE: usize, const ON_DROP: u8, A: Send + 'static> Job for Gated<SIZE, ON_DROP, A> {
    type Output = ();

    fn run(self) {
        let wait = {
            let mut world = world();
            world.running.insert(self.id());
            world.runs.push(self.id());
            world.gates[&self.id()].task()
        };
        wait();
        world().running.remove(&self.id());
    }
}

impl<const SIZE: usize, const ON_DROP: u8, A> Drop for Gated<SIZE, ON_DROP, A> {
    fn drop(&mut self) {
        world().drops.push(self.id());
        let pool = world().pool.clone().unwrap();
        match ON_DROP {
            PANICS_IN_DROP => fail("destructor"),
            CALLS_POOL_IN_DROP => {
                assert!(pool.stats().largest_threads > 0)
            }
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Entry {
    Gated(Id),
    /// A closure of size 0, which ends as soon as it starts.
    Instant,
}

/// The pool at rest, as its documentation describes it.
#[derive(Debug, Default)]
struct Model {
    core: usize,
    max: usize,
    capacity: usize,
    threads_first: bool,
    shut_down: bool,
    threads: usize,
    running: BTreeSet<Id>,
    queue: VecDeque<Entry>,
    runs: Vec<Id>,
    instant_runs: u64,
    discarded: BTreeSet<Id>,
    /// Tasks that ran to their end, panicked, or were cancelled or discarded.
    ended: u64,
}

impl Model {
    fn unfinished(&self) -> usize {
        self.running.len() + self.queue.len()
    }

    fn is_full(&self) -> bool {
        self.unfinished() >= self.max + self.capacity
    }

    fn start(&mut self, entry: Entry) {
        match entry {
            Entry::Gated(id) => self.runs.extend(self.running.insert(id).then_some(id)),
            Entry::Instant => {
                (self.instant_runs, self.ended) = (self.instant_runs + 1, self.ended + 1)
            }
        }
    }

    fn come_to_rest(&mut self) {
        while self.running.len() < self.threads
            && let Some(next) = self.queue.pop_front()
        {
            self.start(next);
        }
        if self.shut_down {
            self.threads = self.running.len();
        }
    }

    fn discard(&mut self, entry: Entry) {
        if let Entry::Gated(id) = entry {
            self.discarded.insert(id);
        }
        self.ended += 1;
    }

    fn offer(&mut self, entry: Entry, policy: &WhenFull) -> Result<(), RejectReason> {
        if self.shut_down {
            return Err(RejectReason::ShutDown);
        }
        let full = self.is_full();
        match policy {
            WhenFull::Reject if full => return Err(RejectReason::Full),
            WhenFull::Discard if full => {
                self.discard(entry);
                return Ok(());
            }
            _ => {}
        }
        let room = self.threads + if self.threads_first { 0 } else { self.capacity };
        if self.threads < self.core.max(1) || self.threads < self.max && self.unfinished() >= room {
            self.threads += 1;
            self.start(entry);
        } else {
            self.queue.push_back(entry);
        }
        if full {
            let oldest = self.queue.pop_front().unwrap();
            self.discard(oldest);
        }
        Ok(())
    }

    fn cancel(&mut self, id: Id) -> bool {
        let index = self.queue.iter().position(|entry| *entry == Entry::Gated(id));
        let was_queued = index.and_then(|index| self.queue.remove(index)).is_some();
        self.ended += u64::from(was_queued);
        was_queued
    }
}

struct Run {
    random: fastrand::Rng,
    pool: ThreadPool,
    policy: WhenFull,
    model: Model,
    handles: BTreeMap<Id, TaskHandle<()>>,
    cancelled: BTreeSet<Id>,
    panicking: BTreeSet<Id>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (core, capacity, threads_first) =
            (random.usize(0..3), random.usize(0..6), random.bool());
        let max = (core + random.usize(0..3)).max(1);
        let policies = [WhenFull::Reject, WhenFull::Discard, WhenFull::DiscardOldest];
        let policy = policies[random.usize(..2 + capacity.min(1))].clone();
        // For one submitter, a sharded queue is like any other.
        let queue = match (capacity, seed % 3) {
            (0, _) => Queue::handoff(),
            (_, 0) => Queue::sharded(capacity),
            _ => Queue::bounded(capacity),
        };
        let builder = sized(core, max, capacity)
            .queue(queue)
            .growth(if threads_first { Growth::ThreadsFirst } else { Growth::QueueFirst })
            .idle(random.choice(IDLE_STRATEGIES).unwrap())
            .when_full(policy.clone());
        let pool = builder
            .on_panic(|panic| assert_eq!(panic.message(), Some("destructor")))
            .build()
            .unwrap();
        *world() = World { pool: Some(pool.handle()), ..EMPTY_WORLD() };
        EMPTY_JOB_RUNS.store(0, SeqCst);
        let model = Model { core, max, capacity, threads_first, ..Model::default() };
        let (handles, cancelled, panicking) = Default::default();
        Self { random, pool, policy, model, handles, cancelled, panicking }
    }

    fn offer<J: Job<Output = ()>>(&mut self, entry: Entry, job: J) {
        let answer = match entry {
            Entry::Gated(id) if self.random.u8(..4) > 0 => {
                self.pool.submit(job).map(|handle| drop(self.handles.insert(id, handle)))
            }
            _ => self.pool.execute(job),
        };
        let answer = answer.map_err(|rejected| {
            let reason = rejected.reason();
            let dropped = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(rejected)));
            assert_eq!(
                dropped.is_err(),
                matches!(entry, Entry::Gated(id) if self.panicking.contains(&id))
            );
            reason
        });
        assert_eq!(answer, self.model.offer(entry, &self.policy));
    }

    fn offer_any(&mut self, id: Id) {
        let kind = self.random.u8(..7);
        if kind == 0 {
            return self.offer(Entry::Instant, || _ = EMPTY_JOB_RUNS.fetch_add(1, SeqCst));
        }
        world().gates.insert(id, Gate::new());
        let entry = Entry::Gated(id);
        match kind {
            1 => self.offer(entry, Gated::<48>([id; 48], [])),
            2 => self.offer(entry, Gated::<49>([id; 49], [])),
            3 => self.offer(entry, Gated::<4096>([id; 4096], [])),
            4 => self.offer(entry, Gated::<1, QUIET, OverAligned>([id], [])),
            5 => self.offer(entry, Gated::<7, CALLS_POOL_IN_DROP>([id; 7], [])),
            _ => {
                self.panicking.insert(id);
                self.offer(entry, Gated::<1, PANICS_IN_DROP>([id], []));
            }
        }
    }

    fn release(&mut self, id: Id) {
        world().gates[&id].open();
        self.model.running.remove(&id);
        self.model.ended += u64::from(!self.cancelled.contains(&id));
    }

    fn cancel(&mut self, id: Id) {
        let interrupted = self.model.running.contains(&id) && !self.cancelled.contains(&id);
        self.model.ended += u64::from(interrupted);
        let in_time = interrupted || self.model.cancel(id);
        assert_eq!(self.handles[&id].cancel(), in_time);
        self.cancelled.extend(in_time.then_some(id));
    }

    fn stop(&mut self) {
        let returned = self.pool.shutdown_now();
        assert_eq!(returned.len(), self.model.queue.len());
        for entry in std::mem::take(&mut self.model.queue) {
            if matches!(entry, Entry::Gated(id) if self.handles.contains_key(&id)) {
                self.model.discard(entry);
            }
        }
        self.model.shut_down = true;
    }

    fn step(&mut self, id: Id) {
        let running = self.random.choice(&self.model.running).copied();
        let recent: Vec<Id> = self.handles.keys().rev().take(5).copied().collect();
        match (self.random.u8(..100), running, self.random.choice(recent)) {
            (0..20, Some(id), _) => self.release(id),
            (20..45, _, Some(id)) => self.cancel(id),
            (45, ..) if id > 60 => {
                self.pool.shutdown();
                self.model.shut_down = true;
            }
            (46, ..) if id > 60 => self.stop(),
            _ => self.offer_any(id),
        }
    }

    fn await_rest(&mut self, seed: u64) {
        self.model.come_to_rest();
        let model = &self.model;
        let expected = (
            model.threads,
            model.running.len(),
            model.queue.len(),
            model.ended,
            model.instant_runs,
        );
        eventually(&format!("seed {seed} rests as {model:?}"), || {
            let stats = self.pool.stats();
            let ended = stats.completed + stats.panicked + stats.cancelled + stats.discarded;
            (stats.threads, stats.active, stats.queued, ended, EMPTY_JOB_RUNS.load(SeqCst))
                == expected
                && world().running == model.running
        });
    }

    fn finish(mut self, seed: u64) {
        while let Some(&id) = self.model.running.first() {
            self.release(id);
            self.await_rest(seed);
        }
        drop(self.pool);
        for (id, handle) in self.handles {
            match handle.join() {
                Err(TaskError::Cancelled) => assert!(self.cancelled.remove(&id)),
                Err(TaskError::Discarded) => assert!(self.model.discarded.contains(&id)),
                ran => assert_eq!(ran.is_err(), self.panicking.contains(&id), "seed {seed}"),
            }
        }
        let mut world = world();
        world.drops.sort_unstable();
        assert!(
            world.drops.iter().eq(world.gates.keys()) && self.cancelled.is_empty(),
            "seed {seed}"
        );
        assert_eq!(world.runs, self.model.runs, "seed {seed}");
    }
}

#[test]
fn the_pool_behaves_like_its_model() {
    let seeds = std::env::var("PROPERTY_SEEDS").map_or(150, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut run = Run::new(seed);
        for id in 0..100 {
            run.step(id);
            run.await_rest(seed);
        }
        run.finish(seed);
    }
}

//! Runs a model, and gives it tasks to account for.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::{env, panic};

pub(super) use loom::thread::spawn;

use crate::pool::{Builder, Queue, ThreadPool};
use crate::sync::{Flag, UnsafeCell};

std::thread_local! {
    static PANICKED: Cell<bool> = const { Cell::new(false) };
    static UNEXPLORED: Cell<bool> = const { Cell::new(false) };
}

/// Tries every schedule.
pub(super) fn exhaustively(model: impl Fn() + Send + Sync + 'static) {
    run(None, model);
}

/// For a component with too many schedules to try them all.
pub(super) fn with_preemptions(most: usize, model: impl Fn() + Send + Sync + 'static) {
    run(Some(most), model);
}

/// For the whole pool: up to `LOOM_MAX_PREEMPTIONS` preemptions, 2 by default.
pub(super) fn bounded(model: impl Fn() + Send + Sync + 'static) {
    with_preemptions(
        env::var("LOOM_MAX_PREEMPTIONS").map_or(2, |most| most.parse().unwrap()),
        model,
    );
}

fn run(preemption_bound: Option<usize>, model: impl Fn() + Send + Sync + 'static) {
    // The pool catches panics, those of loom and of assertions in tasks included.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICKED.set(true);
            print(info);
        }));
    });
    let assert_calm = || assert!(!PANICKED.replace(false), "a thread of the model panicked");

    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemption_bound;
    builder.max_branches = 20_000;
    let schedules = Arc::new(AtomicUsize::new(0));
    let count = schedules.clone();
    builder.check(move || {
        assert_calm();
        count.fetch_add(1, Relaxed);
        crate::sync::reset();
        model();
    });
    assert_calm();
    let bound = preemption_bound.map_or("any".to_owned(), |bound| bound.to_string());
    println!("{} schedules, {bound} preemptions", schedules.load(Relaxed));
}

/// Runs a part of a model in one schedule only: a set-up or an ending that other models cover.
pub(super) fn unexplored<R>(part: impl FnOnce() -> R) -> R {
    if UNEXPLORED.replace(true) {
        return part();
    }
    loom::stop_exploring();
    let result = part();
    loom::explore();
    UNEXPLORED.set(false);
    result
}

/// Yields between polls, since a future may ask to be polled again until another thread moves on.
pub(super) fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    let mut polled = false;
    loom::future::block_on(std::future::poll_fn(|cx| {
        if std::mem::replace(&mut polled, true) {
            loom::thread::yield_now();
        }
        future.as_mut().poll(cx)
    }))
}

/// A capacity of 0 is a hand-off.
pub(super) fn sized(core: usize, max: usize, capacity: usize) -> Builder {
    let queue = if capacity == 0 { Queue::handoff() } else { Queue::bounded(capacity) };
    Builder::new().core_threads(core).max_threads(max).queue(queue)
}

/// A pool whose core workers are asleep.
pub(super) fn asleep(builder: Builder) -> ThreadPool {
    unexplored(|| builder.prestart(true).build().unwrap())
}

pub(super) fn finish(pool: ThreadPool) {
    unexplored(|| drop(pool));
}

/// Ends the pool, which must have exactly its `permits` free, and no tombstone to count.
pub(super) fn expect_all_permits_free(pool: ThreadPool, permits: usize) {
    unexplored(|| {
        pool.wait_idle();
        let gate = Gate::default();
        assert_eq!((0..).take_while(|_| pool.try_execute(gate.task()).is_ok()).count(), permits);
        gate.open();
        drop(pool);
    });
}

/// Holds tasks until it is opened.
#[derive(Clone, Default)]
pub(super) struct Gate(Arc<Flag>);

impl Gate {
    pub(super) fn open(&self) {
        self.0.raise();
    }

    pub(super) fn wait(&self) {
        drop(self.0.wait());
    }

    pub(super) fn task(&self) -> impl FnOnce() + Send + use<> {
        let gate = self.clone();
        move || gate.wait()
    }

    pub(super) fn opener(&self) -> impl FnOnce() + Send + use<> {
        let gate = self.clone();
        move || gate.open()
    }

    /// A gate at which a worker of `pool` waits.
    pub(super) fn holding(pool: &ThreadPool) -> Self {
        unexplored(|| {
            let (gate, arrived) = (Self::default(), Self::default());
            let (arrive, wait) = (arrived.opener(), gate.task());
            pool.execute(move || {
                arrive();
                wait()
            })
            .unwrap();
            arrived.wait();
            gate
        })
    }
}

/// Two tasks that must be running at the same time.
#[derive(Default)]
pub(super) struct Meeting {
    arrivals: [Gate; 2],
    end: Gate,
}

impl Meeting {
    pub(super) fn tasks(&self) -> [impl FnOnce() + Send + use<>; 2] {
        self.arrivals.each_ref().map(|arrived| {
            let (arrive, wait) = (arrived.opener(), self.end.task());
            move || {
                arrive();
                wait();
            }
        })
    }

    pub(super) fn must_happen(&self, pool: ThreadPool) {
        unexplored(|| {
            self.arrivals.iter().for_each(Gate::wait);
            self.end.open();
            drop(pool);
        });
    }
}

/// Plain memory: loom fails the model unless all accesses to it are ordered.
#[derive(Clone)]
pub(super) struct Plain(Arc<UnsafeCell<usize>>);

// SAFETY: loom checks each access.
unsafe impl Send for Plain {}
// SAFETY: as above.
unsafe impl Sync for Plain {}

impl Plain {
    #[allow(clippy::arc_with_non_send_sync)]
    pub(super) fn new() -> Self {
        Self(Arc::new(UnsafeCell::new(0)))
    }

    pub(super) fn add(&self, amount: usize) {
        // SAFETY: loom checks the access.
        self.0.with_mut(|value| unsafe { *value += amount });
    }

    pub(super) fn get(&self) -> usize {
        // SAFETY: loom checks the access.
        self.0.with(|value| unsafe { *value })
    }
}

/// Follows one task. Reading it is a data race unless the task's end has been waited for.
#[derive(Clone)]
pub(super) struct Probe {
    runs: Plain,
    drops: Plain,
}

pub(super) struct Capture(Probe);

impl Drop for Capture {
    fn drop(&mut self) {
        self.0.drops.add(1);
    }
}

impl Probe {
    pub(super) fn new() -> Self {
        Self { runs: Plain::new(), drops: Plain::new() }
    }

    pub(super) fn capture(&self) -> Capture {
        // The submitter's writes must reach whoever runs or drops the task.
        self.runs.add(0);
        self.drops.add(0);
        Capture(self.clone())
    }

    pub(super) fn task(&self) -> impl FnOnce() + Send + use<> {
        let capture = self.capture();
        move || { capture }.0.runs.add(1)
    }

    /// Whether the task ran. It must have been dropped, once.
    #[track_caller]
    pub(super) fn ran(&self) -> bool {
        assert_eq!(self.drops.get(), 1, "drops of the capture");
        assert!(self.runs.get() <= 1, "the task ran twice");
        self.runs.get() == 1
    }
}

/// What happened, in order. Loom does not see it, so it orders nothing.
#[derive(Clone, Default)]
pub(super) struct Log(Arc<std::sync::Mutex<Vec<u32>>>);

impl Log {
    pub(super) fn push(&self, event: u32) {
        self.0.lock().unwrap().push(event);
    }

    pub(super) fn task(&self, event: u32) -> impl FnOnce() + Send + use<> {
        let log = self.clone();
        move || log.push(event)
    }

    pub(super) fn events(&self) -> Vec<u32> {
        self.0.lock().unwrap().clone()
    }

    pub(super) fn sorted(&self) -> Vec<u32> {
        let mut events = self.events();
        events.sort_unstable();
        events
    }
}

#[test]
fn a_load_can_see_a_later_thread_that_loads_and_then_writes() {
    static SEEN: AtomicUsize = AtomicUsize::new(0);
    exhaustively(|| {
        let word = Arc::new(crate::sync::AtomicU32::new(0));
        let writer = word.clone();
        spawn(move || writer.fetch_update(Relaxed, Relaxed, |_| Some(1)));
        SEEN.fetch_or(1 << word.load(Relaxed), Relaxed);
    });
    assert_eq!(SEEN.load(Relaxed), 0b11);
}

#[test]
#[should_panic = "a thread of the model panicked"]
fn a_panic_that_the_pool_catches_still_fails_the_model() {
    bounded(|| {
        let pool = sized(1, 1, 0).on_panic(drop).build().unwrap();
        pool.execute(|| panic!("an assertion in a task")).unwrap();
    });
}

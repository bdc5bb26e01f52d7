//! What the test programs share.

#![allow(dead_code, reason = "each program uses a part")]

mod waiting;

use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use ctlpool::{Builder, Idle, Panic, PoolHandle, Queue, ThreadPool, WhenFull};
#[allow(unused_imports, reason = "each program uses a part")]
pub use waiting::{Gate, TIMEOUT, eventually};

pub const IDLE_STRATEGIES: [Idle; 5] = [
    Idle::Adaptive,
    Idle::Park,
    Idle::Spin,
    Idle::Poll(Duration::from_micros(200)),
    Idle::SpinFor(Duration::from_micros(1500)),
];

impl Gate {
    /// A new gate, at which `workers` of the pool are waiting.
    pub fn holding(pool: &PoolHandle, workers: usize) -> Self {
        let gate = Self::new();
        (0..workers).for_each(|_| pool.try_execute(gate.task()).unwrap());
        gate.await_arrivals(workers);
        gate
    }
}

/// Makes tasks, and counts their runs and the drops of their captures.
#[derive(Clone, Default)]
pub struct Ledger(Arc<[AtomicUsize; 3]>);

pub struct Capture(Ledger);

impl Capture {
    pub fn note_run(self) {
        self.0.0[1].fetch_add(1, SeqCst);
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.0.0[2].fetch_add(1, SeqCst);
    }
}

impl Ledger {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn capture(&self) -> Capture {
        self.0[0].fetch_add(1, SeqCst);
        Capture(self.clone())
    }

    pub fn task(&self) -> impl FnOnce() + Send + use<> {
        let capture = self.capture();
        move || capture.note_run()
    }

    pub fn ran(&self) -> usize {
        self.0[1].load(SeqCst)
    }

    /// Captures that have not been dropped.
    pub fn alive(&self) -> usize {
        let dropped = self.0[2].load(SeqCst);
        self.0[0].load(SeqCst).checked_sub(dropped).expect("a capture was dropped twice")
    }

    #[track_caller]
    pub fn assert_settled(&self, runs: usize) {
        assert_eq!((self.ran(), self.alive()), (runs, 0), "(runs, captures alive)");
    }
}

/// What happened, in order.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + 'static> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, event: T) {
        self.0.lock().unwrap().push(event);
    }

    pub fn task(&self, event: T) -> impl FnOnce() + Send + use<T> {
        let log = self.clone();
        move || log.push(event)
    }

    pub fn hook(&self) -> impl Fn(T) + Send + Sync + use<T> {
        let log = self.clone();
        move |event| log.push(event)
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Log<Panic> {
    pub fn messages(&self) -> Vec<String> {
        self.take().iter().map(|panic| panic.message().unwrap_or("?").to_owned()).collect()
    }
}

/// Panics without the noise, and the cost, of the process's panic hook.
pub fn fail(message: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(message))
}

/// Runs a closure when it is dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// For a thread factory to return.
pub fn error_that_panics_on_drop() -> std::io::Error {
    #[derive(Debug)]
    struct Refusal;

    impl std::fmt::Display for Refusal {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("no more threads")
        }
    }

    impl std::error::Error for Refusal {}

    impl Drop for Refusal {
        fn drop(&mut self) {
            fail("the error's destructor");
        }
    }

    std::io::Error::other(Refusal)
}

/// A capacity of 0 is a hand-off.
pub fn sized(core: usize, max: usize, capacity: usize) -> Builder {
    let queue = if capacity == 0 { Queue::handoff() } else { Queue::bounded(capacity) };
    ThreadPool::builder().core_threads(core).max_threads(max).queue(queue)
}

/// A pool whose one worker waits at the gate. In this order, the gate is dropped first.
pub fn held_worker(capacity: usize, policy: WhenFull) -> (ThreadPool, Gate) {
    let pool = sized(1, 1, capacity).when_full(policy).build().unwrap();
    let gate = Gate::holding(&pool, 1);
    (pool, gate)
}

/// Every valid pair of a queue and a built-in policy.
pub fn queues_and_policies() -> impl Iterator<Item = (Queue, WhenFull)> {
    let queues = [
        Queue::bounded(1),
        Queue::bounded(100),
        Queue::unbounded(),
        Queue::handoff(),
        Queue::sharded(3),
        Queue::sharded(100),
        Queue::priority(3, 50),
        Queue::keyed(50),
    ];
    let pairs = queues.into_iter().flat_map(|queue| {
        [
            WhenFull::Reject,
            WhenFull::CallerRuns,
            WhenFull::Discard,
            WhenFull::DiscardOldest,
            WhenFull::Wait,
            WhenFull::WaitFor(Duration::from_micros(100)),
            WhenFull::custom(|task, _| Err(task)),
        ]
        .map(|policy| (queue.clone(), policy))
    });
    pairs.filter(
        |pair| !matches!(pair, (queue, WhenFull::DiscardOldest) if *queue == Queue::handoff()),
    )
}

/// Runs the current test in a process of its own, for one that changes the process or may abort it.
/// The parent gets the child's standard error, unless no child can be started.
pub fn in_own_process(body: impl FnOnce()) -> Option<String> {
    const IS_CHILD: &str = "CTLPOOL_TEST_IS_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        body();
        return None;
    }
    let program = || Command::new(env::current_exe().unwrap());
    if !program().arg("--list").output().is_ok_and(|output| output.status.success()) {
        println!("skipped: this program cannot start itself, as under an emulator");
        return None;
    }
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    let output = (program().args([&test, "--exact", "--nocapture"]))
        .envs([(IS_CHILD, "1"), ("RUST_BACKTRACE", "full")])
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{}\n{errors}", output.status);
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "no test is {test}");
    Some(errors)
}

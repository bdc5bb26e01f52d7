//! Runs a scenario once for each [`Act`], each time on a new pool, and checks the pool afterwards.
//!
//! A scenario builds a pool, arms one step, and makes the library call user code that reaches that
//! step. The first time it does so on the expected thread, that code panics or calls the pool.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::{iter, thread};

use ctlpool::{Builder, PoolHandle, RunState, TaskError, ThreadPool, WhenFull};

use crate::support::{Gate, Ledger, Log, OnDrop, TIMEOUT, eventually, fail, sized};

const MESSAGE: &str = "the user's code failed";

/// The step of a scenario that has only one.
const ONLY_STEP: &str = "the only step";

/// The running cases, for user code that can capture nothing, such as a `Deserialize`.
static BY_NAME: Mutex<BTreeMap<String, Case>> = Mutex::new(BTreeMap::new());

/// What the user's code does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Panic,
    Stats,
    TryExecute,
    Execute,
    SubmitAndCancel,
    Resize,
    Shutdown,
}

pub const ACTS: [Act; 7] = {
    use Act::*;
    [Panic, Stats, TryExecute, Execute, SubmitAndCancel, Resize, Shutdown]
};

/// The thread on which the user's code runs. The caller is the one that runs the scenario.
#[derive(Clone, Copy, Debug)]
pub enum On {
    Caller,
    Worker,
    Timer,
    Writer,
    Reader,
    /// The short-lived thread that starts a stand-in. It has no name.
    Starter,
}

/// Where its panic goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goes {
    ToCaller,
    ToHandle,
    ToOnPanic,
    Nowhere,
}

#[derive(Clone)]
pub struct Case(Arc<State>);

struct State {
    name: String,
    act: Act,
    on: On,
    pool: Mutex<Option<ThreadPool>>,
    armed: Mutex<Option<&'static str>>,
    has_acted: AtomicBool,
    further_call: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    panics: Log<Goes>,
    ledger: Ledger,
    accepted: AtomicUsize,
}

/// One worker and a queue of four. It waits when full, which is the policy most likely to hang.
pub fn small() -> Builder {
    sized(1, 1, 4).when_full(WhenFull::Wait)
}

#[track_caller]
pub fn check(on: On, goes: Goes, scenario: impl Fn(&Case) + Send + Sync + 'static) {
    check_acts(&ACTS, on, goes, scenario);
}

#[track_caller]
pub fn check_acts(
    acts: &[Act],
    on: On,
    goes: Goes,
    scenario: impl Fn(&Case) + Send + Sync + 'static,
) {
    let scenario = Arc::new(scenario);
    for &act in acts {
        let (case, scenario, (done, outcome)) =
            (Case::new(act, on), scenario.clone(), mpsc::channel());
        let caller = thread::Builder::new().name(format!("{}-caller", case.name()));
        let run = move || {
            // The user's panic is a quiet one, so it would otherwise leave no trace.
            let is_contained = case.call(|| scenario(&case)).is_some();
            assert!(is_contained, "the user's panic unwound out of the scenario");
            case.assert_unharmed(goes);
            _ = done.send(());
        };
        caller.spawn(run).unwrap();
        // Twice the limit, so that a wait inside the scenario gives up first, and says for what.
        match outcome.recv_timeout(2 * TIMEOUT) {
            Ok(()) => {}
            Err(RecvTimeoutError::Timeout) => panic!("{act:?} on {on:?} hung"),
            Err(RecvTimeoutError::Disconnected) => panic!("{act:?} on {on:?} failed"),
        }
    }
}

impl Case {
    fn new(act: Act, on: On) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let case = Self(Arc::new(State {
            name: format!("case{}", NEXT.fetch_add(1, SeqCst)),
            act,
            on,
            pool: Mutex::new(None),
            armed: Mutex::new(None),
            has_acted: AtomicBool::new(false),
            further_call: Mutex::new(None),
            panics: Log::new(),
            ledger: Ledger::new(),
            accepted: AtomicUsize::new(0),
        }));
        BY_NAME.lock().unwrap().insert(case.name().to_owned(), case.clone());
        case
    }

    /// This is also the name of its pool.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn act(&self) -> Act {
        self.0.act
    }

    /// Builds the pool, and takes over its `on_panic`.
    pub fn build(&self, builder: Builder) -> PoolHandle {
        let case = self.clone();
        let builder = builder.name(self.name()).on_panic(move |panic| {
            if panic.message() == Some(MESSAGE) {
                case.0.panics.push(Goes::ToOnPanic);
            }
            case.reach("on_panic");
        });
        let pool = builder.build().unwrap();
        self.0.pool.lock().unwrap().insert(pool).handle()
    }

    /// Builds the pool, with a worker that waits at the gate, and one task behind that.
    pub fn build_held(&self, builder: Builder) -> (PoolHandle, Gate) {
        let pool = self.build(builder);
        let gate = Gate::holding(&pool, 1);
        assert!(self.add_task());
        (pool, gate)
    }

    /// Like `build_held`, with as many tasks as the pool takes.
    pub fn build_full(&self, builder: Builder) -> (PoolHandle, Gate) {
        let held = self.build_held(builder);
        while self.add_task() {}
        held
    }

    fn pool(&self) -> PoolHandle {
        self.0.pool.lock().unwrap().as_ref().unwrap().handle()
    }

    /// Offers a task that must run if the pool accepts it, and returns whether the pool did.
    pub fn add_task(&self) -> bool {
        self.count(self.pool().try_execute(self.0.ledger.task()).is_ok())
    }

    fn count(&self, is_accepted: bool) -> bool {
        self.0.accepted.fetch_add(is_accepted.into(), SeqCst);
        is_accepted
    }

    pub fn arm(&self, step: &'static str) {
        *self.0.armed.lock().unwrap() = Some(step);
    }

    /// Arms the scenario's only step, and returns user code that reaches it.
    pub fn code(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        self.arm(ONLY_STEP);
        let case = self.clone();
        move || case.reach(ONLY_STEP)
    }

    /// Like `code`, as a destructor.
    pub fn value(&self) -> impl Send + Sync + use<> {
        OnDrop(self.code())
    }

    /// Like `code`, as the destructor of a job that must not run.
    pub fn job(&self) -> impl Fn() + Send + use<> {
        let value = self.value();
        move || {
            let _captured = &value;
            fail(MESSAGE)
        }
    }

    /// Adds a call that the user's code makes before its call to the pool.
    pub fn also_call(&self, call: impl FnOnce() + Send + 'static) {
        *self.0.further_call.lock().unwrap() = Some(Box::new(call));
    }

    pub fn reach_by_name(name: &str, step: &str) {
        let case = BY_NAME.lock().unwrap().get(name).cloned();
        case.inspect(|case| case.reach(step));
    }

    /// For the user's code. It acts, once, if `step` is armed and this is the expected thread.
    pub fn reach(&self, step: &str) {
        let is_due = |armed: &mut &str| *armed == step && self.is_on_expected_thread();
        if self.0.armed.lock().unwrap().take_if(is_due).is_none() {
            return;
        }
        let (pool, further_call) = (self.pool(), self.0.further_call.lock().unwrap().take());
        if let Some(call) = further_call {
            call();
        }
        match self.act() {
            Act::Panic => {
                self.0.has_acted.store(true, SeqCst);
                fail(MESSAGE)
            }
            Act::Stats => _ = pool.stats(),
            Act::TryExecute => _ = self.add_task(),
            Act::Execute => _ = self.count(pool.execute(self.0.ledger.task()).is_ok()),
            Act::SubmitAndCancel => _ = pool.submit(|| ()).map(|task| task.cancel()),
            Act::Resize => pool.resize(2).unwrap(),
            Act::Shutdown => pool.shutdown(),
        }
        // This comes last, since the library may swallow a panic of the call itself.
        self.0.has_acted.store(true, SeqCst);
    }

    fn is_on_expected_thread(&self) -> bool {
        let thread = thread::current();
        let Some(name) = thread.name() else { return matches!(self.0.on, On::Starter) };
        let role = name.strip_prefix(self.name()).and_then(|rest| rest.strip_prefix('-'));
        role.is_some_and(|role| match self.0.on {
            On::Caller => role == "caller",
            On::Worker => role.parse::<u64>().is_ok(),
            On::Timer => role == "timer",
            On::Writer => role == "writer",
            On::Reader => role == "reader",
            On::Starter => false,
        })
    }

    pub fn await_act(&self) {
        eventually("the user's code has acted", || self.0.has_acted.load(SeqCst));
    }

    /// Waits for something that a shutdown by the user's code may prevent.
    #[track_caller]
    pub fn await_unless_shut_down(&self, what: &str, mut holds: impl FnMut() -> bool) {
        eventually(what, || holds() || self.pool().state() != RunState::Running);
    }

    /// Makes a call out of which the user's panic may unwind.
    pub fn call<R>(&self, call: impl FnOnce() -> R) -> Option<R> {
        let note = |payload: Box<dyn std::any::Any + Send>| {
            if payload.downcast_ref() != Some(&MESSAGE) {
                resume_unwind(payload);
            }
            self.0.panics.push(Goes::ToCaller);
        };
        catch_unwind(AssertUnwindSafe(call)).map_err(note).ok()
    }

    /// Takes an outcome that is either a success or the user's panic.
    pub fn note_outcome<T>(&self, outcome: Result<T, TaskError>) {
        match outcome {
            Ok(_) => {}
            Err(TaskError::Panicked(panic)) if panic.message() == Some(MESSAGE) => {
                self.0.panics.push(Goes::ToHandle);
            }
            Err(other) => panic!("{other}"),
        }
    }

    fn assert_unharmed(&self, goes: Goes) {
        self.await_act();
        let pool = self.pool();
        assert!(pool.wait_idle_timeout(TIMEOUT), "it never became idle: {pool:?}");
        if pool.state() == RunState::Running {
            let (config, gate) = (pool.config(), Gate::new());
            let taken = iter::from_fn(|| pool.try_execute(gate.task()).ok()).take(100).count();
            assert_eq!(taken, config.max_threads + config.queue.capacity(), "the room");
            gate.await_arrivals(config.max_threads);
        }
        pool.shutdown();
        assert!(pool.wait_terminated(TIMEOUT), "it never terminated: {pool:?}");
        self.0.ledger.assert_settled(self.0.accepted.load(SeqCst));
        let expected = Some(goes).filter(|&goes| self.act() == Act::Panic && goes != Goes::Nowhere);
        assert_eq!(self.0.panics.take(), Vec::from_iter(expected), "where the panic went");
        // The pool's hooks hold the case, which holds the pool.
        BY_NAME.lock().unwrap().remove(self.name());
        self.0.pool.lock().unwrap().take();
    }
}

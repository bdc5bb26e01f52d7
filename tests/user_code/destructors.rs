//! The destructors of jobs, results, payloads, keys, hooks and policies, and key comparisons.

use std::cell::Cell;
use std::cmp::Ordering;
use std::panic::{catch_unwind, resume_unwind};
use std::time::Duration;

use ctlpool::{Builder, Queue, Scheduler, TaskError, WhenFull};

use crate::case::Goes::{Nowhere, ToCaller, ToOnPanic};
use crate::case::On::{Caller, Timer, Worker};
use crate::case::{ACTS, Act, Case, check, check_acts, small};
use crate::support::{Gate, Ledger, OnDrop, eventually, fail, in_own_process};

const NEVER: Duration = Duration::MAX;

#[test]
fn a_job_that_is_cancelled() {
    check(Caller, ToOnPanic, |case| {
        // The pool is full, so `execute` returns only if the cancel has freed its room by then.
        let (pool, _gate) = case.build_held(small().queue(Queue::bounded(2)));
        assert!(pool.submit(case.job()).unwrap().cancel());
    });
}

#[test]
fn a_job_that_a_policy_drops() {
    // A task that the destructor adds would be discarded too, if the pool were still full.
    let acts = ACTS.map(|act| if act == Act::Execute { Act::TryExecute } else { act });
    for policy in [WhenFull::Discard, WhenFull::custom(|_, _| Ok(()))] {
        check_acts(&acts, Caller, ToOnPanic, move |case| {
            let (pool, _gate) = case.build_full(small().when_full(policy.clone()));
            assert_eq!(pool.submit(case.job()).unwrap().join(), Err(TaskError::Discarded));
        });
    }
    check(Caller, ToOnPanic, |case| {
        let pool = case.build(small().when_full(WhenFull::DiscardOldest));
        let _gate = Gate::holding(&pool, 1);
        let oldest = pool.submit(case.job()).unwrap();
        (0..4).for_each(|_| pool.execute(|| ()).unwrap());
        assert_eq!(oldest.join(), Err(TaskError::Discarded));
    });
}

#[test]
fn a_job_that_expires() {
    check(Worker, ToOnPanic, |case| {
        let (pool, _gate) = case.build_held(small());
        pool.task().expires_in(Duration::ZERO).execute(case.job()).unwrap();
    });
    check(Caller, ToOnPanic, |case| {
        let (pool, _gate) = case.build_held(small());
        let task = pool.task().expires_in(Duration::ZERO).submit(case.job()).unwrap();
        assert_eq!(task.join(), Err(TaskError::Expired));
    });
}

#[test]
fn a_job_that_shutdown_now_has_returned() {
    check(Caller, ToOnPanic, |case| {
        let pool = case.build(small());
        let _gate = Gate::holding(&pool, 1);
        pool.execute(case.job()).unwrap();
        drop(pool.shutdown_now());
    });
}

#[test]
fn a_job_that_was_never_submitted() {
    check(Caller, ToCaller, |case| {
        let (pool, _gate) = case.build_held(small());
        case.call(|| pool.invoke_all_timeout([case.job()], Duration::ZERO));
    });
}

#[test]
fn a_timer_that_never_runs() {
    check(Caller, ToOnPanic, |case| {
        let timers = Scheduler::new(case.build(small()));
        assert!(timers.schedule(NEVER, case.job()).unwrap().cancel());
    });
    check(Caller, ToOnPanic, |case| {
        let timers = Scheduler::new(case.build(small()));
        let tasks = (timers.schedule(NEVER, case.job()), timers.schedule(NEVER, || ()));
        timers.shutdown();
        assert_eq!(tasks.1.unwrap().join(), Err(TaskError::Cancelled));
    });
    check(Timer, ToOnPanic, |case| {
        let (pool, _gate) = case.build_full(small());
        let timers = Scheduler::new(pool.clone());
        let task = timers.schedule(Duration::ZERO, case.job()).unwrap();
        pool.shutdown();
        assert_eq!(task.join(), Err(TaskError::Cancelled));
    });
}

#[test]
fn a_periodic_job_that_ends_between_runs_or_in_one() {
    check(Caller, ToOnPanic, |case| {
        let timers = Scheduler::new(case.build(small()));
        let job = timers.schedule_with_fixed_delay(NEVER, NEVER, case.job()).unwrap();
        let own = job.clone();
        case.also_call(move || assert!(!own.cancel()));
        assert!(job.cancel());
        assert_eq!(timers.pending(), 0);
    });
    check(Worker, ToOnPanic, |case| {
        let (timers, gate) = (Scheduler::new(case.build(small())), Gate::new());
        let (wait, value) = (gate.task(), case.value());
        let job = timers.schedule_with_fixed_delay(Duration::ZERO, NEVER, move || {
            let _captured = &value;
            wait();
        });
        let job = job.unwrap();
        gate.await_arrivals(1);
        assert!(job.cancel());
        case.also_call(move || assert!(!job.cancel()));
    });
}

#[test]
fn a_result_that_nobody_reads() {
    check(Worker, ToOnPanic, |case| {
        let ((pool, _gate), value) = (case.build_held(small()), case.value());
        drop(pool.submit(|| value).ok().unwrap());
    });
    check(Caller, ToOnPanic, |case| {
        let (pool, value) = (case.build(small()), case.value());
        let task = pool.submit(|| value).ok().unwrap();
        pool.wait_idle();
        drop(task);
    });
}

#[test]
fn the_payload_of_a_reported_or_swallowed_panic() {
    check(Worker, Nowhere, |case| {
        let ((pool, _gate), value) = (case.build_held(small()), case.value());
        pool.execute(|| resume_unwind(Box::new(value))).unwrap();
    });
    check(Caller, Nowhere, |case| {
        let ((pool, _gate), mut value) = (case.build_held(small()), Some(case.value()));
        let throws = OnDrop(move || resume_unwind(Box::new(value.take())));
        pool.task().key(Key::holding(throws)).execute(|| ()).unwrap();
    });
}

#[test]
fn the_result_of_a_scope_that_resumes_a_panic() {
    in_own_process(|| {
        let pool = small().on_panic(drop).build().unwrap();
        let panic = catch_unwind(|| {
            pool.scope(|scope| {
                scope.spawn(|_| fail("the task"));
                OnDrop(|| fail("the result"))
            })
        });
        assert_eq!(panic.err().unwrap().downcast_ref(), Some(&"the task"));
    });
}

/// All keys are ties. Their comparison is a step of `case`.
struct Key {
    case: Option<Case>,
    _value: Box<dyn Send + Sync>,
}

impl Key {
    fn holding(value: impl Send + Sync + 'static) -> Self {
        Self { case: None, _value: Box::new(value) }
    }
}

impl Ord for Key {
    fn cmp(&self, _: &Self) -> Ordering {
        self.case.as_ref().inspect(|case| case.reach("compare"));
        Ordering::Equal
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key {}

fn keyed() -> Builder {
    small().queue(Queue::keyed(4))
}

#[test]
fn a_key_comparison_in_a_submit_or_a_cancel() {
    for is_in_cancel in [false, true] {
        // A comparison must not call the pool.
        check_acts(&[Act::Panic], Caller, Nowhere, move |case| {
            let (pool, gate) = case.build_held(keyed());
            let key = || Key { case: Some(case.clone()), _value: Box::new(()) };
            let first = pool.task().key(key()).submit(|| 1).unwrap();
            if !is_in_cancel {
                case.arm("compare");
            }
            let second = pool.task().key(key()).submit(|| 2).unwrap();
            if is_in_cancel {
                case.arm("compare");
            }
            assert!(first.cancel());
            gate.open();
            assert_eq!(second.join(), Ok(2));
        });
    }
}

#[test]
fn a_key_whose_task_leaves_the_queue() {
    check(Worker, Nowhere, |case| {
        let (pool, gate) = case.build_held(keyed());
        let task = pool.task().key(Key::holding(case.value())).submit(|| 7).unwrap();
        gate.open();
        assert_eq!(task.join(), Ok(7));
    });
    check(Caller, Nowhere, |case| {
        let (pool, _gate) = case.build_held(keyed());
        assert!(pool.task().key(Key::holding(case.value())).submit(|| ()).unwrap().cancel());
    });
    check(Caller, Nowhere, |case| {
        let (pool, _gate) = case.build_held(keyed());
        pool.task().key(Key::holding(case.value())).execute(|| ()).unwrap();
        let queued = pool.shutdown_now();
        assert_eq!(queued.len(), 2);
        queued.into_iter().for_each(ctlpool::Task::run);
    });
}

#[test]
fn a_key_that_is_never_queued() {
    check(Caller, Nowhere, |case| {
        let task = case.build(keyed()).task().key(Key::holding(case.value())).submit(|| 7);
        assert_eq!(task.unwrap().join(), Ok(7));
    });
    check(Caller, Nowhere, |case| {
        let (pool, _gate) = case.build_full(keyed().when_full(WhenFull::Reject));
        pool.task().key(Key::holding(case.value())).execute(|| ()).unwrap_err();
    });
}

#[test]
fn a_policy_that_is_replaced() {
    check(Caller, Nowhere, |case| {
        let value = case.value();
        let (pool, _gate) = case.build_held(small());
        let policy = WhenFull::custom(move |task, _| {
            let _captured = &value;
            Err(task)
        });
        pool.reconfigure(move |config| config.when_full = policy.clone()).unwrap();
        pool.reconfigure(|config| config.when_full = WhenFull::Wait).unwrap();
    });
}

#[test]
fn a_thread_local_of_a_worker_that_retires() {
    thread_local! {
        static KEPT: Cell<Option<Box<dyn Send>>> = const { Cell::new(None) };
    }
    // Rust itself aborts if such a destructor panics.
    check_acts(&ACTS[1..], Worker, Nowhere, |case| {
        let pool = case.build(small().core_threads(0).keep_alive(Duration::ZERO));
        let value = case.value();
        pool.execute(|| KEPT.set(Some(Box::new(value)))).unwrap();
    });
}

/// No handle is left by then, so they cannot call the pool.
#[test]
fn the_hooks_of_a_pool_that_is_freed_by_its_owner_or_its_worker() {
    for is_on_worker in [false, true] {
        let ledger = Ledger::new();
        let [factory, start, before, after, stop, end, panic, policy] = [(); 8].map(|()| {
            let captures = (ledger.capture(), OnDrop(|| fail("the hook's destructor")));
            move || _ = std::hint::black_box(&captures)
        });
        let pool = small()
            .thread_factory(move |thread| thread.spawn().inspect(|()| factory()))
            .on_thread_start(move |_| start())
            .before_task(before)
            .after_task(move |_| after())
            .on_thread_stop(move |_| stop())
            .on_terminated(end)
            .on_panic(move |_| panic())
            .when_full(WhenFull::custom(move |task, _| Err(task).inspect_err(|_| policy())))
            .build()
            .unwrap();
        let gate = Gate::holding(&pool, 1);
        pool.execute(ledger.task()).unwrap();
        if is_on_worker {
            pool.detach().shutdown();
            gate.open();
        } else {
            gate.open();
            drop(pool);
        }
        eventually("every hook has been dropped", || ledger.alive() == 0);
        ledger.assert_settled(1);
    }
}

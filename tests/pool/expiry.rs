//! Limits on a task's time in the queue.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use ctlpool::{Job, TaskError, TaskHandle, WhenFull};

use crate::common::{BRIEFLY, NEVER, Wait, poll_once, waker_of, without_hanging};
use crate::support::{Gate, Ledger, Log, TIMEOUT, eventually, held_worker, sized};

const SHORT: Duration = Duration::from_millis(5);

fn let_pass(time: Duration) {
    let start = Instant::now();
    eventually("the time has passed", || start.elapsed() > time);
}

#[test]
fn a_task_past_its_limit_does_not_run() {
    let (pool, ledger) = (sized(1, 1, 10).expires_in(SHORT).build().unwrap(), Ledger::new());
    let gate = Gate::new();
    pool.task().expires_in(Duration::MAX).execute(gate.task()).unwrap();
    let stale = pool.submit(ledger.task()).unwrap();
    let (large, padding) = (ledger.task(), [0u8; 40]);
    pool.execute(move || {
        std::hint::black_box(padding);
        large()
    })
    .unwrap();
    pool.execute(ledger.task()).unwrap();
    let patient = pool.task().expires_in(Duration::MAX).submit(ledger.task()).unwrap();

    let_pass(SHORT);
    gate.open();
    pool.wait_idle();
    assert!(stale.is_finished());
    assert_eq!((stale.join(), patient.join()), (Err(TaskError::Expired), Ok(())));
    assert_eq!((pool.stats().expired, pool.stats().completed), (3, 2));
    ledger.assert_settled(1);
}

#[test]
fn a_join_ends_at_the_limit_and_frees_the_permit() {
    let ((pool, _gate), ledger) = (held_worker(1, WhenFull::Reject), Ledger::new());
    for limit in [Duration::ZERO, SHORT, SHORT] {
        let start = Instant::now();
        assert_eq!(
            pool.task().expires_in(limit).submit(ledger.task()).unwrap().join(),
            Err(TaskError::Expired)
        );
        assert!(start.elapsed() >= limit);
        ledger.assert_settled(0);
    }
    assert_eq!(pool.stats().expired, 3);
}

#[test]
fn a_task_that_has_started_outlives_its_limit() {
    let pool = sized(1, 1, 1).build().unwrap();
    let limit = Duration::from_millis(50);
    let outcomes = (0..)
        .map(|_| pool.task().expires_in(limit).submit(move || let_pass(limit)).unwrap().join());
    // On a loaded machine an attempt may expire before it starts.
    assert!(outcomes.take(100).any(|outcome| outcome.is_ok()));
}

#[test]
fn an_inline_join_does_not_run_an_expired_task() {
    let pool = sized(1, 1, 1).build().unwrap();
    let handle = pool.handle();
    let parent = move || handle.task().expires_in(Duration::ZERO).submit(|| ()).unwrap().join();
    assert_eq!(pool.submit(parent).unwrap().join(), Ok(Err(TaskError::Expired)));
}

#[test]
fn a_job_that_can_expire_is_still_recovered_by_type() {
    #[derive(Debug, PartialEq)]
    struct Quote([u8; 44]);
    impl Job for Quote {
        type Output = ();
        fn run(self) {}
    }
    let (pool, _gate) = held_worker(1, WhenFull::custom(|task, _| Err(task)));
    let offer = |byte| pool.task().expires_in(SHORT).execute(Quote([byte; 44]));
    offer(1).unwrap();
    assert_eq!(offer(2).unwrap_err().into_inner(), Quote([2; 44]));
    assert_eq!(pool.shutdown_now().remove(0).downcast().ok(), Some(Quote([1; 44])));
}

#[test]
fn every_kind_of_wait_ends_at_the_limit_though_the_worker_is_stuck() {
    let ((pool, _gate), ledger) = (held_worker(1, WhenFull::Reject), Ledger::new());
    for wait in Wait::all() {
        let start = Instant::now();
        let task = pool.task().expires_in(SHORT).submit(ledger.task()).unwrap();
        assert_eq!(without_hanging(move || wait.on(task)), Err(TaskError::Expired), "{wait:?}");
        assert!(start.elapsed() >= SHORT);
        ledger.assert_settled(0);
    }
}

/// Submits a task that is still queued after its first poll.
fn awaited(submit: impl Fn() -> TaskHandle<()>, waker: &Waker) -> TaskHandle<()> {
    loop {
        // On a loaded machine a task may expire before it is polled.
        let mut task = submit();
        if Pin::new(&mut task).poll(&mut Context::from_waker(waker)).is_pending() {
            return task;
        }
    }
}

#[test]
fn termination_waits_for_a_waker_on_the_alarm_thread_but_keeps_its_limit() {
    let ((pool, gate), stuck) = (held_worker(1, WhenFull::Reject), Gate::new());
    let (own, wait, log) = (pool.handle(), stuck.task(), Log::new());
    let note = log.hook();
    let waker = waker_of(move || {
        // A poll that sees the expiry may call the waker too.
        if thread::current().name().is_some_and(|name| name.ends_with("-alarms")) {
            note(own.wait_terminated(NEVER));
            wait();
        }
    });
    let _task = awaited(|| pool.task().expires_in(SHORT).submit(|| ()).unwrap(), &waker);
    stuck.await_arrivals(1);
    // The spawner is not held up.
    pool.resize(2).unwrap();
    assert_eq!(pool.submit(|| 7).unwrap().join(), Ok(7));

    gate.open();
    pool.shutdown();
    eventually("the workers have left", || pool.stats().threads == 0);
    assert!(!pool.wait_terminated(BRIEFLY));
    stuck.open();
    assert!(pool.wait_terminated(TIMEOUT));
    assert_eq!(log.take(), [false], "the waker must not wait for its own pool");
}

#[test]
fn the_alarm_follows_a_task_to_another_pool() {
    let (second, _gate) = held_worker(1, WhenFull::Reject);
    let expired_in_the_second = |limit| {
        let ((first, gate), log) = (held_worker(1, WhenFull::Reject), Log::new());
        let submit = || first.task().expires_in(limit).submit(|| ()).unwrap();
        let mut task = awaited(submit, Waker::noop());
        second.execute(first.shutdown_now().remove(0)).unwrap();
        drop((gate, first));

        let note = log.hook();
        let waker = waker_of(move || note(()));
        let is_pending = Pin::new(&mut task).poll(&mut Context::from_waker(&waker)).is_pending();
        if is_pending {
            eventually("the waker is called", || log.len() > 0);
            assert_eq!(poll_once(&mut task), Poll::Ready(Err(TaskError::Expired)));
        }
        is_pending
    };
    assert!((1..10).any(|doublings| expired_in_the_second(SHORT * (1 << doublings))));
}

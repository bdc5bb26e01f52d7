//! Every way to end a pool.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use ctlpool::{Builder, RejectReason, RunState, TaskError, ThreadPool, WhenFull, should_stop};

use crate::support::{
    Capture, Gate, Ledger, Log, TIMEOUT, eventually, fail, held_worker, queues_and_policies, sized,
};

#[test]
fn shutdown_lets_the_queue_drain() {
    let ((pool, gate), ledger) = (held_worker(10, WhenFull::Reject), Ledger::new());
    (0..5).for_each(|_| pool.execute(ledger.task()).unwrap());
    assert!(!pool.wait_terminated(Duration::ZERO));
    pool.shutdown();
    assert!(!pool.wait_terminated(Duration::from_millis(5)));
    assert_eq!(pool.state(), RunState::Shutdown);
    gate.open();
    assert!(pool.wait_terminated(Duration::MAX));
    assert_eq!((pool.state(), pool.stats().threads), (RunState::Terminated, 0));
    ledger.assert_settled(5);
}

#[test]
fn shutdown_now_ends_every_join_once_its_tasks_are_dropped() {
    let ((pool, _gate), ledger) = (held_worker(10, WhenFull::Reject), Ledger::new());
    let submit = || pool.submit(ledger.task()).unwrap();
    let joiners = [(); 5].map(|()| submit()).map(|task| thread::spawn(|| task.join()));
    let late = submit();
    submit().cancel();

    let returned = pool.shutdown_now();
    assert_eq!((returned.len(), pool.state(), pool.stats().queued), (6, RunState::Stop, 0));
    drop(returned);
    for outcome in joiners.map(|joiner| joiner.join().unwrap()).into_iter().chain([late.join()]) {
        assert_eq!(outcome, Err(TaskError::Discarded));
    }
    assert_eq!(pool.stats().discarded, 6);
    ledger.assert_settled(0);
}

#[test]
fn shutdown_now_tells_running_tasks_and_returns_the_rest_in_order() {
    let (pool, log) = (ThreadPool::single().unwrap(), Log::new());
    let running = pool.submit(|| eventually("the pool stops", should_stop)).unwrap();
    let queued: Vec<_> = (0..500).map(|id| pool.submit(log.task(id)).unwrap()).collect();
    pool.shutdown();
    let returned = pool.shutdown_now();
    assert_eq!(running.join(), Ok(()));
    assert!(pool.wait_terminated(TIMEOUT) && pool.shutdown_now().is_empty());
    assert_eq!(log.len(), 0);

    returned.into_iter().for_each(ctlpool::Task::run);
    assert!(log.take().into_iter().eq(0..500));
    assert!(queued.into_iter().all(|task| task.join().is_ok()));
}

#[test]
fn producers_that_race_a_shutdown_lose_nothing() {
    for ((queue, policy), stop) in
        queues_and_policies().flat_map(|pair| [(pair.clone(), false), (pair, true)])
    {
        for _ in 0..5 {
            let pool =
                sized(2, 2, 0).queue(queue.clone()).when_full(policy.clone()).build().unwrap();
            let (ledger, taken) = (Ledger::new(), AtomicUsize::new(0));
            let produce = || loop {
                match pool.execute(ledger.task()) {
                    Ok(()) => drop(taken.fetch_add(1, SeqCst)),
                    Err(rejected) if rejected.reason() == RejectReason::Full => thread::yield_now(),
                    Err(rejected) => break assert_eq!(rejected.reason(), RejectReason::ShutDown),
                }
            };
            let returned = thread::scope(|scope| {
                (0..4).for_each(|_| drop(scope.spawn(produce)));
                eventually("tasks flow", || taken.load(SeqCst) > 20);
                pool.shutdown();
                if stop { pool.shutdown_now().len() } else { 0 }
            });
            assert!(pool.wait_terminated(TIMEOUT));
            ledger.assert_settled(taken.into_inner() - returned - pool.stats().discarded as usize);
        }
    }
}

#[test]
fn shutdown_releases_waiting_submitters_with_their_tasks() {
    let ((pool, _gate), ledger) = (held_worker(0, WhenFull::Wait), Ledger::new());
    thread::scope(|scope| {
        let submitters = [(); 4].map(|()| scope.spawn(|| pool.execute(ledger.task()).unwrap_err()));
        eventually("all are submitting", || ledger.alive() == 4);
        pool.shutdown();
        for rejected in submitters.map(|submitter| submitter.join().unwrap()) {
            assert_eq!(rejected.reason(), RejectReason::ShutDown);
            rejected.into_inner()();
        }
    });
    ledger.assert_settled(4);
}

#[test]
fn after_shutdown_no_policy_applies() {
    for (queue, policy) in queues_and_policies() {
        let pool = sized(1, 1, 0).queue(queue).when_full(policy).build().unwrap();
        let gate = Gate::holding(&pool, 1);
        (0..200).for_each(|_| drop(pool.try_execute(gate.task())));
        pool.shutdown();
        assert_eq!(pool.submit(|| ()).unwrap_err().reason(), RejectReason::ShutDown);
        assert_eq!((pool.stats().discarded, pool.stats().caller_ran), (0, 0));
    }
}

#[test]
fn shutdown_timeout_returns_what_is_left() {
    let (pool, ledger) = (ThreadPool::fixed(2).unwrap(), Ledger::new());
    let gate = Gate::holding(&pool, 1);
    pool.submit(ledger.task()).unwrap().join().unwrap();
    let (limit, start) = (Duration::from_millis(100), Instant::now());
    let left = pool.shutdown_timeout(limit);
    assert!(start.elapsed() >= limit);
    assert_eq!((left.queued.len(), left.running), (0, 1));

    let (pool, _gate) = held_worker(5, WhenFull::Reject);
    (0..3).for_each(|_| pool.execute(ledger.task()).unwrap());
    let left = pool.shutdown_timeout(Duration::ZERO);
    assert_eq!((left.queued.len(), left.running), (3, 1));

    drop((gate, left));
    let pool = ThreadPool::single().unwrap();
    pool.execute(ledger.task()).unwrap();
    let left = pool.shutdown_timeout(Duration::MAX);
    assert_eq!((left.queued.len(), left.running), (0, 0));
    ledger.assert_settled(2);
}

#[test]
fn termination_has_joined_every_thread_that_ever_ran() {
    thread_local!(static BELONGINGS: RefCell<Option<Capture>> = const { RefCell::new(None) });
    for _ in 0..20 {
        let ledger = Ledger::new();
        let issuer = ledger.clone();
        let builder = Builder::cached().keep_alive(Duration::ZERO);
        let pool = builder
            .on_thread_start(move |_| BELONGINGS.set(Some(issuer.capture())))
            .build()
            .unwrap();
        (0..3).for_each(|_| drop(Gate::holding(&pool, 8)));
        pool.shutdown();
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| assert!(pool.wait_terminated(TIMEOUT) && ledger.alive() == 0));
            }
        });
    }
}

#[test]
fn the_terminated_future_resolves_after_the_hook() {
    let log = Log::new();
    let note = log.hook();
    let pool = Builder::single().on_terminated(move || note(())).build().unwrap();
    let (gate, terminated, seen) = (Gate::holding(&pool, 1), pool.terminated(), log.clone());
    let waiter =
        thread::spawn(move || pollster::block_on(async { (terminated.await, seen.len()) }));
    pool.shutdown();
    gate.open();
    assert_eq!(waiter.join().unwrap(), ((), 1));
}

#[test]
fn a_drop_on_a_worker_does_not_wait_and_the_queue_drains() {
    let ((pool, gate), ledger) = (held_worker(10, WhenFull::Reject), Ledger::new());
    let handle = pool.handle();
    handle.execute(move || drop(pool)).unwrap();
    (0..5).for_each(|_| handle.execute(ledger.task()).unwrap());
    gate.open();
    assert!(handle.wait_terminated(TIMEOUT));
    ledger.assert_settled(5);
}

#[test]
fn a_drop_while_unwinding_does_not_wait_and_the_queue_drains() {
    let ((pool, gate), ledger) = (held_worker(10, WhenFull::Reject), Ledger::new());
    let handle = pool.handle();
    pool.execute(ledger.task()).unwrap();
    let unwind = move || {
        let _owned = pool;
        fail("unwinding")
    };
    assert!(std::panic::catch_unwind(unwind).is_err());
    gate.open();
    assert!(handle.wait_terminated(TIMEOUT));
    ledger.assert_settled(1);
}

#[test]
fn a_handle_does_not_keep_the_pool_open_but_detach_does() {
    let orphan = ThreadPool::single().unwrap().handle();
    assert_eq!(orphan.execute(|| ()).unwrap_err().reason(), RejectReason::ShutDown);
    let detached = ThreadPool::single().unwrap().detach();
    assert_eq!(detached.submit(|| 1).unwrap().join(), Ok(1));
    detached.shutdown();
    assert!(detached.wait_terminated(TIMEOUT));
}

#[test]
fn a_detached_pool_is_resized_and_shut_down_within_a_limit_by_its_handle() {
    let pool = ThreadPool::single().unwrap().detach();
    pool.resize(2).unwrap();
    let _gate = Gate::holding(&pool, 2);
    (0..3).for_each(|_| pool.execute(|| ()).unwrap());
    let left = pool.shutdown_timeout(Duration::from_millis(10));
    assert_eq!((left.queued.len(), left.running), (3, 2));
}

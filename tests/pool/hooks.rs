//! Hooks, and where panics go.

use std::panic::panic_any;
use std::sync::{Arc, Mutex};
use std::thread;

use ctlpool::{Builder, PoolHandle, RunState, TaskError, WhenFull};

use crate::support::{Gate, Ledger, Log, OnDrop, eventually, fail, sized};

#[test]
fn hooks_run_in_order() {
    let log = Log::new();
    let [start, before, after, stop, end] = [(); 5].map(|()| log.hook());
    let pool = Builder::single()
        .on_thread_start(move |index| start(format!("start {index}")))
        .before_task(move || before("before".into()))
        .after_task(move |panic| {
            after(format!("after {:?}", panic.and_then(|panic| panic.message())))
        })
        .on_thread_stop(move |index| stop(format!("stop {index}")))
        .on_terminated(move || end("terminated".into()))
        .build()
        .unwrap();
    pool.submit(log.task("task".into())).unwrap().join().unwrap();
    assert_eq!(log.take(), ["start 0", "before", "task", "after None"]);
    pool.submit(|| -> () { fail("boom") }).unwrap().join().unwrap_err();
    drop(pool);
    assert_eq!(log.take(), ["before", "after Some(\"boom\")", "stop 0", "terminated"]);
}

#[test]
fn a_panic_goes_to_the_handle_or_else_once_to_on_panic() {
    let panics = Log::new();
    let pool = Builder::single().name("clinic").on_panic(panics.hook()).build().unwrap();
    let worker = || pool.submit(|| thread::current().id()).unwrap().join().unwrap();
    let first_worker = worker();
    let panicking = |message| pool.submit(move || -> () { fail(message) }).unwrap();

    let gate = Gate::holding(&pool, 1);
    drop(panicking("dropped before"));
    gate.open();
    let late = panicking("dropped after");
    pool.wait_idle();
    assert_eq!(panics.len(), 1);
    drop(late);
    pool.execute(|| fail("no handle")).unwrap();

    let Err(TaskError::Panicked(panic)) = panicking("joined").join() else { panic!("no panic") };
    assert_eq!(panic.to_string(), r#"panic in pool "clinic": "joined""#);
    assert_eq!(panic.into_payload().downcast_ref(), Some(&"joined"));

    let reported = panics.take();
    let reported: Vec<_> =
        reported.iter().map(|panic| (panic.pool_name(), panic.message())).collect();
    assert_eq!(
        reported,
        ["dropped before", "dropped after", "no handle"].map(|m| ("clinic", Some(m)))
    );
    assert_eq!((worker(), pool.stats().panicked, pool.stats().threads), (first_worker, 4, 1));
}

#[test]
fn the_panic_of_a_cancelled_task_goes_to_on_panic() {
    let panics = Log::new();
    let (pool, gate) = (Builder::single().on_panic(panics.hook()).build().unwrap(), Gate::new());
    let wait = gate.task();
    let task = pool.submit(move || -> () {
        wait();
        fail("too late")
    });
    let task = task.unwrap();
    gate.await_arrivals(1);
    task.cancel();
    gate.open();
    pool.wait_idle();
    assert_eq!(
        (task.join(), panics.messages()),
        (Err(TaskError::Cancelled), vec!["too late".into()])
    );
}

#[test]
fn panicking_hooks_lose_no_task() {
    let panics = Log::new();
    let report = panics.hook();
    let pool = Builder::single()
        .on_thread_start(|_| fail("start"))
        .before_task(|| fail("before"))
        .after_task(|_| fail("after"))
        .on_thread_stop(|_| fail("stop"))
        .on_terminated(|| fail("terminated"))
        .on_panic(move |panic| {
            report(panic);
            fail("on_panic");
        })
        .build()
        .unwrap();
    assert_eq!(pool.submit(|| 7).unwrap().join(), Ok(7));
    let handle = pool.handle();
    drop(pool);
    assert_eq!(panics.messages(), ["start", "before", "after", "stop", "terminated"]);
    assert_eq!(handle.state(), RunState::Terminated);
}

#[test]
fn panicking_destructors_are_reported_wherever_they_run() {
    let bomb = |place| {
        let bomb = OnDrop(move || fail(place));
        move || bomb
    };
    let panics = Log::new();
    let pool =
        sized(1, 1, 2).when_full(WhenFull::DiscardOldest).on_panic(panics.hook()).build().unwrap();

    let unread = pool.submit(bomb("unread result")).unwrap();
    pool.wait_idle();
    drop(unread);
    let _gate = Gate::holding(&pool, 1);
    pool.submit(bomb("cancelled")).unwrap().cancel();
    drop(pool.submit(bomb("evicted")));
    drop(pool.submit(bomb("drained")));
    let plain = bomb("drained too");
    pool.execute(move || drop(plain())).unwrap();
    drop(pool.shutdown_now());
    assert_eq!(
        panics.messages(),
        ["unread result", "cancelled", "evicted", "drained", "drained too"]
    );
}

#[test]
fn a_payload_whose_destructor_panics_does_not_kill_the_worker() {
    struct Endless;
    impl Drop for Endless {
        fn drop(&mut self) {
            panic_any(Endless);
        }
    }
    let pool = Builder::single().build().unwrap();
    pool.execute(|| panic_any(Endless)).unwrap();
    assert_eq!(pool.submit(|| 1).unwrap().join(), Ok(1));
}

#[test]
fn user_code_may_call_back_into_the_pool_from_anywhere() {
    let shared = Arc::new(Mutex::new(None::<PoolHandle>));
    let ledger = Ledger::new();
    let call_back = {
        let (shared, ledger) = (shared.clone(), ledger.clone());
        move || {
            let pool = shared.lock().unwrap().clone().unwrap();
            drop((pool.stats(), pool.execute(ledger.task())));
        }
    };
    let [factory, start, stop, panic, end, destructor] = [(); 6].map(|()| call_back.clone());
    let pool = sized(1, 1, 0)
        .when_full(WhenFull::Wait)
        .thread_factory(move |thread| {
            factory();
            thread.spawn()
        })
        .on_thread_start(move |_| start())
        .on_thread_stop(move |_| stop())
        .on_panic(move |_| panic())
        .on_terminated(end)
        .build()
        .unwrap();
    *shared.lock().unwrap() = Some(pool.handle());

    let capture = OnDrop(destructor);
    pool.execute(move || drop(capture)).unwrap();
    pool.execute(|| fail("boom")).unwrap();
    eventually("the calls from the start hook, destructor and on_panic have run", || {
        ledger.ran() == 3
    });
    drop(pool);
    // The pool owns its hooks, so a handle in them is a cycle.
    let handle = shared.lock().unwrap().take().unwrap();
    ledger.assert_settled(3);
    assert_eq!(handle.stats().rejected, 3);
}

#[test]
fn wait_idle_on_a_worker_panics_instead_of_hanging() {
    let pool = Builder::single().build().unwrap();
    let handle = pool.handle();
    let error = pool.submit(move || handle.wait_idle()).unwrap().join().unwrap_err();
    assert!(error.to_string().contains("would wait for itself"), "{error}");
}

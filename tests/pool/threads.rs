//! Starting, naming and retiring workers.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{io, thread};

use ctlpool::{Builder, Growth, Idle, RejectReason, WhenFull};

use crate::support::{
    Gate, IDLE_STRATEGIES, Ledger, Log, OnDrop, TIMEOUT, error_that_panics_on_drop, eventually,
    fail, sized,
};

fn thread_name() -> String {
    thread::current().name().unwrap().to_owned()
}

/// A factory that fails on command.
#[derive(Clone, Default)]
struct Supply {
    cut_off: Arc<AtomicBool>,
    calls: Arc<AtomicUsize>,
}

impl Supply {
    fn for_pool(builder: Builder) -> (Self, ctlpool::ThreadPool) {
        let supply = Self::default();
        let Self { cut_off, calls } = supply.clone();
        let pool = builder.thread_factory(move |thread| {
            calls.fetch_add(1, SeqCst);
            if cut_off.load(SeqCst) { Err(io::Error::other("cut off")) } else { thread.spawn() }
        });
        (supply, pool.build().unwrap())
    }
}

#[test]
fn threads_are_named_and_indexed() {
    let log = Log::new();
    let note = log.hook();
    let builder =
        Builder::fixed(3).name("bank").on_thread_start(move |index| note((thread_name(), index)));
    let _pool = builder.prestart(true).build().unwrap();
    let (mut names, mut indices): (Vec<_>, Vec<_>) = log.take().into_iter().unzip();
    names.sort();
    indices.sort_unstable();
    assert_eq!(
        (names, indices),
        (["bank-1", "bank-2", "bank-3"].map(String::from).to_vec(), vec![0, 1, 2])
    );
}

#[test]
fn the_stack_size_applies() {
    let pool = Builder::single().stack_size(256 << 20).build().unwrap();
    let deep = || std::hint::black_box(&[std::hint::black_box(1u8); 32 << 20]).len();
    assert_eq!(pool.submit(deep).unwrap().join(), Ok(32 << 20));
}

#[test]
fn prestart_fills_the_core_and_no_more() {
    let pool = sized(3, 5, 1).build().unwrap();
    assert_eq!(pool.stats().threads, 0);
    assert!(pool.prestart_core_thread().unwrap());
    assert_eq!([(); 2].map(|()| pool.prestart_core_threads().unwrap()), [2, 0]);
    assert_eq!(pool.stats().threads, 3);
    drop(pool.shutdown_now());
    assert!(pool.wait_terminated(TIMEOUT) && !pool.prestart_core_thread().unwrap());
}

#[test]
fn a_failing_factory_gives_tasks_back_or_queues_them_until_it_recovers() {
    for growth in [Growth::QueueFirst, Growth::ThreadsFirst] {
        let (supply, pool) =
            Supply::for_pool(sized(2, 3, 1).growth(growth).when_full(WhenFull::Wait));
        let ledger = Ledger::new();
        let assert_no_thread = || {
            let rejected = pool.submit(ledger.task()).unwrap_err();
            assert_eq!(rejected.reason(), RejectReason::NoThread);
            rejected.into_inner()();
        };
        supply.cut_off.store(true, SeqCst);
        assert_no_thread();
        assert_eq!((pool.stats().threads, pool.stats().queued), (0, 0));

        supply.cut_off.store(false, SeqCst);
        let gate = Gate::holding(&pool, 1);
        supply.cut_off.store(true, SeqCst);
        let queued = pool.submit(ledger.task()).unwrap();
        assert_no_thread();
        gate.open();
        assert_eq!((queued.join(), supply.calls.load(SeqCst)), (Ok(()), 4));

        supply.cut_off.store(false, SeqCst);
        let gate = Gate::new();
        (0..4).for_each(|_| pool.execute(gate.task()).unwrap());
        gate.await_arrivals(3);
        ledger.assert_settled(3);
    }
}

#[test]
fn no_task_is_queued_behind_a_start_that_then_fails() {
    let slow = Gate::new();
    let wait = slow.task();
    let builder = sized(1, 1, 4).thread_factory(move |_| {
        wait();
        Err(io::Error::other("no"))
    });
    let (pool, ledger) = (builder.build().unwrap(), Ledger::new());
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                assert_eq!(
                    pool.execute(ledger.task()).unwrap_err().reason(),
                    RejectReason::NoThread
                )
            });
        }
        eventually("all are submitting", || ledger.alive() == 3);
        slow.open();
    });
    ledger.assert_settled(0);
}

#[test]
fn a_factory_that_panics_or_does_not_spawn_has_failed() {
    let panics = Log::new();
    let factories = [
        Builder::single().thread_factory(|_| Ok(())),
        Builder::single().thread_factory(|_| fail("factory")),
        Builder::single().thread_factory(|thread| thread.name("nul\0").spawn()),
    ];
    for builder in factories.map(|builder| builder.on_panic(panics.hook())) {
        let pool = builder.clone().build().unwrap();
        assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::NoThread);
        assert_eq!(builder.prestart(true).build().unwrap_err().setting(), "prestart");
    }
    assert_eq!(panics.len(), 4);
}

#[test]
fn a_factory_may_wrap_the_worker_but_cannot_lose_it() {
    thread_local!(static WRAPPED: Cell<bool> = const { Cell::new(false) });
    type Wrapper = fn(&mut dyn FnMut());
    let wrappers: [(Wrapper, bool); 3] = [
        (
            |work| {
                WRAPPED.set(true);
                work();
                work();
            },
            true,
        ),
        (|_| (), false),
        (|_| fail("wrapper"), false),
    ];
    for (wrapper, wrapped) in wrappers {
        let builder =
            Builder::single().thread_factory(move |thread| thread.name("own").spawn_with(wrapper));
        let pool = builder.build().unwrap();
        let seen = pool.submit(|| (thread_name(), WRAPPED.get())).unwrap().join();
        assert_eq!(seen, Ok(("own".to_owned(), wrapped)));
    }
}

#[test]
fn surplus_workers_retire_after_the_keep_alive_and_core_ones_on_request() {
    let keep_alive = Duration::from_millis(30);
    for idle in IDLE_STRATEGIES.into_iter().chain([Idle::SpinFor(Duration::MAX)]) {
        for (retire_core, floor) in [(false, 2), (true, 0)] {
            let builder = sized(2, 5, 0).keep_alive(keep_alive).retire_core_threads(retire_core);
            let start = Instant::now();
            let pool = builder.idle(idle).build().unwrap();
            drop(Gate::holding(&pool, 5));
            eventually("one has retired", || pool.stats().threads < 5);
            assert!(start.elapsed() >= keep_alive);
            eventually("the surplus has retired", || pool.stats().threads == floor);
            assert_eq!(pool.submit(|| 1).unwrap().join(), Ok(1));
            assert!(pool.stats().threads >= floor && pool.stats().largest_threads == 5);
        }
    }
}

#[test]
fn surplus_workers_retire_under_a_trickle() {
    for idle in IDLE_STRATEGIES.into_iter().chain([Idle::SpinFor(Duration::MAX)]) {
        let pool = sized(1, 4, 0).keep_alive(Duration::from_millis(50)).idle(idle).build().unwrap();
        drop(Gate::holding(&pool, 4));
        pool.wait_idle();
        let start = Instant::now();
        while pool.stats().threads > 1 {
            assert!(start.elapsed() < TIMEOUT, "{idle:?}: {pool:?}");
            pool.submit(|| ()).unwrap().join().unwrap();
        }
    }
}

#[test]
fn no_task_needs_a_later_submit_when_the_last_worker_retires() {
    let mut random = fastrand::Rng::with_seed(1);
    let keep_alive = Duration::from_millis(1);
    for builder in [sized(0, 1, 4), sized(1, 1, 0).retire_core_threads(true)] {
        let (supply, pool) = Supply::for_pool(builder.keep_alive(keep_alive));
        for round in 0..2000 {
            let mut task = pool.submit(move || round).unwrap();
            assert_eq!(task.join_timeout(TIMEOUT), Some(Ok(round)));
            // Aims the next submit at the moment of retirement.
            thread::sleep(Duration::from_micros(random.u64(900..1200)));
        }
        assert!(supply.calls.load(SeqCst) > 1);
    }
}

#[test]
fn one_worker_keeps_the_order_across_its_retirements() {
    let (pool, log) =
        (sized(0, 1, 8).keep_alive(Duration::ZERO).when_full(WhenFull::Wait), Log::new());
    let pool = pool.build().unwrap();
    (0..20_000).for_each(|id| pool.execute(log.task(id)).unwrap());
    drop(pool);
    assert!(log.take().into_iter().eq(0..20_000));
}

#[test]
fn a_pool_of_2000_threads_works() {
    let pool = sized(0, 2000, 0).stack_size(256 << 10).build().unwrap();
    for round in 1..=3 {
        let gate = Gate::holding(&pool, 2000);
        assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Full);
        gate.open();
        pool.wait_idle();
        assert_eq!((pool.stats().threads, pool.stats().completed), (2000, round * 2000));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_thread_that_is_slow_to_exit_does_not_make_the_later_ones_pile_up() {
    type Linger = OnDrop<Box<dyn FnMut()>>;
    thread_local!(static ON_EXIT: Cell<Option<Linger>> = const { Cell::new(None) });
    let pool = sized(0, 1, 0).keep_alive(Duration::ZERO).build().unwrap();
    let (slow, mut threads) = (Gate::new(), Vec::new());
    let linger = slow.task();
    pool.execute(|| ON_EXIT.set(Some(OnDrop(Box::new(linger))))).unwrap();
    slow.await_arrivals(1);
    for _ in 0..20 {
        threads.push(pool.submit(rustix::thread::gettid).unwrap().join().unwrap());
        eventually("the worker retires", || pool.stats().threads == 0);
    }
    let exists = |id: &&rustix::thread::Pid| {
        std::fs::exists(format!("/proc/self/task/{}", id.as_raw_pid())).unwrap()
    };
    eventually("only the one that joins it is left", || threads.iter().filter(exists).count() <= 1);
}

#[test]
fn surplus_workers_retire_while_another_is_deep_in_joins() {
    fn nest(pool: ctlpool::PoolHandle, depth: u32, wait: impl FnOnce() + Send + 'static) {
        let handle = pool.clone();
        if depth == 0 {
            wait()
        } else {
            pool.submit(move || nest(handle, depth - 1, wait)).unwrap().join().unwrap()
        }
    }
    let builder = sized(1, 4, 4).growth(Growth::ThreadsFirst).keep_alive(Duration::from_millis(5));
    let (pool, deep) = (builder.build().unwrap(), Gate::new());
    let (others, handle, wait) = (Gate::holding(&pool, 3), pool.handle(), deep.task());
    pool.execute(|| nest(handle, 3, wait)).unwrap();
    deep.await_arrivals(1);
    others.open();
    eventually("the surplus has retired", || pool.stats().threads == 1);
}

#[test]
fn an_index_is_not_reused_before_its_stop_hook_has_run() {
    let (indices, stopping) = (Log::new(), Gate::new());
    let wait = stopping.task();
    let builder = sized(0, 1, 0).keep_alive(Duration::ZERO).on_thread_start(indices.hook());
    let pool = builder.on_thread_stop(move |_| wait()).build().unwrap();
    for arrivals in 1..=2 {
        pool.execute(|| ()).unwrap();
        stopping.await_arrivals(arrivals);
    }
    stopping.open();
    assert_eq!(indices.take(), [0, 1]);
}

#[test]
fn any_duration_is_safe() {
    for limit in
        [Duration::ZERO, Duration::from_nanos(1), Duration::from_secs(u64::MAX / 4), Duration::MAX]
    {
        for idle in IDLE_STRATEGIES.into_iter().chain([Idle::Poll(limit), Idle::SpinFor(limit)]) {
            let builder = sized(1, 2, 1).keep_alive(limit).retire_core_threads(true).idle(idle);
            let (pool, ledger) =
                (builder.when_full(WhenFull::WaitFor(limit)).build().unwrap(), Ledger::new());
            // A worker that polls once an age still drains the queue at shutdown.
            let offers = if idle == Idle::Poll(limit) { 3 } else { 100 };
            let taken = (0..offers).filter(|_| pool.execute(ledger.task()).is_ok()).count();
            drop(pool);
            ledger.assert_settled(taken);
        }
    }
}

#[test]
fn a_panic_between_the_permit_and_the_queue_leaks_no_room() {
    for spawns_anyway in [false, true] {
        let panics = Log::new();
        let builder = sized(1, 1, 2).on_panic(panics.hook()).thread_factory(move |thread| {
            let number = thread.number();
            if number > 1 || spawns_anyway {
                thread.spawn()?;
            }
            if number > 1 { Ok(()) } else { Err(error_that_panics_on_drop()) }
        });
        let pool = builder.build().unwrap();
        assert_eq!(pool.execute(|| ()).is_ok(), spawns_anyway);
        assert_eq!(panics.messages(), ["the error's destructor"]);
        pool.wait_idle();
        let gate = Gate::new();
        assert_eq!((0..).take_while(|_| pool.try_execute(gate.task()).is_ok()).count(), 3);
    }
}

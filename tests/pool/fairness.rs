//! Promise 12: those who wait for room get it in turn.

use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use ctlpool::{PoolHandle, Scheduler, ThreadPool, WhenFull};

use crate::common::{BRIEFLY, assert_room, on_worker, poll_once, without_hanging};
use crate::support::{Gate, Log, OnDrop, TIMEOUT, eventually, held_worker, sized};

#[derive(Clone, Copy, Debug)]
enum Waiter {
    Thread,
    Future,
    Timer,
}

impl Waiter {
    const ALL: [Self; 3] = [Self::Thread, Self::Future, Self::Timer];

    /// Offers `task` in the background. The scheduler must live until it has run.
    fn offer(self, timers: &Scheduler, pool: &PoolHandle, task: impl FnOnce() + Send + 'static) {
        let pool = pool.clone();
        match self {
            Self::Thread => drop(thread::spawn(move || pool.execute(task).unwrap())),
            Self::Future => {
                thread::spawn(move || pollster::block_on(pool.execute_async(task)).unwrap());
            }
            Self::Timer => drop(timers.schedule(Duration::ZERO, task).unwrap()),
        }
    }
}

fn await_waiting(pool: &PoolHandle, count: usize) {
    eventually("they all wait", || pool.stats().waiting == count);
}

/// Returns when all who wait in a pool that is held have waited too long to be overtaken.
fn let_starve(pool: &PoolHandle) {
    assert!(!pool.wait_idle_timeout(BRIEFLY));
}

/// Polls a future once, and keeps it.
fn neglect<F: Future>(future: F) -> std::pin::Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(poll_once(&mut future).is_pending());
    future
}

#[test]
fn waiters_are_counted_and_get_in_in_order() {
    let ((pool, gate), log) = (held_worker(0, WhenFull::Wait), Log::new());
    let timers = Scheduler::new(pool.handle());
    // The future comes last, since on a busy machine it could be late, and be passed over.
    let kind = |id| match id {
        3 => Waiter::Timer,
        69 => Waiter::Future,
        _ => Waiter::Thread,
    };
    for id in 0..70 {
        kind(id).offer(&timers, &pool, log.task(id));
        await_waiting(&pool, id + 1);
    }
    // The timer thread looks at its timers meanwhile, and must keep its turn.
    (0..5).for_each(|_| let_starve(&pool));
    gate.open();
    eventually("all have run", || log.len() == 70);
    assert_eq!(log.take(), Vec::from_iter(0..70));
    assert_eq!(pool.stats().waiting, 0);
}

#[test]
fn a_submitter_that_retries_without_a_pause_never_overtakes_a_starving_thread() {
    for capacity in [0, 4] {
        let (pool, gate) = held_worker(capacity, WhenFull::Wait);
        let (timers, log, next) = (Scheduler::new(pool.handle()), Log::new(), Gate::new());
        (0..capacity).for_each(|_| pool.execute(next.task()).unwrap());
        Waiter::Thread.offer(&timers, &pool, log.task("waiter"));
        await_waiting(&pool, 1);
        let_starve(&pool);
        gate.open();
        while pool.stats().waiting > 0 {
            if pool.try_execute(log.task("newcomer")).is_ok() {
                break;
            }
        }
        next.open();
        eventually("one has run", || log.len() > 0);
        assert_eq!(log.take()[0], "waiter");
    }
}

#[test]
fn a_timer_that_is_cancelled_while_it_starves_keeps_no_permit() {
    let pool = sized(1, 1, 0).build().unwrap();
    let timers = Scheduler::new(pool.handle());
    for _ in 0..20 {
        let gate = Gate::holding(&pool, 1);
        let timer = timers.schedule(Duration::ZERO, || ()).unwrap();
        await_waiting(&pool, 1);
        let_starve(&pool);
        assert!(timer.cancel());
        gate.open();
        pool.wait_idle();
        assert_room(&pool, 1);
        await_waiting(&pool, 0);
    }
}

#[test]
fn a_future_on_a_slow_executor_is_not_overtaken_for_ever() {
    let (pool, mut gate) = held_worker(0, WhenFull::Reject);
    let mut future = neglect(pool.execute_async(|| ()));
    eventually("the future gets in", || {
        // A newcomer has 30 ms to take each permit that comes free, and keeps it past the poll.
        drop(std::mem::take(&mut gate));
        assert!(pool.wait_idle_timeout(TIMEOUT));
        let start = Instant::now();
        while pool.try_execute(gate.task()).is_err() && start.elapsed() < 6 * BRIEFLY {
            spin_loop();
        }
        poll_once(&mut future).is_ready()
    });
}

#[test]
fn a_future_that_is_no_longer_polled_holds_up_nobody() {
    for (waiter, neglected) in Waiter::ALL.into_iter().flat_map(|it| [(it, 1), (it, 50_000)]) {
        let ((pool, gate), log) = (held_worker(0, WhenFull::Wait), Log::new());
        let timers = Scheduler::new(pool.handle());
        let mut futures =
            Vec::from_iter((0..neglected).map(|_| neglect(pool.execute_async(|| ()))));
        waiter.offer(&timers, &pool, log.task(()));
        await_waiting(&pool, neglected + 1);
        let_starve(&pool);
        gate.open();
        eventually("the one behind them runs", || log.len() == 1);

        assert!(pool.wait_idle_timeout(TIMEOUT));
        assert_room(&pool, 1);
        // One that is polled after all still gets in.
        pollster::block_on(futures.pop().unwrap()).unwrap();
        assert_eq!(pool.stats().waiting, neglected - 1);
    }
}

#[test]
fn a_future_that_was_polled_once_never_causes_full() {
    let (pool, gate) = held_worker(0, WhenFull::Reject);
    let _future = neglect(pool.execute_async(|| ()));
    let_starve(&pool);
    gate.open();
    pool.wait_idle();
    assert_room(&pool, 1);
}

#[test]
fn a_future_that_is_neglected_while_it_starves_does_not_keep_its_permit() {
    let (pool, gate) = held_worker(0, WhenFull::Reject);
    let mut future = neglect(pool.execute_async(|| ()));
    let_starve(&pool);
    // This wakes it, so that its next poll looks for room again.
    pool.reconfigure(|config| config.keep_alive *= 2).unwrap();
    assert!(poll_once(&mut future).is_pending());
    gate.open();
    eventually("a newcomer gets in", || pool.try_execute(|| ()).is_ok());
}

#[test]
fn futures_between_unpolled_ones_get_in_without_a_delay_for_each() {
    // At one grace period for each, this would take longer than any test may.
    const PAIRS: usize = 20_000;
    without_hanging(|| {
        let (pool, gate) = held_worker(0, WhenFull::Reject);
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let submit = |_| {
                let pool = pool.handle();
                tokio::spawn(async move {
                    let other = pool.clone();
                    let unpolled = neglect(async move { other.execute_async(|| ()).await });
                    pool.execute_async(|| ()).await.unwrap();
                    Some(unpolled)
                })
            };
            let submitters = Vec::from_iter((0..PAIRS).map(submit));
            tokio::spawn(async move { gate.open() });
            let mut kept = Vec::new();
            for submitter in submitters {
                kept.push(submitter.await.unwrap());
            }
            assert_eq!(pool.stats().waiting, PAIRS);
        });
    });
}

#[test]
fn a_crowd_of_futures_is_woken_a_few_times_each() {
    struct Wakes(AtomicUsize);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    const CROWD: usize = 200_000;
    let (pool, gate) = held_worker(1024, WhenFull::Reject);
    while pool.try_execute(|| ()).is_ok() {}
    let wakes = Arc::new(Wakes(AtomicUsize::new(0)));
    let waker = Waker::from(wakes.clone());
    let mut cx = Context::from_waker(&waker);
    let mut futures = Vec::from_iter((0..CROWD).map(|_| Box::pin(pool.execute_async(|| ()))));
    assert!(futures.iter_mut().all(|future| future.as_mut().poll(&mut cx).is_pending()));
    assert_eq!(pool.stats().waiting, CROWD);
    gate.open();
    for future in &mut futures {
        eventually("it gets in", || future.as_mut().poll(&mut cx).is_ready());
    }
    assert!(wakes.0.load(SeqCst) <= 4 * CROWD);
    assert_eq!((pool.stats().waiting, Arc::strong_count(&wakes)), (0, 2));
}

/// A task that resubmits itself until `stop` is set.
fn actor(pool: &PoolHandle, stop: &Arc<AtomicBool>) -> impl FnOnce() + Send + use<> {
    fn act(pool: &PoolHandle, stop: &Arc<AtomicBool>) {
        if !stop.load(SeqCst) {
            _ = pool.execute(actor(pool, stop));
        }
    }
    let (pool, stop) = (pool.clone(), stop.clone());
    move || act(&pool, &stop)
}

/// A pool of 6 permits that holds `actors` tasks for good.
fn overfull(actors: usize, stop: &Arc<AtomicBool>) -> ThreadPool {
    let pool = sized(2, 2, 4).when_full(WhenFull::Wait).build().unwrap();
    let stop = stop.clone();
    on_worker(&pool, move |pool| (0..actors).for_each(|_| actor(pool, &stop)()));
    pool
}

#[test]
fn waiters_get_into_a_pool_that_its_workers_keep_full_or_overfull() {
    for actors in [6, 1000] {
        let (stop, log) = (Arc::new(AtomicBool::new(false)), Log::new());
        let pool = overfull(actors, &stop);
        let (timers, _stop) = (Scheduler::new(pool.handle()), OnDrop(|| stop.store(true, SeqCst)));
        for waiter in Waiter::ALL {
            // More than the pool lets in beyond its limit at one time.
            (0..40).for_each(|_| waiter.offer(&timers, &pool, log.task(())));
        }
        eventually("all have run", || log.len() == 120);
    }
}

#[test]
fn waiters_whose_tasks_stay_for_good_hardly_make_an_overfull_pool_grow() {
    let stop = Arc::new(AtomicBool::new(false));
    let (pool, added) = (overfull(100, &stop), AtomicUsize::new(0));
    thread::scope(|scope| {
        let _stop = OnDrop(|| stop.store(true, SeqCst));
        for _ in 0..4 {
            scope.spawn(|| {
                while !stop.load(SeqCst) {
                    pool.execute(actor(&pool, &stop)).unwrap();
                    added.fetch_add(1, SeqCst);
                }
            });
        }
        eventually("some get in", || added.load(SeqCst) > 0);
        assert!(!pool.wait_idle_timeout(100 * BRIEFLY));
        // 16 for each doubling of the time, from 1 ms to beyond any test's limit.
        assert!(added.load(SeqCst) <= 16 * 20, "{added:?}");
    });
}

#[test]
fn a_waiter_stays_out_of_an_overfull_pool_in_which_nobody_overtakes_it() {
    let (pool, gate) = (sized(1, 1, 0).build().unwrap(), Gate::new());
    let (own, hold) = (pool.handle(), gate.task());
    pool.execute(move || {
        pollster::block_on(own.execute_async(|| ())).unwrap();
        hold();
    })
    .unwrap();
    gate.await_arrivals(1);
    let mut future = neglect(pool.execute_async(|| ()));
    for _ in 0..3 {
        let_starve(&pool);
        pool.reconfigure(|config| config.keep_alive *= 2).unwrap();
        assert!(poll_once(&mut future).is_pending());
    }
}

//! Tasks that borrow.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use ctlpool::{Builder, Idle, Queue, Scope, ThreadPool, WhenFull};

use crate::common::{NEVER, assert_room, outcome};
use crate::support::{
    Gate, Ledger, Log, error_that_panics_on_drop, eventually, fail, held_worker, sized,
};

fn quicksort<'env>(scope: &Scope<'env>, numbers: &'env mut [u32]) {
    if numbers.len() > 1 {
        let (low, _, high) = numbers.select_nth_unstable(numbers.len() / 2);
        scope.spawn(|scope| quicksort(scope, low));
        scope.spawn(|scope| quicksort(scope, high));
    }
}

fn assert_sorts(pool: &ctlpool::PoolHandle, len: u32) {
    let mut numbers: Vec<u32> = (0..len).collect();
    fastrand::Rng::with_seed(len.into()).shuffle(&mut numbers);
    pool.scope(|scope| quicksort(scope, &mut numbers));
    assert!(numbers.into_iter().eq(0..len));
}

#[test]
fn tasks_borrow_and_spawn_more() {
    for pool in
        [ThreadPool::single(), ThreadPool::fixed(4), ThreadPool::cached()].map(Result::unwrap)
    {
        (0..200).chain([100_000]).for_each(|len| assert_sorts(&pool, len));
        pool.wait_idle();
        assert_eq!(pool.stats().rejected, 0);
    }
}

#[test]
fn every_idle_worker_and_the_caller_take_part() {
    let (pool, meeting) = (ThreadPool::fixed(5).unwrap(), Barrier::new(6));
    for _ in 0..200 {
        pool.scope(|scope| (0..6).for_each(|_| scope.spawn(|_| _ = meeting.wait())));
        pool.wait_idle();
        // The same from inside a task, while the caller sleeps.
        pool.scope(|scope| {
            scope.spawn(|scope| (0..6).for_each(|_| scope.spawn(|_| _ = meeting.wait())))
        });
        pool.wait_idle();
    }
}

#[test]
fn a_worker_that_comes_free_joins_in() {
    let ((pool, gate), meeting) = (held_worker(1, WhenFull::Reject), Barrier::new(2));
    pool.scope(|scope| {
        (0..2).for_each(|_| scope.spawn(|_| _ = meeting.wait()));
        gate.open();
        pool.wait_idle();
    });
}

#[test]
fn a_scope_ends_on_a_full_or_closed_pool_and_leaves_nothing_in_its_queue() {
    for capacity in [0, 5] {
        let (pool, _gate) = held_worker(capacity, WhenFull::Wait);
        assert_sorts(&pool, 1000);
        assert_eq!(pool.stats().queued, 0);
        pool.shutdown();
        assert_sorts(&pool, 1000);
    }
}

#[test]
fn scopes_nest_on_a_pools_only_worker_and_run_no_other_task() {
    let (pool, log) = (ThreadPool::single().unwrap(), Log::new());
    let (handle, other, note) = (pool.handle(), log.task("other"), log.hook());
    let parent = move || {
        handle.execute(other).unwrap();
        handle.scope(|scope| scope.spawn(|_| assert_sorts(&handle, 100)));
        note("scoped");
    };
    pool.submit(parent).unwrap().join().unwrap();
    pool.wait_idle();
    assert_eq!(log.take(), ["scoped", "other"]);
}

#[test]
fn a_shutdown_in_mid_scope_loses_no_task() {
    for _ in 0..100 {
        let (pool, ran) = (ThreadPool::fixed(3).unwrap(), AtomicUsize::new(0));
        pool.scope(|scope| {
            for id in 0..100 {
                scope.spawn(|_| _ = ran.fetch_add(1, Relaxed));
                if id == 2 {
                    // Even leaking the pool's tasks must not hold the scope up.
                    pool.shutdown_now().into_iter().for_each(leak);
                }
            }
        });
        assert_eq!(ran.into_inner(), 100);
    }

    /// Keeps the task reachable, for the leak checker's sake.
    fn leak(task: ctlpool::Task) {
        static LEAKED: std::sync::Mutex<Vec<ctlpool::Task>> = std::sync::Mutex::new(Vec::new());
        LEAKED.lock().unwrap().push(task);
    }
}

#[test]
fn a_panic_is_resumed_once_every_task_has_run_and_the_others_are_reported() {
    for body_panics in [false, true] {
        let (panics, ledger) = (Log::new(), Ledger::new());
        let pool = sized(2, 2, 1).on_panic(panics.hook()).build().unwrap();
        let body = |scope: &Scope<'_>| {
            for id in 0..100 {
                let (task, padding) = (ledger.task(), [id; 100]);
                scope.spawn(move |_| {
                    thread::yield_now();
                    task();
                    if padding[99] < 3 {
                        fail("scoped");
                    }
                });
            }
            if body_panics {
                fail("scoped");
            }
        };
        let payload = catch_unwind(AssertUnwindSafe(|| pool.scope(body))).unwrap_err();
        ledger.assert_settled(100);
        assert_eq!(
            (payload.downcast_ref(), panics.len()),
            (Some(&"scoped"), 2 + usize::from(body_panics))
        );
    }
}

#[test]
fn a_panic_while_a_helper_is_called_for_does_not_end_the_scope_early() {
    for on_helper in [false, true] {
        let (panics, ledger, gate) = (Log::new(), Ledger::new(), Gate::new());
        let builder = sized(1, 1, 8).on_panic(panics.hook()).thread_factory(|thread| {
            if thread.number() == 1 { thread.spawn() } else { Err(error_that_panics_on_drop()) }
        });
        let pool = builder.build().unwrap();
        // Leaves tasks in the deque and room for a worker, so that the next pop calls for help.
        let set_up = |scope: &Scope<'_>| {
            scope.spawn({
                let task = ledger.task();
                |_| task()
            });
            scope.spawn(|_| ());
            pool.resize(2).unwrap();
        };
        pool.scope(|scope| {
            scope.spawn(|scope| {
                gate.task()();
                if on_helper {
                    set_up(scope);
                }
            });
            gate.await_arrivals(1);
            if on_helper {
                gate.open();
                eventually("the helper calls for help", || panics.len() > 0);
            } else {
                // The owner pops this one last, so the helper is in its task until then.
                scope.spawn(|_| gate.open());
                set_up(scope);
            }
        });
        ledger.assert_settled(1);
        assert_eq!(panics.messages()[0], "the error's destructor");
        pool.detach().shutdown();
    }
}

#[test]
fn a_finished_scope_holds_no_room() {
    for (threads, capacity) in [(1, 0), (2, 0), (2, 1), (3, 4)] {
        let pool = sized(threads, threads, capacity).prestart(true).build().unwrap();
        for tasks in (1..=4).cycle().take(100) {
            pool.scope(|scope| (0..tasks).for_each(|_| scope.spawn(|scope| scope.spawn(|_| ()))));
            assert_room(&pool, threads + capacity);
        }
    }
}

#[test]
fn shutdown_now_returns_no_helper_during_a_scope_or_after_it() {
    for is_during in [true, false] {
        // This worker does not look at the queue, so the helper stays there.
        let builder = Builder::single().idle(Idle::Poll(NEVER));
        let (pool, ledger) = (builder.prestart(true).build().unwrap(), Ledger::new());
        pool.scope(|scope| {
            scope.spawn(|_| ledger.task()());
            assert!(!is_during || pool.shutdown_now().is_empty());
        });
        assert!(pool.shutdown_now().is_empty());
        ledger.assert_settled(1);
        assert_eq!((pool.stats().cancelled, pool.stats().discarded), (0, 0));
    }
}

#[test]
fn a_helper_gives_way_between_its_tasks_and_comes_back() {
    for queue in [Queue::bounded(8), Queue::priority(2, 8), Queue::keyed(8), Queue::unbounded()] {
        let (pool, log) = (Builder::single().queue(queue).build().unwrap(), Log::new());
        // The owner stays in the body, so every task is the helper's to run.
        pool.scope(|scope| {
            let gate = Gate::new();
            for _ in 0..10 {
                let (hold, note) = (gate.task(), log.task("scoped"));
                scope.spawn(move |_| (hold(), note()).1);
            }
            gate.await_arrivals(1);
            let other = pool.submit(log.task("other")).unwrap();
            gate.open();
            outcome(other).unwrap();
            eventually("the helper has come back for the rest", || log.len() == 11);
        });
        assert_eq!(log.take().iter().position(|&event| event == "other"), Some(1));
    }
}

#[test]
fn a_scope_that_ends_while_its_helper_has_given_way_holds_no_room() {
    let (pool, other) = (sized(1, 1, 2).build().unwrap(), Gate::new());
    pool.scope(|scope| {
        let gate = Gate::new();
        for hold in [gate.task(), gate.task(), gate.task()] {
            scope.spawn(move |_| hold());
        }
        gate.await_arrivals(1);
        pool.execute(other.task()).unwrap();
        gate.open();
        other.await_arrivals(1);
    });
    assert_eq!((0..5).filter(|_| pool.try_execute(|| ()).is_ok()).count(), 2);
    assert_eq!(pool.shutdown_now().len(), 2);
}

#[test]
fn a_scope_ends_while_its_helper_is_held_in_a_hook() {
    let gate = Gate::new();
    let pool = sized(1, 1, 1).before_task(gate.task()).build().unwrap();
    pool.scope(|scope| {
        scope.spawn(|_| ());
        gate.await_arrivals(1);
    });
    gate.open();
}

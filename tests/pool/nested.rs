//! Tasks that run inside other tasks: by a join, or under `CallerRuns`.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, thread};

use ctlpool::{Builder, Completions, PoolHandle, Queue, ThreadPool, WhenFull, should_stop};

use crate::common::{Wait, assert_room, on_worker, start, this_thread, with_one_thread_ever};
use crate::support::{Ledger, Log, TIMEOUT, fail, held_worker, sized};

const DEEP: usize = 100_000;
const SMALLEST_STACK: usize = 16 << 10;

/// Joins a chain of `depth` tasks that each keep `FRAME` bytes on the stack. Returns its length.
fn chain<const FRAME: usize>(pool: &PoolHandle, depth: usize) -> usize {
    let frame = [1u8; FRAME];
    assert!(!should_stop());
    if black_box(&frame).is_empty() || depth == 0 {
        return 0;
    }
    let below = start(pool, move |pool| chain::<FRAME>(pool, depth - 1)).join().unwrap();
    below + usize::from(black_box(&frame)[0])
}

#[test]
fn a_chain_of_100_000_joins_fits_the_smallest_stack_and_is_one_task_to_the_hooks() {
    let log = Log::new();
    let (before, after) = (log.hook(), log.hook());
    let builder = sized(1, 1, 4).stack_size(SMALLEST_STACK);
    let pool = builder.before_task(move || before("before")).after_task(move |_| after("after"));
    let pool = pool.build().unwrap();
    assert_eq!(on_worker(&pool, |pool| chain::<1>(pool, DEEP)), DEEP);
    assert_eq!(log.take(), ["before", "after"]);
    let stats = pool.stats();
    assert_eq!((stats.completed, stats.largest_threads), (DEEP as u64 + 1, 1));
    assert_room(&pool, 5);
}

#[test]
fn a_deep_chain_finishes_while_other_workers_take_links_of_it() {
    let pool = ThreadPool::fixed(3).unwrap();
    assert_eq!(on_worker(&pool, |pool| chain::<1>(pool, 30_000)), 30_000);
}

#[test]
fn every_task_of_a_chain_may_use_half_of_the_stack_size() {
    let pool = Builder::single().stack_size(1 << 20).build().unwrap();
    assert_eq!(on_worker(&pool, |pool| chain::<{ 512 << 10 }>(pool, 100)), 100);
    assert_eq!(on_worker(&pool, |pool| chain::<{ 20 << 10 }>(pool, 2000)), 2000);
}

#[test]
fn the_stack_size_that_a_factory_sets_is_the_one_that_counts() {
    let builder = Builder::single().stack_size(64 << 20);
    let pool = builder.thread_factory(|thread| thread.stack_size(1).spawn()).build().unwrap();
    assert_eq!(on_worker(&pool, |pool| chain::<1>(pool, 5000)), 5000);
}

#[test]
fn chains_through_the_bulk_calls_and_scopes_do_not_overflow_either() {
    fn descend(pool: &PoolHandle, way: u8, depth: usize) -> usize {
        let own = pool.clone();
        let child = move || descend(&own, way, depth - 1) + 1;
        match way {
            _ if depth == 0 => 0,
            0 => pool.invoke_all([child]).unwrap().remove(0).unwrap(),
            1 => Completions::from_iter([pool.submit(child).unwrap()]).next().unwrap().1.unwrap(),
            _ => pool.scope(|_| pool.submit(child).unwrap().join().unwrap()),
        }
    }
    let pool = Builder::single().stack_size(SMALLEST_STACK).build().unwrap();
    for way in 0..3 {
        assert_eq!(on_worker(&pool, move |pool| descend(pool, way, 2000)), 2000);
    }
}

#[test]
fn a_panic_at_the_end_of_a_deep_chain_goes_to_its_joiner_alone() {
    fn descend(pool: &PoolHandle, depth: usize) -> usize {
        if depth == 0 {
            fail("the last link");
        }
        start(pool, move |pool| descend(pool, depth - 1)).join().map_or(1, |below| below + 1)
    }
    let pool = sized(1, 1, 2).stack_size(SMALLEST_STACK).build().unwrap();
    assert_eq!(on_worker(&pool, |pool| descend(pool, 2000)), 2000);
    assert_eq!(pool.stats().panicked, 1);
    assert_room(&pool, 3);
}

#[test]
fn a_chain_outlasts_a_factory_that_refuses_or_panics_now_and_then() {
    let builder = Builder::single().stack_size(SMALLEST_STACK).on_panic(drop);
    let pool = builder.thread_factory(|thread| match thread.number() % 4 {
        1 => thread.spawn(),
        2 => fail("the factory"),
        _ => Err(io::Error::other("not now")),
    });
    assert_eq!(on_worker(&pool.build().unwrap(), |pool| chain::<1>(pool, 20_000)), 20_000);
}

#[test]
fn a_chain_outlasts_a_factory_that_always_refuses() {
    let pool = with_one_thread_ever(Builder::single().stack_size(SMALLEST_STACK)).build().unwrap();
    assert_eq!(on_worker(&pool, |pool| chain::<1>(pool, 20_000)), 20_000);
}

#[test]
fn a_deep_chain_finishes_after_a_shutdown_in_its_middle() {
    let pool = Builder::single().stack_size(SMALLEST_STACK).build().unwrap();
    let length = on_worker(&pool, |pool| {
        let link = |below: ctlpool::TaskHandle<u32>, _| start(pool, |_| below.join().unwrap() + 1);
        let last = (0..3000).fold(start(pool, |_| 0), link);
        pool.shutdown();
        last.join()
    });
    assert_eq!(length, Ok(3000));
    assert!(pool.wait_terminated(TIMEOUT));
}

/// A task that submits itself again, `left` times.
fn resubmit(pool: &PoolHandle, runs: Arc<AtomicUsize>, left: usize) {
    if left > 0 {
        let own = pool.clone();
        let again = move || {
            runs.fetch_add(1, SeqCst);
            resubmit(&own, runs, left - 1);
        };
        pool.execute(again).unwrap();
    }
}

#[test]
fn a_task_that_resubmits_itself_under_caller_runs_does_not_overflow_a_worker() {
    for capacity in [0, 3] {
        let builder = sized(1, 1, capacity).when_full(WhenFull::CallerRuns);
        let pool = builder.stack_size(SMALLEST_STACK).build().unwrap();
        let runs = Arc::new(AtomicUsize::new(0));
        let counter = runs.clone();
        on_worker(&pool, move |pool| {
            (0..capacity).for_each(|_| pool.try_execute(|| ()).unwrap());
            resubmit(pool, counter, DEEP);
        });
        assert!(pool.wait_idle_timeout(TIMEOUT));
        assert_eq!(runs.load(SeqCst), DEEP);
        assert!(pool.stats().caller_ran > 0);
        assert_room(&pool, 1 + capacity);
    }
}

#[test]
fn deep_caller_runs_does_not_overflow_an_outside_thread_or_change_its_later_submits() {
    let (pool, gate) = held_worker(0, WhenFull::CallerRuns);
    let runs = Arc::new(AtomicUsize::new(0));
    let submit = || {
        resubmit(&pool, runs.clone(), DEEP);
        assert_eq!(
            pool.submit(this_thread).unwrap().join_timeout(TIMEOUT),
            Some(Ok(this_thread()))
        );
    };
    thread::scope(|threads| {
        thread::Builder::new().stack_size(256 << 10).spawn_scoped(threads, submit).unwrap();
    });
    gate.open();
    assert!(pool.wait_idle_timeout(TIMEOUT));
    assert_eq!(runs.load(SeqCst), DEEP);
}

#[test]
fn a_chain_of_joins_finishes_on_a_full_pool_under_caller_runs_and_wait() {
    for policy in [WhenFull::CallerRuns, WhenFull::Wait] {
        let pool = sized(1, 1, 0).when_full(policy).stack_size(SMALLEST_STACK).build().unwrap();
        assert_eq!(on_worker(&pool, |pool| chain::<1>(pool, 10_000)), 10_000);
        assert_room(&pool, 1);
    }
}

#[test]
fn task_hooks_never_nest_on_a_thread() {
    thread_local!(static IS_IN_TASK: Cell<bool> = const { Cell::new(false) });
    for policy in [WhenFull::Wait, WhenFull::CallerRuns] {
        let (panics, ledger) = (Log::new(), Ledger::new());
        let pool = (Builder::single().queue(Queue::bounded(1)).when_full(policy))
            .before_task(|| assert!(!IS_IN_TASK.replace(true), "before_task inside a task"))
            .after_task(|_| assert!(IS_IN_TASK.replace(false), "after_task without before_task"))
            .on_panic(panics.hook())
            .build()
            .unwrap();
        let tasks = ledger.clone();
        on_worker(&pool, move |pool| {
            for wait in Wait::all() {
                let children = [(); 3].map(|()| pool.submit(tasks.task()).unwrap());
                children.into_iter().for_each(|child| wait.on(child).unwrap());
                assert!(wait.on(pool.submit(|| fail("a child")).unwrap()).is_err());
            }
            pool.invoke_all([tasks.task()]).unwrap();
            pool.invoke_any([tasks.task()]).unwrap();
            pool.scope(|scope| scope.spawn(|_| tasks.task()()));
            assert!(IS_IN_TASK.get());
        });
        drop(pool);
        ledger.assert_settled(3 * Wait::all().count() + 3);
        assert_eq!(panics.messages(), [""; 0]);
    }
}

#[test]
fn a_submitters_own_frames_do_not_turn_caller_runs_into_queueing() {
    let pool = Builder::single().stack_size(1 << 20).build().unwrap();
    let (full, _gate) = crate::support::held_worker(1, ctlpool::WhenFull::CallerRuns);
    full.execute(|| ()).unwrap();
    let target = full.handle();
    on_worker(&pool, move |_| {
        let buffer = [0u8; 400 << 10];
        black_box(&buffer);
        (0..10).for_each(|_| target.execute(|| ()).unwrap());
    });
    assert_eq!(full.stats().caller_ran, 10);
}

#[test]
fn a_set_that_was_waited_on_elsewhere_still_runs_its_tasks_on_a_worker() {
    let pool = ThreadPool::single().unwrap();
    let (send, receive) = std::sync::mpsc::channel::<ctlpool::Completions<u8>>();
    let parent = pool.submit(move || receive.recv().unwrap().next()).unwrap();
    let mut set = ctlpool::Completions::from_iter([pool.submit(|| 7).unwrap()]);
    assert_eq!(set.next_timeout(crate::common::BRIEFLY), None);
    send.send(set).unwrap();
    assert_eq!(crate::common::outcome(parent), Ok(Some((0, Ok(7)))));
}

#[test]
fn deep_caller_runs_at_the_end_of_a_deep_chain_does_not_overflow_a_stand_in() {
    fn resubmit(full: PoolHandle, left: usize) {
        if left > 0 {
            full.clone().execute(move || resubmit(full, left - 1)).unwrap();
        }
    }
    fn descend(pool: &PoolHandle, full: PoolHandle, depth: usize) {
        let frame = [0u8; 64 << 10];
        match black_box(&frame).is_empty() || depth == 0 {
            true => resubmit(full, DEEP),
            false => start(pool, move |pool| descend(pool, full, depth - 1)).join().unwrap(),
        }
    }
    let (full, _gate) = crate::support::held_worker(1, ctlpool::WhenFull::CallerRuns);
    full.execute(|| ()).unwrap();
    let (pool, target) = (ThreadPool::single().unwrap(), full.handle());
    on_worker(&pool, |pool| descend(pool, target, 100));
    assert!(full.shutdown_now().len() > 1);
}

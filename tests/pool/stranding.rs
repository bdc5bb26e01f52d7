//! A worker in a hook, a waker or a destructor is busy, and no task waits for it while another
//! worker sleeps.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::time::Duration;

use ctlpool::{Builder, Idle, PoolHandle, Queue, TaskHandle};

use crate::common::{outcome, poll_once, waker_of};
use crate::support::{Gate, OnDrop, TIMEOUT, eventually, fail, sized};

fn two_workers() -> Builder {
    sized(2, 2, 4).idle(Idle::Park).prestart(true)
}

/// For a pool in which one worker waits at `stuck`, and another is free.
#[track_caller]
fn assert_tasks_run(pool: &PoolHandle, stuck: Gate) {
    stuck.await_arrivals(1);
    // The free worker is asleep for nearly all of them.
    for _ in 0..50 {
        eventually("the other worker is idle", || pool.stats().active <= 1);
        std::thread::yield_now();
        assert_eq!(outcome(pool.submit(|| ()).unwrap()), Ok(()));
    }
}

fn poll_with(waker: &Waker, task: &mut TaskHandle<impl Sized>) {
    assert!(pin!(task).poll(&mut Context::from_waker(waker)).is_pending());
}

#[test]
fn not_behind_a_start_hook_or_a_wrapper() {
    for is_wrapper in [false, true] {
        let stuck = Gate::new();
        let (hook, wrapper) = (stuck.task(), Arc::new(stuck.task()));
        let builder = match is_wrapper {
            false => two_workers()
                .on_thread_start(move |index| (index == 2).then(&hook).map_or((), drop)),
            true => two_workers().thread_factory(move |thread| {
                let wait = (thread.number() == 3).then(|| wrapper.clone());
                thread.spawn_with(move |work| {
                    wait.inspect(|wait| wait());
                    work()
                })
            }),
        };
        let pool = builder.build().unwrap();
        pool.resize(3).unwrap();
        assert!(pool.prestart_core_thread().unwrap());
        assert_tasks_run(&pool, stuck);
    }
}

#[test]
fn not_behind_the_destructor_of_an_expired_task() {
    for has_handle in [false, true] {
        let (pool, stuck) = (two_workers().build().unwrap(), Gate::new());
        let (task, capture) = (pool.task().expires_in(Duration::ZERO), OnDrop(stuck.task()));
        let job = move || drop(capture);
        if has_handle {
            drop(task.submit(job).unwrap())
        } else {
            task.execute(job).unwrap()
        }
        assert_tasks_run(&pool, stuck);
    }
}

#[test]
fn not_behind_on_panic_for_such_a_destructor() {
    let stuck = Gate::new();
    let wait = stuck.task();
    let pool = two_workers().on_panic(move |_| wait()).build().unwrap();
    let capture = OnDrop(|| fail("in a destructor"));
    pool.task().expires_in(Duration::ZERO).execute(move || drop(capture)).unwrap();
    assert_tasks_run(&pool, stuck);
}

#[test]
fn not_behind_the_waker_of_a_handle() {
    let (pool, stuck, start) = (two_workers().build().unwrap(), Gate::new(), Gate::new());
    let mut task = pool.submit(start.task()).unwrap();
    poll_with(&waker_of(stuck.task()), &mut task);
    start.open();
    assert_tasks_run(&pool, stuck);
}

#[test]
fn not_behind_the_waker_of_a_wait_for_an_idle_pool() {
    let (pool, stuck) = (two_workers().build().unwrap(), Gate::new());
    let (start, waker) = (Gate::holding(&pool, 1), waker_of(stuck.task()));
    let mut idle = pin!(pool.idle());
    assert!(idle.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    start.open();
    assert_tasks_run(&pool, stuck);
}

#[test]
fn not_behind_a_result_whose_handle_goes_at_the_last_moment() {
    let (pool, stuck) = (two_workers().build().unwrap(), Gate::new());
    let (start, settled) = (Gate::new(), Gate::new());
    let (wait, result) = (start.task(), OnDrop(stuck.task()));
    let task = pool.submit(move || (wait(), result)).unwrap();
    // This waker is called after the permit has gone back, and before the result is published.
    let (mut idle, waker) = (pin!(pool.idle()), waker_of(settled.task()));
    assert!(idle.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    start.open();
    settled.await_arrivals(1);
    drop(task);
    settled.open();
    assert_tasks_run(&pool, stuck);
}

#[test]
fn not_behind_the_waker_of_a_wait_for_room() {
    let pool = two_workers().queue(Queue::bounded(1)).build().unwrap();
    let (stuck, first, second) = (Gate::new(), Gate::holding(&pool, 1), Gate::holding(&pool, 1));
    let (mut queued, waker) = (pool.submit(|| ()).unwrap(), waker_of(stuck.task()));
    {
        let mut waiter = pin!(pool.execute_async(|| ()));
        assert!(waiter.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        first.open();
        stuck.await_arrivals(1);
    }
    second.open();
    assert_eq!(queued.join_timeout(TIMEOUT), Some(Ok(())));
    assert_tasks_run(&pool, stuck);
}

#[test]
fn not_behind_a_worker_that_waits_for_its_stand_in() {
    let (pool, stuck) = (two_workers().build().unwrap(), Gate::new());
    let (other, finish) = (Gate::holding(&pool, 1), Gate::new());
    let (own, child, (send, receive)) = (pool.handle(), finish.task(), mpsc::channel());
    let give_up = Gate::new();
    let wait = give_up.task();
    let parent = pool.submit(move || {
        let mut child = own.submit(child).unwrap();
        assert!(poll_once(&mut child).is_pending());
        wait();
        send.send(child).unwrap();
    });
    finish.await_arrivals(1);
    give_up.open();
    assert_eq!(outcome(parent.unwrap()), Ok(()));
    // The stand-in gives back the child's permit, and then calls this waker.
    let mut child = receive.recv().unwrap();
    poll_with(&waker_of(stuck.task()), &mut child);
    finish.open();
    other.open();
    assert_tasks_run(&pool, stuck);
}

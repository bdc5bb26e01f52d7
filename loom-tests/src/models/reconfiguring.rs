//! A change of settings, against those who act on the old ones.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::harness::{Gate, asleep, bounded, finish, sized, spawn, unexplored};
use crate::pool::{Idle, PoolHandle, Queue, WhenFull};
use crate::sync::thread::yield_now;

#[test]
fn more_capacity_reaches_a_submitter_that_is_about_to_wait() {
    bounded(|| {
        let pool = sized(1, 1, 0).when_full(WhenFull::Wait).build().unwrap();
        let (gate, handle) = (Gate::holding(&pool), pool.handle());
        let submitter = spawn(move || handle.execute(|| ()).unwrap());
        pool.reconfigure(|config| config.queue = Queue::bounded(1)).unwrap();
        submitter.join().unwrap();
        gate.open();
        finish(pool);
    });
}

#[test]
fn a_higher_core_size_gets_a_racing_task_a_worker() {
    bounded(|| {
        let pool = sized(1, 1, 1).build().unwrap();
        let (gate, ran, handle) = (Gate::holding(&pool), Gate::default(), pool.handle());
        let task = ran.opener();
        spawn(move || handle.execute(task).unwrap());
        pool.reconfigure(|config| (config.core_threads, config.max_threads) = (2, 2)).unwrap();
        unexplored(|| ran.wait());
        gate.open();
        finish(pool);
    });
}

#[test]
fn a_hand_off_with_a_higher_max_refuses_a_racing_task_or_starts_it() {
    bounded(|| {
        let pool = sized(1, 1, 0).build().unwrap();
        let (gate, ran, handle) = (Gate::holding(&pool), Gate::default(), pool.handle());
        let task = ran.opener();
        let submitter = spawn(move || handle.execute(task).is_ok());
        pool.reconfigure(|config| config.max_threads = 2).unwrap();
        unexplored(|| submitter.join().unwrap().then(|| ran.wait()));
        gate.open();
        finish(pool);
    });
}

#[test]
fn a_worker_that_is_falling_asleep_sees_that_it_is_surplus() {
    bounded(|| {
        let left = Gate::default();
        let stopped = left.clone();
        let pool = sized(2, 2, 0).on_thread_stop(move |_| stopped.open()).build().unwrap();
        let [busy, free] = [(); 2].map(|()| Gate::holding(&pool));
        free.open();
        pool.reconfigure(|config| (config.core_threads, config.max_threads) = (1, 1)).unwrap();
        left.wait();
        busy.open();
        finish(pool);
    });
}

#[test]
fn a_worker_above_max_does_not_leave_a_task_to_one_that_sleeps() {
    submit_while_a_worker_leaves(|pool, ran| pool.execute(ran.opener()).unwrap());
}

#[test]
fn a_worker_above_max_does_not_leave_a_batch_to_one_that_sleeps() {
    submit_while_a_worker_leaves(|pool, ran| pool.execute_all([ran.opener()]).unwrap());
}

fn submit_while_a_worker_leaves(submit: fn(&PoolHandle, &Gate)) {
    bounded(move || {
        let (shared, ran) = (Arc::new(Mutex::new(None::<PoolHandle>)), Gate::default());
        let handle = shared.clone();
        // The pool shrinks while its second worker is being started.
        let builder = sized(2, 2, 1).thread_factory(move |thread| {
            let pool = handle.lock().unwrap().take();
            if let Some(pool) = pool {
                pool.reconfigure(|config| (config.core_threads, config.max_threads) = (1, 1))
                    .unwrap();
                yield_now();
            }
            thread.spawn()
        });
        let pool = builder.build().unwrap();
        unexplored(|| {
            pool.prestart_core_thread().unwrap();
            *shared.lock().unwrap() = Some(pool.handle());
            pool.prestart_core_thread().unwrap();
        });
        submit(&pool, &ran);
        unexplored(|| ran.wait());
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_task_that_races_the_end_of_polling_is_not_stranded() {
    bounded(|| {
        let (pool, ran) = (asleep(sized(1, 1, 1).idle(Idle::Poll(Duration::MAX))), Gate::default());
        let (handle, task) = (pool.handle(), ran.opener());
        spawn(move || handle.execute(task).unwrap());
        pool.reconfigure(|config| config.idle = Idle::Park).unwrap();
        unexplored(|| ran.wait());
        finish(pool);
    });
}

#[test]
fn a_worker_that_is_falling_asleep_sees_a_new_keep_alive() {
    bounded(|| {
        let ran = Gate::default();
        let stopped = ran.clone();
        let pool = sized(1, 1, 1).on_thread_stop(move |_| stopped.open()).build().unwrap();
        Gate::holding(&pool).open();
        pool.reconfigure(|config| {
            (config.retire_core_threads, config.keep_alive) = (true, Duration::ZERO)
        })
        .unwrap();
        ran.wait();
        finish(pool);
    });
}

//! Shutdown is honest: promise 9.

use std::time::Duration;

use super::harness::{
    Gate, Log, Plain, Probe, asleep, block_on, bounded, sized, spawn, unexplored,
};
use crate::pool::{RejectReason, RunState, ThreadPool};

/// A submit races `close`, which returns how many tasks it got back. The task has one outcome.
fn race_a_submit(pool: &ThreadPool, close: impl FnOnce(&ThreadPool) -> usize) {
    let probe = Probe::new();
    let (handle, task) = (pool.handle(), probe.task());
    let submitter = spawn(move || handle.execute(task).map_err(|rejected| rejected.reason()));
    let returned = close(pool);
    assert!(pool.wait_terminated(Duration::MAX));
    let at_termination = unexplored(|| pool.stats().completed);
    let answer = submitter.join().unwrap();
    assert!(matches!(answer, Ok(()) | Err(RejectReason::ShutDown)));
    assert_eq!(usize::from(probe.ran()) + returned + usize::from(answer.is_err()), 1);
    assert_eq!(at_termination, u64::from(probe.ran()));
}

fn shut_down(pool: &ThreadPool) -> usize {
    pool.shutdown();
    0
}

#[test]
#[ignore = "one of the largest models"]
fn a_submit_races_shutdown() {
    bounded(|| {
        let pool = asleep(sized(1, 1, 1));
        race_a_submit(&pool, shut_down);
        pool.detach();
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_submit_races_shutdown_now() {
    bounded(|| {
        let pool = asleep(sized(1, 1, 1));
        race_a_submit(&pool, |pool| pool.shutdown_now().len());
        pool.detach();
    });
}

#[test]
fn the_first_thread_start_races_shutdown() {
    bounded(|| {
        let pool = sized(1, 1, 1).build().unwrap();
        race_a_submit(&pool, shut_down);
        pool.detach();
    });
}

#[test]
fn a_failing_thread_start_races_shutdown() {
    bounded(|| {
        let pool = sized(1, 1, 1).thread_factory(|_| Ok(())).build().unwrap();
        let handle = pool.handle();
        let submitter = spawn(move || handle.execute(|| ()).is_err());
        drop(pool);
        assert!(submitter.join().unwrap());
    });
}

#[test]
fn a_worker_that_is_falling_asleep_or_retiring_sees_the_shutdown() {
    for builder in [sized(1, 1, 1), sized(0, 1, 1).keep_alive(Duration::ZERO)] {
        bounded(move || {
            let stops = Plain::new();
            let count = stops.clone();
            let pool = builder.clone().on_thread_stop(move |_| count.add(1)).build().unwrap();
            Gate::holding(&pool).open();
            drop(pool);
            assert_eq!(stops.get(), 1);
        });
    }
}

#[test]
fn shutdown_now_races_a_worker_for_the_queue() {
    bounded(|| {
        let (pool, log) = (sized(1, 1, 2).build().unwrap(), Log::default());
        let gate = Gate::holding(&pool);
        unexplored(|| (1..=2).for_each(|id| pool.execute(log.task(id)).unwrap()));
        gate.open();
        let returned = pool.shutdown_now();
        drop(pool);
        returned.into_iter().for_each(crate::task::Task::run);
        assert_eq!(log.sorted(), [1, 2]);
    });
}

#[test]
fn a_drop_on_a_worker_drains_the_queue() {
    bounded(|| {
        let (pool, probe) = (asleep(sized(1, 1, 1)), Probe::new());
        let handle = pool.handle();
        handle.execute(move || drop(pool)).unwrap();
        let taken = handle.execute(probe.task()).is_ok();
        assert!(handle.wait_terminated(Duration::MAX));
        assert_eq!(probe.ran(), taken);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn the_pool_terminates_once_after_every_stop_hook() {
    bounded(|| {
        let (stops, ends) = ([Plain::new(), Plain::new()], Plain::new());
        let (count_stop, stopped, count_end) = (stops.clone(), stops, ends.clone());
        let builder = sized(2, 2, 0).on_thread_stop(move |index| count_stop[index].add(1));
        let pool = asleep(
            builder.on_terminated(move || count_end.add(stopped.iter().map(Plain::get).sum())),
        );
        let handle = pool.detach();
        unexplored(|| handle.shutdown());
        block_on(handle.terminated());
        assert_eq!((ends.get(), handle.state()), (2, RunState::Terminated));
    });
}

#[test]
#[ignore = "one of the largest models"]
fn both_of_two_waiters_have_joined_the_thread() {
    bounded(|| {
        let ended = Plain::new();
        let end = ended.clone();
        let builder = sized(1, 1, 0).thread_factory(move |thread| {
            let end = end.clone();
            thread.spawn_with(move |work| {
                work();
                end.add(1)
            })
        });
        let pool = asleep(builder).detach();
        let wait = move |pool: crate::pool::PoolHandle| {
            assert!(pool.wait_terminated(Duration::MAX) && ended.get() == 1);
        };
        let (other_wait, other) = (wait.clone(), pool.clone());
        unexplored(|| pool.shutdown());
        spawn(move || other_wait(other));
        wait(pool);
    });
}

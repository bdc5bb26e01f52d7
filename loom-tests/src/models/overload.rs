//! Cancelled and expired tasks, in a pool whose workers are stuck: promise 3.

use std::time::Duration;

use super::harness::{
    Gate, Log, bounded, expect_all_permits_free, sized, spawn, unexplored, with_preemptions,
};
use crate::pool::{PoolHandle, ThreadPool};

/// A stuck worker, and one live task at the head of its queue.
fn stuck(capacity: usize, log: &Log) -> (ThreadPool, Gate) {
    let pool = sized(1, 1, capacity).build().unwrap();
    let gate = Gate::holding(&pool);
    unexplored(|| pool.execute(log.task(0)).unwrap());
    (pool, gate)
}

fn queue_expired(pool: &PoolHandle) {
    pool.task().expires_in(Duration::ZERO).execute(|| unreachable!("it has expired")).unwrap();
}

#[test]
#[ignore = "one of the largest models"]
fn two_submitters_both_get_the_room_of_expired_tasks() {
    bounded(|| {
        let log = Log::default();
        let (pool, gate) = stuck(3, &log);
        unexplored(|| (0..2).for_each(|_| queue_expired(&pool)));
        let (handle, task) = (pool.handle(), log.task(1));
        let other = spawn(move || handle.execute(task).unwrap());
        pool.execute(log.task(2)).unwrap();
        other.join().unwrap();
        unexplored(|| gate.open());
        expect_all_permits_free(pool, 4);
        assert_eq!(log.sorted(), [0, 1, 2]);
    });
}

#[test]
fn a_deadline_that_comes_during_a_sweep_is_not_forgotten() {
    with_preemptions(1, || {
        let log = Log::default();
        let (pool, gate) = stuck(3, &log);
        let cancelled = unexplored(|| {
            queue_expired(&pool);
            pool.submit(|| ()).unwrap()
        });
        let handle = pool.handle();
        let other = spawn(move || {
            cancelled.cancel();
            queue_expired(&handle);
        });
        pool.execute(|| ()).unwrap();
        other.join().unwrap();
        unexplored(|| {
            pool.execute(|| ()).unwrap();
            gate.open();
        });
        expect_all_permits_free(pool, 4);
    });
}

#[test]
fn a_cancel_that_races_the_arrival_of_its_task_frees_the_permit() {
    bounded(|| {
        let log = Log::default();
        let ((first, first_gate), (second, gate)) = (stuck(2, &log), stuck(2, &log));
        let (handle, task) = unexplored(|| {
            let handle = first.submit(|| ()).unwrap();
            (handle, first.shutdown_now().pop().unwrap())
        });
        let canceller = spawn(move || assert!(handle.cancel()));
        second.execute(task).unwrap();
        canceller.join().unwrap();
        unexplored(|| {
            second.execute(|| ()).unwrap();
            [first_gate, gate].iter().for_each(Gate::open);
            drop(first);
        });
        expect_all_permits_free(second, 3);
    });
}

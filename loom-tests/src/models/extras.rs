//! Priorities, keys, expiry, bulk calls and async submits.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use super::harness::{
    Gate, Meeting, Probe, asleep, block_on, bounded, finish, sized, spawn, unexplored,
};
use crate::bulk::Completions;
use crate::pool::{Queue, WhenFull};
use crate::task::TaskError;

fn ranked_queues() -> [Queue; 2] {
    [Queue::priority(2, 1), Queue::keyed(1)]
}

#[test]
fn an_urgent_task_wakes_a_worker_that_is_falling_asleep() {
    for queue in ranked_queues() {
        bounded(move || {
            let (pool, ran) =
                (sized(1, 1, 0).queue(queue.clone()).build().unwrap(), Gate::default());
            Gate::holding(&pool).open();
            pool.task().priority(1).key(0).execute(ran.opener()).unwrap();
            ran.wait();
            finish(pool);
        });
    }
}

#[test]
#[ignore = "one of the largest models"]
fn an_urgent_task_that_races_a_shutdown_runs_or_comes_back() {
    for queue in ranked_queues() {
        bounded(move || {
            let (pool, probe) =
                (sized(1, 1, 0).queue(queue.clone()).build().unwrap(), Probe::new());
            let (gate, handle, task) = (Gate::holding(&pool), pool.handle(), probe.task());
            gate.open();
            let submitter = spawn(move || handle.task().priority(1).key(0).execute(task).is_ok());
            pool.shutdown();
            finish(pool);
            assert_eq!(unexplored(|| submitter.join().unwrap()), probe.ran());
        });
    }
}

#[test]
#[ignore = "one of the largest models"]
fn a_worker_that_finds_the_queue_closed_has_not_missed_an_urgent_task() {
    for queue in ranked_queues() {
        bounded(move || {
            let (pool, probe) =
                (sized(1, 1, 0).queue(queue.clone()).build().unwrap(), Probe::new());
            Gate::holding(&pool).open();
            loom::thread::yield_now();
            pool.task().priority(1).key(0).execute(probe.task()).unwrap();
            pool.shutdown();
            finish(pool);
            assert!(probe.ran());
        });
    }
}

#[test]
fn a_cancel_races_the_worker_for_an_urgent_task() {
    for queue in ranked_queues() {
        bounded(move || {
            let (pool, probe) = (asleep(sized(1, 1, 0).queue(queue.clone())), Probe::new());
            let task = pool.task().priority(1).key(0).submit(probe.task()).unwrap();
            let cancelled = task.cancel();
            unexplored(|| pool.wait_idle());
            assert!(probe.ran() || cancelled);
            finish(pool);
        });
    }
}

#[test]
fn a_task_that_a_join_or_a_cancel_and_a_worker_all_find_expired_has_one_outcome() {
    for cancel in [false, true] {
        bounded(move || {
            let (pool, probe) = (asleep(sized(1, 1, 1).expires_in(Duration::ZERO)), Probe::new());
            let task = pool.submit(probe.task()).unwrap();
            let cancelled = cancel && task.cancel();
            assert_eq!(
                task.join(),
                Err(if cancelled { TaskError::Cancelled } else { TaskError::Expired })
            );
            unexplored(|| {
                pool.wait_idle();
                let stats = pool.stats();
                assert_eq!(
                    (stats.cancelled, stats.expired),
                    (cancelled.into(), (!cancelled).into())
                );
            });
            assert!(!probe.ran());
            finish(pool);
        });
    }
}

#[test]
fn a_batch_wakes_a_worker_that_is_falling_asleep() {
    bounded(|| {
        let (pool, ran) = (sized(1, 1, 1).build().unwrap(), Gate::default());
        Gate::holding(&pool).open();
        pool.execute_all([ran.opener()]).unwrap();
        ran.wait();
        finish(pool);
    });
}

#[test]
fn a_batch_gets_a_sleeping_worker_and_one_that_is_falling_asleep() {
    bounded(|| {
        let (pool, meeting) = (asleep(sized(2, 2, 1)), Meeting::default());
        Gate::holding(&pool).open();
        pool.execute_all(meeting.tasks()).unwrap();
        meeting.must_happen(pool);
    });
}

#[test]
fn a_batch_that_races_a_shutdown_gives_back_its_tasks_and_its_permits() {
    bounded(|| {
        let (pool, probes) = (sized(1, 1, 2).build().unwrap(), [Probe::new(), Probe::new()]);
        let (gate, handle, tasks) =
            (Gate::holding(&pool), pool.handle(), probes.each_ref().map(Probe::task));
        let submitter = spawn(move || {
            handle.execute_all(tasks).map_or_else(|back| back.into_inner().len(), |()| 0)
        });
        pool.shutdown();
        let returned = submitter.join().unwrap();
        unexplored(|| {
            gate.open();
            pool.wait_idle();
        });
        assert_eq!(probes.iter().filter(|probe| probe.ran()).count() + returned, 2);
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn completions_miss_no_task() {
    bounded(|| {
        let pool = asleep(sized(1, 1, 1));
        let tasks = unexplored(|| [0, 1].map(|id| pool.submit(move || id).unwrap()));
        let mut completions = Completions::from_iter(tasks);
        assert!(completions.by_ref().eq([(0, Ok(0)), (1, Ok(1))]));
        // Loom cannot see the `Arc` that orders the drop of the set, so the worker goes first.
        finish(pool);
    });
}

#[test]
fn a_future_gets_the_permit_of_a_task_that_finishes() {
    bounded(|| {
        let pool = sized(1, 1, 0).build().unwrap();
        Gate::holding(&pool).open();
        block_on(pool.execute_async(|| ())).unwrap();
        finish(pool);
    });
}

#[test]
fn a_dropped_future_holds_up_no_other_submitter() {
    for next_is_async in [false, true] {
        bounded(move || {
            let pool = sized(1, 1, 0).when_full(WhenFull::Wait).build().unwrap();
            let (gate, handle) = (Gate::holding(&pool), pool.handle());
            let next = {
                let mut first = pin!(pool.execute_async(|| ()));
                unexplored(|| {
                    assert!(
                        first.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
                    )
                });
                let next = spawn(move || match next_is_async {
                    true => block_on(handle.execute_async(|| ())).is_ok(),
                    false => handle.execute(|| ()).is_ok(),
                });
                unexplored(|| {
                    loom::thread::yield_now();
                    gate.open();
                });
                next
            };
            assert!(unexplored(|| next.join().unwrap()));
            finish(pool);
        });
    }
}

//! Nothing is stranded: promise 5. A task that is left in the queue shows as a deadlock.

use std::time::Duration;

use super::harness::{
    Gate, Log, Meeting, Probe, asleep, bounded, finish, sized, spawn, unexplored,
};
use crate::pool::{Builder, Idle, ThreadPool};
use crate::sync::thread::{time_out_from_now_on, yield_now};

/// The keep-alive runs out for the worker with this index, and for no other.
fn expiring(builder: Builder, index: usize) -> Builder {
    builder.keep_alive(Duration::from_secs(1)).on_thread_start(move |started| {
        if started == index {
            time_out_from_now_on();
        }
    })
}

#[test]
fn a_worker_that_is_falling_asleep_gets_the_task() {
    bounded(|| {
        let (pool, ran) = (sized(1, 1, 1).build().unwrap(), Gate::default());
        Gate::holding(&pool).open();
        pool.execute(ran.opener()).unwrap();
        ran.wait();
        finish(pool);
    });
}

#[test]
fn two_tasks_get_two_workers() {
    bounded(|| {
        let (pool, meeting) = (asleep(sized(2, 2, 0)), Meeting::default());
        meeting.tasks().into_iter().for_each(|task| pool.execute(task).unwrap());
        meeting.must_happen(pool);
    });
}

#[test]
fn two_tasks_get_two_workers_though_one_is_falling_asleep() {
    bounded(|| {
        let pool = asleep(sized(2, 2, 1));
        let (gate, meeting) = (Gate::holding(&pool), Meeting::default());
        gate.open();
        for task in meeting.tasks() {
            // A switch that the bound does not count. This race takes four.
            yield_now();
            pool.execute(task).unwrap();
        }
        meeting.must_happen(pool);
    });
}

#[test]
fn a_batch_gets_two_workers_whichever_thread_wakes_the_second() {
    bounded(|| {
        let (pool, meeting) = (asleep(sized(2, 2, 0)), Meeting::default());
        pool.execute_all(meeting.tasks()).unwrap();
        meeting.must_happen(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn two_submitters_wake_two_workers() {
    bounded(|| {
        let (pool, meeting) = (asleep(sized(2, 2, 0)), Meeting::default());
        let ([first, second], handle) = (meeting.tasks(), pool.handle());
        let other = spawn(move || handle.execute(first).unwrap());
        yield_now();
        pool.execute(second).unwrap();
        unexplored(|| other.join().unwrap());
        meeting.must_happen(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn the_last_worker_retires_only_if_no_task_counts_on_it() {
    for builder in [|| sized(0, 1, 1).keep_alive(Duration::ZERO), || expiring(sized(0, 1, 0), 0)] {
        bounded(move || {
            let (pool, ran) = (builder().build().unwrap(), Gate::default());
            let gate = Gate::default();
            let first = unexplored(|| pool.submit(gate.task()).unwrap());
            gate.open();
            first.join().unwrap();
            pool.execute(ran.opener()).unwrap();
            ran.wait();
            finish(pool);
        });
    }
}

#[test]
#[ignore = "one of the largest models"]
fn a_new_worker_does_not_overtake_a_task_of_the_one_that_retires() {
    bounded(|| {
        let (pool, log) =
            (sized(0, 1, 2).keep_alive(Duration::ZERO).build().unwrap(), Log::default());
        Gate::holding(&pool).open();
        (1..=2).for_each(|id| pool.execute(log.task(id)).unwrap());
        finish(pool);
        assert_eq!(log.events(), [1, 2]);
    });
}

#[test]
fn a_retiring_worker_does_not_leave_a_task_to_one_that_sleeps() {
    bounded(|| {
        let pool = expiring(sized(1, 2, 0), 1).build().unwrap();
        let [lasting, expiring] = [(); 2].map(|()| Gate::holding(&pool));
        unexplored(|| {
            lasting.open();
            while pool.stats().active > 1 {
                yield_now();
            }
        });
        expiring.open();
        let ran = Gate::default();
        // One yield takes the worker to its timed wait, and the other past the time-out.
        yield_now();
        yield_now();
        pool.execute(ran.opener()).unwrap();
        unexplored(|| ran.wait());
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_core_worker_starts_its_keep_alive_when_the_pool_outgrows_its_core() {
    bounded(|| {
        let retired = Gate::default();
        let stopped = retired.clone();
        let builder = expiring(sized(1, 2, 0), 0).on_thread_stop(move |_| stopped.open());
        let pool = builder.build().unwrap();
        let (gate, hold) = (Gate::holding(&pool), Gate::default());
        gate.open();
        pool.execute(hold.task()).unwrap();
        if pool.stats().largest_threads == 2 {
            retired.wait();
        }
        unexplored(|| {
            hold.open();
            drop(pool)
        });
    });
}

#[test]
fn a_polling_worker_finds_the_task_unaided() {
    bounded(|| {
        let builder = expiring(sized(1, 1, 0), 0).idle(Idle::Poll(Duration::from_millis(1)));
        let (pool, ran) = (asleep(builder), Gate::default());
        pool.execute(ran.opener()).unwrap();
        ran.wait();
        finish(pool);
    });
}

/// A task whose worker never gets past its destructor until `stuck` is opened.
fn expired(pool: &ThreadPool, stuck: &Gate, arrived: &Gate) {
    struct Stuck([Gate; 2]);

    impl Drop for Stuck {
        fn drop(&mut self) {
            self.0[0].open();
            self.0[1].wait();
        }
    }

    let capture = Stuck([arrived.clone(), stuck.clone()]);
    pool.task().expires_in(Duration::ZERO).execute(move || drop(capture)).unwrap();
}

fn expect_to_run(pool: ThreadPool, ran: &Gate, stuck: &Gate) {
    unexplored(|| {
        ran.wait();
        stuck.open();
        drop(pool);
    });
}

#[test]
fn a_worker_in_a_destructor_does_not_leave_a_task_to_one_that_sleeps() {
    bounded(|| {
        let (pool, [stuck, ran]) = (asleep(sized(2, 2, 0)), [(); 2].map(|()| Gate::default()));
        unexplored(|| expired(&pool, &stuck, &Gate::default()));
        yield_now();
        pool.execute(ran.opener()).unwrap();
        expect_to_run(pool, &ran, &stuck);
    });
}

#[test]
fn a_worker_in_its_start_hook_does_not_leave_a_task_to_one_that_sleeps() {
    for had_first_task in [false, true] {
        bounded(move || {
            let [stuck, ran] = [(); 2].map(|()| Gate::default());
            let hook = stuck.clone();
            let pool = asleep(sized(1, 1, 1).on_thread_start(move |index| {
                if index == 1 {
                    hook.wait();
                }
            }));
            unexplored(|| pool.resize(2).unwrap());
            if had_first_task {
                assert!(unexplored(|| pool.submit(|| ()).unwrap().cancel()));
            } else {
                pool.prestart_core_thread().unwrap();
            }
            pool.execute(ran.opener()).unwrap();
            expect_to_run(pool, &ran, &stuck);
        });
    }
}

#[test]
fn a_worker_does_not_retire_and_leave_a_task_to_one_in_a_destructor() {
    bounded(|| {
        let pool = expiring(sized(1, 2, 0), 1).build().unwrap();
        let [stuck, arrived, ran] = [(); 3].map(|()| Gate::default());
        let [lasting, expiring] = [(); 2].map(|()| Gate::holding(&pool));
        let permit = unexplored(|| {
            lasting.open();
            while pool.stats().active > 1 {
                yield_now();
            }
            expired(&pool, &stuck, &arrived);
            arrived.wait();
            pool.layer_api().reserve(Duration::ZERO).unwrap()
        });
        expiring.open();
        // One yield takes the worker to its timed wait, and the other past the time-out.
        yield_now();
        yield_now();
        unexplored(|| {
            permit.execute(ran.opener(), None).unwrap();
            // It need not go on trying to retire.
            pool.resize(2).unwrap();
        });
        expect_to_run(pool, &ran, &stuck);
    });
}

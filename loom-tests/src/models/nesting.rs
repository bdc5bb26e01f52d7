//! Tasks that wait for tasks, and for other pools: promise 10.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::harness::{
    Gate, Log, Probe, asleep, block_on, bounded, expect_all_permits_free, finish, sized, spawn,
    unexplored, with_preemptions,
};
use crate::pool::{PoolHandle, ThreadPool, WhenFull, should_stop};
use crate::task::{Task, TaskError, TaskHandle};

const HOUR: Duration = Duration::from_secs(3600);

/// Submits `task`, and returns once it has started. It goes on when the gate is opened.
fn started<T: Send + 'static>(
    pool: &PoolHandle,
    task: impl FnOnce() -> T + Send + 'static,
) -> (TaskHandle<T>, Gate) {
    unexplored(|| {
        let (gate, arrived) = (Gate::default(), Gate::default());
        let (arrive, wait) = (arrived.opener(), gate.task());
        let handle = pool.submit(move || {
            arrive();
            wait();
            task()
        });
        arrived.wait();
        (handle.unwrap(), gate)
    })
}

/// A task that a full pool's policy has kept, and its handle.
fn kept_by_a_policy(job: impl FnOnce() + Send + 'static) -> (Task, TaskHandle<()>) {
    unexplored(|| {
        let kept = Arc::new(Mutex::new(None));
        let keep = kept.clone();
        let policy = WhenFull::custom(move |task, _| {
            *keep.lock().unwrap() = Some(task);
            Ok(())
        });
        let pool = sized(1, 1, 0).when_full(policy).build().unwrap();
        let gate = Gate::holding(&pool);
        let handle = pool.submit(job).unwrap();
        gate.open();
        drop(pool);
        let task = kept.lock().unwrap().take();
        (task.unwrap(), handle)
    })
}

#[test]
fn a_worker_that_joins_a_task_learns_that_it_has_been_forwarded_to_its_pool() {
    bounded(|| {
        let probe = Probe::new();
        let ((task, handle), spare) = (kept_by_a_policy(probe.task()), asleep(sized(1, 1, 1)));
        let (parent, gate) = started(&spare, || handle.join());
        gate.open();
        spare.execute(task).unwrap();
        assert_eq!(unexplored(|| parent.join()), Ok(Ok(())));
        assert!(probe.ran());
        expect_all_permits_free(spare, 2);
    });
}

#[test]
fn a_cancel_races_the_forwarding_and_the_new_pools_shutdown() {
    bounded(|| {
        let probe = Probe::new();
        let ((task, handle), spare) = (kept_by_a_policy(probe.task()), asleep(sized(1, 1, 1)));
        let gate = Gate::holding(&spare);
        let canceller = spawn(move || handle.cancel());
        spare.execute(task).unwrap();
        let returned = spare.shutdown_now();
        assert!(canceller.join().unwrap());
        unexplored(|| {
            returned.into_iter().for_each(Task::run);
            assert_eq!(spare.stats().queued, 0);
            assert!(!spare.wait_idle_timeout(Duration::ZERO));
            gate.open();
            spare.wait_idle();
            drop(spare);
        });
        assert!(!probe.ran());
    });
}

#[test]
fn a_worker_that_waits_for_a_timer_is_told_that_shutdown_now_has_returned_it() {
    bounded(|| {
        let pool = asleep(sized(1, 1, 1));
        let timers = crate::schedule::Scheduler::new(pool.handle());
        let timer = unexplored(|| timers.schedule(HOUR, || ()).unwrap());
        let (parent, gate) = started(&pool, || timer.join());
        gate.open();
        let returned = timers.shutdown_now();
        assert_eq!(unexplored(|| parent.join()), Ok(Err(TaskError::Cancelled)));
        unexplored(|| drop((returned, timers, pool)));
    });
}

#[test]
fn a_stand_in_runs_the_task_that_the_only_worker_awaits() {
    with_preemptions(1, || {
        let (pool, probe) = (asleep(sized(1, 1, 1)), Probe::new());
        let (handle, child) = (pool.handle(), probe.task());
        let (parent, gate) = started(&pool, move || block_on(handle.submit(child).unwrap()));
        gate.open();
        assert_eq!(parent.join(), Ok(Ok(())));
        assert!(probe.ran());
        expect_all_permits_free(pool, 2);
    });
}

#[test]
fn an_inline_child_sees_its_parents_cancel_whenever_it_last_asked() {
    bounded(|| {
        let (pool, [arrived, asking, cancelled]) =
            (asleep(sized(1, 1, 1)), [(); 3].map(|()| Gate::default()));
        let (handle, arrive) = (pool.handle(), arrived.opener());
        let (ask, wait) = (asking.task(), cancelled.task());
        let child = move || {
            arrive();
            ask();
            should_stop();
            wait();
            assert!(should_stop());
        };
        let parent = unexplored(|| {
            let parent = pool.submit(move || handle.submit(child).unwrap().join()).unwrap();
            arrived.wait();
            parent
        });
        asking.open();
        assert!(parent.cancel());
        cancelled.open();
        finish(pool);
    });
}

/// Two full pools, whose workers each call `wait` with the other pool.
fn waiting_for_each_other(capacity: usize, waits: [fn(&PoolHandle); 2]) {
    let build = || asleep(sized(1, 1, capacity).when_full(WhenFull::Wait));
    let pools: [ThreadPool; 2] = [build(), build()];
    let done = [Gate::default(), Gate::default()];
    let tasks = [0, 1].map(|own| {
        let other = pools[1 - own].handle();
        let finish = done[own].opener();
        started(&pools[own], move || {
            waits[own](&other);
            finish();
        })
    });
    tasks.iter().for_each(|(_, gate)| gate.open());
    done.iter().for_each(Gate::wait);
    unexplored(|| {
        pools.iter().for_each(|pool| pool.wait_idle());
        drop(pools);
    });
}

fn submit_one(pool: &PoolHandle) {
    pool.execute(|| ()).unwrap();
}

#[test]
fn pools_that_wait_for_each_others_room_go_on() {
    let submit_async: fn(&PoolHandle) = |pool| block_on(pool.execute_async(|| ())).unwrap();
    for other in [submit_one, submit_async] {
        with_preemptions(1, move || waiting_for_each_other(0, [submit_one, other]));
    }
}

#[test]
fn a_worker_that_may_not_overcommit_any_more_passes_the_turn_on() {
    let submit_two: fn(&PoolHandle) = |pool| (0..2).for_each(|_| submit_one(pool));
    with_preemptions(1, move || waiting_for_each_other(0, [submit_two, submit_one]));
}

#[test]
fn a_wait_for_room_gives_way_to_a_join_that_closes_the_cycle() {
    let fill: fn(&PoolHandle) = |pool| (0..2).for_each(|_| submit_one(pool));
    let fill_async: fn(&PoolHandle) =
        |pool| (0..2).for_each(|_| block_on(pool.execute_async(|| ())).unwrap());
    let join: fn(&PoolHandle) = |pool| pool.submit(|| ()).unwrap().join().unwrap();
    for waits in [[fill, join], [join, fill], [fill_async, join], [join, fill_async]] {
        with_preemptions(1, move || waiting_for_each_other(1, waits));
    }
}

#[test]
fn a_submit_from_another_pools_hook_starts_no_worker_past_max() {
    bounded(|| {
        let (pool, log) = (sized(1, 1, 2).build().unwrap(), Log::default());
        let (handle, note) = (pool.handle(), log.clone());
        let hook = move || handle.execute(note.task(0)).unwrap();
        let other = sized(1, 1, 0).on_terminated(hook).build().unwrap();
        let closer = spawn(move || other.shutdown());
        pool.execute(log.task(1)).unwrap();
        unexplored(|| {
            closer.join().unwrap();
            pool.wait_idle();
            assert_eq!((pool.stats().largest_threads, log.sorted()), (1, vec![0, 1]));
            drop(pool);
        });
    });
}

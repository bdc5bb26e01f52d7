//! Join, cancel and drop, against a run: promises 1, 8 and 10.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::harness::{
    Gate, Log, Probe, asleep, block_on, bounded, exhaustively, expect_all_permits_free, finish,
    sized, spawn, unexplored, with_preemptions,
};
use crate::pool::{Builder, ThreadPool, WhenFull};
use crate::sync::thread::time_out_from_now_on;
use crate::task::{Task, TaskError, TaskHandle};

/// A task outside any queue, and its handle: the two ends of a cell and nothing else.
fn loose<T: Send + 'static>(
    panics: &Log,
    job: impl FnOnce() -> T + Send + 'static,
) -> (Task, TaskHandle<T>) {
    unexplored(|| {
        let panics = panics.clone();
        let pool = sized(1, 1, 1).on_panic(move |_| panics.push(0)).build().unwrap();
        let gate = Gate::default();
        pool.execute(gate.task()).unwrap();
        let handle = pool.submit(job).unwrap();
        let task = pool.shutdown_now().pop().unwrap();
        gate.open();
        (task, handle)
    })
}

#[test]
fn a_join_gets_the_result_and_the_tasks_writes() {
    exhaustively(|| {
        let probe = Probe::new();
        let (task, handle) = loose(&Log::default(), probe.task());
        spawn(|| task.run());
        assert!(handle.join().is_ok() && probe.ran());
    });
}

#[test]
#[ignore = "one of the largest models"]
fn an_await_gets_the_result_after_a_timed_join_gave_up() {
    with_preemptions(5, || {
        let (task, mut handle) = loose(&Log::default(), || 7);
        spawn(|| task.run());
        time_out_from_now_on();
        let early = handle.join_timeout(Duration::from_secs(1));
        assert_eq!(early.unwrap_or_else(|| block_on(handle)), Ok(7));
    });
}

#[test]
fn a_result_whose_handle_is_dropped_is_dropped_once() {
    exhaustively(|| {
        let probe = Probe::new();
        let result = probe.capture();
        let (task, handle) = loose(&Log::default(), || result);
        let runner = spawn(|| task.run());
        drop(handle);
        runner.join().unwrap();
        assert!(!probe.ran());
    });
}

#[test]
fn a_panic_whose_handle_is_cancelled_or_dropped_is_reported_once() {
    for cancel in [false, true] {
        exhaustively(move || {
            let (panics, started) = (Log::default(), Log::default());
            let start = started.task(0);
            let (task, handle) = loose(&panics, || -> () {
                start();
                resume_unwind(Box::new(()))
            });
            let runner = spawn(|| task.run());
            drop((cancel && handle.cancel(), handle));
            runner.join().unwrap();
            assert_eq!(panics.events(), started.events());
        });
    }
}

#[test]
fn a_task_that_is_dropped_and_cancelled_at_once_has_one_outcome() {
    exhaustively(|| {
        let probe = Probe::new();
        let (task, handle) = loose(&Log::default(), probe.task());
        let dropper = spawn(|| drop(task));
        let expected = if handle.cancel() { TaskError::Cancelled } else { TaskError::Discarded };
        assert_eq!(handle.join(), Err(expected));
        assert!(!probe.ran());
        dropper.join().unwrap();
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_cancel_races_the_worker_and_the_permit_comes_back_once() {
    for capacity in [0, 1] {
        bounded(move || {
            let (pool, probe) = (asleep(sized(1, 1, capacity)), Probe::new());
            let task = pool.submit(probe.task()).unwrap();
            let cancelled = task.cancel();
            assert_eq!(task.join(), if cancelled { Err(TaskError::Cancelled) } else { Ok(()) });
            pool.wait_idle();
            assert!(probe.ran() || cancelled);
            let stats = unexplored(|| pool.stats());
            assert_eq!((stats.cancelled, stats.completed), (cancelled.into(), (!cancelled).into()));
            expect_all_permits_free(pool, 1 + capacity);
        });
    }
}

#[test]
fn a_cancel_races_shutdown_now() {
    bounded(|| {
        let pool = sized(1, 1, 1).build().unwrap();
        let (gate, probe) = (Gate::holding(&pool), Probe::new());
        let task = unexplored(|| pool.submit(probe.task()).unwrap());
        let canceller = spawn(move || (task.cancel(), task.join()));
        let returned = pool.shutdown_now();
        assert_eq!(canceller.join().unwrap(), (true, Err(TaskError::Cancelled)));
        unexplored(|| {
            returned.into_iter().for_each(Task::run);
            gate.open();
            pool.wait_idle();
            drop(pool);
        });
        assert!(!probe.ran());
    });
}

#[test]
fn two_cancels_leave_no_tombstone_to_hold_a_permit() {
    bounded(|| {
        let pool = sized(1, 1, 2).build().unwrap();
        let gate = Gate::holding(&pool);
        let [first, second] = unexplored(|| [(); 2].map(|()| pool.submit(|| ()).unwrap()));
        let other = spawn(move || first.cancel());
        assert!(second.cancel() && other.join().unwrap());
        unexplored(|| {
            for _ in 0..3 {
                assert!(
                    [(); 2].map(|()| pool.submit(|| ()).unwrap()).iter().all(TaskHandle::cancel)
                );
            }
            gate.open();
        });
        expect_all_permits_free(pool, 3);
    });
}

/// A pool whose first worker, once the gate opens, joins a task that is queued behind `waiting`.
fn about_to_compact(
    builder: Builder,
    waiting: impl FnOnce() + Send + 'static,
    then: Gate,
) -> (ThreadPool, Gate, Option<Gate>) {
    unexplored(|| {
        let pool = builder.build().unwrap();
        let (gate, handle, child) =
            (Gate::default(), pool.handle(), Arc::new(Mutex::new(None::<TaskHandle<()>>)));
        let (wait, to_join) = (gate.task(), child.clone());
        pool.execute(move || {
            wait();
            let child = to_join.lock().unwrap().take();
            let _ = child.unwrap().join();
            then.wait();
        })
        .unwrap();
        let other_worker =
            (pool.prestart_core_threads().unwrap() > 0).then(|| Gate::holding(&pool));
        handle.execute(waiting).unwrap();
        *child.lock().unwrap() = Some(handle.submit(|| ()).unwrap());
        (pool, gate, other_worker)
    })
}

#[test]
#[ignore = "one of the largest models"]
fn a_compaction_hides_no_task_from_another_worker() {
    for shut_down in [false, true] {
        bounded(move || {
            let (ran, hold) = (Gate::default(), Gate::default());
            let (pool, joiner, other) =
                about_to_compact(sized(2, 2, 2), ran.opener(), hold.clone());
            joiner.open();
            other.unwrap().open();
            if shut_down {
                pool.shutdown();
            }
            ran.wait();
            unexplored(|| {
                hold.open();
                drop(pool)
            });
        });
    }
}

#[test]
fn a_compaction_hides_no_task_from_shutdown_now() {
    bounded(|| {
        let (probe, hold) = (Probe::new(), Gate::default());
        let (pool, joiner, _) = about_to_compact(sized(1, 1, 2), probe.task(), hold.clone());
        joiner.open();
        pool.shutdown_now().into_iter().for_each(Task::run);
        assert!(probe.ran());
        unexplored(|| {
            hold.open();
            drop(pool)
        });
    });
}

#[test]
#[ignore = "one of the largest models"]
fn an_inline_join_races_another_worker() {
    bounded(|| {
        let (pool, probe) = (asleep(sized(2, 2, 1).when_full(WhenFull::Wait)), Probe::new());
        let (handle, child, gate) = (pool.handle(), probe.task(), Gate::default());
        let (arrived, wait) = (Gate::default(), gate.task());
        let (arrive, done) = (arrived.opener(), Gate::default());
        let finish = done.opener();
        let parent = move || {
            arrive();
            wait();
            assert!(handle.submit(child).unwrap().join().is_ok() && probe.ran());
            finish();
        };
        unexplored(|| {
            pool.execute(parent).unwrap();
            arrived.wait()
        });
        gate.open();
        done.wait();
        expect_all_permits_free(pool, 3);
    });
}

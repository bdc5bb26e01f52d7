//! Join, await and cancel.

use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use ctlpool::{PoolHandle, RejectReason, TaskError, ThreadPool, WhenFull, should_stop};

use crate::support::{Gate, Ledger, Log, OnDrop, TIMEOUT, eventually, held_worker, sized};

#[test]
fn a_timed_join_leaves_the_task_alone() {
    let (pool, gate) = held_worker(1, WhenFull::Reject);
    let mut task = pool.submit(|| 7).unwrap();
    assert_eq!(task.join_timeout(Duration::ZERO), None);
    assert_eq!(task.join_timeout(Duration::from_millis(5)), None);
    assert!(!task.is_finished());
    gate.open();
    assert_eq!(task.join_timeout(Duration::MAX), Some(Ok(7)));
    assert!(task.is_finished() && !task.cancel());
}

#[test]
fn a_handle_can_be_awaited_on_tokio_and_on_a_plain_executor() {
    let pool = ThreadPool::fixed(2).unwrap();
    let sum = || async {
        let mut sum = 0;
        for term in 1..=1000 {
            sum += pool.submit(move || term).unwrap().await.unwrap();
        }
        sum
    };
    assert_eq!(pollster::block_on(sum()), 500_500);
    assert_eq!(
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(sum()),
        500_500
    );
}

struct Alarm(mpsc::Sender<()>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.send(()).unwrap();
    }
}

#[test]
fn only_the_latest_waker_is_kept_and_a_cancel_wakes_it() {
    let (pool, _gate) = held_worker(1, WhenFull::Reject);
    let mut task = pool.submit(|| ()).unwrap();
    let [old, new] = [(); 2].map(|()| {
        let (sender, receiver) = mpsc::channel();
        let waker = Waker::from(Arc::new(Alarm(sender)));
        assert!(std::pin::Pin::new(&mut task).poll(&mut Context::from_waker(&waker)).is_pending());
        receiver
    });
    task.cancel();
    assert_eq!((old.try_recv(), new.try_recv()), (Err(mpsc::TryRecvError::Disconnected), Ok(())));
}

#[test]
fn cancel_drops_a_queued_task_at_once_and_frees_its_permit() {
    let ((pool, gate), ledger) = (held_worker(4, WhenFull::Reject), Ledger::new());
    for round in 0..10_000 {
        let mut tasks = [(); 4].map(|()| pool.submit(ledger.task()).unwrap());
        tasks.rotate_left(round % 4);
        for (done, task) in tasks.into_iter().enumerate() {
            assert!(task.cancel() && !task.cancel());
            assert_eq!((ledger.alive(), pool.stats().queued), (3 - done, 3 - done));
            assert_eq!(task.join(), Err(TaskError::Cancelled));
        }
    }
    gate.open();
    pool.wait_idle();
    ledger.assert_settled(0);
    assert_eq!((pool.stats().cancelled, pool.stats().completed), (40_000, 1));
}

#[test]
fn a_running_task_sees_its_cancel_and_its_result_is_dropped() {
    let (pool, gate, ledger) = (ThreadPool::single().unwrap(), Gate::new(), Ledger::new());
    let (wait, result, seen) = (gate.task(), ledger.capture(), Log::new());
    let note = seen.hook();
    let task = pool.submit(move || {
        note(should_stop());
        wait();
        note(should_stop());
        result
    });
    let task = task.unwrap();
    gate.await_arrivals(1);
    assert!(task.cancel());
    assert!(matches!(task.join(), Err(TaskError::Cancelled)));
    gate.open();
    assert_eq!(pool.submit(should_stop).unwrap().join(), Ok(false));
    assert_eq!((seen.take(), ledger.alive(), should_stop()), (vec![false, true], 0, false));
    assert_eq!((pool.stats().cancelled, pool.stats().completed), (1, 1));
}

#[test]
fn an_unwanted_result_is_dropped_before_the_permit_is_given_back() {
    let (pool, start, dropping) = (sized(1, 1, 0).build().unwrap(), Gate::new(), Gate::new());
    let (wait, result) = (start.task(), OnDrop(dropping.task()));
    drop(pool.submit(move || {
        wait();
        result
    }));
    start.open();
    dropping.await_arrivals(1);
    assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Full);
}

#[test]
fn a_worker_runs_the_task_that_it_joins_and_no_other() {
    let (pool, log, lock) = (ThreadPool::single().unwrap(), Log::new(), Arc::new(Mutex::new(())));
    let (handle, x, c, note) = (pool.handle(), log.task("X"), log.task("C"), log.hook());
    let parent = move || {
        let _held = lock.lock().unwrap();
        let lock = lock.clone();
        handle.execute(move || lock.lock().map(|_| x()).unwrap()).unwrap();
        handle.submit(c).unwrap().join().unwrap();
        note("joined");
    };
    pool.execute(parent).unwrap();
    pool.wait_idle();
    assert_eq!((log.take(), pool.stats().completed), (vec!["C", "joined", "X"], 3));
}

#[test]
fn timed_joins_and_awaits_finish_on_the_only_worker_too() {
    let pool = ThreadPool::single().unwrap();
    let handle = pool.handle();
    let parent = pool.submit(move || {
        let mut child = handle.submit(|| 1).unwrap();
        assert_eq!(child.join_timeout(Duration::ZERO), None);
        (child.join_timeout(TIMEOUT), pollster::block_on(handle.submit(|| 2).unwrap()))
    });
    assert_eq!(parent.unwrap().join(), Ok((Some(Ok(1)), Ok(2))));
}

#[test]
fn a_worker_does_not_run_the_tasks_of_another_pool() {
    let [(other, gate), (pool, free)] = [(); 2].map(|()| held_worker(1, WhenFull::Reject));
    free.open();
    let mut foreign = other.submit(|| ()).unwrap();
    let joiner = pool.submit(move || foreign.join_timeout(Duration::from_millis(5))).unwrap();
    assert_eq!(joiner.join(), Ok(None));
    gate.open();
}

#[test]
fn recursive_joins_finish_on_small_pools() {
    fn fib(pool: &PoolHandle, n: u64) -> u64 {
        let child = |n| {
            let handle = pool.clone();
            pool.submit(move || fib(&handle, n)).unwrap()
        };
        if n < 2 {
            n
        } else {
            [child(n - 1), child(n - 2)].map(|task| task.join().unwrap()).iter().sum()
        }
    }
    for (threads, capacity) in [(1, 0), (1, 2), (2, 1), (4, 8192)] {
        let pool = sized(threads, threads, capacity).when_full(WhenFull::Wait).build().unwrap();
        assert_eq!(fib(&pool, 18), 2584);
        pool.wait_idle();
        assert_eq!((pool.stats().completed, pool.stats().queued), (8360, 0));
    }
}

#[test]
fn joins_behind_a_waiting_task_leave_room_and_keep_the_order() {
    let (pool, log) = (sized(1, 1, 4).build().unwrap(), Log::new());
    let (handle, inner_log) = (pool.handle(), log.clone());
    let parent = move || {
        for id in 0..3 {
            handle.execute(inner_log.task(id)).unwrap();
            (0..1000).for_each(|_| handle.submit(|| ()).unwrap().join().unwrap());
        }
        handle.stats().queued
    };
    assert_eq!(pool.submit(parent).unwrap().join(), Ok(3));
    pool.wait_idle();
    assert_eq!(log.take(), [0, 1, 2]);
}

#[test]
fn a_destructor_may_wait_for_the_permit_of_its_cancelled_task() {
    let (pool, _gate) = held_worker(1, WhenFull::Wait);
    let handle = pool.handle();
    let capture = OnDrop(move || handle.execute(|| ()).unwrap());
    assert!(pool.submit(move || drop(capture)).unwrap().cancel());
    assert_eq!(pool.stats().queued, 1);
}

#[test]
fn tasks_that_park_and_unpark_do_not_confuse_a_worker() {
    let pool = sized(1, 1, 1).idle(ctlpool::Idle::Park).build().unwrap();
    for _ in 0..1000 {
        pool.submit(|| thread::current().unpark()).unwrap().join().unwrap();
        pool.submit(|| thread::park_timeout(Duration::ZERO)).unwrap().join().unwrap();
    }
    eventually("all have run", || pool.stats().completed == 2000);
}

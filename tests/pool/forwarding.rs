//! A task that moves to another pool belongs to that pool, for a join and a cancel too.

use std::sync::mpsc;

use ctlpool::{PoolHandle, Rejected, Task, TaskError, TaskHandle, ThreadPool, WhenFull};

use crate::common::{BRIEFLY, Wait, assert_room, on_worker, outcome, start, this_thread};
use crate::support::{Gate, Ledger, TIMEOUT, eventually, held_worker, sized};

/// A full pool whose policy passes each task to `forward`.
fn forwarding(forward: impl Fn(Task) + Send + Sync + 'static) -> (ThreadPool, Gate) {
    let policy = WhenFull::custom(move |task, _| {
        forward(task);
        Ok(())
    });
    held_worker(0, policy)
}

#[derive(Clone, Copy, Debug)]
enum Route {
    Execute,
    Submit,
    Batch,
    Async,
    /// By way of a second full pool.
    Twice,
}

const ROUTES: [Route; 5] =
    [Route::Execute, Route::Submit, Route::Batch, Route::Async, Route::Twice];

impl Route {
    fn forward(self, task: Task, to: &PoolHandle) {
        match self {
            Self::Execute => to.try_execute(task).map_err(Rejected::into_error).unwrap(),
            Self::Submit => drop(to.submit(task).unwrap()),
            Self::Batch => assert!(to.execute_all([task]).is_ok()),
            Self::Async => pollster::block_on(to.execute_async(task)).unwrap(),
            Self::Twice => {
                let to = to.clone();
                let (between, _gate) = forwarding(move |task| Self::Execute.forward(task, &to));
                between.execute(task).unwrap();
            }
        }
    }

    fn to(self, pool: &PoolHandle) -> (ThreadPool, Gate) {
        let pool = pool.clone();
        forwarding(move |task| self.forward(task, &pool))
    }
}

#[test]
fn the_only_worker_of_the_new_pool_gets_the_result_of_a_forwarded_task() {
    for route in ROUTES {
        let spare = sized(1, 1, 2).build().unwrap();
        let (first, _gate) = route.to(&spare);
        for wait in Wait::all() {
            let first = first.handle();
            let child =
                move |_: &_| wait.on(first.submit(this_thread).unwrap()) == Ok(this_thread());
            let is_inline = matches!(wait, Wait::Join | Wait::Next);
            assert_eq!(on_worker(&spare, child), is_inline, "{route:?}, {wait:?}");
            assert!(spare.wait_idle_timeout(TIMEOUT));
            assert_room(&spare, 3);
        }
    }
}

#[test]
fn a_worker_that_is_already_waiting_notices_the_task_arrive_in_its_pool() {
    for route in [Route::Execute, Route::Submit] {
        for wait in Wait::all() {
            let (spare, (keep, kept)) = (ThreadPool::single().unwrap(), mpsc::channel());
            let (first, _gate) = forwarding(move |task| keep.send(task).unwrap());
            let child = first.submit(|| 7).unwrap();
            let mut parent = start(&spare, move |_| wait.on(child));
            assert_eq!(parent.join_timeout(BRIEFLY), None);
            route.forward(kept.recv().unwrap(), &spare);
            assert_eq!(outcome(parent), Ok(Ok(7)), "{route:?}, {wait:?}");
        }
    }
}

#[test]
fn a_forward_that_races_a_join_loses_no_task() {
    let (spare, (keep, kept)) = (sized(1, 1, 2).build().unwrap(), mpsc::channel());
    let (first, _gate) = forwarding(move |task| keep.send(task).unwrap());
    for id in 0..1000 {
        let child = first.submit(move || id).unwrap();
        let parent = start(&spare, |_| child.join());
        Route::Execute.forward(kept.recv().unwrap(), &spare);
        assert_eq!(outcome(parent), Ok(Ok(id)));
    }
    assert!(spare.wait_idle_timeout(TIMEOUT));
    assert_room(&spare, 3);
}

#[test]
fn a_worker_of_the_old_pool_does_not_run_a_forwarded_task() {
    let (spare, gate) = held_worker(1, WhenFull::Reject);
    let (first, free) = Route::Execute.to(&spare);
    free.open();
    assert!(first.wait_idle_timeout(TIMEOUT));
    let mut parent = start(&first, |pool| pool.submit(this_thread).unwrap().join());
    eventually("the child has moved", || spare.stats().queued == 1);
    assert_eq!(parent.join_timeout(BRIEFLY), None);
    gate.open();
    assert_eq!(outcome(parent), Ok(Ok(on_worker(&spare, |_| this_thread()))));
}

#[test]
fn a_cancel_drops_a_forwarded_task_at_once_and_frees_its_room_in_the_new_pool() {
    for route in ROUTES {
        let ((spare, gate), ledger) = (held_worker(1, WhenFull::Reject), Ledger::new());
        let (first, _gate) = route.to(&spare);
        let task = first.submit(ledger.task()).unwrap();
        assert!(task.cancel());
        ledger.assert_settled(0);
        assert_eq!(outcome(task), Err(TaskError::Cancelled));
        assert_eq!((first.stats().cancelled, spare.stats().cancelled), (0, 1), "{route:?}");
        // `submit` has made a task of its own around the cancelled one, and that one is still live.
        if !matches!(route, Route::Submit) {
            assert!(spare.try_execute(|| ()).is_ok(), "{route:?}");
        }
        gate.open();
        assert!(spare.wait_idle_timeout(TIMEOUT));
        assert_room(&spare, 2);
    }
}

#[test]
fn a_task_that_shutdown_now_hands_from_pool_to_pool_belongs_to_the_last() {
    let pools = [(); 3].map(|()| sized(1, 1, 2).build().unwrap());
    let _gates = pools.each_ref().map(|pool| Gate::holding(pool, 1));
    let [joined, cancelled]: [TaskHandle<_>; 2] =
        [(); 2].map(|()| pools[0].submit(this_thread).unwrap());
    let last = sized(1, 1, 2).build().unwrap();
    for pair in pools.windows(2) {
        pair[0].shutdown_now().into_iter().for_each(|task| pair[1].execute(task).unwrap());
    }
    let tasks = pools[2].shutdown_now();
    on_worker(&last, move |pool| {
        tasks.into_iter().for_each(|task| pool.execute(task).unwrap());
        assert!(cancelled.cancel());
        assert_eq!(joined.join(), Ok(this_thread()));
        assert_eq!((pool.stats().queued, pool.stats().cancelled), (0, 1));
    });
    assert_room(&last, 3);
}

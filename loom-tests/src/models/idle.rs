//! Waiting for an idle pool.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use super::harness::{Gate, Probe, asleep, block_on, bounded, finish, sized, spawn, unexplored};
use crate::pool::PoolHandle;

#[test]
fn a_waiter_returns_though_the_pool_is_busy_again_before_it_looks() {
    for learns_by_join in [false, true] {
        bounded(move || {
            let (pool, [first, second]) =
                (asleep(sized(1, 1, 1)), [(); 2].map(|()| Gate::default()));
            let (task, idle) = unexplored(|| (pool.submit(first.task()).unwrap(), pool.idle()));
            first.open();
            if learns_by_join {
                task.join().unwrap()
            } else {
                pool.wait_idle()
            }
            unexplored(|| {
                pool.execute(second.task()).unwrap();
                block_on(idle);
                second.open();
            });
            finish(pool);
        });
    }
}

#[test]
fn an_idle_moment_does_not_count_for_a_waiter_that_came_after_it() {
    bounded(|| {
        let (pool, probe) = (asleep(sized(1, 1, 1)), Probe::new());
        let handle = pool.handle();
        let earlier = spawn(move || drop(handle.idle()));
        pool.execute(probe.task()).unwrap();
        pool.wait_idle();
        assert!(probe.ran());
        unexplored(|| earlier.join().unwrap());
        finish(pool);
    });
}

#[test]
fn wait_idle_covers_the_children_of_tasks_and_their_results() {
    bounded(|| {
        let (pool, probe) = (asleep(sized(1, 1, 1)), Probe::new());
        let (handle, child) = (pool.handle(), probe.task());
        let parent = pool.submit(move || handle.submit(child).unwrap()).unwrap();
        pool.wait_idle();
        assert!(parent.is_finished() && parent.join().unwrap().is_finished() && probe.ran());
        finish(pool);
    });
}

#[test]
fn wait_idle_ends_when_a_failed_submit_gives_back_the_last_permit() {
    bounded(|| {
        let pool = sized(1, 1, 0).thread_factory(|_| Ok(())).build().unwrap();
        let handle = pool.handle();
        let submitter = spawn(move || handle.execute(|| ()).is_err());
        pool.wait_idle();
        assert!(submitter.join().unwrap());
        finish(pool);
    });
}

#[test]
fn a_waiter_returns_though_the_worker_goes_straight_on_to_another_task() {
    /// A handle's waker runs on the worker, after it has given back the permit.
    struct SubmitOnWake(PoolHandle, Gate);

    impl Wake for SubmitOnWake {
        fn wake(self: Arc<Self>) {
            self.0.execute(self.1.task()).unwrap();
        }
    }

    bounded(|| {
        let (pool, [first, second]) = (asleep(sized(1, 1, 1)), [(); 2].map(|()| Gate::default()));
        let waker = Waker::from(Arc::new(SubmitOnWake(pool.handle(), second.clone())));
        let (_task, idle) = unexplored(|| {
            let mut task = pool.submit(first.task()).unwrap();
            assert!(Pin::new(&mut task).poll(&mut Context::from_waker(&waker)).is_pending());
            (task, pool.idle())
        });
        first.open();
        block_on(idle);
        second.open();
        finish(pool);
    });
}

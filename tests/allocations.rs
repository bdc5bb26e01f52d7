//! What each call allocates, and how much memory a pool holds.

#[path = "support/counting.rs"]
mod counting;
mod support;

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use counting::Account;
use ctlpool::{Builder, Idle, PoolHandle, Queue, ThreadPool, WhenFull, is_stored_inline};
use support::{Gate, held_worker, sized};

/// Opens an account for the calling thread, so that tests can run side by side.
macro_rules! open_account {
    () => {{
        static OPENED: Account = Account::new();
        OPENED.join()
    }};
}

impl Account {
    /// Builds a pool whose workers join this account.
    fn pool(&'static self, builder: Builder) -> ThreadPool {
        builder.on_thread_start(|_| _ = self.join()).build().unwrap()
    }

    fn allocations_in(&self, work: impl FnOnce()) -> usize {
        let before = self.allocations.load(Relaxed);
        work();
        self.allocations.load(Relaxed) - before
    }

    fn bytes_kept_by<R>(&self, work: impl FnOnce() -> R) -> (isize, R) {
        let before = self.bytes.load(Relaxed);
        let result = work();
        (self.bytes.load(Relaxed) - before, result)
    }
}

fn task_holding<T: Send + 'static>(capture: T) -> impl FnOnce() + Send + 'static {
    move || drop(black_box(capture))
}

#[test]
fn execute_allocates_only_for_large_or_over_aligned_closures_and_submit_once() {
    #[derive(Clone, Copy)]
    #[repr(align(32))]
    struct OverAligned(#[allow(dead_code)] u8);

    fn check<T: Copy + Send + 'static>(
        account: &Account,
        pool: &ThreadPool,
        capture: T,
        boxes: usize,
    ) {
        assert_eq!(is_stored_inline(&task_holding(capture)), boxes == 0);
        let executes = || {
            (0..20_000).for_each(|_| pool.execute(task_holding(capture)).unwrap());
            pool.wait_idle();
        };
        assert_eq!(account.allocations_in(executes), 20_000 * boxes);
        let submits =
            || (0..1000).for_each(|_| pool.submit(task_holding(capture)).unwrap().join().unwrap());
        assert_eq!(account.allocations_in(submits), 1000);
    }
    let account = open_account!();
    let pool = account.pool(Builder::fixed(2).prestart(true));
    check(account, &pool, (), 0);
    check(account, &pool, [1u8; 48], 0);
    check(account, &pool, [1u128; 3], 0);
    check(account, &pool, [1u8; 49], 1);
    check(account, &pool, OverAligned(1), 1);
}

#[test]
fn the_boxes_of_large_closures_are_freed_by_submitters_or_with_the_pool() {
    const TASKS: isize = 4000;
    let (submitter, workers) = (open_account!(), open_account!());
    let total = || submitter.bytes.load(Relaxed) + workers.bytes.load(Relaxed);
    let before = total();
    submitter.join();
    let pool = workers.pool(Builder::single().prestart(true));
    let capture = Arc::new(());
    let burst = || {
        let gate = Gate::holding(&pool, 1);
        (0..TASKS).for_each(|_| pool.execute(task_holding((capture.clone(), [0u8; 192]))).unwrap());
        drop(gate);
        pool.wait_idle();
    };
    burst();
    assert_eq!(Arc::strong_count(&capture), 1);
    let (kept, ()) = submitter.bytes_kept_by(|| (0..20).for_each(|_| burst()));
    assert!(kept < TASKS * 200, "{kept} bytes");
    drop(pool);
    assert!(total() - before < 4 << 10, "{} bytes", total() - before);
}

#[test]
fn boxes_do_not_pile_up_in_pools_that_one_thread_serves_in_turn() {
    let account = open_account!();
    let pools = [(); 2].map(|()| account.pool(Builder::single().prestart(true)));
    let (bytes, ()) = account.bytes_kept_by(|| {
        for pool in pools.iter().cycle().take(4000) {
            pool.execute(task_holding([0u8; 1000])).unwrap();
            pool.wait_idle();
        }
    });
    assert!(bytes < 100 * 1000, "{bytes} bytes");
}

#[test]
fn a_ring_that_has_its_size_allocates_no_more() {
    let account = open_account!();
    let pool = account.pool(sized(1, 1, 5000));
    let burst = || {
        let gate = Gate::holding(&pool, 1);
        let allocations =
            account.allocations_in(|| (0..5000).for_each(|_| pool.execute(|| ()).unwrap()));
        drop(gate);
        pool.wait_idle();
        allocations
    };
    assert!(burst() + burst() > 0);
    assert_eq!((0..10).map(|_| burst()).sum::<usize>(), 0);
}

#[test]
fn a_prestarted_pool_allocates_nothing_from_the_first_call_refusals_included() {
    let account = open_account!();
    for idle in [Idle::Spin, Idle::Poll(Duration::from_micros(100))] {
        let (pool, gate) = (account.pool(sized(2, 2, 1000).idle(idle).prestart(true)), Gate::new());
        let fill = || {
            assert_eq!((0..2000).filter(|_| pool.try_execute(gate.task()).is_ok()).count(), 1002);
            assert!(pool.try_execute(task_holding([0u8; 200])).is_err());
            assert!(pool.try_submit(|| ()).is_err());
        };
        assert_eq!(account.allocations_in(fill), 0);
    }
}

#[test]
fn a_huge_pool_is_not_allocated_up_front() {
    let account = open_account!();
    for queue in [Queue::bounded(usize::MAX), Queue::unbounded()] {
        let (bytes, _pool) =
            account.bytes_kept_by(|| account.pool(Builder::fixed(16_383).queue(queue)));
        assert!(bytes < 64 << 10, "{bytes} bytes");
    }
}

#[test]
fn memory_follows_the_peak_backlog_and_goes_with_the_pool() {
    let account = open_account!();
    let (leaked, ()) = account.bytes_kept_by(|| {
        for backlog in [10_000, 100_000, 1_000_000] {
            let (pool, _gate) = held_worker(usize::MAX, WhenFull::Reject);
            let (bytes, ()) =
                account.bytes_kept_by(|| (0..backlog).for_each(|_| pool.execute(|| ()).unwrap()));
            assert!(bytes < 3 * 64 * backlog, "{bytes} bytes for {backlog} tasks");
        }
    });
    assert!(leaked < 16 << 10, "{leaked} bytes");
}

#[test]
fn a_recursion_of_joins_needs_memory_only_for_its_depth() {
    fn fib(pool: &PoolHandle, n: u64) -> u64 {
        let handle = pool.clone();
        let first = (n >= 2).then(|| pool.submit(move || fib(&handle, n - 1)).unwrap());
        first.map_or(n, |first| fib(pool, n - 2) + first.join().unwrap())
    }
    let account = open_account!();
    for threads in [1, 2, 4] {
        let pool = account.pool(Builder::new().core_threads(threads));
        let handle = pool.handle();
        // Segments are kept, so their size shows the most entries that there ever were.
        let (bytes, result) =
            account.bytes_kept_by(|| pool.submit(move || fib(&handle, 27)).unwrap().join());
        assert_eq!(result, Ok(196_418));
        assert!(bytes < 2 << 20, "{bytes} bytes");
    }
}

#[test]
fn priorities_and_expiry_allocate_nothing() {
    let account = open_account!();
    let builder = Builder::fixed(2).queue(Queue::priority(4, 1000)).expires_in(Duration::MAX);
    let pool = account.pool(builder.prestart(true));
    let execute =
        |id: u32| pool.task().priority(id as u8 % 4).execute(task_holding([id; 10])).unwrap();
    assert_eq!(account.allocations_in(|| (0..20_000).for_each(execute)), 0);
}

#[test]
#[cfg(feature = "metrics")]
fn metrics_leave_24_bytes_inline_whether_or_not_the_build_has_tracing() {
    let account = open_account!();
    let pool = account.pool(Builder::fixed(2).metrics(true).prestart(true));
    let execute = |id: u64| pool.execute(task_holding([id; 3])).unwrap();
    assert_eq!(account.allocations_in(|| (0..20_000).for_each(execute)), 0);
}

#[test]
fn cancelled_timers_free_their_captures_and_keep_memory_flat() {
    let account = open_account!();
    let timers = ctlpool::Scheduler::with_threads(1).unwrap();
    let schedule =
        || timers.schedule(Duration::from_secs(3600), task_holding([0u8; 4096])).unwrap();
    schedule().cancel();
    let (bytes, ()) =
        account.bytes_kept_by(|| (0..100_000).for_each(|_| assert!(schedule().cancel())));
    assert_eq!(bytes, 0);

    let cancel_together =
        || (0..10_000).map(|_| schedule()).collect::<Vec<_>>().iter().all(|task| task.cancel());
    assert!(cancel_together());
    assert_eq!((account.bytes_kept_by(cancel_together), timers.pending()), ((0, true), 0));
}

#[test]
fn the_alarm_of_an_awaited_handle_goes_when_that_resolves_or_is_dropped() {
    let (pool, _gate) = held_worker(4, WhenFull::Reject);
    let account = open_account!();
    let await_and_cancel = |round: usize| {
        let mut task = pool.task().expires_in(Duration::from_secs(3600)).submit(|| ()).unwrap();
        let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
        assert!(std::pin::pin!(&mut task).poll(&mut cx).is_pending() && task.cancel());
        assert!(round % 2 == 1 || std::pin::pin!(&mut task).poll(&mut cx).is_ready());
    };
    await_and_cancel(0);
    assert_eq!(account.bytes_kept_by(|| (0..10_000).for_each(await_and_cancel)).0, 0);
}

#[test]
fn the_memory_of_a_crowd_of_waiting_futures_goes_back() {
    let account = open_account!();
    let (pool, _gate) = held_worker(0, WhenFull::Reject);
    let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
    let (bytes, ()) = account.bytes_kept_by(|| {
        let mut crowd = Vec::from_iter((0..200_000).map(|_| Box::pin(pool.execute_async(|| ()))));
        assert!(crowd.iter_mut().all(|future| future.as_mut().poll(&mut cx).is_pending()));
    });
    assert!(bytes < 64 << 10, "{bytes} bytes stay");
}

#[test]
fn cancelling_keeps_memory_flat() {
    let account = open_account!();
    let (pool, _gate) = held_worker(4, WhenFull::Reject);
    let (bytes, ()) = account.bytes_kept_by(|| {
        for _ in 0..10_000 {
            let tasks = [(); 4].map(|()| pool.submit(task_holding([0u8; 1024])).unwrap());
            assert!(tasks.iter().rev().all(ctlpool::TaskHandle::cancel));
        }
    });
    assert_eq!(bytes, 0);
}

#[test]
fn cancelled_tasks_behind_live_ones_pile_up_no_memory() {
    let (pool, _gate) = held_worker(usize::MAX, WhenFull::Reject);
    let account = open_account!();
    let (bytes, ()) = account.bytes_kept_by(|| {
        for number in 0..200_000 {
            let task = pool.submit(task_holding([0u8; 200])).unwrap();
            assert!(number % 20_000 == 0 || task.cancel());
        }
    });
    assert!(bytes < 256 << 10, "{bytes} bytes");
}

#[test]
fn a_prestarted_sharded_queue_allocates_nothing_for_any_thread() {
    let account = open_account!();
    let pool = account.pool(Builder::fixed(2).queue(Queue::sharded(500)).prestart(true));
    for _ in 0..3 {
        let flood = || {
            let own = open_account!();
            let gate = Gate::new();
            own.allocations_in(|| while pool.try_execute(gate.task()).is_ok() {})
        };
        assert_eq!(std::thread::scope(|threads| threads.spawn(flood).join().unwrap()), 0);
        pool.wait_idle();
    }
}

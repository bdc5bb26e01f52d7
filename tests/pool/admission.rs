//! The three steps, and how many tasks a pool takes.

use std::sync::Barrier;
use std::thread;

use ctlpool::{Builder, Growth, Idle, Queue, RejectReason, ThreadPool, WhenFull};

use crate::support::{Gate, IDLE_STRATEGIES, Ledger, Log, eventually, held_worker, sized};

fn threads_and_queued(pool: &ThreadPool) -> (usize, usize) {
    (pool.stats().threads, pool.stats().queued)
}

#[test]
fn the_bank_fills_core_then_queue_then_max() {
    let (pool, gate) = (sized(2, 5, 6).name("bank").build().unwrap(), Gate::new());
    let expected =
        [(1, 0), (2, 0), (2, 1), (2, 2), (2, 3), (2, 4), (2, 5), (2, 6), (3, 6), (4, 6), (5, 6)];
    for sizes in expected {
        pool.execute(gate.task()).unwrap();
        assert_eq!(threads_and_queued(&pool), sizes);
    }
    assert_eq!(
        pool.execute(|| ()).unwrap_err().to_string(),
        "pool \"bank\" refused a task because it is full \
         (running, 5 threads, 5 active, 6 queued, 0 completed)",
    );
    gate.open();
    pool.wait_idle();
    let stats = pool.stats();
    assert_eq!(
        (stats.completed, stats.rejected, stats.largest_threads, stats.active),
        (11, 1, 5, 0)
    );
}

#[test]
fn threads_first_grows_before_it_queues() {
    for queue in [Queue::bounded(2), Queue::unbounded()] {
        let pool = sized(1, 3, 0).queue(queue).growth(Growth::ThreadsFirst).build().unwrap();
        let gate = Gate::new();
        for sizes in [(1, 0), (2, 0), (3, 0), (3, 1), (3, 2)] {
            pool.execute(gate.task()).unwrap();
            assert_eq!(threads_and_queued(&pool), sizes);
        }
    }
}

#[test]
fn an_idle_worker_is_used_before_another_is_started() {
    for builder in [Builder::cached(), sized(1, 8, 4).growth(Growth::ThreadsFirst)] {
        let pool = builder.build().unwrap();
        (0..2000).for_each(|_| pool.submit(|| ()).unwrap().join().unwrap());
        assert_eq!(pool.stats().largest_threads, 1);
    }
}

#[test]
fn eight_idle_workers_and_a_capacity_of_one_take_exactly_nine() {
    for idle in IDLE_STRATEGIES {
        let pool = sized(8, 8, 1).idle(idle).prestart(true).build().unwrap();
        for _ in 0..50 {
            let gate = Gate::new();
            assert_eq!((0..10).filter(|_| pool.execute(gate.task()).is_ok()).count(), 9);
            gate.await_arrivals(8);
            gate.open();
            pool.wait_idle();
        }
    }
}

#[test]
fn racing_producers_get_exactly_max_plus_capacity() {
    for (core, max, capacity) in [(0, 4, 0), (2, 5, 6), (0, 1, 3), (3, 3, 300)] {
        for _ in 0..50 {
            let (pool, gate) = (sized(core, max, capacity).build().unwrap(), Gate::new());
            let start = Barrier::new(4);
            let fill = || {
                start.wait();
                (0..).take_while(|_| pool.execute(gate.task()).is_ok()).count()
            };
            let taken: usize = thread::scope(|s| {
                [(); 4].map(|()| s.spawn(fill)).map(|t| t.join().unwrap()).iter().sum()
            });
            assert_eq!(taken, max + capacity);
            gate.await_arrivals(max);
            assert_eq!(threads_and_queued(&pool), (max, capacity));
        }
    }
}

#[test]
fn a_joiner_always_finds_the_permit_free() {
    for idle in [Idle::Adaptive, Idle::Park] {
        let pool = sized(1, 1, 0).idle(idle).build().unwrap();
        for round in 0..10_000 {
            assert_eq!(pool.submit(move || round).unwrap().join(), Ok(round));
            assert_eq!((pool.stats().completed, pool.stats().active), (round + 1, 0));
        }
    }
}

#[test]
fn tasks_keep_their_order_while_the_queue_grows() {
    let (pool, gate) = held_worker(usize::MAX, WhenFull::Reject);
    let log = Log::new();
    for id in 0..100_000 {
        pool.execute(log.task(id)).unwrap();
        if id == 50_000 {
            gate.open();
        }
    }
    drop(pool);
    assert!(log.take().into_iter().eq(0..100_000));
}

#[test]
fn try_calls_ignore_the_policy_and_give_the_task_back() {
    for policy in [WhenFull::Wait, WhenFull::CallerRuns, WhenFull::Discard] {
        let (pool, _gate) = held_worker(0, policy);
        let ledger = Ledger::new();
        let refused = pool.try_execute(ledger.task()).unwrap_err();
        assert_eq!((refused.reason(), ledger.alive()), (RejectReason::Full, 1));
        pool.try_submit(refused.into_inner()).unwrap_err().into_inner()();
        ledger.assert_settled(1);
    }
}

#[test]
fn wait_idle_covers_a_tree_of_100_000_tasks() {
    fn grow(pool: ctlpool::PoolHandle, ledger: Ledger, node: usize) {
        ledger.capture().note_run();
        for child in (100 * node + 1..=100 * node + 100).filter(|&child| child < 100_000) {
            let (handle, ledger) = (pool.clone(), ledger.clone());
            pool.execute(move || grow(handle, ledger, child)).unwrap();
        }
    }
    let (pool, ledger) = (ThreadPool::fixed(8).unwrap(), Ledger::new());
    grow(pool.handle(), ledger.clone(), 0);
    pool.wait_idle();
    ledger.assert_settled(100_000);
}

#[test]
fn wait_idle_covers_the_publishing_of_results() {
    let pool = ThreadPool::fixed(2).unwrap();
    for _ in 0..10_000 {
        let task = pool.submit(|| ()).unwrap();
        pool.wait_idle();
        assert!(task.is_finished());
    }
}

#[test]
fn the_presets_are_bounded() {
    let presets = [
        (ThreadPool::fixed(3), 3, 8192),
        (ThreadPool::single(), 1, 8192),
        (ThreadPool::cached(), 512, 0),
    ];
    for (pool, threads, capacity) in presets {
        let (pool, gate) = (pool.unwrap(), Gate::new());
        let taken = (0..).take_while(|_| pool.try_execute(gate.task()).is_ok()).count();
        assert_eq!(taken, threads + capacity);
        eventually("every worker is busy", || pool.stats().active == threads);
    }
}

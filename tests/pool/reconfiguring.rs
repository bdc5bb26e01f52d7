//! Changing a pool while it runs.

use std::thread;
use std::time::Duration;

use ctlpool::{Config, Idle, PoolHandle, Queue, RejectReason, ThreadPool, WhenFull};

use crate::support::{Gate, IDLE_STRATEGIES, Ledger, eventually, held_worker, sized};

fn resize(pool: &PoolHandle, core: usize, max: usize, capacity: usize) {
    let sizes = |config: &mut Config| {
        (config.core_threads, config.max_threads, config.queue) =
            (core, max, Queue::bounded(capacity));
    };
    pool.reconfigure(sizes).unwrap();
}

#[test]
fn a_loaded_pool_grows_and_then_shrinks_as_a_whole() {
    let (pool, ledger) = (sized(2, 4, 100).build().unwrap(), Ledger::new());
    let (first, last) = (Gate::new(), Gate::new());
    (0..8).for_each(|_| pool.execute(first.task()).unwrap());
    pool.execute(last.task()).unwrap();
    (0..49).for_each(|_| pool.execute(ledger.task()).unwrap());

    resize(&pool, 8, 16, 100);
    first.await_arrivals(8);
    assert_eq!((pool.stats().threads, pool.stats().queued), (8, 50));

    resize(&pool, 1, 1, 10);
    assert_eq!((pool.stats().threads, pool.stats().queued), (8, 50));
    first.open();
    last.await_arrivals(1);
    eventually("the surplus has left", || pool.stats().threads == 1);
    assert_eq!((pool.execute(|| ()).unwrap_err().reason(), ledger.ran()), (RejectReason::Full, 0));

    last.open();
    pool.wait_idle();
    ledger.assert_settled(49);
    let gate = Gate::new();
    assert_eq!((0..).take_while(|_| pool.execute(gate.task()).is_ok()).count(), 11);
}

#[test]
fn a_higher_core_size_starts_workers_only_for_the_backlog() {
    let (pool, gate) = held_worker(10, WhenFull::Reject);
    (0..2).for_each(|_| pool.execute(gate.task()).unwrap());
    resize(&pool, 8, 8, 10);
    assert_eq!(pool.stats().threads, 3);
}

#[test]
fn a_refused_change_changes_nothing() {
    let pool = sized(2, 4, 5).build().unwrap();
    let before = format!("{:?}", pool.config());
    type Change = fn(&mut Config);
    let changes: [(Change, &str); 5] = [
        (|config| config.core_threads = 5, "core_threads"),
        (|config| config.max_threads = 0, "max_threads"),
        (|config| config.queue = Queue::unbounded(), "max_threads"),
        (|config| config.queue = Queue::keyed(5), "queue"),
        (
            |config| (config.queue, config.when_full) = (Queue::handoff(), WhenFull::DiscardOldest),
            "when_full",
        ),
    ];
    for (change, setting) in changes {
        let refused = pool.reconfigure(|config| {
            config.idle = Idle::Spin;
            change(config);
        });
        assert_eq!(
            (refused.unwrap_err().setting(), &format!("{:?}", pool.config())),
            (setting, &before)
        );
    }
}

#[test]
fn idle_workers_follow_new_sizes_and_keep_alives() {
    type Change = fn(&mut Config);
    let changes: [(Change, usize); 3] = [
        (|config| (config.core_threads, config.max_threads) = (2, 2), 2),
        (|config| (config.core_threads, config.keep_alive) = (1, Duration::from_millis(1)), 1),
        (|config| (config.retire_core_threads, config.keep_alive) = (true, Duration::ZERO), 0),
    ];
    for idle in IDLE_STRATEGIES.into_iter().chain([Idle::SpinFor(Duration::MAX)]) {
        for (change, left) in changes {
            let pool =
                sized(4, 4, 1).idle(idle).keep_alive(Duration::MAX).prestart(true).build().unwrap();
            pool.reconfigure(change).unwrap();
            eventually("the pool has shrunk", || pool.stats().threads == left);
            assert_eq!(pool.submit(|| 1).unwrap().join(), Ok(1));
        }
    }
}

#[test]
fn repeated_changes_do_not_keep_the_surplus_alive() {
    let pool = sized(1, 3, 0).keep_alive(Duration::from_millis(50)).build().unwrap();
    drop(Gate::holding(&pool, 3));
    eventually("the pool has shrunk", || {
        pool.reconfigure(|_| ()).is_ok() && pool.stats().threads == 1
    });
}

#[test]
fn more_capacity_lets_waiting_submitters_in() {
    let ((pool, _gate), ledger) = (held_worker(0, WhenFull::Wait), Ledger::new());
    thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(|| pool.execute(ledger.task()).unwrap())));
        eventually("all are submitting", || ledger.alive() == 3);
        resize(&pool, 1, 1, 3);
    });
    assert_eq!(pool.stats().queued, 3);
}

#[test]
fn a_new_policy_applies_at_once_and_the_old_one_is_dropped() {
    let ledger = Ledger::new();
    let capture = ledger.capture();
    let (pool, _gate) = held_worker(0, WhenFull::custom(move |task, _| (Err(task), &capture).0));
    assert!(pool.execute(|| ()).is_err());
    pool.reconfigure(|config| config.when_full = WhenFull::CallerRuns).unwrap();
    pool.execute(ledger.task()).unwrap();
    ledger.assert_settled(1);
}

#[test]
fn no_task_is_stranded_by_a_change_of_idle_strategy() {
    let pool = sized(2, 2, 10).idle(Idle::Poll(Duration::MAX)).prestart(true).build().unwrap();
    for idle in IDLE_STRATEGIES.into_iter().cycle().take(200) {
        let task = pool.submit(|| ()).unwrap();
        pool.reconfigure(|config| config.idle = idle).unwrap();
        task.join().unwrap();
    }
}

#[test]
fn simultaneous_changes_are_all_applied_and_never_seen_in_part() {
    let pool = ThreadPool::fixed(1).unwrap();
    let grow = |config: &mut Config| {
        assert_eq!(config.core_threads, config.max_threads);
        config.core_threads += 1;
        config.max_threads += 1;
    };
    thread::scope(|scope| {
        (0..4).for_each(|_| {
            drop(scope.spawn(|| (0..1000).for_each(|_| pool.reconfigure(grow).unwrap())))
        });
    });
    assert_eq!(pool.config().max_threads, 4001);
}

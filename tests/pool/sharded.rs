//! `Queue::sharded`. The tests that loop over every queue and policy cover it too.

use std::sync::Barrier;
use std::thread;

use ctlpool::{Builder, Queue, RejectReason, ThreadPool, WhenFull};

use crate::support::{Gate, Ledger, Log};

/// More than there are shards on a small machine, so that some share one.
const SUBMITTERS: usize = 12;

fn sharded(workers: usize, capacity: usize, policy: WhenFull) -> ThreadPool {
    Builder::fixed(workers).queue(Queue::sharded(capacity)).when_full(policy).build().unwrap()
}

fn on_each_submitter<T: Send>(work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(SUBMITTERS);
    thread::scope(|threads| {
        let (start, work) = (&start, &work);
        let spawn = |number| threads.spawn(move || (start.wait(), work(number)).1);
        let submitters = Vec::from_iter((0..SUBMITTERS).map(spawn));
        submitters.into_iter().map(|submitter| submitter.join().unwrap()).collect()
    })
}

#[test]
fn each_submitters_order_holds() {
    for capacity in [5, 1000, usize::MAX] {
        let (pool, log) = (sharded(1, capacity, WhenFull::Wait), Log::new());
        on_each_submitter(|number| {
            (0..1000).for_each(|step| pool.execute(log.task((number, step))).unwrap());
            pool.execute_all((1000..2000).map(|step| log.task((number, step)))).unwrap();
        });
        pool.wait_idle();
        let mut events = log.take();
        events.sort_by_key(|event| event.0);
        assert!(events.into_iter().eq((0..SUBMITTERS * 2000).map(|n| (n / 2000, n % 2000))));
    }
}

#[test]
fn racing_submitters_get_exactly_the_capacity() {
    for capacity in [1, 7, 5000] {
        let pool = sharded(2, capacity, WhenFull::Reject);
        for _ in 0..5 {
            let gate = Gate::holding(&pool, 2);
            let taken =
                on_each_submitter(|_| (0..).take_while(|_| pool.execute(|| ()).is_ok()).count());
            assert_eq!((taken.iter().sum(), pool.stats().queued), (capacity, capacity));
            gate.open();
            pool.wait_idle();
        }
    }
}

#[test]
fn one_submitter_can_use_the_room_that_others_have_leased() {
    let pool = sharded(1, 5000, WhenFull::Reject);
    let _gate = Gate::holding(&pool, 1);
    on_each_submitter(|_| pool.execute(|| ()).unwrap());
    (SUBMITTERS..5000).for_each(|_| pool.execute(|| ()).unwrap());
    assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Full);
}

#[test]
fn a_task_does_not_wait_for_the_whole_backlog_of_another_shard() {
    let (pool, log) = (sharded(1, 9000, WhenFull::Reject), Log::new());
    let gate = Gate::holding(&pool, 1);
    (0..8000).for_each(|_| pool.execute(log.task(false)).unwrap());
    on_each_submitter(|_| pool.execute(log.task(true)).unwrap());
    gate.open();
    pool.wait_idle();
    let early = log.take().into_iter().take(600).filter(|&is_other| is_other).count();
    // Some may share the shard that has the backlog.
    assert!(early > 0);
}

#[test]
fn discard_oldest_takes_from_another_shard_if_need_be() {
    let (pool, ledger) = (sharded(1, 8, WhenFull::DiscardOldest), Ledger::new());
    let gate = Gate::holding(&pool, 1);
    (0..8).for_each(|_| pool.execute(|| ()).unwrap());
    let newest = (0..3).map(|_| {
        thread::scope(|threads| threads.spawn(|| pool.submit(ledger.task())).join().unwrap())
    });
    let newest = Vec::from_iter(newest.map(Result::unwrap));
    gate.open();
    pool.wait_idle();
    assert_eq!(pool.stats().discarded, 3);
    newest.into_iter().for_each(|task| task.join().unwrap());
}

#[test]
fn shutdown_now_returns_the_tasks_of_every_shard() {
    let (pool, ledger) = (sharded(1, 5000, WhenFull::Reject), Ledger::new());
    let _gate = Gate::holding(&pool, 1);
    on_each_submitter(|_| (0..100).for_each(|_| pool.execute(ledger.task()).unwrap()));
    assert_eq!(pool.shutdown_now().len(), SUBMITTERS * 100);
    ledger.assert_settled(0);
}

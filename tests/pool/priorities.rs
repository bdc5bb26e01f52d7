//! Queues with levels, and with keys.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use ctlpool::{Queue, RejectReason, TaskError, ThreadPool, WhenFull};

use crate::support::{Gate, Ledger, Log, fail, sized};

fn held(queue: Queue, policy: WhenFull) -> (ThreadPool, Gate) {
    let pool = sized(1, 1, 0).queue(queue).when_full(policy).build().unwrap();
    let gate = Gate::holding(&pool, 1);
    (pool, gate)
}

/// Options that mean the same on both kinds of queue.
fn urgency(pool: &ThreadPool, level: u8) -> ctlpool::TaskOptions<'_> {
    pool.task().priority(level).key(Reverse(level))
}

fn both_kinds(capacity: usize) -> [Queue; 2] {
    [Queue::priority(4, capacity), Queue::keyed(capacity)]
}

#[test]
fn an_urgent_task_goes_first_and_the_others_keep_their_order() {
    for queue in both_kinds(usize::MAX) {
        let ((pool, gate), log) = (held(queue, WhenFull::Reject), Log::new());
        (1..=100).for_each(|id| urgency(&pool, 1).execute(log.task(id)).unwrap());
        pool.execute(log.task(101)).unwrap();
        let urgent = urgency(&pool, 200).submit(log.task(0)).unwrap();
        gate.open();
        drop(pool);
        assert!(urgent.join().is_ok() && log.take().into_iter().eq(0..=101));
    }
}

#[test]
fn random_tasks_and_cancels_come_out_as_a_stable_sort() {
    for (seed, queue) in (0..20).zip(both_kinds(1000).into_iter().cycle()) {
        let ((pool, gate), log) = (held(queue, WhenFull::Reject), Log::new());
        let (mut random, mut expected) = (fastrand::Rng::with_seed(seed), Vec::new());
        for id in 0..1000 {
            let level = random.u8(..4);
            let task = urgency(&pool, level).submit(log.task((Reverse(level), id))).unwrap();
            if random.bool() { assert!(task.cancel()) } else { expected.push((Reverse(level), id)) }
        }
        assert_eq!(pool.stats().queued, expected.len());
        expected.sort();
        if seed % 4 < 2 {
            gate.open()
        } else {
            pool.shutdown_now().into_iter().for_each(ctlpool::Task::run)
        }
        drop((gate, pool));
        assert_eq!(log.take(), expected, "seed {seed}");
    }
}

#[test]
fn the_levels_share_one_capacity() {
    for queue in both_kinds(3) {
        let (pool, _gate) = held(queue, WhenFull::Reject);
        (0..3).for_each(|level| urgency(&pool, level).execute(|| ()).unwrap());
        assert_eq!(urgency(&pool, 3).execute(|| ()).unwrap_err().reason(), RejectReason::Full);
    }
}

#[test]
fn discard_oldest_drops_the_oldest_of_the_least_urgent_and_never_a_more_urgent_one() {
    for queue in both_kinds(3) {
        let ((pool, gate), log) = (held(queue, WhenFull::DiscardOldest), Log::new());
        let submit = |level, name| urgency(&pool, level).submit(log.task(name)).unwrap();
        let [_, old, _] = [submit(2, "urgent"), submit(1, "old"), submit(1, "young")];
        assert_eq!(submit(0, "least").join(), Err(TaskError::Discarded));
        submit(1, "equal");
        assert_eq!(old.join(), Err(TaskError::Discarded));
        submit(3, "most");
        gate.open();
        drop(pool);
        assert_eq!(log.take(), ["most", "urgent", "equal"]);
    }
}

#[test]
fn a_keyed_queue_frees_every_cancelled_permit() {
    let ((pool, _gate), key) = (held(Queue::keyed(2), WhenFull::Reject), Arc::new(1));
    pool.task().key(Arc::new(0)).execute(|| ()).unwrap();
    for _ in 0..1000 {
        assert!(pool.task().key(key.clone()).submit(|| ()).unwrap().cancel());
    }
    assert_eq!((pool.stats().queued, Arc::strong_count(&key)), (1, 1));
}

#[test]
fn keys_that_panic_or_differ_in_type_lose_no_task() {
    #[derive(PartialEq, Eq)]
    struct Touchy;
    impl Ord for Touchy {
        fn cmp(&self, _: &Self) -> Ordering {
            fail("compared")
        }
    }
    impl PartialOrd for Touchy {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }
    let ((pool, gate), ledger) = (held(Queue::keyed(100), WhenFull::Reject), Ledger::new());
    for id in 0..20 {
        pool.task().key(Touchy).execute(ledger.task()).unwrap();
        pool.task().key(id).execute(ledger.task()).unwrap();
        pool.task().key(id.to_string()).execute(ledger.task()).unwrap();
    }
    gate.open();
    drop(pool);
    ledger.assert_settled(60);
}

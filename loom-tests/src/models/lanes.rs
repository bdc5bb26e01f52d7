//! Models of `TaskQueue` and its lanes: compaction, tombstones and shards. And of `Reclaimable`.

#![allow(clippy::duplicate_mod, reason = "this module is private to the rings")]

#[path = "../../../src/queue/ring/reclaim.rs"]
mod reclaim;

use std::sync::Arc;

use self::reclaim::Reclaimable;
use super::harness::{Log, Plain, spawn, with_preemptions};
use crate::queue::{NoTask, Order, Purpose, Rivals, TaskQueue};
use crate::task::{Job, Location, Offer, RawTask};
use crate::wait::Moment;

fn queue(order: Order) -> Arc<TaskQueue> {
    Arc::new(TaskQueue::new(order, 1, 4, true))
}

fn push(queue: &TaskQueue, job: impl Job) -> Option<Location> {
    let mut offer = Offer::new(RawTask::new(job));
    queue.push(&mut offer);
    offer.location
}

/// Runs up to `most` tasks. Returns why it stopped earlier.
fn run(queue: &TaskQueue, most: usize, rivals: Rivals) -> Result<(), NoTask> {
    let mut cursor = queue.cursor(0);
    (0..most).try_for_each(|_| queue.pop(&mut cursor, || rivals).map(|it| _ = it.into_task().run()))
}

fn compact(queue: &TaskQueue) {
    queue.compact(Purpose::Tombstones, 9, Moment::EPOCH, &mut |_| panic!("no task is dead"));
}

#[test]
fn a_lone_consumer_gets_the_exact_order_during_a_compaction() {
    for (is_compacted, is_single_producer) in [(false, false), (false, true), (true, false)] {
        with_preemptions(2, move || {
            let (queue, log) = (queue(Order::Fifo), Log::default());
            for id in 1..=3 {
                #[allow(unsafe_code)]
                // SAFETY: there is no other thread yet, and the queue is never closed.
                match is_single_producer.then(|| unsafe { queue.reserve_slot(0, 0) }).flatten() {
                    Some(slot) => _ = slot.fill(RawTask::new(log.task(id))),
                    None => _ = push(&queue, log.task(id)),
                }
                if is_compacted && id == 2 {
                    compact(&queue);
                }
            }
            let other = queue.clone();
            let other = spawn(move || compact(&other));
            assert_eq!(run(&queue, 2, Rivals::None), Ok(()));
            other.join().unwrap();
            assert_eq!(run(&queue, 2, Rivals::None), Err(NoTask::Empty));
            assert_eq!(log.events(), [1, 2, 3]);
        });
    }
}

#[test]
fn a_consumer_that_finds_the_queue_closed_has_missed_no_compacted_task() {
    with_preemptions(2, || {
        let (queue, log) = (queue(Order::Fifo), Log::default());
        push(&queue, log.task(1));
        let other = queue.clone();
        let other = spawn(move || {
            compact(&other);
            other.close();
        });
        let end = run(&queue, 2, Rivals::Few);
        assert!(end == Err(NoTask::Empty) || log.events() == [1]);
        other.join().unwrap();
    });
}

#[test]
fn a_consumer_that_finds_the_queue_closed_has_missed_no_shard() {
    with_preemptions(2, || {
        let (queue, log) = (queue(Order::Sharded), Log::default());
        // This thread takes shard 0, so the other gets shard 1.
        push(&queue, || ());
        let (other, task) = (queue.clone(), log.task(1));
        let other = spawn(move || {
            push(&other, task);
            other.close();
        });
        let mut cursor = queue.cursor(1);
        let end = loop {
            match queue.pop(&mut cursor, || Rivals::Few) {
                Ok(dequeued) => _ = dequeued.into_task().run(),
                Err(end) => break end,
            }
        };
        assert!(end == NoTask::Empty || log.events() == [1]);
        other.join().unwrap();
    });
}

#[test]
fn of_two_threads_that_mark_neighbouring_tombstones_one_sees_both() {
    with_preemptions(3, || {
        let queue = queue(Order::Fifo);
        let [first, second] = [(); 2].map(|()| push(&queue, || ()).unwrap());
        let other = queue.clone();
        let other = spawn(move || other.mark_and_pop_tombstones(first).count());
        assert_eq!(queue.mark_and_pop_tombstones(second).count() + other.join().unwrap(), 2);
    });
}

/// Its drop is a write, with which a late read would race.
struct Value(Plain);

impl Drop for Value {
    fn drop(&mut self) {
        self.0.add(1);
    }
}

#[test]
fn a_value_that_one_thread_sets_and_retires_can_be_freed_by_another() {
    with_preemptions(3, || {
        let (cell, drops) = (Arc::new(Reclaimable::new()), Plain::new());
        let (owner, value) = (cell.clone(), Value(drops.clone()));
        let owner = spawn(move || {
            value.0.add(0);
            owner.set_if_none(value);
            owner.retire(&owner.pin().unwrap());
        });
        cell.free_retired();
        owner.join().unwrap();
        cell.free_retired();
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn a_value_is_not_freed_while_a_reader_uses_it() {
    with_preemptions(4, || {
        let (cell, drops) = (Arc::new(Reclaimable::new()), Plain::new());
        let (reader, seen) = (cell.clone(), drops.clone());
        let reader = spawn(move || reader.pin().map_or((), |_pinned| assert_eq!(seen.get(), 0)));
        drops.add(0);
        cell.set_if_none(Value(drops.clone()));
        cell.retire(&cell.pin().unwrap());
        cell.free_retired();
        reader.join().unwrap();
        cell.free_retired();
        assert_eq!((drops.get(), cell.holds_memory()), (1, false));
    });
}

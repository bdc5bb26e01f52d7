//! Models of `DualRing`: the single-producer ring beside the shared ring. In each model, only one
//! thread reserves slots.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::harness::{Log, Probe, exhaustively, spawn, with_preemptions};
use crate::queue::dual_ring::DualRing;
use crate::queue::ring::HeadHint;
use crate::task::{Job, Offer, RawTask};

fn dual_ring() -> Arc<DualRing> {
    Arc::new(DualRing::with_room_for(2, false))
}

fn push(queue: &DualRing, job: impl Job) {
    assert!(queue.push(&mut Offer::new(RawTask::new(job)), 0));
}

/// Uses the single-producer ring if a slot can be reserved, and otherwise the shared ring.
fn push_reserved(queue: &DualRing, job: impl Job) {
    // SAFETY: each model calls this on one thread, and closes nothing.
    match unsafe { queue.reserve_slot(0) } {
        Some(slot) => _ = slot.fill(RawTask::new(job)),
        None => push(queue, job),
    }
}

/// Pops as a worker does, and runs the task. Returns false if there was none.
fn run_one<'q>(queue: &'q DualRing, head_hint: &mut Option<HeadHint<'q>>) -> bool {
    let short_cut = head_hint.as_mut().and_then(|head_hint| queue.pop_at(head_hint));
    let popped = short_cut.or_else(|| queue.pop(head_hint).ok());
    popped.map(|popped| _ = popped.into_task().run()).is_some()
}

fn drain(queue: &DualRing) {
    while run_one(queue, &mut None) {}
}

#[test]
fn a_task_in_a_reserved_slot_sees_its_submitters_writes() {
    exhaustively(|| {
        let (queue, probe) = (dual_ring(), Probe::new());
        let consumer = queue.clone();
        let consumer = spawn(move || run_one(&consumer, &mut None));
        push_reserved(&queue, probe.task());
        assert_ne!(consumer.join().unwrap(), run_one(&queue, &mut None));
        assert!(probe.ran());
    });
}

#[test]
#[ignore = "one of the largest models"]
fn one_producers_order_holds_whichever_rings_it_uses() {
    // Each bit of the mask says whether one of the four tasks tries a reserved slot.
    for reserved_mask in 0..16 {
        with_preemptions(2, move || {
            let (queue, log) = (dual_ring(), Log::default());
            let (producer, sent) = (queue.clone(), log.clone());
            let producer = spawn(move || {
                for id in 0..4 {
                    [push, push_reserved][reserved_mask >> id & 1](&producer, sent.task(id));
                }
            });
            let mut head_hint = None;
            (0..3).for_each(|_| _ = run_one(&queue, &mut head_hint));
            producer.join().unwrap();
            while run_one(&queue, &mut head_hint) {}
            assert_eq!(log.events(), [0, 1, 2, 3]);
        });
    }
}

#[test]
fn a_push_that_races_a_move_of_the_merge_point_is_not_overtaken_later() {
    exhaustively(|| {
        let (queue, log) = (dual_ring(), Log::default());
        push(&queue, log.task(0));
        let (other, task) = (queue.clone(), log.task(1));
        let other = spawn(move || push(&other, task));
        push_reserved(&queue, || ());
        other.join().unwrap();
        push_reserved(&queue, log.task(2));
        drain(&queue);
        assert_eq!(log.events(), [0, 1, 2]);
    });
}

#[test]
fn a_slow_consumer_does_not_declare_a_new_merge_point_drained() {
    with_preemptions(3, || {
        let (queue, log) = (dual_ring(), Log::default());
        push_reserved(&queue, || ());
        let slow = queue.clone();
        // This thread takes at most one task and does not run it, so the log shows only the order
        // of the others.
        let slow = spawn(move || drop(slow.pop(&mut None).map(|popped| popped.into_task())));
        run_one(&queue, &mut None);
        push(&queue, log.task(1));
        push_reserved(&queue, log.task(2));
        push_reserved(&queue, log.task(3));
        slow.join().unwrap();
        drain(&queue);
        assert!(log.events().is_sorted());
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_slow_consumer_is_lapped_on_the_single_producer_ring() {
    with_preemptions(2, || {
        let (queue, log) = (dual_ring(), Log::default());
        push_reserved(&queue, log.task(0));
        let slow = queue.clone();
        let slow = spawn(move || (0..2).for_each(|_| _ = run_one(&slow, &mut None)));
        for id in 1..=3 {
            push_reserved(&queue, log.task(id));
            run_one(&queue, &mut None);
        }
        slow.join().unwrap();
        drain(&queue);
        assert!(log.sorted().into_iter().eq(0..=3));
    });
}

//! Models of `DualRing`: the single-producer ring beside the shared ring. In each model, only one
//! thread reserves slots.

#![allow(unsafe_code)]

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use super::harness::{Log, Probe, exhaustively, spawn, with_preemptions};
use crate::queue::ring::{DualRing, HeadHint, NoTask, Popped, RingSizes};
use crate::task::{Job, Offer, RawTask, RingPosition};
use crate::wait::Moment;

fn dual_ring() -> Arc<DualRing> {
    Arc::new(DualRing::new(RingSizes { first: 2, single_producer: 4, resident: 4 }))
}

fn push(queue: &DualRing, job: impl Job) {
    try_push(queue, job).unwrap();
}

fn try_push(queue: &DualRing, job: impl Job) -> Option<RingPosition> {
    queue.push(&mut Offer::new(RawTask::new(job)))
}

/// Uses the single-producer ring if a slot can be reserved, and otherwise the shared ring.
fn push_reserved(queue: &DualRing, job: impl Job) {
    // SAFETY: each model calls this on one thread, and closes nothing.
    match unsafe { queue.reserve_slot() } {
        Some(slot) => _ = slot.fill(RawTask::new(job)),
        None => push(queue, job),
    }
}

fn pop<'q>(queue: &'q DualRing, hint: &mut Option<HeadHint<'q>>) -> Result<Popped<'q>, NoTask> {
    iter::repeat_with(|| queue.try_pop(hint, || true, || false))
        .find_map(Result::transpose)
        .unwrap()
}

/// Draws one position, and runs its task. It does not look again, as if it were frozen after that.
fn draw_and_run(queue: &DualRing) {
    queue.draw_and_pop().map(|popped| popped.into_task().run());
}

/// Calls `work` on another thread.
fn beside(
    queue: &Arc<DualRing>,
    work: impl FnOnce(&DualRing) + 'static,
) -> loom::thread::JoinHandle<()> {
    let queue = queue.clone();
    spawn(move || work(&queue))
}

/// Pops as a worker does, and runs the task. Returns false if there was none.
fn run_one<'q>(queue: &'q DualRing, head_hint: &mut Option<HeadHint<'q>>) -> bool {
    let short_cut = head_hint.as_mut().and_then(|head_hint| queue.pop_at(head_hint, || true));
    let popped = short_cut.or_else(|| pop(queue, head_hint).ok());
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
        let slow = spawn(move || drop(pop(&slow, &mut None).map(|popped| popped.into_task())));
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

#[test]
fn a_late_mark_spares_the_task_that_reuses_the_slot() {
    exhaustively(|| {
        let (queue, log) = (dual_ring(), Log::default());
        let at = try_push(&queue, || ()).unwrap();
        push(&queue, || ());
        let marker = beside(&queue, move |queue| queue.mark_tombstone(at));
        drain(&queue);
        push(&queue, log.task(1));
        marker.join().unwrap();
        assert!(queue.pop_tombstone().is_none());
        drain(&queue);
        assert_eq!(log.events(), [1]);
    });
}

// Drawn positions.

#[test]
fn a_position_that_has_no_task_is_given_back() {
    with_preemptions(2, || {
        let (queue, log) = (dual_ring(), Log::default());
        let takers = [beside(&queue, draw_and_run), beside(&queue, draw_and_run)];
        (1..=2).for_each(|id| push(&queue, log.task(id)));
        takers.into_iter().for_each(|taker| taker.join().unwrap());
        drain(&queue);
        assert_eq!(log.sorted(), [1, 2]);
    });
}

#[test]
fn a_draw_does_not_overtake_a_single_producer_task() {
    with_preemptions(3, || {
        let (queue, log) = (dual_ring(), Log::default());
        let taker = beside(&queue, draw_and_run);
        push_reserved(&queue, log.task(1));
        push(&queue, log.task(2));
        taker.join().unwrap();
        drain(&queue);
        assert_eq!(log.events(), [1, 2]);
    });
}

#[test]
fn a_position_is_not_given_back_to_a_segment_that_the_others_have_left() {
    with_preemptions(3, || {
        let (queue, log) = (dual_ring(), Log::default());
        let taker = beside(&queue, draw_and_run);
        push(&queue, log.task(1));
        queue.close();
        drain(&queue);
        taker.join().unwrap();
        assert_eq!(log.events(), [1]);
    });
}

#[test]
fn a_position_is_not_given_back_behind_newer_single_producer_tasks() {
    for (has_spill, is_pushed_first) in [(false, true), (false, false), (true, true)] {
        with_preemptions(2, move || {
            let (queue, log) =
                (if has_spill { drained_spill() } else { dual_ring() }, Log::default());
            is_pushed_first.then(|| push(&queue, log.task(1)));
            let taker = beside(&queue, draw_and_run);
            (!is_pushed_first).then(|| push(&queue, log.task(1)));
            (2..=3).for_each(|id| push_reserved(&queue, log.task(id)));
            run_one(&queue, &mut None);
            taker.join().unwrap();
            drain(&queue);
            assert_eq!(log.sorted(), [1, 2, 3]);
            assert!(log.events()[..2].contains(&1));
        });
    }
}

// Spills.

/// A queue whose resident ring is full, with tasks 1 and 2.
fn about_to_spill(log: &Log) -> Arc<DualRing> {
    let queue = DualRing::new(RingSizes { first: 2, single_producer: 4, resident: 2 });
    (1..=2).for_each(|id| push(&queue, log.task(id)));
    Arc::new(queue)
}

fn drained_spill() -> Arc<DualRing> {
    let queue = about_to_spill(&Log::default());
    push(&queue, || ());
    drain(&queue);
    assert!(queue.shared().has_spill());
    queue
}

#[test]
fn order_holds_while_a_producer_begins_a_spill() {
    for first_pop in [draw_and_run, |queue: &DualRing| _ = run_one(queue, &mut None)] {
        with_preemptions(2, move || {
            let queue = DualRing::new(RingSizes { first: 2, single_producer: 0, resident: 2 });
            let (queue, log) = (Arc::new(queue), Log::default());
            let consumer = beside(&queue, first_pop);
            (1..=3).for_each(|id| push(&queue, log.task(id)));
            consumer.join().unwrap();
            drain(&queue);
            assert_eq!(log.events(), [1, 2, 3]);
        });
    }
}

#[test]
fn a_push_that_begins_a_spill_comes_before_a_close_or_is_refused() {
    with_preemptions(3, || {
        let probe = Probe::new();
        let (queue, task) = (about_to_spill(&Log::default()), probe.task());
        let pusher = queue.clone();
        let pusher = spawn(move || try_push(&pusher, task).is_some());
        queue.close();
        drain(&queue);
        assert_eq!(queue.look(), Err(NoTask::Closed));
        assert_eq!(pusher.join().unwrap(), probe.ran());
    });
}

#[test]
fn a_spill_is_freed_only_after_its_last_use_and_loses_no_task() {
    with_preemptions(3, || {
        let (queue, log) = (drained_spill(), Log::default());
        let tasks = [log.task(1), log.task(2)];
        let user = beside(&queue, move |queue| {
            tasks.into_iter().for_each(|task| push(queue, task));
            run_one(queue, &mut None);
        });
        queue.shared().trim(Duration::ZERO);
        user.join().unwrap();
        drain(&queue);
        assert_eq!(log.events(), [1, 2]);
        assert_eq!(queue.shared().trim(Duration::ZERO), Moment::NEVER);
    });
}

#[test]
fn a_spill_is_not_freed_with_a_position_that_is_being_given_back() {
    with_preemptions(2, || {
        let (queue, log) = (drained_spill(), Log::default());
        let task = log.task(1);
        let threads =
            [beside(&queue, draw_and_run), beside(&queue, move |queue| push(queue, task))];
        queue.shared().trim(Duration::ZERO);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        drain(&queue);
        assert_eq!(log.events(), [1]);
    });
}

#[test]
fn the_single_producer_ring_does_not_overtake_a_spill() {
    with_preemptions(3, || {
        let (queue, log) = (drained_spill(), Log::default());
        let task = log.task(1);
        let other = beside(&queue, move |queue| push(queue, task));
        push_reserved(&queue, || ());
        other.join().unwrap();
        push_reserved(&queue, log.task(2));
        drain(&queue);
        assert_eq!(log.events(), [1, 2]);
    });
}

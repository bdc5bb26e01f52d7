//! Models of `Ring`. Its first segment has two slots here, so three tasks wrap it or grow it.

use std::sync::Arc;

use super::harness::{Log, Probe, exhaustively, spawn, with_preemptions};
use crate::queue::ring::{NoTask, Ring};
use crate::task::{Job, Offer, RawTask};

fn ring() -> Arc<Ring> {
    Arc::new(Ring::with_room_for(0))
}

/// Returns false if the ring is closed.
fn push(ring: &Ring, job: impl Job) -> bool {
    ring.push(&mut Offer::new(RawTask::new(job)))
}

fn run_one(ring: &Ring) -> Result<(), NoTask> {
    ring.pop().map(|popped| _ = popped.into_task().run())
}

/// Runs tasks until a pop fails, and returns why it failed.
fn drain(ring: &Ring) -> NoTask {
    loop {
        if let Err(end) = run_one(ring) {
            return end;
        }
    }
}

fn producer<const N: usize>(
    ring: &Arc<Ring>,
    log: &Log,
    ids: [u32; N],
) -> loom::thread::JoinHandle<()> {
    let (ring, log) = (ring.clone(), log.clone());
    spawn(move || ids.into_iter().for_each(|id| assert!(push(&ring, log.task(id)))))
}

#[test]
fn a_task_sees_its_submitters_writes() {
    exhaustively(|| {
        let (ring, probe) = (ring(), Probe::new());
        let consumer = ring.clone();
        let consumer = spawn(move || run_one(&consumer));
        push(&ring, probe.task());
        assert_ne!(consumer.join().unwrap().is_ok(), run_one(&ring).is_ok());
        assert!(probe.ran());
    });
}

#[test]
fn two_consumers_take_each_task_once() {
    exhaustively(|| {
        let (ring, log) = (ring(), Log::default());
        (1..=2).for_each(|id| assert!(push(&ring, log.task(id))));
        let other = ring.clone();
        let other = spawn(move || run_one(&other));
        assert_eq!((run_one(&ring), other.join().unwrap()), (Ok(()), Ok(())));
        assert_eq!((log.sorted(), run_one(&ring)), (vec![1, 2], Err(NoTask::Empty)));
    });
}

#[test]
fn a_finished_push_is_never_hidden_by_an_unfinished_one() {
    exhaustively(|| {
        let (ring, log) = (ring(), Log::default());
        let other = producer(&ring, &log, [1]);
        push(&ring, log.task(2));
        assert_eq!(run_one(&ring), Ok(()));
        other.join().unwrap();
        drain(&ring);
        assert_eq!(log.sorted(), [1, 2]);
    });
}

#[test]
fn a_push_comes_before_a_close_or_is_refused() {
    exhaustively(|| {
        let (ring, probe) = (ring(), Probe::new());
        let (pusher, task) = (ring.clone(), probe.task());
        let pusher = spawn(move || push(&pusher, task));
        ring.close();
        assert_eq!(drain(&ring), NoTask::Closed);
        assert_eq!(pusher.join().unwrap(), probe.ran());
    });
}

#[test]
#[ignore = "one of the largest models"]
fn order_holds_while_a_producer_wraps_or_grows_the_ring() {
    with_preemptions(3, || {
        let (ring, log) = (ring(), Log::default());
        let producer = producer(&ring, &log, [1, 2, 3, 4]);
        (0..3).for_each(|_| _ = run_one(&ring));
        producer.join().unwrap();
        drain(&ring);
        assert_eq!(log.events(), [1, 2, 3, 4]);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_slow_consumer_is_lapped() {
    with_preemptions(3, || {
        let (ring, log) = (ring(), Log::default());
        push(&ring, log.task(0));
        let slow = ring.clone();
        let slow = spawn(move || run_one(&slow));
        for id in 1..=3 {
            let _ = run_one(&ring);
            push(&ring, log.task(id));
        }
        let _ = slow.join().unwrap();
        drain(&ring);
        assert_eq!(log.sorted(), [0, 1, 2, 3]);
    });
}

#[test]
fn a_slow_producer_is_lapped() {
    with_preemptions(2, || {
        let (ring, log) = (ring(), Log::default());
        let slow = producer(&ring, &log, [0]);
        for id in 1..=3 {
            push(&ring, log.task(id));
            assert_eq!(run_one(&ring), Ok(()));
        }
        slow.join().unwrap();
        push(&ring, log.task(4));
        drain(&ring);
        assert_eq!(log.sorted(), [0, 1, 2, 3, 4]);
        assert!(log.events().into_iter().filter(|&id| id != 0).is_sorted());
    });
}

#[test]
#[ignore = "one of the largest models"]
fn two_producers_race_to_grow_beside_a_consumer() {
    with_preemptions(2, || {
        let (ring, log) = (ring(), Log::default());
        push(&ring, log.task(0));
        let producers = [producer(&ring, &log, [1, 3]), producer(&ring, &log, [2])];
        (0..3).for_each(|_| _ = run_one(&ring));
        producers.into_iter().for_each(|producer| producer.join().unwrap());
        drain(&ring);
        assert_eq!(log.sorted(), [0, 1, 2, 3]);
        assert!(log.events().into_iter().filter(|&id| id != 2).is_sorted());
    });
}

#[test]
fn a_close_takes_effect_on_a_ring_that_is_growing() {
    with_preemptions(5, || {
        let (ring, log) = (ring(), Log::default());
        (1..=2).for_each(|id| assert!(push(&ring, log.task(id))));
        let (pusher, task) = (ring.clone(), log.task(3));
        let pusher = spawn(move || push(&pusher, task));
        ring.close();
        assert_eq!(drain(&ring), NoTask::Closed);
        let expected = if pusher.join().unwrap() { 1..=3 } else { 1..=2 };
        assert!(log.events().into_iter().eq(expected));
    });
}

#[test]
fn a_consumer_finds_a_task_as_long_as_pushes_lead_pops() {
    with_preemptions(3, || {
        let (ring, log) = (Arc::new(Ring::with_room_for(4)), Log::default());
        let slow = producer(&ring, &log, [1]);
        push(&ring, || ());
        let (other, task) = (ring.clone(), log.task(2));
        let other = spawn(move || {
            push(&other, task);
            run_one(&other)
        });
        assert_eq!((run_one(&ring), other.join().unwrap()), (Ok(()), Ok(())));
        slow.join().unwrap();
    });
}

//! The express ring beside the common one. In each model, one thread alone asks for vacancies.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::harness::{Log, Probe, exhaustively, spawn, with_preemptions};
use crate::queue::dual_ring::DualRing;
use crate::queue::ring::HeadHint;
use crate::task::{Job, Offer, RawTask};

fn tracks() -> Arc<DualRing> {
    Arc::new(DualRing::with_room_for(2, false))
}

fn push(tracks: &DualRing, job: impl Job) {
    assert!(tracks.push(&mut Offer::new(RawTask::new(job)), 0));
}

fn push_alone(tracks: &DualRing, job: impl Job) {
    // SAFETY: each model calls this on one thread, and closes nothing.
    match unsafe { tracks.reserve_slot(0) } {
        Some(vacancy) => _ = vacancy.fill(RawTask::new(job)),
        None => push(tracks, job),
    }
}

fn run_one<'q>(tracks: &'q DualRing, bookmark: &mut Option<HeadHint<'q>>) -> bool {
    let short_cut = bookmark.as_mut().and_then(|bookmark| tracks.pop_at(bookmark));
    let popped = short_cut.or_else(|| tracks.pop(bookmark).ok());
    popped.map(|popped| _ = popped.into_task().run()).is_some()
}

fn drain(tracks: &DualRing) {
    while run_one(tracks, &mut None) {}
}

#[test]
fn an_express_task_crosses_with_its_submitters_writes() {
    exhaustively(|| {
        let (tracks, probe) = (tracks(), Probe::new());
        let consumer = tracks.clone();
        let consumer = spawn(move || run_one(&consumer, &mut None));
        push_alone(&tracks, probe.task());
        assert_ne!(consumer.join().unwrap(), run_one(&tracks, &mut None));
        assert!(probe.ran());
    });
}

#[test]
fn one_producers_order_holds_by_whichever_rings_it_goes() {
    for by_express in 0..16 {
        with_preemptions(2, move || {
            let (tracks, log) = (tracks(), Log::default());
            let (producer, sent) = (tracks.clone(), log.clone());
            let producer = spawn(move || {
                for id in 0..4 {
                    [push, push_alone][by_express >> id & 1](&producer, sent.task(id));
                }
            });
            let mut bookmark = None;
            (0..3).for_each(|_| _ = run_one(&tracks, &mut bookmark));
            producer.join().unwrap();
            while run_one(&tracks, &mut bookmark) {}
            assert_eq!(log.events(), [0, 1, 2, 3]);
        });
    }
}

#[test]
fn a_push_that_races_a_move_of_the_junction_is_not_overtaken_later() {
    exhaustively(|| {
        let (tracks, log) = (tracks(), Log::default());
        push(&tracks, log.task(0));
        let (other, task) = (tracks.clone(), log.task(1));
        let other = spawn(move || push(&other, task));
        push_alone(&tracks, || ());
        other.join().unwrap();
        push_alone(&tracks, log.task(2));
        drain(&tracks);
        assert_eq!(log.events(), [0, 1, 2]);
    });
}

#[test]
fn a_consumer_that_is_overtaken_does_not_declare_a_new_junction_passed() {
    with_preemptions(3, || {
        let (tracks, log) = (tracks(), Log::default());
        push_alone(&tracks, || ());
        let slow = tracks.clone();
        // It takes one task at most, and runs none, so that only the order of the rest is seen.
        let slow = spawn(move || drop(slow.pop(&mut None).map(|popped| popped.into_task())));
        run_one(&tracks, &mut None);
        push(&tracks, log.task(1));
        push_alone(&tracks, log.task(2));
        push_alone(&tracks, log.task(3));
        slow.join().unwrap();
        drain(&tracks);
        assert!(log.events().is_sorted());
    });
}

#[test]
fn a_slow_consumer_is_lapped_on_the_express_ring() {
    with_preemptions(2, || {
        let (tracks, log) = (tracks(), Log::default());
        push_alone(&tracks, log.task(0));
        let slow = tracks.clone();
        let slow = spawn(move || (0..2).for_each(|_| _ = run_one(&slow, &mut None)));
        for id in 1..=3 {
            push_alone(&tracks, log.task(id));
            run_one(&tracks, &mut None);
        }
        slow.join().unwrap();
        drain(&tracks);
        assert!(log.sorted().into_iter().eq(0..=3));
    });
}

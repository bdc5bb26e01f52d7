//! The control word, and the count of places.

#![allow(clippy::duplicate_mod, reason = "these modules are private to the pool")]

#[path = "../../../src/pool/ctl.rs"]
mod ctl;
#[path = "../../../src/pool/live.rs"]
mod live;
#[path = "../../../src/pool/places.rs"]
mod places;

use std::sync::Arc;

use self::ctl::{Ctl, RunState};
use self::live::Live;
use self::places::Places;
use super::harness::{Plain, exhaustively, spawn, with_preemptions};

fn staffed(workers: usize) -> Arc<(Ctl, Places)> {
    let ctl = Ctl::new(0, workers);
    for _ in 0..workers {
        assert!(ctl.begin_start(ctl.load()));
        ctl.end_start(true);
    }
    Arc::new((ctl, Places::new(1, 1, true)))
}

fn retire((ctl, places): &(Ctl, Places), floor: usize) -> bool {
    ctl.retire(|_| floor, |rest| !places.exceed(rest))
}

#[test]
fn a_worker_that_a_submitter_relies_on_does_not_retire() {
    exhaustively(|| {
        let pool = staffed(1);
        let worker = pool.clone();
        let worker = spawn(move || retire(&worker, 0));
        assert!(take(&pool.1, 1));
        let relied_on = pool.0.load().is_steady() || pool.0.load_to_rely_on().running() == 1;
        assert_ne!(relied_on, worker.join().unwrap());
    });
}

#[test]
fn simultaneous_retirements_stop_at_the_floor() {
    exhaustively(|| {
        let pool = staffed(2);
        let other = pool.clone();
        let other = spawn(move || retire(&other, 1));
        assert_ne!(retire(&pool, 1), other.join().unwrap());
        assert_eq!(pool.0.load().running(), 1);
    });
}

#[test]
fn a_retirement_does_not_count_on_a_worker_that_is_shed() {
    exhaustively(|| {
        let pool = staffed(2);
        assert!(take(&pool.1, 2));
        pool.0.resize(0, 1);
        let other = pool.clone();
        let other = spawn(move || retire(&other, 0));
        assert_ne!(pool.0.shed(), other.join().unwrap());
    });
}

#[test]
fn a_reader_of_a_live_value_gets_its_version_or_a_later_one() {
    with_preemptions(4, || {
        let live = Arc::new(Live::new(0));
        let writer = live.clone();
        spawn(move || (1..=2).for_each(|value| _ = writer.replace(value)));
        let version = live.version();
        assert!(live.read(|&value| value) >= version);
    });
}

#[test]
fn no_start_begins_beyond_max_or_after_shutdown() {
    exhaustively(|| {
        let ctl = Arc::new(Ctl::new(1, 1));
        let start = |ctl: &Ctl| {
            let seen = ctl.load();
            !seen.is_shut_down() && seen.workers() < seen.max() && ctl.begin_start(seen)
        };
        let other = ctl.clone();
        let other = spawn(move || start(&other));
        let ours = start(&ctl);
        assert!(ctl.advance_to(RunState::Shutdown));
        let at_shutdown = ctl.load().workers();
        assert_eq!(usize::from(ours) + usize::from(other.join().unwrap()), 1);
        assert_eq!(at_shutdown, 1);
    });
}

#[test]
fn the_state_only_advances() {
    exhaustively(|| {
        let ctl = Arc::new(Ctl::new(2, 5));
        let other = ctl.clone();
        let other = spawn(move || other.advance_to(RunState::Shutdown));
        assert!(ctl.advance_to(RunState::Stop));
        other.join().unwrap();
        let end = ctl.load();
        assert_eq!((end.state(), end.core(), end.max()), (RunState::Stop, 2, 5));
    });
}

fn take(places: &Places, limit: usize) -> bool {
    places.take_up_to(1, limit).0 == 1
}

#[test]
fn the_baton_has_one_holder_at_a_time_who_sees_the_work_of_the_last() {
    with_preemptions(2, || {
        let (places, work) = (Arc::new(Places::new(1, 1, true)), Plain::new());
        let relay = move || places.take_up_to(1, 9).1.map(|_baton| work.add(1)).is_some();
        let others = [spawn(relay.clone()), spawn(relay.clone())];
        let held = [relay(), relay()].into_iter().chain(others.map(|other| other.join().unwrap()));
        assert!(held.filter(|&held| held).count() > 0 && relay());
    });
}

#[test]
fn the_last_place_goes_to_exactly_one_submitter() {
    exhaustively(|| {
        let places = Arc::new(Places::new(1, 1, true));
        assert!(take(&places, 2));
        let other = places.clone();
        let other = spawn(move || take(&other, 2));
        assert_ne!(take(&places, 2), other.join().unwrap());
    });
}

#[test]
fn a_place_carries_the_writes_of_the_task_that_gave_it_back() {
    let ways: [fn(&Places); 3] =
        [|places| places.complete(0), |places| places.complete(1), Places::release];
    for give_back in ways {
        exhaustively(move || {
            let (places, work) = (Arc::new(Places::new(1, 1, true)), Plain::new());
            assert!(take(&places, 1));
            let (worker, counter, done) = (places.clone(), places.clone(), work.clone());
            spawn(move || {
                done.add(1);
                give_back(&worker)
            });
            // This thread may refresh the cached sum, through which the news then travels.
            spawn(move || counter.exceed(0));
            if !places.exceed(0) {
                assert_eq!(work.get(), 1);
            }
        });
    }
}

#[test]
fn a_task_that_submits_another_never_leaves_all_places_free() {
    exhaustively(|| {
        let places = Arc::new(Places::new(1, 1, true));
        assert!(take(&places, 2));
        let worker = places.clone();
        spawn(move || {
            take(&worker, 2);
            worker.complete(0)
        });
        assert!(!places.are_all_free());
    });
}

//! The control word, and the count of permits.

#![allow(clippy::duplicate_mod, reason = "these modules are private to the pool")]

#[path = "../../../src/pool/admission/counter/mod.rs"]
mod counter;
#[path = "../../../src/pool/ctl.rs"]
mod ctl;
#[path = "../../../src/pool/config/versioned.rs"]
mod versioned;

use std::sync::Arc;

use self::counter::PermitCounter;
use self::ctl::{Ctl, RunState};
use self::versioned::Versioned;
use super::harness::{Plain, exhaustively, spawn, with_preemptions};
use crate::queue::Order;

fn with_workers(workers: usize) -> Arc<(Ctl, PermitCounter)> {
    let ctl = Ctl::new(0, workers);
    for _ in 0..workers {
        assert!(ctl.begin_start(ctl.load()));
        ctl.end_start(true);
    }
    Arc::new((ctl, PermitCounter::new(1, 1, Order::Fifo)))
}

fn retire((ctl, permits): &(Ctl, PermitCounter), floor: usize) -> bool {
    ctl.retire(|_| floor, |rest| !permits.holds_more_than(rest))
}

#[test]
fn a_worker_that_a_submitter_relies_on_does_not_retire() {
    exhaustively(|| {
        let pool = with_workers(1);
        let worker = pool.clone();
        let worker = spawn(move || retire(&worker, 0));
        assert!(acquire(&pool.1, 1));
        let relied_on = pool.0.load_to_rely_on().running() == 1;
        assert_ne!(relied_on, worker.join().unwrap());
    });
}

#[test]
fn simultaneous_retirements_stop_at_the_floor() {
    exhaustively(|| {
        let pool = with_workers(2);
        let other = pool.clone();
        let other = spawn(move || retire(&other, 1));
        assert_ne!(retire(&pool, 1), other.join().unwrap());
        assert_eq!(pool.0.load().running(), 1);
    });
}

#[test]
fn a_retirement_does_not_count_on_a_worker_that_leaves_above_max() {
    exhaustively(|| {
        let pool = with_workers(2);
        assert!(acquire(&pool.1, 2));
        pool.0.resize(0, 1);
        let other = pool.clone();
        let other = spawn(move || retire(&other, 0));
        assert_ne!(pool.0.leave_if_above_max(), other.join().unwrap());
    });
}

#[test]
fn a_reader_of_a_versioned_value_gets_its_version_or_a_later_one() {
    with_preemptions(4, || {
        let value_cell = Arc::new(Versioned::new(0));
        let writer = value_cell.clone();
        spawn(move || (1..=2).for_each(|value| _ = writer.replace(value)));
        let version = value_cell.version();
        assert!(value_cell.read(|&value| value) >= version);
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

fn acquire(permits: &PermitCounter, limit: usize) -> bool {
    permits.acquire_up_to(1, limit, || ()).0 == 1
}

#[test]
#[ignore = "one of the largest models"]
fn the_producer_token_has_one_holder_at_a_time_who_sees_the_work_of_the_last() {
    with_preemptions(2, || {
        let (permits, work) = (Arc::new(PermitCounter::new(1, 1, Order::Fifo)), Plain::new());
        let relay =
            move || permits.acquire_up_to(1, 9, || ()).1.map(|_token| work.add(1)).is_some();
        let others = [spawn(relay.clone()), spawn(relay.clone())];
        let held = [relay(), relay()].into_iter().chain(others.map(|other| other.join().unwrap()));
        assert!(held.filter(|&held| held).count() > 0 && relay());
    });
}

#[test]
fn the_last_permit_goes_to_exactly_one_submitter() {
    exhaustively(|| {
        let permits = Arc::new(PermitCounter::new(1, 1, Order::Fifo));
        assert!(acquire(&permits, 2));
        let other = permits.clone();
        let other = spawn(move || acquire(&other, 2));
        assert_ne!(acquire(&permits, 2), other.join().unwrap());
    });
}

#[test]
fn a_permit_carries_the_writes_of_the_task_that_gave_it_back() {
    let ways: [fn(&PermitCounter); 3] =
        [|permits| permits.complete(0), |permits| permits.complete(1), PermitCounter::release];
    for give_back in ways {
        exhaustively(move || {
            let (permits, work) = (Arc::new(PermitCounter::new(1, 1, Order::Fifo)), Plain::new());
            assert!(acquire(&permits, 1));
            let (worker, counter, done) = (permits.clone(), permits.clone(), work.clone());
            spawn(move || {
                done.add(1);
                give_back(&worker)
            });
            // This thread may refresh the cached sum, through which the news then travels.
            spawn(move || counter.holds_more_than(0));
            if !permits.holds_more_than(0) {
                assert_eq!(work.get(), 1);
            }
        });
    }
}

#[test]
fn a_task_that_submits_another_never_leaves_all_permits_free() {
    exhaustively(|| {
        let permits = Arc::new(PermitCounter::new(1, 1, Order::Fifo));
        assert!(acquire(&permits, 2));
        let worker = permits.clone();
        spawn(move || {
            acquire(&worker, 2);
            worker.complete(0)
        });
        assert!(!permits.are_all_free());
    });
}

/// Three threads race for two permits. With many CPUs, a lost CAS turns them to fetch-and-add.
#[test]
fn racing_submitters_get_exactly_the_free_permits_by_any_way_of_counting() {
    for (cpus, order, preemptions) in [(4, Order::Fifo, 3), (1, Order::Sharded, 1)] {
        with_preemptions(preemptions, move || {
            let permits = Arc::new(PermitCounter::new(cpus, 1, order));
            let submit = |permits: Arc<PermitCounter>| move || usize::from(acquire(&permits, 2));
            let others = [spawn(submit(permits.clone())), spawn(submit(permits.clone()))];
            let own = submit(permits.clone())();
            let granted = own + others.into_iter().map(|it| it.join().unwrap()).sum::<usize>();
            assert_eq!((granted, permits.held_and_completed().0), (2, 2));
        });
    }
}

#[test]
fn of_two_shards_exactly_one_gets_the_last_permit() {
    with_preemptions(3, || {
        let permits = Arc::new(PermitCounter::new(1, 1, Order::Sharded));
        let other = permits.clone();
        let other = spawn(move || acquire(&other, 1));
        assert_ne!(acquire(&permits, 1), other.join().unwrap());
    });
}

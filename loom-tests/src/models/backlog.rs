//! The overflow layer's backlog and bell, without the layer.

#![allow(clippy::duplicate_mod, reason = "these parts are private to the layer")]

#[path = "../../../src/overflow/backlog.rs"]
#[allow(clippy::module_inception)]
mod backlog;
#[path = "../../../src/overflow/bell.rs"]
mod bell;
#[path = "../../../src/overflow/id.rs"]
mod id;
#[path = "../../../src/overflow/store.rs"]
mod store;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::backlog::{Backlog, Ending, Fresh};
use self::bell::Bell;
use self::store::{Delivery, Record};
use super::harness::{Plain, exhaustively, spawn, with_preemptions};
use crate::sync::AtomicU32;
use crate::wait::Deadline;

fn add_fresh(backlog: &Backlog<()>) -> bool {
    backlog.add_fresh(Fresh { id: 0.into(), job: () }).is_ok()
}

fn add_stored(backlog: &Backlog<()>) {
    backlog.add_stored(Delivery {
        tag: 0,
        record: Record::new(0.into(), [].into()),
        start_by: None,
    });
}

#[test]
fn a_close_takes_a_job_or_counts_its_turn_until_its_work_can_be_seen() {
    let ways: [fn(&Backlog<()>); 2] = [|backlog| assert!(add_fresh(backlog)), add_stored];
    for add in ways {
        with_preemptions(3, move || {
            let (backlog, work) = (Arc::new(Backlog::new()), Plain::new());
            add(&backlog);
            let (turn, done) = (backlog.clone(), work.clone());
            let worker = spawn(move || {
                if turn.begin_turn().is_some() {
                    done.add(1);
                }
                turn.end_turn(Ending::Succeeded);
            });
            let fresh = backlog.close().len();
            if backlog.running() == 0 {
                let ran = work.get();
                assert_eq!(fresh + ran + backlog.withdraw_stored(|_| true).len(), 1);
            }
            worker.join().unwrap();
        });
    }
}

#[test]
fn a_job_comes_before_a_close_or_is_refused() {
    exhaustively(|| {
        let backlog = Arc::new(Backlog::new());
        let sender = backlog.clone();
        let sender = spawn(move || add_fresh(&sender));
        assert_eq!(backlog.close().len(), usize::from(sender.join().unwrap()));
    });
}

#[test]
fn every_turn_finds_a_job_while_the_two_kinds_come_and_go() {
    with_preemptions(4, || {
        let backlog = Arc::new(Backlog::new());
        let other = backlog.clone();
        let other = spawn(move || {
            add_fresh(&other);
            assert!(other.begin_turn().is_some());
        });
        add_stored(&backlog);
        assert!(backlog.begin_turn().is_some());
        other.join().unwrap();
    });
}

#[test]
fn a_ring_is_heard_with_its_reason_although_the_bell_was_rung_before() {
    exhaustively(|| {
        let (bell, news) = (Bell::new(), Arc::new(AtomicU32::new(0)));
        bell.ring();
        let (ringer, reason) = (bell.clone(), news.clone());
        spawn(move || {
            reason.store(1, Relaxed);
            ringer.ring();
        });
        while news.load(Relaxed) == 0 {
            bell.wait(Deadline::Never);
        }
    });
}

//! The overflow layer's `Backlog` and `Notify`, each on its own.

#![allow(clippy::duplicate_mod, reason = "these parts are private to the layer")]

#[path = "../../../src/overflow/state/backlog.rs"]
#[allow(clippy::module_inception)]
mod backlog;
#[path = "../../../src/overflow/notify.rs"]
mod notify;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::backlog::{Backlog, Fresh, RunOutcome};
use self::notify::Notify;
use super::harness::{Plain, exhaustively, spawn, with_preemptions};
use crate::overflow::{Delivery, Record};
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
fn a_close_takes_a_job_or_counts_it_as_running_until_its_work_can_be_seen() {
    let ways: [fn(&Backlog<()>); 2] = [|backlog| assert!(add_fresh(backlog)), add_stored];
    for add in ways {
        with_preemptions(3, move || {
            let (backlog, work) = (Arc::new(Backlog::new()), Plain::new());
            add(&backlog);
            let (runner, done) = (backlog.clone(), work.clone());
            let worker = spawn(move || {
                if runner.begin_run().is_some() {
                    done.add(1);
                }
                runner.end_run(RunOutcome::Succeeded);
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
fn every_runner_finds_a_job_while_fresh_and_stored_jobs_are_added() {
    with_preemptions(4, || {
        let backlog = Arc::new(Backlog::new());
        let other = backlog.clone();
        let other = spawn(move || {
            add_fresh(&other);
            assert!(other.begin_run().is_some());
        });
        add_stored(&backlog);
        assert!(backlog.begin_run().is_some());
        other.join().unwrap();
    });
}

#[test]
fn a_waiter_sees_the_change_although_an_earlier_notification_was_pending() {
    exhaustively(|| {
        let (wakeup, changed) = (Notify::new(), Arc::new(AtomicU32::new(0)));
        wakeup.notify();
        let (notifier, change) = (wakeup.clone(), changed.clone());
        spawn(move || {
            change.store(1, Relaxed);
            notifier.notify();
        });
        while changed.load(Relaxed) == 0 {
            wakeup.wait(Deadline::Never);
        }
    });
}

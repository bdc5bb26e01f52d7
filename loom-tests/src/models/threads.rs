//! The spawner, the alarm thread, and what passes between a worker and its stand-in.

#![allow(clippy::duplicate_mod, reason = "these modules are private to the pool")]

#[path = "../../../src/pool/worker_set/alarms.rs"]
mod alarms;
#[path = "../../../src/pool/worker_set/spawner.rs"]
mod spawner;
#[path = "../../../src/pool/worker/stand_in.rs"]
mod stand_in;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use self::spawner::Spawner;
use self::stand_in::StandIn;
use super::harness::{
    Gate, Plain, block_on, bounded, finish, sized, spawn, unexplored, with_preemptions,
};
use crate::sync::thread::{Builder, time_out_from_now_on};
use crate::task::{Awaited, Runner, TaskError};
use crate::wait::Moment;

#[test]
fn a_spawn_that_races_the_spawners_end_still_gets_its_thread() {
    with_preemptions(2, || {
        let (spawner, work) = (Arc::new(Spawner::new()), Plain::new());
        spawner.start().unwrap();
        let (stopper, body) = (spawner.clone(), work.clone());
        spawn(move || stopper.stop());
        spawner.spawn(Builder::new(), move || body.add(1)).unwrap().join().unwrap();
        assert_eq!(work.get(), 1);
        spawner.join();
    });
}

#[test]
fn a_sooner_call_reaches_a_spawner_that_is_going_to_wait_for_a_later_one() {
    with_preemptions(3, || {
        let (spawner, called) = (Spawner::new(), Gate::default());
        let _later = spawner.call_at(Moment::after(Duration::from_secs(1)), || unreachable!());
        spawner.call_at(Moment::now(), called.opener()).unwrap().detach();
        called.wait();
        spawner.stop();
        spawner.join();
    });
}

#[test]
fn an_awaited_handle_resolves_at_its_expiry_though_the_worker_is_stuck() {
    // So short a wait always times out.
    const LIMIT: Duration = Duration::from_micros(60);

    bounded(|| {
        let pool = sized(1, 1, 1).build().unwrap();
        let gate = Gate::holding(&pool);
        let mut task = unexplored(|| pool.task().expires_in(LIMIT).submit(|| ()).unwrap());
        // The alarm may find the waker of the first poll, of the second, or none.
        _ = Pin::new(&mut task).poll(&mut Context::from_waker(Waker::noop())).map(|outcome| {
            assert_eq!(outcome, Err(TaskError::Expired));
        });
        if !task.is_finished() {
            assert_eq!(block_on(task), Err(TaskError::Expired));
        }
        unexplored(|| gate.open());
        finish(pool);
    });
}

struct Waiting;

impl Awaited for Waiting {
    fn is_waiting(&self) -> bool {
        true
    }

    fn has_ended(&self) -> bool {
        false
    }

    fn run(&self, _: &dyn Runner) -> bool {
        unreachable!("these models have no runner")
    }
}

/// Makes a request, and starts a thread for it if there is none. That adds 1 to `work` for each.
fn request(stand_in: &Arc<StandIn>, task: &Arc<dyn Awaited>, work: &Plain, lingers: bool) {
    stand_in.post(Arc::downgrade(task), stand_in.open_request().0);
    if stand_in.start_thread_if_needed(|| ()).is_some() {
        let (stand_in, work) = (stand_in.clone(), work.clone());
        spawn(move || {
            if !lingers {
                time_out_from_now_on();
            }
            stand_in.serve(|_| {
                work.add(1);
                true
            });
        });
    }
}

#[test]
fn a_request_is_served_whether_or_not_the_thread_has_just_ended() {
    for lingers in [false, true] {
        with_preemptions(2, move || {
            let (stand_in, work) = (StandIn::new(), Plain::new());
            let task: Arc<dyn Awaited> = Arc::new(Waiting);
            for served in 1..=2 {
                request(&stand_in, &task, &work, lingers);
                stand_in.wait_until_served();
                assert_eq!(work.get(), served);
                stand_in.end_round();
            }
            stand_in.dismiss();
        });
    }
}

#[test]
fn nothing_runs_on_a_stand_in_once_its_worker_has_gone_on() {
    with_preemptions(3, || {
        let (stand_in, work) = (StandIn::new(), Plain::new());
        let task: Arc<dyn Awaited> = Arc::new(Waiting);
        request(&stand_in, &task, &work, true);
        stand_in.end_round();
        stand_in.wait_until_served();
        work.add(1);
        // An alarm of the round that has ended.
        stand_in.post(Arc::downgrade(&task), 0);
        work.add(1);
        stand_in.dismiss();
    });
}

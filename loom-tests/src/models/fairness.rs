//! Waiting for room in turn: promise 12. Every waiter is starving here from the start.
//!
//! These models have a pool's admission and nothing else. The main thread holds the permits.

#![allow(clippy::duplicate_mod, dead_code, reason = "this module is private to the pool")]

#[path = "../../../src/pool/admission/mod.rs"]
mod admission;

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use loom::thread::{JoinHandle, yield_now};

use self::admission::{Admission, PoolView, WaitLimits, await_permit, block_for_permit};
use super::harness::{Log, block_on, spawn, unexplored, with_preemptions};
use crate::pool::RejectReason;
use crate::queue::Order;
use crate::sync::thread;
use crate::wait::{Deadline, Spinner};

type Alarm = fn(&Room, &Admission);

struct Room {
    admission: Admission,
    alarm: std::sync::Mutex<Option<Alarm>>,
    /// Who has got a permit, in order.
    log: Log,
}

impl PoolView for Room {
    fn is_shut_down(&self) -> bool {
        false
    }

    fn has_had_deadlines(&self) -> bool {
        false
    }

    fn plan_sweep(&self) {}

    fn remove_expired(&self) -> bool {
        false
    }

    fn spinner(&self) -> Spinner {
        Spinner::for_cpus(1)
    }

    fn call_after(&self, _delay: Duration, call: Alarm) -> bool {
        *self.alarm.lock().unwrap() = Some(call);
        true
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Thread,
    Future,
}

impl Room {
    fn full(permits: usize) -> Arc<Self> {
        let admission = Admission::new(permits, 0, 1, Order::Fifo);
        let room = Self { admission, alarm: None.into(), log: Log::default() };
        (0..permits).for_each(|_| assert!(room.try_take()));
        Arc::new(room)
    }

    fn try_take(&self) -> bool {
        self.admission.try_acquire(self).map(|mut grant| grant.take_permit().spend()).is_ok()
    }

    fn block(&self, deadline: Deadline) -> Result<(), RejectReason> {
        let (is_wanted, must_overcommit) = (&|_| true, &|| false);
        let limits = WaitLimits { deadline, recheck: Duration::MAX, is_wanted, must_overcommit };
        block_for_permit(&self.admission, self, &limits).map(|mut it| it.take_permit().spend())
    }

    async fn take(&self) {
        await_permit(&self.admission, self).await.unwrap().spend();
    }

    /// Starts a waiter that keeps its permit.
    fn arriving(self: &Arc<Self>, kind: Kind, id: u32) -> JoinHandle<()> {
        let room = self.clone();
        spawn(move || {
            match kind {
                Kind::Thread => room.block(Deadline::Never).unwrap(),
                Kind::Future => block_on(room.take()),
            }
            room.log.push(id);
        })
    }

    /// Like `arriving`, and lets it go to sleep.
    fn asleep(self: &Arc<Self>, kind: Kind, id: u32) -> JoinHandle<()> {
        unexplored(|| {
            let before = self.admission.waiting();
            let waiter = self.arriving(kind, id);
            while self.admission.waiting() == before {
                yield_now();
            }
            waiter
        })
    }

    /// Lets a grace period pass, and makes the call that is due.
    fn ring(&self) {
        thread::time_out_from_now_on();
        thread::park_timeout(Duration::from_secs(1));
        let alarm = self.alarm.lock().unwrap().take();
        alarm.into_iter().for_each(|call| call(self, &self.admission));
    }
}

fn poll_once(future: Pin<&mut impl Future>) {
    assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

fn each_pair(preemptions: usize, model: fn(Kind, Kind)) {
    for first in [Kind::Thread, Kind::Future] {
        for second in [Kind::Thread, Kind::Future] {
            with_preemptions(preemptions, move || model(first, second));
        }
    }
}

#[test]
fn the_last_permit_goes_to_the_older_waiter() {
    each_pair(2, |first, second| {
        let room = Room::full(1);
        let (older, younger) = (room.asleep(first, 1), room.asleep(second, 2));
        room.admission.release();
        older.join().unwrap();
        assert_eq!(room.log.events(), [1]);
        unexplored(|| {
            room.admission.release();
            younger.join().unwrap();
        });
    });
}

#[test]
#[ignore = "one of the largest models"]
fn two_permits_reach_a_sleeping_waiter_and_one_that_is_arriving() {
    each_pair(1, |first, second| {
        let room = Room::full(2);
        let waiters = [room.asleep(first, 1), room.arriving(second, 2)];
        (0..2).for_each(|_| room.admission.release());
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}

#[test]
fn a_newcomer_leaves_the_last_permit_to_a_starving_waiter() {
    for kind in [Kind::Thread, Kind::Future] {
        with_preemptions(3, move || {
            let room = Room::full(1);
            let waiter = room.asleep(kind, 1);
            room.admission.release();
            assert!(!room.try_take());
            waiter.join().unwrap();
        });
    }
}

#[test]
fn a_future_that_is_dropped_passes_on_its_turn() {
    for kind in [Kind::Thread, Kind::Future] {
        with_preemptions(2, move || {
            let room = Room::full(1);
            let mut first = Box::pin(room.take());
            unexplored(|| poll_once(first.as_mut()));
            let next = room.arriving(kind, 1);
            room.admission.release();
            drop(first);
            next.join().unwrap();
        });
    }
}

#[test]
fn a_future_that_is_no_longer_polled_is_passed_over() {
    for kind in [Kind::Thread, Kind::Future] {
        with_preemptions(2, move || {
            let room = Room::full(1);
            let mut neglected = pin!(room.take());
            unexplored(|| poll_once(neglected.as_mut()));
            let next = room.asleep(kind, 1);
            room.admission.release();
            (0..2).for_each(|_| room.ring());
            next.join().unwrap();
        });
    }
}

#[test]
fn a_future_that_comes_late_takes_its_place_again_and_can_lose_it_again() {
    with_preemptions(2, || {
        let room = Room::full(1);
        let mut late = pin!(room.take());
        unexplored(|| {
            poll_once(late.as_mut());
            room.admission.signal_room();
            (0..2).for_each(|_| room.ring());
        });
        let next = room.asleep(Kind::Future, 1);
        poll_once(late.as_mut());
        room.admission.release();
        assert!(room.log.events().is_empty());
        (0..2).for_each(|_| room.ring());
        next.join().unwrap();
    });
}

#[test]
fn a_waiter_gets_into_a_pool_that_overcommits_keep_full() {
    for kind in [Kind::Thread, Kind::Future] {
        with_preemptions(3, move || {
            let room = Room::full(1);
            let waiter = room.asleep(kind, 1);
            // A task submits the next, and ends.
            room.admission.overcommit(&*room).unwrap().take_permit().spend();
            room.admission.release();
            waiter.join().unwrap();
        });
    }
}

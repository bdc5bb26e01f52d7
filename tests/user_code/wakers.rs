//! The clone, the wake and the drop of a waker, in each of the library's futures.

#![allow(unsafe_code, reason = "a waker can have a clone of its own only through a vtable")]

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, RawWaker, RawWakerVTable, Waker};

use ctlpool::{TaskError, WhenFull};

use crate::case::Goes::{self, Nowhere, ToCaller};
use crate::case::On::{self, Caller, Worker};
use crate::case::{Case, check, small};
use crate::support::Gate;

/// Each pointer that these get comes from `raw_waker`, and owns one count of an `Arc<Case>`.
static VTABLE: RawWakerVTable = RawWakerVTable::new(
    |data| {
        // SAFETY: the waker that is cloned keeps the case alive.
        let case = unsafe { &*data.cast::<Case>() };
        case.reach("clone");
        raw_waker(case)
    },
    // SAFETY: the waker is consumed, and its count with it.
    |data| unsafe { Arc::from_raw(data.cast::<Case>()) }.reach("wake"),
    // SAFETY: the waker that is borrowed keeps the case alive.
    |data| unsafe { &*data.cast::<Case>() }.reach("wake"),
    // SAFETY: the waker is consumed, and its count with it.
    |data| unsafe { Arc::from_raw(data.cast::<Case>()) }.reach("drop"),
);

fn raw_waker(case: &Case) -> RawWaker {
    RawWaker::new(Arc::into_raw(Arc::new(case.clone())).cast(), &VTABLE)
}

fn waker(case: &Case) -> Waker {
    // SAFETY: the vtable matches the pointer, and a `Case` is `Send` and `Sync`.
    unsafe { Waker::from_raw(raw_waker(case)) }
}

pub type AnyFuture = Pin<Box<dyn Future<Output = ()>>>;

fn is_pending(future: &mut (impl Future + Unpin), waker: &Waker) -> bool {
    Pin::new(future).poll(&mut Context::from_waker(waker)).is_pending()
}

/// `set_up` returns a future, and a value whose drop lets the thread `woken_on` wake it.
pub fn check_future<Hold: 'static>(woken_on: On, set_up: fn(&Case) -> (AnyFuture, Hold)) {
    let check_step = |on: On, goes: Goes, step: fn(&Case, AnyFuture, Hold, &Waker)| {
        check(on, goes, move |case| {
            let (future, hold) = set_up(case);
            step(case, future, hold, &waker(case));
        });
    };
    check_step(Caller, ToCaller, |case, mut future, _hold, waker| {
        case.arm("clone");
        case.call(|| is_pending(&mut future, waker));
    });
    check_step(woken_on, Nowhere, |case, mut future, hold, waker| {
        assert!(is_pending(&mut future, waker));
        case.arm("wake");
        drop(hold);
        case.await_act();
        pollster::block_on(future);
    });
    // A later poll replaces the waker.
    check_step(Caller, Nowhere, |case, mut future, hold, waker| {
        assert!(is_pending(&mut future, waker));
        case.arm("drop");
        if is_pending(&mut future, Waker::noop()) {
            drop(hold);
            pollster::block_on(future);
        }
        case.await_act();
    });
    check_step(Caller, Nowhere, |case, mut future, _hold, waker| {
        assert!(is_pending(&mut future, waker));
        case.arm("drop");
        drop(future);
        case.await_act();
    });
}

#[test]
fn of_a_handle() {
    check_future(Worker, |case| {
        let (pool, gate) = case.build_held(small());
        let task = pool.submit(|| 7).unwrap();
        (Box::pin(async { assert_eq!(task.await, Ok(7)) }), gate)
    });
}

#[test]
fn of_a_handle_whose_task_is_cancelled_or_taken_out() {
    for is_cancelled in [true, false] {
        check(Caller, Nowhere, move |case| {
            let pool = case.build(small());
            let _gate = Gate::holding(&pool, 1);
            let (mut task, waker) = (pool.submit(|| ()).unwrap(), waker(case));
            assert!(is_pending(&mut task, &waker));
            case.arm("wake");
            let expected = if is_cancelled {
                task.cancel();
                TaskError::Cancelled
            } else {
                drop(pool.shutdown_now());
                TaskError::Discarded
            };
            assert_eq!(task.join(), Err(expected));
        });
    }
}

/// Returns a future that waits for room. Nothing frees any while the scenario's own thread is in
/// the user's code, so the pool rejects that code's tasks.
fn waiting_for_room(case: &Case) -> (impl Fn() -> AnyFuture + use<>, Gate) {
    let (pool, gate) = case.build_full(small().when_full(WhenFull::Reject));
    let future = move || -> AnyFuture {
        let pool = pool.clone();
        Box::pin(async move { _ = pool.execute_async(|| ()).await })
    };
    (future, gate)
}

#[test]
fn of_the_first_future_that_waits_for_room() {
    check_future(Worker, |case| {
        let (future, gate) = waiting_for_room(case);
        (future(), gate)
    });
}

#[test]
fn of_a_future_that_waits_for_room_behind_another() {
    check_future(Caller, |case| {
        let (future, gate) = waiting_for_room(case);
        let mut first = future();
        assert!(is_pending(&mut first, Waker::noop()));
        (future(), (first, gate))
    });
}

#[test]
fn of_a_future_that_waits_for_room_during_a_shutdown() {
    check(Caller, Nowhere, |case| {
        let (pool, _gate) = case.build_full(small());
        let (mut future, waker) = (Box::pin(pool.execute_async(|| ())), waker(case));
        assert!(is_pending(&mut future, &waker));
        case.arm("wake");
        pool.shutdown_now().into_iter().for_each(ctlpool::Task::run);
        pollster::block_on(future).unwrap_err();
    });
}

#[test]
fn of_idle() {
    check_future(Worker, |case| {
        let (pool, gate) = case.build_held(small());
        (Box::pin(pool.idle()), gate)
    });
}

#[test]
fn of_terminated() {
    check_future(Worker, |case| {
        let (pool, gate) = case.build_held(small());
        pool.shutdown();
        (Box::pin(pool.terminated()), gate)
    });
}

#[test]
fn of_terminated_when_a_thread_starts() {
    check(Caller, Nowhere, |case| {
        let (mut future, waker) = (Box::pin(case.build(small()).terminated()), waker(case));
        assert!(is_pending(&mut future, &waker));
        case.arm("wake");
        assert!(case.add_task());
    });
}

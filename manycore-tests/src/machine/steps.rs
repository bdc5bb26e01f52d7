//! What a simulated thread can do. Each step costs time, and may let other threads go first.

use std::panic::Location;

use super::access::{Access, Kind};
use super::costs::{CLOCK_READ, LOCKED, PAUSE, SPAWN, SYSTEM_CALL, Time, US};
use super::meters::now;
use super::state::with;
use super::threads::{start, suspend};

/// Long work is cut into pieces of this length, between which it can be preempted.
const WORK_PIECE: Time = 10 * US;

/// Charges an access, which the caller must then make at once.
#[track_caller]
pub(crate) fn access(address: usize, kind: Kind) {
    let access = Access { address, kind, site: Location::caller() };
    while !with(|machine| machine.try_access(access)) {
        suspend();
    }
}

/// Computes for about this long, without touching shared memory.
pub(crate) fn work(mut length: Time) {
    while length > 0 {
        let piece = length.min(WORK_PIECE);
        with(|machine| machine.compute(piece));
        wait_for_others(with(|machine| machine.private_lead()));
        length -= piece;
    }
}

pub(crate) fn pause() {
    with(|machine| machine.compute(PAUSE));
    // No other thread can tell when a pause ends, so a long series of them needs few switches.
    wait_for_others(WORK_PIECE);
}

pub(crate) fn fence() {
    with(|machine| machine.serialize(LOCKED));
}

pub(crate) fn read_clock() -> Time {
    work(CLOCK_READ);
    now()
}

pub(crate) fn spawn(stack_size: usize, body: impl FnOnce() + 'static) {
    enter_kernel(SPAWN);
    start(stack_size, body);
}

pub(crate) fn yield_now() {
    enter_kernel(SYSTEM_CALL);
    if with(|machine| machine.scheduler().yield_core()) {
        suspend();
    }
}

/// Blocks until a wake or the limit, if `must_wait`, which must take no step.
pub(crate) fn futex_wait(futex: usize, limit: Option<Time>, must_wait: impl FnOnce() -> bool) {
    enter_kernel(SYSTEM_CALL);
    if must_wait() {
        with(|machine| machine.scheduler().block(futex, limit));
        suspend();
    }
}

/// Wakes one thread. Returns false if none was waiting.
pub(crate) fn futex_wake(futex: usize) -> bool {
    enter_kernel(SYSTEM_CALL);
    with(|machine| machine.scheduler().wake(futex))
}

fn enter_kernel(cost: Time) {
    with(|machine| machine.serialize(cost));
    wait_for_others(0);
}

fn wait_for_others(lead: Time) {
    while !with(|machine| machine.scheduler().may_step(lead)) {
        suspend();
    }
}

//! Signals that one thread raises for another: an idle moment, a stop, and a cycle of waits.

#![allow(clippy::duplicate_mod, dead_code, reason = "these modules are private to the pool")]

#[path = "../../../src/pool/admission/idle.rs"]
mod idle;
#[path = "../../../src/pool/worker_set/wait_graph.rs"]
mod wait_graph;

/// Where `wait_graph` looks for `PoolId`.
mod context {
    pub(super) use crate::pool::PoolId;
}

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::idle::IdleWaiters;
use self::wait_graph::WaitEdge;
use super::harness::{block_on, exhaustively, spawn, unexplored, with_preemptions};
use crate::pool::PoolId;
use crate::sync::AtomicU64;
use crate::task::{announce_stop, is_stop_requested, with_stop_signal};
use crate::wait::Deadline;

#[test]
fn a_ticket_is_not_called_while_its_taker_holds_a_permit() {
    exhaustively(|| {
        let (waiters, held) = (Arc::new(IdleWaiters::new()), Arc::new(AtomicU64::new(0)));
        let earlier = waiters.take_ticket();
        let submitter = spawn({
            let (waiters, held) = (waiters.clone(), held.clone());
            move || {
                held.fetch_add(1, Relaxed);
                waiters.take_ticket()
            }
        });
        let mut was_idle = false;
        waiters.signal_if(|| {
            was_idle = held.load(Relaxed) == 0;
            was_idle
        });
        let later = submitter.join().unwrap();
        let is_called = |ticket| waiters.block(ticket, Deadline::after(Duration::ZERO));
        assert_eq!([earlier, later].map(is_called), [was_idle, false]);
    });
}

#[test]
fn a_cached_answer_never_hides_a_stop() {
    exhaustively(|| {
        let flag = Arc::new(AtomicU64::new(0));
        let is_raised = || flag.load(Relaxed) != 0;
        let child = || {
            assert!(!is_stop_requested());
            let flag = flag.clone();
            let canceller = spawn(move || {
                flag.fetch_add(1, Relaxed);
                announce_stop();
            });
            is_stop_requested();
            canceller.join().unwrap();
            assert!(is_stop_requested());
        };
        with_stop_signal(&is_raised, || with_stop_signal(&|| false, child));
    });
}

#[test]
fn a_future_gives_way_once_the_wait_that_it_left_that_to_has_ended() {
    with_preemptions(3, || {
        let [one, other] = [(); 2].map(|()| PoolId::unique());
        let (_join, for_room, own) = unexplored(|| {
            // Creates the list of watchers, which would otherwise order the two threads.
            WaitEdge::wake_cycle_watchers();
            let add = WaitEdge::add;
            (add(one, other, false), add(one, other, true), add(other, one, true))
        });
        let leaver = spawn(move || drop(for_room));
        block_on(WaitEdge::watch_cycles(|| !own.cycle().unwrap().has_breakable_predecessor));
        leaver.join().unwrap();
    });
}

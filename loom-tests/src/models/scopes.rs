//! A scope's owner and its helpers.

#![allow(clippy::duplicate_mod, dead_code, reason = "this module is private to `scope`")]

#[path = "../../../src/scope/state.rs"]
mod state;

use std::sync::Arc;

use self::state::ScopeState;
use super::harness::{
    Gate, Plain, asleep, bounded, exhaustively, expect_all_permits_free, finish, sized, spawn,
    unexplored,
};
use crate::sync::deque::Worker as Deque;

#[test]
fn a_scope_is_not_done_while_a_helper_has_a_task_or_has_left_one() {
    for leaves_a_task in [false, true] {
        exhaustively(move || {
            let (state, work) = (Arc::new(ScopeState::new()), Plain::new());
            let deque = state.lend_deque(|deque| {
                deque.push(());
                (Deque::new_lifo(), deque)
            });
            let helper = spawn({
                let (state, work) = (state.clone(), work.clone());
                move || {
                    state.while_busy(|| {
                        deque.pop().unwrap();
                        work.add(1);
                        if leaves_a_task {
                            deque.push(());
                        }
                    });
                }
            });
            if state.is_done() {
                assert_eq!((work.get(), leaves_a_task), (1, false));
            }
            helper.join().unwrap();
        });
    }
}

#[test]
#[ignore = "one of the largest models"]
fn a_scope_ends_after_its_tasks_and_their_children() {
    bounded(|| {
        let (pool, work) = (asleep(sized(1, 1, 0)), [Plain::new(), Plain::new()]);
        pool.scope(|scope| {
            scope.spawn(|scope| {
                scope.spawn(|_| work[1].add(1));
                work[0].add(1);
            });
        });
        assert_eq!(work.each_ref().map(Plain::get), [1, 1]);
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_helper_that_is_leaving_does_not_miss_a_task() {
    bounded(|| {
        let (pool, ran) = (asleep(sized(2, 2, 0)), [Gate::default(), Gate::default()]);
        pool.scope(|scope| {
            unexplored(|| scope.spawn(|_| ran[0].open()));
            ran[0].wait();
            scope.spawn(|_| ran[1].open());
            unexplored(|| ran[1].wait());
        });
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn an_owner_that_is_falling_asleep_does_not_miss_a_task() {
    bounded(|| {
        let (pool, [stolen, child_ran]) =
            (asleep(sized(1, 1, 0)), [Gate::default(), Gate::default()]);
        pool.scope(|scope| {
            scope.spawn(|scope| {
                stolen.open();
                scope.spawn(|_| child_ran.open());
                child_ran.wait();
            });
            stolen.wait();
        });
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_thief_passes_on_the_call_for_help() {
    bounded(|| {
        let (pool, [second_ran, first_ran]) =
            (asleep(sized(2, 2, 0)), [Gate::default(), Gate::default()]);
        pool.scope(|scope| {
            unexplored(|| {
                scope.spawn(|_| {
                    second_ran.wait();
                    first_ran.open()
                })
            });
            scope.spawn(|_| second_ran.open());
            unexplored(|| first_ran.wait());
        });
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_scope_that_has_ended_holds_no_room() {
    for capacity in [0, 1] {
        bounded(move || {
            let (pool, gate) = (asleep(sized(1, 1, capacity)), Gate::default());
            pool.scope(|scope| scope.spawn(|_| ()));
            unexplored(|| {
                (0..1 + capacity).for_each(|_| pool.try_execute(gate.task()).unwrap());
                gate.open();
            });
            expect_all_permits_free(pool, 1 + capacity);
        });
    }
}

#[test]
#[ignore = "one of the largest models"]
fn the_tasks_that_a_helper_leaves_behind_when_it_gives_way_still_run() {
    bounded(|| {
        let (pool, work, [stolen, go_on, hold]) =
            (asleep(sized(1, 1, 1)), Plain::new(), [(); 3].map(|()| Gate::default()));
        pool.scope(|scope| {
            unexplored(|| {
                scope.spawn(|scope| {
                    pool.execute(hold.task()).unwrap();
                    stolen.open();
                    go_on.wait();
                    scope.spawn(|_| work.add(1));
                });
                stolen.wait();
            });
            go_on.open();
        });
        assert_eq!(work.get(), 1);
        hold.open();
        finish(pool);
    });
}

//! A scope's owner and its helpers.

use super::harness::{Gate, Plain, asleep, bounded, finish, sized, unexplored};

#[test]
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

//! Tasks, hooks, factories, policies, iterators and the closure of `reconfigure`.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use ctlpool::{Builder, Completions, Scheduler, WhenFull};

use crate::case::Goes::{Nowhere, ToCaller, ToHandle, ToOnPanic};
use crate::case::On::{Caller, Starter, Timer, Worker};
use crate::case::{Act, Case, check, small};
use crate::support::{Gate, TIMEOUT, fail};

#[test]
fn a_task_on_a_worker() {
    check(Worker, ToOnPanic, |case| case.build_held(small()).0.execute(case.code()).unwrap());
    check(Worker, ToHandle, |case| {
        case.note_outcome(case.build(small()).submit(case.code()).unwrap().join());
    });
}

#[test]
fn a_task_that_a_worker_joins_or_awaits() {
    for is_awaited in [false, true] {
        check(Worker, ToHandle, move |case| {
            let (pool, code) = (case.build(small()), case.code());
            let own = pool.clone();
            let outer = pool.submit(move || {
                let inner = own.submit(code).unwrap();
                if is_awaited { pollster::block_on(inner) } else { inner.join() }
            });
            case.note_outcome(outer.unwrap().join().unwrap());
        });
    }
}

#[test]
fn a_task_on_its_submitter() {
    check(Caller, ToOnPanic, |case| {
        let (pool, _gate) = case.build_full(small().when_full(WhenFull::CallerRuns));
        pool.execute(case.code()).unwrap();
    });
}

#[test]
fn a_timer_and_a_periodic_job() {
    check(Worker, ToHandle, |case| {
        let timers = Scheduler::new(case.build(small()));
        case.note_outcome(timers.schedule(Duration::ZERO, case.code()).unwrap().join());
    });
    check(Worker, ToOnPanic, |case| {
        let timers = Scheduler::new(case.build(small()));
        let job = timers.schedule_with_fixed_delay(Duration::ZERO, Duration::ZERO, case.code());
        let job = job.unwrap();
        case.await_unless_shut_down("the job has gone on", || job.runs() >= 2);
    });
}

#[test]
fn the_body_of_a_scope_and_its_tasks() {
    check(Caller, ToCaller, |case| {
        let (pool, code, mut has_run) = (case.build(small()), case.code(), false);
        case.call(|| {
            pool.scope(|scope| {
                scope.spawn(|_| has_run = true);
                code();
            })
        });
        assert!(has_run);
    });
    check(Worker, ToCaller, |case| {
        let (pool, code) = (case.build(small()), case.code());
        case.call(|| {
            pool.scope(|scope| {
                scope.spawn(|_| code());
                case.await_act();
            })
        });
    });
}

#[test]
fn the_hooks_around_a_thread_and_a_task() {
    type Code = Box<dyn Fn() + Send + Sync>;
    let hooks: [fn(Builder, Code) -> Builder; 4] = [
        |builder, code| builder.on_thread_start(move |_| code()),
        |builder, code| builder.before_task(code),
        |builder, code| builder.after_task(move |_| code()),
        // The worker retires, so the pool is still open.
        |builder, code| {
            builder.core_threads(0).keep_alive(Duration::ZERO).on_thread_stop(move |_| code())
        },
    ];
    for add_hook in hooks {
        check(Worker, ToOnPanic, move |case| {
            case.build(add_hook(small(), Box::new(case.code())));
            assert!(case.add_task());
        });
    }
}

#[test]
fn on_terminated() {
    check(Caller, ToOnPanic, |case| case.build(small().on_terminated(case.code())).shutdown());
    check(Worker, ToOnPanic, |case| {
        let (pool, _gate) = case.build_held(small().on_terminated(case.code()));
        pool.shutdown();
    });
}

#[test]
fn on_panic() {
    check(Worker, Nowhere, |case| {
        case.arm("on_panic");
        case.build_held(small()).0.execute(|| fail("the task")).unwrap();
    });
    check(Caller, Nowhere, |case| {
        let pool = case.build(small());
        let unread = pool.submit(|| -> () { fail("the task") }).unwrap();
        pool.wait_idle();
        case.arm("on_panic");
        drop(unread);
    });
}

/// A builder whose factory runs `code` before or after it spawns the thread.
fn with_factory(case: &Case, spawns_first: bool) -> Builder {
    let code = case.code();
    small().thread_factory(move |thread| {
        if spawns_first {
            return thread.spawn().inspect(|()| code());
        }
        code();
        thread.spawn()
    })
}

#[test]
fn a_thread_factory() {
    for spawns_first in [false, true] {
        check(Caller, ToOnPanic, move |case| {
            case.build(with_factory(case, spawns_first));
            assert_eq!(case.add_task(), spawns_first || case.act() != Act::Panic);
        });
    }
}

#[test]
fn a_thread_factory_for_a_timer_or_a_stand_in() {
    check(Timer, ToOnPanic, |case| {
        let timers = Scheduler::new(case.build(with_factory(case, false)));
        assert_eq!(timers.schedule(Duration::ZERO, || 7).unwrap().join(), Ok(7));
    });
    check(Starter, ToOnPanic, |case| {
        let pool = case.build(with_factory(case, false));
        let own = pool.clone();
        let outer = pool.submit(move || own.submit(|| 7).unwrap().join_timeout(TIMEOUT / 2));
        assert_eq!(outer.unwrap().join(), Ok(Some(Ok(7))));
    });
}

#[test]
fn a_factorys_wrapper_before_and_after_the_worker() {
    for works_first in [false, true] {
        check(Worker, ToOnPanic, move |case| {
            let code = case.code();
            let retiring = small().core_threads(0).keep_alive(Duration::ZERO);
            case.build(retiring.thread_factory(move |thread| {
                let code = code.clone();
                thread.spawn_with(move |work| {
                    if works_first {
                        work();
                    }
                    code();
                    work();
                })
            }));
            assert!(case.add_task());
        });
    }
}

/// An error whose `Display` and destructor are steps of the case that it names.
#[derive(Debug)]
pub struct UsersError(pub String);

impl fmt::Display for UsersError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Case::reach_by_name(&self.0, "display the error");
        f.write_str("the user's error")
    }
}

impl Error for UsersError {}

impl Drop for UsersError {
    fn drop(&mut self) {
        Case::reach_by_name(&self.0, "drop the error");
    }
}

/// A builder whose factory refuses the first thread.
pub fn refusing_once(case: &Case) -> Builder {
    let name = case.name().to_owned();
    small().thread_factory(move |thread| match thread.number() {
        1 => Err(io::Error::other(UsersError(name.clone()))),
        _ => thread.spawn(),
    })
}

#[test]
fn the_destructor_of_a_factorys_error() {
    check(Caller, ToOnPanic, |case| {
        case.build(refusing_once(case));
        case.arm("drop the error");
        case.add_task();
    });
}

#[test]
fn a_custom_policy() {
    check(Caller, ToCaller, |case| {
        let (pool, _gate) = case.build_full(small());
        let code = case.code();
        let policy = WhenFull::custom(move |task, _| {
            code();
            Err(task)
        });
        pool.reconfigure(|config| config.when_full = policy.clone()).unwrap();
        case.call(|| pool.submit(|| ()).unwrap_err());
    });
}

#[test]
fn the_closure_of_reconfigure() {
    check(Caller, ToCaller, |case| {
        let ((pool, _gate), code) = (case.build_held(small()), case.code());
        let changed = case.call(|| {
            pool.reconfigure(|config| {
                config.keep_alive = TIMEOUT * 2;
                code();
            })
            .unwrap();
        });
        assert_eq!(pool.config().keep_alive == TIMEOUT * 2, changed.is_some());
        assert_eq!(pool.config().max_threads == 2, case.act() == Act::Resize);
    });
}

/// Yields `item` twice, and runs the user's code in between.
fn two<T>(case: &Case, item: impl Fn() -> T) -> impl Iterator<Item = T> {
    let code = case.code();
    (0..2).inspect(move |&index| (0..index).for_each(|_| code())).map(move |_| item())
}

#[test]
fn the_iterator_of_a_batch() {
    check(Caller, ToCaller, |case| {
        let (pool, _gate) = case.build_held(small());
        case.call(|| pool.execute_all(two(case, || || ())));
    });
    check(Caller, ToCaller, |case| {
        let pool = case.build(small());
        case.call(|| pool.invoke_all(two(case, || || ())));
    });
    check(Caller, ToCaller, |case| {
        let pool = case.build(small());
        case.call(|| pool.invoke_any(two(case, || || ())));
    });
    check(Caller, ToCaller, |case| {
        let pool = case.build(small());
        let _gate = Gate::holding(&pool, 1);
        case.call(|| Completions::from_iter(two(case, || pool.submit(|| ()).ok()).flatten()));
    });
}

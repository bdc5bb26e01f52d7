//! Waits that must not run a task, and the threads that stand in for workers which wait so.

use std::cell::RefCell;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use ctlpool::{
    Builder, Completions, InvokeError, PoolHandle, Queue, Scheduler, TaskError, ThreadPool,
    WhenFull,
};

use crate::common::{
    BRIEFLY, NEVER, Wait, assert_room, on_worker, outcome, poll_once, start, this_thread,
    with_one_thread_ever,
};
use crate::support::{Capture, Gate, Ledger, Log, TIMEOUT, eventually, fail, sized};

/// Twice the time for which the pool leaves an awaited task to its other workers.
const PAST_THE_ALARM: Duration = Duration::from_millis(200);

#[test]
fn the_only_worker_gets_its_result_from_another_thread_whatever_the_queue() {
    let queues = [Queue::handoff(), Queue::bounded(1), Queue::priority(2, 1), Queue::keyed(1)];
    for queue in queues.into_iter().chain([Queue::unbounded()]) {
        let pool = Builder::single().queue(queue).build().unwrap();
        for wait in Wait::NEVER_INLINE {
            on_worker(&pool, move |pool| {
                // This fills a bounded queue, and is not the task that is waited for.
                let bystander = pool.submit(|| ()).unwrap();
                let plain = pool.submit(this_thread).unwrap();
                let expiring = pool.task().expires_in(NEVER).submit(this_thread).unwrap();
                for task in [expiring, plain] {
                    assert_ne!(wait.on(task).unwrap(), this_thread(), "{wait:?}");
                }
                assert!(!bystander.is_finished(), "{wait:?}");
            });
            assert!(pool.wait_idle_timeout(TIMEOUT));
        }
    }
}

#[test]
fn the_only_worker_gets_the_result_of_a_timer_and_never_early() {
    for capacity in [0, 8] {
        let pool = sized(1, 1, capacity).when_full(WhenFull::Wait).build().unwrap();
        let timers = Arc::new(Scheduler::new(pool.handle()));
        let with_delays = |wait| [(wait, Duration::ZERO), (wait, BRIEFLY)];
        for (wait, delay) in Wait::NEVER_INLINE.into_iter().flat_map(with_delays) {
            let timers = timers.clone();
            on_worker(&pool, move |_| {
                let due = Instant::now() + delay;
                let timer = timers.schedule_at(due, || (this_thread(), Instant::now())).unwrap();
                let (thread, started) = wait.on(timer).unwrap();
                assert!(thread != this_thread() && started >= due, "{wait:?}");
            });
            assert!(pool.wait_idle_timeout(TIMEOUT));
        }
        drop(timers);
        assert_room(&pool, 1 + capacity);
    }
}

#[test]
fn a_timer_that_has_left_while_the_pool_was_full_takes_no_room_afterwards() {
    let pool = sized(1, 1, 0).build().unwrap();
    let timers = Scheduler::new(pool.handle());
    for _ in 0..100 {
        let gate = Gate::new();
        let busy = pool.submit(gate.task()).unwrap();
        let mut timer = timers.schedule(Duration::ZERO, || ()).unwrap();
        assert_eq!(timer.join_timeout(Duration::from_millis(1)), None);
        assert!(timer.cancel());
        gate.open();
        outcome(busy).unwrap();
        (0..20).for_each(|_| on_worker(&pool, |_| ()));
    }
}

#[test]
fn a_timer_that_is_far_off_does_not_hide_the_other_tasks_of_a_set() {
    let pool = ThreadPool::single().unwrap();
    let timers = Scheduler::new(pool.handle());
    let tasks = [NEVER, BRIEFLY].map(|delay| timers.schedule(delay, || ()).unwrap());
    let mut numbers = on_worker(&pool, |pool| {
        let mut set = Completions::from_iter(tasks);
        set.push(pool.submit(|| ()).unwrap());
        [(); 2].map(|()| set.next_timeout(TIMEOUT).unwrap().0)
    });
    numbers.sort();
    assert_eq!(numbers, [1, 2]);
}

#[test]
fn the_waiter_learns_of_an_expiry_and_of_a_panic() {
    let (pool, ledger) = (sized(1, 1, 2).build().unwrap(), Ledger::new());
    for wait in Wait::NEVER_INLINE {
        let task = ledger.task();
        on_worker(&pool, move |pool| {
            let expired = pool.task().expires_in(Duration::from_nanos(1)).submit(task);
            assert_eq!(wait.on(expired.unwrap()), Err(TaskError::Expired), "{wait:?}");
            let failed = wait.on(pool.submit(|| fail("awaited")).unwrap());
            assert!(matches!(failed, Err(TaskError::Panicked(_))), "{wait:?}");
        });
    }
    ledger.assert_settled(0);
    assert_room(&pool, 3);
}

#[test]
fn timed_batches_finish_on_the_only_worker_and_run_elsewhere() {
    for capacity in [0, 2, 100] {
        let pool = sized(1, 1, capacity).build().unwrap();
        on_worker(&pool, |pool| {
            let threads = pool.invoke_all_timeout([this_thread; 20], TIMEOUT).unwrap();
            assert!(threads.into_iter().all(|thread| thread.unwrap() != this_thread()));
            let jobs = (0..3).map(|id| move || if id < 2 { fail("no") } else { this_thread() });
            assert_ne!(pool.invoke_any_timeout(jobs, TIMEOUT).unwrap(), this_thread());
        });
        assert!(pool.wait_idle_timeout(TIMEOUT));
        assert_room(&pool, 1 + capacity);
    }
}

#[test]
fn timed_calls_keep_their_limits_though_the_task_never_ends() {
    let calls: [fn(&PoolHandle, &Gate); 5] = [
        |pool, gate| assert_eq!(pool.submit(gate.task()).unwrap().join_timeout(BRIEFLY), None),
        |pool, gate| assert!(poll_once(&mut pool.submit(gate.task()).unwrap()).is_pending()),
        |pool, gate| {
            let mut set = Completions::from_iter([pool.submit(gate.task()).unwrap()]);
            assert_eq!(set.next_timeout(BRIEFLY), None);
        },
        |pool, gate| {
            let outcomes = pool.invoke_all_timeout([gate.task()], BRIEFLY).unwrap();
            assert_eq!(outcomes, [Err(TaskError::Cancelled)]);
        },
        |pool, gate| {
            assert_eq!(pool.invoke_any_timeout([gate.task()], BRIEFLY), Err(InvokeError::TimedOut));
        },
    ];
    let pool = sized(1, 1, 1).build().unwrap();
    for call in calls {
        on_worker(&pool, move |pool| call(pool, &Gate::new()));
        assert!(pool.wait_idle_timeout(TIMEOUT));
        assert_room(&pool, 2);
    }
}

#[test]
fn all_workers_may_wait_at_once() {
    for wait in Wait::NEVER_INLINE {
        let pool = sized(3, 3, 0).when_full(WhenFull::Wait).build().unwrap();
        let meeting = Arc::new(Barrier::new(3));
        let parents = [(); 3].map(|()| {
            let meeting = meeting.clone();
            start(&pool, move |pool| {
                meeting.wait();
                let runner = wait.on(pool.submit(this_thread).unwrap()).unwrap();
                // No worker comes free until each has its result.
                meeting.wait();
                runner != this_thread()
            })
        });
        assert_eq!(parents.map(outcome), [Ok(true), Ok(true), Ok(true)], "{wait:?}");
        assert_eq!(pool.stats().largest_threads, 3);
    }
}

#[test]
fn a_worker_gets_its_result_while_the_others_are_blocked_on_something_else() {
    let pool = ThreadPool::fixed(2).unwrap();
    let _gate = Gate::holding(&pool, 1);
    assert_eq!(on_worker(&pool, |pool| Wait::Await.on(pool.submit(|| 7).unwrap())), Ok(7));
}

#[test]
fn waits_of_every_kind_nest() {
    fn descend(pool: &PoolHandle, depth: usize) -> usize {
        let Some(wait) = Wait::all().cycle().nth(depth).filter(|_| depth > 0) else { return 0 };
        wait.on(start(pool, move |pool| descend(pool, depth - 1))).unwrap() + 1
    }
    let pool = sized(1, 1, 1).when_full(WhenFull::Wait).build().unwrap();
    assert_eq!(on_worker(&pool, |pool| descend(pool, 40)), 40);
    assert_eq!((pool.stats().completed, pool.stats().largest_threads), (41, 1));
    assert_room(&pool, 2);
}

#[test]
fn a_worker_may_await_several_handles_together() {
    let pool = ThreadPool::single().unwrap();
    let results = on_worker(&pool, |pool| {
        let [first, second, third] = [1, 2, 3].map(|id| pool.submit(move || id).unwrap());
        pollster::block_on(async { tokio::join!(third, first, second) })
    });
    assert_eq!(results, (Ok(3), Ok(1), Ok(2)));
}

#[test]
fn a_worker_may_wait_in_a_pool_that_is_draining() {
    for wait in Wait::NEVER_INLINE {
        let pool = ThreadPool::single().unwrap();
        on_worker(&pool, move |pool| {
            let child = pool.submit(|| 7).unwrap();
            pool.shutdown();
            assert_eq!(wait.on(child), Ok(7), "{wait:?}");
        });
        assert!(pool.wait_terminated(TIMEOUT));
    }
}

#[test]
fn a_stand_in_that_the_factory_refuses_is_started_without_it() {
    let pool = with_one_thread_ever(Builder::single()).build().unwrap();
    let child = |pool: &PoolHandle| Wait::Await.on(pool.submit(|| 7).unwrap());
    assert_eq!(on_worker(&pool, child), Ok(7));
}

#[test]
fn a_task_that_was_given_up_does_not_hold_up_the_next_wait() {
    let (pool, gate) = (ThreadPool::single().unwrap(), Gate::new());
    let second = on_worker(&pool, move |pool| {
        let (arrivals, hold) = (Log::new(), gate.task());
        let arrive = arrivals.task(());
        let mut stuck = pool.submit(move || (arrive(), hold())).unwrap();
        while arrivals.len() == 0 {
            assert_eq!(stuck.join_timeout(BRIEFLY), None);
        }
        Wait::Await.on(pool.submit(|| 7).unwrap())
    });
    assert_eq!(second, Ok(7));
}

#[test]
fn a_pool_with_idle_workers_starts_no_stand_in() {
    let calls = Log::new();
    let note = calls.hook();
    let builder = Builder::fixed(3).prestart(true).thread_factory(move |thread| {
        note(());
        thread.spawn()
    });
    let pool = builder.build().unwrap();
    let stalls = on_worker(&pool, |pool| {
        let gate = Gate::new();
        let mut running = pool.submit(gate.task()).unwrap();
        gate.await_arrivals(1);
        assert_eq!(running.join_timeout(PAST_THE_ALARM), None);
        // If the machine keeps the idle worker from its task for long, a stand-in is right.
        let is_stalled = |wait: &Wait| {
            let began = Instant::now();
            wait.on(pool.submit(|| ()).unwrap()).unwrap();
            began.elapsed() >= PAST_THE_ALARM / 2
        };
        Wait::NEVER_INLINE.repeat(20).into_iter().filter(is_stalled).count()
    });
    assert!(calls.len() <= 3 + stalls, "{} threads were started", calls.len());
}

#[test]
fn a_stand_in_gets_the_factory_and_the_hooks_and_is_joined() {
    thread_local!(static KEPT: RefCell<Option<Capture>> = const { RefCell::new(None) });
    let (log, ledger) = (Log::new(), Ledger::new());
    let note = |event: &'static str| {
        let log = log.clone();
        move |index| {
            if thread::current().name() == Some("made 2") {
                log.push((event, index));
            }
        }
    };
    let [on_start, before, in_task, after, on_stop] =
        ["start", "before", "task", "after", "stop"].map(note);
    let pool = Builder::single()
        .thread_factory(|thread| {
            let name = format!("made {}", thread.number());
            thread.name(name).spawn()
        })
        .on_thread_start(on_start)
        .before_task(move || before(0))
        .after_task(move |_| after(0))
        .on_thread_stop(on_stop)
        .build()
        .unwrap();
    let capture = ledger.capture();
    let child = move |pool: &PoolHandle| {
        in_task(0);
        KEPT.set(Some(capture));
        pool.stats()
    };
    let stats = on_worker(&pool, |pool| outcome(start(pool, child))).unwrap();
    assert_eq!((stats.threads, stats.largest_threads), (1, 1));
    pool.shutdown();
    assert!(pool.wait_terminated(TIMEOUT));
    assert_eq!(log.take(), [("start", 1), ("before", 0), ("task", 0), ("after", 0), ("stop", 1)]);
    assert_eq!(ledger.alive(), 0, "the thread's destructors have run");
}

/// Leaves a task at the gate on the stand-in of the pool's only worker, whose own task has ended.
fn abandon_on_stand_in(pool: &PoolHandle) -> Gate {
    on_worker(pool, |pool| {
        let gate = Gate::new();
        let mut child = pool.submit(gate.task()).unwrap();
        assert!(poll_once(&mut child).is_pending());
        gate.await_arrivals(1);
        gate
    })
}

#[test]
fn a_worker_starts_no_task_while_its_stand_in_has_one_and_the_room_stays_exact() {
    let (pool, ledger) = (sized(1, 1, 3).build().unwrap(), Ledger::new());
    let gate = abandon_on_stand_in(&pool);
    assert!(!pool.wait_idle_timeout(BRIEFLY));
    let taken = (0..10).filter(|_| pool.try_execute(ledger.task()).is_ok()).count();
    assert!(!pool.wait_idle_timeout(4 * BRIEFLY));
    assert_eq!((taken, ledger.ran(), pool.stats().threads), (3, 0, 1));
    gate.open();
    eventually("the worker goes on", || ledger.ran() == 3);
    assert!(pool.wait_idle_timeout(TIMEOUT));
    assert_room(&pool, 4);
}

#[test]
fn a_pool_does_not_terminate_while_a_stand_in_has_a_task() {
    let pool = ThreadPool::single().unwrap();
    let gate = abandon_on_stand_in(&pool);
    assert!(pool.shutdown_now().is_empty());
    assert!(!pool.wait_terminated(4 * BRIEFLY));
    gate.open();
    assert!(pool.wait_terminated(TIMEOUT));
}

#[test]
fn waits_that_are_given_up_run_at_most_two_tasks_beside_their_worker() {
    let (pool, arrivals) = (ThreadPool::single().unwrap(), Log::new());
    let log = arrivals.clone();
    let at_once = on_worker(&pool, move |pool| {
        let gate = Gate::new();
        let submit = |_| {
            let (arrive, hold) = (log.task(()), gate.task());
            pool.submit(move || (arrive(), hold())).unwrap()
        };
        let mut tasks: Vec<_> = (0..10).map(submit).collect();
        let mut wait_for_each = || tasks.iter_mut().for_each(|task| _ = task.join_timeout(BRIEFLY));
        while log.len() < 2 {
            wait_for_each();
        }
        wait_for_each();
        log.len()
    });
    assert_eq!(at_once, 2);
    assert!(pool.wait_idle_timeout(TIMEOUT) && arrivals.len() == 10);
}

#[test]
fn a_start_hook_may_await_a_task_of_its_own_pool() {
    let (own, starts) = (Arc::new(std::sync::OnceLock::<PoolHandle>::new()), Log::new());
    let (hooks_pool, note) = (Arc::downgrade(&own), starts.hook());
    let builder = Builder::single().on_thread_start(move |_| {
        let pool = hooks_pool.upgrade().unwrap();
        note(Wait::Await.on(pool.get().unwrap().submit(|| 7).unwrap()));
    });
    let pool = builder.build().unwrap();
    own.set(pool.handle()).unwrap();
    on_worker(&pool, |_| ());
    assert_eq!(starts.take(), [Ok(7), Ok(7)]);
}

#[test]
fn a_timed_wait_for_a_set_gets_a_stand_in_though_another_worker_takes_its_first_task() {
    let pool = Builder::fixed(2).idle(ctlpool::Idle::Park).prestart(true).build().unwrap();
    let first = on_worker(&pool, |pool| {
        let gate = Gate::new();
        let tasks = [pool.submit(gate.task()).unwrap(), pool.submit(|| ()).unwrap()];
        Completions::from_iter(tasks).next_timeout(TIMEOUT).map(|(number, _)| number)
    });
    assert_eq!(first, Some(1));
}

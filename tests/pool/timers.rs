//! The scheduler. Time is checked only from below: nothing may be early.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{io, thread};

use ctlpool::{Builder, RejectReason, RunState, Scheduler, TaskError, ThreadPool, WhenFull};

use crate::support::{Gate, Ledger, Log, TIMEOUT, eventually, fail, held_worker, sized};

const NOW: Duration = Duration::ZERO;
const TICK: Duration = Duration::from_millis(10);
const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn random_timers_fire_in_order_and_never_early() {
    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (timers, log) = (Scheduler::with_threads(1).unwrap(), Log::new());
        let start = Instant::now() + 5 * TICK;
        let mut tasks = Vec::new();
        for id in 0..2000 {
            let (due, note) = (start + Duration::from_micros(100 * random.u64(..200)), log.hook());
            tasks.push((
                id,
                timers.schedule_at(due, move || note((due, id, Instant::now() >= due))).unwrap(),
            ));
        }
        let all_set_in_time = Instant::now() < start;
        random.shuffle(&mut tasks);
        let cancelled: Vec<_> = tasks.drain(..1000).filter(|(_, task)| task.cancel()).collect();
        tasks.into_iter().for_each(|(_, task)| task.join().unwrap());
        drop(timers);
        let fired = log.take();
        assert!(
            fired.iter().all(|&(.., on_time)| on_time) && fired.len() >= 2000 - cancelled.len()
        );
        assert!(fired.is_sorted() || !all_set_in_time, "seed {seed}");
    }
}

#[test]
fn a_sooner_timer_wakes_the_thread_that_waits_for_a_later_one() {
    let timers = Scheduler::with_threads(1).unwrap();
    let far = [HOUR, Duration::MAX].map(|delay| timers.schedule(delay, || ()).unwrap());
    for delay in [TICK, NOW, TICK] {
        let start = Instant::now();
        assert!(timers.schedule(delay, move || start.elapsed()).unwrap().join().unwrap() >= delay);
    }
    assert!(far.iter().all(|task| task.delay() > Some(HOUR - TIMEOUT)));
    assert_eq!(timers.pending(), 2);
}

#[test]
fn a_cancel_drops_the_closure_at_once() {
    let (timers, ledger) = (Scheduler::with_threads(1).unwrap(), Ledger::new());
    let (once, capture) = (timers.schedule(HOUR, ledger.task()).unwrap(), ledger.capture());
    let periodic = timers.schedule_with_fixed_delay(HOUR, HOUR, move || _ = &capture).unwrap();
    assert!(once.cancel() && periodic.cancel() && !periodic.cancel() && periodic.is_finished());
    ledger.assert_settled(0);
    assert_eq!((once.join(), timers.pending()), (Err(TaskError::Cancelled), 0));
}

#[test]
fn a_cancel_frees_the_permit_of_a_task_that_is_already_in_the_pool() {
    let (pool, _gate) = held_worker(1, WhenFull::Reject);
    let timers = Scheduler::new(pool.handle());
    let task = timers.schedule(NOW, || ()).unwrap();
    timers.shutdown();
    assert!(timers.wait_terminated(TIMEOUT) && task.cancel());
    pool.execute(|| ()).unwrap();
}

#[test]
fn a_periodic_job_goes_on_after_a_panic() {
    let panics = Log::new();
    let pool = Builder::single().on_panic(panics.hook()).build().unwrap();
    let (timers, mut run) = (Scheduler::new(pool.handle()), 0);
    let third_fails = move || {
        run += 1;
        if run == 3 {
            fail("third");
        }
    };
    let job = timers.schedule_at_fixed_rate(NOW, TICK, third_fails).unwrap();
    eventually("the fourth run has happened", || job.runs() >= 4);
    assert_eq!((panics.messages(), pool.stats().panicked), (vec!["third".to_owned()], 1));
}

#[test]
fn after_a_stall_a_fixed_rate_skips_or_catches_up_and_keeps_its_ticks() {
    for catch_up in [false, true] {
        let (timers, stall, starts) =
            (Scheduler::with_threads(4).unwrap(), Gate::new(), Log::new());
        timers.set_catch_up(catch_up);
        let (wait, note, running) = (stall.task(), starts.hook(), AtomicBool::new(false));
        let run = move || {
            assert!(!running.swap(true, SeqCst));
            note(Instant::now());
            wait();
            running.store(false, SeqCst);
        };
        let start = Instant::now();
        let job = timers.schedule_at_fixed_rate(NOW, TICK, run).unwrap();
        let scheduled = Instant::now();
        stall.await_arrivals(1);
        eventually("a hundred ticks have passed", || scheduled.elapsed() > 100 * TICK);
        stall.open();
        eventually("the job is back on its ticks", || job.runs() + job.missed() >= 105);
        job.cancel();
        timers.pool().wait_idle();

        // Each run stands for one tick, and no tick is used early or twice.
        let (starts, ticks) = (starts.take(), (job.runs() + job.missed()) as u32);
        assert!(starts.len() as u64 == job.runs() && start.elapsed() >= (ticks - 1) * TICK);
        assert!(if catch_up { job.missed() == 0 } else { job.missed() >= 99 }, "{job:?}");
        assert_eq!(timers.pool().stats().panicked, 0);
    }
}

#[test]
fn a_fixed_delay_counts_from_the_end_of_a_run() {
    let (timers, spans) = (Scheduler::with_threads(2).unwrap(), Log::new());
    let note = spans.hook();
    let slow = move || {
        let start = Instant::now();
        eventually("a tick has passed", || start.elapsed() > TICK);
        note((start, Instant::now()));
    };
    let job = timers.schedule_with_fixed_delay(NOW, TICK, slow).unwrap();
    eventually("four runs have happened", || job.runs() >= 4);
    assert!(spans.take().windows(2).all(|runs| runs[1].0 >= runs[0].1 + TICK));
}

#[test]
fn no_period_starves_the_other_timers() {
    let timers = Scheduler::with_threads(1).unwrap();
    let jobs = [NOW, Duration::from_nanos(1), Duration::MAX]
        .map(|period| timers.schedule_at_fixed_rate(NOW, period, || ()).unwrap());
    assert_eq!(timers.schedule(TICK, || 1).unwrap().join(), Ok(1));
    eventually("both keep running", || jobs[0].runs() > 100 && jobs[1].runs() > 100);
    assert_eq!(jobs[2].runs(), 1);
}

#[test]
fn a_due_task_waits_its_turn_at_a_full_pool() {
    for policy in [WhenFull::Reject, WhenFull::CallerRuns, WhenFull::Discard] {
        let ((pool, gate), log) = (held_worker(0, policy), Log::new());
        let timers = Scheduler::new(pool.handle());
        let schedule = |id| {
            let note = log.hook();
            timers.schedule(NOW, move || note((id, thread::current().id()))).unwrap()
        };
        let mut tasks = [0, 1, 2].map(schedule);
        assert_eq!(tasks[0].join_timeout(TICK), None);
        gate.open();
        tasks.into_iter().for_each(|task| task.join().unwrap());
        pool.wait_idle();
        let worker = pool.submit(|| thread::current().id()).unwrap().join().unwrap();
        assert_eq!(log.take(), [0, 1, 2].map(|id| (id, worker)));
    }
}

#[test]
fn a_due_task_waits_for_a_thread() {
    let pool = sized(1, 1, 1).thread_factory(|thread| match thread.number() {
        ..3 => Err(io::Error::other("not yet")),
        _ => thread.spawn(),
    });
    let pool = pool.build().unwrap();
    assert_eq!(
        Scheduler::new(pool.handle()).schedule(NOW, || 1).map(|task| task.join()).unwrap(),
        Ok(1)
    );
}

#[test]
fn a_periodic_job_survives_the_discarding_of_a_run() {
    let (pool, gate) = held_worker(1, WhenFull::DiscardOldest);
    let timers = Scheduler::new(pool.handle());
    let job = timers.schedule_with_fixed_delay(NOW, TICK, || ()).unwrap();
    eventually("a run has been discarded", || {
        pool.submit(|| ()).unwrap().cancel() && job.missed() > 0
    });
    gate.open();
    eventually("it runs again", || job.runs() > 0);
}

#[test]
fn the_only_worker_can_join_a_timer() {
    let timers = Arc::new(Scheduler::with_threads(1).unwrap());
    let (inner, start) = (timers.clone(), Instant::now());
    let parent = move || inner.schedule(TICK, move || start.elapsed()).unwrap().join().unwrap();
    assert!(timers.schedule(NOW, parent).unwrap().join().unwrap() >= TICK);
}

#[test]
fn timers_that_are_joined_inline_leave_nothing_behind() {
    let pool = sized(1, 1, 4).build().unwrap();
    let timers = Arc::new(Scheduler::new(pool.handle()));
    timers.set_max_pending(1);
    let inner = timers.clone();
    let parent =
        move || (0..1000).for_each(|_| inner.schedule(NOW, || ()).unwrap().join().unwrap());
    assert_eq!(pool.submit(parent).unwrap().join(), Ok(()));
    assert_eq!(timers.pending(), 0);
}

#[test]
fn the_only_worker_can_wait_for_a_set_of_timers() {
    let timers = Arc::new(Scheduler::with_threads(1).unwrap());
    let inner = timers.clone();
    let parent = move || {
        let tasks = [3, 1].map(|ticks| inner.schedule(ticks * TICK, move || ticks).unwrap());
        ctlpool::Completions::from_iter(tasks).map(|(_, ticks)| ticks.unwrap()).sum::<u32>()
    };
    assert_eq!(timers.schedule(NOW, parent).unwrap().join(), Ok(4));
}

#[test]
fn a_timer_that_waits_for_room_can_be_cancelled_or_taken_back() {
    let (pool, _gate) = held_worker(0, WhenFull::Reject);
    let timers = Scheduler::new(pool.handle());
    let mut task = timers.schedule(NOW, || ()).unwrap();
    assert_eq!((task.join_timeout(TICK), timers.shutdown_now().len()), (None, 1));

    let timers = Scheduler::new(pool.handle());
    let mut task = timers.schedule(NOW, || ()).unwrap();
    timers.schedule_at_fixed_rate(NOW, TICK, || ()).unwrap();
    assert!(task.join_timeout(TICK).is_none() && task.cancel());
    timers.shutdown();
    assert!(timers.wait_terminated(TIMEOUT));
}

#[test]
fn the_number_of_pending_timers_is_limited() {
    let timers = Scheduler::with_threads(1).unwrap();
    timers.set_max_pending(2);
    let (once, periodic) = (
        timers.schedule(HOUR, || ()).unwrap(),
        timers.schedule_at_fixed_rate(NOW, TICK, || ()).unwrap(),
    );
    let rejected = timers.schedule(NOW, || 7).unwrap_err();
    assert!(rejected.to_string().starts_with("the scheduler of pool"));
    assert_eq!((rejected.reason(), rejected.into_inner()()), (RejectReason::Full, 7));
    assert!(timers.schedule_at_fixed_rate(NOW, TICK, || ()).is_err());
    assert!(once.cancel() && periodic.cancel());
    (0..2).for_each(|_| drop(timers.schedule(HOUR, || ()).unwrap()));
}

#[test]
fn shutdown_runs_what_is_due_and_does_not_wait_for_the_rest() {
    let (timers, ledger) = (Scheduler::with_threads(1).unwrap(), Ledger::new());
    let (pool, capture) = (timers.pool().clone(), ledger.capture());
    let [due, distant] = [NOW, HOUR].map(|delay| timers.schedule(delay, ledger.task()).unwrap());
    let periodic = timers.schedule_at_fixed_rate(NOW, NOW, move || _ = &capture).unwrap();
    timers.shutdown();
    assert_eq!(timers.schedule(NOW, || ()).unwrap_err().reason(), RejectReason::ShutDown);
    drop(timers);
    assert_eq!((due.join(), distant.join()), (Ok(()), Err(TaskError::Cancelled)));
    assert_eq!((periodic.is_finished(), pool.state()), (true, RunState::Terminated));
    ledger.assert_settled(1);
    drop(Scheduler::with_threads(1));
}

#[test]
fn on_request_shutdown_waits_for_distant_timers_until_they_are_cancelled() {
    let timers = Scheduler::with_threads(1).unwrap();
    timers.set_run_delayed_after_shutdown(true);
    let [soon, distant] = [TICK, HOUR].map(|delay| timers.schedule(delay, || ()).unwrap());
    timers.shutdown();
    assert_eq!((soon.join(), timers.wait_terminated(TICK)), (Ok(()), false));
    assert!(distant.cancel() && timers.wait_terminated(TIMEOUT));
}

#[test]
fn shutdown_now_returns_the_timers_soonest_first() {
    let (timers, log) = (Scheduler::with_threads(1).unwrap(), Log::new());
    let handles = [3, 1, 2].map(|hours| timers.schedule(hours * HOUR, log.task(hours)).unwrap());
    timers.shutdown_now().into_iter().for_each(ctlpool::Task::run);
    assert!(timers.wait_terminated(TIMEOUT) && handles.into_iter().all(|task| task.join().is_ok()));
    assert_eq!(log.take(), [1, 2, 3]);
}

#[test]
fn a_pool_that_shuts_down_cancels_its_timers_and_outlives_its_scheduler() {
    let pool = ThreadPool::single().unwrap();
    drop(Scheduler::new(pool.handle()));
    let (gate, timers) = (Gate::holding(&pool, 1), Scheduler::new(pool.handle()));
    pool.reconfigure(|config| config.queue = ctlpool::Queue::handoff()).unwrap();
    let tasks = [NOW, HOUR].map(|delay| timers.schedule(delay, || ()).unwrap());
    pool.shutdown();
    assert_eq!(tasks.map(|task| task.join()), [(); 2].map(|()| Err(TaskError::Cancelled)));
    gate.open();
}

#[test]
fn a_scheduler_can_be_dropped_by_its_own_task() {
    let timers = Arc::new(Scheduler::with_threads(1).unwrap());
    let (pool, last_owner, gate) = (timers.pool().clone(), timers.clone(), Gate::new());
    let wait = gate.task();
    drop(timers.schedule(NOW, move || {
        wait();
        drop(last_owner)
    }));
    drop((timers, gate));
    assert!(pool.wait_terminated(TIMEOUT));
}

//! The scheduler. Time stands still here, so a timer is due at once or never.

use std::time::Duration;

use super::harness::{Gate, Log, Probe, asleep, bounded, finish, sized, spawn, unexplored};
use crate::pool::ThreadPool;
use crate::schedule::Scheduler;
use crate::task::TaskError;

const NOW: Duration = Duration::ZERO;
const LATER: Duration = Duration::from_secs(1);

fn scheduler() -> (ThreadPool, Scheduler) {
    let pool = asleep(sized(1, 1, 1));
    let timers = Scheduler::new(pool.handle());
    (pool, timers)
}

fn end((pool, timers): (ThreadPool, Scheduler)) {
    unexplored(|| {
        timers.shutdown();
        assert!(timers.wait_terminated(Duration::MAX));
        pool.wait_idle();
        assert_eq!(timers.pending(), 0);
    });
    finish(pool);
}

#[test]
fn a_due_timer_reaches_a_thread_that_is_going_to_wait_for_a_later_one() {
    bounded(|| {
        let ((pool, timers), ran) = (scheduler(), Gate::default());
        timers.schedule(LATER, || ()).unwrap();
        timers.schedule(NOW, ran.opener()).unwrap();
        unexplored(|| ran.wait());
        end((pool, timers));
    });
}

#[test]
fn a_cancel_races_the_firing() {
    bounded(|| {
        let ((pool, timers), probe) = (scheduler(), Probe::new());
        let task = timers.schedule(NOW, probe.task()).unwrap();
        loom::thread::yield_now();
        let cancelled = task.cancel();
        assert_eq!(
            unexplored(|| task.join()),
            if cancelled { Err(TaskError::Cancelled) } else { Ok(()) }
        );
        end((pool, timers));
        assert!(probe.ran() || cancelled);
    });
}

#[test]
fn a_schedule_races_the_shutdown() {
    bounded(|| {
        let ((pool, timers), probe) = (scheduler(), Probe::new());
        let (timers, task) = (std::sync::Arc::new(timers), probe.task());
        let other = timers.clone();
        let other = spawn(move || other.schedule(LATER, task).ok().map(|task| task.join()));
        timers.shutdown();
        assert!(timers.wait_terminated(Duration::MAX));
        assert!(
            matches!(other.join().unwrap(), None | Some(Err(TaskError::Cancelled))) && !probe.ran()
        );
        finish(pool);
    });
}

#[test]
fn the_end_of_a_periodic_job_races_its_run() {
    for by_shutdown in [false, true] {
        bounded(move || {
            let ((pool, timers), probe, runs) = (scheduler(), Probe::new(), Log::default());
            let (capture, log) = (probe.capture(), runs.clone());
            let job = move || {
                let _kept = &capture;
                log.push(0);
            };
            let job = timers.schedule_with_fixed_delay(NOW, LATER, job).unwrap();
            loom::thread::yield_now();
            if by_shutdown {
                timers.shutdown()
            } else {
                assert!(job.cancel())
            }
            end((pool, timers));
            assert!(!probe.ran() && job.is_finished() && runs.events().len() <= 1);
            assert_eq!(job.runs(), runs.events().len() as u64);
        });
    }
}

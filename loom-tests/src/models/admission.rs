//! The three steps and the policies: promises 1 to 3.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::harness::{Gate, Log, Probe, asleep, bounded, finish, sized, spawn, unexplored};
use crate::pool::{Growth, PoolHandle, RejectReason, ThreadPool, WhenFull};
use crate::task::TaskError;

/// Offers a task from each of two threads. Those that are taken wait at the gate.
fn race_two(pool: &ThreadPool, gate: &Gate) -> [Result<(), RejectReason>; 2] {
    let (handle, task) = (pool.handle(), gate.task());
    let other = spawn(move || handle.execute(task).map_err(|rejected| rejected.reason()));
    [pool.execute(gate.task()).map_err(|rejected| rejected.reason()), other.join().unwrap()]
}

fn one_is_refused(answers: [Result<(), RejectReason>; 2], reason: RejectReason) -> bool {
    answers.contains(&Ok(())) && answers.contains(&Err(reason))
}

/// Opens the gate and ends the pool, which must have had `threads` and completed `tasks`.
fn expect(pool: ThreadPool, gate: &Gate, threads: usize, tasks: u64) {
    let handle = pool.handle();
    unexplored(|| {
        gate.open();
        drop(pool);
        assert_eq!((handle.stats().largest_threads, handle.stats().completed), (threads, tasks));
    });
}

#[test]
fn of_two_submits_one_gets_the_idle_worker() {
    bounded(|| {
        let (pool, gate) = (asleep(sized(1, 1, 0)), Gate::default());
        assert!(one_is_refused(race_two(&pool, &gate), RejectReason::Full));
        expect(pool, &gate, 1, 1);
    });
}

#[test]
fn two_submits_grow_the_pool_to_core_and_no_further() {
    bounded(|| {
        let (pool, gate) = (sized(1, 2, 1).build().unwrap(), Gate::default());
        assert_eq!(race_two(&pool, &gate), [Ok(()); 2]);
        expect(pool, &gate, 1, 2);
    });
}

#[test]
fn two_submits_grow_the_pool_to_max_and_no_further() {
    bounded(|| {
        let pool = sized(1, 2, 0).build().unwrap();
        let gate = Gate::holding(&pool);
        assert!(one_is_refused(race_two(&pool, &gate), RejectReason::Full));
        expect(pool, &gate, 2, 2);
    });
}

#[test]
fn of_two_submits_one_fills_the_queue_and_the_other_a_new_worker() {
    bounded(|| {
        let pool = sized(1, 3, 1).build().unwrap();
        let gate = Gate::holding(&pool);
        assert_eq!(race_two(&pool, &gate), [Ok(()); 2]);
        expect(pool, &gate, 2, 3);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn threads_first_uses_the_idle_worker_and_starts_one_more() {
    bounded(|| {
        let (pool, gate) = (asleep(sized(1, 3, 4).growth(Growth::ThreadsFirst)), Gate::default());
        assert_eq!(race_two(&pool, &gate), [Ok(()); 2]);
        expect(pool, &gate, 2, 2);
    });
}

#[test]
fn a_failed_start_gives_back_its_own_task_and_strands_no_other() {
    bounded(|| {
        let calls = AtomicUsize::new(0);
        let builder =
            sized(1, 1, 1).thread_factory(move |thread| match calls.fetch_add(1, Relaxed) {
                0 => Err(io::Error::other("refused")),
                _ => thread.spawn(),
            });
        let (pool, gate) = (builder.build().unwrap(), Gate::default());
        let answers = race_two(&pool, &gate);
        // The submit that failed may find the other's worker, and queue behind it.
        assert!(answers == [Ok(()); 2] || one_is_refused(answers, RejectReason::NoThread));
        expect(pool, &gate, 1, answers.iter().flatten().count() as u64);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_hand_off_takes_the_next_task_once_the_last_is_joined() {
    bounded(|| {
        let pool = asleep(sized(1, 1, 0));
        for id in 0..2 {
            assert_eq!(pool.submit(move || id).unwrap().join(), Ok(id));
        }
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn tasks_run_in_order_while_the_ring_wraps_or_grows() {
    bounded(|| {
        let (pool, log) = (sized(1, 1, 4).build().unwrap(), Log::default());
        unexplored(|| pool.prestart_core_thread().unwrap());
        (1..=3).for_each(|id| pool.execute(log.task(id)).unwrap());
        pool.wait_idle();
        assert_eq!(log.events(), [1, 2, 3]);
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn the_oldest_task_is_either_discarded_or_taken() {
    bounded(|| {
        let pool = sized(1, 1, 1).when_full(WhenFull::DiscardOldest).build().unwrap();
        let (gate, probes) = (Gate::holding(&pool), [Probe::new(), Probe::new()]);
        let oldest = unexplored(|| pool.submit(probes[0].task()).unwrap());
        gate.open();
        let newest = pool.submit(probes[1].task()).unwrap();
        let mut discarded = 0;
        for (task, probe) in [oldest, newest].into_iter().zip(probes) {
            let outcome = task.join();
            assert_eq!(outcome, if probe.ran() { Ok(()) } else { Err(TaskError::Discarded) });
            discarded += u64::from(outcome.is_err());
        }
        assert!(discarded <= 1 && discarded == pool.stats().discarded);
        finish(pool);
    });
}

#[test]
fn a_waiting_submitter_gets_the_permit_of_a_task_that_finishes() {
    bounded(|| {
        let pool = sized(1, 1, 0).when_full(WhenFull::Wait).build().unwrap();
        let gate = Gate::holding(&pool);
        gate.open();
        pool.execute(|| ()).unwrap();
        expect(pool, &gate, 1, 2);
    });
}

#[test]
fn a_waiting_submitter_gets_the_permit_of_a_task_with_a_handle() {
    bounded(|| {
        let pool = asleep(sized(1, 1, 0).when_full(WhenFull::Wait));
        let _handle = pool.submit(|| ()).unwrap();
        pool.execute(|| ()).unwrap();
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_permit_reaches_a_sleeping_submitter_past_one_that_is_arriving() {
    bounded(|| {
        let pool = sized(1, 1, 2).when_full(WhenFull::Wait).build().unwrap();
        let gate = Gate::holding(&pool);
        let submitter = |pool: PoolHandle| spawn(move || pool.execute(|| ()).unwrap());
        let ([first, second], asleep) = unexplored(|| {
            let queued = [(); 2].map(|()| pool.submit(|| ()).unwrap());
            let asleep = submitter(pool.handle());
            loom::thread::yield_now();
            (queued, asleep)
        });
        let arriving = submitter(pool.handle());
        assert!(first.cancel());
        unexplored(|| {
            assert!(second.cancel());
            [asleep, arriving].into_iter().for_each(|waiter| waiter.join().unwrap());
        });
        expect(pool, &gate, 1, 3);
    });
}

#[test]
fn a_waiting_submitter_gets_its_task_back_at_shutdown() {
    bounded(|| {
        let pool = sized(1, 1, 0).when_full(WhenFull::Wait).build().unwrap();
        let (gate, handle) = (Gate::holding(&pool), pool.handle());
        let waiter = spawn(move || handle.execute(|| ()).unwrap_err().reason());
        pool.shutdown();
        assert_eq!(waiter.join().unwrap(), RejectReason::ShutDown);
        expect(pool, &gate, 1, 1);
    });
}

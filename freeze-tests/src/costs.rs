//! Guards the hot paths by counting locks, locked instructions, spins and system calls.

use std::time::Duration;

use crate::pool::{Builder, Idle, Queue, ThreadPool};
use crate::trap::{Costs, take_costs};
use crate::waiting::Gate;

fn round_trips(pool: &ThreadPool) {
    for id in 0..2000 {
        pool.execute(|| ()).unwrap();
        pool.submit(|| ()).unwrap().cancel();
        assert_eq!(pool.submit(move || id).unwrap().join(), Ok(id));
    }
}

/// What `work` costs the calling thread, and the pool's one worker.
fn costs_of(builder: Builder, work: impl FnOnce(&ThreadPool)) -> [Costs; 2] {
    let pool = builder.prestart(true).build().unwrap();
    let worker_costs = || pool.submit(take_costs).unwrap().join().unwrap();
    worker_costs();
    take_costs();
    work(&pool);
    [take_costs(), worker_costs()]
}

#[test]
fn no_mutex_is_on_the_path_of_a_task() {
    for idle in [Idle::Adaptive, Idle::Park] {
        let [caller, worker] =
            costs_of(Builder::single().queue(Queue::bounded(1)).idle(idle), round_trips);
        assert_eq!((caller.locks, worker.locks), (0, 0));
    }
    assert!(costs_of(Builder::single(), |pool| _ = pool.stats())[0].locks > 0);
}

#[test]
fn under_spin_and_poll_try_execute_never_enters_the_kernel() {
    for idle in [Idle::Spin, Idle::Poll(Duration::from_micros(100))] {
        let [caller, _] = costs_of(Builder::single().idle(idle), |pool| {
            let gate = Gate::new();
            assert_eq!(
                (0..10_000).filter(|_| pool.try_execute(gate.task()).is_ok()).count() / 2,
                4096
            );
        });
        assert_eq!((caller.system_calls, caller.locks), (0, 0));
    }
}

#[test]
fn a_submit_to_a_busy_pool_wakes_nobody() {
    let [caller, _] = costs_of(Builder::single(), |pool| {
        let gate = Gate::new();
        pool.execute(gate.task()).unwrap();
        gate.await_arrivals(1);
        (0..5000).for_each(|_| pool.execute(|| ()).unwrap());
    });
    assert!(caller.system_calls <= 1, "{caller:?}");
}

#[test]
fn a_lone_submitter_and_its_worker_each_have_one_locked_instruction_a_task() {
    let [caller, worker] = costs_of(Builder::single().idle(Idle::Spin), |pool| {
        let gate = Gate::new();
        pool.execute(gate.task()).unwrap();
        gate.await_arrivals(1);
        (1..5000).for_each(|_| pool.execute(|| ()).unwrap());
    });
    assert_eq!(caller.read_modify_writes, 5000);
    // The rest are those of the tasks that fetch its costs.
    assert!((5000..5020).contains(&worker.read_modify_writes), "{worker:?}");
}

#[test]
fn a_batch_wakes_a_worker_once() {
    for builder in [Builder::single(), Builder::single().max_threads(4)] {
        let [caller, _] =
            costs_of(builder.idle(Idle::Park), |pool| pool.execute_all([|| (); 256]).unwrap());
        // One more if the worker passes through the list of sleepers at that moment.
        assert!(caller.system_calls <= 2, "{caller:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_spins_on_one_cpu() {
    use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

    let pinned = || {
        let mut one = CpuSet::new();
        one.set(sched_getcpu());
        sched_setaffinity(None, &one).unwrap();
        let calls =
            |pool: &ThreadPool| (0..2000).for_each(|_| pool.submit(|| ()).unwrap().join().unwrap());
        costs_of(Builder::single(), calls).map(|costs| costs.spins)
    };
    assert_eq!(std::thread::spawn(pinned).join().unwrap(), [0, 0]);
}

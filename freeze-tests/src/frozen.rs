//! Promise 4: a thread that is frozen at any step holds up at most one task.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use crate::pool::{Builder, Idle, PoolHandle, Queue, ThreadPool, WhenFull};
use crate::task::TaskHandle;
use crate::trap::{Trap, disarm};
use crate::waiting::{Gate, eventually};

/// Four laps of the first segment, and more than one of any that a case grows.
const TRAFFIC: usize = 1024;
const WORKERS: usize = 2;

/// One run of a case. The victim's tasks come from here, so that they are accounted for.
struct Scene {
    pool: ThreadPool,
    permits: usize,
    trap: Arc<Trap>,
    /// Holds workers until the victim is frozen.
    gate: Gate,
    /// The victim's tasks that have neither run nor been dropped.
    pending: Arc<()>,
}

impl Scene {
    fn task(&self) -> impl FnOnce() + Send + use<> {
        let pending = self.pending.clone();
        move || drop(pending)
    }

    fn hold_workers(&self, count: usize) {
        (0..count).for_each(|_| self.pool.execute(self.gate.task()).unwrap());
        self.gate.await_arrivals(count);
    }

    /// Does `action` on a new thread, under the trap.
    fn victim(&self, action: impl FnOnce(PoolHandle) + Send + 'static) {
        let (trap, pool, pending) = (self.trap.clone(), self.pool.handle(), self.pending.clone());
        thread::spawn(move || {
            // The victim counts as one task until it has finished, whatever becomes of its own.
            let _unfinished = pending;
            trap.arm_this_thread();
            action(pool);
            disarm();
        });
    }

    /// The permits that are in use, or kept for a waiter.
    fn unfinished(&self) -> usize {
        let stats = self.pool.stats();
        stats.active + stats.queued + stats.waiting
    }

    /// Keeps the pool one short of full, and waits each time for all but one task.
    fn push_traffic(&self) {
        let ran = Arc::new(AtomicUsize::new(0));
        let (mut sent, mut unfinished) = (0, Vec::<TaskHandle<_>>::new());
        while sent < TRAFFIC {
            while unfinished.len() < self.permits - 1 {
                let ran = ran.clone();
                unfinished.push(self.pool.try_submit(move || ran.fetch_add(1, SeqCst)).unwrap());
                sent += 1;
            }
            eventually("all but one task finish", || {
                unfinished.retain(|task| !task.is_finished());
                unfinished.len() <= 1
            });
        }
        assert!(ran.load(SeqCst) >= sent - 1);
    }
}

/// Runs `case` again and again, with the victim frozen one step later each time.
fn at_every_step(builder: Builder, capacity: usize, case: impl Fn(&Scene)) {
    on_queue(builder, Queue::bounded(capacity), case);
}

fn on_queue(builder: Builder, queue: Queue, case: impl Fn(&Scene)) {
    let capacity = queue.capacity();
    let builder = builder.core_threads(WORKERS).queue(queue).idle(Idle::Park);
    let is_frozen_at = |step: &usize| {
        let scene = Scene {
            pool: builder.clone().build().unwrap(),
            permits: WORKERS + capacity,
            trap: Trap::before_step(*step),
            gate: Gate::new(),
            pending: Arc::new(()),
        };
        scene.pool.prestart_core_threads().unwrap();
        scene.pool.wait_idle();
        case(&scene);
        let frozen = scene.trap.has_sprung();
        scene.gate.open();
        if frozen {
            eventually("the set-up's tasks drain", || scene.unfinished() <= 1);
            scene.push_traffic();
            scene.trap.thaw();
        }
        eventually("the victim finishes", || Arc::strong_count(&scene.pending) == 1);
        scene.pool.wait_idle();
        frozen
    };
    let steps = (1..).take_while(is_frozen_at).count();
    println!("frozen before each of {steps} steps");
    assert!(steps >= 10, "the trap sprang only {steps} times");
}

#[test]
fn a_producer_in_execute_and_in_the_wake_of_a_worker() {
    at_every_step(Builder::new(), 4, |scene| {
        let task = scene.task();
        scene.victim(|pool| pool.execute(task).unwrap());
    });
}

#[test]
fn a_producer_in_the_shared_ring_or_in_a_shard() {
    for (queue, has_key) in [(Queue::bounded(4), true), (Queue::sharded(4), false)] {
        on_queue(Builder::new(), queue, |scene| {
            let task = scene.task();
            // These queues ignore a key, but it keeps the task off the fast path.
            scene.victim(move |pool| {
                if has_key { pool.task().key(0) } else { pool.task() }.execute(task).unwrap()
            });
        });
    }
}

#[test]
fn a_worker_in_the_shared_ring_of_a_shard() {
    on_queue(Builder::new(), Queue::sharded(4), |scene| {
        scene.hold_workers(1);
        let (start, trap) = (Gate::new(), scene.trap.clone());
        let wait = start.task();
        scene.pool.execute(move || (wait(), trap.arm_this_thread()).0).unwrap();
        start.await_arrivals(1);
        scene.pool.task().key(0).execute(scene.task()).unwrap();
    });
}

#[test]
fn a_producer_that_sweeps_out_expired_tasks() {
    at_every_step(Builder::new(), 4, |scene| {
        scene.hold_workers(WORKERS);
        let expired = || scene.pool.task().expires_in(Duration::ZERO).execute(|| ()).unwrap();
        expired();
        expired();
        (0..2).for_each(|_| scene.pool.execute(|| ()).unwrap());
        let task = scene.task();
        scene.victim(|pool| pool.execute(task).unwrap());
    });
}

#[test]
fn a_producer_in_submit_and_join() {
    at_every_step(Builder::new(), 4, |scene| {
        scene.hold_workers(WORKERS);
        let task = scene.task();
        // A join spins first, for a time: the limit keeps the steps of that few.
        scene.victim(|pool| drop(pool.submit(task).unwrap().join_timeout(Duration::from_nanos(1))));
    });
}

#[test]
fn a_producer_that_grows_the_ring() {
    at_every_step(Builder::new(), 300, |scene| {
        scene.hold_workers(WORKERS);
        (0..256).for_each(|_| scene.pool.execute(|| ()).unwrap());
        let task = scene.task();
        scene.victim(|pool| pool.execute(task).unwrap());
    });
}

#[test]
fn a_producer_that_waits_for_room_or_discards_the_oldest() {
    for policy in [WhenFull::Wait, WhenFull::DiscardOldest] {
        at_every_step(Builder::new().when_full(policy), 4, |scene| {
            scene.hold_workers(WORKERS);
            (0..4).for_each(|_| drop(scene.pool.submit(|| ()).unwrap()));
            let task = scene.task();
            scene.victim(|pool| pool.execute(task).unwrap());
        });
    }
}

#[test]
fn a_thread_that_waits_for_room_ahead_of_others() {
    let is_frozen_at = |step: &usize| {
        let builder = Builder::fixed(WORKERS).queue(Queue::handoff()).idle(Idle::Park);
        let pool = builder.prestart(true).build().unwrap();
        let (trap, gate, pending) = (Trap::before_step(*step), Gate::new(), Arc::new(()));
        let scene = Scene { pool, permits: WORKERS, trap, gate, pending };
        scene.hold_workers(WORKERS);
        scene.victim(|pool| pool.execute(|| ()).unwrap());
        let frozen = scene.trap.has_sprung();
        assert!(!scene.pool.wait_idle_timeout(Duration::from_millis(2)));
        let others = [(); 3].map(|()| {
            let pool = scene.pool.handle();
            thread::spawn(move || (0..10).for_each(|_| pool.execute(|| ()).unwrap()))
        });
        scene.gate.open();
        eventually("the others get in", || others.iter().all(|other| other.is_finished()));
        if frozen {
            scene.trap.thaw();
        }
        eventually("the victim finishes", || Arc::strong_count(&scene.pending) == 1);
        frozen
    };
    let steps = (1..).take_while(is_frozen_at).count();
    assert!(steps >= 10, "the trap sprang only {steps} times");
}

#[test]
fn a_thread_in_cancel() {
    at_every_step(Builder::new(), 4, |scene| {
        scene.hold_workers(WORKERS);
        let task = scene.pool.submit(scene.task()).unwrap();
        scene.victim(move |_| _ = task.cancel());
    });
}

/// From the end of one task, through the take and the completion of two more, to its sleep.
fn frozen_worker(scene: &Scene) {
    scene.hold_workers(1);
    let (start, trap) = (Gate::new(), scene.trap.clone());
    let wait = start.task();
    scene
        .pool
        .execute(move || {
            wait();
            trap.arm_this_thread()
        })
        .unwrap();
    start.await_arrivals(1);
    scene.pool.execute(scene.task()).unwrap();
    let mut awaited = scene.pool.submit(scene.task()).unwrap();
    // Leaves a waker, so that the worker has someone to wake.
    assert!(awaited.join_timeout(Duration::from_micros(50)).is_none());
    let pending = scene.pending.clone();
    thread::spawn(move || drop((awaited.join(), pending)));
}

#[test]
fn a_worker_in_completion_take_and_sleep() {
    at_every_step(Builder::new(), 4, frozen_worker);
}

#[test]
fn a_worker_that_retires() {
    let builder = Builder::new().keep_alive(Duration::ZERO).retire_core_threads(true);
    at_every_step(builder.on_thread_stop(|_| disarm()), 4, frozen_worker);
}

/// A batch has three tasks. Its submitter stops after two wakes, and the first worker at once, so
/// the third wake falls to the second worker.
#[test]
fn a_worker_that_helps_to_wake_others() {
    let is_frozen_at = |&step: &usize| {
        let traps = [1, step, usize::MAX, usize::MAX].map(Trap::before_step);
        let (for_workers, [first, helper, ..]) = (traps.clone(), &traps);
        let builder = Builder::fixed(4).idle(Idle::Park);
        let pool =
            builder.on_thread_start(move |index| for_workers[index].arm_this_thread_after(1));
        let (pool, gate) = (pool.build().unwrap(), Gate::new());
        pool.prestart_core_threads().unwrap();
        eventually("the workers sleep", || traps.iter().all(|trap| trap.is_armed()));

        let submitter = Trap::before_step(1);
        let tasks = [(); 3].map(|()| gate.task()).map(|wait| move || (disarm(), wait()).1);
        let frozen = thread::scope(|scope| {
            scope.spawn(|| {
                submitter.arm_this_thread_after(2);
                pool.execute_all(tasks).unwrap();
            });
            assert!(submitter.has_sprung() && first.has_sprung());
            let frozen = helper.has_sprung();
            first.thaw();
            gate.await_arrivals(if frozen { 1 } else { 3 });
            submitter.thaw();
            frozen
        });
        gate.await_arrivals(2);
        if frozen {
            helper.thaw();
        }
        gate.await_arrivals(3);
        frozen
    };
    let steps = (1..).take_while(is_frozen_at).count();
    println!("frozen before each of {steps} steps");
    assert!(steps >= 10, "the trap sprang only {steps} times");
}

//! How running work learns of a cancel or of `shutdown_now`.

use std::iter;
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use ctlpool::{
    Builder, InvokeError, PoolHandle, Scheduler, TaskError, ThreadPool, WhenFull, should_stop,
};

use crate::common::{BRIEFLY, NEVER, Wait, on_worker, outcome, start, without_hanging};
use crate::support::{Gate, Ledger, Log, TIMEOUT, eventually, fail, held_worker};

#[test]
fn a_worker_that_waits_for_a_returned_task_gets_cancelled() {
    for wait in Wait::all() {
        let (pool, gate, ledger) = (ThreadPool::single().unwrap(), Gate::new(), Ledger::new());
        let (child, hold) = (ledger.task(), gate.task());
        let parent = start(&pool, move |pool| {
            let child = pool.submit(child).unwrap();
            hold();
            wait.on(child)
        });
        gate.await_arrivals(1);
        let kept = pool.shutdown_now();
        gate.open();
        assert_eq!(outcome(parent), Ok(Err(TaskError::Cancelled)), "{wait:?}");
        assert!(pool.wait_terminated(TIMEOUT) && kept.len() == 1);
        kept.into_iter().for_each(ctlpool::Task::run);
        ledger.assert_settled(0);
    }
}

#[test]
fn a_worker_that_is_already_blocked_on_a_returned_task_gets_cancelled() {
    for wait in Wait::NEVER_INLINE {
        // The stand-in is held in the factory, so that the child stays queued.
        let gate = Gate::new();
        let hold = gate.task();
        let builder = Builder::single().thread_factory(move |thread| {
            (thread.number() > 1).then(&hold);
            thread.spawn()
        });
        let pool = builder.build().unwrap();
        let mut parent = start(&pool, move |pool| wait.on(pool.submit(|| ()).unwrap()));
        eventually("the child is queued", || pool.stats().queued == 1);
        assert_eq!(parent.join_timeout(BRIEFLY), None);
        let _kept = pool.shutdown_now();
        assert_eq!(outcome(parent), Ok(Err(TaskError::Cancelled)), "{wait:?}");
        gate.open();
        assert!(pool.wait_terminated(TIMEOUT));
    }
}

#[test]
fn a_worker_that_is_blocked_on_a_timer_which_the_scheduler_returns_gets_cancelled() {
    let shared = ThreadPool::single().unwrap();
    for wait in Wait::all() {
        for timers in [Scheduler::with_threads(1).unwrap(), Scheduler::new(shared.handle())] {
            let timer = timers.schedule(NEVER, || ()).unwrap();
            let gate = Gate::new();
            let arrive = gate.task();
            let mut parent = start(timers.pool(), move |_| (arrive(), wait.on(timer)).1);
            gate.await_arrivals(1);
            gate.open();
            assert_eq!(parent.join_timeout(BRIEFLY), None);
            let kept = timers.shutdown_now();
            assert_eq!(outcome(parent), Ok(Err(TaskError::Cancelled)), "{wait:?}");
            assert!(timers.wait_terminated(TIMEOUT) && kept.len() == 1);
        }
    }
}

type BoxedJob = Box<dyn FnOnce() + Send>;

/// Calls `invoke` on a worker with two jobs. The first runs on the other worker, where it stops the
/// pool as soon as the second is queued, and then fails.
fn stop_during_batch<T: Send + 'static>(
    invoke: fn(&PoolHandle, &mut dyn Iterator<Item = BoxedJob>) -> T,
) -> T {
    let (pool, kept) = (Builder::fixed(2).on_panic(drop).build().unwrap(), Log::new());
    let returned = kept.clone();
    let answer = on_worker(&pool, move |pool| {
        let gate = Gate::new();
        let (hold, own, keep) = (gate.task(), pool.clone(), returned.hook());
        let first: BoxedJob = Box::new(move || {
            hold();
            eventually("the second job is queued", || own.stats().queued == 1);
            keep(own.shutdown_now());
            fail("the first job");
        });
        let second = iter::once_with(|| {
            gate.await_arrivals(1);
            gate.open();
            Box::new(|| ()) as BoxedJob
        });
        let end = iter::from_fn(|| {
            eventually("the pool is stopped", || returned.len() == 1);
            None
        });
        invoke(pool, &mut iter::once(first).chain(second).chain(end))
    });
    assert_eq!(kept.take()[0].len(), 1);
    answer
}

#[test]
fn invoke_all_on_a_worker_ends_when_its_last_job_is_returned() {
    let answer = stop_during_batch(|pool, jobs| pool.invoke_all(jobs));
    assert_eq!(answer.unwrap()[1], Err(TaskError::Cancelled));
}

#[test]
fn invoke_any_timeout_on_a_worker_ends_when_its_last_job_is_returned() {
    let timed = stop_during_batch(|pool, jobs| pool.invoke_any_timeout(jobs, NEVER));
    assert!(matches!(timed, Err(InvokeError::AllFailed(_))), "{timed:?}");
}

#[test]
fn invoke_any_on_a_worker_ends_when_its_last_job_is_returned() {
    let untimed = stop_during_batch(|pool, jobs| pool.invoke_any(jobs));
    assert!(matches!(untimed, Err(InvokeError::AllFailed(_))), "{untimed:?}");
}

/// A worker of one pool waits for a task of another, and both pools are stopped.
fn stop_both_pools(waiters_first: bool, wait: fn(&PoolHandle) -> Result<(), TaskError>) {
    let (own, (other, _gate)) = (ThreadPool::single().unwrap(), held_worker(1, WhenFull::Reject));
    let target = other.handle();
    let mut parent = start(&own, move |_| wait(&target));
    eventually("the child is queued", || other.stats().queued == 1);
    let [first, second] = if waiters_first { [&own, &other] } else { [&other, &own] };
    let _kept = first.shutdown_now();
    assert_eq!(parent.join_timeout(4 * BRIEFLY), None);
    let _kept = second.shutdown_now();
    assert_eq!(outcome(parent), Ok(Err(TaskError::Cancelled)));
}

#[test]
fn a_stopped_worker_gives_up_a_task_that_another_pool_returns() {
    stop_both_pools(true, |pool| pool.submit(|| ()).unwrap().join());
    stop_both_pools(true, |pool| Wait::Await.on(pool.submit(|| ()).unwrap()));
}

#[test]
fn a_stopped_worker_gives_up_a_batch_that_another_pool_returns() {
    stop_both_pools(true, |pool| pool.invoke_all([|| ()]).unwrap().remove(0));
}

#[test]
fn a_worker_that_is_stopped_later_gives_up_a_task_that_another_pool_has_returned() {
    stop_both_pools(false, |pool| pool.submit(|| ()).unwrap().join());
}

#[test]
fn other_threads_still_get_the_result_of_a_returned_task() {
    let (spare, bystander) = (ThreadPool::single().unwrap(), ThreadPool::single().unwrap());
    for (wait, is_resubmitted) in Wait::all().flat_map(|wait| [(wait, false), (wait, true)]) {
        let (pool, _gate) = held_worker(2, WhenFull::Reject);
        let [first, second] = [1, 2].map(|id| pool.submit(move || id).unwrap());
        let outsider = std::thread::spawn(move || wait.on(first));
        let mut foreign = start(&bystander, move |_| wait.on(second));
        let kept = pool.shutdown_now();
        assert_eq!(foreign.join_timeout(BRIEFLY), None);
        for task in kept {
            if is_resubmitted { spare.execute(task).unwrap() } else { task.run() }
        }
        assert_eq!(without_hanging(|| outsider.join().unwrap()), Ok(1), "{wait:?}");
        assert_eq!(outcome(foreign), Ok(Ok(2)), "{wait:?}");
    }
}

/// Work that reports what `should_stop` says before and after a gate.
struct Listeners {
    gate: Gate,
    heard: Log<(bool, bool)>,
}

impl Listeners {
    fn new() -> Self {
        Self { gate: Gate::new(), heard: Log::new() }
    }

    fn listener(&self) -> Arc<dyn Fn() + Send + Sync> {
        let (hold, note) = (self.gate.task(), self.heard.hook());
        Arc::new(move || {
            let before = should_stop();
            hold();
            note((before, should_stop()));
        })
    }

    /// Calls `stop` once `count` listeners are at the gate, and checks what each hears after it.
    #[track_caller]
    fn assert_hear<R>(self, count: usize, expected: bool, stop: impl FnOnce() -> R) {
        self.gate.await_arrivals(count);
        let _kept = stop();
        self.gate.open();
        eventually("all have listened", || self.heard.len() == count);
        assert_eq!(self.heard.take(), vec![(false, expected); count]);
    }
}

/// Checks that each of the pool's `threads` workers has forgotten every signal.
#[track_caller]
fn assert_calm(pool: &PoolHandle, threads: usize) {
    let meeting = Arc::new(Barrier::new(threads));
    let ask = |_| {
        let meeting = meeting.clone();
        start(pool, move |_| (meeting.wait(), should_stop()).1)
    };
    let tasks: Vec<_> = (0..threads).map(ask).collect();
    assert!(tasks.into_iter().all(|task| outcome(task) == Ok(false)) && !should_stop());
}

fn listen_in_scope(pool: &PoolHandle, count: usize, listen: &(dyn Fn() + Sync)) {
    pool.scope(|scope| (0..count).for_each(|_| scope.spawn(|_| listen())));
}

#[test]
fn the_tasks_of_a_scope_hear_of_their_owners_cancel_on_every_worker() {
    let (pool, listeners) = (ThreadPool::fixed(3).unwrap(), Listeners::new());
    let listen = listeners.listener();
    let owner = start(&pool, move |pool| listen_in_scope(pool, 3, &*listen));
    listeners.assert_hear(3, true, || owner.cancel());
    assert_calm(&pool, 3);
}

#[test]
fn nested_scopes_on_another_pool_hear_of_a_cancel_and_of_a_stop() {
    for is_cancel in [true, false] {
        // Each of the three scopes may call two helpers, and calls none if the pool is busy.
        let [own, other] = [1, 6].map(|threads| ThreadPool::fixed(threads).unwrap());
        let listeners = Listeners::new();
        let (listen, helpers) = (listeners.listener(), other.handle());
        let inner = move |pool: &PoolHandle| listen_in_scope(pool, 2, &*listen);
        let owner = start(&own, move |_| listen_in_scope(&helpers, 2, &|| inner(&helpers)));
        listeners
            .assert_hear(4, true, || is_cancel && owner.cancel() || own.shutdown_now().is_empty());
        assert_calm(&other, 6);
    }
}

#[test]
fn joined_children_hear_of_the_cancel_of_any_ancestor_however_far() {
    fn descend(pool: &PoolHandle, depth: usize, listen: Arc<dyn Fn() + Send + Sync>) {
        match depth {
            0 => listen(),
            _ => start(pool, move |pool| descend(pool, depth - 1, listen)).join().unwrap(),
        }
    }
    let pool = Builder::single().stack_size(16 << 10).build().unwrap();
    for depth in [1, 3, 2000] {
        let listeners = Listeners::new();
        let listen = listeners.listener();
        let root = start(&pool, move |pool| descend(pool, depth, listen));
        listeners.assert_hear(1, true, || root.cancel());
        assert_calm(&pool, 1);
    }
    // The same stand-in may serve the next chain.
    let listeners = Listeners::new();
    let listen = listeners.listener();
    let _root = start(&pool, move |pool| descend(pool, 2000, listen));
    listeners.assert_hear(1, false, || ());
}

#[test]
fn a_parent_does_not_hear_of_the_cancel_of_its_child() {
    let pool = ThreadPool::single().unwrap();
    let (told, parent_told) = on_worker(&pool, |pool| {
        let ((pass, passed), told) = (mpsc::channel(), Log::new());
        let note = told.hook();
        let mut child = start(pool, move |_| {
            pass.send(()).unwrap();
            eventually("the child is told", should_stop);
            note(true);
        });
        eventually("the child starts", || {
            child.join_timeout(BRIEFLY).is_none() && passed.try_recv().is_ok()
        });
        assert!(child.cancel());
        eventually("the child ends", || told.len() == 1);
        (told.take(), should_stop())
    });
    assert_eq!((told, parent_told), (vec![true], false));
}

#[test]
fn a_task_that_a_cancelled_one_only_submitted_does_not_hear_of_it() {
    let (pool, listeners, gate) = (ThreadPool::fixed(2).unwrap(), Listeners::new(), Gate::new());
    let (listen, hold) = (listeners.listener(), gate.task());
    let parent = start(&pool, move |pool| (pool.execute(move || listen()).unwrap(), hold()));
    listeners.assert_hear(1, false, || assert!(parent.cancel()));
}

#[test]
fn a_task_on_a_stand_in_hears_of_shutdown_now() {
    let (pool, listeners) = (ThreadPool::single().unwrap(), Listeners::new());
    let listen = listeners.listener();
    let _parent = start(&pool, |pool| Wait::Await.on(start(pool, move |_| listen())));
    listeners.assert_hear(1, true, || pool.shutdown_now());
}

#[test]
fn a_periodic_run_and_its_scope_hear_of_a_cancel_and_of_the_schedulers_stop() {
    let pool = ThreadPool::fixed(2).unwrap();
    for (is_rate, is_cancel) in [(true, true), (true, false), (false, true), (false, false)] {
        let (timers, listeners) = (Scheduler::new(pool.handle()), Listeners::new());
        let (listen, own) = (listeners.listener(), pool.handle());
        let job = move || listen_in_scope(&own, 2, &*listen);
        assert!(pool.wait_idle_timeout(TIMEOUT));
        let job = match is_rate {
            true => timers.schedule_at_fixed_rate(Duration::ZERO, NEVER, job).unwrap(),
            false => timers.schedule_with_fixed_delay(Duration::ZERO, NEVER, job).unwrap(),
        };
        listeners
            .assert_hear(2, true, || is_cancel && job.cancel() || timers.shutdown_now().is_empty());
        assert_calm(&pool, 2);
    }
}

#[test]
fn a_periodic_run_does_not_hear_of_the_cancel_of_another_job() {
    let (timers, listeners) = (Scheduler::with_threads(1).unwrap(), Listeners::new());
    let listen = listeners.listener();
    let other = timers.schedule_at_fixed_rate(NEVER, NEVER, || ()).unwrap();
    timers.schedule_at_fixed_rate(Duration::ZERO, NEVER, move || listen()).unwrap();
    listeners.assert_hear(1, false, || other.cancel());
}

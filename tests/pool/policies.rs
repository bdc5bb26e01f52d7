//! What happens when the pool is full.

use std::panic::catch_unwind;
use std::thread;
use std::time::{Duration, Instant};

use ctlpool::{Job, RejectReason, Rejected, Task, TaskError, ThreadPool, WhenFull};

use crate::support::{Gate, Ledger, Log, eventually, fail, held_worker, sized};

#[derive(Debug, PartialEq)]
struct Order<const PADDING: usize>(u32, [u8; PADDING]);

impl<const PADDING: usize> Job for Order<PADDING> {
    type Output = ();

    fn run(self) {}
}

fn keeping_in(kept: &Log<Task>) -> WhenFull {
    let kept = kept.clone();
    WhenFull::custom(move |task, _| {
        kept.push(task);
        Ok(())
    })
}

#[test]
fn the_loser_of_a_discard_learns_so_while_the_gate_is_shut() {
    for (policy, loser) in [(WhenFull::Discard, 1), (WhenFull::DiscardOldest, 0)] {
        let ((pool, gate), ledger) = (held_worker(1, policy), Ledger::new());
        let mut tasks = Vec::from([(); 2].map(|()| pool.submit(ledger.task()).unwrap()));
        assert_eq!(tasks.remove(loser).join(), Err(TaskError::Discarded));
        assert_eq!((pool.stats().discarded, pool.stats().queued, ledger.alive()), (1, 1, 1));
        gate.open();
        assert_eq!(tasks.remove(0).join(), Ok(()));
        ledger.assert_settled(1);
    }
}

#[test]
fn discard_oldest_keeps_the_newest_and_passes_over_cancelled_tasks() {
    let ((pool, gate), log) = (held_worker(3, WhenFull::DiscardOldest), Log::new());
    pool.execute(log.task(0)).unwrap();
    assert!(pool.submit(log.task(1)).unwrap().cancel());
    (2..7).for_each(|id| pool.execute(log.task(id)).unwrap());
    gate.open();
    pool.wait_idle();
    assert_eq!((log.take(), pool.stats().discarded), (vec![4, 5, 6], 3));
}

#[test]
fn caller_runs_on_the_submitter_and_routes_panics_as_a_worker_would() {
    let panics = Log::new();
    let pool =
        sized(1, 1, 0).when_full(WhenFull::CallerRuns).on_panic(panics.hook()).build().unwrap();
    let _gate = Gate::holding(&pool, 1);

    let task = pool.submit(|| thread::current().id()).unwrap();
    assert!(task.is_finished());
    assert_eq!(task.join(), Ok(thread::current().id()));

    let joined = pool.submit(|| -> () { fail("joined") }).unwrap().join();
    assert!(matches!(joined, Err(TaskError::Panicked(panic)) if panic.message() == Some("joined")));
    pool.execute(|| fail("unread")).unwrap();
    assert_eq!(panics.messages(), ["unread"]);
    assert_eq!((pool.stats().caller_ran, pool.stats().panicked, pool.stats().completed), (3, 2, 0));
}

#[test]
fn every_waiting_submitter_gets_in() {
    // More than one block of waiter slots, and both a shallow and a deep queue.
    for capacity in [0, 1, 100] {
        let ((pool, gate), ledger) = (held_worker(capacity, WhenFull::Wait), Ledger::new());
        thread::scope(|scope| {
            for _ in 0..150 {
                scope.spawn(|| (0..20).for_each(|_| pool.execute(ledger.task()).unwrap()));
            }
            eventually("all are stuck", || ledger.alive() == capacity + 150 || capacity == 100);
            gate.open();
        });
        drop(pool);
        ledger.assert_settled(3000);
    }
}

#[test]
fn a_waiting_submitter_takes_a_single_permit_in_a_deep_queue() {
    let (pool, first) = held_worker(100, WhenFull::Wait);
    let rest = Gate::new();
    (0..100).for_each(|_| pool.execute(rest.task()).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| pool.execute(|| ()).unwrap());
        first.open();
    });
    rest.await_arrivals(1);
    assert_eq!(pool.stats().queued, 100);
}

#[test]
fn wait_for_gives_the_task_back_no_sooner_than_its_limit() {
    for limit in [Duration::ZERO, Duration::from_millis(20)] {
        let (pool, _gate) = held_worker(0, WhenFull::WaitFor(limit));
        let start = Instant::now();
        let refused = pool.submit(|| 7).unwrap_err();
        assert!(start.elapsed() >= limit);
        assert_eq!((refused.reason(), refused.into_inner()()), (RejectReason::Full, 7));
    }
}

#[test]
fn a_worker_never_waits_for_room_in_its_own_pool() {
    for policy in [WhenFull::Wait, WhenFull::WaitFor(Duration::MAX)] {
        let (pool, log) = (sized(1, 1, 1).when_full(policy).build().unwrap(), Log::new());
        let (handle, tasks) = (pool.handle(), [1, 2, 3].map(|id| log.task(id)));
        pool.execute(move || tasks.into_iter().for_each(|task| handle.execute(task).unwrap()))
            .unwrap();
        pool.wait_idle();
        assert_eq!(log.take(), [1, 2, 3]);
    }
}

#[test]
fn a_worker_overfills_its_pool_by_four_million_and_no_more() {
    let pool = sized(1, 1, 5).when_full(WhenFull::Wait).build().unwrap();
    let handle = pool.handle();
    let fill = move || (0..).take_while(|_| handle.execute(|| ()).is_ok()).count();
    assert_eq!(pool.submit(fill).unwrap().join(), Ok(4_000_005));
}

#[test]
fn a_custom_policy_recovers_a_job_by_its_type() {
    let kept = Log::new();
    let (pool, _gate) = held_worker(0, keeping_in(&kept));
    pool.execute(Order(1, [0; 4])).unwrap();
    pool.execute(Order(2, [0; 400])).unwrap();
    let submitted = pool.submit(Order(3, [0; 4])).unwrap();

    let [small, large, with_handle] = kept.take().try_into().unwrap();
    assert!(small.is::<Order<4>>() && large.is::<Order<400>>() && !with_handle.is::<Order<400>>());
    assert_eq!(small.downcast().ok(), Some(Order(1, [0; 4])));
    assert_eq!(large.downcast::<Order<4>>().unwrap_err().downcast().ok(), Some(Order(2, [0; 400])));
    assert_eq!(with_handle.downcast().ok(), Some(Order(3, [0; 4])));
    assert_eq!(submitted.join(), Err(TaskError::Discarded));
}

#[test]
fn a_kept_task_can_be_run_dropped_or_cancelled() {
    let (kept, ledger) = (Log::new(), Ledger::new());
    let (pool, _gate) = held_worker(0, keeping_in(&kept));
    let handles = [(); 3].map(|()| pool.submit(ledger.task()).unwrap());
    let [run, dropped, cancelled]: [Task; 3] = kept.take().try_into().unwrap();
    run.run();
    drop(dropped);
    assert!(handles[2].cancel());
    ledger.assert_settled(1);
    cancelled.run();
    let outcomes = handles.map(ctlpool::TaskHandle::join);
    assert_eq!(outcomes, [Ok(()), Err(TaskError::Discarded), Err(TaskError::Cancelled)]);
    assert_eq!(pool.try_execute(|| ()).unwrap_err().reason(), RejectReason::Full);
}

#[test]
fn a_forwarded_task_keeps_its_handle_and_its_type() {
    let (spare, spare_gate) = held_worker(3, WhenFull::Reject);
    let to_spare = spare.handle();
    let forward =
        WhenFull::custom(move |task, _| to_spare.execute(task).map_err(Rejected::into_inner));
    let (pool, _gate) = held_worker(0, forward);

    let (answered, cancelled) = (pool.submit(|| 42).unwrap(), pool.submit(|| 0).unwrap());
    pool.execute(Order(1, [])).unwrap();
    assert_eq!(pool.execute(Order(2, [])).unwrap_err().into_inner(), Order(2, []));
    assert_eq!(pool.submit(Order(3, [])).unwrap_err().into_inner(), Order(3, []));
    assert!(cancelled.cancel());

    spare_gate.open();
    assert_eq!(answered.join(), Ok(42));
    spare.wait_idle();
    assert_eq!((spare.stats().completed, pool.stats().rejected, pool.stats().discarded), (3, 2, 0));
}

#[test]
fn a_task_that_a_policy_puts_back_can_be_joined_inline() {
    let in_the_way = Log::<ctlpool::TaskHandle<()>>::new();
    let to_cancel = in_the_way.clone();
    let make_room = WhenFull::custom(move |task, pool| {
        assert!(to_cancel.take()[0].cancel());
        pool.try_execute(task).map_err(Rejected::into_inner)
    });
    let pool = sized(1, 1, 1).when_full(make_room).build().unwrap();
    let handle = pool.handle();
    let parent = pool.submit(move || {
        in_the_way.push(handle.submit(|| ()).unwrap());
        handle.submit(|| 7).unwrap().join()
    });
    assert_eq!(parent.unwrap().join(), Ok(Ok(7)));
}

#[test]
fn waiting_submitters_get_the_permits_of_tombstones_that_reach_the_head() {
    let ((pool, first), long) = (held_worker(2, WhenFull::Wait), Gate::new());
    pool.execute(long.task()).unwrap();
    (0..3).for_each(|_| assert!(pool.submit(|| ()).unwrap().cancel()));
    let ledger = Ledger::new();
    thread::scope(|scope| {
        (0..2).for_each(|_| drop(scope.spawn(|| pool.execute(ledger.task()).unwrap())));
        eventually("both are submitting", || ledger.alive() == 2);
        first.open();
    });
    assert_eq!(ledger.ran(), 0);
}

#[test]
fn a_policy_that_refuses_with_another_task_has_kept_the_new_one() {
    let kept = Log::<Task>::new();
    let shelf = kept.clone();
    let swap = WhenFull::custom(move |task, _| {
        let earlier = shelf.take().pop();
        shelf.push(task);
        earlier.map_or(Ok(()), Err)
    });
    let (pool, _gate) = held_worker(0, swap);
    let [first, second] = [1, 2].map(|id| pool.submit(move || id).unwrap());
    kept.take().into_iter().for_each(Task::run);
    assert_eq!((first.join(), second.join()), (Err(TaskError::Discarded), Ok(2)));
}

#[test]
fn a_panicking_policy_hits_only_its_submitter() {
    let (pool, gate) = held_worker(0, WhenFull::custom(|_, _| fail("policy")));
    let ledger = Ledger::new();
    let task = std::panic::AssertUnwindSafe(ledger.task());
    assert!(catch_unwind(|| pool.submit({ task }.0).is_ok()).is_err());
    ledger.assert_settled(0);
    gate.open();
    pool.wait_idle();
    assert_eq!(pool.submit(|| 1).unwrap().join(), Ok(1));
}

#[test]
fn a_refusal_is_an_ordinary_error_even_for_a_task_that_is_not_sync() {
    fn offer(pool: &ThreadPool) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let not_sync = std::cell::Cell::new(0);
        Ok(pool.submit(move || not_sync.set(1))?.join()?)
    }
    let pool = ThreadPool::builder().name("line\nbreak").build().unwrap();
    offer(&pool).unwrap();
    pool.shutdown();
    let message = offer(&pool).unwrap_err().to_string();
    assert!(
        message.starts_with(r#"pool "line\nbreak" refused a task because it has been shut down"#)
    );
}

//! Every worker is stuck, and requests are cancelled or expire.

use std::task::Context;
use std::time::{Duration, Instant};

use ctlpool::{PoolHandle, Queue, RejectReason, Scheduler, TaskError, ThreadPool, WhenFull};

use crate::common::{BRIEFLY, NEVER, outcome, poll_once, this_thread, waker_of, without_hanging};
use crate::support::{Gate, Ledger, Log, OnDrop, eventually, sized};

fn queues(capacity: usize) -> [Queue; 4] {
    let levels = Queue::priority(2, capacity);
    [Queue::bounded(capacity), Queue::sharded(capacity), levels, Queue::keyed(capacity)]
}

fn stuck(queue: &Queue, policy: WhenFull) -> (ThreadPool, Gate) {
    let pool = sized(1, 1, 1).queue(queue.clone()).when_full(policy).build().unwrap();
    let gate = Gate::holding(&pool, 1);
    (pool, gate)
}

/// Queues a task that has expired already. Odd ones have a key and a higher priority.
fn queue_expired(pool: &PoolHandle, number: usize, task: impl FnOnce() + Send + 'static) {
    let options = pool.task().expires_in(Duration::ZERO);
    if number % 2 == 1 { options.priority(1).key(number) } else { options }.execute(task).unwrap();
}

#[test]
fn cancelled_tasks_behind_live_ones_take_no_room_and_change_no_order() {
    for queue in queues(8) {
        let ((pool, gate), log) = (stuck(&queue, WhenFull::Reject), Log::new());
        for live in 0..7 {
            pool.execute(log.task(live)).unwrap();
            (0..3000).for_each(|_| assert!(pool.submit(|| ()).unwrap().cancel()));
        }
        pool.execute(log.task(7)).unwrap();
        assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Full);
        gate.open();
        pool.wait_idle();
        assert_eq!(log.take(), Vec::from_iter(0..8), "{queue:?}");
    }
}

#[test]
fn timers_that_are_cancelled_in_the_queue_take_no_room() {
    let (pool, _gate) = stuck(&Queue::bounded(2), WhenFull::Reject);
    let timers = Scheduler::new(pool.handle());
    pool.execute(|| ()).unwrap();
    for _ in 0..50 {
        let timer = timers.schedule(Duration::ZERO, || ()).unwrap();
        // Some are cancelled just as they arrive.
        eventually("the timer has a permit", || pool.stats().queued == 2);
        assert!(timer.cancel());
        eventually("its room is free", || pool.stats().queued == 1);
    }
    pool.execute(|| ()).unwrap();
}

#[test]
fn a_task_that_was_cancelled_on_its_way_takes_no_room() {
    let [(first, _first_gate), (second, _second_gate)] =
        [(); 2].map(|()| stuck(&Queue::bounded(2), WhenFull::Reject));
    second.execute(|| ()).unwrap();
    let handle = first.submit(|| ()).unwrap();
    let returned = first.shutdown_now().pop().unwrap();
    assert!(handle.cancel());
    second.execute(returned).unwrap();
    second.execute(|| ()).unwrap();
}

#[test]
fn a_single_worker_keeps_its_order_while_cancels_compact_the_queue() {
    let (pool, log) = (sized(1, 1, 64).when_full(WhenFull::Wait).build().unwrap(), Log::new());
    for live in 0..5000 {
        pool.execute(log.task(live)).unwrap();
        (0..20).for_each(|_| _ = pool.submit(|| ()).unwrap().cancel());
    }
    pool.wait_idle();
    assert_eq!(log.take(), Vec::from_iter(0..5000));
}

#[test]
fn expired_tasks_make_room_wherever_they_stand() {
    for queue in queues(20) {
        let ((pool, gate), log, ledger) =
            (stuck(&queue, WhenFull::Reject), Log::new(), Ledger::new());
        for live in 0..19 {
            // The last permit goes from one expired task to the next.
            pool.task().expires_in(NEVER).execute(log.task(live)).unwrap();
            (0..30).for_each(|number| queue_expired(&pool, number, ledger.task()));
        }
        pool.execute(log.task(19)).unwrap();
        assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Full);
        assert_eq!((pool.stats().expired, pool.stats().queued), (19 * 30, 20), "{queue:?}");
        ledger.assert_settled(0);
        gate.open();
        pool.wait_idle();
        assert_eq!(log.take(), Vec::from_iter(0..20), "{queue:?}");
    }
}

#[test]
fn an_expired_task_behind_a_tombstone_and_a_live_task_makes_room() {
    let (pool, _gate) = stuck(&Queue::bounded(3), WhenFull::Reject);
    let [_, cancelled, _] = [(); 3].map(|()| pool.submit(|| ()).unwrap());
    assert!(cancelled.cancel());
    queue_expired(&pool, 0, || ());
    pool.execute(|| ()).unwrap();
}

#[test]
fn the_destructor_of_an_expired_task_may_wait_for_a_submitter_that_needs_its_room() {
    let ((pool, _gate), submitted) = (stuck(&Queue::bounded(1), WhenFull::Wait), Gate::new());
    let (here, wait) = (this_thread(), submitted.task());
    // On a slow machine the task expires before the poll, which then drops it.
    let capture = OnDrop(move || _ = (this_thread() != here).then(&wait));
    pool.task().expires_in(10 * BRIEFLY).execute(move || drop(capture)).unwrap();
    let mut waiter = Box::pin(pool.execute_async(|| ()));
    let woken = Log::new();
    let waker = waker_of({
        let note = woken.hook();
        move || note(())
    });
    if waiter.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        eventually("the waiter is woken", || woken.len() > 0);
    }
}

#[test]
fn discard_oldest_lets_a_waiter_in_without_passing_the_limit() {
    let (pool, _gate) = stuck(&Queue::bounded(1), WhenFull::DiscardOldest);
    pool.execute(|| ()).unwrap();
    let mut waiter = Box::pin(pool.execute_async(|| ()));
    let patience = Instant::now() + 4 * BRIEFLY;
    eventually("the waiter has starved", || {
        pool.execute(|| ()).unwrap();
        poll_once(&mut waiter).is_ready() || Instant::now() > patience
    });
    assert_eq!(pool.stats().queued, 1);
}

#[test]
fn a_task_that_a_sweep_has_moved_makes_room_once_it_expires() {
    for queue in queues(3) {
        let (pool, _gate) = stuck(&queue, WhenFull::Reject);
        pool.execute(|| ()).unwrap();
        let moved = pool.task().expires_in(4 * BRIEFLY).submit(|| ()).unwrap();
        queue_expired(&pool, 0, || ());
        pool.execute(|| ()).unwrap();
        eventually("its room is free", || pool.execute(|| ()).is_ok());
        assert_eq!((outcome(moved), pool.stats().expired), (Err(TaskError::Expired), 2));
    }
}

#[test]
fn a_submitter_that_waits_gets_the_room_of_a_task_that_expires() {
    for (queue, is_async) in queues(2).into_iter().zip([false, true].into_iter().cycle()) {
        let (pool, _gate) = stuck(&queue, WhenFull::Wait);
        pool.execute(|| ()).unwrap();
        let handle = pool.handle();
        without_hanging(move || {
            for _ in 0..3 {
                let options = handle.task().key(0).expires_in(BRIEFLY);
                match is_async {
                    true => pollster::block_on(options.execute_async(|| ())).unwrap(),
                    false => options.execute(|| ()).unwrap(),
                }
            }
        });
        assert!(pool.stats().expired >= 1, "{queue:?}");
    }
}

#[test]
fn expired_tasks_do_not_pile_up_in_a_queue_that_is_never_full() {
    for queue in [Queue::unbounded(), Queue::keyed(usize::MAX)] {
        let (pool, _gate) = stuck(&queue, WhenFull::Reject);
        pool.execute(|| ()).unwrap();
        (0..60_000).for_each(|_| queue_expired(&pool, 1, || ()));
        eventually("most are dropped", || pool.stats().queued < 20_000);
    }
}

//! Awaiting room.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::thread;

use ctlpool::{RejectReason, WhenFull};

use crate::support::{Ledger, Log, eventually, held_worker, sized};

fn is_pending(future: Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

#[test]
fn many_tokio_tasks_get_in_without_blocking_the_runtimes_thread() {
    let ((pool, gate), log) = (held_worker(2, WhenFull::Reject), Log::new());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let submit = |id| {
            let (pool, task) = (pool.handle(), log.task(id));
            tokio::spawn(async move { pool.submit_async(task).await.unwrap().await })
        };
        let submitters: Vec<_> = (0..20_000).map(submit).collect();
        // It runs after all of them, which shows that none has blocked.
        tokio::spawn(async move { gate.open() });
        for submitter in submitters {
            assert_eq!(submitter.await.unwrap(), Ok(()));
        }
    });
    assert!(log.take().into_iter().eq(0..20_000));
}

#[test]
fn plain_executors_and_blocking_submitters_share_the_room() {
    let (pool, ledger) = (sized(2, 2, 0).when_full(WhenFull::Wait).build().unwrap(), Ledger::new());
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                (0..1000)
                    .for_each(|_| pollster::block_on(pool.execute_async(ledger.task())).unwrap())
            });
            scope.spawn(|| (0..1000).for_each(|_| pool.execute(ledger.task()).unwrap()));
        }
    });
    drop(pool);
    ledger.assert_settled(6000);
}

#[test]
fn a_future_that_is_dropped_half_way_holds_up_nobody() {
    for next_is_async in [false, true] {
        let ((pool, gate), ledger) = (held_worker(0, WhenFull::Wait), Ledger::new());
        let mut first = Box::pin(pool.execute_async(ledger.task()));
        assert!(is_pending(first.as_mut()));
        thread::scope(|scope| {
            scope.spawn(|| match next_is_async {
                true => pollster::block_on(pool.execute_async(ledger.task())).unwrap(),
                false => pool.execute(ledger.task()).unwrap(),
            });
            eventually("the next is submitting", || ledger.alive() == 2);
            gate.open();
            eventually("the permit is back", || pool.stats().completed > 0);
            drop(first);
        });
        drop(pool);
        ledger.assert_settled(1);
    }
}

#[test]
fn a_future_that_is_no_longer_polled_holds_up_no_thread() {
    let (pool, gate) = held_worker(0, WhenFull::Wait);
    let mut neglected = pin!(pool.execute_async(|| ()));
    assert!(is_pending(neglected.as_mut()));
    thread::scope(|scope| {
        scope.spawn(|| (0..100).for_each(|_| pool.execute(|| ()).unwrap()));
        gate.open();
    });
}

#[test]
fn shutdown_gives_waiting_futures_their_tasks_back() {
    let (pool, _gate) = held_worker(0, WhenFull::Reject);
    let job = |id| move || id;
    let (mut first, mut second) =
        (pin!(pool.submit_async(job(1))), pin!(pool.submit_async(job(2))));
    assert!(is_pending(first.as_mut()) && is_pending(second.as_mut()));
    pool.shutdown();
    for (future, id) in [(first, 1), (second, 2)] {
        let rejected = pollster::block_on(future).unwrap_err();
        assert_eq!((rejected.reason(), rejected.into_inner()()), (RejectReason::ShutDown, id));
    }
}

#[test]
fn a_worker_does_not_await_room_in_its_own_pool() {
    let pool = sized(1, 1, 0).build().unwrap();
    let handle = pool.handle();
    let parent =
        move || pollster::block_on(async { handle.submit_async(|| 7).await.unwrap().await });
    assert_eq!(pool.submit(parent).unwrap().join(), Ok(Ok(7)));
}

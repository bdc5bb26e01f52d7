//! Calls for many tasks.

use std::thread;
use std::time::Duration;

use ctlpool::{Completions, InvokeError, Job, RejectReason, TaskError, ThreadPool, WhenFull};

use crate::support::{
    Gate, Ledger, Log, eventually, fail, held_worker, queues_and_policies, sized,
};

type Boxed<T> = Box<dyn FnOnce() -> T + Send>;

const SHORT: Duration = Duration::from_millis(10);

#[test]
fn execute_all_keeps_the_order_of_a_batch_larger_than_the_pool() {
    for capacity in [1, 300, 8192] {
        let (pool, log) =
            (sized(1, 1, capacity).when_full(WhenFull::Wait).build().unwrap(), Log::new());
        pool.execute_all((0..10_000).map(|id| log.task(id))).unwrap();
        pool.wait_idle();
        assert!(log.take().into_iter().eq(0..10_000));
    }
}

#[test]
fn execute_all_gives_back_what_is_not_taken() {
    #[derive(Debug, PartialEq)]
    struct Page(u32);
    impl Job for Page {
        type Output = ();
        fn run(self) {}
    }
    let (pool, _gate) = held_worker(300, WhenFull::Reject);
    let rejected = pool.execute_all((0..1000).map(Page)).unwrap_err();
    assert_eq!((rejected.reason(), pool.stats().queued), (RejectReason::Full, 300));
    assert!(rejected.into_inner().into_iter().eq((300..1000).map(Page)));
    drop(pool.shutdown_now());
    assert_eq!(pool.execute_all((0..5).map(Page)).unwrap_err().into_inner().len(), 5);
}

#[test]
fn execute_all_wakes_or_starts_a_worker_for_each_task() {
    for prestart in [false, true] {
        let (pool, gate) = (sized(8, 8, 0).prestart(prestart).build().unwrap(), Gate::new());
        pool.execute_all((0..8).map(|_| gate.task())).unwrap();
        gate.await_arrivals(8);
    }
}

#[test]
fn invoke_all_runs_a_batch_larger_than_any_pool() {
    for (queue, policy) in queues_and_policies() {
        let pool = sized(2, 2, 0)
            .queue(queue)
            .when_full(policy)
            .on_panic(|_| unreachable!())
            .build()
            .unwrap();
        let outcomes = pool
            .invoke_all((0..500).map(|id| move || if id == 7 { fail("seven") } else { id }))
            .unwrap();
        assert!(
            outcomes
                .iter()
                .map(|outcome| outcome.as_ref().ok().copied())
                .eq((0..500).map(|id| (id != 7).then_some(id)))
        );
        assert_eq!(pool.invoke_all(Vec::<fn()>::new()), Ok(Vec::new()));
    }
}

#[test]
fn a_timed_invoke_all_cancels_the_running_the_queued_and_the_unsubmitted() {
    let (pool, gate, ledger) = (sized(1, 1, 1).build().unwrap(), Gate::new(), Ledger::new());
    let jobs = || -> [Boxed<()>; 4] {
        [
            Box::new(gate.task()),
            Box::new(ledger.task()),
            Box::new(ledger.task()),
            Box::new(ledger.task()),
        ]
    };
    for limit in [Duration::ZERO, SHORT] {
        assert_eq!(
            pool.invoke_all_timeout(jobs(), limit).unwrap(),
            [(); 4].map(|()| Err(TaskError::Cancelled))
        );
        ledger.assert_settled(0);
    }
}

#[test]
fn the_invoke_calls_do_not_hang_on_discarded_tasks() {
    let (pool, _gate) = held_worker(2, WhenFull::DiscardOldest);
    let evict_two = || {
        eventually("both are queued", || pool.stats().queued == 2);
        assert!([(); 2].map(|()| pool.submit(|| ()).unwrap()).iter().all(|task| task.cancel()));
    };
    thread::scope(|scope| {
        let all = scope.spawn(|| pool.invoke_all([|| (); 2]));
        evict_two();
        assert_eq!(
            all.join().unwrap(),
            Ok(vec![Err(TaskError::Discarded), Err(TaskError::Discarded)])
        );
        let any = scope.spawn(|| pool.invoke_any([|| (); 2]));
        evict_two();
        assert_eq!(any.join().unwrap(), Err(InvokeError::AllFailed(TaskError::Discarded)));
    });
}

#[test]
fn a_refusal_cancels_the_rest_of_an_invoke_call() {
    let ((pool, _gate), ledger) = (held_worker(5, WhenFull::Reject), Ledger::new());
    let jobs = (0..3).inspect(|&id| _ = (id == 2).then(|| pool.shutdown())).map(|_| ledger.task());
    assert_eq!(pool.invoke_all(jobs).unwrap_err().reason(), RejectReason::ShutDown);
    ledger.assert_settled(0);
    assert!(matches!(pool.invoke_any([|| ()]), Err(InvokeError::Rejected(_))));
}

#[test]
fn invoke_any_gives_the_first_success_cancels_the_rest_and_reports_the_panics() {
    let panics = Log::new();
    let pool = sized(2, 2, 0).on_panic(panics.hook()).build().unwrap();
    let stopped = || -> u8 {
        eventually("it is cancelled", ctlpool::should_stop);
        0
    };
    let jobs: [Boxed<u8>; 4] = [
        Box::new(stopped),
        Box::new(|| fail("first")),
        Box::new(|| fail("second")),
        Box::new(|| 7),
    ];
    assert_eq!(pool.invoke_any(jobs), Ok(7));
    pool.wait_idle();
    assert_eq!((panics.len(), pool.stats().cancelled), (2, 1));
}

#[test]
fn invoke_any_says_why_it_has_no_result() {
    let (pool, gate) = (ThreadPool::single().unwrap(), Gate::new());
    assert_eq!(pool.invoke_any(Vec::<fn()>::new()), Err(InvokeError::NoJobs));
    let failed = pool.invoke_any(["first", "last"].map(|message| move || -> () { fail(message) }));
    assert!(failed.unwrap_err().to_string().ends_with("\"last\""));
    assert_eq!(pool.invoke_any_timeout([gate.task()], SHORT), Err(InvokeError::TimedOut));
}

#[test]
fn completions_come_in_the_order_of_their_ends() {
    let (pool, gates) = (sized(4, 4, 1).build().unwrap(), [(); 4].map(|()| Gate::new()));
    let mut completions: Completions<_> =
        gates.iter().map(|gate| pool.submit(gate.task()).unwrap()).collect();
    assert_eq!(
        (completions.next_timeout(Duration::ZERO), completions.next_timeout(SHORT)),
        (None, None)
    );
    for (done, number) in [2, 0, 3].into_iter().enumerate() {
        gates[number].open();
        eventually("it has been published", || pool.stats().completed > done as u64);
        assert_eq!(completions.next(), Some((number, Ok(()))));
    }
    completions.cancel_all();
    assert_eq!(completions.collect::<Vec<_>>(), [(1, Err(TaskError::Cancelled))]);
}

#[test]
fn a_worker_does_not_get_stuck_in_a_job_that_it_should_cancel() {
    let pool = sized(3, 3, 4).prestart(true).build().unwrap();
    let handle = pool.handle();
    let parent = move || {
        let endless = || -> Boxed<u8> {
            Box::new(|| {
                eventually("it is cancelled", ctlpool::should_stop);
                0
            })
        };
        assert_eq!(handle.invoke_any([endless(), Box::new(|| 1)]), Ok(1));
        assert_eq!(handle.invoke_any_timeout([endless()], SHORT), Err(InvokeError::TimedOut));
        assert_eq!(
            handle.invoke_all_timeout([endless()], SHORT),
            Ok(vec![Err(TaskError::Cancelled)])
        );
    };
    assert_eq!(pool.submit(parent).unwrap().join(), Ok(()));
}

#[test]
fn completions_see_a_task_expire() {
    let (pool, _gate) = held_worker(1, WhenFull::Reject);
    let task = pool.task().expires_in(SHORT).submit(|| ()).unwrap();
    assert_eq!(Completions::from_iter([task]).next(), Some((0, Err(TaskError::Expired))));
}

#[test]
fn execute_all_grows_a_pool_as_single_calls_would() {
    let (pool, gate) = (sized(2, 5, 6).build().unwrap(), Gate::new());
    for (tasks, threads, queued) in [(2, 2, 0), (7, 3, 6), (2, 5, 6)] {
        pool.execute_all((0..tasks).map(|_| gate.task())).unwrap();
        assert_eq!((pool.stats().threads, pool.stats().queued), (threads, queued));
    }
}

#[test]
fn bulk_calls_work_on_the_pools_only_worker() {
    let pool = sized(1, 1, 2).build().unwrap();
    let handle = pool.handle();
    let parent = move || {
        let jobs = || (0..10).map(|id| move || id);
        (handle.invoke_all(jobs()).unwrap().len(), handle.invoke_any(jobs()))
    };
    assert_eq!(pool.submit(parent).unwrap().join(), Ok((10, Ok(0))));
}

//! Pools that submit to each other: from tasks, hooks and factories.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;

use ctlpool::{Builder, PoolHandle, RejectReason, Scheduler, ThreadPool, WhenFull};

use crate::common::{BRIEFLY, Wait, assert_room, outcome, start, without_hanging};
use crate::support::{Gate, Ledger, Log, TIMEOUT, eventually, sized};

const CAPACITY: usize = 4;

fn waiting_pool(threads: usize, capacity: usize) -> ThreadPool {
    sized(threads, threads, capacity).when_full(WhenFull::Wait).build().unwrap()
}

/// How a task passes an item on to the next pool.
#[derive(Clone, Copy, Debug)]
enum Hop {
    Execute,
    Async,
    Batch,
    Join,
    Await,
}

/// Items that each visit a list of pools.
struct Traffic {
    /// Each pool, and how an item gets there.
    stops: Vec<(PoolHandle, Hop)>,
    arrived: AtomicUsize,
    /// For each stop, the tasks that it has accepted, and those that have come to their end.
    accepted: Vec<AtomicUsize>,
    ended: Vec<AtomicUsize>,
    largest_backlog: AtomicUsize,
}

impl Traffic {
    /// Sends `items` from an outside thread, and returns the most that were unfinished at one stop.
    fn run(stops: Vec<(PoolHandle, Hop)>, items: usize) -> usize {
        let counters = || stops.iter().map(|_| AtomicUsize::new(0)).collect();
        let (accepted, ended) = (counters(), counters());
        let (arrived, largest_backlog) = Default::default();
        let traffic = Arc::new(Self { stops, arrived, accepted, ended, largest_backlog });
        let feeder = traffic.clone();
        without_hanging(move || (0..items).for_each(|_| feeder.send(0)));
        eventually("every item has arrived", || traffic.arrived.load(SeqCst) == items);
        traffic.largest_backlog.load(SeqCst)
    }

    fn send(self: &Arc<Self>, stop: usize) {
        let Some((pool, hop)) = self.stops.get(stop) else {
            self.arrived.fetch_add(1, SeqCst);
            return;
        };
        let traffic = self.clone();
        let task = move || {
            // Later stops are slower, so that a backlog builds up unless something prevents it.
            (0..stop * 200).for_each(|step| _ = std::hint::black_box(step));
            traffic.send(stop + 1);
            traffic.ended[stop].fetch_add(1, SeqCst);
        };
        let handle = match hop {
            Hop::Execute => pool.execute(task).map(|()| None).unwrap(),
            Hop::Async => pollster::block_on(pool.execute_async(task)).map(|()| None).unwrap(),
            Hop::Batch => pool.execute_all([task]).ok().map(|_| None).unwrap(),
            Hop::Join => Some((Wait::Join, pool.submit(task).unwrap())),
            Hop::Await => Some((Wait::Await, pool.submit(task).unwrap())),
        };
        // A task is counted late and uncounted early, so this never overstates the backlog.
        let accepted = self.accepted[stop].fetch_add(1, SeqCst) + 1;
        let backlog = accepted.saturating_sub(self.ended[stop].load(SeqCst));
        self.largest_backlog.fetch_max(backlog, SeqCst);
        if let Some((wait, handle)) = handle {
            wait.on(handle).unwrap();
        }
    }
}

/// Sends items once round a ring of pools, with one of the `hops` out of each.
fn assert_ring_finishes(threads: usize, hops: &[Hop], items: usize) {
    let pools: Vec<_> = hops.iter().map(|_| waiting_pool(threads, CAPACITY)).collect();
    let ways_in = [Hop::Execute].into_iter().chain(hops.iter().copied());
    let stops = pools.iter().map(ThreadPool::handle).cycle().zip(ways_in).collect();
    let backlog = Traffic::run(stops, items);
    // Each pool of a ring may get about a thousand tasks ahead of the one before it.
    assert!(backlog < 1100 * hops.len(), "{hops:?}: {backlog} of {items} items piled up");
    for pool in &pools {
        assert!(pool.wait_idle_timeout(TIMEOUT));
        assert_room(pool, threads + CAPACITY);
    }
}

#[test]
fn two_pools_that_feed_each_other_finish_with_a_bounded_backlog() {
    assert_ring_finishes(1, &[Hop::Execute; 2], 10_000);
    assert_ring_finishes(2, &[Hop::Execute, Hop::Batch], 10_000);
}

#[test]
fn three_pools_in_a_ring_do_too() {
    assert_ring_finishes(2, &[Hop::Execute; 3], 10_000);
}

#[test]
fn a_cycle_with_an_async_submit_in_it_finishes_with_a_bounded_backlog() {
    assert_ring_finishes(1, &[Hop::Async, Hop::Execute], 10_000);
    assert_ring_finishes(2, &[Hop::Execute, Hop::Async], 10_000);
    assert_ring_finishes(2, &[Hop::Async; 2], 10_000);
}

#[test]
fn a_cycle_with_a_join_in_it_finishes() {
    assert_ring_finishes(1, &[Hop::Join, Hop::Execute], 3000);
    assert_ring_finishes(2, &[Hop::Await, Hop::Async], 3000);
    assert_ring_finishes(1, &[Hop::Join, Hop::Join, Hop::Execute], 300);
    assert_ring_finishes(1, &[Hop::Execute, Hop::Join, Hop::Async], 300);
}

#[test]
fn a_join_in_a_cycle_does_not_lift_the_back_pressure_on_the_pool_that_joins() {
    assert_ring_finishes(2, &[Hop::Execute, Hop::Join, Hop::Execute], 15_000);
}

#[test]
fn a_pipeline_without_a_cycle_never_exceeds_max_plus_capacity() {
    for hops in [[Hop::Execute; 3], [Hop::Execute, Hop::Async, Hop::Join], [Hop::Async; 3]] {
        let pools = hops.map(|_| waiting_pool(2, CAPACITY));
        let backlog = Traffic::run(pools.iter().map(ThreadPool::handle).zip(hops).collect(), 1000);
        assert!(backlog <= 2 + CAPACITY, "{hops:?}: {backlog} tasks in one pool");
    }
}

#[test]
fn any_wait_for_another_pool_closes_a_cycle_and_ends_with_it() {
    type Call = Box<dyn Fn() + Send>;
    type WaitFor = Box<dyn FnOnce(&PoolHandle, Call) + Send>;
    let mut waits: Vec<WaitFor> = vec![
        Box::new(|pool, call| drop(pool.invoke_all([call]).unwrap())),
        Box::new(|pool, call| pool.invoke_any([call]).unwrap()),
        Box::new(|pool, call| pool.execute(call).map(|()| pool.wait_idle()).unwrap()),
        Box::new(|pool, call| {
            pool.execute(call).map(|()| pollster::block_on(pool.idle())).unwrap()
        }),
        Box::new(|pool, call| {
            Scheduler::new(pool.clone()).schedule(BRIEFLY, call).unwrap().join().unwrap();
        }),
        Box::new(|pool, call| {
            let taken = Gate::new();
            taken.open();
            let arrive = taken.task();
            pool.scope(|scope| {
                scope.spawn(move |_| (arrive(), call()).1);
                taken.await_arrivals(1);
            });
        }),
    ];
    for wait in [Wait::Join, Wait::Next, Wait::TimedJoin, Wait::TimedNext, Wait::Await] {
        waits.push(Box::new(move |pool, call| wait.on(pool.submit(call).unwrap()).unwrap()));
    }
    for wait in waits {
        let (first, second) = (waiting_pool(1, 0), waiting_pool(1, 0));
        let (back, on) = (first.handle(), second.handle());
        let call_back = Box::new(move || back.execute(|| ()).unwrap());
        outcome(start(&first, move |_| wait(&on, call_back))).unwrap();
        assert!(first.wait_idle_timeout(TIMEOUT));

        // Now nothing in the first pool waits for the second, so its back-pressure applies again.
        let (gate, back) = (Gate::holding(&first, 1), first.handle());
        let mut blocked = start(&second, move |_| back.execute(|| ()).unwrap());
        assert_eq!(blocked.join_timeout(BRIEFLY), None);
        gate.open();
        outcome(blocked).unwrap();
    }
}

#[test]
fn a_handle_that_was_polled_by_a_task_that_has_ended_closes_no_cycle() {
    let (first, second) = (waiting_pool(1, 0), waiting_pool(1, 0));
    let (hold, back) = (Gate::new(), first.handle());
    let wait = hold.task();
    let mut blocked = second.submit(move || (wait(), back.execute(|| ()).unwrap()).1).unwrap();
    let poll_once = move |_: &PoolHandle| {
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        assert!(std::pin::Pin::new(&mut blocked).poll(&mut context).is_pending());
        blocked
    };
    let _kept = outcome(start(&first, poll_once)).unwrap();
    let gate = Gate::holding(&first, 1);
    hold.open();
    assert!(!second.wait_idle_timeout(BRIEFLY));
    gate.open();
    assert!(second.wait_idle_timeout(TIMEOUT));
}

#[test]
fn another_pools_hooks_and_factory_start_no_worker_past_max() {
    type Submit = Arc<dyn Fn() + Send + Sync>;
    let callers: [fn(Submit) -> Builder; 5] = [
        |submit| Builder::single().on_terminated(move || submit()),
        |submit| Builder::single().on_thread_start(move |_| submit()),
        |submit| Builder::single().on_thread_stop(move |_| submit()),
        |submit| Builder::single().before_task(move || submit()),
        |submit| Builder::single().thread_factory(move |thread| (submit(), thread.spawn()).1),
    ];
    for caller in callers {
        let (starts, answers, ledger) = (Log::new(), Log::new(), Ledger::new());
        let gate = Gate::new();
        let (note_start, hold) = (starts.hook(), gate.task());
        let serial = Builder::single().thread_factory(move |thread| {
            note_start(());
            hold();
            thread.spawn()
        });
        let serial = serial.build().unwrap();
        let (target, tasks, note) = (serial.handle(), ledger.clone(), answers.hook());
        let submit = move || note(target.execute(tasks.task()).map_err(|no| no.reason()));
        let other = caller(Arc::new(submit));
        thread::scope(|threads| {
            let gate = gate;
            threads.spawn(|| serial.execute(ledger.task()).unwrap());
            gate.await_arrivals(1);
            let before = serial.stats();
            threads.spawn(|| other.build().unwrap().execute(|| ()).unwrap());
            eventually("the second submit is under way", || serial.stats() != before);
            assert!(!serial.wait_idle_timeout(BRIEFLY));
        });
        assert!(serial.wait_idle_timeout(TIMEOUT));
        // A callback gives up on a start that takes very long.
        let answer = answers.take()[0];
        assert!(matches!(answer, Ok(()) | Err(RejectReason::NoThread)));
        ledger.assert_settled(1 + usize::from(answer.is_ok()));
        assert_eq!((starts.len(), serial.stats().largest_threads), (1, 1));
    }
}

#[test]
fn two_factories_that_submit_to_each_others_pools_do_not_hang() {
    let handles = Arc::new(OnceLock::<[PoolHandle; 2]>::new());
    let (meeting, ledger, answers) = (Arc::new(Barrier::new(2)), Ledger::new(), Log::new());
    let pools = [1, 0].map(|other| {
        let (handles, meeting) = (Arc::downgrade(&handles), meeting.clone());
        let (ledger, note) = (ledger.clone(), answers.hook());
        let builder = Builder::single().thread_factory(move |thread| {
            meeting.wait();
            note(handles.upgrade().unwrap().get().unwrap()[other].execute(ledger.task()).is_ok());
            thread.spawn()
        });
        builder.build().unwrap()
    });
    let both = handles.get_or_init(|| pools.each_ref().map(ThreadPool::handle)).clone();
    let submitters = both.map(|pool| {
        let task = ledger.task();
        thread::spawn(move || pool.execute(task).unwrap())
    });
    without_hanging(|| submitters.map(|submitter| submitter.join().unwrap()));
    for pool in pools {
        assert!(pool.wait_idle_timeout(TIMEOUT));
        assert_eq!(pool.stats().largest_threads, 1);
    }
    ledger.assert_settled(2 + answers.take().into_iter().filter(|&taken| taken).count());
}

//! Many threads submit at once. Every task must end in exactly one way, which the pool counts.

use std::time::Duration;

use fastrand::Rng;

use super::crowd::{Gate, together};
use super::ledger::{Ledger, Tracked};
use super::seeds::{for_each_seed, pick};
use crate::machine::{NS, Time, US, work};
use crate::pool::{Builder, Idle, PoolHandle, Queue, RejectReason, Stats, WhenFull};
use crate::sync::thread;
use crate::task::{TaskError, TaskHandle};

const THREADS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Calls {
    Execute,
    /// Each submitter keeps to one of this many levels.
    Prioritize(usize),
    SubmitAndCancel,
    SubmitWithExpiry,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    AfterAll,
    /// These two come while the submitters are at work.
    Shutdown,
    ShutdownNow,
}

#[derive(Clone)]
struct Traffic {
    queue: Queue,
    policy: WhenFull,
    calls: Calls,
    ending: Ending,
}

/// One submitting thread.
struct Submitter {
    index: usize,
    traffic: Traffic,
    pool: PoolHandle,
    ledger: Ledger,
    random: Rng,
    longest_task: Time,
    /// With each task's id, and whether a cancel of it has succeeded.
    handles: Vec<(TaskHandle<()>, (usize, usize), bool)>,
}

impl Traffic {
    fn new(queue: Queue, policy: WhenFull) -> Self {
        Self { queue, policy, calls: Calls::Execute, ending: Ending::AfterAll }
    }

    fn run(self, random: &mut Rng) -> Stats {
        // Only with one worker does the order show exactly.
        let workers = pick(random, &[1, 16, 32, 48, 60]);
        let submitters = THREADS - workers;
        let half = if self.ending == Ending::AfterAll { 3000 } else { 300 } / submitters;
        let idle = pick(random, &[Idle::Adaptive, Idle::Adaptive, Idle::Park]);
        let builder = Builder::fixed(workers).queue(self.queue.clone()).idle(idle).prestart(true);
        let pool = builder.when_full(self.policy.clone()).build().unwrap();
        let (ledger, half_way) = (Ledger::new(submitters), Gate::default());

        let closer = (self.ending, pool.handle(), half_way.clone());
        let closer = thread::spawn(move || close(closer.0, &closer.1, &closer.2));
        let (seed, longest_task) = (random.u64(..), pick(random, &[0, 500 * NS, 5 * US]));
        let shared = (self.clone(), pool.handle(), ledger.clone());
        together(submitters, move |index| {
            let (traffic, pool, ledger) = shared.clone();
            let (random, handles) = (Rng::with_seed(seed ^ index as u64), Vec::new());
            let mut submitter =
                Submitter { index, traffic, pool, ledger, random, longest_task, handles };
            (0..half).for_each(|_| submitter.send());
            if index == 0 {
                half_way.open();
            }
            (0..half).for_each(|_| submitter.send());
            submitter.check_handles();
        });
        let returned = closer.join().unwrap();
        if self.ending == Ending::AfterAll {
            // A shutdown would wake the workers, and so hide a stranded task.
            pool.wait_idle();
            pool.shutdown();
        }
        assert!(pool.wait_terminated(Duration::MAX));

        ledger.check_each_ended_once();
        ledger.check_order(workers);
        self.check_counts(pool.stats(), &ledger, returned);
        pool.stats()
    }

    fn check_counts(&self, stats: Stats, ledger: &Ledger, returned: u64) {
        assert_eq!((stats.panicked, stats.queued, stats.active), (0, 0, 0));
        assert_eq!(stats.rejected, ledger.count(|task| task.is_refused));
        let dropped = stats.discarded + stats.cancelled + stats.expired;
        let accepted = ledger.count(|task| !task.is_refused);
        assert_eq!(stats.completed + dropped + returned, accepted, "{stats:?}");
        // A task that is cancelled while it runs has started, but not completed.
        let started = ledger.count(|task| task.start.is_some());
        assert!((stats.completed..=stats.completed + stats.cancelled).contains(&started));
        assert!(stats.discarded == 0 || matches!(self.policy, WhenFull::DiscardOldest));
        assert!(stats.cancelled == 0 || self.calls == Calls::SubmitAndCancel);
        assert!(stats.expired == 0 || self.calls == Calls::SubmitWithExpiry);
    }
}

/// Returns how many tasks the pool has given back.
fn close(ending: Ending, pool: &PoolHandle, half_way: &Gate) -> u64 {
    half_way.wait();
    match ending {
        Ending::AfterAll => 0,
        Ending::Shutdown => {
            pool.shutdown();
            0
        }
        Ending::ShutdownNow => {
            let tasks = pool.shutdown_now().into_iter();
            let ids = Vec::from_iter(tasks.map(|task| task.downcast::<Tracked>().unwrap().id));
            let mut last = [None; THREADS];
            for &(submitter, index) in &ids {
                assert!(last[submitter].replace(index) < Some(index), "returned out of order");
            }
            ids.len() as u64
        }
    }
}

impl Submitter {
    fn send(&mut self) {
        // Now and then a pause lets the queue run empty, and workers go to sleep.
        if self.random.u32(..50) == 0 {
            work(self.random.u64(..100 * US));
        }
        let task = self.ledger.task(self.index, self.random.u64(..=self.longest_task));
        let (id, options) = (task.id, self.pool.task());
        let keep = |handle| self.handles.push((handle, id, false));
        let sent = match self.traffic.calls {
            Calls::Execute => self.pool.execute(task),
            Calls::Prioritize(levels) => options.priority((id.0 % levels) as u8).execute(task),
            Calls::SubmitAndCancel => self.pool.submit(task).map(keep),
            Calls::SubmitWithExpiry => {
                let limit = Duration::from_nanos(100 << self.random.u32(..14));
                options.expires_in(limit).submit(task).map(keep)
            }
        };
        if let Err(refused) = sent {
            match refused.reason() {
                RejectReason::Full => assert!(matches!(self.traffic.policy, WhenFull::Reject)),
                RejectReason::ShutDown => assert!(self.traffic.ending != Ending::AfterAll),
                reason => panic!("refused: {reason}"),
            }
            refused.into_inner().note_refusal();
        }
        if self.traffic.calls == Calls::SubmitAndCancel && self.random.bool() {
            let recent = self.handles.iter_mut().nth_back(self.random.usize(..4));
            recent.into_iter().for_each(|(handle, _, cancelled)| *cancelled |= handle.cancel());
        }
    }

    fn check_handles(self) {
        for (handle, id, is_cancelled) in self.handles {
            let (outcome, record) = (handle.join(), self.ledger.record(id));
            assert_eq!(outcome == Err(TaskError::Cancelled), is_cancelled, "{id:?}: {outcome:?}");
            assert!(is_cancelled || outcome.is_ok() == record.start.is_some(), "{id:?}");
        }
    }
}

fn any_capacity(random: &mut Rng) -> usize {
    pick(random, &[1, 4, 16, 200, 8192])
}

fn any_policy(random: &mut Rng) -> WhenFull {
    [WhenFull::Wait, WhenFull::Reject, WhenFull::DiscardOldest][random.usize(..3)].clone()
}

/// Runs traffic of this kind on queues of any capacity, under any policy.
fn vary(calls: Calls, ending: Ending) {
    for_each_seed(move |(_, queue), random| {
        // A pool can race with its shutdown only once, so those runs are short and many.
        for _ in 0..if ending == Ending::AfterAll { 1 } else { 8 } {
            let traffic = Traffic::new(queue(any_capacity(random)), any_policy(random));
            Traffic { calls, ending, ..traffic }.run(random);
        }
    });
}

#[test]
fn waiting_submitters_get_every_task_through() {
    for_each_seed(|(_, queue), random| {
        Traffic::new(queue(any_capacity(random)), WhenFull::Wait).run(random);
    });
}

#[test]
fn a_small_queue_runs_or_returns_each_task() {
    for_each_seed(|(_, queue), random| {
        Traffic::new(queue(random.usize(1..=16)), WhenFull::Reject).run(random);
    });
}

#[test]
fn a_small_queue_runs_or_discards_each_task() {
    for_each_seed(|(_, queue), random| {
        Traffic::new(queue(random.usize(1..=16)), WhenFull::DiscardOldest).run(random);
    });
}

#[test]
fn an_unbounded_queue_refuses_nothing() {
    for_each_seed(|_, random| {
        assert_eq!(Traffic::new(Queue::unbounded(), WhenFull::Reject).run(random).rejected, 0);
    });
}

#[test]
fn each_priority_keeps_its_order() {
    for_each_seed(|_, random| {
        let levels = pick(random, &[2, 5]);
        let queue = Queue::priority(levels, any_capacity(random));
        let traffic = Traffic::new(queue, any_policy(random));
        Traffic { calls: Calls::Prioritize(levels), ..traffic }.run(random);
    });
}

#[test]
fn cancels_race_with_everything() {
    vary(Calls::SubmitAndCancel, Ending::AfterAll);
}

#[test]
fn a_task_expires_or_runs() {
    vary(Calls::SubmitWithExpiry, Ending::AfterAll);
}

#[test]
fn shutdown_in_mid_flight_loses_nothing() {
    vary(Calls::Execute, Ending::Shutdown);
    vary(Calls::SubmitAndCancel, Ending::Shutdown);
}

#[test]
fn shutdown_now_in_mid_flight_returns_the_rest_in_order() {
    vary(Calls::Execute, Ending::ShutdownNow);
}

//! The backlog: jobs that have a permit in the pool, and have not started.
//!
//! They wait here and not in the pool's queue, so that a shutdown can take them back even if the
//! pool is busy or has other users. For each job, the pool gets one runner task, *after* the job
//! has been added here. A runner takes whichever job is next, so every runner finds a job unless
//! some have been taken back.
//!
//! Fresh jobs are in a lock-free ring, and jobs from the store are in a queue behind a mutex. A
//! *run* is one runner's use of the backlog, from `begin_run` to `end_run`. Runs are counted, so
//! that a shutdown can wait for them.

use std::collections::VecDeque;
use std::iter;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use crossbeam_utils::CachePadded;

// By their public paths, since a loom model also compiles this file outside `overflow`.
use crate::overflow::{Delivery, JobId};
use crate::queue::ring::Ring;
use crate::sync::{AtomicU32, AtomicU64, Mutex, fence_after_rmw, lock, scaled};
use crate::task::{Job, Offer, RawTask};

/// A job that has never been stored.
pub(crate) struct Fresh<J> {
    pub(crate) id: JobId,
    pub(crate) job: J,
}

// The ring holds only tasks, so a fresh job must be one. This `run` is never called.
impl<J: Send + 'static> Job for Fresh<J> {
    type Output = ();

    fn run(self) {}
}

/// The job that a runner has taken.
pub(crate) enum NextJob<J> {
    Fresh(Fresh<J>),
    Stored(Delivery),
}

/// How a run ended.
#[derive(Clone, Copy)]
pub(crate) enum RunOutcome {
    Succeeded,
    Failed,
    /// The handler was not called: there was no job, or the job was evicted.
    Unused,
}

/// The jobs in the backlog that came from the store.
#[derive(Default)]
struct StoredJobs {
    deliveries: VecDeque<Delivery>,
    /// Flips on each pop, so that fresh and stored jobs alternate and neither kind starves.
    goes_next: bool,
    is_closed: bool,
}

/// How many runs come between two looks at how far pops can prefetch.
const REFRESH_INTERVAL: u64 = 256;

struct RunCounters {
    begun: AtomicU64,
    /// Indexed by `RunOutcome`.
    ended: [AtomicU64; 3],
}

pub(crate) struct Backlog<J> {
    fresh: Ring,
    /// A hint that `stored` has jobs. While it is 0, a runner that finds a fresh job skips the
    /// lock. A stale value affects only fairness.
    has_stored: AtomicU32,
    stored: CachePadded<Mutex<StoredJobs>>,
    runs: CachePadded<RunCounters>,
    _jobs: PhantomData<fn(J) -> J>,
}

impl<J: Send + 'static> Backlog<J> {
    pub(crate) fn new() -> Self {
        let count = || AtomicU64::new(0);
        Self {
            fresh: Ring::with_room_for(scaled(256, 2)),
            has_stored: AtomicU32::new(0),
            stored: Mutex::new(StoredJobs::default()).into(),
            runs: RunCounters { begun: count(), ended: [count(), count(), count()] }.into(),
            _jobs: PhantomData,
        }
    }

    #[inline]
    fn unpack(task: RawTask) -> Fresh<J> {
        task.downcast().ok().expect("a backlog holds one type of job")
    }

    /// Adds a fresh job, or returns it if the backlog is closed.
    #[inline]
    pub(crate) fn add_fresh(&self, fresh: Fresh<J>) -> Result<(), Fresh<J>> {
        let mut offer = Offer::new(RawTask::new(fresh));
        if self.fresh.push(&mut offer) { Ok(()) } else { Err(Self::unpack(offer.take())) }
    }

    pub(crate) fn add_stored(&self, delivery: Delivery) {
        let mut stored = lock(&self.stored);
        stored.deliveries.push_back(delivery);
        self.has_stored.store(1, Relaxed);
    }

    #[inline]
    fn pop_fresh(&self) -> Option<Fresh<J>> {
        self.fresh.pop().ok().map(|popped| Self::unpack(popped.into_task()))
    }

    /// Begins a run, and takes the next job. Each call must be followed by `end_run`, even if it
    /// returns `None`.
    #[inline]
    pub(crate) fn begin_run(&self) -> Option<NextJob<J>> {
        let before = self.runs.begun.fetch_add(1, Relaxed);
        // The pop that follows is a release. So if `close` finds that a job has been taken,
        // `running` counts the run that took it.
        if before.is_multiple_of(REFRESH_INTERVAL) {
            self.fresh.refresh(REFRESH_INTERVAL);
        }
        if self.has_stored.load(Relaxed) == 0
            && let Some(fresh) = self.pop_fresh()
        {
            return Some(NextJob::Fresh(fresh));
        }
        self.pop_either()
    }

    /// Pops a job of either kind. Both queues are checked under the lock. Otherwise a fresh job
    /// could arrive after the first check, another runner could take the stored job before the
    /// second, and this runner would find nothing although a job waits.
    #[inline(never)]
    fn pop_either(&self) -> Option<NextJob<J>> {
        let mut stored = lock(&self.stored);
        let has_stored = !stored.is_closed && !stored.deliveries.is_empty();
        self.has_stored.store(has_stored.into(), Relaxed);
        stored.goes_next = !stored.goes_next;
        let fresh = if has_stored && stored.goes_next { None } else { self.pop_fresh() };
        let mut pop_stored = || has_stored.then(|| stored.deliveries.pop_front()).flatten();
        fresh.map(NextJob::Fresh).or_else(|| pop_stored().map(NextJob::Stored))
    }

    /// Ends a run. The last step is a `SeqCst` fence, so the caller can go on to check for a
    /// waiting shutdown.
    #[inline]
    pub(crate) fn end_run(&self, outcome: RunOutcome) {
        // Release: pairs with the Acquire in `ended`.
        self.runs.ended[outcome as usize].fetch_add(1, Release);
        fence_after_rmw();
    }

    /// How many runs have ended with this outcome.
    pub(crate) fn ended(&self, outcome: RunOutcome) -> u64 {
        // Acquire: pairs with the Release in `end_run`, so that the caller sees any write that
        // those runs put in the outbox.
        self.runs.ended[outcome as usize].load(Acquire)
    }

    /// How many runs are under way. The count may include some that ended during this call.
    pub(crate) fn running(&self) -> usize {
        let ended = [RunOutcome::Succeeded, RunOutcome::Failed, RunOutcome::Unused]
            .map(|outcome| self.ended(outcome));
        (self.runs.begun.load(Relaxed) - ended.iter().sum::<u64>()) as usize
    }

    /// The time by which the oldest stored job must start, if it has one.
    pub(crate) fn first_start_by(&self) -> Option<Instant> {
        lock(&self.stored).deliveries.front()?.start_by
    }

    /// Removes stored jobs, oldest first, up to the first that is not `unwanted`. Returns their
    /// tags.
    pub(crate) fn withdraw_stored(&self, unwanted: impl Fn(&Delivery) -> bool) -> Vec<u64> {
        let mut stored = lock(&self.stored);
        let count = stored.deliveries.iter().take_while(|&delivery| unwanted(delivery)).count();
        stored.deliveries.drain(..count).map(|delivery| delivery.tag).collect()
    }

    /// Closes the backlog, and returns its fresh jobs. No job is handed out afterwards, and
    /// `running` counts every job that was handed out and has not ended.
    pub(crate) fn close(&self) -> Vec<Fresh<J>> {
        lock(&self.stored).is_closed = true;
        self.fresh.close();
        iter::from_fn(|| self.pop_fresh()).collect()
    }
}

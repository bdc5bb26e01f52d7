//! The storage behind a test's store, which outlives the layers that open it, and helpers for
//! checking what ran.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ctlpool::PoolHandle;
use ctlpool::overflow::{
    Attempt, DeadLetter, FileStore, HandlerResult, JobId, Overflow, OverflowBuilder, RabbitMq,
    Storable, StoreErrorKind,
};
use tempfile::TempDir;

use crate::broker::Broker;
use crate::support::{TIMEOUT, eventually};

pub const MOMENT: Duration = Duration::from_millis(1);

pub enum Backend {
    File(TempDir),
    Queue(Broker),
}

impl Backend {
    pub fn file() -> Self {
        Self::File(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> PathBuf {
        let Self::File(folder) = self else { panic!("a queue has no path") };
        folder.path().join("jobs.redb")
    }

    /// A layer whose retries come at once, and whose sends do not time out on a busy machine.
    pub fn layer(&self, pool: &PoolHandle) -> OverflowBuilder {
        let layer = match self {
            Self::File(_) => pool.overflow_to(FileStore::open(self.path()).unwrap()),
            Self::Queue(broker) => {
                pool.overflow_to(RabbitMq::connect(&broker.url, &broker.queue).unwrap())
            }
        };
        layer.backoff(MOMENT, MOMENT).send_timeout(TIMEOUT)
    }

    pub fn is_in_use(&self) -> bool {
        matches!(self, Self::File(_))
            && FileStore::open(self.path())
                .is_err_and(|error| error.kind() == StoreErrorKind::InUse)
    }

    /// The command-line arguments with which the test service opens this store.
    pub fn arguments(&self) -> Vec<String> {
        match self {
            Self::File(_) => vec![self.path().to_str().unwrap().to_owned()],
            Self::Queue(broker) => vec![broker.url.clone(), broker.queue.clone()],
        }
    }

    /// Asserts that the store has no ready job, by storing a new one and checking that nothing else
    /// is delivered.
    #[track_caller]
    pub fn assert_empty(&self) {
        let (pool, runs) = (ctlpool::ThreadPool::single().unwrap(), Runs::default());
        let jobs = self.layer(&pool).store_first(true).start(runs.handler()).unwrap();
        jobs.send(u32::MAX).unwrap();
        runs.await_jobs([u32::MAX]);
        assert_eq!(jobs.stats().delivered, 1);
        finish(jobs);
    }
}

#[track_caller]
pub fn finish<J: Storable>(jobs: Overflow<J>) {
    let unfinished = jobs.shutdown(TIMEOUT);
    assert!(unfinished.unstored.is_empty() && unfinished.running == 0, "{unfinished:?}");
    assert!(!unfinished.store_is_open);
}

#[track_caller]
pub fn await_dead_letters<J: Storable>(jobs: &Overflow<J>, count: usize) -> Vec<DeadLetter> {
    eventually("the jobs are dead letters", || jobs.stats().dead_lettered >= count as u64);
    jobs.dead_letters(usize::MAX).unwrap()
}

/// The attempts that a handler has seen.
#[derive(Clone, Default)]
pub struct Runs(Arc<Mutex<Vec<(u32, Attempt)>>>);

impl Runs {
    pub fn note(&self, job: u32, attempt: Attempt) {
        self.0.lock().unwrap().push((job, attempt));
    }

    pub fn handler(&self) -> impl Fn(&u32, Attempt) -> HandlerResult + use<> {
        let runs = self.clone();
        move |&job, attempt| {
            runs.note(job, attempt);
            Ok(())
        }
    }

    pub fn all(&self) -> Vec<(u32, Attempt)> {
        self.0.lock().unwrap().clone()
    }

    /// Each run's job, id and attempt, sorted.
    pub fn sorted(&self) -> Vec<(u32, JobId, u32)> {
        let mut runs: Vec<_> =
            self.all().iter().map(|(job, attempt)| (*job, attempt.id, attempt.number)).collect();
        runs.sort();
        runs
    }

    #[track_caller]
    pub fn await_jobs(&self, jobs: impl IntoIterator<Item = u32>) {
        let (mut missing, mut seen) = (BTreeSet::from_iter(jobs), 0);
        eventually("every job has run", || {
            let runs = self.0.lock().unwrap();
            runs[seen..].iter().for_each(|(job, _)| _ = missing.remove(job));
            seen = runs.len();
            missing.is_empty()
        });
    }
}

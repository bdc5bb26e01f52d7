//! An overflow layer's handler, its store, and the serde calls and destructor of its jobs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;
use std::time::Duration;

use ctlpool::PoolHandle;
use ctlpool::overflow::{
    Attempt, FileStore, HandlerResult, Overflow, Record, Store, StoreError, Taken, Verdict,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tempfile::TempDir;

use crate::case::Goes::{Nowhere, ToCaller};
use crate::case::On::{self, Caller, Reader, Worker, Writer};
use crate::case::{Act, Case, check, small};
use crate::closures::UsersError;
use crate::support::{Gate, OnDrop, TIMEOUT, eventually, fail, in_own_process};
use crate::wakers::{AnyFuture, check_future};

/// Holds the name of its case.
struct Job(String);

impl Job {
    fn of(case: &Case) -> Self {
        Self(case.name().to_owned())
    }

    /// The first attempt fails.
    fn handle(&self, attempt: Attempt) -> HandlerResult {
        Case::reach_by_name(&self.0, "handle");
        if attempt.number == 1 { Err(UsersError(self.0.clone()).into()) } else { Ok(()) }
    }
}

impl Serialize for Job {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Case::reach_by_name(&self.0, "serialize");
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Job {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Case::reach_by_name(&name, "deserialize");
        Ok(Self(name))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        Case::reach_by_name(&self.0, "drop the job");
    }
}

/// A file that tells `reach` of each call, and of its own drop.
struct StepStore {
    file: FileStore,
    reach: Box<dyn Fn(&str) + Send + Sync>,
    _folder: TempDir,
}

impl StepStore {
    fn new(reach: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = FileStore::open(folder.path().join("jobs")).unwrap();
        Self { file, reach: Box::new(reach), _folder: folder }
    }

    fn of(case: &Case) -> Self {
        let case = case.clone();
        Self::new(move |step| case.reach(step))
    }

    fn at(&self, step: &str) -> &FileStore {
        (self.reach)(step);
        &self.file
    }
}

impl Store for StepStore {
    fn put(&self, records: &[Record]) -> Vec<Result<(), StoreError>> {
        self.at("put").put(records)
    }

    fn take(&self, workers: usize, waker: &Waker) -> Result<Taken, StoreError> {
        self.at("take").take(workers, waker)
    }

    fn settle(&self, done: &[u64], unstarted: &[u64]) -> Result<(), StoreError> {
        self.at("settle").settle(done, unstarted)
    }

    fn sift_dead_letters(
        &self,
        judge: &mut dyn FnMut(&Record) -> Verdict,
    ) -> Result<(), StoreError> {
        self.at("sift").sift_dead_letters(judge)
    }

    fn stop_deliveries(&self) {
        self.at("stop deliveries").stop_deliveries();
    }

    fn close(&self) {
        self.at("close").close();
    }
}

impl Drop for StepStore {
    fn drop(&mut self) {
        (self.reach)("drop the store");
    }
}

/// Which way a job takes to its first attempt.
#[derive(Clone, Copy, PartialEq)]
enum Via {
    Pool,
    Store,
}

fn start(pool: &PoolHandle, store: StepStore, via: Via) -> Overflow<Job> {
    let builder = pool.overflow_to(store).backoff(Duration::ZERO, Duration::ZERO);
    builder.store_first(via == Via::Store).start(Job::handle).unwrap()
}

/// What becomes of a job after a panic.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Succeeds,
    GoesBack,
    IsStranded,
}

/// Sends a job that fails once, is stored for a retry, and then succeeds.
fn check_steps(steps: &[(&'static str, On, Via, Fate)]) {
    for &(step, on, via, after_panic) in steps {
        check(on, Nowhere, move |case| {
            let pool = case.build(small());
            let jobs = start(&pool, StepStore::of(case), via);
            let own = jobs.handle();
            case.also_call(move || _ = own.stats());
            case.arm(step);
            let is_sent = jobs.send(Job::of(case)).is_ok();
            let fate = || match jobs.stats() {
                _ if !is_sent => Some(Fate::GoesBack),
                stats if stats.stranded == 1 => Some(Fate::IsStranded),
                stats => (stats.succeeded == 1).then_some(Fate::Succeeds),
            };
            case.await_unless_shut_down("the job has ended", || fate().is_some());
            match case.act() {
                Act::Panic => assert_eq!(fate(), Some(after_panic), "{step}"),
                _ => assert!(matches!(fate(), None | Some(Fate::Succeeds)), "{step}"),
            }
            let left = jobs.shutdown(TIMEOUT);
            assert_eq!((left.running, left.store_is_open), (0, false), "{step}");
        });
    }
}

#[test]
fn a_handler_and_its_error() {
    for via in [Via::Pool, Via::Store] {
        let steps = ["handle", "display the error", "drop the error"];
        check_steps(&steps.map(|step| (step, Worker, via, Fate::Succeeds)));
    }
}

#[test]
fn the_serde_calls_and_the_destructor_of_a_job() {
    check_steps(&[
        ("serialize", Caller, Via::Store, Fate::GoesBack),
        // Each encoding is read back, and that copy is dropped.
        ("deserialize", Caller, Via::Store, Fate::GoesBack),
        ("drop the job", Caller, Via::Store, Fate::GoesBack),
        ("serialize", Worker, Via::Pool, Fate::IsStranded),
        ("deserialize", Worker, Via::Pool, Fate::IsStranded),
        ("deserialize", Worker, Via::Store, Fate::Succeeds),
        ("drop the job", Worker, Via::Store, Fate::Succeeds),
        ("drop the job", Writer, Via::Store, Fate::Succeeds),
    ]);
}

#[test]
fn the_calls_of_a_store() {
    check_steps(&[
        ("put", Writer, Via::Store, Fate::GoesBack),
        ("put", Writer, Via::Pool, Fate::Succeeds),
        ("take", Reader, Via::Store, Fate::Succeeds),
        ("settle", Reader, Via::Store, Fate::Succeeds),
        ("stop deliveries", Reader, Via::Store, Fate::Succeeds),
        ("close", Reader, Via::Store, Fate::Succeeds),
    ]);
}

#[test]
fn the_store_and_the_closure_that_sift_dead_letters() {
    for step in ["sift", "choose"] {
        check(Caller, ToCaller, move |case| {
            let builder = case.build(small()).overflow_to(StepStore::of(case));
            let jobs = builder.attempts(1).start(Job::handle).unwrap();
            jobs.send(Job::of(case)).unwrap();
            eventually("the job is dead", || jobs.stats().dead_lettered == 1);
            let own = jobs.handle();
            case.also_call(move || assert_eq!(own.dead_letters(9).unwrap().len(), 1));
            case.arm(step);
            let deleted = case.call(|| {
                jobs.delete_dead_letters(|_| {
                    case.reach("choose");
                    true
                })
            });
            assert_eq!(jobs.dead_letters(9).unwrap().is_empty(), deleted.is_some());
        });
    }
}

#[test]
fn the_waker_of_a_receipt() {
    check_future(Writer, |case| {
        let gate = Gate::new();
        let wait = gate.task();
        let store = StepStore::new(move |step| (step == "put").then(&wait).unwrap_or(()));
        let jobs = start(&case.build(small()), store, Via::Store);
        let receipt = jobs.send_nowait(Job::of(case)).unwrap();
        let future: AnyFuture = Box::pin(async { _ = receipt.await.unwrap() });
        (future, (gate, jobs))
    });
}

#[test]
fn the_destructors_of_a_handler_and_a_store() {
    for step in ["drop the handler", "drop the store"] {
        check(Caller, Nowhere, move |case| {
            let (pool, _gate) = case.build_held(small());
            let own = case.clone();
            let value = OnDrop(move || own.reach("drop the handler"));
            let jobs = pool.overflow_to(StepStore::of(case)).start(move |(): &(), _| {
                let _captured = &value;
                Ok(())
            });
            case.arm(step);
            case.call(|| drop(jobs));
        });
    }
}

#[test]
fn the_destructors_of_several_stranded_jobs() {
    /// JSON has no NaN, so this does not read back.
    #[derive(Serialize, Deserialize)]
    struct Unstorable(f64);

    impl Drop for Unstorable {
        fn drop(&mut self) {
            fail("the job's destructor");
        }
    }
    in_own_process(|| {
        let pool = small().build().unwrap();
        let jobs = pool.overflow_to(StepStore::new(|_| ()));
        let jobs = jobs.start(|_: &Unstorable, _| Err("no".into())).unwrap();
        (0..2).for_each(|_| _ = jobs.send(Unstorable(f64::NAN)).unwrap());
        eventually("both are stranded", || jobs.stats().stranded == 2);
        assert!(catch_unwind(AssertUnwindSafe(|| drop(jobs))).is_ok());
    });
}

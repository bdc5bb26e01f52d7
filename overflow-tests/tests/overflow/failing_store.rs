//! The layer in front of a store that stalls or fails on command.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use ctlpool::overflow::{
    Cause, FileStore, OverflowBuilder, Place, Record, Store, StoreError, StoreErrorKind, Taken,
    Verdict,
};
use ctlpool::{PoolHandle, ThreadPool, WhenFull};

use crate::backend::{Backend, MOMENT, Runs, finish};
use crate::support::{Gate, Log, TIMEOUT, eventually, fail, held_worker};

type Rule = Arc<dyn Fn(&[Record]) -> Result<(), StoreError> + Send + Sync>;

/// Decides whether each `put` reaches the file.
#[derive(Clone)]
struct Faults(Arc<Mutex<Rule>>);

/// A file store whose `put` obeys a `Faults`. If it has the two counters, for calls to `take` and
/// to `settle`, then the first, second and fourth call of each fail as well.
struct FaultyStore(FileStore, Faults, Option<[AtomicU32; 2]>);

impl FaultyStore {
    fn fail_early_calls(&self, call: usize) -> Result<(), StoreError> {
        match self.2.as_ref().map(|counts| counts[call].fetch_add(1, Relaxed)) {
            Some(0 | 1 | 3) => Err(StoreError::new(StoreErrorKind::Io, "an injected failure")),
            _ => Ok(()),
        }
    }
}

impl Faults {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Arc::new(|_| Ok(())))))
    }

    fn set(&self, rule: impl Fn(&[Record]) -> Result<(), StoreError> + Send + Sync + 'static) {
        *self.0.lock().unwrap() = Arc::new(rule);
    }

    fn fail_with(&self, kind: StoreErrorKind) -> StoreError {
        self.set(move |_| Err(StoreError::new(kind, "out of order")));
        StoreError::new(kind, "out of order")
    }

    fn stall(&self) -> Gate {
        let gate = Gate::new();
        let wait = gate.task();
        self.set(move |_| {
            wait();
            Ok(())
        });
        gate
    }

    fn clear(&self) {
        self.set(|_| Ok(()));
    }

    fn layer(&self, backend: &Backend, pool: &PoolHandle) -> OverflowBuilder {
        let store = FaultyStore(FileStore::open(backend.path()).unwrap(), self.clone(), None);
        pool.overflow_to(store).backoff(MOMENT, MOMENT).send_timeout(TIMEOUT)
    }
}

impl Store for FaultyStore {
    fn put(&self, records: &[Record]) -> Vec<Result<(), StoreError>> {
        let rule = self.1.0.lock().unwrap().clone();
        rule(records).map_or_else(|error| vec![Err(error); records.len()], |()| self.0.put(records))
    }

    fn take(&self, workers: usize, waker: &Waker) -> Result<Taken, StoreError> {
        self.fail_early_calls(0)?;
        self.0.take(workers, waker)
    }

    fn settle(&self, done: &[u64], unstarted: &[u64]) -> Result<(), StoreError> {
        self.fail_early_calls(1)?;
        self.0.settle(done, unstarted)
    }

    fn sift_dead_letters(
        &self,
        judge: &mut dyn FnMut(&Record) -> Verdict,
    ) -> Result<(), StoreError> {
        self.0.sift_dead_letters(judge)
    }

    fn close(&self) {
        self.0.close();
    }
}

fn set_up() -> (Backend, Faults, Runs) {
    (Backend::file(), Faults::new(), Runs::default())
}

#[test]
fn writes_that_collect_behind_a_slow_one_share_a_call() {
    let ((backend, faults, runs), pool) = (set_up(), ThreadPool::single().unwrap());
    let jobs = faults.layer(&backend, &pool).store_first(true).start(runs.handler()).unwrap();
    let (stall, groups) = (faults.stall(), Log::new());
    let first = jobs.send_nowait(0).unwrap();
    stall.await_arrivals(1);
    let note = groups.hook();
    faults.set(move |records| {
        note(records.len());
        Ok(())
    });
    let receipts: Vec<_> = (1..=1500).map(|job| jobs.send_nowait(job).unwrap()).collect();
    assert!(!first.is_ready());
    stall.open();
    receipts.into_iter().for_each(|receipt| _ = receipt.wait().unwrap());
    assert_eq!(groups.take(), [1024, 476]);
}

#[test]
fn a_full_buffer_hands_jobs_back_while_the_pool_still_takes_them() {
    for (jobs_limit, bytes_limit) in [(3, usize::MAX), (usize::MAX, 6)] {
        let ((backend, faults, runs), (pool, gate)) = (set_up(), held_worker(0, WhenFull::Reject));
        let jobs = faults
            .layer(&backend, &pool)
            .buffer(jobs_limit, bytes_limit)
            .start(runs.handler())
            .unwrap();
        let stall = faults.stall();
        let _receipts = [10, 11, 12].map(|job| jobs.send_nowait(job).unwrap());
        let refused = jobs.send(13).unwrap_err();
        assert_eq!((refused.cause().clone(), refused.into_inner()), (Cause::BufferFull, 13));

        gate.open();
        pool.wait_idle();
        assert_eq!(jobs.send(14).unwrap().place, Place::Pool);
        stall.open();
        runs.await_jobs([10, 11, 12, 14]);
    }
}

#[test]
fn a_send_that_times_out_gets_its_job_back_and_frees_its_room() {
    let ((backend, faults, runs), pool) = (set_up(), ThreadPool::single().unwrap());
    let layer = faults.layer(&backend, &pool).store_first(true).buffer(2, 100).send_timeout(MOMENT);
    let jobs = layer.start(runs.handler()).unwrap();
    let stall = faults.stall();
    let first = jobs.send_nowait(0).unwrap();
    stall.await_arrivals(1);
    for job in 1..5 {
        let refused = jobs.send(job).unwrap_err();
        assert_eq!((refused.cause().clone(), refused.into_inner()), (Cause::TimedOut(None), job));
    }
    stall.open();
    first.wait_timeout(Duration::MAX).unwrap();
    runs.await_jobs([0]);
    finish(jobs);
    backend.assert_empty();
}

#[test]
fn a_failure_hands_the_job_back_but_an_unavailable_store_keeps_it_waiting() {
    let ((backend, faults, runs), pool) = (set_up(), ThreadPool::single().unwrap());
    let jobs = faults.layer(&backend, &pool).store_first(true).start(runs.handler()).unwrap();
    let error = faults.fail_with(StoreErrorKind::Io);
    let refused = jobs.send(0).unwrap_err();
    assert_eq!((refused.cause().clone(), refused.into_inner()), (Cause::Store(error), 0));

    faults.set(|_| fail("a bug"));
    assert!(jobs.send(1).unwrap_err().to_string().ends_with("the store panicked: a bug"));

    let error = Some(faults.fail_with(StoreErrorKind::Unavailable));
    let mut receipt = jobs.send_nowait(2).unwrap();
    eventually("the absence is noticed", || jobs.stats().store_error == error);
    let refused = jobs.send_nowait(3).unwrap().wait_timeout(MOMENT).unwrap_err();
    assert_eq!(refused.cause(), &Cause::TimedOut(error));
    assert!(
        std::pin::Pin::new(&mut receipt).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    );

    faults.clear();
    assert_eq!(pollster::block_on(receipt).unwrap().place, Place::Store);
    runs.await_jobs([2]);
    assert_eq!(jobs.stats().store_error, None);
}

#[test]
fn a_job_whose_receipt_is_dropped_is_kept_whether_it_fails_before_or_after() {
    let ((backend, faults, runs), pool) = (set_up(), ThreadPool::single().unwrap());
    let jobs = faults.layer(&backend, &pool).store_first(true).start(runs.handler()).unwrap();
    let stall = faults.stall();
    drop(jobs.send_nowait(0));
    stall.await_arrivals(1);
    faults.fail_with(StoreErrorKind::Io);
    drop(jobs.send_nowait(1));
    let unread = jobs.send_nowait(2).unwrap();
    stall.open();
    eventually("the write fails", || unread.is_ready());
    drop(unread);
    faults.clear();
    runs.await_jobs(0..3);
}

#[test]
fn a_record_that_the_store_never_takes_holds_up_no_other_and_is_returned_at_shutdown() {
    let ((backend, faults, runs), (pool, _gate)) = (set_up(), held_worker(8, WhenFull::Reject));
    let jobs = faults.layer(&backend, &pool).start(runs.handler()).unwrap();
    let error = StoreError::new(StoreErrorKind::Refused, "not that one");
    let refusal = Err(error.clone());
    faults.set(move |records| match records.iter().any(|record| *record.body == *b"3") {
        true => refusal.clone(),
        false => Ok(()),
    });
    (0..8).for_each(|job| _ = jobs.send(job).unwrap());
    drop(pool.shutdown_now());
    eventually("the others are stored", || jobs.stats().stored == 7);
    assert_eq!(jobs.send(8).unwrap().place, Place::Store);
    assert_eq!(jobs.stats().store_error, Some(error.clone()));
    let [unstored] = jobs.shutdown(Duration::MAX).unstored.try_into().unwrap();
    assert_eq!((unstored.cause().clone(), unstored.into_inner()), (Cause::Store(error), 3));
}

#[test]
fn failed_jobs_do_not_pile_up_without_end_while_the_store_is_down() {
    let ((backend, faults, runs), pool) = (set_up(), ThreadPool::single().unwrap());
    let succeed = runs.handler();
    let jobs =
        faults.layer(&backend, &pool).buffer(10, usize::MAX).start(
            move |job, attempt| match attempt.number {
                1 => Err("no".into()),
                _ => succeed(job, attempt),
            },
        );
    let jobs = jobs.unwrap();
    faults.fail_with(StoreErrorKind::Io);
    let is_taken = |&job: &u32| {
        pool.wait_idle();
        jobs.send(job).is_ok()
    };
    assert_eq!((0..100).filter(is_taken).count(), 10);
    faults.clear();
    runs.await_jobs(0..10);
    assert_eq!(jobs.send(10).unwrap().place, Place::Pool);
}

#[test]
fn jobs_whose_failures_go_unread_still_fill_the_buffer() {
    let ((backend, faults, runs), pool) = (set_up(), ThreadPool::single().unwrap());
    let jobs = faults.layer(&backend, &pool).store_first(true).buffer(10, usize::MAX);
    let jobs = jobs.start(runs.handler()).unwrap();
    faults.fail_with(StoreErrorKind::Io);
    for job in 0..10 {
        let unread = jobs.send_nowait(job).unwrap();
        eventually("the write fails", || unread.is_ready());
    }
    eventually("the buffer is full", || *jobs.send(10).unwrap_err().cause() == Cause::BufferFull);
    faults.clear();
    runs.await_jobs(0..10);
}

#[test]
fn a_stored_job_stays_stored_until_its_retry_is() {
    let ((backend, faults, runs), (pool, gate)) = (set_up(), held_worker(0, WhenFull::Reject));
    let jobs = faults.layer(&backend, &pool).start(|_: &u32, _| Err("no".into())).unwrap();
    jobs.send(5).unwrap();
    faults.fail_with(StoreErrorKind::Io);
    gate.open();
    eventually("the job fails", || jobs.stats().failed == 1);
    finish(jobs);
    let _jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    runs.await_jobs([5]);
}

#[test]
fn a_shutdown_on_a_stuck_store_returns_every_job_and_ends_every_receipt() {
    for limit in [Duration::ZERO, 100 * MOMENT] {
        let ((backend, faults, runs), (pool, _gate)) = (set_up(), held_worker(2, WhenFull::Reject));
        let jobs = faults.layer(&backend, &pool).start(runs.handler()).unwrap();
        let stall = faults.stall();
        let [_, _, kept, unread, dropped] =
            [0, 1, 2, 3, 4].map(|job| jobs.send_nowait(job).unwrap());
        drop(dropped);
        stall.await_arrivals(1);
        let handle = jobs.handle();
        let unfinished = jobs.shutdown(limit);
        assert!(unfinished.store_is_open || limit.is_zero());
        let mut unstored: Vec<_> =
            unfinished.unstored.into_iter().map(|job| job.into_inner()).collect();
        unstored.sort();
        assert_eq!(unstored, [0, 1, 2, 3, 4]);
        let refused = pollster::block_on(kept).unwrap_err();
        assert_eq!((refused.cause().clone(), refused.into_inner()), (Cause::ShutDown, 2));
        drop(unread);
        assert_eq!(handle.stats().stranded, 0);
    }
}

#[test]
fn an_accepted_job_that_can_never_be_stored_is_stranded_and_not_dropped() {
    let (backend, pool, gate) = (Backend::file(), ThreadPool::single().unwrap(), Gate::new());
    let wait = gate.task();
    let jobs = backend.layer(&pool).start(move |job: &f64, _| {
        if !job.is_nan() {
            wait();
        }
        Err("no".into())
    });
    let jobs = jobs.unwrap();
    jobs.send(f64::NAN).unwrap();
    jobs.send(1.5).unwrap();
    gate.await_arrivals(1);
    let [stranded] = jobs.take_stranded().try_into().unwrap();
    assert!(matches!(stranded.cause(), Cause::NotJson(_)) && stranded.into_inner().is_nan());

    let handle = jobs.handle();
    assert_eq!(jobs.shutdown(MOMENT).running, 1);
    gate.open();
    pool.wait_idle();
    let [stranded] = handle.take_stranded().try_into().unwrap();
    assert_eq!((stranded.cause().clone(), stranded.into_inner()), (Cause::ShutDown, 1.5));
}

#[test]
fn stranded_jobs_that_fill_the_buffers_bytes_keep_new_ones_out_of_the_pool() {
    let (backend, pool) = (Backend::file(), ThreadPool::single().unwrap());
    let layer = backend.layer(&pool).buffer(100, 16 << 20);
    let jobs = layer.start(|_: &String, _| Err("no".into())).unwrap();
    let huge = || "x".repeat(16 << 20);
    assert_eq!(jobs.send(huge()).unwrap().place, Place::Pool);
    pool.wait_idle();
    assert!(matches!(jobs.send(huge()).unwrap_err().cause(), Cause::TooLarge(_)));
    assert_eq!(jobs.take_stranded().len(), 1);
    assert_eq!(jobs.send(String::new()).unwrap().place, Place::Pool);
}

#[test]
fn an_unavailable_store_is_not_reported_once_nothing_waits_for_it() {
    let ((backend, faults, runs), pool) = (set_up(), ThreadPool::single().unwrap());
    let jobs = faults.layer(&backend, &pool).store_first(true).start(runs.handler()).unwrap();
    let error = Some(faults.fail_with(StoreErrorKind::Unavailable));
    let receipt = jobs.send_nowait(0).unwrap();
    eventually("the absence is noticed", || jobs.stats().store_error == error);
    assert_eq!(receipt.wait_timeout(MOMENT).unwrap_err().cause(), &Cause::TimedOut(error));
    assert_eq!(jobs.stats().store_error, None);
}

#[test]
fn a_store_that_hands_every_job_back_gets_a_cool_down_between_calls() {
    let ((backend, faults, runs), pool) = (set_up(), ThreadPool::single().unwrap());
    let jobs = faults.layer(&backend, &pool).store_first(true).start(runs.handler()).unwrap();
    faults.fail_with(StoreErrorKind::Denied);
    let start = Instant::now();
    (0..3).for_each(|job| _ = jobs.send(job).unwrap_err());
    assert!(start.elapsed() >= Duration::from_millis(100));
}

#[test]
fn a_receipt_that_has_reported_a_failure_never_reports_success() {
    let ((backend, faults, runs), pool) = (set_up(), ThreadPool::single().unwrap());
    let jobs = faults.layer(&backend, &pool).store_first(true).start(runs.handler()).unwrap();
    faults.fail_with(StoreErrorKind::Io);
    let mut receipt = jobs.send_nowait(0).unwrap();
    pollster::block_on(&mut receipt).unwrap_err();
    catch_unwind(AssertUnwindSafe(|| receipt.wait())).unwrap_err();
}

#[test]
fn every_job_runs_once_and_leaves_a_store_that_often_fails_to_take_and_settle() {
    let ((backend, faults, runs), pool) = (set_up(), ThreadPool::single().unwrap());
    let failures = Some([0, 0].map(AtomicU32::new));
    let store = FaultyStore(FileStore::open(backend.path()).unwrap(), faults, failures);
    let layer = pool.overflow_to(store).store_first(true).send_timeout(TIMEOUT);
    let jobs = layer.start(runs.handler()).unwrap();
    for job in 0..10 {
        jobs.send(job).unwrap();
        runs.await_jobs(0..=job);
    }
    finish(jobs);
    assert_eq!(runs.all().len(), 10);
    backend.assert_empty();
}

#[test]
fn a_drop_stores_the_queued_jobs_and_frees_the_handler() {
    let ((backend, _, runs), (pool, gate)) = (set_up(), held_worker(5, WhenFull::Reject));
    let capture = Arc::new(());
    let held = capture.clone();
    let jobs =
        backend.layer(&pool).start(move |_: &u32, _| Err(format!("{held:?}").into())).unwrap();
    (0..5).for_each(|job| _ = jobs.send(job).unwrap());
    drop(jobs);
    gate.open();
    pool.wait_idle();
    assert_eq!(Arc::strong_count(&capture), 1);
    let _jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    runs.await_jobs(0..5);
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    let (backend, pool) = (Backend::file(), ThreadPool::single().unwrap());
    let refused = |layer: OverflowBuilder| layer.start(|(): &(), _| Ok(())).unwrap_err().setting();
    assert_eq!(refused(backend.layer(&pool).attempts(0)), "attempts");
    assert_eq!(refused(backend.layer(&pool).backoff(2 * MOMENT, MOMENT)), "backoff");
    assert_eq!(refused(backend.layer(&pool).buffer(0, 1)), "buffer");
    assert_eq!(refused(backend.layer(&pool).max_job_bytes((16 << 20) + 1)), "max_job_bytes");
}

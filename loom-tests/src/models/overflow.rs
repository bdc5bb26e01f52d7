//! The overflow layer, with its writer and its reader, on a store in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use super::harness::{
    Gate, Log, Plain, asleep, block_on, finish, sized, spawn, unexplored, with_preemptions,
};
use crate::overflow::{
    Delivery, Overflow, Place, Record, Shelf, Store, StoreError, StoreErrorKind, Taken, Verdict,
};
use crate::pool::ThreadPool;

/// A store in memory. Loom does not see its lock, so it adds no ordering that could hide a bug in
/// the layer.
#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    /// Each record, and whether it is in flight: handed out, and not yet settled.
    records: BTreeMap<u64, (Record, bool)>,
    next_tag: u64,
    /// How many more writes will fail.
    refusals: u32,
}

impl Memory {
    fn holding(job: u32) -> Self {
        let store = Self::default();
        store.put(&[Record::new(0.into(), job.to_string().into_bytes().into())]);
        store
    }

    fn jobs(&self) -> Vec<u32> {
        let contents = self.0.lock().unwrap();
        contents
            .records
            .values()
            .map(|(record, _)| serde_json::from_slice(&record.body).unwrap())
            .collect()
    }
}

impl Store for Memory {
    fn put(&self, records: &[Record]) -> Vec<Result<(), StoreError>> {
        let contents = &mut *self.0.lock().unwrap();
        let put = |record: &Record| {
            if let Some(left) = contents.refusals.checked_sub(1) {
                contents.refusals = left;
                return Err(StoreError::new(StoreErrorKind::Io, "no"));
            }
            contents.next_tag += 1;
            contents.records.insert(contents.next_tag, (record.clone(), false));
            Ok(())
        };
        records.iter().map(put).collect()
    }

    fn take(&self, _: usize, _: &Waker) -> Result<Taken, StoreError> {
        let mut taken = Taken::default();
        for (&tag, (record, is_in_flight)) in &mut self.0.lock().unwrap().records {
            if record.shelf == Shelf::Ready && !std::mem::replace(is_in_flight, true) {
                taken.deliveries.push(Delivery { tag, record: record.clone(), start_by: None });
            }
        }
        Ok(taken)
    }

    fn settle(&self, done: &[u64], unstarted: &[u64]) -> Result<(), StoreError> {
        let records = &mut self.0.lock().unwrap().records;
        done.iter().for_each(|tag| assert!(records.remove(tag).unwrap().1));
        unstarted.iter().for_each(|tag| records.get_mut(tag).unwrap().1 = false);
        Ok(())
    }

    fn sift_dead_letters(&self, _: &mut dyn FnMut(&Record) -> Verdict) -> Result<(), StoreError> {
        unreachable!("no model lists dead letters")
    }

    fn close(&self) {}
}

/// Even jobs succeed, and odd ones fail.
struct Service {
    store: Memory,
    succeeded: Log,
    /// Written by each attempt, so that loom checks that a shutdown has waited for it.
    attempts: Plain,
    /// Opened by the job of the same number.
    ran: [Gate; 4],
}

impl Service {
    fn start(pool: &ThreadPool, store: Memory, store_first: bool) -> (Self, Overflow<u32>) {
        let service = Self {
            store,
            succeeded: Log::default(),
            attempts: Plain::new(),
            ran: Default::default(),
        };
        let (succeeded, attempts, ran) =
            (service.succeeded.clone(), service.attempts.clone(), service.ran.clone());
        let layer = pool.overflow_to(service.store.clone()).store_first(store_first);
        let jobs = layer.start(move |&job: &u32, _| {
            ran[job as usize].open();
            loom::thread::yield_now();
            attempts.add(1);
            if job % 2 == 1 {
                return Err("odd".into());
            }
            succeeded.push(job);
            Ok(())
        });
        (service, jobs.unwrap())
    }

    /// Shuts down, and returns every job that has succeeded, is stored, or has come back.
    fn account(&self, jobs: Overflow<u32>) -> Vec<u32> {
        let unfinished = jobs.shutdown(Duration::MAX);
        assert_eq!(unfinished.running, 0);
        assert!(self.attempts.get() >= self.succeeded.events().len());
        let unstored = unfinished.unstored.into_iter().map(|job| job.into_inner()).collect();
        let mut all = [self.succeeded.events(), self.store.jobs(), unstored].concat();
        all.sort_unstable();
        all
    }
}

/// Runs `check` on a pool with one worker. The layer adds two threads, so a model that explores a
/// start or a shutdown can afford only one preemption.
fn model(preemptions: usize, capacity: usize, check: fn(&ThreadPool)) {
    with_preemptions(preemptions, move || {
        let pool = asleep(sized(1, 1, capacity));
        check(&pool);
        finish(pool);
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_queued_job_succeeds_or_is_stored_by_a_shutdown_and_never_both() {
    model(1, 1, |pool| {
        let (service, jobs) = unexplored(|| Service::start(pool, Memory::default(), false));
        assert_eq!(jobs.send(0).unwrap().place, Place::Pool);
        assert_eq!(service.account(jobs), [0]);
    });
}

#[test]
fn a_job_that_fails_during_a_shutdown_is_stored_once() {
    model(1, 1, |pool| {
        let (service, jobs) = unexplored(|| Service::start(pool, Memory::holding(1), false));
        unexplored(|| service.ran[1].wait());
        assert_eq!(service.account(jobs), [1]);
    });
}

#[test]
fn a_send_that_races_a_shutdown_is_accounted_for_or_comes_back() {
    model(1, 1, |pool| {
        let (service, jobs) = unexplored(|| Service::start(pool, Memory::default(), false));
        let handle = jobs.handle();
        let sender = spawn(move || handle.send(0).is_ok());
        let accounted = service.account(jobs);
        assert_eq!(accounted.len(), usize::from(sender.join().unwrap()));
    });
}

#[test]
fn a_stored_job_and_a_fresh_one_both_run() {
    model(1, 1, |pool| {
        let (service, jobs) = Service::start(pool, Memory::holding(2), false);
        jobs.send(0).unwrap();
        unexplored(|| {
            [0, 2].into_iter().for_each(|job| service.ran[job].wait());
            assert_eq!(service.account(jobs), [0, 2]);
        });
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_job_that_overflows_comes_back_when_there_is_room() {
    model(2, 0, |pool| {
        let gate = Gate::holding(pool);
        let (service, jobs) = unexplored(|| Service::start(pool, Memory::default(), false));
        assert_eq!(block_on(jobs.send_nowait(0).unwrap()).unwrap().place, Place::Store);
        gate.open();
        unexplored(|| {
            service.ran[0].wait();
            assert_eq!(service.account(jobs), [0]);
        });
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_receipt_that_is_dropped_as_its_write_fails_loses_no_job() {
    model(2, 0, |pool| {
        let store = Memory::default();
        store.0.lock().unwrap().refusals = u32::MAX;
        let (service, jobs) = unexplored(|| Service::start(pool, store, true));
        drop(jobs.send_nowait(0));
        // A failed write waits for a timer before its retry, and a model has no timers.
        let unstored = unexplored(|| jobs.shutdown(Duration::ZERO).unstored);
        assert_eq!((unstored.len(), service.store.jobs().len()), (1, 0));
    });
}

#[test]
#[ignore = "one of the largest models"]
fn a_send_that_times_out_as_it_is_confirmed_is_stored_or_comes_back() {
    model(2, 0, |pool| {
        unexplored(|| pool.shutdown());
        let (service, jobs) = unexplored(|| Service::start(pool, Memory::default(), true));
        let is_stored = jobs.send_nowait(0).unwrap().wait_timeout(Duration::ZERO).is_ok();
        assert!(!is_stored || service.store.jobs() == [0]);
        unexplored(|| assert!(jobs.shutdown(Duration::MAX).unstored.is_empty()));
    });
}

//! The record of a pool's threads, for whoever starts, counts or joins them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{io, iter, mem};

use crossbeam_utils::CachePadded;

use crate::sync::thread::JoinHandle;
use crate::sync::{AtomicU32, Mutex, lock};
use crate::task::RawTask;

/// What the thread that starts a worker leaves for it.
#[derive(Default)]
struct Launch {
    first_task: Option<RawTask>,
    thread: Option<JoinHandle<()>>,
}

/// What a thread of the pool is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Idle,
    /// It is a worker with a task, which holds a permit.
    InTask,
    /// The pool is not idle yet, even if no permit is held: the thread is starting without a task,
    /// or has yet to publish the outcome of a task whose permit it gives back.
    Unsettled,
}

/// One thread, from the attempt to start it until just before it exits.
pub(crate) struct WorkerRecord {
    key: u64,
    /// False for a thread that the control word does not count, such as a stand-in.
    is_worker: bool,
    activity: CachePadded<AtomicU32>,
    launch: Mutex<Launch>,
}

impl WorkerRecord {
    pub(super) fn is_worker(&self) -> bool {
        self.is_worker
    }

    /// The new thread begins with `take_first_task`, which waits for the lock that is held here. So
    /// a task is handed over only to a thread that exists, and that thread cannot take itself off
    /// the count before `count` has put it on.
    pub(super) fn launch(
        &self,
        spawn: impl FnOnce() -> io::Result<JoinHandle<()>>,
        first_task: impl FnOnce() -> Option<RawTask>,
        count: impl FnOnce(),
    ) -> io::Result<()> {
        let mut launch = lock(&self.launch);
        launch.thread = Some(spawn()?);
        launch.first_task = first_task();
        count();
        Ok(())
    }

    pub(crate) fn take_first_task(&self) -> Option<RawTask> {
        lock(&self.launch).first_task.take()
    }

    #[inline]
    pub(crate) fn set_activity(&self, activity: Activity) {
        // Release: pairs with `is`, for the outcome that the worker has published.
        self.activity.store(activity as u32, Release);
    }

    pub(crate) fn is(&self, activity: Activity) -> bool {
        // Acquire: pairs with `set_activity`.
        self.activity.load(Acquire) == activity as u32
    }
}

pub(crate) struct Census {
    pub(crate) busy_workers: usize,
    /// The most workers that there have been at once.
    pub(crate) largest: usize,
}

/// Threads that their holder must join.
#[must_use]
#[derive(Default)]
pub(crate) struct ExitedThreads(Vec<JoinHandle<()>>);

impl ExitedThreads {
    pub(crate) fn join(self) {
        // A worker catches every panic of user code, and one of its own has already been printed.
        self.0.into_iter().for_each(|thread| drop(thread.join()));
    }
}

#[derive(Default)]
struct Records {
    workers: BTreeMap<u64, Arc<WorkerRecord>>,
    /// Calls to shut down, and calls on the alarm thread, that have not returned yet.
    closers: usize,
    last_key: u64,
    largest: usize,
    /// Threads that have left, and that nobody has set out to join. Each of them joins some earlier
    /// ones before it exits, so to join these is to join them all.
    unjoined: Vec<JoinHandle<()>>,
}

pub(super) struct Registry {
    records: Mutex<Records>,
    /// Held during the last join, so that everyone who waits for termination waits for that too.
    joining: Mutex<()>,
}

impl Registry {
    pub(super) fn new() -> Self {
        Self { records: Mutex::new(Records::default()), joining: Mutex::new(()) }
    }

    pub(super) fn add(&self, is_worker: bool, activity: Activity) -> Arc<WorkerRecord> {
        let mut records = lock(&self.records);
        records.last_key += 1;
        let record = Arc::new(WorkerRecord {
            key: records.last_key,
            is_worker,
            activity: AtomicU32::new(activity as u32).into(),
            launch: Mutex::new(Launch::default()),
        });
        records.workers.insert(record.key, record.clone());
        record
    }

    /// The unsettled ones among the threads that exist at the first step, each once at most. It
    /// does not allocate, and holds no lock between steps.
    pub(super) fn unsettled(&self) -> impl Iterator<Item = Arc<WorkerRecord>> {
        let mut below = u64::MAX;
        iter::from_fn(move || {
            let records = lock(&self.records);
            let mut older = records.workers.range(..below).rev().map(|(_, record)| record);
            let record = older.find(|record| record.is(Activity::Unsettled))?;
            below = record.key;
            Some(record.clone())
        })
    }

    pub(super) fn note_size(&self, running: usize) {
        let mut records = lock(&self.records);
        records.largest = records.largest.max(running);
    }

    /// Removes a worker. If it had a thread, that thread must join those that are returned.
    ///
    /// Only threads that have finished are returned. To wait for the others would make exits queue
    /// up behind each other, and threads would pile up whenever they start faster than that.
    pub(super) fn remove(&self, record: &WorkerRecord) -> ExitedThreads {
        record.set_activity(Activity::Idle);
        let thread = lock(&record.launch).thread.take();
        let mut records = lock(&self.records);
        records.workers.remove(&record.key);
        let Some(thread) = thread else { return ExitedThreads::default() };
        let finished = records.unjoined.extract_if(.., |earlier| earlier.is_finished()).collect();
        records.unjoined.push(thread);
        ExitedThreads(finished)
    }

    /// Keeps the pool from terminating while `body` runs.
    pub(super) fn while_closing<R>(&self, body: impl FnOnce() -> R) -> R {
        lock(&self.records).closers += 1;
        let result = body();
        lock(&self.records).closers -= 1;
        result
    }

    pub(super) fn has_no_workers_or_closers(&self) -> bool {
        let records = lock(&self.records);
        records.workers.is_empty() && records.closers == 0
    }

    pub(super) fn census(&self) -> Census {
        let records = lock(&self.records);
        let busy = records
            .workers
            .values()
            .filter(|record| record.is_worker && !record.is(Activity::Idle));
        Census { busy_workers: busy.count(), largest: records.largest }
    }

    /// Joins every thread that has left. The pool must have terminated.
    pub(super) fn join_all(&self) {
        let _joining = lock(&self.joining);
        let unjoined = mem::take(&mut lock(&self.records).unjoined);
        ExitedThreads(unjoined).join();
    }
}

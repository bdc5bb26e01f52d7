//! `Layer`, the root of the state that senders, workers and the two background threads share.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::backlog::{Backlog, Fresh};
use super::flag::ReadMostlyFlag;
use super::outbox::{BufferSize, Outbox, PendingWrite, Source};
use crate::observe::{EventCount, Observer};
use crate::overflow::backoff::ExponentialBackoff;
use crate::overflow::codec::{self, LARGEST_JOB, Storable};
use crate::overflow::notify::Notify;
use crate::overflow::store::{IdSource, JobId, Record, Store, StoreError, StoreErrorKind};
use crate::overflow::unstored::Unstored;
use crate::sync::{Mutex, lock};
use crate::unwind::{QuietDrop, catch_message};
use crate::wait::WaitList;

/// What a handler returns. `?` turns any error into this, and so does `"text".into()`.
pub type HandlerResult = Result<(), Box<dyn Error>>;

/// One run of a job, as the handler sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The job's id. A job can run again after it has succeeded, so use the id to detect
    /// duplicates.
    pub id: JobId,
    /// One more than the number of attempts that have failed.
    pub number: u32,
}

pub(crate) type Handler<J> = Box<dyn Fn(&J, Attempt) -> HandlerResult + Send + Sync>;

/// The values set on `OverflowBuilder`, which documents each.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerSettings {
    pub(crate) attempts: u32,
    pub(crate) backoff: ExponentialBackoff,
    pub(crate) buffer: BufferSize,
    pub(crate) max_job_bytes: usize,
    pub(crate) send_timeout: Duration,
    pub(crate) store_first: bool,
}

/// The tags of deliveries that the reader has yet to pass to `Store::settle`.
#[derive(Default)]
pub(crate) struct Settlements {
    /// To be removed from the store.
    pub(crate) done: Vec<u64>,
    /// To be given back to the store, with no attempt counted.
    pub(crate) unstarted: Vec<u64>,
}

/// The counters behind the `OverflowStats` fields of the same names.
#[derive(Default)]
pub(crate) struct JobCounters {
    pub(crate) stored: EventCount,
    pub(crate) retried: EventCount,
    pub(crate) dead_lettered: EventCount,
    pub(crate) delivered: EventCount,
    pub(crate) refused: EventCount,
}

/// The layer's two threads.
#[derive(Clone, Copy)]
pub(crate) enum BackgroundThread {
    Writer,
    Reader,
}

pub(crate) struct Layer<J> {
    pub(crate) settings: LayerSettings,
    pub(crate) handler: QuietDrop<Handler<J>>,
    pub(crate) observer: Option<Arc<Observer>>,
    pub(crate) ids: IdSource,
    pub(crate) store: QuietDrop<Box<dyn Store>>,
    pub(crate) backlog: Backlog<J>,
    pub(crate) outbox: Outbox<J>,
    settlements: CachePadded<Mutex<Settlements>>,
    /// Whether stored jobs are waiting for room in the pool. New jobs then go to the store, so that
    /// they do not take that room.
    stored_jobs_need_room: ReadMostlyFlag,
    pub(crate) writer_wakeup: Arc<Notify>,
    pub(crate) reader_wakeup: Arc<Notify>,
    /// A shutdown waits here for a run, a write or a background thread to end.
    pub(crate) progress: WaitList,
    pub(crate) counters: CachePadded<JobCounters>,
    /// Each background thread's last error from the store, kept until its next success.
    errors: Mutex<[Option<StoreError>; 2]>,
}

impl<J: Storable> Layer<J> {
    pub(crate) fn new(
        settings: LayerSettings,
        store: Box<dyn Store>,
        handler: Handler<J>,
        observer: Option<Arc<Observer>>,
    ) -> Self {
        Self {
            settings,
            handler: QuietDrop::new(handler),
            observer,
            ids: IdSource::new(),
            store: QuietDrop::new(store),
            backlog: Backlog::new(),
            outbox: Outbox::new(settings.buffer),
            settlements: Mutex::default().into(),
            stored_jobs_need_room: ReadMostlyFlag::new(),
            writer_wakeup: Notify::new(),
            reader_wakeup: Notify::new(),
            progress: WaitList::new(),
            counters: JobCounters::default().into(),
            errors: Mutex::default(),
        }
    }

    /// Whether a new job may ask the pool for room.
    #[inline]
    pub(crate) fn may_skip_store(&self) -> bool {
        !self.settings.store_first && !self.stored_jobs_need_room.get() && !self.outbox.is_overrun()
    }

    /// Says whether stored jobs are waiting for room in the pool. Only the reader calls this.
    pub(crate) fn set_stored_jobs_need_room(&self, need_room: bool) {
        self.stored_jobs_need_room.set(need_room);
    }

    /// Sends to the store a job that has been accepted already. It is too late to refuse it, so
    /// only `LARGEST_JOB` limits its size, not `max_job_bytes`. If it cannot be encoded, it is
    /// stranded.
    pub(crate) fn spill(&self, fresh: Fresh<J>) {
        self.spill_as(fresh, |record, job| (record, Source::Memory(job)));
    }

    /// Like `spill`, but `describe` can change the record, and chooses the source of the write.
    pub(crate) fn spill_as(
        &self,
        Fresh { id, job }: Fresh<J>,
        describe: impl FnOnce(Record, J) -> (Record, Source<J>),
    ) {
        match codec::encode(&job, LARGEST_JOB) {
            Ok(body) => {
                let (record, source) = describe(Record::new(id, body), job);
                self.queue_write(record, source);
            }
            Err(cause) => self.outbox.strand(Unstored::new(id, job, cause)),
        }
    }

    /// Adds a write to the outbox regardless of its limit, and wakes the writer.
    pub(crate) fn queue_write(&self, record: Record, source: Source<J>) {
        self.outbox.force_push(PendingWrite { record, source });
        self.writer_wakeup.notify();
    }

    /// Asks the reader to remove a delivery from the store.
    pub(crate) fn settle_as_done(&self, tag: u64) {
        lock(&self.settlements).done.push(tag);
        self.reader_wakeup.notify();
    }

    /// Asks the reader to give a delivery back to the store.
    pub(crate) fn settle_as_unstarted(&self, tag: u64) {
        lock(&self.settlements).unstarted.push(tag);
        self.reader_wakeup.notify();
    }

    /// Moves every tag that is ready to be settled into `batch`.
    pub(crate) fn drain_settlements(&self, batch: &mut Settlements) {
        batch.done.append(&mut self.outbox.take_replaced());
        let mut queued = lock(&self.settlements);
        batch.done.append(&mut queued.done);
        batch.unstarted.append(&mut queued.unstarted);
    }

    /// Calls the store, and turns a panic into an error, since the store may be user code.
    pub(crate) fn call_store<R>(
        &self,
        call: impl FnOnce(&dyn Store) -> Result<R, StoreError>,
    ) -> Result<R, StoreError> {
        let to_error =
            |panic| StoreError::new(StoreErrorKind::Io, format_args!("the store {panic}"));
        catch_message(|| call(&**self.store)).map_err(to_error)?
    }

    /// Records the result of a thread's last call to the store. `None` clears its error.
    pub(crate) fn set_store_error(&self, thread: BackgroundThread, error: Option<StoreError>) {
        lock(&self.errors)[thread as usize] = error;
    }

    /// The error to report to the user: the writer's, or else the reader's.
    pub(crate) fn store_error(&self) -> Option<StoreError> {
        let [writing, reading] = lock(&self.errors).clone();
        // A transient error of the writer counts only while writes are pending. With nothing to
        // write, the writer would never learn that the store is available again.
        writing.filter(|error| !error.is_transient() || self.outbox.has_writes()).or(reading)
    }
}

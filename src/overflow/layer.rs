//! What senders, workers and the layer's two threads share.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::backlog::{Backlog, Fresh};
use super::bell::Bell;
use super::codec::{self, LARGEST_JOB, Storable};
use super::id::{IdSource, JobId};
use super::outbox::{Load, Outbox, Source, Write};
use super::pause::Doubling;
use super::store::{Record, Store, StoreError, StoreErrorKind};
use super::unstored::Unstored;
use crate::observe::Observer;
use crate::pool::EventCount;
use crate::sync::{Counter, Mutex, lock};
use crate::unwind::catch_message;
use crate::wait::WaitList;

/// What a handler returns. `?` turns any error into this, and so does `"text".into()`.
pub type HandlerResult = Result<(), Box<dyn Error>>;

/// One run of a job, as the handler sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The job's id. A job can run again after it has succeeded, and this is how to tell.
    pub id: JobId,
    /// One more than the number of attempts that have failed.
    pub number: u32,
}

pub(super) type Handler<J> = Box<dyn Fn(&J, Attempt) -> HandlerResult + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) attempts: u32,
    pub(super) backoff: Doubling,
    pub(super) buffer: Load,
    pub(super) max_job_bytes: usize,
    pub(super) send_timeout: Duration,
    pub(super) store_first: bool,
}

/// The tags of deliveries that the reader has yet to settle.
#[derive(Default)]
pub(super) struct Settlements {
    pub(super) done: Vec<u64>,
    pub(super) unstarted: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Tallies {
    pub(super) stored: EventCount,
    pub(super) retried: EventCount,
    pub(super) dead_lettered: EventCount,
    pub(super) delivered: EventCount,
    pub(super) refused: EventCount,
}

/// The layer's own threads.
#[derive(Clone, Copy)]
pub(super) enum Clerk {
    Writer,
    Reader,
}

pub(super) struct Layer<J> {
    pub(super) settings: Settings,
    pub(super) handler: Handler<J>,
    pub(super) observer: Option<Arc<Observer>>,
    pub(super) ids: IdSource,
    pub(super) store: Box<dyn Store>,
    pub(super) backlog: Backlog<J>,
    pub(super) outbox: Outbox<J>,
    pub(super) settlements: CachePadded<Mutex<Settlements>>,
    /// Whether stored jobs are waiting for room, which new jobs must then leave to them.
    pub(super) room_is_claimed: Counter,
    pub(super) writer_bell: Arc<Bell>,
    pub(super) reader_bell: Arc<Bell>,
    /// A shutdown, for the end of a turn, a write or a thread.
    pub(super) progress: WaitList,
    pub(super) tallies: CachePadded<Tallies>,
    /// Each thread's last error, until its next success.
    errors: Mutex<[Option<StoreError>; 2]>,
}

impl<J: Storable> Layer<J> {
    pub(super) fn new(
        settings: Settings,
        store: Box<dyn Store>,
        handler: Handler<J>,
        observer: Option<Arc<Observer>>,
    ) -> Self {
        Self {
            settings,
            handler,
            observer,
            ids: IdSource::new(),
            store,
            backlog: Backlog::new(),
            outbox: Outbox::new(settings.buffer),
            settlements: Mutex::default().into(),
            room_is_claimed: Counter::new(0),
            writer_bell: Bell::new(),
            reader_bell: Bell::new(),
            progress: WaitList::new(),
            tallies: Tallies::default().into(),
            errors: Mutex::default(),
        }
    }

    /// Whether a new job may ask the pool for room.
    #[inline]
    pub(super) fn may_skip_store(&self) -> bool {
        !self.settings.store_first
            && self.room_is_claimed.load(Relaxed) == 0
            && !self.outbox.is_overrun()
    }

    /// Stores a job that it is too late to refuse, so that only the limit of the stores applies.
    pub(super) fn spill(&self, fresh: Fresh<J>) {
        self.spill_as(fresh, |record, job| (record, Source::Memory(job)));
    }

    pub(super) fn spill_as(
        &self,
        Fresh { id, job }: Fresh<J>,
        describe: impl FnOnce(Record, J) -> (Record, Source<J>),
    ) {
        match codec::encode(&job, LARGEST_JOB) {
            Ok(body) => {
                let (record, source) = describe(Record::new(id, body), job);
                self.owe(record, source);
            }
            Err(cause) => self.outbox.strand(Unstored::new(id, job, cause)),
        }
    }

    pub(super) fn owe(&self, record: Record, source: Source<J>) {
        self.outbox.owe(Write { record, source });
        self.writer_bell.ring();
    }

    pub(super) fn settle(&self, note: impl FnOnce(&mut Settlements)) {
        note(&mut lock(&self.settlements));
        self.reader_bell.ring();
    }

    /// Calls the store, which may be user code.
    pub(super) fn ask<R>(
        &self,
        call: impl FnOnce(&dyn Store) -> Result<R, StoreError>,
    ) -> Result<R, StoreError> {
        let blame = |panic| StoreError::new(StoreErrorKind::Io, format_args!("the store {panic}"));
        catch_message(|| call(&*self.store)).map_err(blame)?
    }

    pub(super) fn note_error(&self, clerk: Clerk, error: Option<StoreError>) {
        lock(&self.errors)[clerk as usize] = error;
    }

    pub(super) fn store_error(&self) -> Option<StoreError> {
        let [writing, reading] = lock(&self.errors).clone();
        // With nothing to write, the writer would never learn that a store has come back.
        writing.filter(|error| !error.is_passing() || self.outbox.counts().0 > 0).or(reading)
    }
}

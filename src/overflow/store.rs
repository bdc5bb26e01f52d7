//! What the layer asks of a store.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::id::JobId;

/// A durable home for jobs. It sees only bytes: retries, grouping and limits are the layer's work.
///
/// One thread calls `put`. Another calls `take`, `settle`, `stop_deliveries` and `close`, which a
/// stuck `put` should not hold up. Any thread may call `sift_dead_letters`.
pub trait Store: Send + Sync + 'static {
    /// Stores each record on its shelf, and answers for each, in order. `Ok` must mean that the
    /// record would survive a crash.
    fn put(&self, records: &[Record]) -> Vec<Result<(), StoreError>>;

    /// Hands out records that are due, without waiting for any. They stay in the store, and are
    /// not handed out again until they are given back or the store is reopened.
    ///
    /// The store must bound the records that are out; `workers` can run at once. It is asked again
    /// after each of this process's other calls, and must use `waker` for any other news.
    ///
    /// # Errors
    ///
    /// The layer gives back the deliveries that have not started, and asks again later.
    fn take(&self, workers: usize, waker: &Waker) -> Result<Taken, StoreError>;

    /// Removes the deliveries that are `done`, and puts the `unstarted` ones back as they were.
    ///
    /// # Errors
    ///
    /// The layer passes the same tags again later.
    fn settle(&self, done: &[u64], unstarted: &[u64]) -> Result<(), StoreError>;

    /// Shows `judge` each dead letter once, and carries out its verdicts.
    ///
    /// # Errors
    ///
    /// Some of the verdicts may have been carried out.
    fn sift_dead_letters(
        &self,
        judge: &mut dyn FnMut(&Record) -> Verdict,
    ) -> Result<(), StoreError>;

    /// Says that no `take` will follow, so that other processes can have what is on its way here.
    fn stop_deliveries(&self) {}

    /// Lets go of the store, so that it can be opened again. Calls that are waiting should fail.
    fn close(&self);
}

/// A job as a store sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The job's id.
    pub id: JobId,
    /// The job's JSON, or whatever a foreign publisher sent.
    pub body: Arc<[u8]>,
    /// How many attempts have failed.
    pub failures: u32,
    /// Why the last one did: at most 4 KiB, and empty if none has.
    pub reason: String,
    /// Where the record belongs.
    pub shelf: Shelf,
}

impl Record {
    /// A job that is ready, and has not been tried.
    pub fn new(id: JobId, body: Arc<[u8]>) -> Self {
        Self { id, body, failures: 0, reason: String::new(), shelf: Shelf::Ready }
    }
}

/// Where in a store a record belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    /// It is due.
    Ready,
    /// It is due this long after it is stored, which is at most 30 days.
    Later(Duration),
    /// It is a dead letter, and is never due.
    Dead,
}

/// A record that a store has handed out.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The store's own name for this delivery.
    pub tag: u64,
    /// The job.
    pub record: Record,
    /// When to give it back, if it has not started. No earlier than that of an earlier delivery.
    pub start_by: Option<Instant>,
}

/// The answer of [`Store::take`].
#[derive(Clone, Debug, Default)]
pub struct Taken {
    /// The records that were due, oldest first.
    pub deliveries: Vec<Delivery>,
    /// How soon a record on the [`Later`](Shelf::Later) shelf makes it worth asking again.
    pub next_due_in: Option<Duration>,
}

/// What to do with a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Leave it.
    Keep,
    /// Make it ready, as a job that has not been tried.
    Resend,
    /// Remove it.
    Delete,
    /// Leave it, and all that follow.
    Stop,
}

/// The sort of a [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The broker is away. Only this kind makes a job wait in the buffer; others hand it back.
    Unavailable,
    /// Another process has the file open, or another connection has a queue to itself.
    InUse,
    /// The file is damaged, or is no job store.
    Damaged,
    /// A newer version of this library wrote the file.
    TooNew,
    /// The disk is full, or a read or write failed.
    Io,
    /// The broker refused the login or the access, or its certificate is not trusted.
    Denied,
    /// A setting cannot work, or the broker has the queue with other arguments.
    Misconfigured,
    /// The store would not take the message.
    Refused,
    /// The layer has been shut down.
    Closed,
}

/// A store's failure. The message names the store and the cause, and never a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreError {
    kind: StoreErrorKind,
    message: Arc<str>,
}

impl StoreError {
    /// An error for a store of your own to return.
    pub fn new(kind: StoreErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// The sort of failure.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    pub(super) fn is_passing(&self) -> bool {
        self.kind == StoreErrorKind::Unavailable
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for StoreError {}

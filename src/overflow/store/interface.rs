//! The `Store` trait, and the types that pass between a store and the layer.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::id::JobId;

/// Durable storage for jobs. A store sees only bytes: the layer takes care of retries, batching and
/// limits.
///
/// One thread calls `put`. Another calls `take`, `settle`, `stop_deliveries` and `close`, which a
/// stuck `put` should not hold up. Any thread may call `sift_dead_letters`.
pub trait Store: Send + Sync + 'static {
    /// Stores each record on its [`Shelf`], and returns one result for each, in order. `Ok` must
    /// mean that the record would survive a crash.
    fn put(&self, records: &[Record]) -> Vec<Result<(), StoreError>>;

    /// Hands out records that are due, without waiting for any. They stay in the store, and are
    /// not handed out again until they are given back or the store is reopened.
    ///
    /// The store must limit how many records are handed out and not yet settled. As a guide,
    /// `workers` jobs can run at once. The layer calls `take` again after each of its other calls
    /// to the store. If records arrive in any other way, such as from another process, the store
    /// must wake `waker`.
    ///
    /// # Errors
    ///
    /// The layer gives back the deliveries that have not started, and asks again later.
    fn take(&self, workers: usize, waker: &Waker) -> Result<Taken, StoreError>;

    /// Removes the deliveries whose tags are in `done`, and puts those in `unstarted` back as they
    /// were.
    ///
    /// # Errors
    ///
    /// The layer passes the same tags again later.
    fn settle(&self, done: &[u64], unstarted: &[u64]) -> Result<(), StoreError>;

    /// Calls `judge` once for each dead letter, and applies the [`Verdict`] that it returns.
    ///
    /// # Errors
    ///
    /// Some of the verdicts may have been applied.
    fn sift_dead_letters(
        &self,
        judge: &mut dyn FnMut(&Record) -> Verdict,
    ) -> Result<(), StoreError>;

    /// Tells the store that no `take` will follow, so that it can release to other processes the
    /// records that are on their way to this one.
    fn stop_deliveries(&self) {}

    /// Closes the store, so that it can be opened again. Calls that are still waiting should fail.
    fn close(&self);
}

/// A job as a store sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The job's id.
    pub id: JobId,
    /// The job's JSON, or whatever bytes another program published.
    pub body: Arc<[u8]>,
    /// How many attempts have failed.
    pub failures: u32,
    /// Why the last attempt failed: at most 4 KiB, and empty if none has.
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

/// Which part of a store a record belongs in: with the ready jobs, the delayed retries or the dead
/// letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    /// It is due now.
    Ready,
    /// It is due this long after it is stored. The delay is at most 30 days.
    Later(Duration),
    /// It is a dead letter, and is never due.
    Dead,
}

/// A record that a store has handed out.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The number by which the store knows this delivery. [`Store::settle`] takes it.
    pub tag: u64,
    /// The job.
    pub record: Record,
    /// If the job has not started by this time, the layer gives it back to the store. It must not
    /// be earlier than the `start_by` of an earlier delivery.
    pub start_by: Option<Instant>,
}

/// The result of [`Store::take`].
#[derive(Clone, Debug, Default)]
pub struct Taken {
    /// The records that were due, oldest first.
    pub deliveries: Vec<Delivery>,
    /// How long until a record on the [`Later`](Shelf::Later) shelf is due. The layer calls `take`
    /// again by then.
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
    /// Leave it, and stop without looking at the remaining dead letters.
    Stop,
}

/// The kind of a [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The broker cannot be reached for now. After this kind of error a job waits in the buffer for
    /// another try. Every other kind returns the job to its sender.
    Unavailable,
    /// Another process has the file open, or another connection has exclusive use of a queue.
    InUse,
    /// The file is damaged, or is not a job store.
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

    /// The kind of failure.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// Whether the error is expected to clear by itself, so that a write should wait for that.
    pub(in crate::overflow) fn is_transient(&self) -> bool {
        self.kind == StoreErrorKind::Unavailable
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for StoreError {}

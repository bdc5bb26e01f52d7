//! The error that returns a job to its sender, and its causes.

use std::error::Error;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use super::store::{JobId, StoreError};

/// Why a job is not known to be stored.
///
/// After `Store`, `TimedOut` and `ShutDown`, a write that was under way may still succeed. Send the
/// job again [under the same id](super::OverflowHandle::send_as), so that the handler can recognise
/// a duplicate.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The [buffer](super::OverflowBuilder::buffer) in front of the store is full.
    BufferFull,
    /// The job's JSON is longer than this many bytes.
    TooLarge(usize),
    /// The job cannot be written as JSON, or does not read back from it.
    NotJson(String),
    /// The store failed.
    Store(StoreError),
    /// The store did not confirm in time. This is its last error, if it had one.
    TimedOut(Option<StoreError>),
    /// The layer has been shut down.
    ShutDown,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BufferFull => f.write_str("the buffer in front of the store is full"),
            Self::TooLarge(limit) => write!(f, "its JSON is over the limit of {limit} bytes"),
            Self::NotJson(why) => write!(f, "it cannot be kept as JSON: {why}"),
            Self::Store(error) => error.fmt(f),
            Self::TimedOut(None) => f.write_str("the store did not confirm it in time"),
            Self::TimedOut(Some(error)) => write!(f, "the time ran out: {error}"),
            Self::ShutDown => f.write_str("the overflow layer has been shut down"),
        }
    }
}

impl Error for Cause {}

/// A job that is neither in the pool nor known to be stored, and why.
pub struct Unstored<J> {
    id: JobId,
    // Never locked: the mutex only makes the job `Sync`, as errors should be.
    job: Mutex<J>,
    cause: Cause,
}

impl<J> Unstored<J> {
    pub(super) fn new(id: JobId, job: J, cause: Cause) -> Self {
        Self { id, job: Mutex::new(job), cause }
    }

    /// The job's id.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Why the job came back.
    pub fn cause(&self) -> &Cause {
        &self.cause
    }

    /// The job.
    pub fn into_inner(self) -> J {
        self.job.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<J> fmt::Debug for Unstored<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Unstored({self})")
    }
}

impl<J> fmt::Display for Unstored<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "job {} was not stored: {}", self.id, self.cause)
    }
}

impl<J> Error for Unstored<J> {}

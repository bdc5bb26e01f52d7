//! Why a task gave no result.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use smol_str::SmolStr;

use crate::unwind::{Payload, message_of};

/// Why a [`TaskHandle`](crate::TaskHandle) has no result to give.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ExecutionException", alias = "CancellationException")]
pub enum TaskError {
    /// The task panicked.
    Panicked(Panic),
    /// The task was [cancelled](crate::TaskHandle::cancel), or its scheduler was shut down.
    Cancelled,
    /// The task was dropped without running: by a policy, or by whoever got it as a
    /// [`Task`](crate::Task).
    Discarded,
    /// The task waited in the queue for longer than its [limit](crate::Builder::expires_in).
    Expired,
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked(panic) => panic.fmt(f),
            Self::Cancelled => f.write_str("the task was cancelled"),
            Self::Discarded => f.write_str("the task was discarded before it ran"),
            Self::Expired => f.write_str("the task expired before it ran"),
        }
    }
}

impl Error for TaskError {}

/// A panic that a pool caught in a task, a hook or a destructor.
///
/// Two are equal if they have the same pool name and message.
pub struct Panic(Box<Caught>);

struct Caught {
    pool_name: SmolStr,
    message: Option<String>,
    // Never locked: the mutex only makes the payload `Sync`, as errors should be.
    payload: Mutex<Payload>,
}

impl Panic {
    #[cold]
    pub(crate) fn new(pool_name: &SmolStr, payload: Payload) -> Self {
        let message = message_of(&payload).map(str::to_owned);
        Self(Box::new(Caught { pool_name: pool_name.clone(), message, payload: payload.into() }))
    }

    /// The name of the pool that caught the panic.
    pub fn pool_name(&self) -> &str {
        &self.0.pool_name
    }

    /// The panic's message, unless its payload is not text.
    pub fn message(&self) -> Option<&str> {
        self.0.message.as_deref()
    }

    /// The value that was thrown, as [`std::panic::resume_unwind`] takes it.
    pub fn into_payload(self) -> Box<dyn Any + Send> {
        self.0.payload.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for Panic {
    fn eq(&self, other: &Self) -> bool {
        (self.pool_name(), self.message()) == (other.pool_name(), other.message())
    }
}

impl Eq for Panic {}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Panic")
            .field("pool_name", &self.pool_name())
            .field("message", &self.message())
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "panic in pool {:?}", self.pool_name())?;
        self.message().map_or(Ok(()), |message| write!(f, ": {message:?}"))
    }
}

impl Error for Panic {}

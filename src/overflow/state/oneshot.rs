//! A one-shot channel that carries the result of one write to the sender of the job.

use std::mem;
use std::task::{Context, Poll};

use crate::overflow::unstored::Unstored;
use crate::sync::{Mutex, lock};
use crate::wait::{Deadline, WakerCell};

/// `Ok` if the job is stored. An error carries the job back.
pub(crate) type WriteResult<J> = Result<(), Unstored<J>>;

enum OneshotState<J> {
    Pending,
    Complete(WriteResult<J>),
    /// The job's sender has taken the result, or no longer wants it.
    Closed,
}

/// The outbox sets the result, and the job's `Receipt` waits for it.
pub(crate) struct Oneshot<J> {
    state: Mutex<OneshotState<J>>,
    waiter: WakerCell,
}

impl<J> Oneshot<J> {
    pub(crate) fn new() -> Self {
        Self { state: Mutex::new(OneshotState::Pending), waiter: WakerCell::new() }
    }

    /// Sets the result, or returns it if the channel is closed. The caller must then call `wake`,
    /// outside any lock.
    pub(crate) fn complete(&self, result: WriteResult<J>) -> Result<(), WriteResult<J>> {
        match &mut *lock(&self.state) {
            OneshotState::Closed => Err(result),
            state => {
                *state = OneshotState::Complete(result);
                Ok(())
            }
        }
    }

    pub(crate) fn wake(&self) {
        self.waiter.wake();
    }

    pub(crate) fn is_complete(&self) -> bool {
        matches!(*lock(&self.state), OneshotState::Complete(_))
    }

    /// Blocks until the result is set or `deadline` has passed.
    pub(crate) fn block(&self, deadline: Deadline) {
        self.waiter.block_until(deadline, || self.is_complete());
    }

    pub(crate) fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        self.waiter.poll_until(cx, || self.is_complete())
    }

    /// Closes the channel, and takes the result if it has been set. Any later `complete` fails.
    pub(crate) fn close(&self) -> Option<WriteResult<J>> {
        self.waiter.clear();
        match mem::replace(&mut *lock(&self.state), OneshotState::Closed) {
            OneshotState::Complete(result) => Some(result),
            OneshotState::Pending | OneshotState::Closed => None,
        }
    }
}

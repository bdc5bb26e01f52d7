//! `Receipt`, with which a sender waits to learn where its job went.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::overflow::codec::Storable;
use crate::overflow::state::{Fresh, Layer, Oneshot, Source};
use crate::overflow::store::JobId;
use crate::overflow::unstored::{Cause, Unstored};
use crate::wait::Deadline;

/// Where a job went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// The pool. The job is only in memory, and a crash would lose it.
    Pool,
    /// The store, durably.
    Store,
}

/// The result of a successful send: the job has been accepted, and will run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// The id that the handler will see.
    pub id: JobId,
    /// Where the job went.
    pub place: Place,
}

/// A receipt's reference to its write, which is in the outbox or has just left it.
pub(super) struct BufferedWrite<J> {
    pub(super) layer: Arc<Layer<J>>,
    pub(super) serial: u64,
    pub(super) reply: Arc<Oneshot<J>>,
}

/// The outcome of [`send_nowait`](super::OverflowHandle::send_nowait), to wait for or to await on
/// any runtime. Awaiting has no time limit of its own.
///
/// If it is dropped, the layer keeps trying to store the job, and returns it at shutdown if it
/// never could.
pub struct Receipt<J: Storable> {
    id: JobId,
    /// `None` once the outcome has been taken.
    place: Option<Place>,
    /// `None` if the job went to the pool, and once the outcome has been taken.
    write: Option<BufferedWrite<J>>,
}

impl<J: Storable> Receipt<J> {
    #[inline]
    pub(super) fn in_pool(id: JobId) -> Self {
        Self { id, place: Some(Place::Pool), write: None }
    }

    pub(super) fn in_outbox(id: JobId, write: BufferedWrite<J>) -> Self {
        Self { id, place: Some(Place::Store), write: Some(write) }
    }

    /// The id that the handler will see.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.write.as_ref().is_none_or(|write| write.reply.is_complete())
    }

    /// Blocks until the job is in the pool or durably stored, for the layer's
    /// [`send_timeout`](crate::overflow::OverflowBuilder::send_timeout) at most.
    ///
    /// # Errors
    ///
    /// Returns the job if the store fails, the time runs out, or a shutdown gives up on it.
    ///
    /// # Panics
    ///
    /// If `.await` has already taken the outcome.
    #[inline]
    pub fn wait(self) -> Result<Sent, Unstored<J>> {
        let limit = self.write.as_ref().map(|write| write.layer.settings.send_timeout);
        self.wait_timeout(limit.unwrap_or_default())
    }

    /// Like [`wait`](Self::wait), with another time limit.
    ///
    /// # Errors
    ///
    /// As `wait`.
    #[inline]
    pub fn wait_timeout(mut self, limit: Duration) -> Result<Sent, Unstored<J>> {
        if let Some(write) = &self.write {
            write.reply.block(Deadline::after(limit));
        }
        self.take_outcome()
    }

    /// Takes the result of the write. If there is none yet, takes the job back as timed out.
    #[inline]
    fn take_outcome(&mut self) -> Result<Sent, Unstored<J>> {
        let place =
            self.place.take().expect("the outcome has already been taken from this receipt");
        let result = self.write.take().map_or(Ok(()), |write| write.take_outcome(self.id));
        result.map(|()| Sent { id: self.id, place })
    }
}

impl<J: Storable> BufferedWrite<J> {
    fn take_outcome(self, id: JobId) -> Result<(), Unstored<J>> {
        let Self { layer, serial, reply } = self;
        let result = if !reply.is_complete()
            // Read the error before withdrawing the write, since an unavailable store is reported
            // only while a write is pending.
            && let store_error = layer.store_error()
            && let Some(job) = layer.outbox.withdraw(serial)
        {
            layer.progress.fence_and_wake_all();
            Err(Unstored::new(id, job, Cause::TimedOut(store_error)))
        } else {
            reply.close().expect("a write is answered as it leaves the outbox")
        };
        result.inspect_err(|_| layer.counters.refused.add_one())
    }
}

impl<J: Storable> Future for Receipt<J> {
    type Output = Result<Sent, Unstored<J>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(write) = &self.write {
            ready!(write.reply.poll(cx));
        }
        Poll::Ready(self.take_outcome())
    }
}

impl<J: Storable> Drop for Receipt<J> {
    #[inline]
    fn drop(&mut self) {
        // If the write has failed, the result holds the job, which would be lost with this receipt.
        // So queue it again. The exception is a job that a shutdown handed back, since the shutdown
        // keeps a copy.
        if let Some(BufferedWrite { layer, reply, .. }) = &self.write
            && let Some(Err(unread)) = reply.close()
            && *unread.cause() != Cause::ShutDown
        {
            // It stays a `Source::Sender` write, so that it counts towards the limit at which
            // senders are refused.
            let fresh = Fresh { id: self.id, job: unread.into_inner() };
            layer.spill_as(fresh, |record, job| (record, Source::Sender(job, reply.clone())));
        }
    }
}

impl<J: Storable> fmt::Debug for Receipt<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").field("id", &self.id).field("is_ready", &self.is_ready()).finish()
    }
}

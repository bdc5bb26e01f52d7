//! What a sender learns of its job.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::backlog::Fresh;
use super::codec::Storable;
use super::id::JobId;
use super::layer::Layer;
use super::outbox::Source;
use super::ticket::Ticket;
use super::unstored::{Cause, Unstored};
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

/// A job that will run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// The id that the handler will see.
    pub id: JobId,
    /// Where the job went.
    pub place: Place,
}

/// A write that is in the outbox, or has just left it.
pub(super) struct Spilled<J> {
    pub(super) layer: Arc<Layer<J>>,
    pub(super) serial: u64,
    pub(super) ticket: Arc<Ticket<J>>,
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
    spilled: Option<Spilled<J>>,
}

impl<J: Storable> Receipt<J> {
    #[inline]
    pub(super) fn in_pool(id: JobId) -> Self {
        Self { id, place: Some(Place::Pool), spilled: None }
    }

    pub(super) fn in_outbox(id: JobId, spilled: Spilled<J>) -> Self {
        Self { id, place: Some(Place::Store), spilled: Some(spilled) }
    }

    /// The id that the handler will see.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.spilled.as_ref().is_none_or(|spilled| spilled.ticket.is_answered())
    }

    /// Blocks until the job is in the pool or durably stored, for the layer's
    /// [`send_timeout`](super::OverflowBuilder::send_timeout) at most.
    ///
    /// # Errors
    ///
    /// The job comes back if the store fails, the time runs out, or a shutdown gives up on it.
    ///
    /// # Panics
    ///
    /// If `.await` has already taken the outcome.
    #[inline]
    pub fn wait(self) -> Result<Sent, Unstored<J>> {
        let limit = self.spilled.as_ref().map(|spilled| spilled.layer.settings.send_timeout);
        self.wait_timeout(limit.unwrap_or_default())
    }

    /// Like [`wait`](Self::wait), with another time limit.
    ///
    /// # Errors
    ///
    /// As `wait`.
    #[inline]
    pub fn wait_timeout(mut self, limit: Duration) -> Result<Sent, Unstored<J>> {
        if let Some(spilled) = &self.spilled {
            spilled.ticket.block(Deadline::after(limit));
        }
        self.redeem()
    }

    /// Takes the answer, or else the job.
    #[inline]
    fn redeem(&mut self) -> Result<Sent, Unstored<J>> {
        let place =
            self.place.take().expect("the outcome has already been taken from this receipt");
        let answer = self.spilled.take().map_or(Ok(()), |spilled| spilled.redeem(self.id));
        answer.map(|()| Sent { id: self.id, place })
    }
}

impl<J: Storable> Spilled<J> {
    fn redeem(self, id: JobId) -> Result<(), Unstored<J>> {
        let Self { layer, serial, ticket } = self;
        let answer = if !ticket.is_answered()
            // First, since a store's absence is reported only while a write waits for it.
            && let store_error = layer.store_error()
            && let Some(job) = layer.outbox.withdraw(serial)
        {
            layer.progress.fence_and_wake_all();
            Err(Unstored::new(id, job, Cause::TimedOut(store_error)))
        } else {
            ticket.tear().expect("a write is answered as it leaves the outbox")
        };
        answer.inspect_err(|_| layer.tallies.refused.add_one())
    }
}

impl<J: Storable> Future for Receipt<J> {
    type Output = Result<Sent, Unstored<J>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(spilled) = &self.spilled {
            ready!(spilled.ticket.poll(cx));
        }
        Poll::Ready(self.redeem())
    }
}

impl<J: Storable> Drop for Receipt<J> {
    #[inline]
    fn drop(&mut self) {
        // A shutdown has a copy of each job that it hands back. Any other would be lost unread.
        if let Some(Spilled { layer, ticket, .. }) = &self.spilled
            && let Some(Err(unread)) = ticket.tear()
            && *unread.cause() != Cause::ShutDown
        {
            // Still a sender's, so that it fills the buffer by which senders are refused.
            let fresh = Fresh { id: self.id, job: unread.into_inner() };
            layer.spill_as(fresh, |record, job| (record, Source::Sender(job, ticket.clone())));
        }
    }
}

impl<J: Storable> fmt::Debug for Receipt<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").field("id", &self.id).field("is_ready", &self.is_ready()).finish()
    }
}

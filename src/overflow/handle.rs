//! Sending jobs, and reading the layer's figures.

use std::fmt;
use std::sync::Arc;

use super::backlog::{Ending, Fresh};
use super::codec::{self, Storable};
use super::id::{JobId, next_serial};
use super::layer::Layer;
use super::receipt::{Receipt, Sent, Spilled};
use super::store::{Record, StoreError};
use super::ticket::Ticket;
use super::turn::{Lease, Turn};
use super::unstored::Unstored;
use crate::pool::PoolHandle;

/// A sender uses each lease for a run of jobs, so that workers let go of one while it counts up
/// another. With a single count, its cache line would cross between them twice for each job.
const LEASES: usize = 64;
const JOBS_PER_LEASE: u64 = 16;

/// A way to send jobs, to clone and to share. It does not keep the layer open: once the
/// [`Overflow`](super::Overflow) is gone, jobs come back.
pub struct OverflowHandle<J> {
    pub(super) layer: Arc<Layer<J>>,
    pub(super) pool: PoolHandle,
    leases: Arc<[Lease<J>; LEASES]>,
}

/// A layer's figures, which count this process's work since its start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OverflowStats {
    /// Jobs that are running.
    pub running: usize,
    /// Writes that the store has yet to confirm.
    pub buffered: usize,
    /// Jobs that wait for [`take_stranded`](OverflowHandle::take_stranded).
    pub stranded: usize,
    /// Attempts that succeeded.
    pub succeeded: u64,
    /// Attempts that failed, panicked, or found a message that does not decode.
    pub failed: u64,
    /// Jobs that were stored before their first attempt.
    pub stored: u64,
    /// Failed jobs that were stored for another attempt.
    pub retried: u64,
    /// Failed jobs that were stored as dead letters.
    pub dead_lettered: u64,
    /// Jobs that the store handed out.
    pub delivered: u64,
    /// Jobs that went back to their senders.
    pub refused: u64,
    /// The store's last error, unless it has worked since, or was away and is not needed any more.
    pub store_error: Option<StoreError>,
}

impl<J: Storable> OverflowHandle<J> {
    pub(super) fn new(layer: Arc<Layer<J>>, pool: PoolHandle) -> Self {
        let leases = Arc::new(std::array::from_fn(|_| Arc::new(layer.clone().into())));
        Self { layer, pool, leases }
    }

    #[cfg(feature = "metrics")]
    pub(super) fn has_clones(&self) -> bool {
        Arc::strong_count(&self.leases) > 1
    }

    /// Puts `job` in the pool if that has room, and otherwise waits until it is durably stored, for
    /// the [`send_timeout`](super::OverflowBuilder::send_timeout) at most. The pool's own policy
    /// and expiry do not apply.
    ///
    /// # Errors
    ///
    /// The job comes back with the [cause](super::Cause).
    #[inline]
    pub fn send(&self, job: J) -> Result<Sent, Unstored<J>> {
        self.send_nowait(job)?.wait()
    }

    /// Like [`send`](Self::send), but it never waits for the store. Many receipts in flight share
    /// one write, so this is far faster in a burst.
    ///
    /// # Errors
    ///
    /// The job comes back if it cannot enter the buffer. Later failures go to the receipt.
    #[inline]
    pub fn send_nowait(&self, job: J) -> Result<Receipt<J>, Unstored<J>> {
        let serial = next_serial();
        self.offer(Fresh { id: self.layer.ids.id(serial), job }, serial)
    }

    /// Like [`send`](Self::send), under an id of your own. Two jobs with one id both run.
    ///
    /// # Errors
    ///
    /// As `send`.
    pub fn send_as(&self, id: JobId, job: J) -> Result<Sent, Unstored<J>> {
        self.send_nowait_as(id, job)?.wait()
    }

    /// Like [`send_nowait`](Self::send_nowait), under an id of your own.
    ///
    /// # Errors
    ///
    /// As `send_nowait`.
    pub fn send_nowait_as(&self, id: JobId, job: J) -> Result<Receipt<J>, Unstored<J>> {
        self.offer(Fresh { id, job }, next_serial())
    }

    #[inline]
    fn offer(&self, fresh: Fresh<J>, serial: u64) -> Result<Receipt<J>, Unstored<J>> {
        let id = fresh.id;
        match self.try_pool(fresh, serial) {
            None => Ok(Receipt::in_pool(id)),
            Some(job) => self.overflow(id, job),
        }
    }

    /// Returns the job if the pool has no room for it.
    #[inline]
    fn try_pool(&self, fresh: Fresh<J>, serial: u64) -> Option<J> {
        let (layer, id) = (&*self.layer, fresh.id);
        let place = layer.may_skip_store().then(|| self.pool.reserve_briefly());
        let Some(Some(place)) = place else { return Some(fresh.job) };
        if let Err(refused) = layer.backlog.add_fresh(fresh) {
            return Some(refused.job);
        }
        let lease = &self.leases[(serial / JOBS_PER_LEASE) as usize % LEASES];
        if Turn::issue(lease, place) { None } else { layer.evict(Some(id)) }
    }

    #[inline(never)]
    fn overflow(&self, id: JobId, job: J) -> Result<Receipt<J>, Unstored<J>> {
        let (layer, ticket) = (self.layer.clone(), Arc::new(Ticket::new()));
        let offered = match codec::encode(&job, layer.settings.max_job_bytes) {
            Ok(body) => layer.outbox.offer(Record::new(id, body), job, ticket.clone()),
            Err(cause) => Err(Unstored::new(id, job, cause)),
        };
        let serial = offered.inspect_err(|_| layer.tallies.refused.add_one())?;
        layer.writer_bell.ring();
        Ok(Receipt::in_outbox(id, Spilled { layer, serial, ticket }))
    }

    /// Takes the jobs that went to the pool, later needed the store, and can never go there: those
    /// that do not fit JSON or 16 MiB, and those that failed after the shutdown.
    /// [`shutdown`](super::Overflow::shutdown) returns any that are left.
    pub fn take_stranded(&self) -> Vec<Unstored<J>> {
        self.layer.outbox.take_stranded()
    }

    /// Reads the layer's figures.
    pub fn stats(&self) -> OverflowStats {
        let Layer { backlog, outbox, tallies, .. } = &*self.layer;
        let (buffered, stranded) = outbox.counts();
        OverflowStats {
            running: backlog.running(),
            buffered,
            stranded,
            succeeded: backlog.ended(Ending::Succeeded),
            failed: backlog.ended(Ending::Failed),
            stored: tallies.stored.get(),
            retried: tallies.retried.get(),
            dead_lettered: tallies.dead_lettered.get(),
            delivered: tallies.delivered.get(),
            refused: tallies.refused.get(),
            store_error: self.layer.store_error(),
        }
    }
}

impl<J> Clone for OverflowHandle<J> {
    fn clone(&self) -> Self {
        Self { layer: self.layer.clone(), pool: self.pool.clone(), leases: self.leases.clone() }
    }
}

impl<J: Storable> fmt::Debug for OverflowHandle<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OverflowHandle")
            .field("pool", &self.pool.name())
            .field("stats", &self.stats())
            .finish()
    }
}

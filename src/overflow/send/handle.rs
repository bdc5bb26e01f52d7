//! `OverflowHandle`, which sends jobs and reads the layer's statistics.

use std::fmt;
use std::sync::Arc;

use super::receipt::{BufferedWrite, Receipt, Sent};
use crate::overflow::codec::{self, Storable};
use crate::overflow::run::{JobRunner, LayerRef};
use crate::overflow::state::{Fresh, Layer, Oneshot, RunOutcome};
use crate::overflow::store::{JobId, Record, StoreError, next_serial};
use crate::overflow::unstored::Unstored;
use crate::pool::PoolHandle;

/// Each runner holds a reference to the layer, and their count is split into this many shards. A
/// sender uses one shard for `JOBS_PER_SHARD` jobs in a row, so workers decrement one count while
/// the sender increments another. A single count's cache line would move between them twice for
/// each job.
const REF_SHARDS: usize = 64;
const JOBS_PER_SHARD: u64 = 16;

/// Sends jobs to a layer. It can be cloned and shared between threads. It does not keep the layer
/// open: once the [`Overflow`](crate::overflow::Overflow) is gone, every send returns its job in an
/// error.
pub struct OverflowHandle<J> {
    pub(in crate::overflow) layer: Arc<Layer<J>>,
    pub(in crate::overflow) pool: PoolHandle,
    layer_refs: Arc<[LayerRef<J>; REF_SHARDS]>,
}

/// A layer's statistics. They count only this process's work, since the layer started.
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
    /// The store's last error. It is `None` if the store has worked since, or if a write found it
    /// unavailable and no write is pending any more.
    pub store_error: Option<StoreError>,
}

impl<J: Storable> OverflowHandle<J> {
    pub(in crate::overflow) fn new(layer: Arc<Layer<J>>, pool: PoolHandle) -> Self {
        let layer_refs = Arc::new(std::array::from_fn(|_| Arc::new(layer.clone().into())));
        Self { layer, pool, layer_refs }
    }

    #[cfg(feature = "metrics")]
    pub(in crate::overflow) fn has_clones(&self) -> bool {
        Arc::strong_count(&self.layer_refs) > 1
    }

    /// Puts `job` in the pool if that has room, and otherwise waits until it is durably stored, for
    /// the [`send_timeout`](crate::overflow::OverflowBuilder::send_timeout) at most. The pool's own
    /// policy and expiry do not apply.
    ///
    /// # Errors
    ///
    /// Returns the job, with the [cause](crate::overflow::Cause).
    #[inline]
    pub fn send(&self, job: J) -> Result<Sent, Unstored<J>> {
        self.send_nowait(job)?.wait()
    }

    /// Like [`send`](Self::send), but it never waits for the store. Many receipts in flight share
    /// one write, so this is far faster in a burst.
    ///
    /// # Errors
    ///
    /// Returns the job if it cannot enter the buffer. The receipt reports any later failure.
    #[inline]
    pub fn send_nowait(&self, job: J) -> Result<Receipt<J>, Unstored<J>> {
        let serial = next_serial();
        self.route(Fresh { id: self.layer.ids.id(serial), job }, serial)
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
        self.route(Fresh { id, job }, next_serial())
    }

    /// Puts a job in the pool, or else in the outbox.
    #[inline]
    fn route(&self, fresh: Fresh<J>, serial: u64) -> Result<Receipt<J>, Unstored<J>> {
        let id = fresh.id;
        match self.try_pool(fresh, serial) {
            None => Ok(Receipt::in_pool(id)),
            Some(job) => self.overflow(id, job),
        }
    }

    /// Tries to put a job in the pool. Returns the job if it must go to the store instead.
    #[inline]
    fn try_pool(&self, fresh: Fresh<J>, serial: u64) -> Option<J> {
        let (layer, id) = (&*self.layer, fresh.id);
        let reservation = layer.may_skip_store().then(|| self.pool.layer_api().reserve_briefly());
        let Some(Ok(reservation)) = reservation else { return Some(fresh.job) };
        if let Err(refused) = layer.backlog.add_fresh(fresh) {
            return Some(refused.job);
        }
        let layer_ref = &self.layer_refs[(serial / JOBS_PER_SHARD) as usize % REF_SHARDS];
        if JobRunner::submit(layer_ref, reservation) { None } else { layer.evict(Some(id)) }
    }

    /// Encodes a job, and adds it to the outbox for the writer thread.
    #[inline(never)]
    fn overflow(&self, id: JobId, job: J) -> Result<Receipt<J>, Unstored<J>> {
        let (layer, reply) = (self.layer.clone(), Arc::new(Oneshot::new()));
        let pushed = match codec::encode(&job, layer.settings.max_job_bytes) {
            Ok(body) => layer.outbox.try_push(Record::new(id, body), job, reply.clone()),
            Err(cause) => Err(Unstored::new(id, job, cause)),
        };
        let serial = pushed.inspect_err(|_| layer.counters.refused.add_one())?;
        layer.writer_wakeup.notify();
        Ok(Receipt::in_outbox(id, BufferedWrite { layer, serial, reply }))
    }

    /// Takes the stranded jobs. Those are jobs that went to the pool, later had to be stored, and
    /// never can be: they cannot be encoded as JSON of at most 16 MiB, or they failed after the
    /// shutdown. [`shutdown`](crate::overflow::Overflow::shutdown) returns any that are left.
    pub fn take_stranded(&self) -> Vec<Unstored<J>> {
        self.layer.outbox.take_stranded()
    }

    /// Reads the layer's statistics.
    pub fn stats(&self) -> OverflowStats {
        let Layer { backlog, outbox, counters, .. } = &*self.layer;
        let (buffered, stranded) = outbox.counts();
        OverflowStats {
            running: backlog.running(),
            buffered,
            stranded,
            succeeded: backlog.ended(RunOutcome::Succeeded),
            failed: backlog.ended(RunOutcome::Failed),
            stored: counters.stored.get(),
            retried: counters.retried.get(),
            dead_lettered: counters.dead_lettered.get(),
            delivered: counters.delivered.get(),
            refused: counters.refused.get(),
            store_error: self.layer.store_error(),
        }
    }
}

impl<J> Clone for OverflowHandle<J> {
    fn clone(&self) -> Self {
        Self {
            layer: self.layer.clone(),
            pool: self.pool.clone(),
            layer_refs: self.layer_refs.clone(),
        }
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

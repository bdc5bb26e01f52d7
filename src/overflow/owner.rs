//! `Overflow`, the owner of a layer: it starts the writer and reader threads, and shuts them down.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, io};

use super::codec::{self, Storable};
use super::run::StoreReader;
use super::send::{OverflowHandle, StoreWriter};
use super::state::Layer;
use super::unstored::{Cause, Unstored};
use crate::pool::PoolHandle;
use crate::sync::{AtomicU32, thread};
use crate::unwind::swallow;
use crate::wait::Stopwatch;

/// The time limit of the shutdown that runs when an `Overflow` is dropped.
const DROP_LIMIT: Duration = Duration::from_secs(30);
/// A shutdown keeps the end of its time limit for settling deliveries and closing the store: a
/// fifth of the limit, and at most this long.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// Runs jobs of type `J` on a pool, and sends them to a store when the pool is full. It derefs to
/// an [`OverflowHandle`], which has the methods for sending.
///
/// Dropping it runs a [`shutdown`](Self::shutdown) of up to 30 seconds. A drop cannot return the
/// jobs that it could not store, so it names them on standard error.
pub struct Overflow<J: Storable> {
    handle: OverflowHandle<J>,
    threads: Vec<thread::JoinHandle<()>>,
    threads_ended: Arc<AtomicU32>,
}

/// What a [`shutdown`](Overflow::shutdown) left unfinished.
#[must_use = "these jobs are lost unless they are kept some other way"]
#[non_exhaustive]
pub struct Unfinished<J> {
    /// The jobs that are not known to be stored. A job whose sender is still waiting is listed here
    /// and is also returned to that sender.
    pub unstored: Vec<Unstored<J>>,
    /// How many jobs are still running. Those that came from the store will run again.
    pub running: usize,
    /// Whether the store is still busy. It closes when it can, and a file is in use until then.
    pub store_is_open: bool,
}

impl<J: Storable> Overflow<J> {
    pub(super) fn start(layer: Layer<J>, pool: PoolHandle) -> io::Result<Self> {
        let handle = OverflowHandle::new(Arc::new(layer), pool);
        let mut owner =
            Self { handle, threads: Vec::new(), threads_ended: AtomicU32::new(0).into() };
        owner.spawn("writer", |layer, _| StoreWriter::run(layer))?;
        owner.spawn("reader", |layer, pool| {
            StoreReader::run(layer, pool);
            swallow(|| layer.store.close());
        })?;
        #[cfg(feature = "metrics")]
        owner.watch()?;
        Ok(owner)
    }

    fn spawn(&mut self, role: &str, work: fn(&Arc<Layer<J>>, &PoolHandle)) -> io::Result<()> {
        let (layer, pool) = (self.layer.clone(), self.pool.clone());
        let ended = self.threads_ended.clone();
        let thread = self.pool.layer_api().spawn_thread(role, move || {
            work(&layer, &pool);
            ended.fetch_add(1, Relaxed);
            layer.progress.fence_and_wake_all();
        })?;
        self.threads.push(thread);
        Ok(())
    }

    /// A handle to give to other threads. It does not keep the layer open.
    pub fn handle(&self) -> OverflowHandle<J> {
        self.handle.clone()
    }

    /// Ends the layer within `limit`, and leaves the pool running.
    ///
    /// It starts no more jobs. Stored ones go back to the store without an attempt counted, and
    /// those that were only queued in the pool are stored, for the next start to pick up. Then it
    /// waits for the running jobs and the writes, and closes the store.
    pub fn shutdown(mut self, limit: Duration) -> Unfinished<J> {
        let unfinished = self.close(limit);
        Unfinished { unstored: self.take_stranded(), ..unfinished }
    }

    /// Shuts the layer down. Jobs that could not be stored are left in the outbox as stranded, for
    /// the caller to take.
    fn close(&mut self, limit: Duration) -> Unfinished<J> {
        let (layer, watch) = (&*self.handle.layer, Stopwatch::start());
        let give_up_at = watch.deadline(limit - CLOSING_TIME.min(limit / 5));

        let queued = layer.backlog.close();
        layer.outbox.refuse_senders();
        layer.reader_wakeup.notify();
        for fresh in queued {
            if give_up_at.has_passed() {
                layer.outbox.strand(Unstored::new(fresh.id, fresh.job, Cause::ShutDown));
            } else {
                layer.spill(fresh);
            }
        }
        // The order of the two checks matters: a job that fails puts its write in the outbox before
        // it stops counting as running.
        let is_idle = || layer.backlog.running() == 0 && !layer.outbox.has_writes();
        // After a successful wait, do not read `running` again. Runners that are still queued in
        // the pool find no job, but each counts as running for a moment.
        let running = if layer.progress.block_until(give_up_at, is_idle) {
            0
        } else {
            layer.backlog.running()
        };

        layer.outbox.close(|record| codec::decode(&record.body).ok());
        layer.writer_wakeup.notify();
        layer.reader_wakeup.notify();
        let threads = std::mem::take(&mut self.threads);
        let have_ended = || self.threads_ended.load(Relaxed) as usize == threads.len();
        let store_is_open = !layer.progress.block_until(watch.deadline(limit), have_ended);
        if !store_is_open {
            threads.into_iter().for_each(|thread| _ = thread.join());
        }
        Unfinished { unstored: Vec::new(), running, store_is_open }
    }
}

impl<J: Storable> Deref for Overflow<J> {
    type Target = OverflowHandle<J>;

    fn deref(&self) -> &OverflowHandle<J> {
        &self.handle
    }
}

impl<J: Storable> Drop for Overflow<J> {
    fn drop(&mut self) {
        if !self.threads.is_empty() {
            _ = self.close(DROP_LIMIT);
            self.layer.outbox.drop_stranded();
        }
    }
}

impl<J: Storable> fmt::Debug for Overflow<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Overflow").field(&self.handle).finish()
    }
}

impl<J> fmt::Debug for Unfinished<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unfinished")
            .field("unstored", &self.unstored)
            .field("running", &self.running)
            .field("store_is_open", &self.store_is_open)
            .finish()
    }
}

//! The value that runs the layer's threads, and ends them.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, io};

use super::codec::{self, Storable};
use super::handle::OverflowHandle;
use super::layer::Layer;
use super::reader::Reader;
use super::unstored::{Cause, Unstored};
use super::writer::Writer;
use crate::pool::PoolHandle;
use crate::sync::{AtomicU32, thread};
use crate::unwind::swallow;
use crate::wait::Stopwatch;

/// The limit of the shutdown that a drop does.
const DROP_LIMIT: Duration = Duration::from_secs(30);
/// The most of a limit that is kept for settling with the store and closing it.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// Jobs of type `J`, on a pool that overflows to a store. Its methods are those of the
/// [`OverflowHandle`] that it derefs to.
///
/// Dropping it is a [`shutdown`](Self::shutdown) of up to 30 seconds, which can only name on
/// standard error the jobs that it could not store.
pub struct Overflow<J: Storable> {
    handle: OverflowHandle<J>,
    threads: Vec<thread::JoinHandle<()>>,
    threads_ended: Arc<AtomicU32>,
}

/// What a [`shutdown`](Overflow::shutdown) could not see to.
#[must_use = "these jobs are lost unless they are kept some other way"]
#[non_exhaustive]
pub struct Unfinished<J> {
    /// The jobs that are not known to be stored. One whose sender is still waiting goes back to
    /// that sender as well.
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
        owner.spawn("writer", |layer, _| Writer::run(layer))?;
        owner.spawn("reader", |layer, pool| {
            Reader::run(layer, pool);
            swallow(|| layer.store.close());
        })?;
        #[cfg(feature = "metrics")]
        owner.watch()?;
        Ok(owner)
    }

    fn spawn(&mut self, role: &str, work: fn(&Arc<Layer<J>>, &PoolHandle)) -> io::Result<()> {
        let (layer, pool) = (self.layer.clone(), self.pool.clone());
        let ended = self.threads_ended.clone();
        let thread =
            thread::Builder::new().name(format!("{}-{role}", pool.name())).spawn(move || {
                pool.cpus().adopt();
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

    /// Leaves the jobs that it could not store among the stranded ones.
    fn close(&mut self, limit: Duration) -> Unfinished<J> {
        let (layer, watch) = (&*self.handle.layer, Stopwatch::start());
        let give_up_at = watch.deadline(limit - CLOSING_TIME.min(limit / 5));

        let queued = layer.backlog.close();
        layer.outbox.refuse_senders();
        layer.reader_bell.ring();
        for fresh in queued {
            if give_up_at.has_passed() {
                layer.outbox.strand(Unstored::new(fresh.id, fresh.job, Cause::ShutDown));
            } else {
                layer.spill(fresh);
            }
        }
        // In this order: a job that fails has its write in the outbox before its turn ends.
        let is_quiet = || layer.backlog.running() == 0 && layer.outbox.counts().0 == 0;
        // Afterwards the turns that are left in the pool still count for a moment, and run nothing.
        let running = if layer.progress.block_until(give_up_at, is_quiet) {
            0
        } else {
            layer.backlog.running()
        };

        layer.outbox.close(|record| codec::decode(&record.body).ok());
        layer.writer_bell.ring();
        layer.reader_bell.ring();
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

//! The writer thread, which writes the outbox to the store a batch at a time.
//!
//! It never waits for a batch to fill: the next batch forms while the previous one is being
//! written.

use std::iter;
use std::time::Duration;

use crate::overflow::backoff::StoreBackoff;
use crate::overflow::codec::Storable;
use crate::overflow::state::{BackgroundThread, Layer, OutboxStage};
use crate::overflow::store::{Record, Shelf, StoreError, StoreErrorKind};
use crate::wait::Deadline;

const LARGEST_BATCH: usize = 1024;
/// How long new writes wait after a whole batch has failed and gone back to its senders. Without
/// this wait, a store that has failed might log in or open its file again for every send.
const COOL_DOWN: Duration = Duration::from_millis(50);

pub(crate) struct StoreWriter<'layer, J> {
    layer: &'layer Layer<J>,
    /// Writes from this serial number on have not been tried. Earlier ones that are still in the
    /// outbox have failed, and wait for a retry.
    untried: u64,
    /// The serial number at which the next retry starts. Failed writes are retried round-robin, in
    /// batches that shrink while they fail, so that a write which the store will never accept holds
    /// up no other.
    next_retry: u64,
    /// The most writes in the next batch of retries.
    retry_size: usize,
    backoff: StoreBackoff,
    /// Whether the last error was transient. Untried writes then wait for the back-off too.
    store_is_unavailable: bool,
    /// When the current `COOL_DOWN` ends.
    cool_down_end: Option<Deadline>,
}

impl<'layer, J: Storable> StoreWriter<'layer, J> {
    /// The thread's main loop. It returns when the outbox is closed.
    pub(crate) fn run(layer: &'layer Layer<J>) {
        let mut writer = Self {
            layer,
            untried: 0,
            next_retry: 0,
            retry_size: LARGEST_BATCH,
            backoff: StoreBackoff::default(),
            store_is_unavailable: false,
            cool_down_end: None,
        };
        while layer.outbox.stage() < OutboxStage::Closed {
            let backoff_end = writer.backoff.end();
            let retried = backoff_end.is_none() && writer.retry();
            writer.cool_down_end.take_if(|end| end.has_passed());
            let must_wait = writer.cool_down_end.is_some()
                || writer.store_is_unavailable && writer.backoff.end().is_some();
            let wrote = !must_wait && writer.write_untried();
            if !retried && !wrote {
                let next_try = backoff_end.into_iter().chain(writer.cool_down_end).min();
                layer.writer_wakeup.wait(next_try.unwrap_or(Deadline::Never));
            }
        }
    }

    /// Writes one batch of untried writes. Returns false if there were none.
    fn write_untried(&mut self) -> bool {
        let (serials, records) = self.layer.outbox.batch(self.untried..u64::MAX, LARGEST_BATCH);
        let Some(last) = serials.last() else { return false };
        self.untried = last + 1;
        if !self.write(serials, &records) && self.backoff.end().is_none() {
            self.backoff.record_failure();
        }
        true
    }

    /// Retries one batch of failed writes. Returns false if there were none.
    fn retry(&mut self) -> bool {
        let batch_from = |first| self.layer.outbox.batch(first..self.untried, self.retry_size);
        let batches = [self.next_retry, 0].into_iter().map(batch_from);
        let Some((serials, records)) = { batches }.find(|(serials, _)| !serials.is_empty()) else {
            return false;
        };
        self.next_retry = serials[serials.len() - 1] + 1;
        if self.write(serials, &records) {
            self.retry_size = LARGEST_BATCH.min(2 * self.retry_size);
            self.backoff = StoreBackoff::default();
        } else {
            if !self.store_is_unavailable {
                self.retry_size = records.len().div_ceil(2);
            }
            self.backoff.record_failure();
        }
        true
    }

    /// Writes a batch, and passes the results to the outbox. Returns false if any of the writes
    /// must be tried again.
    fn write(&mut self, serials: Vec<u64>, records: &[Record]) -> bool {
        let layer = self.layer;
        let (results, missing) = match layer.call_store(|store| Ok(store.put(records))) {
            Ok(results) => {
                (results, StoreError::new(StoreErrorKind::Io, "the store gave no answer"))
            }
            Err(panic) => (Vec::new(), panic),
        };
        let results: Vec<_> =
            results.into_iter().chain(iter::repeat(Err(missing))).take(records.len()).collect();

        for (record, _) in records.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
            let counter = match record.shelf {
                Shelf::Ready => &layer.counters.stored,
                Shelf::Later(_) => &layer.counters.retried,
                Shelf::Dead => &layer.counters.dead_lettered,
            };
            counter.add_one();
        }
        let error = results.iter().find_map(|result| result.clone().err());
        self.store_is_unavailable = error.as_ref().is_some_and(StoreError::is_transient);
        // A successful batch clears the error only if no other write is waiting for a retry.
        if error.is_some() || !layer.outbox.has_others_before(self.untried, &serials) {
            layer.set_store_error(BackgroundThread::Writer, error);
        }

        let all_failed = results.iter().all(Result::is_err);
        let needs_retry = layer.outbox.complete_batch(serials.into_iter().zip(results));
        self.cool_down_end = (all_failed && !needs_retry).then(|| Deadline::after(COOL_DOWN));
        layer.reader_wakeup.notify();
        layer.progress.fence_and_wake_all();
        !needs_retry
    }
}

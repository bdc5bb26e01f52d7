//! The runner: the task that the pool holds for each job in the backlog, and what it does on a
//! worker.

use std::error::Error;
use std::iter::successors;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::observe::{Event, Observer};
use crate::overflow::codec::{self, Storable};
use crate::overflow::state::{Attempt, Fresh, Layer, NextJob, RunOutcome, Source};
use crate::overflow::store::{Delivery, JobId, Record, Shelf};
use crate::pool::Reservation;
use crate::task::Job;
use crate::unwind::{catch, into_words, message_of, swallow};

/// The reason for a failure is cut to this many bytes, so that it fits in an AMQP header frame.
const LONGEST_REASON: usize = 4096;

/// A reference to the layer that has its own reference count, on its own cache line. Cloning it
/// does not touch the count of the layer, which all threads share.
pub(crate) type LayerRef<J> = Arc<CachePadded<Arc<Layer<J>>>>;

/// Runs the next job of the backlog. If the pool drops it without running it, that job goes to the
/// store instead. The field is `None` once the runner has run or been refused.
pub(crate) struct JobRunner<J: Storable>(Option<LayerRef<J>>);

impl<J: Storable> JobRunner<J> {
    /// Submits a runner for a job that is already in the backlog. Returns false if the pool refuses
    /// it despite the reservation, and the caller must then `evict` a job.
    #[inline]
    pub(crate) fn submit(layer_ref: &LayerRef<J>, reservation: Reservation<'_>) -> bool {
        let context = layer_ref.observer.as_ref().map(Observer::context_without_span);
        let answer = reservation.execute(Self(Some(layer_ref.clone())), context);
        answer.map_err(|refused| refused.into_inner().0.take()).is_ok()
    }
}

impl<J: Storable> Job for JobRunner<J> {
    type Output = ();

    fn run(mut self) {
        if let Some(layer) = self.0.take() {
            layer.run_next();
        }
    }
}

impl<J: Storable> Drop for JobRunner<J> {
    #[inline]
    fn drop(&mut self) {
        if let Some(layer) = self.0.take() {
            layer.evict(None);
        }
    }
}

impl<J: Storable> Layer<J> {
    fn run_next(&self) {
        let outcome = match self.backlog.begin_run() {
            Some(NextJob::Fresh(fresh)) => self.run_fresh(fresh),
            Some(NextJob::Stored(delivery)) => self.run_stored(delivery),
            None => RunOutcome::Unused,
        };
        self.end_run(outcome);
    }

    /// Removes the next job from the backlog, because a runner will not run. The job goes to the
    /// store, unless it is the fresh job with the id `own`, which is returned to the caller.
    #[cold]
    pub(crate) fn evict(&self, own: Option<JobId>) -> Option<J> {
        let mut returned = None;
        match self.backlog.begin_run() {
            Some(NextJob::Fresh(fresh)) if Some(fresh.id) == own => returned = Some(fresh.job),
            Some(NextJob::Fresh(fresh)) => self.spill(fresh),
            Some(NextJob::Stored(delivery)) => self.settle_as_unstarted(delivery.tag),
            None => {}
        }
        self.end_run(RunOutcome::Unused);
        returned
    }

    /// Ends a run, and wakes a shutdown that may be waiting for it.
    #[inline]
    fn end_run(&self, outcome: RunOutcome) {
        self.backlog.end_run(outcome);
        if self.progress.has_sleepers() {
            self.progress.wake_all();
        }
    }

    #[inline]
    fn run_fresh(&self, fresh: Fresh<J>) -> RunOutcome {
        match self.attempt(&fresh.job, fresh.id, 0) {
            Ok(()) => {
                swallow(|| drop(fresh));
                RunOutcome::Succeeded
            }
            Err(reason) => {
                self.spill_as(fresh, |record, job| {
                    (self.after_failure(record, reason), Source::Memory(job))
                });
                RunOutcome::Failed
            }
        }
    }

    fn run_stored(&self, Delivery { tag, record, .. }: Delivery) -> RunOutcome {
        // A message that does not decode is retried too, since a newer version of the program may
        // get it next.
        let job = codec::decode(&record.body).map_err(|why| format!("does not decode: {why}"));
        let outcome = job.and_then(|job| {
            let outcome = self.attempt(&job, record.id, record.failures);
            swallow(|| drop(job));
            outcome
        });
        match outcome {
            Ok(()) => {
                self.settle_as_done(tag);
                RunOutcome::Succeeded
            }
            Err(reason) => {
                self.queue_write(self.after_failure(record, reason), Source::Delivery(tag));
                RunOutcome::Failed
            }
        }
    }

    /// Calls the handler once. An error or a panic becomes the reason for the failure.
    #[inline]
    fn attempt(&self, job: &J, id: JobId, failures: u32) -> Result<(), String> {
        let attempt = Attempt { id, number: failures.saturating_add(1) };
        let handle = || (self.handler)(job, attempt).map_err(|error| with_sources(&*error));
        catch(handle).map_err(|payload| {
            let event = Event::Panicked(message_of(&payload));
            self.observer.as_ref().inspect(|observer| observer.emit(event));
            into_words(payload)
        })?
    }

    /// Turns the record of a failed job into a retry, or into a dead letter if that was its last
    /// attempt.
    fn after_failure(&self, record: Record, mut reason: String) -> Record {
        reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
        let failures = record.failures.saturating_add(1);
        let shelf = match failures < self.settings.attempts {
            true => Shelf::Later(self.settings.backoff.after(failures)),
            false => Shelf::Dead,
        };
        Record { failures, reason, shelf, ..record }
    }
}

/// The error's message, followed by those of its sources.
#[cold]
fn with_sources(error: &(dyn Error + 'static)) -> String {
    let chain = successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

//! The task that the pool holds for a job, and what it does on a worker.

use std::error::Error;
use std::iter::successors;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::backlog::{Ending, Fresh, Next};
use super::codec::{self, Storable};
use super::id::JobId;
use super::layer::{Attempt, Layer};
use super::outbox::Source;
use super::store::{Delivery, Record, Shelf};
use crate::observe::Event;
use crate::pool::Reservation;
use crate::task::Job;
use crate::unwind::{catch, into_words, message_of, swallow};

/// A reason must fit in an AMQP header frame.
const LONGEST_REASON: usize = 4096;

/// A reference to the layer, with a count of its own.
pub(super) type Lease<J> = Arc<CachePadded<Arc<Layer<J>>>>;

/// Runs the next job of the backlog. If the pool drops it, that job goes to the store.
pub(super) struct Turn<J: Storable>(Option<Lease<J>>);

impl<J: Storable> Turn<J> {
    /// Gives the pool a turn for a job that is in the backlog. If the pool will not have it after
    /// all, the caller must `evict` a job.
    #[inline]
    pub(super) fn issue(lease: &Lease<J>, place: Reservation<'_>) -> bool {
        place.execute(Self(Some(lease.clone()))).map_err(|mut refused| refused.0.take()).is_ok()
    }
}

impl<J: Storable> Job for Turn<J> {
    type Output = ();

    fn run(mut self) {
        if let Some(layer) = self.0.take() {
            layer.run_next();
        }
    }
}

impl<J: Storable> Drop for Turn<J> {
    #[inline]
    fn drop(&mut self) {
        if let Some(layer) = self.0.take() {
            layer.evict(None);
        }
    }
}

impl<J: Storable> Layer<J> {
    fn run_next(&self) {
        let ending = match self.backlog.begin_turn() {
            Some(Next::Fresh(fresh)) => self.run_fresh(fresh),
            Some(Next::Stored(delivery)) => self.run_stored(delivery),
            None => Ending::Unused,
        };
        self.end_turn(ending);
    }

    /// Sends the next job to the store, or returns it if it is the caller's `own`.
    #[cold]
    pub(super) fn evict(&self, own: Option<JobId>) -> Option<J> {
        let mut returned = None;
        match self.backlog.begin_turn() {
            Some(Next::Fresh(fresh)) if Some(fresh.id) == own => returned = Some(fresh.job),
            Some(Next::Fresh(fresh)) => self.spill(fresh),
            Some(Next::Stored(delivery)) => self.settle(|tags| tags.unstarted.push(delivery.tag)),
            None => {}
        }
        self.end_turn(Ending::Unused);
        returned
    }

    #[inline]
    fn end_turn(&self, ending: Ending) {
        self.backlog.end_turn(ending);
        if self.progress.has_sleepers() {
            self.progress.wake_all();
        }
    }

    #[inline]
    fn run_fresh(&self, fresh: Fresh<J>) -> Ending {
        match self.attempt(&fresh.job, fresh.id, 0) {
            Ok(()) => {
                swallow(|| drop(fresh));
                Ending::Succeeded
            }
            Err(reason) => {
                self.spill_as(fresh, |record, job| {
                    (self.after_failure(record, reason), Source::Memory(job))
                });
                Ending::Failed
            }
        }
    }

    fn run_stored(&self, Delivery { tag, record, .. }: Delivery) -> Ending {
        // A message that does not decode is retried too, since a newer process may get it next.
        let job = codec::decode(&record.body).map_err(|why| format!("does not decode: {why}"));
        let outcome = job.and_then(|job| {
            let outcome = self.attempt(&job, record.id, record.failures);
            swallow(|| drop(job));
            outcome
        });
        match outcome {
            Ok(()) => {
                self.settle(|tags| tags.done.push(tag));
                Ending::Succeeded
            }
            Err(reason) => {
                self.owe(self.after_failure(record, reason), Source::Delivery(tag));
                Ending::Failed
            }
        }
    }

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

#[cold]
fn with_sources(error: &(dyn Error + 'static)) -> String {
    let chain = successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

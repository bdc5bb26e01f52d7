//! What a task needs from the pool that it was given to.

use std::sync::Arc;

use super::{Claim, Panic, Promise, RawTask, Receipt, Spot, Verdict};
use crate::unwind::{Payload, catch};
use crate::wait::Spinner;

pub(crate) trait Host: Send + Sync {
    /// Unique in the process.
    fn id(&self) -> u64;

    fn name(&self) -> &Arc<str>;

    fn spinner(&self) -> Spinner;

    /// Cancels a task. It has no `spot` if the pool never accepted it.
    fn cancel(&self, receipt: &Receipt, spot: Option<Spot>) -> bool;

    /// Runs a task that is still queued, if the calling thread is one of the pool's workers.
    fn run_if_worker(&self, receipt: &Receipt, spot: Spot);

    fn count_discarded(&self);

    fn count_panicked(&self);

    /// Takes a panic that no handle will read.
    fn report(&self, panic: Panic);

    fn caught(&self, payload: Payload) -> Panic {
        Panic::new(self.name(), payload)
    }

    /// Runs a hook or a destructor, and reports its panic.
    fn guard(&self, user_code: impl FnOnce())
    where
        Self: Sized,
    {
        if let Err(payload) = catch(user_code) {
            self.report(self.caught(payload));
        }
    }

    /// Drops a job or an outcome that nobody wants, and reports any panic in it.
    fn dispose(&self, claim: &mut Claim<'_>) {
        if let Some(panic) = claim.clear().unwrap_or_else(|payload| Some(self.caught(payload))) {
            self.report(panic);
        }
    }

    /// Decides the outcome of a run, and drops it if it is unwanted. Returns whether the task
    /// completed: it neither panicked nor was cancelled.
    fn settle(&self, claim: &mut Claim<'_>, panic: Option<Panic>) -> bool {
        let panicked = panic.is_some();
        let verdict = claim.settle(panic);
        if panicked && verdict != Verdict::Cancelled {
            self.count_panicked();
        }
        if verdict != Verdict::Wanted {
            self.dispose(claim);
        }
        !panicked && verdict != Verdict::Cancelled
    }

    fn publish(&self, claim: Claim<'_>) {
        if let Some(mut unwanted) = claim.publish() {
            self.dispose(&mut unwanted);
        }
    }

    /// Ends a task that will never run.
    fn discard(&self, mut claim: Claim<'_>) {
        self.dispose(&mut claim);
        self.count_discarded();
        self.publish(claim);
    }

    /// Runs a task on a thread that is not acting as a worker: no hooks, and no place to give back.
    fn run_outside(&self, task: RawTask) {
        match task.downcast::<Promise>() {
            Ok(promise) => {
                let Ok(mut claim) = promise.claim() else { return };
                let panic = claim.run().err().map(|payload| self.caught(payload));
                self.settle(&mut claim, panic);
                self.publish(claim);
            }
            Err(mut plain) => {
                if let Err(payload) = catch(|| plain.run()) {
                    self.count_panicked();
                    self.report(self.caught(payload));
                }
            }
        }
    }
}

//! What a task needs from the pool that it was given to.

use smol_str::SmolStr;

use super::{Claim, Failure, Interest, Location, Panic, RawTask, Receiver, TaskError};
use crate::unwind::{Payload, catch};
use crate::wait::Spinner;

pub(crate) trait Host: Send + Sync {
    /// Unique in the process.
    fn id(&self) -> u64;

    fn name(&self) -> &SmolStr;

    fn spinner(&self) -> Spinner;

    /// Cancels a task. It has no `location` if the pool never accepted it.
    fn cancel(&self, receipt: &Receiver, location: Option<Location>) -> bool;

    /// Does what a joiner can for a task that has not started: expires it, or, if it `may_run` and
    /// is one of the pool's workers, runs it. `is_due` says whether the handle's moment has come.
    fn help(&self, receipt: &Receiver, location: Location, is_due: bool, may_run: bool);

    /// Counts a task that ended without a result.
    fn count(&self, failure: Failure);

    /// Takes a panic that no handle will read.
    fn report(&self, panic: Panic);

    fn caught(&self, payload: Payload) -> Panic;

    /// Runs a hook or a destructor, and reports its panic.
    fn guard(&self, user_code: impl FnOnce())
    where
        Self: Sized,
    {
        self.report_panic_in(catch(user_code));
    }

    #[inline]
    fn report_panic_in(&self, ended: Result<(), Payload>) {
        if let Err(payload) = ended {
            self.report(self.caught(payload));
        }
    }

    /// Drops a job or an outcome that nobody wants, and reports any panic in it.
    fn dispose(&self, claim: &mut Claim<'_>) {
        if let Some(panic) = claim.clear().unwrap_or_else(|payload| Some(self.caught(payload))) {
            self.report(panic);
        }
    }

    /// Decides the outcome, and drops it if it is unwanted. Returns whether the task completed: it
    /// has no error, and was not cancelled.
    fn settle(&self, claim: &mut Claim<'_>, error: Option<TaskError>) -> bool {
        let failure = error.as_ref().map(TaskError::kind);
        let verdict = claim.settle(error);
        if let Some(failure) = failure.filter(|_| verdict != Interest::Cancelled) {
            self.count(failure);
        }
        if verdict != Interest::Wanted {
            self.dispose(claim);
        }
        failure.is_none() && verdict != Interest::Cancelled
    }

    fn publish(&self, claim: Claim<'_>) {
        if let Some(mut unwanted) = claim.publish() {
            self.dispose(&mut unwanted);
        }
    }

    /// Ends a claimed task that will never run.
    fn abandon_claim(&self, mut claim: Claim<'_>, reason: TaskError) {
        self.dispose(&mut claim);
        self.settle(&mut claim, Some(reason));
        self.publish(claim);
    }

    /// Ends a task that will never run, and that holds no place.
    fn abandon(&self, task: &mut RawTask, reason: TaskError) {
        match task.promise() {
            Some(promise) => {
                promise.claim_to_drop().map_or((), |claim| self.abandon_claim(claim, reason))
            }
            None => {
                self.drop_plain(task);
                self.count(reason.kind());
            }
        }
    }

    fn drop_plain(&self, task: &mut RawTask) {
        self.report_panic_in(catch(|| task.clear()));
    }

    /// Runs a task on a thread that is not acting as a worker: no hooks, and no place to give back.
    fn run_outside(&self, task: &mut RawTask) {
        if let Some(promise) = task.promise() {
            let Ok(mut claim) = promise.claim() else { return };
            let panic = claim.run().err().map(|payload| self.caught(payload));
            self.settle(&mut claim, panic.map(TaskError::Panicked));
            self.publish(claim);
        } else if let Err(payload) = catch(|| task.run()) {
            self.count(Failure::Panicked);
            self.report(self.caught(payload));
        }
    }
}

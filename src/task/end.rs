//! How a task that is not cancelled ends: it runs, or it is abandoned. Neither ever unwinds.

use super::cell::Interest;
use super::{Claim, Counted, Ending, Panic, RawTask, Reporter, Runner, TaskError, Tombstone};
use crate::unwind::{Payload, catch};

/// Runs a task, unless its handle has claimed it, in which case it is only a tombstone.
///
/// To take the task by value would cost a copy, and a stall after it.
#[inline(always)]
pub(crate) fn run(task: &mut RawTask, runner: &impl Runner) -> Result<(), Tombstone> {
    if let Some(promise) = task.promise() {
        return promise.claim().map(|claim| run_claimed(claim, runner));
    }
    let job = || catch(|| task.run().map_or((), |empty| runner.recycle(empty)));
    match between_hooks(runner, job) {
        None => runner.task_ended(Ending::Completed),
        Some(panic) => {
            runner.reporter().count(Counted::Panicked);
            runner.reporter().report(panic);
            runner.task_ended(Ending::Failed);
        }
    }
    Ok(())
}

/// Runs a task that has a handle. The handle learns the outcome last, so that a thread which has
/// joined a task finds that task's permit free.
pub(super) fn run_claimed(mut claim: Claim<'_>, runner: &(impl Runner + ?Sized)) {
    let panic = between_hooks(runner, || claim.run());
    runner.task_ended(settle(&mut claim, panic.map(TaskError::Panicked), runner.reporter()));
    publish(claim, runner.reporter());
}

#[inline(always)]
fn between_hooks(
    runner: &(impl Runner + ?Sized),
    job: impl FnOnce() -> Result<(), Payload>,
) -> Option<Panic> {
    runner.before_task();
    let panic = job().err().map(|payload| runner.reporter().caught(payload));
    runner.after_task(panic.as_ref());
    panic
}

/// Drops a task that will never run, and gives `reason` to its handle. The task holds no permit.
pub(crate) fn abandon(task: &mut RawTask, reason: TaskError, reporter: &Reporter) {
    match task.promise() {
        Some(promise) => {
            if let Ok(claim) = promise.claim_to_drop() {
                abandon_claimed(claim, reason, reporter);
            }
        }
        None => {
            reporter.guard(|| task.clear());
            reporter.count(Counted::from(&reason));
        }
    }
}

pub(super) fn abandon_claimed(mut claim: Claim<'_>, reason: TaskError, reporter: &Reporter) {
    dispose(&mut claim, reporter);
    settle(&mut claim, Some(reason), reporter);
    publish(claim, reporter);
}

/// Drops a job or an outcome that nobody wants, and reports any panic in it.
pub(super) fn dispose(claim: &mut Claim<'_>, reporter: &Reporter) {
    if let Some(panic) = claim.clear().unwrap_or_else(|payload| Some(reporter.caught(payload))) {
        reporter.report(panic);
    }
}

/// Decides the outcome and counts a failure. Drops the outcome if the handle does not want it.
fn settle(claim: &mut Claim<'_>, error: Option<TaskError>, reporter: &Reporter) -> Ending {
    let failure = error.as_ref().map(Counted::from);
    let interest = claim.settle(error);
    // A cancel has counted the task already.
    let is_cancelled = interest == Interest::Cancelled;
    if let Some(failure) = failure.filter(|_| !is_cancelled && !claim.is_internal()) {
        reporter.count(failure);
    }
    if interest != Interest::Wanted {
        dispose(claim, reporter);
    }
    if failure.is_some() || is_cancelled { Ending::Failed } else { Ending::CompletedWithHandle }
}

fn publish(claim: Claim<'_>, reporter: &Reporter) {
    if let Some(mut unwanted) = claim.publish() {
        dispose(&mut unwanted, reporter);
    }
}

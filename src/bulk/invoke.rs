//! Calls that submit a batch, and wait for all of it or for its first success.
//!
//! They block anyway, so they wait for room whatever the policy. No policy can then drop a task of
//! theirs as it comes, or run one on the caller past a time limit.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use super::Completions;
use crate::pool::{PoolHandle, RejectReason, SubmitError};
use crate::task::{Job, TaskError, TaskHandle, Wait};
use crate::wait::Moment;

/// How often `invoke_any` looks at the pool while it waits for its own tasks.
const ROOM_CHECK: Duration = Duration::from_millis(1);

/// Why [`invoke_any`](PoolHandle::invoke_any) has no result.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvokeError {
    /// There were no jobs.
    NoJobs,
    /// Every task failed. This is the last failure.
    AllFailed(TaskError),
    /// The time limit passed.
    TimedOut,
    /// The pool refused a job, since it was shut down or had no thread.
    Rejected(SubmitError),
}

impl fmt::Display for InvokeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoJobs => f.write_str("there were no jobs to run"),
            Self::AllFailed(last) => write!(f, "every task failed; the last: {last}"),
            Self::TimedOut => f.write_str("no task succeeded within the time limit"),
            Self::Rejected(refusal) => refusal.fmt(f),
        }
    }
}

impl Error for InvokeError {}

/// The time that a call has left. Without a limit, it never reads the clock.
#[derive(Clone, Copy)]
struct Budget(Moment);

impl Budget {
    fn is_endless(self) -> bool {
        self.0 == Moment::NEVER
    }

    fn left(self) -> Duration {
        if self.is_endless() { Duration::MAX } else { self.0.since(Moment::now()) }
    }
}

/// Clears up after a value on every way out of a call, a panic of the caller's iterator included.
struct Finally<T, F: Fn(&mut T)>(T, F);

impl<T, F: Fn(&mut T)> Drop for Finally<T, F> {
    fn drop(&mut self) {
        (self.1)(&mut self.0);
    }
}

/// Submits `job` as soon as there is room, if that is within `limit`. A pool that stays full has
/// not refused the job, which comes back as it is.
fn submit_within<J: Job>(
    pool: &PoolHandle,
    job: J,
    limit: Duration,
) -> Result<Result<TaskHandle<J::Output>, SubmitError>, J> {
    let pool = pool.layer_api();
    match pool.reserve_briefly().or_else(|_| pool.reserve(limit)) {
        Ok(reservation) => Ok(reservation.submit(job).map_err(SubmitError::from)),
        // A worker does not wait for room, so for a worker `Full` means the overcommit ceiling.
        Err(RejectReason::Full) if limit.is_zero() || !pool.needs_this_thread() => Err(job),
        Err(reason) => Ok(Err(pool.refusal(reason))),
    }
}

impl PoolHandle {
    /// Runs the jobs, and returns their outcomes in the same order. It waits for room as it goes,
    /// whatever the policy, so the batch may be larger than the pool.
    ///
    /// # Errors
    ///
    /// The pool refused a job, since it was shut down or had no thread. The others are cancelled.
    ///
    /// ```
    /// let pool = ctlpool::ThreadPool::fixed(2)?;
    /// assert_eq!(pool.invoke_all((1..=3).map(|n| move || n * n))?, [Ok(1), Ok(4), Ok(9)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "invokeAll")]
    pub fn invoke_all<J: Job>(
        &self,
        jobs: impl IntoIterator<Item = J>,
    ) -> Result<Vec<Result<J::Output, TaskError>>, SubmitError> {
        self.invoke_all_timeout(jobs, Duration::MAX)
    }

    /// Like [`invoke_all`](Self::invoke_all), with one time limit for submitting and waiting. Jobs
    /// that have not finished by then are [`Cancelled`](TaskError::Cancelled). Like
    /// [`TaskHandle::join_timeout`], it runs no job on the calling thread.
    ///
    /// # Errors
    ///
    /// As `invoke_all`.
    pub fn invoke_all_timeout<J: Job>(
        &self,
        jobs: impl IntoIterator<Item = J>,
        limit: Duration,
    ) -> Result<Vec<Result<J::Output, TaskError>>, SubmitError> {
        let budget = Budget(Moment::after(limit));
        let cancel_all =
            |tasks: &mut Vec<TaskHandle<_>>| tasks.iter().for_each(|task| _ = task.cancel());
        let (mut batch, mut never_submitted) = (Finally(Vec::new(), cancel_all), 0);
        for job in jobs {
            let left = Some(budget.left()).filter(|left| !left.is_zero());
            match left.map(|left| submit_within(self, job, left)) {
                Some(Ok(answer)) => batch.0.push(answer?),
                Some(Err(_)) | None => never_submitted += 1,
            }
        }
        // A task that ran on this thread could not be cancelled at the limit.
        let wait = if budget.is_endless() { Wait::Inline } else { Wait::WithStandIn };
        if let Some(last) = batch.0.last_mut().filter(|_| !self.layer_api().needs_this_thread()) {
            // To watch each task in turn would take its cache line from the worker that runs it.
            last.wait(budget.left(), Wait::Passive);
        }
        let fetched =
            batch.0.chunks_mut(16).inspect(|tasks| tasks.iter().for_each(TaskHandle::prefetch));
        let finished = fetched
            .flatten()
            .map(|task| task.wait(budget.left(), wait))
            .take_while(|&done| done)
            .count();
        batch.0[finished..].iter().for_each(|task| _ = task.cancel());
        let unsubmitted = (0..never_submitted).map(|_| Err(TaskError::Cancelled));
        Ok(batch.0.drain(..).map(TaskHandle::join).chain(unsubmitted).collect())
    }

    /// Runs the jobs until one ends without a panic, cancels the rest, and returns its result. Jobs
    /// are submitted as there is room, so later ones may never be. A worker that calls this runs a
    /// job itself only if none has started and every worker is busy.
    ///
    /// For the first `Ok` of jobs that return a `Result`, search their [`Completions`].
    ///
    /// # Errors
    ///
    /// No job succeeded.
    ///
    /// ```
    /// let pool = ctlpool::ThreadPool::fixed(2)?;
    /// let mirror = pool.invoke_any(["east", "west"].map(|name| move || name))?;
    /// assert!(mirror == "east" || mirror == "west");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "invokeAny")]
    pub fn invoke_any<J: Job>(
        &self,
        jobs: impl IntoIterator<Item = J>,
    ) -> Result<J::Output, InvokeError> {
        self.invoke_any_timeout(jobs, Duration::MAX)
    }

    /// Like [`invoke_any`](Self::invoke_any), with one time limit for submitting and waiting. Like
    /// [`TaskHandle::join_timeout`], it runs no job on the calling thread.
    ///
    /// # Errors
    ///
    /// No job succeeded in time.
    pub fn invoke_any_timeout<J: Job>(
        &self,
        jobs: impl IntoIterator<Item = J>,
        limit: Duration,
    ) -> Result<J::Output, InvokeError> {
        let budget = Budget(Moment::after(limit));
        let (mut jobs, mut batch) =
            (jobs.into_iter(), Finally(Completions::new(), |tasks| tasks.cancel_all()));
        // The caller sees one failure at most, so the panics among the others are reported.
        let report = |failure| {
            if let Some(TaskError::Panicked(panic)) = failure {
                self.layer_api().reporter().report(panic);
            }
        };
        let mut last_failure = Finally(None, |failure: &mut Option<_>| report(failure.take()));
        let (mut next_job, on_worker) = (jobs.next(), self.layer_api().needs_this_thread());
        let wait = if budget.is_endless() { Wait::Passive } else { Wait::WithStandIn };
        while next_job.is_some() || !batch.0.is_empty() {
            let left = budget.left();
            if left.is_zero() {
                return Err(InvokeError::TimedOut);
            }
            // Waiting for room must not keep us from the success of a task that we have submitted.
            let for_room = if batch.0.is_empty() { left } else { Duration::ZERO };
            let for_outcome = match next_job.take().map(|job| submit_within(self, job, for_room)) {
                Some(Ok(answer)) => {
                    batch.0.push(answer.map_err(InvokeError::Rejected)?);
                    next_job = jobs.next();
                    Duration::ZERO
                }
                Some(Err(job)) => {
                    next_job = Some(job);
                    left.min(ROOM_CHECK)
                }
                None if on_worker && budget.is_endless() => left.min(ROOM_CHECK),
                None => left,
            };
            match batch.0.next_within(for_outcome, wait) {
                Some((_, Ok(result))) => return Ok(result),
                Some((_, Err(failure))) => report(last_failure.0.replace(failure)),
                // Nobody could cancel a task that runs here, so that is the last resort.
                None if on_worker && budget.is_endless() && !for_outcome.is_zero() => {
                    let stats = self.stats();
                    if stats.active >= stats.threads && batch.0.oldest_is_queued() {
                        batch.0.finish_one_here(Wait::Inline);
                    }
                }
                None => {}
            }
        }
        Err(last_failure.0.take().map_or(InvokeError::NoJobs, InvokeError::AllFailed))
    }
}

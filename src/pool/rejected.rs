//! A pool's refusal, with the figures that it quotes.

use std::error::Error;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use smol_str::SmolStr;

use super::ctl::{RunState, Snapshot};

/// Why a pool did not take a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RejectReason {
    /// The pool holds as many unfinished tasks as it may, or the scheduler as many timers.
    Full,
    /// The pool has been shut down.
    ShutDown,
    /// The task needed a new worker, and the thread could not be started.
    NoThread,
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Full => "it is full",
            Self::ShutDown => "it has been shut down",
            Self::NoThread => "it could not start a thread",
        })
    }
}

/// Splits the unfinished tasks into those that are with a worker, and those that wait for one.
pub(super) fn active_and_queued(
    unfinished: usize,
    threads: usize,
    busy_workers: usize,
    capacity: usize,
) -> (usize, usize) {
    // Tasks that idle workers are about to take must not make the queue look longer than it can be.
    let most_queued = capacity.max(unfinished.saturating_sub(threads));
    let active = busy_workers.min(unfinished).min(threads);
    (active, unfinished.saturating_sub(busy_workers).min(most_queued))
}

/// A refusal without its task: the reason, and the pool as it was at the time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubmitError {
    pool_name: SmolStr,
    reason: RejectReason,
    by_scheduler: bool,
    state: RunState,
    threads: u16,
    unfinished: usize,
    completed: u64,
}

impl SubmitError {
    #[inline(always)]
    pub(super) fn new(
        pool_name: &SmolStr,
        reason: RejectReason,
        ctl: Snapshot,
        unfinished: usize,
        completed: u64,
    ) -> Self {
        let (pool_name, state, threads) = (pool_name.clone(), ctl.state(), ctl.running() as u16);
        Self { pool_name, reason, by_scheduler: false, state, threads, unfinished, completed }
    }

    /// Says that it was the pool's scheduler that refused.
    pub(crate) fn by_scheduler(self) -> Self {
        Self { by_scheduler: true, ..self }
    }

    /// Why the task was refused.
    pub fn reason(&self) -> RejectReason {
        self.reason
    }
}

impl fmt::Display for SubmitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pool_name, reason, by_scheduler, state, threads, unfinished, completed } = self;
        // A refusal cannot take the lock under which busy workers are counted, so all count as
        // busy.
        let threads = usize::from(*threads);
        let (active, queued) = active_and_queued(*unfinished, threads, threads, 0);
        if *by_scheduler {
            f.write_str("the scheduler of ")?;
        }
        write!(
            f,
            "pool {pool_name:?} refused a task because {reason} \
             ({state}, {threads} threads, {active} active, {queued} queued, {completed} completed)"
        )
    }
}

impl Error for SubmitError {}

/// A task that a pool refused, and why.
///
/// ```
/// use ctlpool::{RejectReason, ThreadPool};
///
/// let pool = ThreadPool::single()?;
/// pool.shutdown();
///
/// let rejected = pool.submit(|| 42).unwrap_err();
/// assert_eq!(rejected.reason(), RejectReason::ShutDown);
/// assert_eq!(rejected.into_inner()(), 42);
/// # Ok::<(), ctlpool::BuildError>(())
/// ```
#[doc(alias = "RejectedExecutionException")]
pub struct Rejected<F> {
    // Never locked: the mutex only makes the task `Sync`, as errors should be.
    task: Mutex<F>,
    error: SubmitError,
}

impl<F> Rejected<F> {
    pub(super) fn map<G>(self, convert: impl FnOnce(F) -> G) -> Rejected<G> {
        let error = self.error.clone();
        Rejected::new(convert(self.into_inner()), error)
    }

    pub(crate) fn new(task: F, error: SubmitError) -> Self {
        Self { task: Mutex::new(task), error }
    }

    /// Why the task was refused.
    pub fn reason(&self) -> RejectReason {
        self.error.reason
    }

    /// The task, as it was passed in.
    pub fn into_inner(self) -> F {
        self.task.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drops the task, which leaves an error whose type can be named.
    pub fn into_error(self) -> SubmitError {
        self.error
    }
}

impl<F> From<Rejected<F>> for SubmitError {
    fn from(rejected: Rejected<F>) -> Self {
        rejected.into_error()
    }
}

impl<F> fmt::Debug for Rejected<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rejected({:?}: {})", self.reason(), self.error)
    }
}

impl<F> fmt::Display for Rejected<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<F> Error for Rejected<F> {}

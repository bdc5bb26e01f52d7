//! A pool's refusal.

use std::error::Error;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use smol_str::SmolStr;

use super::ctl::RunState;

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

/// A refusal without its task: the reason, and the pool as it was at the time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubmitError {
    pub(super) pool_name: SmolStr,
    pub(super) reason: RejectReason,
    pub(super) by_scheduler: bool,
    pub(super) state: RunState,
    pub(super) threads: u16,
    pub(super) unfinished: usize,
    pub(super) completed: u64,
}

impl SubmitError {
    /// Blames the pool's scheduler.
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
        let active = usize::from(*threads).min(*unfinished);
        let queued = unfinished - active;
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

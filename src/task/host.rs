//! What a handle needs from the pool, or the scheduler, that has its task. The pool's side is in
//! `pool/worker/host.rs`.

use super::{Claim, Location, Reporter, Tombstone};
use crate::wait::Spinner;

/// Where a task waits until it starts: a pool, or a scheduler.
pub(crate) trait Host: Send + Sync {
    /// The pool that will run the task.
    fn executor(&self) -> &dyn Executor;

    /// Takes out the task that waits at `location`, if `claim` wins it.
    ///
    /// The host calls `claim` once, with the kind of tombstone that the task would leave. `claim`
    /// returns false if someone else, usually a worker, got the task first.
    fn withdraw(
        &self,
        location: Location,
        purpose: Withdrawal,
        claim: &mut dyn FnMut(Tombstone) -> bool,
    );
}

/// Why a handle takes its task out of the queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Withdrawal {
    /// The task has been cancelled, or has expired.
    Drop,
    /// The current thread is a worker of the task's pool, and is joining the task.
    Join,
}

/// The pool that runs a task.
pub(crate) trait Executor {
    /// Unique in the process.
    fn id(&self) -> u64;

    fn reporter(&self) -> &Reporter;

    fn spinner(&self) -> Spinner;

    /// Whether the current thread is one of this pool's workers.
    fn is_on_worker(&self) -> bool;

    /// Runs a task that the current worker is joining.
    fn run_inline(&self, claim: Claim<'_>);
}

//! The policies for a full pool, as a setting.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

// This import points up. The public types refer to each other, so one of them has to.
use crate::pool::shared::PoolHandle;
use crate::task::Task;
use crate::unwind::QuietDrop;

/// What [`execute`](crate::PoolHandle::execute) and [`submit`](crate::PoolHandle::submit) do with a
/// task that finds the pool full.
///
/// No policy applies after shutdown, or when a thread cannot be started: the task comes back.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[doc(alias = "RejectedExecutionHandler")]
pub enum WhenFull {
    /// Give the task back, as [`Full`](crate::RejectReason::Full).
    #[default]
    #[doc(alias = "AbortPolicy")]
    Reject,
    /// Run the task on the submitting thread, without hooks. A panic goes where it would on a
    /// worker.
    ///
    /// Tasks that submit tasks nest on the caller's stack. Once they use 128 KiB of it, or a
    /// quarter of a worker's, the next one is queued beyond the capacity instead, so that the stack
    /// unwinds.
    #[doc(alias = "CallerRunsPolicy")]
    CallerRuns,
    /// Drop the task.
    #[doc(alias = "DiscardPolicy")]
    Discard,
    /// Queue the task, and drop the one that has waited longest. With priorities or keys, that is
    /// the oldest of the least urgent, which may be the new task itself.
    #[doc(alias = "DiscardOldestPolicy")]
    DiscardOldest,
    /// Block until there is room.
    ///
    /// Submitters that wait get room in turn. Once one has waited for a millisecond, nobody who
    /// came later takes the last free permit.
    ///
    /// A worker never waits for room in its own pool, or in a pool whose workers are in turn
    /// waiting for its own. Its task is queued beyond the capacity, by up to 4,000,000 tasks, past
    /// which the answer is [`Full`](crate::RejectReason::Full).
    Wait,
    /// Like `Wait`, but give the task back after this long.
    WaitFor(Duration),
    /// Ask a function of your own: see [`WhenFull::custom`].
    Custom(CustomPolicy),
}

impl WhenFull {
    /// A policy that gets the task and the full pool, on the submitting thread.
    ///
    /// It may run the task, keep it or pass it to another pool, and return `Ok`. Or it may refuse
    /// the task by returning it, and the submitter gets it back as
    /// [`Full`](crate::RejectReason::Full). To try the same pool again, use `try_execute`:
    /// `execute` would call the policy once more. If the policy panics, so does the submitter.
    ///
    /// ```
    /// use ctlpool::{Rejected, ThreadPool, WhenFull};
    ///
    /// let spare = ThreadPool::single()?;
    /// let overflow = spare.handle();
    /// let pool = ThreadPool::builder()
    ///     .when_full(WhenFull::custom(move |task, _| {
    ///         overflow.try_execute(task).map_err(Rejected::into_inner)
    ///     }))
    ///     .build()?;
    /// # Ok::<(), ctlpool::BuildError>(())
    /// ```
    pub fn custom(
        policy: impl Fn(Task, &PoolHandle) -> Result<(), Task> + Send + Sync + 'static,
    ) -> Self {
        Self::Custom(CustomPolicy(QuietDrop::new(Arc::new(policy))))
    }
}

type PolicyFn = dyn Fn(Task, &PoolHandle) -> Result<(), Task> + Send + Sync;

/// The function behind [`WhenFull::custom`].
#[derive(Clone)]
pub struct CustomPolicy(QuietDrop<Arc<PolicyFn>>);

impl CustomPolicy {
    #[inline]
    pub(crate) fn call(&self, task: Task, pool: &PoolHandle) -> Result<(), Task> {
        (self.0)(task, pool)
    }
}

impl fmt::Debug for CustomPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomPolicy").finish_non_exhaustive()
    }
}

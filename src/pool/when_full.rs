//! The policies for a full pool, as a setting.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::task::Task;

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
    /// A worker never waits for room in its own pool. Its task is queued beyond the capacity, by
    /// up to 4,000,000 tasks, past which the answer is [`Full`](crate::RejectReason::Full).
    Wait,
    /// Like `Wait`, but give the task back after this long.
    WaitFor(Duration),
    /// Ask a function of your own: see [`WhenFull::custom`].
    Custom(CustomPolicy),
}

/// It is given the `PoolHandle`, which is defined above the settings that it holds.
type PolicyFn = dyn Fn(Task, &dyn Any) -> Result<(), Task> + Send + Sync;

/// The function behind [`WhenFull::custom`].
#[derive(Clone)]
pub struct CustomPolicy(pub(super) Arc<PolicyFn>);

impl fmt::Debug for CustomPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomPolicy").finish_non_exhaustive()
    }
}

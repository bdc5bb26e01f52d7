//! What happens to a task that finds the pool full.

use std::sync::Arc;
use std::time::Duration;

use super::places::Baton;
use super::rejected::RejectReason::{self, Full};
use super::room::OVERDRAFT;
use super::shared::PoolHandle;
use super::when_full::{CustomPolicy, WhenFull};
use crate::task::{Host, Offer, Task, TaskError};

impl WhenFull {
    /// A policy that gets the task and the full pool, on the submitting thread.
    ///
    /// It may run the task, keep it or pass it to another pool, and return `Ok`. Or it may refuse
    /// the task by returning it, and the submitter gets it back as [`Full`](RejectReason::Full).
    /// To try the same pool again, use `try_execute`: `execute` would call the policy once more.
    /// If the policy panics, so does the submitter.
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
        Self::Custom(CustomPolicy(Arc::new(move |task, pool| {
            policy(task, pool.downcast_ref().expect("`send` passes the pool"))
        })))
    }
}

/// Where a policy sends a task. The first three come with a place.
pub(super) enum Route<'pool> {
    Pool(Option<Baton<'pool>>),
    /// The pool, but the caller will see to the waking.
    InBatch,
    PoolInPlaceOfOldest,
    Caller,
    Nowhere,
    Custom(CustomPolicy),
}

impl PoolHandle {
    /// The first half of a policy, which needs no task. So a refused task is never touched.
    #[inline(always)]
    pub(super) fn route(&self, policy: Option<&WhenFull>) -> Result<Route<'_>, RejectReason> {
        match policy.or_else(|| self.0.limits.plain_policy()) {
            Some(policy) => self.route_by(policy),
            None => self.route_by_config(),
        }
    }

    #[inline(never)]
    fn route_by_config(&self) -> Result<Route<'_>, RejectReason> {
        match self.0.config.read(|config| config.when_full.clone()) {
            WhenFull::Custom(policy) => Ok(Route::Custom(policy)),
            other => self.route_by(&other),
        }
    }

    #[inline(always)]
    fn route_by(&self, policy: &WhenFull) -> Result<Route<'_>, RejectReason> {
        match policy {
            WhenFull::Reject => Err(Full),
            WhenFull::CallerRuns => Ok(Route::Caller),
            WhenFull::Discard => Ok(Route::Nowhere),
            WhenFull::DiscardOldest => {
                self.take_place(OVERDRAFT).map(|_baton| Route::PoolInPlaceOfOldest)
            }
            WhenFull::Wait => self.wait_for_place(Duration::MAX).map(Route::Pool),
            WhenFull::WaitFor(limit) => self.wait_for_place(*limit).map(Route::Pool),
            WhenFull::Custom(policy) => Ok(Route::Custom(policy.clone())),
        }
    }

    /// The second half. The route must not hold the baton.
    pub(super) fn send(&self, task: &mut Offer, route: Route<'_>) -> Result<(), RejectReason> {
        match route {
            Route::Pool(_) => self.dispatch(task, true)?,
            Route::InBatch => self.dispatch(task, false)?,
            // In this order, a pool that shuts down meanwhile loses nothing.
            Route::PoolInPlaceOfOldest => {
                self.dispatch(task, true)?;
                self.0.evict_if_overfull(task.rank.level);
            }
            Route::Caller => {
                self.0.tallies.caller_ran.add_one();
                self.0.run_outside(task.task());
            }
            Route::Nowhere => self.0.abandon(task.task(), TaskError::Discarded),
            Route::Custom(CustomPolicy(policy)) => {
                if let Err(refused) = policy(Task::new(task.take(), self.0.clone()), self) {
                    task.put_back(refused.into_raw());
                    return Err(Full);
                }
            }
        }
        Ok(())
    }
}

//! What happens to a task that finds the pool full.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::rejected::RejectReason::{self, Full};
use super::shared::PoolHandle;
use crate::task::{Host, Offer, Task};
use crate::wait::Deadline;

/// How far a pool's own workers may overfill it, since they cannot wait for room.
const OVERDRAFT: usize = 4_000_000;

/// From this capacity on, a queue keeps its workers busy while a submitter is away for a moment.
const DEEP_QUEUE: usize = 64;
/// How long a submitter lets the workers get ahead before it looks for room again.
const HEAD_START: Duration = Duration::from_micros(4);
/// How long a submitter leaves a deep queue alone, unless it runs dry.
const REFILL_DELAY: Duration = Duration::from_millis(1);

/// What [`execute`](PoolHandle::execute) and [`submit`](PoolHandle::submit) do with a task that
/// finds the pool full.
///
/// No policy applies after shutdown, or when a thread cannot be started: the task comes back.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[doc(alias = "RejectedExecutionHandler")]
pub enum WhenFull {
    /// Give the task back, as [`Full`](RejectReason::Full).
    #[default]
    #[doc(alias = "AbortPolicy")]
    Reject,
    /// Run the task on the submitting thread, without hooks. A panic goes where it would on a worker.
    #[doc(alias = "CallerRunsPolicy")]
    CallerRuns,
    /// Drop the task.
    #[doc(alias = "DiscardPolicy")]
    Discard,
    /// Queue the task, and drop the one that has waited longest.
    #[doc(alias = "DiscardOldestPolicy")]
    DiscardOldest,
    /// Block until there is room.
    ///
    /// A worker never waits for room in its own pool. Its task is queued beyond the capacity, by
    /// up to 4,000,000 tasks, past which the answer is [`Full`](RejectReason::Full).
    Wait,
    /// Like `Wait`, but give the task back after this long.
    WaitFor(Duration),
    /// Ask a function of your own: see [`WhenFull::custom`].
    Custom(CustomPolicy),
}

type PolicyFn = dyn Fn(Task, &PoolHandle) -> Result<(), Task> + Send + Sync;

/// The function behind [`WhenFull::custom`].
#[derive(Clone)]
pub struct CustomPolicy(Arc<PolicyFn>);

impl fmt::Debug for CustomPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomPolicy").finish_non_exhaustive()
    }
}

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
        Self::Custom(CustomPolicy(Arc::new(policy)))
    }
}

/// Where a policy sends a task. The first two come with a place.
pub(super) enum Route<'policy> {
    Pool,
    PoolInPlaceOfOldest,
    Caller,
    Nowhere,
    Custom(&'policy CustomPolicy),
}

impl PoolHandle {
    /// The first half of a policy, which needs no task. So a refused task is never touched.
    #[inline(never)]
    pub(super) fn route<'p>(&self, policy: &'p WhenFull) -> Result<Route<'p>, RejectReason> {
        match policy {
            WhenFull::Reject => Err(Full),
            WhenFull::CallerRuns => Ok(Route::Caller),
            WhenFull::Discard => Ok(Route::Nowhere),
            WhenFull::DiscardOldest => {
                self.take_place(OVERDRAFT).map(|()| Route::PoolInPlaceOfOldest)
            }
            WhenFull::Wait => self.wait_for_place(Duration::MAX).map(|()| Route::Pool),
            WhenFull::WaitFor(limit) => self.wait_for_place(*limit).map(|()| Route::Pool),
            WhenFull::Custom(policy) => Ok(Route::Custom(policy)),
        }
    }

    /// The second half.
    pub(super) fn send(&self, task: &mut Offer, route: Route<'_>) -> Result<(), RejectReason> {
        match route {
            Route::Pool => self.dispatch(task)?,
            // In this order, a pool that shuts down meanwhile loses nothing.
            Route::PoolInPlaceOfOldest => {
                self.dispatch(task)?;
                self.0.evict_if_overfull();
            }
            Route::Caller => {
                self.0.tallies.caller_ran.add_one();
                self.0.run_outside(task.take());
            }
            Route::Nowhere => self.0.discard_task(task.take()),
            Route::Custom(CustomPolicy(policy)) => {
                if let Err(refused) = policy(Task::new(task.take(), self.0.clone()), self) {
                    *task = Offer::new(refused.into_raw());
                    return Err(Full);
                }
            }
        }
        Ok(())
    }

    fn wait_for_place(&self, limit: Duration) -> Result<(), RejectReason> {
        let pool = &*self.0;
        if pool.settings.id.needs_this_thread() {
            return self.take_place(OVERDRAFT);
        }
        let deadline = Deadline::after(limit);
        let answer =
            || Some(self.take_place(0)).filter(|&got| got != Err(Full) || deadline.has_passed());
        let has_answer = || {
            let ctl = pool.ctl.load();
            ctl.is_shut_down()
                || pool.sweep_dead_entries()
                || !pool.places.exceed(pool.place_limit(ctl) - 1)
        };

        pool.spinner().stand_back(HEAD_START.min(limit));
        if let Some(answer) = answer() {
            return answer;
        }
        // To be woken for each place would cost the workers a system call per task.
        if pool.settings.capacity >= DEEP_QUEUE {
            let refill_by = deadline.min(Deadline::after(REFILL_DELAY));
            pool.waiters.refill.seat().sleep(refill_by, has_answer);
        }
        let seat = pool.waiters.room.seat();
        loop {
            if let Some(answer) = answer() {
                return answer;
            }
            seat.sleep(deadline, has_answer);
        }
    }
}

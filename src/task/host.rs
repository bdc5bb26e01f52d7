//! What a task and its handle need from the pool, or the scheduler, that has the task. The pool's
//! side is in `pool/worker/host.rs`.

use std::sync::Arc;

use super::{EmptyBox, Location, Panic, Reporter};
use crate::wait::{Moment, Spinner};

/// Where a task waits until it starts: a pool, or a scheduler.
pub(crate) trait Host: Send + Sync {
    /// The pool that will run the task.
    fn executor(&self) -> &dyn Executor;

    /// Takes out the task that waits at `location`, if `try_claim` wins it.
    ///
    /// The host calls `try_claim` at most once, with the kind of tombstone that the task would
    /// leave. That returns false if someone else, usually a worker, got the task first.
    fn withdraw(
        &self,
        location: &Location,
        purpose: Withdrawal,
        try_claim: &mut dyn FnMut(Tombstone) -> bool,
    );
}

/// Why a task is taken out of the queue by way of its handle. This decides who gets its permit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Withdrawal {
    /// It will be dropped, or run under the permit of the task that joins it. Its own goes back.
    WithoutPermit,
    /// A stand-in will run it. The task comes with a permit, which goes back when it has run.
    StandIn,
}

/// What stays in the queue when a task is withdrawn. The kind tells whoever pops the entry whether
/// to uncount it, and whether to give back a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tombstone {
    /// It holds a permit, and is not in the pool's count of tombstones.
    Uncounted,
    /// It is in that count, and holds no permit.
    NoPermit,
}

/// The pool that runs a task.
pub(crate) trait Executor {
    fn reporter(&self) -> &Reporter;

    fn spinner(&self) -> Spinner;

    /// What the current thread is to this pool.
    fn role(&self) -> Role;

    /// For one of this pool's workers whose stack is too full for an inline join: runs `task` on a
    /// stand-in, and waits for it. If no thread can be started, it runs `task` here after all.
    fn run_on_stand_in(&self, task: &mut (dyn FnMut() + Send));

    /// For one of this pool's workers that has waited for `task` since `since`, and may not run it:
    /// has a stand-in run it, unless another worker soon takes it.
    fn request_stand_in(&self, task: Arc<dyn Awaited>, since: Moment) -> WaitGuard;

    /// Makes `call`, which may run user code, at `time`, unless the pool has no task left by then.
    fn set_alarm(&self, time: Moment, call: Box<dyn FnOnce() + Send>) -> Option<WaitGuard>;

    /// For a worker of another pool: records that its pool now waits for this one.
    fn note_foreign_wait(&self) -> Option<WaitGuard>;

    /// For a worker of another pool: has `callback` called once that other pool has been stopped.
    fn when_waiters_pool_stops(&self, callback: StopCallback) -> Option<WaitGuard>;
}

pub(crate) type StopCallback = Arc<dyn Fn() + Send + Sync>;

/// Ends a request, an alarm or the record of a wait, when it is dropped.
pub(crate) type WaitGuard = Box<dyn Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Not a worker of any pool.
    Outsider,
    /// One of this pool's workers or stand-ins.
    Worker,
    /// A worker of another pool.
    ForeignWorker,
}

/// A task that a worker is blocked on.
pub(crate) trait Awaited: Send + Sync {
    /// False once any thread has taken the task.
    fn is_waiting(&self) -> bool;

    /// Whether the task has stopped running. For a cancelled one, that is later than its outcome.
    fn has_ended(&self) -> bool;

    /// Takes the task and runs it. Returns false if another thread was first.
    fn run(&self, runner: &dyn Runner) -> bool;
}

/// What a thread does around a task that it runs. A worker calls hooks and gives back a permit.
pub(crate) trait Runner {
    fn reporter(&self) -> &Reporter;

    fn before_task(&self) {}

    fn after_task(&self, _panic: Option<&Panic>) {}

    /// Takes the box that a large job has been moved out of.
    fn recycle(&self, _empty: EmptyBox) {}

    /// The task's outcome is decided and counted, but its handle does not know it yet.
    fn task_ended(&self, _ending: Ending) {}
}

/// A thread that is not acting as a worker does nothing around a task.
impl Runner for Reporter {
    fn reporter(&self) -> &Reporter {
        self
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// A task without a handle ran to its end.
    Completed,
    /// A task with a handle ran to its end. Next the handle is woken, which may run user code.
    CompletedWithHandle,
    /// The task panicked, expired, or was cancelled while it ran.
    Failed,
}

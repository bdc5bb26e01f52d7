//! The state that a pool's handles and workers share, and the few rules that span its parts.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};

use super::admission::{Admission, MANY_CPUS};
use super::config::{Config, Growth, LiveConfig, Settings};
use super::ctl::{RunState, Snapshot};
use super::dead_tasks::{DeadTasks, Parts};
use super::due_time::DueTime;
use super::recycler::BoxRecycler;
use super::worker_set::{Alarm, PoolId, WorkerRecord, WorkerSet};
use crate::queue::{Rivals, TaskQueue};
use crate::sync::thread;
use crate::task::{Counted, Reporter};
use crate::unwind::swallow;
use crate::wait::Moment;

/// A way into a pool, to clone and to share. It does not keep the pool open: once the
/// [`ThreadPool`](crate::ThreadPool) is dropped, it answers [`ShutDown`](crate::RejectReason).
#[derive(Clone)]
#[doc(alias = "Executor", alias = "ExecutorService")]
pub struct PoolHandle(pub(super) Arc<Pool>);

impl UnwindSafe for PoolHandle {}
impl RefUnwindSafe for PoolHandle {}

/// Each part guards its own state, so the fields are open to the rest of `pool`.
pub(super) struct Pool {
    pub(super) id: PoolId,
    pub(super) this: Weak<Self>,
    pub(super) settings: Settings,
    pub(super) config: LiveConfig,
    pub(super) admission: Admission,
    pub(super) queue: TaskQueue,
    pub(super) workers: WorkerSet,
    pub(super) dead_tasks: DeadTasks,
    pub(super) next_trim: DueTime,
    pub(super) next_sweep: DueTime,
    pub(super) recycler: BoxRecycler,
    pub(super) reporter: Reporter,
}

impl Pool {
    /// The number of unfinished tasks above which the queue counts as full for the workers that
    /// there are, so that the pool should grow. Single submits, batches and layers all ask here.
    #[inline]
    pub(super) fn growth_threshold(&self, ctl: Snapshot, can_start: bool) -> usize {
        let is_threads_first = can_start && self.settings.growth == Growth::ThreadsFirst;
        ctl.workers() + if is_threads_first { 0 } else { self.admission.capacity() }
    }

    /// Whether some task has to wait until a worker has finished another.
    #[inline]
    pub(super) fn has_more_tasks_than_workers(&self) -> bool {
        self.admission.holds_more_than(self.workers.ctl().running())
    }

    /// How many others may pop at the same time as a worker.
    #[inline]
    pub(super) fn rivals(&self, ctl: Snapshot) -> Rivals {
        match ctl.running() {
            ..=1 => Rivals::None,
            workers if workers.min(self.settings.cpus.count()) < MANY_CPUS => Rivals::Few,
            _ => Rivals::Many,
        }
    }

    pub(super) fn parts(&self) -> Parts<'_> {
        let Self { queue, admission, workers, reporter, .. } = self;
        Parts { id: self.id, queue, admission, workers, reporter }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.workers.ctl().has_reached(RunState::Stop)
    }

    /// Applies the wake rule. Must follow a `SeqCst` fence.
    #[inline]
    pub(super) fn wake_workers(&self) {
        self.workers.wake_as_needed(&self.admission, &self.queue);
    }

    /// Copies new settings to the parts that read them for every task.
    pub(super) fn apply(&self, config: &Config) {
        // Max rises first, so that a submitter with one of the new permits may start a worker.
        self.workers.raise_max(config.max_threads);
        self.admission.set_limits(config.max_threads, config.queue.finite_capacity());
        self.workers.configure(config);
    }

    /// The tasks that hold permits, and those that have run to their end.
    #[inline]
    pub(super) fn unfinished_and_completed(&self) -> (usize, u64) {
        let (unfinished, completed) = self.admission.held_and_completed();
        (unfinished, completed + self.reporter.total(Counted::CompletedInline))
    }

    /// Makes `call` at `time` on the pool's alarm thread, which the first alarm starts. The call
    /// may run user code. It is not made once the last worker has left after a shutdown.
    ///
    /// Returns `None` if the pool has terminated, or the thread cannot be started.
    pub(super) fn call_at(
        &self,
        time: Moment,
        call: impl FnOnce(&Self) + Send + 'static,
    ) -> Option<Alarm> {
        let (alarms, id, this) = (self.workers.alarms(), self.id, self.this.clone());
        let spawn = |serve: Box<dyn FnOnce() + Send>| {
            let name = format!("{}-alarms", self.reporter.pool_name());
            self.workers.spawn(thread::Builder::new().name(name), move || {
                id.adopt_this_thread();
                serve();
            })
        };
        alarms.start(spawn).ok()?;
        let call = move || {
            if let Some(pool) = this.upgrade() {
                pool.workers.unless_drained(|| swallow(|| call(&pool)));
                pool.terminate_if_done();
            }
        };
        alarms.call_at(time, Box::new(call)).ok()
    }

    /// Ends the record of a thread that is about to exit, or that never started.
    pub(super) fn remove_worker(&self, record: &WorkerRecord) {
        let earlier_threads = self.workers.remove(record);
        self.admission.fence_and_signal_if_idle();
        self.workers.signal_settled();
        self.terminate_if_done();
        earlier_threads.join();
    }

    /// Terminates the pool if it has been shut down and its last worker has gone.
    pub(super) fn terminate_if_done(&self) {
        self.workers.terminate_if_done(|| {
            if let Some(on_terminated) = &self.settings.hooks.on_terminated {
                self.id.call_back(|| self.reporter.guard(&***on_terminated));
            }
        });
    }
}

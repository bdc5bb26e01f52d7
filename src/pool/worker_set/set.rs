//! The transitions of the worker count and of the run state, and the wake rule.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::registry::{Census, ExitedThreads, Registry, WorkerRecord};
use crate::pool::admission::{Admission, Permit};
use crate::pool::config::{Config, Idle};
use crate::pool::ctl::{Ctl, RunState, Snapshot};
use crate::queue::TaskQueue;
use crate::sync::Setting;
use crate::sync::thread::JoinHandle;
use crate::task::RawTask;
use crate::wait::{Deadline, WaitList, WaiterSlot};

pub(crate) struct WorkerSet {
    ctl: Ctl,
    /// 1 under `Idle::Poll`, when no task wakes a worker.
    polls: Setting,
    /// Workers that wait for a task. A worker's slot here is also its index.
    sleepers: WaitList,
    /// Anyone who waits for a thread start to end, or for the run state to advance.
    ctl_waiters: WaitList,
    registry: CachePadded<Registry>,
}

fn polls(config: &Config) -> u64 {
    matches!(config.idle, Idle::Poll(_)).into()
}

impl WorkerSet {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            ctl: Ctl::new(config.core_threads, config.max_threads),
            polls: Setting::new(polls(config)),
            sleepers: WaitList::new(),
            ctl_waiters: WaitList::new(),
            registry: Registry::new().into(),
        }
    }

    #[inline]
    pub(crate) fn ctl(&self) -> Snapshot {
        self.ctl.load()
    }

    /// For a submitter that holds a permit. No worker that this snapshot counts will retire unless
    /// the others are enough for that submitter's task too.
    #[inline]
    pub(crate) fn ctl_to_rely_on(&self) -> Snapshot {
        self.ctl.load_to_rely_on()
    }

    /// Visits every worker, under the registry's lock.
    pub(crate) fn census(&self) -> Census {
        self.registry.census()
    }

    // Sleeping and waking.

    /// For a new worker, which keeps the slot for its whole life.
    pub(crate) fn claim_slot(&self) -> WaiterSlot<'_> {
        self.sleepers.claim_slot()
    }

    #[inline]
    pub(crate) fn has_sleepers(&self) -> bool {
        self.sleepers.has_sleepers()
    }

    /// Applies the wake rule. Must follow a `SeqCst` fence.
    #[inline]
    pub(crate) fn wake_as_needed(&self, admission: &Admission, queue: &TaskQueue) {
        if self.has_sleepers() && self.wakes_for_tasks() {
            self.wake_while_too_few(admission, queue);
        }
    }

    #[inline(never)]
    fn wake_while_too_few(&self, admission: &Admission, queue: &TaskQueue) {
        // One wake may not do: it can hit a worker that was only passing through the list, and
        // that an earlier submit has already counted on.
        while self.are_too_few_awake(admission, 0) && queue.has_task_or_is_closed() {
            self.sleepers.wake_lowest();
        }
    }

    /// Applies the wake rule as if one more task had been submitted.
    pub(crate) fn wake_for_next_task(&self, admission: &Admission) {
        if self.wakes_for_tasks() && self.are_too_few_awake(admission, 1) {
            self.sleepers.wake_lowest();
        }
    }

    #[inline]
    fn wakes_for_tasks(&self) -> bool {
        self.polls.load(Relaxed) == 0
    }

    /// Whether a worker sleeps, although the unfinished tasks, and `upcoming` more, outnumber the
    /// workers that are awake.
    fn are_too_few_awake(&self, admission: &Admission, upcoming: usize) -> bool {
        let asleep @ 1.. = self.sleepers.sleepers() else { return false };
        let awake = self.ctl().running().saturating_sub(asleep);
        awake < upcoming || admission.holds_more_than(awake - upcoming)
    }

    /// Makes every worker look at the queue, the control word and the settings again.
    pub(crate) fn wake_all(&self) {
        self.sleepers.wake_all();
    }

    /// Wakes as many workers as there are above max, so that they leave.
    pub(crate) fn wake_those_above_max(&self, ctl: Snapshot) {
        (ctl.max()..ctl.workers()).for_each(|_| self.sleepers.wake_lowest());
    }

    // Starting. Each `begin_start` is followed by a successful `launch`, or by `abort_start`.

    /// Counts a start against core and max, if the control word is still `seen`.
    pub(crate) fn begin_start(&self, seen: Snapshot) -> Option<Arc<WorkerRecord>> {
        self.ctl.begin_start(seen).then(|| self.registry.add())
    }

    /// Spawns the thread and, only if that succeeds, gives it its first task and counts it.
    pub(crate) fn launch(
        &self,
        record: &WorkerRecord,
        spawn: impl FnOnce() -> io::Result<JoinHandle<()>>,
        first_task: impl FnOnce() -> Option<RawTask>,
    ) -> io::Result<()> {
        record.launch(spawn, first_task, || self.registry.note_size(self.ctl.end_start(true)))?;
        self.ctl_waiters.wake_all();
        Ok(())
    }

    /// Takes a failed start off the count. `remove_record` runs before anyone is woken.
    pub(crate) fn abort_start(&self, remove_record: impl FnOnce()) {
        self.ctl.end_start(false);
        remove_record();
        self.ctl_waiters.wake_all();
    }

    /// Blocks until the control word differs from `seen`, in which a start is under way. The
    /// permit shows that the caller does not hold the producer token.
    pub(crate) fn wait_for_start(&self, seen: Snapshot, _permit: &Permit<'_>) {
        self.ctl_waiters.block_until(Deadline::Never, || self.ctl() != seen);
    }

    // Leaving. A worker takes itself off the count in one of three ways, and then calls `remove`.

    /// Takes the calling worker off the count if more run than `floor` gives for the core size, and
    /// the others are enough for all unfinished tasks. It must then apply the wake rule.
    pub(crate) fn retire(&self, floor: impl Fn(usize) -> usize, admission: &Admission) -> bool {
        self.ctl.retire(floor, |others| !admission.holds_more_than(others))
    }

    /// Takes the calling worker off the count if more than max run. It must then apply the wake
    /// rule.
    pub(crate) fn leave_if_above_max(&self) -> bool {
        self.ctl.leave_if_above_max()
    }

    /// Takes the calling worker off the count, after a shutdown.
    pub(crate) fn leave(&self) {
        self.ctl.leave();
    }

    pub(crate) fn remove(&self, record: &WorkerRecord) -> ExitedThreads {
        self.registry.remove(record)
    }

    // Resizing. One thread at a time may do this.

    pub(crate) fn raise_max(&self, max: usize) {
        let old = self.ctl();
        self.ctl.resize(old.core(), old.max().max(max));
    }

    pub(crate) fn configure(&self, config: &Config) {
        self.polls.store(polls(config), Relaxed);
        self.ctl.resize(config.core_threads, config.max_threads);
    }

    // Shutting down.

    /// Advances the run state, and runs `body`. The pool cannot terminate until that has returned.
    pub(crate) fn shut_down<R>(&self, state: RunState, body: impl FnOnce() -> R) -> R {
        self.registry.while_closing(|| {
            self.ctl.advance_to(state);
            body()
        })
    }

    /// After a shutdown, and once every worker has gone, one caller runs `tidy` and terminates the
    /// pool.
    pub(crate) fn terminate_if_done(&self, tidy: impl FnOnce()) {
        // No worker starts after a shutdown, so an empty registry then stays empty.
        let ctl = self.ctl();
        let is_done =
            ctl.is_shut_down() && ctl.workers() == 0 && self.registry.has_no_workers_or_closers();
        if is_done && self.ctl.advance_to(RunState::Tidying) {
            tidy();
            self.ctl.advance_to(RunState::Terminated);
            self.ctl_waiters.wake_all();
        }
    }

    /// Tells those who wait for a thread start that the pool has been shut down.
    pub(crate) fn wake_ctl_waiters(&self) {
        self.ctl_waiters.wake_all();
    }

    fn is_terminated(&self) -> bool {
        self.ctl().has_reached(RunState::Terminated)
    }

    /// Returns true once the pool has terminated and every thread has been joined.
    pub(crate) fn wait_terminated(&self, deadline: Deadline) -> bool {
        let is_terminated = self.ctl_waiters.block_until(deadline, || self.is_terminated());
        if is_terminated {
            self.registry.join_all();
        }
        is_terminated
    }

    pub(crate) async fn terminated(&self) {
        self.ctl_waiters.until(|| self.is_terminated()).await;
    }
}

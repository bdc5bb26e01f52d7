//! The transitions of the worker count and of the run state, and the wake rule.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Weak};
use std::{io, mem};

use crossbeam_utils::CachePadded;

use super::alarms::AlarmThread;
use super::registry::{Activity, Census, ExitedThreads, Registry, WorkerRecord};
use super::spawner::Spawner;
use crate::once_box::OnceBox;
use crate::pool::admission::Admission;
use crate::pool::config::{Config, Idle};
use crate::pool::ctl::{Ctl, RunState, Snapshot};
use crate::queue::TaskQueue;
use crate::sync::thread::{self, JoinHandle};
use crate::sync::{AtomicU64, Counter, IS_MODEL, Mutex, Setting, fence, fence_after_rmw, lock};
use crate::task::{RawTask, StopCallback};
use crate::wait::{Deadline, WaitList, WaiterSlot};

pub(crate) struct WorkerSet {
    ctl: Ctl,
    /// 1 under `Idle::Poll`, when no task wakes a worker.
    polls: Setting,
    /// Workers that wait for a task. A worker's slot here is also its index.
    sleepers: WaitList,
    /// Workers that are busy without a permit, and so cover no task.
    unavailable: CachePadded<AtomicU64>,
    /// Threads that have more than one worker to wake, and would like help. This is only a hint.
    busy_wakers: CachePadded<Counter>,
    /// Anyone who waits for a thread start to end, or for the run state to advance.
    ctl_waiters: WaitList,
    /// Callers of `wait_idle`, for a thread that is `Unsettled`.
    settle_waiters: WaitList,
    /// Nobody sleeps here. It only hands out numbers.
    stand_ins: OnceBox<WaitList>,
    registry: CachePadded<Registry>,
    spawner: Spawner,
    /// For calls that may run user code, which the spawner must not.
    alarms: AlarmThread,
    /// For workers that wait for tasks which other pools have returned. Each waiter holds its own.
    stop_callbacks: Mutex<Vec<Weak<dyn Fn() + Send + Sync>>>,
    counts: CachePadded<Counts>,
}

#[derive(Default)]
struct Counts {
    factory_calls: Counter,
    /// Workers that have asked for a stand-in. This only decides how soon they get one.
    blocked: Counter,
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
            unavailable: AtomicU64::new(0).into(),
            busy_wakers: CachePadded::default(),
            ctl_waiters: WaitList::new(),
            settle_waiters: WaitList::new(),
            stand_ins: OnceBox::new(),
            registry: Registry::new().into(),
            spawner: Spawner::new(),
            alarms: AlarmThread::new(),
            stop_callbacks: Mutex::new(Vec::new()),
            counts: CachePadded::default(),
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

    /// For a stand-in, which needs only a number that no other stand-in has.
    pub(crate) fn claim_stand_in_slot(&self) -> WaiterSlot<'_> {
        self.stand_ins.get_or_init(WaitList::new).claim_slot()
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
        let mut wakes = 0;
        while self.are_too_few_awake(admission, 0) && queue.has_task_or_is_closed() {
            wakes += 1;
            if wakes == 2 {
                self.busy_wakers.fetch_add(1, Relaxed);
            }
            self.sleepers.wake_lowest();
        }
        if wakes >= 2 {
            self.busy_wakers.fetch_sub(1, Relaxed);
        }
    }

    /// For a worker whose wait has just ended: takes a share of the wake-ups that another thread is
    /// making. That thread goes on until the rule holds, so it does not rely on this.
    #[inline]
    pub(crate) fn help_to_wake(&self, admission: &Admission, queue: &TaskQueue) {
        if self.busy_wakers.load(Relaxed) > 0 {
            self.wake_as_helper(admission, queue);
        }
    }

    #[cold]
    fn wake_as_helper(&self, admission: &Admission, queue: &TaskQueue) {
        // Frozen in a wake, this worker would otherwise hold up the sleeper's task and its own.
        self.note_unavailable();
        // Unavailable workers count as awake here, or the helpers would replace each other.
        while let asleep @ 1.. = self.sleepers.sleepers()
            && admission.holds_more_than(self.ctl().running().saturating_sub(asleep))
            && queue.has_task_or_is_closed()
        {
            self.sleepers.wake_lowest();
        }
        self.note_available();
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
    /// workers that are awake and available.
    fn are_too_few_awake(&self, admission: &Admission, upcoming: usize) -> bool {
        let asleep @ 1.. = self.sleepers.sleepers() else { return false };
        // Pairs with a helper's clearing of a bit, which follows its `note_unavailable`.
        fence(Acquire);
        let awake = self.ctl().running().saturating_sub(asleep + self.unavailable());
        awake < upcoming || admission.holds_more_than(awake - upcoming)
    }

    fn unavailable(&self) -> usize {
        self.unavailable.load(Relaxed) as usize
    }

    /// For a worker that is about to be busy without a permit. If that may take long, it must then
    /// apply the wake rule, since a submitter may have counted on it.
    pub(crate) fn note_unavailable(&self) {
        self.unavailable.fetch_add(1, Relaxed);
        // Pairs with the fence of a submitter.
        fence_after_rmw();
    }

    /// This needs no fence: whoever misses it only wakes a worker too many.
    pub(crate) fn note_available(&self) {
        self.unavailable.fetch_sub(1, Relaxed);
    }

    /// Makes every worker look at the queue, the control word and the settings again.
    pub(crate) fn wake_all(&self) {
        self.sleepers.wake_all();
    }

    /// Wakes as many workers as there are above max, so that they leave.
    pub(crate) fn wake_those_above_max(&self, ctl: Snapshot) {
        (ctl.max()..ctl.workers()).for_each(|_| self.sleepers.wake_lowest());
    }

    // Workers that are blocked on a handle.

    pub(crate) fn note_blocked(&self) {
        self.counts.blocked.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_unblocked(&self) {
        self.counts.blocked.fetch_sub(1, Relaxed);
    }

    pub(crate) fn are_all_blocked(&self) -> bool {
        self.counts.blocked.load(Relaxed) >= self.ctl().running() as u64
    }

    // The second half of a wait for an idle pool, once no permit has been held.

    /// Blocks until each thread that is `Unsettled` now has moved on, or until the deadline.
    pub(crate) fn block_until_settled(&self, deadline: Deadline) -> bool {
        let wait = |record: Arc<WorkerRecord>| {
            self.settle_waiters.block_until(deadline, || !record.is(Activity::Unsettled))
        };
        self.registry.unsettled().all(wait)
    }

    pub(crate) async fn until_settled(&self) {
        for record in self.registry.unsettled() {
            self.settle_waiters.until(|| !record.is(Activity::Unsettled)).await;
        }
    }

    #[inline]
    pub(crate) fn has_settle_waiters(&self) -> bool {
        self.settle_waiters.has_sleepers()
    }

    /// For a thread that is no longer `Unsettled`. Must follow a `SeqCst` fence.
    #[inline]
    pub(crate) fn signal_settled(&self) {
        if self.has_settle_waiters() {
            self.settle_waiters.wake_all();
        }
    }

    // Spawning any thread.

    pub(crate) fn spawner(&self) -> &Spawner {
        &self.spawner
    }

    pub(crate) fn alarms(&self) -> &AlarmThread {
        &self.alarms
    }

    /// Starts the spawner, from the thread that builds the pool. A model does without, since it can
    /// afford few threads, and they inherit nothing.
    pub(crate) fn start_spawner(&self) -> io::Result<()> {
        if IS_MODEL { Ok(()) } else { self.spawner.start() }
    }

    pub(crate) fn spawn(
        &self,
        builder: thread::Builder,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        if IS_MODEL { builder.spawn(body) } else { self.spawner.spawn(builder, body) }
    }

    /// Counts a call of the thread factory, and returns its number, from 1.
    pub(crate) fn next_thread_number(&self) -> u64 {
        self.counts.factory_calls.fetch_add(1, Relaxed) + 1
    }

    /// Records a thread that is not a worker, so that the pool's termination waits for it. Some
    /// other thread must still be on record.
    pub(crate) fn add_auxiliary(&self) -> Arc<WorkerRecord> {
        self.registry.add(false, Activity::Idle)
    }

    // Starting a worker. Each `begin_start` is followed by a successful `launch`, or by
    // `abort_start`.

    /// Counts a start against core and max, if the control word is still `seen`.
    pub(crate) fn begin_start(&self, seen: Snapshot, has_task: bool) -> Option<Arc<WorkerRecord>> {
        let activity = if has_task { Activity::InTask } else { Activity::Unsettled };
        self.ctl.begin_start(seen).then(|| self.registry.add(true, activity))
    }

    /// Spawns the thread and, only if that succeeds, gives it its first task. A worker then counts
    /// as running.
    pub(crate) fn launch(
        &self,
        record: &WorkerRecord,
        spawn: impl FnOnce() -> io::Result<JoinHandle<()>>,
        first_task: impl FnOnce() -> Option<RawTask>,
    ) -> io::Result<()> {
        record.launch(spawn, first_task, || {
            if record.is_worker() {
                self.registry.note_size(self.ctl.end_start(true));
            }
        })?;
        if record.is_worker() {
            self.ctl_waiters.wake_all();
        }
        Ok(())
    }

    /// Takes a failed start off the count. `remove_record` runs before anyone is woken.
    pub(crate) fn abort_start(&self, remove_record: impl FnOnce()) {
        self.ctl.end_start(false);
        remove_record();
        self.ctl_waiters.wake_all();
    }

    /// Blocks until the control word differs from `seen`, in which a start is under way. Returns
    /// false if the deadline comes first.
    pub(crate) fn wait_for_start(&self, seen: Snapshot, deadline: Deadline) -> bool {
        self.ctl_waiters.block_until(deadline, || self.ctl() != seen)
    }

    // Leaving. A worker takes itself off the count in one of three ways, and then calls `remove`.

    /// Takes the calling worker off the count if more run than `floor` gives for the core size, and
    /// the others that are available are enough for all unfinished tasks. It must then apply the
    /// wake rule.
    pub(crate) fn retire(&self, floor: impl Fn(usize) -> usize, admission: &Admission) -> bool {
        let available = |others: usize| others.saturating_sub(self.unavailable());
        self.ctl.retire(floor, |others| !admission.holds_more_than(available(others)))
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

    /// Runs `body`, unless the last worker has left after a shutdown. The pool cannot terminate
    /// meanwhile, so `terminate_if_done` must follow.
    pub(crate) fn unless_drained(&self, body: impl FnOnce()) {
        self.registry.while_closing(|| {
            if !self.is_drained() {
                body();
            }
        });
    }

    fn is_drained(&self) -> bool {
        let ctl = self.ctl();
        ctl.is_shut_down() && ctl.workers() == 0
    }

    /// Calls `callback` when the pool is stopped, or now if it has been, unless it is dropped
    /// first.
    pub(crate) fn call_on_stop(&self, callback: &StopCallback) {
        let mut callbacks = lock(&self.stop_callbacks);
        if self.ctl().has_reached(RunState::Stop) {
            drop(callbacks);
            return callback();
        }
        if callbacks.len() == callbacks.capacity() {
            callbacks.retain(|earlier| earlier.strong_count() > 0);
        }
        callbacks.push(Arc::downgrade(callback));
    }

    /// Must follow the advance to `Stop`. The callbacks run user code.
    pub(crate) fn call_stop_callbacks(&self) {
        let callbacks = mem::take(&mut *lock(&self.stop_callbacks));
        callbacks.iter().filter_map(Weak::upgrade).for_each(|callback| callback());
    }

    /// After a shutdown, and once every worker has gone, one caller runs `tidy` and terminates the
    /// pool.
    pub(crate) fn terminate_if_done(&self, tidy: impl FnOnce()) {
        // No worker starts after a shutdown, so an empty registry then stays empty.
        let is_done = self.is_drained() && self.registry.has_no_workers_or_closers();
        if is_done && self.ctl.advance_to(RunState::Tidying) {
            tidy();
            self.alarms.stop();
            self.spawner.stop();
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
            self.alarms.join();
            self.spawner.join();
        }
        is_terminated
    }

    pub(crate) async fn terminated(&self) {
        self.ctl_waiters.until(|| self.is_terminated()).await;
    }
}

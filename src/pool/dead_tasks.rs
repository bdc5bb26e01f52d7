//! Dead tasks in the queue: tombstones, and tasks that have expired.
//!
//! A handle that claims its queued task, to cancel it or to run it, gives back the permit at once,
//! and leaves a tombstone. Whoever pops that *reaps* it. Tombstones that outnumber the live tasks
//! are removed by a compaction, so they cannot pile up behind a live task.
//!
//! An expired task keeps its permit until somebody notices. A worker does, when it pops the task.
//! In case all workers are stuck, a submitter *sweeps* the queue before it would be refused, but
//! only if the earliest deadline has passed.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::admission::Admission;
use super::worker_set::{PoolId, WorkerSet};
use crate::queue::{Purpose, TaskQueue};
use crate::sync::{
    AtomicU32, AtomicU64, Counter, Mutex, MutexGuard, fence, fence_after_rmw, lock, scaled, thread,
};
use crate::task::{self, Exit, Location, RawTask, Reporter, TaskError, Tombstone, Withdrawal};
use crate::wait::{Moment, ParkToken};

/// Fewer tombstones than this are left alone.
pub(super) const WORTH_COMPACTING: usize = scaled(128, 1);
/// With this many, or with the capacity if that is less, a thread waits for another one's
/// compaction, and then does its own.
const WORTH_WAITING: usize = 1024;

/// For how long from its start a compaction makes a sweep wait: a few time slices. Its thread may
/// be frozen, so the wait must end.
const SWEEP_WAIT: Duration = Duration::from_millis(10);
const SWEEP_RETRY: Duration = Duration::from_micros(50);

/// The parts of a pool that the removal of dead tasks involves.
#[derive(Clone, Copy)]
pub(super) struct Parts<'pool> {
    pub(super) id: PoolId,
    pub(super) queue: &'pool TaskQueue,
    pub(super) admission: &'pool Admission,
    pub(super) workers: &'pool WorkerSet,
    pub(super) reporter: &'pool Reporter,
}

/// What a compaction has taken out of the queue.
#[must_use]
#[derive(Default)]
struct Removed {
    tombstones: Vec<RawTask>,
    expired: Vec<RawTask>,
    /// How many permits went back.
    permits: usize,
}

impl Removed {
    /// Does the part that may run user code. Returns whether there was any entry at all.
    fn finish(self, pool: Parts<'_>) -> bool {
        // Pairs with the fence of a worker that went to sleep while a task was being moved.
        fence(SeqCst);
        pool.workers.wake_as_needed(pool.admission, pool.queue);
        // Waiters are told first, since a destructor may need something that they hold.
        (0..self.permits).for_each(|_| pool.admission.signal_room());
        // A destructor that submits a task must not wait for room behind our own submit.
        pool.id.call_back(|| {
            for mut task in self.expired {
                task::abandon(&mut task, TaskError::Expired, pool.reporter);
            }
        });
        if self.permits > 0 {
            pool.admission.signal_release();
        }
        self.permits > 0 || !self.tombstones.is_empty()
    }
}

/// `Moment`s. No queued task without a key expires before the earlier of the two.
struct Deadlines {
    /// For the tasks that were queued since the last sweep began.
    unswept: AtomicU64,
    /// For the others. It is in the past during a sweep, so that others wait for the result.
    swept: AtomicU64,
    /// 1 from the first deadline on.
    are_used: AtomicU32,
}

pub(super) struct DeadTasks {
    tombstones: CachePadded<AtomicU64>,
    deadlines: CachePadded<Deadlines>,
    /// Its holder never blocks, and runs no user code.
    compaction: Mutex<()>,
    /// The `Moment` at which the present compaction began, if there is one.
    compaction_began: Counter,
}

impl DeadTasks {
    pub(super) fn new() -> Self {
        let never = || AtomicU64::new(Moment::NEVER.to_bits());
        Self {
            tombstones: AtomicU64::new(0).into(),
            deadlines: Deadlines { unswept: never(), swept: never(), are_used: AtomicU32::new(0) }
                .into(),
            compaction: Mutex::new(()),
            compaction_began: Counter::new(Moment::NEVER.to_bits()),
        }
    }

    /// Turns the entry at `location` into a tombstone, if `try_claim` wins its task.
    pub(super) fn withdraw(
        &self,
        location: &Location,
        purpose: Withdrawal,
        try_claim: &mut dyn FnMut(Tombstone) -> bool,
        pool: Parts<'_>,
    ) {
        // It is counted first, since a worker may reap it as soon as the task is claimed.
        self.tombstones.fetch_add(1, Relaxed);
        if !try_claim(Tombstone::NoPermit) {
            self.tombstones.fetch_sub(1, Relaxed);
            return;
        }
        for tombstone in pool.queue.mark_and_pop_tombstones(*location) {
            let live = self.take_out(tombstone, Exit::Dropped, pool.admission);
            debug_assert!(live.is_none());
        }
        if purpose != Withdrawal::StandIn {
            pool.admission.release();
        }
        self.compact_if_needed(pool);
    }

    /// Uncounts a tombstone that has left the queue, or gives back its permit if it holds one.
    pub(super) fn reap(&self, kind: Tombstone, admission: &Admission) {
        match kind {
            Tombstone::NoPermit => _ = self.tombstones.fetch_sub(1, Relaxed),
            Tombstone::Uncounted => admission.release(),
        }
    }

    /// Deals with an entry that was popped, but not to be run. A tombstone is reaped. A live task
    /// comes back without its permit, and its handle no longer looks for it in this pool.
    pub(super) fn take_out(
        &self,
        task: RawTask,
        exit: Exit,
        admission: &Admission,
    ) -> Option<RawTask> {
        let kind = task.promise().and_then(|promise| promise.leave_pool(exit));
        self.reap(kind.unwrap_or(Tombstone::Uncounted), admission);
        kind.is_none().then_some(task)
    }

    fn compact_if_needed(&self, pool: Parts<'_>) {
        let is_needed = || {
            let tombstones = self.tombstones.load(Relaxed) as usize;
            let outnumber_live_tasks =
                || !pool.admission.holds_more_than(tombstones + pool.workers.ctl().workers());
            tombstones >= WORTH_COMPACTING && outnumber_live_tasks()
        };
        if !is_needed() {
            return;
        }
        // If a compacting thread is preempted and nobody waits for it, the count has no bound.
        let must_wait = || {
            self.tombstones.load(Relaxed) as usize
                >= pool.admission.capacity().clamp(WORTH_COMPACTING, WORTH_WAITING)
        };
        let wait = || must_wait().then(|| lock(&self.compaction)).filter(|_| is_needed());
        let compacting = self.compaction.try_lock().ok().or_else(wait);
        if compacting.is_some() && !pool.workers.ctl().is_shut_down() {
            // No task has expired by the epoch. Their destructors do not belong in a cancel.
            let (removed, _) = self.compact(Purpose::Tombstones, Moment::EPOCH, pool);
            drop(compacting);
            removed.finish(pool);
        }
    }

    /// Also returns when the first of the remaining tasks expires. The caller must hold the lock.
    fn compact(&self, purpose: Purpose, now: Moment, pool: Parts<'_>) -> (Removed, Moment) {
        self.compaction_began.store(Moment::now().to_bits(), Relaxed);
        let entries =
            self.tombstones.load(Relaxed) as usize + pool.admission.held_and_completed().0;
        let mut removed = Removed::default();
        let mut remove = |task| self.add_to(&mut removed, task, pool.admission);
        let earliest = pool.queue.compact(purpose, entries + 1, now, &mut remove);
        self.compaction_began.store(Moment::NEVER.to_bits(), Relaxed);
        (removed, earliest)
    }

    /// Like `take_out`, but it leaves all that may run user code for later. The permit goes back at
    /// once, so that a thread which is frozen in a sweep withholds no more than one.
    fn add_to(&self, removed: &mut Removed, task: RawTask, admission: &Admission) {
        let kind = task.promise().and_then(|promise| promise.leave_pool(Exit::Dropped));
        if kind == Some(Tombstone::NoPermit) {
            self.tombstones.fetch_sub(1, Relaxed);
        } else {
            admission.release_without_signal();
            removed.permits += 1;
        }
        if kind.is_some() { &mut removed.tombstones } else { &mut removed.expired }.push(task);
    }

    /// For a submitter that has queued a task which can expire, and has fenced since. Returns true
    /// if it has brought the earliest deadline forward, and then fences.
    #[inline]
    pub(super) fn note_deadline(&self, deadline: Moment) -> bool {
        if !self.has_had_deadlines() {
            self.deadlines.are_used.swap(1, Relaxed);
        }
        let lower = |earliest| (deadline.to_bits() < earliest).then_some(deadline.to_bits());
        let is_lowered = self.deadlines.unswept.fetch_update(Relaxed, Relaxed, lower).is_ok();
        if is_lowered {
            // Pairs with the fence of a submitter that goes to wait for room.
            fence_after_rmw();
        }
        is_lowered
    }

    #[inline]
    pub(super) fn has_had_deadlines(&self) -> bool {
        self.deadlines.are_used.load(Relaxed) != 0
    }

    /// A moment before which no queued task expires.
    #[inline]
    pub(super) fn earliest_deadline(&self, queue: &TaskQueue) -> Moment {
        // Acquire: pairs with `sweep_lanes`, for `swept` and for the permits that it gave back.
        let (unswept, swept) = (&self.deadlines.unswept, &self.deadlines.swept);
        let earliest = unswept.load(Acquire).min(swept.load(Acquire));
        Moment::from_bits(earliest).min(queue.earliest_keyed_deadline())
    }

    /// Drops some expired tasks, if there are any. Returns true if another call may find more.
    #[inline(never)]
    pub(super) fn sweep(&self, pool: Parts<'_>) -> bool {
        let now = Moment::now();
        let is_due = || self.earliest_deadline(pool.queue) <= now;
        if !is_due() {
            return false;
        }
        let mut keyed = Removed::default();
        for task in pool.queue.remove_expired_keyed(now) {
            self.add_to(&mut keyed, task, pool.admission);
        }
        let keyed = keyed.finish(pool);
        let began = || now.min(Moment::from_bits(self.compaction_began.load(Relaxed)));
        let mut _park_token = None;
        while !keyed && is_due() && !pool.workers.ctl().is_shut_down() {
            match self.compaction.try_lock() {
                Ok(compacting) => return self.sweep_lanes(compacting, now, pool),
                Err(_) if began().plus(SWEEP_WAIT).has_come() => break,
                Err(_) => {
                    thread::park_timeout(SWEEP_RETRY);
                    _park_token.get_or_insert_with(ParkToken::restored_on_drop);
                }
            }
        }
        keyed
    }

    fn sweep_lanes(&self, compacting: MutexGuard<'_, ()>, now: Moment, pool: Parts<'_>) -> bool {
        if pool.workers.ctl().is_shut_down() {
            return false;
        }
        let Deadlines { unswept, swept, .. } = &*self.deadlines;
        swept.store(Moment::EPOCH.to_bits(), Relaxed);
        // Release: pairs with `earliest_deadline`.
        unswept.swap(Moment::NEVER.to_bits(), Release);
        // Pairs with the fence before `note_deadline`: we find the task, or it notes its deadline.
        fence_after_rmw();
        let (removed, earliest) = self.compact(Purpose::Expiry, now, pool);
        // Release: pairs with `earliest_deadline`.
        swept.store(earliest.to_bits(), Release);
        drop(compacting);
        removed.finish(pool)
    }

    /// Waits for a compaction that is under way. After a shutdown, no other will begin.
    pub(super) fn wait_for_compaction(&self) {
        drop(lock(&self.compaction));
    }
}

//! The count of tombstones: queue entries whose tasks have been withdrawn.
//!
//! A ring cannot remove an entry from its middle. So a handle that claims its queued task, to
//! cancel it or to run it, leaves a tombstone, and whoever pops that *reaps* it. Two rules keep
//! tombstones from piling up behind a live task:
//!
//! - A cancel gives back the task's permit only while there are fewer tombstones than the queue's
//!   capacity. Past that, the tombstone keeps the permit until it is reaped.
//! - A join always gives back the permit, and its worker compacts the queue once the tombstones
//!   outnumber the live tasks.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::admission::Admission;
use super::worker_set::WorkerSet;
use crate::queue::TaskQueue;
use crate::sync::{AtomicU64, Mutex, lock, scaled};
use crate::task::{Exit, Location, Promise, RawTask, Tombstone, Withdrawal};

/// Fewer tombstones than this are left alone, unless the capacity is smaller still.
const WORTH_COMPACTING: usize = scaled(128, 1);
/// With this many, a worker waits for another one's compaction, and then does its own.
const WORTH_WAITING: usize = 1024;

pub(super) struct Tombstones {
    count: CachePadded<AtomicU64>,
    compaction: Mutex<()>,
}

impl Tombstones {
    pub(super) fn new() -> Self {
        Self { count: AtomicU64::new(0).into(), compaction: Mutex::new(()) }
    }

    /// Turns the entry at `location` into a tombstone, if `try_claim` wins its task. Returns
    /// whether it won.
    pub(super) fn create(
        &self,
        location: &Location,
        purpose: Withdrawal,
        try_claim: &mut dyn FnMut(Tombstone) -> bool,
        queue: &TaskQueue,
        admission: &Admission,
    ) -> bool {
        // It is counted first, since a worker may reap it as soon as the task is claimed.
        let others = self.count.fetch_add(1, Relaxed) as usize;
        let keeps_permit = purpose == Withdrawal::Drop && others >= admission.capacity();
        if !try_claim(if keeps_permit { Tombstone::HoldsPermit } else { Tombstone::NoPermit }) {
            self.count.fetch_sub(1, Relaxed);
            return false;
        }
        queue.mark_tombstone(*location);
        self.reap_at_head(queue, admission);
        if !keeps_permit && purpose != Withdrawal::StandIn {
            admission.release();
        }
        true
    }

    /// Uncounts a tombstone that has left the queue, and gives back its permit if it holds one.
    pub(super) fn reap(&self, kind: Tombstone, admission: &Admission) {
        if kind != Tombstone::Uncounted {
            self.count.fetch_sub(1, Relaxed);
        }
        if kind != Tombstone::NoPermit {
            admission.release();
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
        match kind {
            Some(kind) => self.reap(kind, admission),
            None => admission.release(),
        }
        kind.is_none().then_some(task)
    }

    /// Reaps the tombstones at the head of the queue. Returns whether there were any.
    #[inline]
    pub(super) fn reap_at_head(&self, queue: &TaskQueue, admission: &Admission) -> bool {
        self.count.load(Relaxed) > 0 && self.pop_and_reap(queue, admission)
    }

    #[inline(never)]
    fn pop_and_reap(&self, queue: &TaskQueue, admission: &Admission) -> bool {
        let mut found = false;
        while let Some(tombstone) = queue.pop_tombstone() {
            let live = self.take_out(tombstone, Exit::Dropped, admission);
            debug_assert!(live.is_none());
            found = true;
        }
        found
    }

    /// Reaps the tombstones behind live tasks too, if they outnumber those. Returns whether it
    /// compacted the queue, after which the caller must fence and apply the wake rule.
    ///
    /// Only a worker, or its stand-in, may call this. A compaction has one task out of the queue at
    /// a time, which a pop can overtake, and a pool with one worker must keep its exact order.
    pub(super) fn compact_if_needed(
        &self,
        queue: &TaskQueue,
        admission: &Admission,
        workers: &WorkerSet,
    ) -> bool {
        let tombstones = self.count.load(Relaxed) as usize;
        if tombstones < admission.capacity().clamp(1, WORTH_COMPACTING) {
            return false;
        }
        let (unfinished, _) = admission.held_and_completed();
        if tombstones + workers.ctl().workers() < unfinished {
            return false;
        }
        // If a compacting worker is preempted and nobody waits for it, the count has no bound.
        let must_wait = || (tombstones >= WORTH_WAITING).then(|| lock(&self.compaction));
        let compacting = self.compaction.try_lock().ok().or_else(must_wait);
        if compacting.is_none() || workers.ctl().is_shut_down() {
            return false;
        }
        let mut removed = Vec::new();
        queue.compact(tombstones + unfinished, |task| {
            let kind = task.promise().and_then(Promise::tombstone);
            removed.extend(kind);
            kind.is_none().then_some(task)
        });
        // To reap may call a waker, which is user code.
        drop(compacting);
        removed.into_iter().for_each(|kind| self.reap(kind, admission));
        true
    }

    /// Waits for a compaction that is under way. After a shutdown, no other will begin.
    pub(super) fn wait_for_compaction(&self) {
        drop(lock(&self.compaction));
    }
}

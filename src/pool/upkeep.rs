//! What a pool has to do at set times, even if no thread calls it and every worker is stuck.
//!
//! - It *trims* the queue, to give back the memory of a spike.
//! - It sweeps out expired tasks, while submitters wait for their room or while they pile up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::shared::Pool;
use crate::sync::{AtomicU64, IS_MODEL, fence_after_rmw};
use crate::wait::Moment;

/// How soon a trim is tried again that found the queue in use.
const TRIM_RETRY: Duration = Duration::from_millis(50);
/// Stands for a keep-alive that never ends, so that idle workers find a trim planned.
const LONGEST_TRIM_DELAY: Duration = Duration::from_secs(24 * 3600);

/// Lets a sweep gather the tasks that expire close together.
const SHORTEST_SWEEP_DELAY: Duration = Duration::from_millis(1);
/// A sweep is planned no further ahead than this, since it is not called off when the need ends.
const LONGEST_SWEEP_DELAY: Duration = Duration::from_secs(1);
/// With more tasks than this, about a MiB of them, expired ones are swept without being asked for.
const PILE: usize = 16_384;

/// The `Moment` for which a call has been set, so that it is set only once.
struct DueTime(AtomicU64);

impl DueTime {
    fn new() -> Self {
        Self(AtomicU64::new(Moment::NEVER.to_bits()))
    }

    #[inline]
    fn time(&self) -> Moment {
        Moment::from_bits(self.0.load(Relaxed))
    }

    /// Returns true if nothing was planned as early. The caller must then set the call.
    fn bring_forward(&self, time: Moment) -> bool {
        let lower = |planned| (time.to_bits() < planned).then_some(time.to_bits());
        self.0.fetch_update(Relaxed, Relaxed, lower).is_ok()
    }

    /// Returns false if the call for `time` has been replaced by an earlier one.
    fn finish(&self, time: Moment) -> bool {
        let never = Moment::NEVER.to_bits();
        let is_current = self.0.compare_exchange(time.to_bits(), never, Relaxed, Relaxed).is_ok();
        if is_current {
            // Pairs with the fence of a thread that finds the plan still there, and relies on it.
            fence_after_rmw();
        }
        is_current
    }
}

pub(super) struct Upkeep {
    trim: DueTime,
    sweep: DueTime,
}

impl Upkeep {
    pub(super) fn new() -> Self {
        Self { trim: DueTime::new(), sweep: DueTime::new() }
    }

    /// For a worker that has run out of tasks, and has fenced since.
    #[inline]
    pub(super) fn note_idle(&self, pool: &Pool) {
        // A model cannot afford the thread.
        if !IS_MODEL && pool.queue.has_spill() && self.trim.time() == Moment::NEVER {
            self.plan_trim(pool, Moment::now());
        }
    }

    /// The keep-alive may have become shorter.
    pub(super) fn note_reconfigured(&self, pool: &Pool) {
        if !IS_MODEL && pool.queue.has_spill() {
            self.plan_trim(pool, Moment::now());
        }
    }

    /// The spawner trims, since that runs no user code, and a worker would keep tasks waiting.
    #[cold]
    fn plan_trim(&self, pool: &Pool, time: Moment) {
        let this = pool.this.clone();
        let trim = move || {
            let Some(pool) = this.upgrade().filter(|pool| pool.upkeep.trim.finish(time)) else {
                return;
            };
            let due = pool.queue.trim(pool.config.idle().keep_alive);
            if pool.queue.has_spill() {
                let next = due.clamp(Moment::after(TRIM_RETRY), Moment::after(LONGEST_TRIM_DELAY));
                pool.upkeep.plan_trim(&pool, next);
            }
        };
        if self.trim.bring_forward(time)
            && let Some(alarm) = pool.workers.spawner().call_at(time, trim)
        {
            alarm.detach();
        }
    }

    /// Sees to it that a sweep comes by the earliest deadline, if one is needed. It must follow a
    /// `SeqCst` fence, and the caller must not hold a producer token.
    #[inline(never)]
    pub(super) fn plan_sweep(&self, pool: &Pool) {
        let deadline = pool.dead_tasks.earliest_deadline(&pool.queue);
        let is_needed = || {
            // A future that is no longer polled counts as waiting, even in an idle pool.
            pool.admission.holds_more_than(if pool.admission.waiting() > 0 { 0 } else { PILE })
        };
        if deadline >= self.sweep.time() || pool.workers.ctl().is_shut_down() || !is_needed() {
            return;
        }
        let time =
            deadline.clamp(Moment::after(SHORTEST_SWEEP_DELAY), Moment::after(LONGEST_SWEEP_DELAY));
        let sweep = move |pool: &Pool| {
            if pool.upkeep.sweep.finish(time) {
                // One sweep stops early once it has found something.
                while pool.dead_tasks.sweep(pool.parts()) && pool.admission.holds_more_than(PILE) {}
                pool.upkeep.plan_sweep(pool);
            }
        };
        if self.sweep.bring_forward(time) {
            match pool.call_at(time, sweep) {
                Some(alarm) => alarm.detach(),
                None => _ = self.sweep.finish(time),
            }
        }
    }
}

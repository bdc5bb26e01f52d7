//! What a pool has to do at set times, even if no thread calls it and every worker is stuck.
//!
//! - It *trims* the queue, to give back the memory of a spike.
//! - It sweeps out expired tasks, while submitters wait for their room or while they pile up.

use std::time::Duration;

use super::shared::Pool;
use crate::sync::IS_MODEL;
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

impl Pool {
    /// For a worker that has run out of tasks, and has fenced since.
    #[inline]
    pub(super) fn plan_trim_if_unplanned(&self) {
        // A model cannot afford the thread.
        if !IS_MODEL && self.queue.has_spill() && self.next_trim.time() == Moment::NEVER {
            self.plan_trim(Moment::now());
        }
    }

    /// The keep-alive may have become shorter.
    pub(super) fn plan_trim_now(&self) {
        if !IS_MODEL && self.queue.has_spill() {
            self.plan_trim(Moment::now());
        }
    }

    /// The spawner trims, since that runs no user code, and a worker would keep tasks waiting.
    #[cold]
    fn plan_trim(&self, time: Moment) {
        let this = self.this.clone();
        let trim = move || {
            let Some(pool) = this.upgrade().filter(|pool| pool.next_trim.finish(time)) else {
                return;
            };
            let keep_alive = pool.config.idle().keep_alive;
            // A spill may begin during the trim, whose answer then leaves it out.
            let due = pool.queue.trim(keep_alive).min(Moment::after(keep_alive));
            if pool.queue.has_spill() {
                let next = due.clamp(Moment::after(TRIM_RETRY), Moment::after(LONGEST_TRIM_DELAY));
                pool.plan_trim(next);
            }
        };
        if self.next_trim.bring_forward(time)
            && let Some(alarm) = self.workers.spawner().call_at(time, trim)
        {
            alarm.detach();
        }
    }

    /// Sees to it that a sweep comes by the earliest deadline, if one is needed. It must follow a
    /// `SeqCst` fence, and the caller must not hold a producer token.
    #[inline(never)]
    pub(super) fn plan_sweep(&self) {
        let deadline = self.dead_tasks.earliest_deadline(&self.queue);
        let is_needed = || {
            // A future that is no longer polled counts as waiting, even in an idle pool.
            self.admission.holds_more_than(if self.admission.waiting() > 0 { 0 } else { PILE })
        };
        if deadline >= self.next_sweep.time() || self.workers.ctl().is_shut_down() || !is_needed() {
            return;
        }
        let time =
            deadline.clamp(Moment::after(SHORTEST_SWEEP_DELAY), Moment::after(LONGEST_SWEEP_DELAY));
        let sweep = move |pool: &Pool| {
            if pool.next_sweep.finish(time) {
                // One sweep stops early once it has found something.
                while pool.dead_tasks.sweep(pool.parts()) && pool.admission.holds_more_than(PILE) {}
                pool.plan_sweep();
            }
        };
        if self.next_sweep.bring_forward(time) {
            match self.call_at(time, sweep) {
                Some(alarm) => alarm.detach(),
                None => _ = self.next_sweep.finish(time),
            }
        }
    }
}

//! A worker between tasks: how it waits, and when it retires.
//!
//! Each worker has an [`Idler`], which measures its waits, carries out the plans of its `policy`,
//! and adds up the idle time that counts towards the keep-alive.

mod policy;
#[cfg(all(test, not(feature = "test-facade")))]
mod tests;

use std::mem;
use std::time::Duration;

use self::policy::{Ending, IdlePolicy, Observation, Plan, Wait};
use crate::pool::admission::ProducerToken;
use crate::pool::config::{Idle, IdleConfig};
use crate::pool::shared::Pool;
use crate::queue::Cursor;
use crate::wait::{Deadline, Spinner, Stopwatch, WaiterSlot};

/// How often a spinning worker looks at the settings and asks whether it is needed, and one that
/// could not retire tries again.
const REVIEW: Duration = Duration::from_millis(1);

pub(super) struct Idler<'pool> {
    pool: &'pool Pool,
    slot: &'pool WaiterSlot<'pool>,
    /// A copy of the pool's settings, and their version.
    config: IdleConfig,
    version: u64,
    policy: IdlePolicy,
    /// Started as the last wait began, and last read as it ended.
    watch: Stopwatch,
    last_wait: Wait,
    /// The tasks taken since the last wait or pause.
    tasks: u32,
    /// Admission's mark at the end of the last pause, or at the first yield of the last spin.
    mark: Option<u64>,
    /// Time spent idle since the pool last needed this worker.
    unneeded_for: Duration,
    /// Whether its keep-alive has run out, but the pool could not spare it.
    could_not_retire: bool,
}

impl<'pool> Idler<'pool> {
    pub(super) fn new(pool: &'pool Pool, slot: &'pool WaiterSlot<'pool>) -> Self {
        Self {
            pool,
            slot,
            version: pool.config.version(),
            config: pool.config.idle(),
            policy: IdlePolicy::new(slot.index(), pool.settings.cpus.count()),
            watch: Stopwatch::start(),
            last_wait: Wait::default(),
            tasks: 0,
            mark: None,
            unneeded_for: Duration::ZERO,
            could_not_retire: false,
        }
    }

    #[inline]
    pub(super) fn note_task(&mut self) {
        self.tasks = self.tasks.wrapping_add(1);
        if self.tasks == 1 && (self.last_wait.ending == Ending::Woken || self.is_needed()) {
            self.unneeded_for = Duration::ZERO;
        }
    }

    /// Whether the workers with lower indexes were too few to take this task. Only such a task
    /// restarts the keep-alive. Otherwise workers that spin or poll would share a trickle of tasks,
    /// and none of them would ever retire.
    fn is_needed(&self) -> bool {
        if !self.is_surplus() {
            return true;
        }
        // The count costs a cache miss, just before the task, so it is not taken every time.
        let rank = || self.slot.index().min(self.pool.workers.ctl().running() - 1);
        self.unneeded_for >= REVIEW.min(self.config.keep_alive / 2)
            && self.pool.admission.holds_more_than(rank())
    }

    fn is_outdated(&self) -> bool {
        self.pool.config.version() != self.version
    }

    fn is_surplus(&self) -> bool {
        let ctl = self.pool.workers.ctl();
        ctl.workers() > self.config.permanent_workers(ctl.core())
    }

    /// Returns true if the worker has left the count, and must end.
    pub(super) fn retire_if_due(&mut self) -> bool {
        let pool = self.pool;
        if self.is_outdated() {
            self.version = pool.config.version();
            self.config = pool.config.idle();
        }
        self.could_not_retire = self.unneeded_for >= self.config.keep_alive;
        let floor = |core| self.config.permanent_workers(core);
        let retired = self.could_not_retire && pool.workers.retire(floor, &pool.admission);
        if retired {
            // A submitter may have counted on this worker, and left another asleep.
            pool.wake_workers();
        }
        retired
    }

    /// Returns when there may be a task, or it may be time to retire.
    pub(super) fn wait(&mut self, cursor: &mut Cursor<'_>) {
        let (admission, spinner) = (&self.pool.admission, self.pool.settings.cpus.spinner());
        let seen = Observation {
            wait: mem::take(&mut self.last_wait),
            tasks: mem::take(&mut self.tasks),
            worked: self.watch.restart(),
            submitted: self.mark.take().map_or(0, |mark| admission.acquired_since(mark)),
            cpu_is_shared: spinner.cpu_is_contended(),
        };
        match self.policy.plan(self.config.idle, seen) {
            Plan::Pause(length) => {
                spinner.pause(length);
                self.mark = Some(admission.mark());
                cursor.expect_backlog();
            }
            Plan::Wait { spin, probes, sleep } => {
                admission.signal_drained();
                self.last_wait = self.spin_and_sleep(spinner.probing(probes), spin, sleep);
                self.unneeded_for += self.watch.reading();
            }
        }
    }

    /// Returns early, without a sleep, when it is time for a review.
    #[inline]
    fn spin_and_sleep(&mut self, spinner: Spinner, spin: Duration, sleep: Duration) -> Wait {
        let surplus = self.is_surplus();
        let keep_alive_left = match (surplus, self.could_not_retire) {
            (false, _) => Duration::MAX,
            (true, false) => self.config.keep_alive - self.unneeded_for,
            (true, true) => REVIEW,
        };
        let (queue, limit) = (&self.pool.queue, spin.min(REVIEW).min(keep_alive_left));
        let take_mark = || {
            if self.mark.is_none() && self.policy.judges_yields() {
                self.mark = Some(self.pool.admission.mark());
            }
        };
        let has_task = || queue.has_task_or_is_closed();
        let saw_task = spinner.until_with(&mut self.watch, limit, has_task, take_mark);
        let spun = self.watch.reading();
        if saw_task || spin > REVIEW {
            let ending = if saw_task { Ending::SawTask } else { Ending::ByItself };
            return Wait { spun, slept: Duration::ZERO, ending };
        }
        let ending = self.sleep(self.watch.deadline(sleep.min(keep_alive_left)), surplus);
        self.watch.update();
        Wait { spun, slept: self.watch.reading() - spun, ending }
    }

    /// If the worker was `surplus` when `deadline` was chosen, that is within its keep-alive.
    fn sleep(&self, deadline: Deadline, surplus: bool) -> Ending {
        // The holder of the producer token does not fence after its push, so it may miss a worker
        // that goes to sleep meanwhile. Such a worker sleeps only for a short time.
        let relies_on_wake = !matches!(self.config.idle, Idle::Poll(_));
        let may_be_missed = || relies_on_wake && self.pool.admission.is_token_held();
        let is_short = may_be_missed();
        let deadline =
            if is_short { deadline.min(Deadline::after(ProducerToken::RECHECK)) } else { deadline };
        let resized = || self.pool.workers.ctl().is_above_max() || !surplus && self.is_surplus();
        let must_stay_up = || {
            !is_short && may_be_missed()
                || self.pool.queue.has_task_or_is_closed()
                || self.is_outdated()
                || resized()
        };
        if self.slot.sleep(deadline, must_stay_up) { Ending::Woken } else { Ending::ByItself }
    }
}

//! A worker between tasks: how it waits, and when it retires.
//!
//! [`Idler`] spins or sleeps as the pool's `Idle` setting says, and adds up the idle time that
//! counts towards the keep-alive. Two types advise it, and touch nothing shared: `spin_budget`
//! learns how long spinning pays, and `flood` notices a producer that is best left to get ahead.
//! Each worker has its own of all three.

mod flood;
mod spin_budget;

use std::time::Duration;

use self::flood::{BURST, FloodDetector};
use self::spin_budget::{SpinBudget, Waited};
use crate::pool::admission::ProducerToken;
use crate::pool::config::{Idle, IdleConfig};
use crate::pool::shared::Pool;
use crate::wait::{Deadline, Stopwatch, WaiterSlot};

/// How often a worker that never sleeps asks whether it is needed, and one that could not retire
/// tries again.
const REVIEW: Duration = Duration::from_millis(1);

pub(super) struct Idler<'pool> {
    pool: &'pool Pool,
    slot: &'pool WaiterSlot<'pool>,
    /// A copy of the pool's settings, and their version.
    config: IdleConfig,
    version: u64,
    flood: FloodDetector,
    /// Admission's mark at the end of the last pause for a flood.
    mark_at_pause: u64,
    budget: SpinBudget,
    /// Time spent idle since the pool last needed this worker.
    unneeded_for: Duration,
    /// How the last wait ended, until the next task or wait.
    last_wait: Option<Waited>,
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
            flood: FloodDetector::new(),
            mark_at_pause: 0,
            budget: SpinBudget::new(pool.settings.cpus.count()),
            unneeded_for: Duration::ZERO,
            last_wait: None,
            could_not_retire: false,
        }
    }

    #[inline]
    pub(super) fn note_task(&mut self) {
        self.flood.note_task();
        if let Some(waited) = self.last_wait.take()
            && (waited == Waited::UntilWoken || self.is_needed())
        {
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
    pub(super) fn wait(&mut self) {
        if self.flood.is_burst() {
            self.budget.end_cool_down();
        }
        if self.pause_for_flood() {
            return;
        }
        self.pool.admission.signal_drained();

        let mut watch = Stopwatch::start();
        let surplus = self.is_surplus();
        let keep_alive_left = match (surplus, self.could_not_retire) {
            (false, _) => Duration::MAX,
            (true, false) => self.config.keep_alive - self.unneeded_for,
            (true, true) => REVIEW,
        };
        let (spin, sleep) = match self.config.idle {
            Idle::Adaptive => (self.adaptive_spin(), Some(Duration::MAX)),
            Idle::Park => (Duration::ZERO, Some(Duration::MAX)),
            Idle::Poll(period) if !period.is_zero() => (Duration::ZERO, Some(period)),
            Idle::Poll(_) | Idle::Spin => (REVIEW, None),
        };

        let mut waited = Waited::Awake;
        if !self.spin(&mut watch, spin.min(keep_alive_left), sleep.is_none())
            && let Some(sleep) = sleep
        {
            waited = self.sleep(watch.deadline(sleep.min(keep_alive_left)), surplus);
            watch.update();
        }
        self.last_wait = Some(waited);
        self.unneeded_for += watch.reading();
        self.flood.note_wait(watch.reading());
        self.budget.learn(waited, watch.reading());
    }

    #[inline]
    fn has_task_or_is_closed(&self) -> bool {
        self.pool.queue.has_task_or_is_closed()
    }

    /// In a flood, lets the producer get ahead. Returns false if there is no flood.
    fn pause_for_flood(&mut self) -> bool {
        let admission = &self.pool.admission;
        if matches!(self.config.idle, Idle::Adaptive | Idle::Spin)
            && let Some(pause) =
                self.flood.pause(|| admission.acquired_since(self.mark_at_pause) > 0)
        {
            self.pool.settings.cpus.spinner().pause(pause);
            self.mark_at_pause = admission.mark();
            return true;
        }
        false
    }

    fn adaptive_spin(&self) -> Duration {
        // A submitter needs one of the CPUs, so a worker in a higher slot may be spinning on that.
        let has_own_cpu = self.slot.index() + 1 < self.pool.settings.cpus.count().max(2);
        if has_own_cpu
            || self.budget.would_yield()
            || self.pool.settings.cpus.spinner().cpu_is_contended()
        {
            self.budget.next_spin(self.last_wait == Some(Waited::UntilWoken))
        } else {
            Duration::ZERO
        }
    }

    /// Returns true if there may be a task, or the queue has closed.
    #[inline]
    fn spin(&mut self, watch: &mut Stopwatch, limit: Duration, never_sleeps: bool) -> bool {
        let (admission, would_yield) = (&self.pool.admission, self.budget.would_yield());
        let spinner = self.pool.settings.cpus.spinner().probing(never_sleeps || would_yield);
        // To read the mark costs the next submit a cache miss.
        let may_yield =
            !never_sleeps && !limit.is_zero() && (would_yield || spinner.cpu_is_contended());
        let mark = may_yield.then(|| admission.mark());
        let has_task_or_is_closed = spinner.until(watch, limit, || self.has_task_or_is_closed());
        if let Some(mark) = mark {
            self.budget
                .note_yields(watch.reading(), || admission.acquired_since(mark) >= BURST.into());
        }
        has_task_or_is_closed
    }

    /// If the worker was `surplus` when `deadline` was chosen, that is within its keep-alive.
    fn sleep(&self, deadline: Deadline, surplus: bool) -> Waited {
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
                || self.has_task_or_is_closed()
                || self.is_outdated()
                || resized()
        };
        if self.slot.sleep(deadline, must_stay_up) { Waited::UntilWoken } else { Waited::Asleep }
    }
}

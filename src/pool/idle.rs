//! A worker between tasks: how it waits, and when it retires.

use std::time::Duration;

use super::config::{Config, Idling};
use super::express::NAP;
use super::flood::{FloodGauge, TORRENT};
use super::patience::{Patience, Waited};
use super::settings::Idle;
use super::shared::Shared;
use crate::task::Host;
use crate::wait::{Deadline, Stopwatch, WaiterSlot};

/// How often a worker that never sleeps asks whether it is needed, and one that could not retire
/// tries again.
const REVIEW: Duration = Duration::from_millis(1);

pub(super) struct Idler<'pool> {
    pool: &'pool Shared,
    seat: &'pool WaiterSlot<'pool>,
    /// A copy of the pool's settings, and their version.
    idling: Idling,
    version: u64,
    flood: FloodGauge,
    /// The intake when the last pause for a flood ended.
    mark_at_pause: u64,
    patience: Patience,
    /// Time spent idle since the pool last needed this worker.
    unneeded_for: Duration,
    /// How the last wait ended, until the next task or wait.
    last_wait: Option<Waited>,
    /// Whether the pool could not spare this worker just now.
    kept_on: bool,
}

impl<'pool> Idler<'pool> {
    pub(super) fn new(pool: &'pool Shared, seat: &'pool WaiterSlot<'pool>) -> Self {
        Self {
            pool,
            seat,
            version: pool.config.version(),
            idling: pool.config.read(Config::idling),
            flood: FloodGauge::new(),
            mark_at_pause: 0,
            patience: Patience::new(pool.settings.cpus.count()),
            unneeded_for: Duration::ZERO,
            last_wait: None,
            kept_on: false,
        }
    }

    #[inline]
    pub(super) fn note_task(&mut self) {
        if self.flood.note_task() {
            self.pool.queue.refresh_cached_tail();
        }
        if let Some(waited) = self.last_wait.take()
            && (waited == Waited::UntilWoken || self.is_needed())
        {
            self.unneeded_for = Duration::ZERO;
        }
    }

    /// Whether the workers in lower seats could not have taken this task. Workers that find their
    /// own tasks share a trickle among them, and none would ever be idle for a whole keep-alive.
    fn is_needed(&self) -> bool {
        if !self.is_surplus() {
            return true;
        }
        // The count costs a cache miss, just before the task, so it is not taken every time.
        let rank = || self.seat.index().min(self.pool.ctl.load().running() - 1);
        self.unneeded_for >= REVIEW.min(self.idling.keep_alive / 2)
            && self.pool.places.exceed(rank())
    }

    fn is_outdated(&self) -> bool {
        self.pool.config.version() != self.version
    }

    fn is_surplus(&self) -> bool {
        let ctl = self.pool.ctl.load();
        ctl.workers() > self.idling.lasting_workers(ctl.core())
    }

    /// Returns true if the worker has left the count, and must end.
    pub(super) fn retire_if_due(&mut self) -> bool {
        let pool = self.pool;
        if self.is_outdated() {
            self.version = pool.config.version();
            self.idling = pool.config.read(Config::idling);
        }
        self.kept_on = self.unneeded_for >= self.idling.keep_alive;
        let floor = |core| self.idling.lasting_workers(core);
        let retired = self.kept_on && pool.ctl.retire(floor, |rest| !pool.places.exceed(rest));
        if retired {
            // A submitter may have counted on this worker, and left another asleep.
            pool.wake_worker_if_needed();
        }
        retired
    }

    /// Returns when there may be a task, or it may be time to retire.
    pub(super) fn wait(&mut self) {
        if self.flood.is_torrent() {
            self.patience.forgive();
        }
        if self.stand_back_from_flood() {
            return;
        }
        self.pool.signal_refill();

        let mut watch = Stopwatch::start();
        let surplus = self.is_surplus();
        let keep_alive_left = match (surplus, self.kept_on) {
            (false, _) => Duration::MAX,
            (true, false) => self.idling.keep_alive - self.unneeded_for,
            (true, true) => REVIEW,
        };
        let (spin, sleep) = match self.idling.idle {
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
        self.patience.learn(waited, watch.reading());
    }

    #[inline]
    fn has_news(&self) -> bool {
        self.pool.queue.has_news()
    }

    /// Returns whether it did.
    fn stand_back_from_flood(&mut self) -> bool {
        let places = &self.pool.places;
        if matches!(self.idling.idle, Idle::Adaptive | Idle::Spin)
            && let Some(pause) = self.flood.pause(|| places.taken_since(self.mark_at_pause) > 0)
        {
            self.pool.spinner().pause(pause);
            self.mark_at_pause = places.intake_mark();
            return true;
        }
        false
    }

    fn adaptive_spin(&self) -> Duration {
        // A submitter needs one of the CPUs, so a worker in a higher seat may be spinning on that.
        let has_own_cpu = self.seat.index() + 1 < self.pool.settings.cpus.count().max(2);
        if has_own_cpu || self.patience.would_yield() || self.pool.spinner().cpu_is_contended() {
            self.patience.next_spin(self.last_wait == Some(Waited::UntilWoken))
        } else {
            Duration::ZERO
        }
    }

    /// Returns whether there is news.
    #[inline]
    fn spin(&mut self, watch: &mut Stopwatch, limit: Duration, never_sleeps: bool) -> bool {
        let (places, would_yield) = (&self.pool.places, self.patience.would_yield());
        let spinner = self.pool.spinner().probing(never_sleeps || would_yield);
        // To read the mark costs the next submit a cache miss.
        let may_yield =
            !never_sleeps && !limit.is_zero() && (would_yield || spinner.cpu_is_contended());
        let mark = may_yield.then(|| places.intake_mark());
        let has_news = spinner.until(watch, limit, || self.has_news());
        if let Some(mark) = mark {
            self.patience
                .judge_yields(watch.reading(), || places.taken_since(mark) >= TORRENT.into());
        }
        has_news
    }

    /// `deadline` allows for the keep-alive if the worker was `surplus`.
    fn sleep(&self, deadline: Deadline, surplus: bool) -> Waited {
        // The baton's holder may miss a sleeper that comes in mid-push, so that one only naps.
        let relies_on_wake = !matches!(self.idling.idle, Idle::Poll(_));
        let may_be_missed = || relies_on_wake && self.pool.places.baton_is_out();
        let naps = may_be_missed();
        let deadline = if naps { deadline.min(Deadline::after(NAP)) } else { deadline };
        let resized = || self.pool.ctl.load().is_overstaffed() || !surplus && self.is_surplus();
        let must_stay_up =
            || !naps && may_be_missed() || self.has_news() || self.is_outdated() || resized();
        if self.seat.sleep(deadline, must_stay_up) { Waited::UntilWoken } else { Waited::Asleep }
    }
}

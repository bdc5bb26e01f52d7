//! A worker between tasks: how it waits, and when it retires.

use std::time::Duration;

use super::config::{Config, Idling};
use super::express::NAP;
use super::flood::FloodGauge;
use super::settings::Idle;
use super::shared::Shared;
use crate::task::Host;
use crate::wait::{Deadline, Seat, Stopwatch};

/// The longest that `Adaptive` spins: a few times what a sleep and a wake would cost.
const LONGEST_SPIN: Duration = Duration::from_micros(50);
const SHORTEST_SPIN: Duration = Duration::from_micros(2);
/// How much longer it spins in a steady stream, so as not to fall asleep at a submitter's hiccup.
const LONGEST_GRACE: Duration = Duration::from_micros(200);

/// After a wait this long, `Adaptive` sleeps at once. Tasks are rare, or else the worker shares its
/// CPU with a busy thread, and a wake lets the kernel move it.
const LONG_ABSENCE: Duration = Duration::from_micros(500);

/// When this many tasks come just as the worker has gone to sleep, its spinning may be what keeps
/// their submitter from running.
const SUSPICIOUS_SLEEPS: u32 = 3;
/// That suspicion ends once spinning has paid for this long.
const SETTLED: Duration = Duration::from_millis(2);

/// How often a worker that never sleeps asks whether it is needed, and one that could not retire
/// tries again.
const REVIEW: Duration = Duration::from_millis(1);

pub(super) struct Idler<'pool> {
    pool: &'pool Shared,
    seat: &'pool Seat<'pool>,
    /// A copy of the pool's settings, and their version.
    idling: Idling,
    version: u64,
    flood: FloodGauge,
    /// The intake when the last pause for a flood ended.
    mark_at_pause: u64,
    /// How long `Adaptive` will spin next time.
    spin: Duration,
    /// Recent waits that ended soon after the worker gave up spinning.
    short_sleeps: u32,
    /// The spinning that has paid since the last sleep.
    spun_for: Duration,
    /// Time spent idle since the pool last needed this worker.
    unneeded_for: Duration,
    /// How the last wait ended, until the next task or wait.
    last_wait: Option<Waited>,
    /// Whether the pool could not spare this worker just now.
    kept_on: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Waited {
    Woken,
    Unaided,
}

impl<'pool> Idler<'pool> {
    pub(super) fn new(pool: &'pool Shared, seat: &'pool Seat<'pool>) -> Self {
        Self {
            pool,
            seat,
            version: pool.config.version(),
            idling: pool.config.read(Config::idling),
            flood: FloodGauge::new(),
            mark_at_pause: 0,
            spin: SHORTEST_SPIN,
            short_sleeps: 0,
            spun_for: Duration::ZERO,
            unneeded_for: Duration::ZERO,
            last_wait: None,
            kept_on: false,
        }
    }

    #[inline]
    pub(super) fn note_task(&mut self) {
        if self.flood.note_task() {
            self.pool.queue.survey();
        }
        if let Some(waited) = self.last_wait.take()
            && (waited == Waited::Woken || self.is_needed())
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
        let settings = self.idling;
        let spins = matches!(settings.idle, Idle::Adaptive | Idle::Spin);
        let places = &self.pool.places;
        if spins
            && let Some(pause) = self.flood.pause(|| places.intake_mark() != self.mark_at_pause)
        {
            self.pool.spinner().stand_back(pause);
            self.mark_at_pause = places.intake_mark();
            return;
        }

        self.pool.signal_refill();

        let mut watch = Stopwatch::start();
        let surplus = self.is_surplus();
        let keep_alive_left = match (surplus, self.kept_on) {
            (false, _) => Duration::MAX,
            (true, false) => settings.keep_alive - self.unneeded_for,
            (true, true) => REVIEW,
        };
        let (spin, sleep) = match settings.idle {
            Idle::Adaptive => (self.adaptive_spin(), Some(Duration::MAX)),
            Idle::Park => (Duration::ZERO, Some(Duration::MAX)),
            Idle::Poll(period) if !period.is_zero() => (Duration::ZERO, Some(period)),
            Idle::Poll(_) | Idle::Spin => (REVIEW, None),
        };

        let has_news = || self.pool.queue.has_news();
        let (mut woken, mut has_slept) = (false, false);
        let spinner =
            self.pool.spinner().probing(sleep.is_none() || self.short_sleeps >= SUSPICIOUS_SLEEPS);
        if !spinner.until(&mut watch, spin.min(keep_alive_left), has_news)
            && let Some(sleep) = sleep
        {
            // The baton's holder may miss a sleeper that comes in mid-push, so that one only naps.
            let is_woken = !matches!(settings.idle, Idle::Poll(_));
            let naps = is_woken && self.pool.places.baton_is_out();
            let must_nap = || is_woken && !naps && self.pool.places.baton_is_out();
            let deadline = watch.deadline(sleep.min(keep_alive_left));
            let deadline = if naps { deadline.min(Deadline::after(NAP)) } else { deadline };
            let resized = || self.pool.ctl.load().is_overstaffed() || !surplus && self.is_surplus();
            woken = self
                .seat
                .sleep(deadline, || must_nap() || has_news() || self.is_outdated() || resized());
            watch.update();
            has_slept = true;
        }
        self.last_wait = Some(if woken { Waited::Woken } else { Waited::Unaided });
        self.spun_for = if has_slept { Duration::ZERO } else { self.spun_for + watch.reading() };
        if watch.reading() > LONG_ABSENCE || self.spun_for > SETTLED {
            self.short_sleeps = 0;
        } else {
            self.short_sleeps = self.short_sleeps.saturating_add(woken.into());
        }
        self.learn_from(watch.reading());
    }

    fn adaptive_spin(&self) -> Duration {
        // A submitter needs one of the CPUs, so a worker in a higher seat may be spinning on that.
        let has_own_cpu = self.seat.index() + 1 < self.pool.settings.cpus.count().max(2);
        if !has_own_cpu
            && self.short_sleeps < SUSPICIOUS_SLEEPS
            && !self.pool.spinner().is_crowded()
        {
            return Duration::ZERO;
        }
        // Woken, and no task yet: a scheduler is about to bring one.
        let spin = if self.last_wait == Some(Waited::Woken) { LONGEST_SPIN } else { self.spin };
        spin + LONGEST_GRACE.min(self.spun_for / 4)
    }

    #[inline]
    fn learn_from(&mut self, waited: Duration) {
        self.unneeded_for += waited;
        self.flood.note_wait(waited);
        self.spin = if waited <= LONGEST_SPIN {
            self.spin.max(waited + waited).clamp(SHORTEST_SPIN, LONGEST_SPIN)
        } else if waited <= LONG_ABSENCE {
            self.spin / 2
        } else {
            Duration::ZERO
        };
    }
}

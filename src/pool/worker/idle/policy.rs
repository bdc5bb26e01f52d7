//! Decides what a worker does when it finds the queue empty.
//!
//! [`IdlePolicy`] is told what has happened since the last time, and answers with a [`Plan`]. It
//! reads no clock and nothing shared. `Idle::Adaptive` follows four rules:
//!
//! 1. **A spin is paid for in advance.** A stream of tasks earns a budget in proportion to its
//!    length. So a short burst ends in a short spin, and a steady stream outlasts a short delay.
//! 2. **A second spinner must be busy.** A worker that sees a task go to another was not needed for
//!    it. It spins on only while it has lately worked for longer than it has spun, or
//!    was woken soon after it went to sleep.
//! 3. **Only a yield shows that a CPU is shared.** It may cost a time slice, so a worker yields
//!    only with cause, and not for a long while after such a loss.
//! 4. **A flood is left to get ahead.** To chase its producer would pull each slot away while it is
//!    being written.

use std::mem;
use std::time::Duration;

use crate::pool::config::Idle;
use crate::wait::costs::{SWITCH, TIME_SLICE, TRANSFER, WAKE};

/// The longest gap within a stream. A sleeper sees a gap as up to one wake longer than it is, so
/// this covers every gap that is cheaper to spin through than to sleep through.
const LONGEST_GAP: Duration = WAKE.saturating_mul(2);
/// A stream earns this fraction of its length. A miss halves the budget, so misses waste at most
/// twice as much.
const BUDGET_DIVISOR: u32 = 8;
/// Well below a time slice, so that a spin is not mistaken for the loss of one.
const LONGEST_SPIN: Duration = TIME_SLICE.checked_div(3).unwrap();
/// The idle time without yields after one has cost a time slice. It keeps such losses to about a
/// thousandth of the time.
const COOL_DOWN: Duration = TIME_SLICE.saturating_mul(1000);
/// A pause pays if it gathers tasks faster than they could be chased, at one transfer each.
const PAUSE_TASKS: u32 = 32;
const PAUSE: Duration = TRANSFER.saturating_mul(PAUSE_TASKS);
/// The longest wait of a worker that chases a producer: a slot and the head, each there and back.
const CHASE: Duration = TRANSFER.saturating_mul(4);
/// More tasks than any but a flood brings in one time slice.
const SURE_FLOOD: u32 = (TIME_SLICE.as_nanos() / CHASE.as_nanos()) as u32;

/// How a wait for a task ended.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Ending {
    /// The spin saw a task, which another worker may then have taken.
    SawTask,
    /// Another thread woke the worker.
    Woken,
    /// The worker's time was up, or it found a reason not to sleep.
    #[default]
    ByItself,
}

/// One wait, as it turned out.
#[derive(Clone, Copy, Default)]
pub(super) struct Wait {
    pub(super) spun: Duration,
    pub(super) slept: Duration,
    pub(super) ending: Ending,
}

/// What a worker has seen since it last asked for a plan.
#[derive(Clone, Copy, Default)]
pub(super) struct Observation {
    pub(super) wait: Wait,
    /// The tasks that it ran after that wait, and the time that they took.
    pub(super) tasks: u32,
    pub(super) worked: Duration,
    /// The tasks submitted since the end of a pause, or the first yield of a spin.
    pub(super) submitted: u64,
    /// Whether its last yield let another thread run, which soon gave the CPU back.
    pub(super) cpu_is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plan {
    /// Do not look at the queue for this long.
    Pause(Duration),
    /// Spin for up to `spin`, and then sleep for up to `sleep`. A spin that `probes` yields now and
    /// then, to find out if its CPU is shared.
    Wait { spin: Duration, probes: bool, sleep: Duration },
}

pub(super) struct IdlePolicy {
    /// Whether the workers up to this one leave a CPU for a submitter.
    has_own_cpu: bool,

    /// The time spent waiting since the last task or wake.
    waited: Duration,
    /// The last plan's spin, and whether it could yield.
    spin: Duration,
    may_yield: bool,

    budget: Duration,
    /// The last gap that was part of a stream, and whether a longer one has come since.
    gap: Duration,
    has_stream_ended: bool,
    /// Whether the worker was woken and found no task, and whether one soon came the last time. A
    /// scheduler wakes a worker just before a timer is due.
    was_woken_early: bool,
    trusts_early_wakes: bool,

    /// Whether another worker has taken a task that this one saw, since its own last task.
    has_rival: bool,
    /// Its recent work, less its spinning.
    work_credit: Duration,

    /// Whether a task came just after a spin had given up, as if that had held up the submitter.
    suspects_shared_cpu: bool,
    cool_down: Duration,

    /// The tasks in a row with hardly a wait between them, and how many are taken for a flood.
    streak: u32,
    flood_streak: u32,
    has_paused: bool,
}

impl IdlePolicy {
    pub(super) fn new(worker_index: usize, cpus: usize) -> Self {
        Self {
            has_own_cpu: worker_index + 1 < cpus,
            waited: Duration::ZERO,
            spin: Duration::ZERO,
            may_yield: false,
            budget: Duration::ZERO,
            gap: LONGEST_GAP,
            has_stream_ended: true,
            was_woken_early: false,
            trusts_early_wakes: true,
            has_rival: false,
            work_credit: Duration::ZERO,
            suspects_shared_cpu: false,
            cool_down: Duration::ZERO,
            streak: 0,
            flood_streak: 2 * PAUSE_TASKS,
            has_paused: false,
        }
    }

    pub(super) fn plan(&mut self, idle: Idle, seen: Observation) -> Plan {
        self.learn_from_wait(seen);
        self.learn_from_work(seen);
        let may_spin = !matches!(idle, Idle::Park | Idle::Poll(_) | Idle::SpinFor(Duration::ZERO));
        if may_spin && self.is_flooded(seen) {
            (self.spin, self.may_yield) = (Duration::ZERO, false);
            return Plan::Pause(PAUSE);
        }
        let ((spin, probes), sleep) = match idle {
            Idle::Adaptive => (self.adaptive_spin(seen.cpu_is_shared), Duration::MAX),
            Idle::Park => ((Duration::ZERO, false), Duration::MAX),
            Idle::Poll(period) if !period.is_zero() => ((Duration::ZERO, false), period),
            Idle::Poll(_) | Idle::Spin => ((Duration::MAX, true), Duration::ZERO),
            Idle::SpinFor(limit) => ((limit.saturating_sub(self.waited), true), Duration::MAX),
        };
        self.spin = spin;
        self.may_yield =
            idle == Idle::Adaptive && !spin.is_zero() && (probes || seen.cpu_is_shared);
        Plan::Wait { spin, probes, sleep }
    }

    /// Whether a yield in this spin needs `submitted`. To count that costs a submit a cache miss.
    pub(super) fn judges_yields(&self) -> bool {
        self.may_yield
    }

    /// A gap ends with a task or a wake, and may span several waits.
    fn learn_from_wait(&mut self, seen: Observation) {
        let Observation { wait, tasks, worked, .. } = seen;
        // Whatever a spin took beyond its limit, another thread had the CPU.
        let spun = wait.spun.min(self.spin);
        self.waited += spun + wait.slept + if tasks == 0 { worked } else { Duration::ZERO };
        self.work_credit = self.work_credit.saturating_sub(spun);
        self.has_rival = tasks == 0 && (self.has_rival || wait.ending == Ending::SawTask);
        // A time slice that went to a flooding producer was put to the best use.
        let has_lost_slice = wait.spun > TIME_SLICE && seen.submitted < SURE_FLOOD.into();
        self.cool_down = match self.may_yield && has_lost_slice {
            true => COOL_DOWN,
            false => self.cool_down.saturating_sub(wait.spun + wait.slept),
        };
        let has_missed = wait.ending != Ending::SawTask && self.spin > SWITCH;
        // A second miss in a row: the submitter may well be unable to run during a spin.
        if has_missed && self.suspects_shared_cpu {
            self.budget = Duration::ZERO;
        }
        if has_missed || wait.ending == Ending::SawTask {
            self.suspects_shared_cpu = has_missed && wait.slept <= LONGEST_GAP;
        }
        if tasks == 0 && wait.ending != Ending::Woken {
            return;
        }

        let gap = mem::take(&mut self.waited);
        self.has_stream_ended = gap > LONGEST_GAP;
        if has_missed || self.has_stream_ended {
            self.budget /= 2;
        }
        if !self.has_stream_ended {
            self.gap = gap;
            if wait.ending == Ending::Woken {
                // The wake rule wanted it back at once, so it was needed after all.
                self.work_credit += LONGEST_GAP;
            }
            self.budget += gap / BUDGET_DIVISOR;
        }
        if mem::replace(&mut self.was_woken_early, tasks == 0) {
            self.trusts_early_wakes = tasks > 0 && !self.has_stream_ended;
        }
        if gap >= CHASE {
            self.streak = 0;
        }
    }

    fn learn_from_work(&mut self, Observation { tasks, worked, .. }: Observation) {
        // A long task says no more about the next gap than a short one, and may have been blocked.
        let worked = if tasks == 0 { Duration::ZERO } else { worked.min(LONGEST_GAP) };
        self.budget = LONGEST_SPIN.min(self.budget + worked / BUDGET_DIVISOR);
        self.work_credit = LONGEST_SPIN.min(self.work_credit + worked);
        self.streak = self.streak.saturating_add(tasks);
    }

    /// A sender that awaits each task or batch also makes streaks, but a pause brings it to a halt.
    /// Each such mistake makes the next one rarer.
    fn is_flooded(&mut self, seen: Observation) -> bool {
        let is_flooded = match self.has_paused {
            true => seen.tasks >= PAUSE_TASKS && seen.submitted > 0,
            false => self.streak >= self.flood_streak,
        };
        if self.has_paused {
            self.streak = 0;
            self.flood_streak =
                if is_flooded { 2 * PAUSE_TASKS } else { SURE_FLOOD.min(4 * self.flood_streak) };
        }
        self.has_paused = is_flooded;
        is_flooded
    }

    /// How long to spin, and whether to probe.
    fn adaptive_spin(&self, cpu_is_shared: bool) -> (Duration, bool) {
        let needs_yields = cpu_is_shared || !self.has_own_cpu;
        if needs_yields && !self.cool_down.is_zero() {
            return (Duration::ZERO, false);
        }
        let has_doubts = self.suspects_shared_cpu || !self.has_own_cpu;
        let probes = has_doubts && self.cool_down.is_zero();
        let is_paid = self.budget >= self.gap;
        let expects_timer = self.was_woken_early && self.trusts_early_wakes && self.has_own_cpu;
        let limit = if expects_timer || is_paid && probes && !cpu_is_shared {
            // Long enough to reach the timer, or the first yield.
            self.budget.max(LONGEST_GAP)
        } else if is_paid {
            self.budget.max(SWITCH)
        } else if !self.has_stream_ended && (cpu_is_shared || !has_doubts) {
            // To go to sleep would cost as much.
            SWITCH
        } else {
            Duration::ZERO
        };
        let spin = limit.saturating_sub(self.waited);
        (if self.has_rival { spin.min(self.work_credit) } else { spin }, probes)
    }
}

//! Plays arrivals of tasks to one policy, and checks what its plans would have cost.

use std::mem;
use std::time::Duration;

use super::policy::{Ending, IdlePolicy, Observation, Plan, Wait};
use crate::pool::config::Idle;

const US: Duration = Duration::from_micros(1);
const MS: Duration = Duration::from_millis(1);
const NONE: Duration = Duration::ZERO;

struct Worker {
    policy: IdlePolicy,
    idle: Idle,
    seen: Observation,
    task_length: Duration,
    spun: Duration,
    sleeps: u32,
}

impl Worker {
    fn new(index: usize, cpus: usize) -> Self {
        let (policy, seen) = (IdlePolicy::new(index, cpus), Observation::default());
        Self { policy, idle: Idle::Adaptive, seen, task_length: US / 4, spun: NONE, sleeps: 0 }
    }

    /// One that has served a steady stream for a long time.
    fn warm(index: usize, cpus: usize) -> Self {
        let mut worker = Self::new(index, cpus);
        worker.stream(10 * US, 1000);
        (worker.spun, worker.sleeps) = (NONE, 0);
        worker
    }

    fn plan(&mut self) -> Plan {
        self.policy.plan(self.idle, mem::take(&mut self.seen))
    }

    /// The next spin, and whether it probes.
    fn spin(&mut self) -> (Duration, bool) {
        let Plan::Wait { spin, probes, .. } = self.plan() else { panic!("a pause") };
        (spin, probes)
    }

    fn end_wait(&mut self, spun: Duration, slept: Duration, tasks: u32) {
        let ending = if slept.is_zero() { Ending::SawTask } else { Ending::Woken };
        let (wait, worked) = (Wait { spun, slept, ending }, self.task_length * tasks);
        self.seen = Observation { wait, tasks, worked, ..Observation::default() };
        self.spun += spun;
        self.sleeps += u32::from(ending == Ending::Woken);
    }

    /// A task comes after `gap`, and this worker gets `tasks`. Returns whether it was awake.
    fn wait(&mut self, gap: Duration, tasks: u32) -> bool {
        let spun = self.spin().0.min(gap);
        self.end_wait(spun, gap - spun, tasks);
        spun == gap
    }

    fn stream(&mut self, gap: Duration, tasks: u32) {
        (0..tasks).for_each(|_| _ = self.wait(gap, 1));
    }

    /// On the CPU of a submitter that is busy for 10 µs before each task. True if it probed.
    fn wait_on_submitters_cpu(&mut self) -> bool {
        let (spin, probes) = self.spin();
        if probes && !spin.is_zero() {
            self.end_wait(3 * MS, NONE, 1);
            return true;
        }
        self.end_wait(spin, 10 * US, 1);
        false
    }

    /// Runs tasks in a row until it pauses, and returns how many.
    fn tasks_until_pause(&mut self) -> u32 {
        let mut pauses = || {
            self.end_wait(NONE, NONE, 1);
            matches!(self.plan(), Plan::Pause(_))
        };
        (1..100_000).find(|_| pauses()).unwrap()
    }
}

#[test]
fn a_steady_stream_soon_finds_the_worker_awake() {
    for micros in [1, 2, 5, 20, 45] {
        let mut worker = Worker::new(0, 2);
        worker.stream(micros * US, 1000);
        assert!(worker.sleeps <= 10, "{} sleeps at {micros} us", worker.sleeps);
    }
}

#[test]
fn a_stream_outlasts_a_short_delay_and_resumes_at_once_after_a_long_one() {
    let mut worker = Worker::warm(0, 2);
    assert!(worker.wait(200 * US, 1));
    assert!(!worker.wait(4 * MS, 1));
    assert!(worker.wait(20 * US, 1));
}

#[test]
fn rare_tasks_end_all_spinning() {
    for gap in [60 * US, 200 * US, MS, 3_600_000 * MS] {
        let mut worker = Worker::warm(0, 2);
        worker.stream(gap, 10);
        assert!(worker.spun <= 500 * US);
        assert_eq!(worker.spin().0, NONE);
    }
}

#[test]
fn a_small_burst_ends_in_a_short_spin() {
    for (gap, tasks) in [(US, 3), (US, 15), (10 * US, 3)] {
        let mut worker = Worker::new(0, 2);
        for _ in 0..100 {
            worker.stream(gap, tasks);
            worker.spun = NONE;
            worker.wait(MS, 1);
            assert!(worker.spun <= 12 * US, "{:?} after {tasks} tasks", worker.spun);
        }
    }
}

#[test]
fn a_worker_that_loses_tasks_to_another_spins_on_only_if_it_is_busy() {
    // It gets every other task, and so waits for twice the gap.
    for (gap, stays) in [(10 * US, false), (US, false), (US * 2 / 5, true)] {
        let mut worker = Worker { task_length: US, ..Worker::warm(1, 16) };
        worker.wait(US, 50);
        let stayed = (0..10_000).all(|_| worker.wait(gap, 0) && worker.wait(gap, 1));
        assert_eq!(stayed, stays, "{gap:?}");
    }
}

#[test]
fn a_second_worker_that_was_woken_soon_after_its_sleep_outlasts_a_lost_task() {
    for (slept, stays) in [(10 * US, true), (MS, false)] {
        let mut worker = Worker::warm(1, 16);
        assert!(worker.wait(10 * US, 0) && !worker.wait(slept, 1));
        assert_eq!(worker.wait(10 * US, 0) && worker.wait(10 * US, 1), stays);
    }
}

#[test]
fn a_worker_without_a_rival_spins_whatever_its_index() {
    let mut worker = Worker::warm(7, 16);
    worker.stream(20 * US, 1000);
    assert_eq!(worker.sleeps, 0);
}

#[test]
fn a_wake_without_a_task_starts_a_spin_only_while_tasks_follow() {
    let mut worker = Worker::new(0, 2);
    let mut wake_early = |by| {
        worker.wait(MS, 0);
        worker.wait(by, 1)
    };
    assert!(wake_early(30 * US) && wake_early(30 * US));
    assert!(!wake_early(MS));
    assert!(!wake_early(30 * US) && wake_early(30 * US));
}

#[test]
fn only_a_worker_with_cause_probes() {
    assert!(!Worker::warm(0, 2).spin().1);
    assert!(Worker::warm(1, 2).spin().1);
    for (slept, probes) in [(10 * US, true), (MS, false)] {
        let mut worker = Worker::warm(0, 2);
        let spin = worker.spin().0;
        worker.end_wait(spin, slept, 1);
        assert_eq!(worker.spin().1, probes);
    }
}

#[test]
fn beside_a_busy_submitter_a_worker_seldom_yields_and_hardly_spins() {
    for (index, cpus) in [(0, 2), (1, 2), (0, 1)] {
        let mut worker = Worker::new(index, cpus);
        // This takes a second, which is more than one cool-down and less than two.
        let probes = (0..100_000).filter(|_| worker.wait_on_submitters_cpu()).count();
        assert_eq!(probes, 2);
        let most = if index + 1 < cpus { 200 * MS } else { NONE };
        assert!(worker.spun - 6 * MS <= most, "{:?}", worker.spun);
    }
}

#[test]
fn a_time_slice_that_went_to_a_flood_starts_no_cool_down() {
    for (submitted, yields_again) in [(300, false), (8000, true)] {
        let mut worker = Worker::warm(1, 2);
        assert!(worker.wait_on_submitters_cpu() && worker.policy.judges_yields());
        worker.seen.submitted = submitted;
        assert_eq!(worker.spin().1, yields_again);
    }
}

#[test]
fn pauses_go_on_while_a_flood_flows_and_grow_rare_for_a_sender_that_waits() {
    let mut worker = Worker::new(0, 2);
    let mut streak = worker.tasks_until_pause();
    for (tasks, submitted, is_flood) in [(300, 20, true), (300, 0, false), (1, 1, false)] {
        worker.seen = Observation { tasks, submitted, ..Observation::default() };
        assert_eq!(matches!(worker.plan(), Plan::Pause(_)), is_flood);
        if !is_flood {
            let before = mem::replace(&mut streak, worker.tasks_until_pause());
            assert!(streak > 2 * before);
        }
    }
}

#[test]
fn a_worker_that_is_not_to_spin_does_not_pause_either() {
    for (idle, sleep) in
        [(Idle::Park, Duration::MAX), (Idle::SpinFor(NONE), Duration::MAX), (Idle::Poll(MS), MS)]
    {
        let mut worker = Worker { idle, ..Worker::new(0, 2) };
        worker.end_wait(NONE, NONE, u32::MAX);
        let Plan::Wait { spin, sleep: planned, .. } = worker.plan() else { panic!("a pause") };
        assert_eq!((spin, planned), (NONE, sleep));
    }
}

#[test]
fn spin_for_counts_from_the_last_task_or_wake() {
    for limit in [5 * MS, Duration::MAX] {
        let mut worker = Worker { idle: Idle::SpinFor(limit), ..Worker::new(0, 2) };
        assert!(worker.wait(MS, 0) && worker.wait(MS, 0));
        assert_eq!(worker.spin().0, limit - 2 * MS);
        for (slept, tasks) in [(NONE, 1), (MS, 0)] {
            worker.end_wait(MS, slept, tasks);
            assert_eq!(worker.spin().0, limit);
        }
    }
}

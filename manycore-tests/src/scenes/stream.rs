//! Light work after a busy spell: how many cores it keeps awake, and how soon its tasks start.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::options::Options;
use crate::machine::{self, NS, Profile, Time, US, now, work};

const BUSY_TASK: Time = 20 * US;
const TASK: Time = US;
/// With this gap, the tasks are a twentieth of one core's work.
pub(super) const LIGHT_GAP: Time = 20 * TASK;
/// As many again come first, and are not counted.
const TASKS: usize = 300;

pub(super) struct Stream {
    /// The submitter's is not counted.
    pub(super) cores_awake: f64,
    /// From submit to start, sorted.
    latencies: Vec<Time>,
    in_execute: Time,
    profile: Option<Profile>,
}

/// One thread submits to a worker on each other core, with random gaps of `gap` on average.
pub(super) fn run(cores: usize, gap: Time, options: Options) -> Stream {
    machine::run(options.machine_for(cores), move || {
        let pool = options.open_pool(cores - 1);
        let mut random = fastrand::Rng::with_seed(options.machine.seed);
        // The busy spell needs every worker at first, and then half of them. That leaves each with
        // a history of short waits.
        (0..10 * cores).for_each(|_| _ = pool.execute(|| work(BUSY_TASK)));
        for _ in 0..100 * cores {
            work(random.u64(..=4 * BUSY_TASK / cores as Time));
            _ = pool.execute(|| work(BUSY_TASK));
        }

        let mut send_tasks = || {
            let (latencies, mut in_execute) = (Arc::new(Mutex::new(Vec::new())), 0);
            for _ in 0..TASKS {
                work(gap / 2 + random.u64(..=gap));
                let (sent, latencies) = (now(), latencies.clone());
                let task = move || {
                    latencies.lock().unwrap().push(now().saturating_sub(sent));
                    work(TASK);
                };
                pool.execute(task).unwrap();
                in_execute += now() - sent;
            }
            (latencies, in_execute / TASKS as Time)
        };
        send_tasks();
        options.profiles.then(machine::start_profile);
        let (start, used) = (now(), machine::cpu_time_of_others());
        let (latencies, in_execute) = send_tasks();
        let cores_awake = (machine::cpu_time_of_others() - used) as f64 / (now() - start) as f64;
        let profile = machine::take_profile();
        pool.wait_idle();
        let mut latencies = latencies.lock().unwrap().clone();
        latencies.sort_unstable();
        Stream { cores_awake, latencies, in_execute, profile }
    })
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p99] = [50, 99].map(|percent| self.latencies[TASKS * percent / 100] / NS);
        let (awake, inside) = (self.cores_awake, self.in_execute / NS);
        write!(f, "{awake:.1} cores awake; start p50 {p50} ns, p99 {p99} ns; ")?;
        write!(f, "{inside} ns in execute")?;
        self.profile.iter().try_for_each(|profile| write!(f, "\n{}", profile.report(TASKS as u64)))
    }
}

#[test]
fn light_work_after_a_busy_spell_keeps_one_core_awake() {
    for (cores, gap) in [(16, LIGHT_GAP), (16, 3 * US), (64, LIGHT_GAP)] {
        let (options, _) = Options::parse(std::iter::empty()).unwrap();
        let stream = run(cores, gap, options);
        assert!(stream.cores_awake < 1.5 && stream.latencies[TASKS / 2] < US, "{cores}: {stream}");
    }
}

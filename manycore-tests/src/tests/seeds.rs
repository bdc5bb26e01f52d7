//! Runs a test on many machines, each chosen by a seed.
//!
//! `MANYCORE_SEEDS` sets how many, and `MANYCORE_FIRST_SEED` where they start.

use fastrand::Rng;

use crate::machine::{self, MS, NS, Settings, Stalls, US};
use crate::scenes::{QUEUES, QueueKind};

const SEEDS: u64 = 8;

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("it must be a number"))
}

/// Runs `test` as the main thread, once for each seed and each kind of queue.
pub(super) fn for_each_seed(test: impl Fn(QueueKind, &mut Rng) + Copy + 'static) {
    let first = variable("MANYCORE_FIRST_SEED", 1);
    for seed in first..first + variable("MANYCORE_SEEDS", SEEDS) {
        for &queue in QUEUES {
            // The harness shows this only if the test fails.
            println!("seed {seed}, {} queue", queue.0);
            let mut random = Rng::with_seed(seed);
            machine::run(settings(seed, &mut random), move || test(queue, &mut random));
        }
    }
}

pub(super) fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Slices are far shorter than Linux's, and stalls far commoner, so that a short run has many.
pub(super) fn settings(seed: u64, random: &mut Rng) -> Settings {
    Settings {
        cores: [64, 16, 64, 3][seed as usize % 4],
        transfer: pick(random, &[10, 33, 100]) * NS,
        seed,
        time_slice: pick(random, &[5, 50, 500]) * US,
        stalls: Some(Stalls {
            every: pick(random, &[100, 1000, 10_000]),
            longest: pick(random, &[10 * US, 100 * US, 2 * MS]),
        }),
        step_limit: 400_000_000,
    }
}

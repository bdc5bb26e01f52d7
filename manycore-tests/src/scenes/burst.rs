//! One long task for each worker of a sleeping pool.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::options::Options;
use crate::machine::{self, MS, Time, US, now, work};

pub(super) struct Burst {
    submitter_held: Time,
    last_start: Time,
}

pub(super) fn run(cores: usize, options: Options) -> Burst {
    machine::run(options.machine_for(cores), move || {
        let (pool, last_start) = (options.open_pool(cores - 1), Arc::new(AtomicU64::new(0)));
        work(5 * MS);
        let start = now();
        for last_start in vec![last_start.clone(); cores - 1] {
            let task = move || {
                last_start.fetch_max(now(), Relaxed);
                work(MS);
            };
            pool.execute(task).unwrap();
        }
        let submitter_held = now() - start;
        // To wait for the pool at once might wake workers that the submits have left asleep.
        work(2 * MS);
        pool.wait_idle();
        Burst { submitter_held, last_start: last_start.load(Relaxed) - start }
    })
}

impl fmt::Display for Burst {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [held, last] =
            [self.submitter_held, self.last_start].map(|time| time as f64 / US as f64);
        write!(f, "submitter held {held:.1} us, last start after {last:.1} us")
    }
}

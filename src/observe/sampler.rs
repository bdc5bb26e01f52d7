//! Copies counts that are kept anyway to the `metrics` recorder, so that no task pays for them.
//!
//! It publishes changes, so two pools of one name add up, and one that has ended leaves no gauge.

use std::time::Duration;
use std::{io, mem};

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};

use crate::sync::{Mutex, lock, thread};
use crate::unwind::swallow;

const PERIOD: Duration = Duration::from_secs(1);

/// A name without the prefix, a description, and a value. A counter's name ends in `_total`.
pub(crate) type Reading = (&'static str, &'static str, f64);

pub(crate) struct Sample {
    /// The same names each time.
    pub(crate) readings: Vec<Reading>,
    pub(crate) is_last: bool,
}

enum Meter {
    Counter(Counter),
    Gauge(Gauge),
}

struct Watched {
    sample: Box<dyn Fn() -> Sample + Send>,
    /// Each with the value that it was last given.
    meters: Vec<(Meter, f64)>,
}

struct Registry {
    watched: Vec<Watched>,
    has_thread: bool,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { watched: Vec::new(), has_thread: false });

impl Meter {
    fn register(pool: &str, (name, description, _): Reading) -> Self {
        let (name, labels) = (format!("ctlpool_{name}"), [("pool", pool.to_owned())]);
        if name.ends_with("_total") {
            describe_counter!(name.clone(), description);
            Self::Counter(counter!(name, &labels))
        } else {
            describe_gauge!(name.clone(), description);
            Self::Gauge(gauge!(name, &labels))
        }
    }
}

impl Watched {
    /// Returns whether it is to be sampled again.
    fn publish(&mut self) -> bool {
        let Sample { readings, is_last } = (self.sample)();
        for ((meter, last), (.., value)) in self.meters.iter_mut().zip(readings) {
            match meter {
                Meter::Counter(counter) => {
                    counter.increment((value - mem::replace(last, value)) as u64)
                }
                Meter::Gauge(gauge) => {
                    match (mem::replace(last, value), if is_last { 0.0 } else { value }) {
                        // An unbounded limit cannot be taken back by subtraction.
                        (old, new) if old.is_infinite() || new.is_infinite() => gauge.set(new),
                        (old, new) => gauge.increment(new - old),
                    }
                }
            }
        }
        !is_last
    }
}

/// Publishes `sample` now and every second, with the recorder that is in force now. If the thread
/// for that cannot be started, the next call tries again.
pub(crate) fn watch(pool: &str, sample: impl Fn() -> Sample + Send + 'static) -> io::Result<()> {
    let meters = sample().readings.into_iter().map(|reading| (Meter::register(pool, reading), 0.0));
    let mut watched = Watched { meters: meters.collect(), sample: Box::new(sample) };
    if !watched.publish() {
        return Ok(());
    }
    let mut registry = lock(&REGISTRY);
    registry.watched.push(watched);
    if !registry.has_thread {
        thread::Builder::new().name("ctlpool-metrics".into()).spawn(keep_publishing)?;
        registry.has_thread = true;
    }
    Ok(())
}

fn keep_publishing() {
    loop {
        thread::sleep(PERIOD);
        swallow(publish_metrics);
        let mut registry = lock(&REGISTRY);
        if registry.watched.is_empty() {
            registry.has_thread = false;
            return;
        }
    }
}

/// Brings the counters and gauges of all pools with [metrics](crate::Builder::metrics) up to date.
///
/// A thread does this every second. Call it for exact figures: before a scrape, or at exit.
pub fn publish_metrics() {
    let ended: Vec<_> =
        lock(&REGISTRY).watched.extract_if(.., |watched| !watched.publish()).collect();
    // Outside the lock: this may drop a pool's hooks.
    drop(ended);
}

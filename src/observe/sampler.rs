//! Copies counts that are kept anyway to the `metrics` recorder, so that no task pays for them.
//!
//! Pools of one name add up, and one that has ended adds nothing to a gauge.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;
use std::{io, mem};

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};

use super::recorder::RecorderId;
use crate::sync::{Mutex, lock, thread, thread_local};
use crate::unwind::{QuietDrop, swallow};

const PERIOD: Duration = Duration::from_secs(1);

/// A name without the prefix, a description, and a value. A counter's name ends in `_total`.
pub(crate) type Reading = (&'static str, &'static str, f64);

/// How far a pool, a scheduler or an overflow layer is in its life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Life {
    Running,
    /// It has ended, but a handle is left, whose refusals still count.
    Ended,
    /// It has ended, and no handle is left. This is its last sample.
    Gone,
}

impl Life {
    pub(crate) fn of(has_ended: bool, has_handles: bool) -> Self {
        match (has_ended, has_handles) {
            (false, _) => Self::Running,
            (true, true) => Self::Ended,
            (true, false) => Self::Gone,
        }
    }
}

pub(crate) struct Sample {
    /// Read before the readings, so that those of a last sample are final.
    pub(crate) life: Life,
    /// The same names each time.
    pub(crate) readings: Vec<Reading>,
}

enum Meter {
    Counter(Counter),
    Gauge(Gauge),
}

struct Watched {
    sample: Box<dyn Fn() -> Sample + Send>,
    recorder: RecorderId,
    /// Each with the value that it was last given.
    meters: Vec<(QuietDrop<Meter>, f64)>,
}

struct Registry {
    by_pool_name: BTreeMap<String, Vec<Watched>>,
    has_thread: bool,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { by_pool_name: BTreeMap::new(), has_thread: false });

thread_local! {
    /// Keeps a recorder that calls back from waiting for the lock that its own thread holds.
    static IS_PUBLISHING: Cell<bool> = const { Cell::new(false) };
}

impl Meter {
    fn register(pool: &str, (name, description, _): Reading) -> QuietDrop<Self> {
        let (name, labels) = (format!("ctlpool_{name}"), [("pool", pool.to_owned())]);
        if name.ends_with("_total") {
            describe_counter!(name.clone(), description);
            QuietDrop::new(Self::Counter(counter!(name, &labels)))
        } else {
            describe_gauge!(name.clone(), description);
            QuietDrop::new(Self::Gauge(gauge!(name, &labels)))
        }
    }
}

/// Sources that have given their last sample. They must be dropped outside the lock, since they
/// hold hooks.
#[derive(Default)]
struct Gone(Vec<Watched>);

impl Drop for Gone {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|watched| swallow(|| drop(watched)));
    }
}

/// Calls the recorder, which is user code, under the registry's lock.
fn publish(pool: &str, same_name: &mut Vec<Watched>, gone: &mut Gone) {
    IS_PUBLISHING.with(|flag| flag.set(true));
    let mut sums = BTreeMap::<&str, (Vec<Gauge>, f64)>::new();
    let ended = same_name.extract_if(.., |watched| {
        let Sample { life, readings } = (watched.sample)();
        for ((meter, last), reading @ (name, _, value)) in watched.meters.iter_mut().zip(readings) {
            // An exporter may have forgotten a metric that was idle, and then ignores its old
            // handle.
            if watched.recorder.is_current() {
                swallow(|| *meter = Meter::register(pool, reading));
            }
            match &**meter {
                Meter::Counter(counter) => {
                    swallow(|| counter.increment((value - mem::replace(last, value)) as u64))
                }
                Meter::Gauge(gauge) => {
                    // An earlier pool of this name may have had another recorder, or none.
                    let (gauges, sum) = sums.entry(name).or_default();
                    gauges.push(gauge.clone());
                    *sum += if life == Life::Running { value } else { 0.0 };
                }
            }
        }
        life == Life::Gone
    });
    gone.0.extend(ended);
    for (gauges, sum) in sums.into_values() {
        gauges.into_iter().for_each(|gauge| swallow(move || gauge.set(sum)));
    }
    IS_PUBLISHING.with(|flag| flag.set(false));
}

/// Publishes `sample` now and every second, with the recorder that is in force now. If the thread
/// for that cannot be started, the next call tries again.
pub(crate) fn watch(pool: &str, sample: impl Fn() -> Sample + Send + 'static) -> io::Result<()> {
    if IS_PUBLISHING.with(Cell::get) {
        return Err(io::Error::other(
            "this is a call from the recorder, which is being published to",
        ));
    }
    let meters = sample().readings.into_iter().map(|reading| (Meter::register(pool, reading), 0.0));
    let watched = Watched {
        meters: meters.collect(),
        recorder: RecorderId::current(),
        sample: Box::new(sample),
    };
    let mut gone = Gone::default();
    let mut registry = lock(&REGISTRY);
    let same_name = registry.by_pool_name.entry(pool.to_owned()).or_default();
    same_name.push(watched);
    publish(pool, same_name, &mut gone);
    if !registry.has_thread {
        thread::Builder::new().name("ctlpool-metrics".into()).spawn(keep_publishing)?;
        registry.has_thread = true;
    }
    Ok(())
}

fn keep_publishing() {
    loop {
        thread::sleep(PERIOD);
        publish_metrics();
        let mut registry = lock(&REGISTRY);
        if registry.by_pool_name.is_empty() {
            registry.has_thread = false;
            return;
        }
    }
}

/// Brings the counters and gauges of all pools with [metrics](crate::Builder::metrics) up to date.
///
/// A thread does this every second. Call it for exact figures: before a scrape, or at exit.
pub fn publish_metrics() {
    if IS_PUBLISHING.with(Cell::get) {
        return;
    }
    let mut gone = Gone::default();
    lock(&REGISTRY).by_pool_name.retain(|pool, same_name| {
        publish(pool, same_name, &mut gone);
        !same_name.is_empty()
    });
}

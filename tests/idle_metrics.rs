//! Metrics under an exporter that forgets those that are idle. It needs a recorder of its own.

mod support;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use ctlpool::{Builder, publish_metrics};
use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};
use support::eventually;

#[derive(Default)]
struct Samples(AtomicUsize);

impl HistogramFn for Samples {
    fn record(&self, _: f64) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Metrics by name. As in a real exporter, the handle of a forgotten one still accepts values.
struct Table<T>(Mutex<BTreeMap<String, Arc<T>>>);

impl<T: Default> Table<T> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn register(&self, key: &Key) -> Arc<T> {
        self.0.lock().unwrap().entry(key.name().to_owned()).or_default().clone()
    }

    fn get(&self, name: &str) -> Option<Arc<T>> {
        self.0.lock().unwrap().get(&format!("ctlpool_{name}")).cloned()
    }

    fn forget(&self) -> Vec<Arc<T>> {
        std::mem::take(&mut *self.0.lock().unwrap()).into_values().collect()
    }
}

static COUNTERS: Table<AtomicU64> = Table::new();
static GAUGES: Table<AtomicU64> = Table::new();
static HISTOGRAMS: Table<Samples> = Table::new();

struct Forgetful;

impl Recorder for Forgetful {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(COUNTERS.register(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(GAUGES.register(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(HISTOGRAMS.register(key))
    }
}

#[test]
fn forgotten_metrics_come_back_and_no_samples_go_on_into_the_old_histograms() {
    metrics::set_global_recorder(Forgetful).unwrap();
    let pool = Builder::single().metrics(true).build().unwrap();
    let run = |tasks| {
        (0..tasks).for_each(|_| pool.execute(|| ()).unwrap());
        pool.wait_idle();
        publish_metrics();
    };
    let samples = || {
        let count = |name| HISTOGRAMS.get(name).map_or(0, |samples| samples.0.load(SeqCst));
        ["task_wait_seconds", "task_run_seconds"].map(count)
    };
    run(10);
    assert_eq!(samples(), [10, 10]);

    for _round in 0..2 {
        let (_, _, forgotten) = (COUNTERS.forget(), GAUGES.forget(), HISTOGRAMS.forget());
        let lost = || forgotten.iter().map(|samples| samples.0.load(SeqCst)).sum::<usize>();
        let completed_before = pool.stats().completed;
        // A real exporter forgets only after a long pause. Here a worker's handles may be so new
        // that it uses them for a moment more.
        eventually("the histograms are back", || {
            run(1);
            !samples().contains(&0)
        });

        let (samples_before, lost_before) = (samples(), lost());
        run(1000);
        assert_eq!((samples(), lost()), (samples_before.map(|count| count + 1000), lost_before));
        let completed = COUNTERS.get("tasks_completed_total").unwrap().load(SeqCst);
        assert_eq!(completed, pool.stats().completed - completed_before);
        assert_eq!(f64::from_bits(GAUGES.get("max_threads").unwrap().load(SeqCst)), 1.0);
    }
}

//! The two histograms, which each task writes.
//!
//! An exporter may forget a metric that has been idle. Samples for a forgotten histogram are never
//! exported and never freed. So each thread asks the recorder for the histograms again whenever
//! its own copies are more than a moment old.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Histogram, Key, Level, Metadata, Unit, describe_histogram, with_recorder};

use super::recorder::RecorderId;
use crate::sync::thread_local;
use crate::unwind::{QuietDrop, swallow};
use crate::wait::Moment;

const WAIT: &str = "ctlpool_task_wait_seconds";
const RUN: &str = "ctlpool_task_run_seconds";

/// Far below any exporter's idle time-out, and far above the time that a lookup takes.
const REFRESH_AFTER: Duration = Duration::from_millis(10);

thread_local! {
    static COPY: Cell<Option<ThreadCopy>> = const { Cell::new(None) };
}

struct ThreadCopy {
    /// Their address tells one pool from another.
    keys: Arc<Keys>,
    histograms: Histograms,
    made_at: Moment,
}

struct Keys {
    wait: Key,
    run: Key,
}

struct Histograms {
    wait: QuietDrop<Histogram>,
    run: QuietDrop<Histogram>,
}

impl Keys {
    /// Unlike the `histogram!` macro, this allocates nothing.
    fn register(&self) -> Histograms {
        static METADATA: Metadata<'_> =
            Metadata::new(module_path!(), Level::INFO, Some(module_path!()));
        let register =
            |key| QuietDrop::new(with_recorder(|it| it.register_histogram(key, &METADATA)));
        Histograms { wait: register(&self.wait), run: register(&self.run) }
    }
}

pub(super) struct Timings {
    keys: Arc<Keys>,
    recorder: RecorderId,
    /// For threads on which another recorder is in force than when the pool was built.
    original: Histograms,
}

impl Timings {
    pub(super) fn register(pool: &str) -> Self {
        let wait_text = "Time from a task's acceptance, or a timer's due, to its start.";
        describe_histogram!(WAIT, Unit::Seconds, wait_text);
        describe_histogram!(RUN, Unit::Seconds, "Time that a task ran for.");
        let key = |name| Key::from_parts(name, &[("pool", pool.to_owned())]);
        let keys = Arc::new(Keys { wait: key(WAIT), run: key(RUN) });
        Self { original: keys.register(), recorder: RecorderId::current(), keys }
    }

    /// Records a task's wait, unless that began at `Moment::NEVER`, and returns its start.
    pub(super) fn start(&self, waiting_since: Moment) -> Moment {
        let now = Moment::now();
        if waiting_since != Moment::NEVER {
            self.record(now, |histograms| histograms.wait.record(now.since(waiting_since)));
        }
        now
    }

    pub(super) fn end(&self, start: Moment) {
        let now = Moment::now();
        self.record(now, |histograms| histograms.run.record(now.since(start)));
    }

    fn record(&self, now: Moment, record: impl FnOnce(&Histograms)) {
        // The copy is taken out while the recorder runs, since that may run a task of its own.
        swallow(|| {
            let is_fresh = |copy: &ThreadCopy| {
                Arc::ptr_eq(&copy.keys, &self.keys) && now.since(copy.made_at) < REFRESH_AFTER
            };
            let copy = COPY.try_with(Cell::take).ok().flatten().filter(is_fresh).or_else(|| {
                let histograms = self.recorder.is_current().then(|| self.keys.register())?;
                Some(ThreadCopy { keys: self.keys.clone(), histograms, made_at: now })
            });
            record(copy.as_ref().map_or(&self.original, |copy| &copy.histograms));
            _ = COPY.try_with(|kept| kept.set(copy));
        });
    }
}

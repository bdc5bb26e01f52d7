//! The two histograms, which each task writes.

use metrics::{Histogram, Unit, describe_histogram, histogram};

use crate::wait::Moment;

const WAIT: &str = "ctlpool_task_wait_seconds";
const RUN: &str = "ctlpool_task_run_seconds";

pub(super) struct Timings {
    wait: Histogram,
    run: Histogram,
}

/// Records a run as it ends, by a panic too.
pub(super) struct Running<'a>(&'a Histogram, Moment);

impl Timings {
    pub(super) fn register(pool: &str) -> Self {
        describe_histogram!(
            WAIT,
            Unit::Seconds,
            "Time from a task's acceptance, or a timer's due, to its start."
        );
        describe_histogram!(RUN, Unit::Seconds, "Time that a task ran for.");
        let labels = [("pool", pool.to_owned())];
        Self { wait: histogram!(WAIT, &labels), run: histogram!(RUN, &labels) }
    }

    pub(super) fn start(&self, waiting_since: Moment) -> Running<'_> {
        let now = Moment::now();
        if waiting_since != Moment::NEVER {
            self.wait.record(now.since(waiting_since));
        }
        Running(&self.run, now)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.record(Moment::now().since(self.1));
    }
}

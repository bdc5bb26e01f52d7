//! Publishes the layer's statistics and limits, if its pool has metrics turned on.

use std::io;

use super::codec::Storable;
use super::send::OverflowHandle;
use super::state::OutboxStage;
use crate::observe::{Life, Reading, Sample};

impl<J: Storable> OverflowHandle<J> {
    pub(super) fn watch(&self) -> io::Result<()> {
        let jobs = self.clone();
        self.pool.layer_api().reporter().watch(move || Sample {
            life: Life::of(jobs.layer.outbox.stage() == OutboxStage::Closed, jobs.has_clones()),
            readings: jobs.readings(),
        })
    }

    #[rustfmt::skip]
    fn readings(&self) -> Vec<Reading> {
        let (stats, settings) = (self.stats(), self.layer.settings);
        vec![
            ("overflow_running_jobs", "Jobs that are running.", stats.running as f64),
            ("overflow_buffered_jobs", "Writes that await their confirm.", stats.buffered as f64),
            ("overflow_stranded_jobs", "Jobs that no store can take.", stats.stranded as f64),
            ("overflow_store_failing", "1 while the store fails.", stats.store_error.is_some().into()),
            ("overflow_max_buffered_jobs", "Jobs that the buffer may hold.", settings.buffer.jobs as f64),
            ("overflow_max_buffered_bytes", "JSON that the buffer may hold.", settings.buffer.bytes as f64),
            ("overflow_max_job_bytes", "The longest JSON of a job.", settings.max_job_bytes as f64),
            ("overflow_max_attempts", "How often a job is tried.", settings.attempts.into()),
            ("overflow_attempts_succeeded_total", "Attempts that succeeded.", stats.succeeded as f64),
            ("overflow_attempts_failed_total", "Attempts that failed.", stats.failed as f64),
            ("overflow_jobs_stored_total", "Jobs stored before any attempt.", stats.stored as f64),
            ("overflow_jobs_retried_total", "Jobs stored for another attempt.", stats.retried as f64),
            ("overflow_jobs_dead_lettered_total", "Jobs stored as dead letters.", stats.dead_lettered as f64),
            ("overflow_jobs_delivered_total", "Jobs that the store handed out.", stats.delivered as f64),
            ("overflow_jobs_refused_total", "Jobs that went back to their sender.", stats.refused as f64),
        ]
    }
}

//! The pool's figures, as metrics.

use std::io;
use std::sync::Arc;

use crate::observe::{Life, Reading, Sample};
use crate::pool::ctl::RunState;
use crate::pool::shared::PoolHandle;

/// Publishes the pool's figures from now on, if it has metrics.
pub(super) fn watch(handle: &PoolHandle) -> io::Result<()> {
    let pool = handle.clone();
    handle.0.reporter.watch(move || Sample {
        life: Life::of(pool.state() == RunState::Terminated, Arc::strong_count(&pool.0) > 1),
        readings: readings(&pool),
    })
}

#[rustfmt::skip]
fn readings(pool: &PoolHandle) -> Vec<Reading> {
    let (stats, config) = (pool.stats(), pool.config());
    let capacity = match config.queue.is_unbounded() {
        true => f64::INFINITY,
        false => config.queue.capacity() as f64,
    };
    vec![
        ("threads", "Worker threads.", stats.threads as f64),
        ("largest_threads", "The most worker threads at once.", stats.largest_threads as f64),
        ("active_threads", "Workers that are in a task.", stats.active as f64),
        ("queued_tasks", "Tasks that wait for a worker.", stats.queued as f64),
        ("waiting_submitters", "Submitters that wait for room.", stats.waiting as f64),
        ("core_threads", "The core size.", config.core_threads as f64),
        ("max_threads", "The max size.", config.max_threads as f64),
        ("queue_capacity", "Tasks that the queue may hold.", capacity),
        ("keep_alive_seconds", "How long a surplus worker may idle.", config.keep_alive.as_secs_f64()),
        ("tasks_completed_total", "Tasks that ran to their end.", stats.completed as f64),
        ("tasks_panicked_total", "Tasks that panicked.", stats.panicked as f64),
        ("tasks_rejected_total", "Tasks that went back to their submitter.", stats.rejected as f64),
        ("tasks_discarded_total", "Tasks that a policy dropped.", stats.discarded as f64),
        ("tasks_cancelled_total", "Tasks that were cancelled.", stats.cancelled as f64),
        ("tasks_expired_total", "Tasks that waited for too long.", stats.expired as f64),
        ("tasks_caller_ran_total", "Tasks that ran on their submitter.", stats.caller_ran as f64),
    ]
}

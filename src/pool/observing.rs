//! What a pool tells its observer, if it has one.

#[cfg(feature = "metrics")]
use std::io;
use std::sync::Arc;

use super::shared::{PoolHandle, Shared};
use crate::observe::{Event, Observer, SubmitContext};
#[cfg(feature = "metrics")]
use {
    super::ctl::RunState,
    crate::observe::{self, Life, Reading, Sample},
};

impl Shared {
    #[inline]
    fn observer(&self) -> Option<&Arc<Observer>> {
        if Observer::CAN_EXIST { self.settings.observer.as_ref() } else { None }
    }

    #[inline]
    pub(super) fn emit(&self, event: Event<'_>) {
        self.observer().inspect(|observer| observer.emit(event));
    }
}

impl PoolHandle {
    #[cfg(feature = "overflow")]
    pub(crate) fn observer(&self) -> Option<Arc<Observer>> {
        self.0.observer().cloned()
    }

    pub(crate) fn emit(&self, event: Event<'_>) {
        // A subscriber that submits a task must not set off another thread start.
        self.0.settings.id.call_back(|| self.0.emit(event));
    }

    /// For a task that this thread submits now.
    #[inline]
    pub(crate) fn stamp(&self, keeps_span: bool) -> Option<SubmitContext> {
        Some(self.0.observer()?.stamp(keeps_span))
    }
}

#[cfg(feature = "metrics")]
impl PoolHandle {
    /// Publishes `sample` under this pool's name, if the pool has metrics.
    pub(crate) fn watch(&self, sample: impl Fn() -> Sample + Send + 'static) -> io::Result<()> {
        let has_metrics = self.0.observer().is_some_and(|observer| observer.wishes.metrics);
        if has_metrics { observe::watch(self.name(), sample) } else { Ok(()) }
    }

    pub(super) fn watch_itself(&self) -> io::Result<()> {
        let pool = self.clone();
        self.watch(move || Sample {
            life: Life::of(pool.state() == RunState::Terminated, Arc::strong_count(&pool.0) > 1),
            readings: pool.readings(),
        })
    }

    #[rustfmt::skip]
    fn readings(&self) -> Vec<Reading> {
        let (stats, config) = (self.stats(), self.config());
        let capacity = match config.queue.is_unbounded() {
            true => f64::INFINITY,
            false => config.queue.capacity() as f64,
        };
        vec![
            ("threads", "Worker threads.", stats.threads as f64),
            ("largest_threads", "The most worker threads at once.", stats.largest_threads as f64),
            ("active_threads", "Workers that are in a task.", stats.active as f64),
            ("queued_tasks", "Tasks that wait for a worker.", stats.queued as f64),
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
}

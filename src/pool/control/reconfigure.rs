//! Changing a pool while it runs.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use crate::pool::config::{BuildError, Config, Growth};
use crate::pool::ctl::Snapshot;
use crate::pool::shared::{Pool, PoolHandle};
use crate::pool::worker::{drop_error, start_idle_worker, start_idle_workers};
use crate::sync::fence;

impl PoolHandle {
    /// The settings that [`reconfigure`](Self::reconfigure) can change, as they are now.
    pub fn config(&self) -> Config {
        self.0.config.get()
    }

    /// Changes any of the pool's [settings](Config) in one step. If another thread does so at the
    /// same time, `change` is called again, on the newer settings.
    ///
    /// No task is dropped or interrupted. With a higher core size, new workers take the backlog.
    /// With a lower max size, surplus workers leave after their tasks. With less room than is in
    /// use, the pool is full until enough tasks have finished.
    ///
    /// # Errors
    ///
    /// [`build`](crate::Builder::build) would refuse the new settings. Nothing has changed.
    ///
    /// ```
    /// let pool = ctlpool::ThreadPool::fixed(2)?;
    /// pool.reconfigure(|config| {
    ///     config.core_threads = 8;
    ///     config.max_threads = 16;
    ///     config.queue = ctlpool::Queue::bounded(100);
    /// })?;
    /// assert!(pool.reconfigure(|config| config.max_threads = 4).is_err());
    /// assert_eq!(pool.config().max_threads, 16);
    /// # Ok::<(), ctlpool::BuildError>(())
    /// ```
    pub fn reconfigure(&self, change: impl FnMut(&mut Config)) -> Result<(), BuildError> {
        let pool = &*self.0;
        let replaced = pool.config.update(&pool.settings, change, |config| pool.apply(config))?;
        // Pairs with the fences of those who go to sleep under the old settings.
        fence(SeqCst);
        pool.admission.wake_all_submitters();
        wake_affected_workers(pool, &replaced[0]);
        pool.plan_trim_now();
        // A failure leaves the backlog to the workers that there are.
        if let Err(error) = start_idle_workers(&self.0, |ctl| is_short_of_workers(pool, ctl)) {
            drop_error(pool, error);
        }
        drop(replaced);
        Ok(())
    }

    /// Sets both the core size and the max size to `threads`.
    ///
    /// # Errors
    ///
    /// As [`reconfigure`](Self::reconfigure).
    #[doc(alias = "set_num_threads")]
    pub fn resize(&self, threads: usize) -> Result<(), BuildError> {
        self.reconfigure(|config| (config.core_threads, config.max_threads) = (threads, threads))
    }

    /// Starts one idle worker, if the pool is open and below its core size. Returns whether a
    /// worker was started.
    ///
    /// # Errors
    ///
    /// The thread could not be started.
    #[doc(alias = "prestartCoreThread")]
    pub fn prestart_core_thread(&self) -> io::Result<bool> {
        start_idle_worker(&self.0, |ctl| ctl.workers() < ctl.core())
    }

    /// Starts idle workers up to the core size, and returns how many it started.
    ///
    /// # Errors
    ///
    /// A thread could not be started. Those before it keep running.
    #[doc(alias = "prestartAllCoreThreads")]
    pub fn prestart_core_threads(&self) -> io::Result<usize> {
        start_idle_workers(&self.0, |ctl| ctl.workers() < ctl.core())
    }
}

/// Whether a task waits that, under the present settings, would have started a worker.
fn is_short_of_workers(pool: &Pool, ctl: Snapshot) -> bool {
    let wanted = if pool.settings.growth == Growth::ThreadsFirst { ctl.max() } else { ctl.core() };
    ctl.workers() < wanted && pool.admission.holds_more_than(ctl.workers())
}

fn wake_affected_workers(pool: &Pool, old: &Config) {
    let (ctl, idle) = (pool.workers.ctl(), pool.config.idle());
    let staying = ctl.workers().min(ctl.max());
    // With a lower core size, keep-alive applies to workers that sleep without a time limit.
    if idle != old.idle_config() || ctl.core() < staying.min(old.core_threads) {
        pool.workers.wake_all();
    } else {
        pool.workers.wake_those_above_max(ctl);
    }
}

//! Changing a pool while it runs.

use std::sync::atomic::Ordering::SeqCst;

use super::build_error::{BuildError, require};
use super::config::Config;
use super::settings::Growth;
use super::shared::{PoolHandle, Shared};
use crate::sync::{fence, lock};

impl PoolHandle {
    /// The settings that [`reconfigure`](Self::reconfigure) can change, as they are now.
    pub fn config(&self) -> Config {
        self.0.config.read(Config::clone)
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
    pub fn reconfigure(&self, mut change: impl FnMut(&mut Config)) -> Result<(), BuildError> {
        let pool = &*self.0;
        let replaced = loop {
            // User code runs outside the lock, so it may call the pool.
            let version = pool.config.version();
            let mut config = self.config();
            let order = config.queue.order;
            change(&mut config);
            config.check(pool.settings.growth, pool.settings.most_threads)?;
            require(
                config.queue.order == order,
                "queue",
                format_args!("a queue keeps its order and its levels; change only its capacity"),
            )?;

            let _reconfiguring = lock(&pool.reconfiguring);
            if pool.config.version() == version {
                // A submitter with one of the new places must find the workers that go with it.
                let old = pool.ctl.load();
                pool.ctl.resize(old.core(), old.max().max(config.max_threads));
                pool.limits.set(&config);
                pool.ctl.resize(config.core_threads, config.max_threads);
                break pool.config.replace(config);
            }
        };
        // Pairs with the fences of those who go to sleep under the old settings.
        fence(SeqCst);
        pool.waiters.wake_all_submitters();
        pool.wake_workers_affected_since(&replaced[0]);
        // A failure leaves the backlog to the workers that there are.
        let _ = self.start_idle_workers(|ctl| {
            let threads_first = pool.settings.growth == Growth::ThreadsFirst;
            let wanted = if threads_first { ctl.max() } else { ctl.core() };
            ctl.workers() < wanted && pool.places.exceed(ctl.workers())
        });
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
}

impl Shared {
    fn wake_workers_affected_since(&self, old: &Config) {
        let (ctl, idling) = (self.ctl.load(), self.config.read(Config::idling));
        let staying = ctl.workers().min(ctl.max());
        if idling != old.idling() || ctl.core() < staying.min(old.core_threads) {
            self.waiters.task.wake_all();
        } else {
            (staying..ctl.workers()).for_each(|_| self.waiters.task.wake_lowest());
        }
    }
}

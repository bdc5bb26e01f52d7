//! The value whose drop ends a pool.

use std::ops::Deref;
use std::time::Duration;

use super::lifecycle::Leftovers;
use crate::pool::shared::PoolHandle;
use crate::sync::thread;

/// A pool of worker threads. Its methods are those of the [`PoolHandle`] that it derefs to.
///
/// Dropping it shuts the pool down, and waits until the queue has drained and every thread has
/// been joined. On one of the pool's own threads, or during a panic, the drop does not wait, and
/// the queue still drains.
#[derive(Debug)]
#[doc(alias = "ThreadPoolExecutor")]
pub struct ThreadPool {
    handle: PoolHandle,
    close_on_drop: bool,
}

impl ThreadPool {
    pub(super) fn own(handle: PoolHandle) -> Self {
        Self { handle, close_on_drop: true }
    }

    /// A handle to give to other threads and to tasks. It does not keep the pool open.
    pub fn handle(&self) -> PoolHandle {
        self.handle.clone()
    }

    /// Gives up ownership: the pool stays open until someone shuts it down.
    ///
    /// ```
    /// use std::sync::LazyLock;
    /// use ctlpool::{PoolHandle, ThreadPool};
    ///
    /// static POOL: LazyLock<PoolHandle> =
    ///     LazyLock::new(|| ThreadPool::fixed(4).unwrap().detach());
    ///
    /// assert_eq!(POOL.submit(|| 42)?.join()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn detach(mut self) -> PoolHandle {
        self.close_on_drop = false;
        self.handle()
    }

    /// [`PoolHandle::shutdown_timeout`], after which there is no drop that would wait any longer.
    pub fn shutdown_timeout(self, limit: Duration) -> Leftovers {
        self.detach().shutdown_timeout(limit)
    }
}

impl Deref for ThreadPool {
    type Target = PoolHandle;

    fn deref(&self) -> &PoolHandle {
        &self.handle
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        if self.close_on_drop {
            self.shutdown();
            // A task may be waiting for something that the panic has cut short.
            if !thread::panicking() {
                self.wait_terminated(Duration::MAX);
            }
        }
    }
}

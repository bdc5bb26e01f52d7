//! A wake-up signal for a thread that waits for several kinds of event at once.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Wake;

use crate::sync::AtomicU32;
use crate::wait::{Deadline, WakerCell};

/// Any thread may call `notify`, and one thread calls `wait`. A notification is kept until the next
/// wait, so none is lost. Several notifications count as one.
pub(super) struct Notify {
    is_notified: AtomicU32,
    waiter: WakerCell,
}

impl Notify {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { is_notified: AtomicU32::new(0), waiter: WakerCell::new() })
    }

    pub(super) fn notify(&self) {
        // Release: pairs with the Acquire in `wait`, so that the waiter sees the change that it is
        // being notified of.
        if self.is_notified.swap(1, Release) == 0 {
            self.waiter.wake();
        }
    }

    /// Blocks until there is a notification or `deadline` has passed, and clears the notification.
    pub(super) fn wait(&self, deadline: Deadline) {
        self.waiter.block_until(deadline, || self.is_notified.load(Relaxed) == 1);
        // Acquire: pairs with the Release in `notify`.
        self.is_notified.swap(0, Acquire);
    }
}

impl Wake for Notify {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}

//! One wake-up for a thread that waits for several things.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Wake;

use crate::sync::AtomicU32;
use crate::wait::{Deadline, WakerCell};

/// Any thread may ring it, and one waits for it. A ring is remembered until the next wait.
pub(super) struct Bell {
    rung: AtomicU32,
    listener: WakerCell,
}

impl Bell {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { rung: AtomicU32::new(0), listener: WakerCell::new() })
    }

    pub(super) fn ring(&self) {
        // Release: pairs with `wait`, for the reason of the ring.
        if self.rung.swap(1, Release) == 0 {
            self.listener.wake();
        }
    }

    pub(super) fn wait(&self, deadline: Deadline) {
        self.listener.block_until(deadline, || self.rung.load(Relaxed) == 1);
        // Acquire: pairs with `ring`.
        self.rung.swap(0, Acquire);
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

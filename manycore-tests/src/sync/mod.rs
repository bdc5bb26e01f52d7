//! Replaces the facade `src/sync.rs`. Every step is charged to the simulated machine.

#[path = "../../../src/sync.rs"]
mod shipped;

mod atomic;
mod local;
mod locks;
pub(crate) mod thread;
mod time;

use std::sync::atomic::Ordering;

pub(crate) use self::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
pub(crate) use self::local::{LocalKey, simulated_thread_local as thread_local};
pub(crate) use self::locks::{Mutex, MutexGuard, RwLock, lock};
pub(crate) use self::shipped::{IS_MODEL, deque, scaled};
pub(crate) use self::time::{Instant, epoch};
pub(crate) use crate::machine::pause as spin_loop;
use crate::machine::{self, Kind};

pub(crate) type Counter = AtomicU64;
pub(crate) type Setting = AtomicU64;

/// As on x86, only a `SeqCst` fence is an instruction.
pub(crate) fn fence(order: Ordering) {
    if order == Ordering::SeqCst {
        machine::fence();
    }
}

pub(crate) fn fence_after_rmw() {}

#[track_caller]
pub(crate) fn prefetch_for_write<T>(target: *const T) {
    machine::access(target.addr(), Kind::Prefetch);
}

#[repr(transparent)]
pub(crate) struct UnsafeCell<T: ?Sized>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }
}

impl<T: ?Sized> UnsafeCell<T> {
    #[track_caller]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        machine::access(self.0.get().addr(), Kind::Plain);
        access(self.0.get())
    }
}

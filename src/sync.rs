//! The one door to atomics, threads and time.
//!
//! The `loom-tests` and `freeze-tests` packages compile every other file of this crate unchanged,
//! each behind a door of its own: one opens on loom, the other on atomics that can stop a thread.

pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, fence};
pub(crate) use std::sync::{Mutex, MutexGuard, RwLock};
pub(crate) use std::time::Instant;
pub(crate) use std::{thread, thread_local};

pub(crate) use crossbeam_deque as deque;

/// An atomic that no protocol depends on: a statistic, or a source of names. Models skip it.
pub(crate) type Counter = AtomicU64;

/// An atomic that only a reconfiguration writes.
pub(crate) type Setting = AtomicU64;

/// No lock here guards an invariant that a panic can break, so poison would tell of nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A fixed moment, no later than the first call.
#[inline]
pub(crate) fn epoch() -> Instant {
    static EPOCH: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    *EPOCH
}

/// Whether a model checker is behind the door.
pub(crate) const IS_MODEL: bool = false;

/// Picks between a size that ships and the smaller one that lets a model reach its limits.
pub(crate) const fn scaled(shipped: usize, _modelled: usize) -> usize {
    shipped
}

/// A `SeqCst` fence, for use straight after a read-modify-write that succeeded.
///
/// On x86 that instruction is itself a full barrier, and a second one would cost as much again.
/// That rests on the hardware, not on the language, so only wake-ups depend on it, never safety.
#[inline(always)]
pub(crate) fn fence_after_rmw() {
    use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

    if cfg!(all(any(target_arch = "x86", target_arch = "x86_64"), not(miri))) {
        compiler_fence(SeqCst);
    } else {
        fence(SeqCst);
    }
}

/// `std::cell::UnsafeCell` in loom's shape, which shows where each access starts and ends.
pub(crate) struct UnsafeCell<T: ?Sized>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }
}

impl<T: ?Sized> UnsafeCell<T> {
    #[inline(always)]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

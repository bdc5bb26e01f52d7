//! The facade through which the crate reaches atomics, threads and time.
//!
//! The `loom-tests`, `freeze-tests` and `manycore-tests` packages compile every other file of this
//! crate unchanged, and replace this one. The first substitutes loom's types, the second atomics
//! that can stop a thread, and the third a simulated machine.

pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, fence};
pub(crate) use std::sync::{Mutex, MutexGuard, RwLock};
pub(crate) use std::time::Instant;
pub(crate) use std::{thread, thread_local};

pub(crate) use crossbeam_deque as deque;

/// An atomic that no protocol depends on, such as a statistic, a hint or a source of names. Loom
/// does not track it.
pub(crate) type Counter = AtomicU64;

/// An atomic that only a reconfiguration writes.
pub(crate) type Setting = AtomicU64;

/// Locks the mutex, and ignores poison: no lock here guards an invariant that a panic can break.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A fixed moment, no later than the first call.
#[inline]
pub(crate) fn epoch() -> Instant {
    static EPOCH: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    *EPOCH
}

/// Whether the crate is compiled against a model checker.
pub(crate) const IS_MODEL: bool = false;

/// Returns the size that ships. Under loom it returns the second, smaller one, so that a model can
/// reach the limit in a few steps.
pub(crate) const fn scaled(shipped: usize, _modelled: usize) -> usize {
    shipped
}

/// A `SeqCst` fence, for use straight after a read-modify-write that succeeded.
///
/// On x86 this is only a compiler fence. The hardware guarantees that a locked instruction, such as
/// that read-modify-write, is a full barrier, and a second barrier would cost as much again. Other
/// processors, and Miri, get a real fence.
///
/// Memory safety depends on this, as well as wake-ups: the shutdown handshake that makes
/// `reserve_slot` sound uses it. On x86 that soundness therefore rests on the hardware's guarantee
/// and the compiler fence, not on the language's memory model.
#[inline(always)]
pub(crate) fn fence_after_rmw() {
    use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

    if cfg!(all(any(target_arch = "x86", target_arch = "x86_64"), not(miri))) {
        compiler_fence(SeqCst);
    } else {
        fence(SeqCst);
    }
}

/// Starts to fetch the cache line of `target`, for writing.
#[inline(always)]
#[allow(unsafe_code, unused_variables)]
pub(crate) fn prefetch_for_write<T>(target: *const T) {
    // The intrinsic degrades to a read prefetch unless the whole build enables `prfchw`.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch changes no state that a program can see, whatever the address.
    unsafe {
        std::arch::asm!(
            "prefetchw [{}]",
            in(reg) target,
            options(nostack, preserves_flags, readonly),
        );
    }
}

/// `std::cell::UnsafeCell` with loom's interface, whose closure shows where each access starts and
/// ends.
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

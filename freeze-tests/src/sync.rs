//! Replaces the facade `src/sync.rs`. Atomics, locks, spins and thread calls report to `trap`,
//! which counts them or stops the thread, and then do what the real ones do.

#[path = "../../src/sync.rs"]
mod shipped;

use std::sync::atomic::Ordering;

pub(crate) use self::shipped::{
    IS_MODEL, Instant, Mutex, MutexGuard, RwLock, UnsafeCell, deque, epoch, fence, fence_after_rmw,
    prefetch_for_write, scaled, thread_local,
};
use crate::trap::{count_cost, step};

pub(crate) type Counter = AtomicU64;
pub(crate) type Setting = AtomicU64;

pub(crate) fn spin_loop() {
    count_cost(|costs| &mut costs.spins);
    shipped::spin_loop();
}

/// Reports a step that is a read-modify-write.
fn step_and_modify() {
    step();
    count_cost(|costs| &mut costs.read_modify_writes);
}

macro_rules! atomic {
    ($name:ident $(<$param:ident>)?, $value:ty $(, $modify:ident)*) => {
        #[derive(Default)]
        pub(crate) struct $name$(<$param>)?(shipped::$name$(<$param>)?);

        impl$(<$param>)? $name$(<$param>)? {
            pub(crate) const fn new(value: $value) -> Self {
                Self(shipped::$name::new(value))
            }

            pub(crate) fn load(&self, order: Ordering) -> $value {
                step();
                self.0.load(order)
            }

            pub(crate) fn store(&self, value: $value, order: Ordering) {
                step();
                self.0.store(value, order);
            }

            pub(crate) fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                step_and_modify();
                self.0.compare_exchange(old, new, success, failure)
            }

            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                step_and_modify();
                self.0.fetch_update(success, failure, |seen| update(seen).inspect(|_| step()))
            }

            $(pub(crate) fn $modify(&self, value: $value, order: Ordering) -> $value {
                step_and_modify();
                self.0.$modify(value, order)
            })*
        }
    };
}
atomic!(AtomicU32, u32, swap, fetch_add, fetch_sub, fetch_or, fetch_and);
atomic!(AtomicU64, u64, swap, fetch_add, fetch_sub, fetch_or, fetch_and);
atomic!(AtomicPtr<T>, *mut T, swap);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    count_cost(|costs| &mut costs.locks);
    shipped::lock(mutex)
}

pub(crate) mod thread {
    use std::thread;
    pub(crate) use std::thread::{Builder, JoinHandle, available_parallelism, panicking};
    use std::time::Duration;

    use crate::trap::{count_cost, count_park_or_unpark, disarm, step};

    /// Reports a step that is a system call.
    fn enter_kernel() {
        step();
        count_cost(|costs| &mut costs.system_calls);
    }

    pub(crate) struct Thread(thread::Thread);

    impl Thread {
        pub(crate) fn unpark(&self) {
            enter_kernel();
            self.0.unpark();
            count_park_or_unpark();
        }
    }

    pub(crate) fn current() -> Thread {
        Thread(thread::current())
    }

    pub(crate) fn yield_now() {
        enter_kernel();
        thread::yield_now();
    }

    pub(crate) fn park() {
        enter_kernel();
        disarm();
        count_park_or_unpark();
        thread::park();
    }

    pub(crate) fn park_timeout(limit: Duration) {
        enter_kernel();
        disarm();
        count_park_or_unpark();
        thread::park_timeout(limit);
    }
}

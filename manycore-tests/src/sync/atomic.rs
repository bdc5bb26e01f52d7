//! Atomics that cost what they do on x86. Each is std's and nothing more, so it has the same layout
//! and may be zeroed. The machine keeps its records by address.

use std::ptr;
use std::sync::atomic::{self, Ordering};

use crate::machine::{self, Kind, Time};

macro_rules! atomic {
    ($name:ident $(<$param:ident>)?, $value:ty $(, $modify:ident)*) => {
        #[derive(Debug, Default)]
        #[repr(transparent)]
        pub(crate) struct $name$(<$param>)?(atomic::$name$(<$param>)?);

        impl$(<$param>)? $name$(<$param>)? {
            pub(crate) const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            pub(crate) fn get_mut(&mut self) -> &mut $value {
                self.0.get_mut()
            }

            pub(crate) fn into_inner(self) -> $value {
                self.0.into_inner()
            }

            #[track_caller]
            fn charge(&self, kind: Kind) -> &atomic::$name$(<$param>)? {
                machine::access(ptr::from_ref(self).addr(), kind);
                &self.0
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.charge(Kind::Load).load(order)
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                let kind = if order == Ordering::SeqCst { Kind::Locked } else { Kind::Store };
                self.charge(kind).store(value, order);
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                self.charge(Kind::Locked).compare_exchange(old, new, success, failure)
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut seen = self.load(failure);
                while let Some(new) = update(seen) {
                    match self.compare_exchange(seen, new, success, failure) {
                        Err(newer) => seen = newer,
                        replaced => return replaced,
                    }
                }
                Err(seen)
            }

            $(#[track_caller]
            pub(crate) fn $modify(&self, value: $value, order: Ordering) -> $value {
                self.charge(Kind::Locked).$modify(value, order)
            })*
        }
    };
}

macro_rules! integers {
    ($($name:ident: $value:ty),*) => {$(
        atomic!(
            $name, $value, swap, fetch_add, fetch_sub, fetch_or, fetch_and, fetch_xor, fetch_min,
            fetch_max
        );
    )*};
}

integers!(AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
atomic!(AtomicBool, bool, swap, fetch_or, fetch_and);
atomic!(AtomicPtr<T>, *mut T, swap);

/// The futex calls, on which locks, parking and joins are built.
impl AtomicU32 {
    /// Blocks if the value is `expected`, until a wake or the limit.
    pub(crate) fn wait(&self, expected: u32, limit: Option<Time>) {
        let is_unchanged = || self.0.load(Ordering::Relaxed) == expected;
        machine::futex_wait(ptr::from_ref(self).addr(), limit, is_unchanged);
    }

    pub(crate) fn wake_one(&self) -> bool {
        machine::futex_wake(ptr::from_ref(self).addr())
    }

    pub(crate) fn wake_all(&self) {
        while self.wake_one() {}
    }
}

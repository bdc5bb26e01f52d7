//! A box that is set once, without a lock.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::AtomicPtr;

/// Like `OnceLock<Box<T>>`, but racing writers do not wait for each other: the first one wins.
pub(crate) struct OnceBox<T> {
    value: AtomicPtr<T>,
    // Makes this `Send` and `Sync` exactly when `OnceLock<Box<T>>` is.
    _owns: PhantomData<OnceLock<Box<T>>>,
}

impl<T> OnceBox<T> {
    pub(crate) fn new() -> Self {
        Self { value: AtomicPtr::new(ptr::null_mut()), _owns: PhantomData }
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        // Acquire: pairs with the CAS in `get_or_init`.
        let value = self.value.load(Acquire);
        // SAFETY: a non-null pointer is a box that lives, unchanged, as long as `self`.
        unsafe { value.as_ref() }
    }

    /// Returns the value, and makes it if there is none. Several threads may run `make` at once.
    /// All get the winner's value, and the others are dropped.
    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        if let Some(value) = self.get() {
            return value;
        }
        let ours = Box::into_raw(Box::new(make()));
        // Release: publishes the box to `get`. Acquire: pairs with the winner's CAS.
        let winner = match self.value.compare_exchange(ptr::null_mut(), ours, Release, Acquire) {
            Ok(_) => ours,
            Err(theirs) => {
                // SAFETY: `ours` came from `Box::into_raw` and was never shared.
                drop(unsafe { Box::from_raw(ours) });
                theirs
            }
        };
        // SAFETY: as in `get`.
        unsafe { &*winner }
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<Box<T>> {
        // Most are empty, and the look spares those a locked instruction.
        self.get()?;
        let value = self.value.swap(ptr::null_mut(), Relaxed);
        // SAFETY: the pointer came from `Box::into_raw`, and `&mut self` ends every borrow of it.
        Some(unsafe { Box::from_raw(value) })
    }
}

impl<T> Drop for OnceBox<T> {
    fn drop(&mut self) {
        self.take();
    }
}

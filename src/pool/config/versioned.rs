//! A value that is replaced now and then, and that readers never wait for.

use std::mem;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::sync::{RwLock, Setting, spin_loop};

/// There are two copies, and `version` says which one to read. The writer only ever locks the other
/// one. So a reader that finds its copy locked has loaded an old version, and need only try again.
pub(super) struct Versioned<T> {
    version: Setting,
    copies: [RwLock<T>; 2],
}

impl<T: Clone> Versioned<T> {
    pub(super) fn new(value: T) -> Self {
        Self { version: Setting::new(0), copies: [value.clone(), value].map(RwLock::new) }
    }

    #[inline]
    pub(super) fn version(&self) -> u64 {
        // Acquire: pairs with `replace`, so that a read after this finds that version or a later
        // one.
        self.version.load(Acquire)
    }

    pub(super) fn read<R>(&self, pick: impl FnOnce(&T) -> R) -> R {
        loop {
            match self.copies[self.version() as usize % 2].try_read() {
                Ok(copy) => return pick(&copy),
                Err(_) => spin_loop(),
            }
        }
    }

    /// One thread at a time may call this. Returns the old copies, to be dropped outside any lock.
    pub(super) fn replace(&self, value: T) -> [T; 2] {
        let write = |version: u64, value| {
            let copy = self.copies[version as usize % 2].write();
            mem::replace(&mut *copy.unwrap_or_else(PoisonError::into_inner), value)
        };
        let old = self.version();
        let spare = write(old + 1, value.clone());
        // Release: pairs with `version`.
        self.version.store(old + 1, Release);
        [spare, write(old, value)]
    }
}

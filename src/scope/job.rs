//! A scoped closure with its type and its lifetime erased.

#![allow(unsafe_code)]

use crate::task::Storage;

/// It leaks if it is not run. `C` is what the closure is called with.
pub(super) struct ScopedJob<C> {
    storage: Storage,
    run: unsafe fn(&Storage, &C),
}

impl<C> ScopedJob<C> {
    /// # Safety
    ///
    /// The job must not be run after anything that `task` borrows has gone.
    #[inline]
    pub(super) unsafe fn new<F: FnOnce(&C) + Send>(task: F) -> Self {
        Self {
            storage: Storage::new(task, Storage::BYTES),
            // SAFETY: `run` passes the storage that was made of an `F`, once.
            run: |storage, context| unsafe { storage.read::<F>(Storage::BYTES)(context) },
        }
    }

    #[inline]
    pub(super) fn run(self, context: &C) {
        // SAFETY: the function matches the storage, and `new`'s caller has kept the borrows alive.
        unsafe { (self.run)(&self.storage, context) }
    }
}

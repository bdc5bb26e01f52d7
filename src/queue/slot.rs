//! One cache line of the queue: an entry, and a cell for one task.
//!
//! The two are independent. An entry usually names the cell in its own slot, so that only one cache
//! line travels from producer to worker, but it may name any cell of its segment.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::entry::Entry;
use crate::sync::{AtomicPtr, AtomicU64, UnsafeCell};
use crate::task::{Offer, RawTask, Storage, VTable};

#[repr(C, align(64))]
pub(super) struct Slot {
    pub(super) entry: AtomicU64,
    /// With `storage`, this is the cell. It is null while the cell is free. The thread that sets it
    /// owns `storage`, and passes that to a consumer by publishing an entry that names the cell.
    vtable: AtomicPtr<VTable>,
    storage: UnsafeCell<Storage>,
}

// SAFETY: `storage` has one owner at a time, and the jobs in it are `Send`.
unsafe impl Sync for Slot {}

impl Slot {
    pub(super) fn new(entry: Entry) -> Self {
        Self {
            entry: AtomicU64::new(entry.0),
            vtable: AtomicPtr::new(ptr::null_mut()),
            storage: UnsafeCell::new(Storage::EMPTY),
        }
    }

    /// Moves the task into the cell, which the caller then owns. Returns false, and leaves the task
    /// in the offer, if the cell is in use.
    #[inline]
    pub(super) fn fill(&self, task: &mut Offer) -> bool {
        let vtable = ptr::from_ref(task.vtable()).cast_mut();
        // Loading first spares a search for a free cell one CAS for each used cell that it passes.
        let free = self.vtable.load(Relaxed).is_null()
            // Acquire: pairs with the store in `empty`.
            && self.vtable.compare_exchange(ptr::null_mut(), vtable, Acquire, Relaxed).is_ok();
        if free {
            // SAFETY: the CAS made us the owner.
            self.storage.with_mut(|storage| unsafe { storage.write(task.take().into_storage()) });
        }
        free
    }

    #[inline]
    pub(super) fn is_free(&self) -> bool {
        // Acquire: pairs with the store in `empty`.
        self.vtable.load(Acquire).is_null()
    }

    /// Like `fill`, without a CAS.
    ///
    /// # Safety
    ///
    /// The caller must have seen that the cell `is_free`, and nobody else may be filling it.
    #[inline(always)]
    pub(super) unsafe fn fill_exclusive(&self, task: RawTask) {
        self.vtable.store(ptr::from_ref(task.vtable()).cast_mut(), Relaxed);
        // SAFETY: the cell is free and has no other producer, so we are the owner.
        self.storage.with_mut(|storage| unsafe { storage.write(task.into_storage()) });
    }

    /// Moves the task out of the cell, and frees the cell.
    ///
    /// # Safety
    ///
    /// The caller must own the cell, and its `fill` must happen before this call.
    #[inline]
    pub(super) unsafe fn empty(&self) -> RawTask {
        let vtable = self.vtable.load(Relaxed);
        // SAFETY: `fill` left a static vtable and the job that it describes, which are now ours.
        let task =
            unsafe { RawTask::from_parts(&*vtable, self.storage.with_mut(|job| job.read())) };
        // Release: pairs with `fill` and `is_free`, so our read comes before the next write.
        self.vtable.store(ptr::null_mut(), Release);
        task
    }
}

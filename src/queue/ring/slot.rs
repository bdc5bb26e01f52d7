//! One cache line of the queue: an entry, and a cell for one task.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::entry::Entry;
use super::reclaim::Pin;
use crate::sync::{AtomicPtr, AtomicU64, UnsafeCell};
use crate::task::{Offer, RawTask, Storage, VTable};

/// With the atomics that ship, a slot whose bytes are all zero is a new one.
#[repr(C, align(64))]
pub(super) struct Slot {
    entry: AtomicU64,
    /// With `storage`, this is the cell. It is null while the cell is free. The thread that sets it
    /// owns `storage`, and passes that to a consumer by making the entry full.
    vtable: AtomicPtr<VTable>,
    storage: UnsafeCell<Storage>,
}

// SAFETY: `storage` has one owner at a time, and the jobs in it are `Send`.
unsafe impl Sync for Slot {}

impl Slot {
    pub(super) fn new() -> Self {
        Self {
            entry: AtomicU64::new(0),
            vtable: AtomicPtr::new(ptr::null_mut()),
            storage: UnsafeCell::new(Storage::EMPTY),
        }
    }

    #[inline]
    pub(super) fn entry(&self) -> Entry {
        // Acquire: pairs with each write of the entry, for the task and for all that came before.
        Entry(self.entry.load(Acquire))
    }

    /// Returns false if the entry is no longer `old`.
    #[inline]
    pub(super) fn replace_entry(&self, old: Entry, new: Entry) -> bool {
        // Release: pairs with `entry`.
        self.entry.compare_exchange(old.0, new.0, Release, Relaxed).is_ok()
    }

    /// Marks the entry as a tombstone, if it is still that of the task pushed at `position`.
    pub(super) fn mark_tombstone(&self, position: u64) {
        let entry = Entry::full(position);
        self.replace_entry(entry, entry.with_tombstone());
    }

    /// Moves the task into the cell, and makes the entry full. Leaves the task in the offer if the
    /// cell is in use, or if the slot has moved on to `position` or beyond.
    #[inline]
    pub(super) fn fill(&self, task: &mut Offer, position: u64) -> bool {
        let vtable = ptr::from_ref(task.vtable()).cast_mut();
        // Acquire: pairs with the store in `empty`.
        if self.vtable.compare_exchange(ptr::null_mut(), vtable, Acquire, Relaxed).is_err() {
            return false;
        }
        // SAFETY: the CAS made us the owner.
        self.storage.with_mut(|storage| unsafe { storage.write(task.take().into_storage()) });
        let publish = |old| (Entry(old).position() < position).then_some(Entry::full(position).0);
        // Release: pairs with `entry`.
        let is_published = self.entry.fetch_update(Release, Relaxed, publish).is_ok();
        if !is_published {
            // SAFETY: we filled the cell and have passed it to nobody.
            task.put_back(unsafe { self.empty() });
        }
        is_published
    }

    #[inline]
    pub(super) fn is_free(&self) -> bool {
        // Acquire: pairs with the store in `empty`.
        self.vtable.load(Acquire).is_null()
    }

    /// Like `fill`, with plain stores.
    ///
    /// # Safety
    ///
    /// The caller must have seen that the cell `is_free`, and nobody else may be filling it.
    #[inline(always)]
    pub(super) unsafe fn fill_exclusive(&self, task: RawTask, position: u64) {
        self.vtable.store(ptr::from_ref(task.vtable()).cast_mut(), Relaxed);
        // SAFETY: the cell is free and has no other producer, so we are the owner.
        self.storage.with_mut(|storage| unsafe { storage.write(task.into_storage()) });
        // Release: pairs with `entry`.
        self.entry.store(Entry::full(position).0, Release);
    }

    /// Moves the task out of the cell, and frees the cell.
    ///
    /// # Safety
    ///
    /// The caller must own the cell, and its filling must happen before this call.
    #[inline]
    unsafe fn empty(&self) -> RawTask {
        let vtable = self.vtable.load(Relaxed);
        // SAFETY: the producer left a static vtable and the job that it describes, now ours.
        let task =
            unsafe { RawTask::from_parts(&*vtable, self.storage.with_mut(|job| job.read())) };
        // Release: pairs with `fill` and `is_free`, so our read comes before the next write.
        self.vtable.store(ptr::null_mut(), Release);
        task
    }
}

/// The cell of a task that has left the queue, with the task still inside. Unlike the task, it is
/// small enough to be returned in registers.
#[must_use = "the task leaks, and its cell stays in use"]
pub(crate) struct Popped<'ring> {
    slot: &'ring Slot,
    /// Keeps the slot from being freed, if it is part of a spill.
    _pin: Option<Pin<'ring>>,
}

impl<'ring> Popped<'ring> {
    /// # Safety
    ///
    /// The caller must have seen the slot's entry full, and then won the race for its task.
    #[inline]
    pub(super) unsafe fn new(slot: &'ring Slot) -> Self {
        Self { slot, _pin: None }
    }

    #[inline]
    pub(super) fn holding(self, pin: Option<Pin<'ring>>) -> Self {
        Self { slot: self.slot, _pin: pin }
    }

    /// Moves the task out, and frees the cell.
    #[inline]
    pub(crate) fn into_task(self) -> RawTask {
        // SAFETY: the caller of `new` has won the cell, and had acquired its entry.
        unsafe { self.slot.empty() }
    }
}

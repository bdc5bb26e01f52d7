//! Room for a value of any type: in place if it is small, and otherwise in a box.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

/// It does not know what it holds, so it never drops it.
#[repr(C, align(16))]
pub(crate) struct Storage(MaybeUninit<[u8; Storage::BYTES]>);

impl Storage {
    pub(crate) const BYTES: usize = 48;
    pub(crate) const EMPTY: Self = Self(MaybeUninit::uninit());

    pub(crate) const fn holds_inline<T>(room: usize) -> bool {
        size_of::<T>() <= room && room <= Self::BYTES && align_of::<T>() <= align_of::<Self>()
    }

    /// Stores `value` in the first `room` bytes, which must be enough for a pointer.
    #[inline]
    pub(crate) fn new<T>(value: T, room: usize) -> Self {
        let mut storage = Self::EMPTY;
        let bytes = &raw mut storage;
        if Self::holds_inline::<T>(room) {
            // SAFETY: the storage is large and aligned enough.
            unsafe { bytes.cast::<T>().write(value) };
        } else {
            // SAFETY: as above.
            unsafe { bytes.cast::<Box<T>>().write(Box::new(value)) };
        }
        storage
    }

    /// Moves the value out.
    ///
    /// # Safety
    ///
    /// These bytes must come from `new` with the same type and `room`, and be read only once.
    #[inline]
    pub(crate) unsafe fn read<T>(&self, room: usize) -> T {
        let bytes = &raw const *self;
        // SAFETY: `new` made the same choice.
        unsafe {
            if Self::holds_inline::<T>(room) {
                bytes.cast::<T>().read()
            } else {
                *bytes.cast::<Box<T>>().read()
            }
        }
    }
}

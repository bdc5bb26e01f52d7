//! The box of a large job, after the job has been moved out of it.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

use crate::cpu::prefetch_for_write;

const CACHE_LINE: usize = 64;

/// Memory that holds nothing, and is freed on drop.
pub(crate) struct EmptyBox(Box<dyn Send>);

impl EmptyBox {
    /// Allocators keep no larger blocks for each thread, so it matters little who frees those.
    pub(super) const LARGEST: usize = 1024;

    #[inline]
    pub(super) fn split<T: Send + 'static>(boxed: Box<T>) -> (T, Self) {
        // SAFETY: `MaybeUninit` has the layout of its value, which is read once and never dropped.
        unsafe {
            let empty = Box::from_raw(Box::into_raw(boxed).cast::<MaybeUninit<T>>());
            (empty.assume_init_read(), Self(empty))
        }
    }

    /// Starts to fetch the memory, for the job that will get it next.
    #[inline]
    pub(crate) fn prefetch(&self) {
        let (start, size) = (ptr::from_ref(&*self.0).cast::<u8>(), size_of_val(&*self.0));
        let lines = (0..size).step_by(CACHE_LINE).chain([size.saturating_sub(1)]);
        lines.for_each(|offset| prefetch_for_write(start.wrapping_add(offset)));
    }
}

//! A value that can be freed while other threads may be about to use it.
//!
//! A reader counts itself, fences, and loads the pointer. A thread that has cleared the pointer
//! fences, and reads the counts. So either the reader finds no value, or its count keeps the value
//! from being freed. Nobody waits: the value is freed by a later call.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use crate::once_box::OnceBox;
use crate::queue::thread_number;
use crate::sync::{AtomicPtr, AtomicU64, fence, fence_after_rmw, scaled};

/// Readers spread over this many counts, so that they seldom share a cache line.
const STRIPES: usize = scaled(32, 2);

struct Node<T> {
    value: T,
    /// The next in the list of retired nodes.
    next: AtomicPtr<Self>,
}

/// While this lives, no value that its holder has loaded is freed.
pub(super) struct Pin<'owner>(&'owner AtomicU64);

impl Drop for Pin<'_> {
    #[inline]
    fn drop(&mut self) {
        // Release: pairs with `free_retired`, so that our use of the value comes before that.
        self.0.fetch_sub(1, Release);
    }
}

pub(super) struct Pinned<'owner, T> {
    node: *mut Node<T>,
    pin: Pin<'owner>,
}

impl<'owner, T> Pinned<'owner, T> {
    #[inline]
    pub(super) fn get(&self) -> &T {
        // SAFETY: the node was current after the pin had been counted, so it is not freed.
        unsafe { &(*self.node).value }
    }

    /// # Safety
    ///
    /// Nothing that is borrowed from the value may be used once the pin has been dropped.
    #[inline]
    pub(super) unsafe fn split(self) -> (&'owner T, Pin<'owner>) {
        // SAFETY: as in `get`, for as long as the caller keeps the pin.
        (unsafe { &(*self.node).value }, self.pin)
    }
}

pub(super) struct Reclaimable<T> {
    current: AtomicPtr<Node<T>>,
    /// Nodes that are no longer current, and have yet to be freed.
    retired: AtomicPtr<Node<T>>,
    /// Allocated before the first value.
    readers: OnceBox<[CachePadded<AtomicU64>; STRIPES]>,
    // Makes this `Send` and `Sync` exactly when a shared box is.
    _owns: PhantomData<OnceLock<Box<T>>>,
}

impl<T> Reclaimable<T> {
    pub(super) fn new() -> Self {
        let null = || AtomicPtr::new(ptr::null_mut());
        Self { current: null(), retired: null(), readers: OnceBox::new(), _owns: PhantomData }
    }

    /// Whether there is a value, or memory that `free_retired` may free.
    #[inline]
    pub(super) fn holds_memory(&self) -> bool {
        !(self.current.load(Relaxed).is_null() && self.retired.load(Relaxed).is_null())
    }

    /// The value, if there is one. There is a `SeqCst` fence after it was first seen.
    #[inline]
    pub(super) fn pin(&self) -> Option<Pinned<'_, T>> {
        let node = self.load();
        if node.is_null() { None } else { self.pin_from(node) }
    }

    #[inline]
    fn load(&self) -> *mut Node<T> {
        // Acquire: pairs with `set_if_none`, for the value and `readers`.
        self.current.load(Acquire)
    }

    #[inline(never)]
    fn pin_from(&self, mut node: *mut Node<T>) -> Option<Pinned<'_, T>> {
        let readers = self.readers.get().expect("the counts come before the first value");
        let count = &*readers[thread_number() % readers.len()];
        while !node.is_null() {
            count.fetch_add(1, Relaxed);
            // Pairs with the fence in `free_retired`.
            fence_after_rmw();
            let (pin, seen) = (Pin(count), std::mem::replace(&mut node, self.load()));
            if node == seen {
                return Some(Pinned { node, pin });
            }
        }
        None
    }

    #[cold]
    pub(super) fn set_if_none(&self, value: T) {
        self.readers.get_or_init(|| std::array::from_fn(|_| AtomicU64::new(0).into()));
        let node = Box::into_raw(Box::new(Node { value, next: AtomicPtr::new(ptr::null_mut()) }));
        // Release: pairs with `load`.
        if self.current.compare_exchange(ptr::null_mut(), node, Release, Relaxed).is_err() {
            // SAFETY: the node came from `Box::into_raw`, and was never shared.
            drop(unsafe { Box::from_raw(node) });
        }
    }

    /// Takes the value away from later readers, if it is still there.
    #[cold]
    pub(super) fn retire(&self, pinned: &Pinned<'_, T>) {
        if self.current.compare_exchange(pinned.node, ptr::null_mut(), Relaxed, Relaxed).is_ok() {
            // SAFETY: only we have taken this node out of `current`.
            unsafe { self.push_retired(pinned.node) };
        }
    }

    /// # Safety
    ///
    /// The node must be the caller's to free, once no reader uses it.
    unsafe fn push_retired(&self, node: *mut Node<T>) {
        let link = |first| {
            // SAFETY: nobody else frees the node before it is in the list.
            unsafe { &*node }.next.store(first, Relaxed);
            Some(node)
        };
        // Release: pairs with `free_retired`.
        let _ = self.retired.fetch_update(Release, Relaxed, link);
    }

    /// Frees the retired values, unless a reader may still use one.
    pub(super) fn free_retired(&self) {
        // Acquire: pairs with `push_retired`.
        let mut next = self.retired.swap(ptr::null_mut(), Acquire);
        // Pairs with the fence in `pin_from`.
        fence(SeqCst);
        // Acquire: pairs with the drop of a `Pin`.
        let is_zero = |count: &CachePadded<AtomicU64>| count.load(Acquire) == 0;
        let is_unused = self.readers.get().is_none_or(|readers| readers.iter().all(is_zero));
        while !next.is_null() {
            // SAFETY: the swap made the nodes ours. Each was retired before the fence, so a reader
            // that has one is in the counts.
            unsafe {
                let node = next;
                next = (*node).next.load(Relaxed);
                if is_unused { drop(Box::from_raw(node)) } else { self.push_retired(node) }
            }
        }
    }
}

impl<T> Drop for Reclaimable<T> {
    fn drop(&mut self) {
        if self.holds_memory() {
            if let Some(pinned) = self.pin() {
                self.retire(&pinned);
            }
            self.free_retired();
        }
    }
}

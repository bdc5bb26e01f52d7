//! The allocator of the programs that watch their memory.

#![allow(unsafe_code, dead_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

/// What a set of threads has allocated.
pub struct Account {
    pub allocations: AtomicUsize,
    pub bytes: AtomicIsize,
}

/// The account of every thread that has joined no other.
pub static COMMON: Account = Account::new();

thread_local!(static ACCOUNT: Cell<&'static Account> = const { Cell::new(&COMMON) });

impl Account {
    pub const fn new() -> Self {
        Self { allocations: AtomicUsize::new(0), bytes: AtomicIsize::new(0) }
    }

    pub fn join(&'static self) -> &'static Self {
        ACCOUNT.set(self);
        self
    }
}

fn charge(layout: Layout) {
    ACCOUNT.get().allocations.fetch_add(1, Relaxed);
    ACCOUNT.get().bytes.fetch_add(layout.size() as isize, Relaxed);
}

struct Counting;

// SAFETY: every call goes on to the system allocator, unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charge(layout);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        charge(layout);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        ACCOUNT.get().bytes.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

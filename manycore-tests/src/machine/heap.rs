//! The allocator, which tells the machine about the memory of simulated threads.
//!
//! Each of their allocations gets whole cache lines. Otherwise chance neighbours would share lines,
//! and a seed would not replay.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use super::directory::LINE_BYTES;
use super::state::try_with;

// Other systems need the alignment to free a block.
#[cfg(unix)]
#[global_allocator]
static HEAP: Heap = Heap;

struct Heap;

// SAFETY: every block comes from `System`, and is at least as large and as aligned as was asked.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let simulated = try_with(|machine| {
            let lines = layout.align_to(LINE_BYTES).ok()?.pad_to_align();
            // SAFETY: the size is at least the caller's, which is not zero.
            let block = unsafe { System.alloc(lines) };
            if !block.is_null() {
                machine.allocate(block.addr()..block.addr() + lines.size());
            }
            Some(block)
        });
        // SAFETY: the caller's layout is passed on.
        simulated.flatten().unwrap_or_else(|| unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        try_with(|machine| machine.free(block.addr()..block.addr() + layout.size()));
        // SAFETY: the block is `System`'s. On Unix this is `free`, which ignores the layout.
        unsafe { System.dealloc(block, layout) }
    }
}

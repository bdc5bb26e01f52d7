//! Limits how much of a thread's stack is used by tasks that run inside other tasks.
//!
//! An inline join and `CallerRuns` both put one task on top of another, to a depth that the user's
//! code does not show. Both ask here first, and run the task elsewhere if the budget is used up.

use std::cell::Cell;

use crate::sync::thread_local;

thread_local! {
    /// How many bytes nested tasks may use. The default is for a thread of unknown stack size.
    static BUDGET: Cell<usize> = const { Cell::new(128 << 10) };
    /// A join may run its task while the stack pointer is above this address.
    static JOIN_FLOOR: Cell<usize> = const { Cell::new(0) };
    /// Likewise for `CallerRuns`. It is zero unless the thread is in a task that it has submitted.
    static CALLER_FLOOR: Cell<usize> = const { Cell::new(0) };
}

/// For a thread of the pool's, at its start. Joins may use `extra_for_joins` on top.
pub(crate) fn set_budget(bytes: usize, extra_for_joins: usize) {
    BUDGET.with(|budget| budget.set(bytes));
    JOIN_FLOOR.with(|floor| floor.set(stack_pointer().saturating_sub(bytes + extra_for_joins)));
}

/// This counts the whole stack, so that a joined task has nearly as much as any other.
#[inline]
pub(crate) fn has_room_to_join() -> bool {
    stack_pointer() >= JOIN_FLOOR.with(Cell::get)
}

/// This counts only what lies above the outermost `run_on_caller`, so that a submitter's own frames
/// do not cost it the back-pressure of its policy.
#[inline]
pub(crate) fn has_room_on_caller() -> bool {
    stack_pointer() >= CALLER_FLOOR.with(Cell::get)
}

/// Runs a task, which must not unwind, on the thread that has submitted it.
#[inline]
pub(crate) fn run_on_caller(task: impl FnOnce()) {
    let outer = CALLER_FLOOR.with(Cell::get);
    if outer == 0 {
        let floor = stack_pointer().saturating_sub(BUDGET.with(Cell::get));
        CALLER_FLOOR.with(|cell| cell.set(floor));
    }
    task();
    CALLER_FLOOR.with(|cell| cell.set(outer));
}

/// The stack grows downwards on every platform that has threads in std.
#[inline(always)]
#[allow(unsafe_code)]
fn stack_pointer() -> usize {
    // The address of a local will not do under AddressSanitizer, which moves locals to the heap.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    {
        let address;
        // SAFETY: this only copies a register.
        unsafe {
            std::arch::asm!("mov {}, rsp", out(reg) address, options(nomem, nostack, preserves_flags));
        }
        address
    }
    // Miri has no stack to overflow, and its addresses say nothing about depth.
    #[cfg(miri)]
    return usize::MAX;
    #[cfg(not(any(target_arch = "x86_64", miri)))]
    {
        let local = 0u8;
        std::ptr::from_ref(std::hint::black_box(&local)).addr()
    }
}

//! Takes the boxes of large jobs back to the submitters, to be freed there.
//!
//! A box that a worker frees reaches the next submit through the allocator's shared lists, and the
//! two threads then fight over its lock. One that the submitter frees stays in that thread's cache.

use std::cell::Cell;
use std::collections::VecDeque;

use crate::sync::{Mutex, scaled, thread_local};
use crate::task::Husk;

/// How many a worker hands in at a time.
const HANDFUL: usize = scaled(32, 1);
/// How many a submitter frees at a time. glibc caches seven of a size for each thread.
const FREED_TOGETHER: usize = scaled(6, 1);
/// Enough for the default capacity.
const MOST_KEPT: usize = 8192;

thread_local! {
    /// The boxes that this thread will allocate before it frees any more.
    static ALLOWANCE: Cell<usize> = const { Cell::new(0) };
}

/// Nobody ever waits for its lock. A thread that finds it taken leaves the work to the allocator.
pub(super) struct Husks(Mutex<VecDeque<Husk>>);

/// What one worker has yet to hand in.
pub(super) struct Handful(Vec<Husk>);

impl Handful {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(HANDFUL))
    }

    #[inline(never)]
    pub(super) fn add(&mut self, husk: Husk, husks: &Husks) {
        self.0.push(husk);
        if self.0.len() == HANDFUL {
            if let Ok(mut kept) = husks.0.try_lock()
                && kept.len() + HANDFUL <= MOST_KEPT
            {
                kept.extend(self.0.drain(..));
            }
            self.0.clear();
        }
    }
}

impl Husks {
    pub(super) fn new(prestart: bool) -> Self {
        Self(Mutex::new(VecDeque::with_capacity(if prestart { MOST_KEPT } else { 0 })))
    }

    /// For a submitter that is about to box a job.
    #[inline]
    pub(super) fn make_room(&self) {
        let left = ALLOWANCE.with(Cell::get).checked_sub(1).unwrap_or_else(|| self.free_some() - 1);
        ALLOWANCE.with(|allowance| allowance.set(left));
    }

    /// Returns the new allowance.
    #[inline(never)]
    fn free_some(&self) -> usize {
        if let Ok(mut kept) = self.0.try_lock() {
            let _freed: [_; FREED_TOGETHER] = std::array::from_fn(|_| kept.pop_front());
            kept.iter().take(FREED_TOGETHER).for_each(Husk::prefetch);
            drop(kept);
        }
        FREED_TOGETHER
    }
}

//! Takes the boxes of large jobs back to the submitters, to be freed there.
//!
//! A box that a worker frees reaches the next submit through the allocator's shared lists, and the
//! two threads then fight over its lock. One that the submitter frees stays in that thread's cache.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use crate::sync::{Counter, Mutex};
use crate::task::EmptyBox;

/// How many a worker passes on at a time.
const BATCH: usize = 32;
/// How many a submitter frees at a time. glibc caches seven of a size for each thread.
const FREED_TOGETHER: usize = 6;
/// Enough for the default capacity.
const MOST_KEPT: usize = 8192;

pub(super) struct BoxRecycler {
    /// Nobody ever waits for this. A thread that finds it taken leaves the work to the allocator.
    kept: CachePadded<Mutex<VecDeque<EmptyBox>>>,
    /// The boxes that submitters have allocated since they last freed as many.
    allocated: CachePadded<Counter>,
}

/// The boxes that one worker has collected, and not yet passed on.
pub(super) struct BoxBatch(Vec<EmptyBox>);

impl BoxBatch {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(BATCH))
    }

    #[inline(never)]
    pub(super) fn add(&mut self, empty: EmptyBox, recycler: &BoxRecycler) {
        self.0.push(empty);
        if self.0.len() == BATCH {
            if let Ok(mut kept) = recycler.kept.try_lock()
                && kept.len() + BATCH <= MOST_KEPT
            {
                kept.extend(self.0.drain(..));
            }
            self.0.clear();
        }
    }
}

impl BoxRecycler {
    pub(super) fn new(prestart: bool) -> Self {
        let kept = VecDeque::with_capacity(if prestart { MOST_KEPT } else { 0 });
        Self { kept: Mutex::new(kept).into(), allocated: Counter::new(0).into() }
    }

    /// For a submitter that is about to box a job. It frees some boxes into this thread's cache.
    #[inline]
    pub(super) fn before_allocating(&self) {
        if self.allocated.fetch_add(1, Relaxed) >= FREED_TOGETHER as u64 {
            self.free_some();
        }
    }

    #[inline(never)]
    fn free_some(&self) {
        if let Ok(mut kept) = self.kept.try_lock()
            && self.allocated.load(Relaxed) >= FREED_TOGETHER as u64
        {
            self.allocated.fetch_sub(FREED_TOGETHER as u64, Relaxed);
            let _freed: [_; FREED_TOGETHER] = std::array::from_fn(|_| kept.pop_front());
            kept.iter().take(FREED_TOGETHER).for_each(EmptyBox::prefetch);
            drop(kept);
        }
    }
}

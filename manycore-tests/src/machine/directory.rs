//! Cache coherence: which cores hold each line, and when it can next move.
//!
//! The requests for one line are served one after the other, in the order in which they were made.
//! Caches never evict, and all cores are equally far apart.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::costs::{Time, jitter};

pub(super) const LINE_BYTES: usize = 64;

/// Names a cache line. Memory that is freed and allocated again gets new names, so that a run does
/// not depend on which addresses the allocator reuses.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LineId {
    /// Counts allocations from 1. Stacks and statics have 0.
    pub(super) allocation: u64,
    pub(super) number: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Right {
    Read,
    Write,
}

struct Line {
    allocation: u64,
    /// A bit for each core that holds the line, or will once the requests so far are served.
    holders: u128,
    free_at: Time,
}

pub(super) struct Directory {
    lines: FxHashMap<usize, Line>,
    allocations: u64,
    transfer: Time,
    transfers: u64,
    random: fastrand::Rng,
}

impl Directory {
    pub(super) fn new(transfer: Time, random: fastrand::Rng) -> Self {
        Self { lines: FxHashMap::default(), allocations: 0, transfer, transfers: 0, random }
    }

    pub(super) fn transfers(&self) -> u64 {
        self.transfers
    }

    /// New memory starts in the cache of the core that allocates it.
    pub(super) fn allocate(&mut self, bytes: Range<usize>, core: usize) {
        self.allocations += 1;
        let line = || Line { allocation: self.allocations, holders: 1 << core, free_at: 0 };
        self.lines.extend(line_numbers(bytes).map(|number| (number, line())));
    }

    pub(super) fn free(&mut self, bytes: Range<usize>) {
        line_numbers(bytes).for_each(|number| _ = self.lines.remove(&number));
    }

    /// The line of `address`, and what `core` may do with it. A line of a stack or a static starts
    /// with the first core that looks.
    #[inline]
    pub(super) fn look_up(&mut self, address: usize, core: usize) -> (LineId, Option<Right>) {
        let number = address / LINE_BYTES;
        let line = self.lines.entry(number);
        let line = line.or_insert(Line { allocation: 0, holders: 1 << core, free_at: 0 });
        (LineId { allocation: line.allocation, number }, line.right_of(core))
    }

    /// Whether the line exists, and `core` lacks that right to it.
    pub(super) fn would_miss(&self, id: LineId, core: usize, right: Right) -> bool {
        let line = self.lines.get(&id.number).filter(|line| line.allocation == id.allocation);
        line.is_some_and(|line| line.right_of(core) < Some(right))
    }

    /// Queues a transfer to `core`, and returns when the line arrives.
    pub(super) fn request(&mut self, id: LineId, core: usize, right: Right, now: Time) -> Time {
        let length = jitter(self.transfer, &mut self.random);
        self.transfers += 1;
        let line = self.line(id);
        let start = now.max(line.free_at);
        // Further copies of a line that is already shared are served almost side by side.
        let is_copy = right == Right::Read && line.holders.count_ones() > 1;
        line.free_at = start + if is_copy { length / 8 } else { length };
        line.holders = 1 << core | if right == Right::Read { line.holders } else { 0 };
        start + length
    }

    /// Keeps the line from moving before `end`.
    pub(super) fn hold(&mut self, id: LineId, end: Time) {
        let line = self.line(id);
        line.free_at = line.free_at.max(end);
    }

    fn line(&mut self, id: LineId) -> &mut Line {
        self.lines.get_mut(&id.number).expect("it has been looked up")
    }
}

impl Line {
    fn right_of(&self, core: usize) -> Option<Right> {
        let right = if self.holders == 1 << core { Right::Write } else { Right::Read };
        (self.holders >> core & 1 == 1).then_some(right)
    }
}

fn line_numbers(bytes: Range<usize>) -> Range<usize> {
    bytes.start / LINE_BYTES..bytes.end.div_ceil(LINE_BYTES)
}

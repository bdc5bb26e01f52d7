//! The atomic word that puts a task in the queue, by naming the cell that holds it.

use std::cmp::Ordering;

const TOMBSTONE: u64 = 1;
const GROWN: u64 = 1 << 1;
const CLOSED: u64 = 1 << 2;
const FLAG_BITS: u32 = 3;

/// Why a segment takes no more tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seal {
    /// The queue continues in the next segment.
    Grown,
    /// The whole queue refuses further tasks.
    Closed,
}

/// The bits are `| lap | cell | flags |`. Lap and cell are the entry's position, with the low bits
/// (the slot number) replaced by the number of the cell that holds the task. The `mask` that
/// methods take is the segment's length minus one, which selects those low bits.
///
/// A seal is a flag on the entry that the next task would have replaced, so it needs no free slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry(pub(super) u64);

impl Entry {
    #[inline]
    pub(super) fn new(position: u64, cell: usize, mask: u64) -> Self {
        Self((position & !mask | cell as u64) << FLAG_BITS)
    }

    /// This entry's position minus `position`, which must select the same slot. The result is a
    /// whole number of laps, and negative if `position` has not been written yet.
    #[inline]
    pub(super) fn lead_over(self, position: u64, mask: u64) -> i64 {
        let lap_bits = !mask << FLAG_BITS;
        (self.0 & lap_bits).wrapping_sub(position << FLAG_BITS & lap_bits) as i64 >> FLAG_BITS
    }

    /// `Equal` if this is the entry for `position`, `Less` if that has not been written yet, and
    /// `Greater` if a later lap has replaced it.
    #[inline]
    pub(super) fn compare_to(self, position: u64, mask: u64) -> Ordering {
        self.lead_over(position, mask).cmp(&0)
    }

    #[inline]
    pub(super) fn cell(self, mask: u64) -> usize {
        (self.0 >> FLAG_BITS & mask) as usize
    }

    pub(super) fn is_tombstone(self) -> bool {
        self.0 & TOMBSTONE != 0
    }

    pub(super) fn with_tombstone(self) -> Self {
        Self(self.0 | TOMBSTONE)
    }

    #[inline]
    pub(super) fn seal(self) -> Option<Seal> {
        match self.0 & (GROWN | CLOSED) {
            0 => None,
            GROWN => Some(Seal::Grown),
            _ => Some(Seal::Closed),
        }
    }

    pub(super) fn with_seal(self, seal: Seal) -> Self {
        Self(self.0 | if seal == Seal::Grown { GROWN } else { CLOSED })
    }
}

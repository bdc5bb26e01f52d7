//! The word that puts a task in line.

use std::cmp::Ordering;

const DEAD: u64 = 1;
const GROWN: u64 = 1 << 1;
const CLOSED: u64 = 1 << 2;
const FLAG_BITS: u32 = 3;

/// Why a segment takes no more tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seal {
    /// The queue goes on in the next segment.
    Grown,
    Closed,
}

/// `| lap | cell | flags |`: a position, with its slot number replaced by the number of the cell
/// that holds the task. Every method takes the segment's `mask`, which selects those bits.
///
/// A seal is a flag on the entry that the next task would have replaced, so it needs no free slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry(pub(super) u64);

impl Entry {
    #[inline]
    pub(super) fn new(position: u64, cell: usize, mask: u64) -> Self {
        Self((position & !mask | cell as u64) << FLAG_BITS)
    }

    /// How far this entry's position is past `position`, which names the same slot: a whole
    /// number of laps, and negative if `position` has not been written yet.
    #[inline]
    pub(super) fn lead_over(self, position: u64, mask: u64) -> i64 {
        let lap_bits = !mask << FLAG_BITS;
        (self.0 & lap_bits).wrapping_sub(position << FLAG_BITS & lap_bits) as i64 >> FLAG_BITS
    }

    #[inline]
    pub(super) fn compare_to(self, position: u64, mask: u64) -> Ordering {
        self.lead_over(position, mask).cmp(&0)
    }

    #[inline]
    pub(super) fn cell(self, mask: u64) -> usize {
        (self.0 >> FLAG_BITS & mask) as usize
    }

    pub(super) fn is_dead(self) -> bool {
        self.0 & DEAD != 0
    }

    pub(super) fn dead(self) -> Self {
        Self(self.0 | DEAD)
    }

    #[inline]
    pub(super) fn seal(self) -> Option<Seal> {
        match self.0 & (GROWN | CLOSED) {
            0 => None,
            GROWN => Some(Seal::Grown),
            _ => Some(Seal::Closed),
        }
    }

    pub(super) fn sealed(self, seal: Seal) -> Self {
        Self(self.0 | if seal == Seal::Grown { GROWN } else { CLOSED })
    }
}

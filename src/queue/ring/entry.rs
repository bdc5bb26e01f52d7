//! The atomic word that says which position a slot last served, and whether its task is there.

const FULL: u64 = 1;
const TOMBSTONE: u64 = 1 << 1;
const FLAG_BITS: u32 = 2;

/// Positions start at 1, so a word of zero is an entry that comes before all of them.
pub(super) const FIRST_POSITION: u64 = 1;

/// The bits are `| position | tombstone | full |`. A slot's position only rises, and would take
/// centuries to outgrow its bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry(pub(super) u64);

impl Entry {
    /// The cell holds the task that was pushed at `position`.
    #[inline]
    pub(super) fn full(position: u64) -> Self {
        Self(position << FLAG_BITS | FULL)
    }

    /// The slot has no task for `position` or any before it, and never will have.
    #[inline]
    pub(super) fn done(position: u64) -> Self {
        Self(position << FLAG_BITS)
    }

    #[inline]
    pub(super) fn position(self) -> u64 {
        self.0 >> FLAG_BITS
    }

    #[inline]
    pub(super) fn is_full(self) -> bool {
        self.0 & FULL != 0
    }

    #[inline]
    pub(super) fn is_full_at(self, position: u64) -> bool {
        self.with_tombstone() == Self::full(position).with_tombstone()
    }

    pub(super) fn is_tombstone(self) -> bool {
        self.0 & TOMBSTONE != 0
    }

    #[inline]
    pub(super) fn with_tombstone(self) -> Self {
        Self(self.0 | TOMBSTONE)
    }
}

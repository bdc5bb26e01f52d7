//! One access to memory.

use std::panic::Location;

use super::directory::Right;

/// Where in the source an access is made.
pub(super) type Site = &'static Location<'static>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Load,
    Store,
    /// A read-modify-write, whether or not it succeeds.
    Locked,
    /// A software prefetch, for writing.
    Prefetch,
    /// A use of an `UnsafeCell`, which does not say whether it writes.
    Plain,
}

#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) address: usize,
    pub(super) kind: Kind,
    pub(super) site: Site,
}

impl Kind {
    pub(super) fn needs(self) -> Right {
        match self {
            Self::Load | Self::Plain => Right::Read,
            Self::Store | Self::Locked | Self::Prefetch => Right::Write,
        }
    }
}

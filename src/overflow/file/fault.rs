//! What can go wrong with a store's file, in words for its user.

use std::io;
use std::path::Path;

use super::format::VERSION;
use crate::overflow::store::{StoreError, StoreErrorKind};

pub(super) enum Fault {
    Redb(redb::Error),
    Foreign,
    Version(u8),
    BadRecord,
    DiskFull { reserve: u64 },
    Closed,
}

impl<E: Into<redb::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Redb(error.into())
    }
}

impl Fault {
    pub(super) fn in_file(self, path: &Path) -> StoreError {
        use StoreErrorKind::{Closed, Damaged, InUse, Io, TooNew};
        use io::ErrorKind::{InvalidData, UnexpectedEof};

        let damaged = |why: &dyn std::fmt::Display| {
            (Damaged, format!("is damaged, or is no job store ({why}); restore it or move it away"))
        };
        let (kind, what) = match self {
            Self::Redb(redb::Error::DatabaseAlreadyOpen | redb::Error::LockProtocolMismatch) => {
                (InUse, "is in use; one process at a time can open it, once".to_owned())
            }
            Self::Redb(redb::Error::Io(error))
                if matches!(error.kind(), InvalidData | UnexpectedEof) =>
            {
                damaged(&error)
            }
            Self::Redb(redb::Error::Io(error)) => (Io, format!("cannot be used: {error}")),
            Self::Redb(error @ redb::Error::PreviousIo) => (Io, format!("cannot be used: {error}")),
            Self::Redb(error) => damaged(&error),
            Self::Foreign => damaged(&"it is another program's database"),
            Self::BadRecord => damaged(&"a record cannot be read"),
            Self::Version(found) => (
                TooNew,
                format!("has format {found}, and this ctlpool reads up to {VERSION}; upgrade it"),
            ),
            Self::DiskFull { reserve } => {
                (Io, format!("takes no more: its disk is full, but for the last {reserve} bytes"))
            }
            Self::Closed => (Closed, "has been closed".to_owned()),
        };
        StoreError::new(kind, format_args!("the job store {path:?} {what}"))
    }
}

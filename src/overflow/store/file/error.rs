//! The failures of the file store, and the messages that the user sees for them.

use std::io;
use std::path::Path;

use super::format::VERSION;
use crate::overflow::store::interface::{StoreError, StoreErrorKind};

pub(super) enum FileError {
    Redb(redb::Error),
    /// The file is another program's redb database.
    Foreign,
    /// The file has this format version, which is newer than ours.
    Version(u8),
    BadRecord,
    DiskFull {
        reserve: u64,
    },
    Closed,
}

impl<E: Into<redb::Error>> From<E> for FileError {
    fn from(error: E) -> Self {
        Self::Redb(error.into())
    }
}

impl FileError {
    /// Converts to the public error, whose message names the file.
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

//! Opens or creates a store's file. A file that is damaged, newer or another program's is refused
//! and left as it is.

use std::fs::File;
use std::io;
use std::path::Path;

use redb::{Builder, Database, DatabaseError, ReadableDatabase, ReadableTable, TableError};

use super::error::FileError;
use super::format::{DEAD, LATER, META, READY, VERSION};

/// Each record is read once, so a larger cache would only waste memory.
const CACHE_BYTES: usize = 16 << 20;

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// Opens the file at `path`, which must be absolute. Creates the file and its tables if need be.
pub(super) fn open(path: &Path) -> Result<Database, FileError> {
    if !path.try_exists()? {
        create(path)?;
    }
    if path.metadata()?.len() > 0 {
        // Check the file read-only first, since opening it for writing changes it.
        match builder().set_check_integrity_on_open(true).open_read_only(path) {
            Ok(database) => _ = is_blank(&database)?,
            // The last writer crashed. Opening for writing, below, repairs the file and verifies
            // it.
            Err(DatabaseError::RepairAborted) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let database = builder().create(path)?;
    if is_blank(&database)? {
        let transaction = database.begin_write()?;
        transaction.open_table(META)?.insert(0, &[VERSION][..])?;
        for table in [READY, LATER, DEAD] {
            transaction.open_table(table)?;
        }
        transaction.commit()?;
    }
    Ok(database)
}

/// Builds the file under a temporary name, and then moves it into place. A half-written file at
/// `path` would be refused as damaged from then on.
fn create(path: &Path) -> Result<(), FileError> {
    let folder = path.parent().unwrap_or(path);
    let draft =
        tempfile::NamedTempFile::new_in(folder).map_err(|error| io::Error::from(error.kind()))?;
    builder().create(draft.path())?.close()?;
    match draft.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error.into()),
        // Sync the folder, so that the new name survives a power cut too. Windows cannot sync a
        // folder.
        _ if cfg!(unix) => Ok(File::open(folder)?.sync_all()?),
        _ => Ok(()),
    }
}

/// Whether the database has no tables yet. Fails if it has tables that are not ours, or are of a
/// newer format.
fn is_blank(database: &impl ReadableDatabase) -> Result<bool, FileError> {
    let transaction = database.begin_read()?;
    if transaction.list_tables()?.count() + transaction.list_multimap_tables()?.count() == 0 {
        return Ok(true);
    }
    let meta = transaction.open_table(META).map_err(|error| match error {
        TableError::Storage(error) => error.into(),
        _ => FileError::Foreign,
    })?;
    match meta.get(0)?.as_ref().map(|version| version.value()) {
        Some([VERSION]) => Ok(false),
        Some(&[newer, ..]) if newer > VERSION => Err(FileError::Version(newer)),
        _ => Err(FileError::Foreign),
    }
}

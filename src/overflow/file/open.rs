//! Opens a store's file, and leaves alone one that is not ours to write.

use std::fs::File;
use std::io;
use std::path::Path;

use redb::{Builder, Database, DatabaseError, ReadableDatabase, ReadableTable, TableError};

use super::fault::Fault;
use super::format::{DEAD, LATER, META, READY, VERSION};

/// A queue is read once, so a large cache would only hold memory.
const CACHE_BYTES: usize = 16 << 20;

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// `path` must be absolute.
pub(super) fn open(path: &Path) -> Result<Database, Fault> {
    if !path.try_exists()? {
        create(path)?;
    }
    if path.metadata()?.len() > 0 {
        // A look first, since to open a file for writing is to change it.
        match builder().set_check_integrity_on_open(true).open_read_only(path) {
            Ok(database) => _ = is_blank(&database)?,
            // The last writer crashed. The repair verifies the file.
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

/// Makes the file under another name first: half of one would pass for damaged ever after.
fn create(path: &Path) -> Result<(), Fault> {
    let folder = path.parent().unwrap_or(path);
    let draft =
        tempfile::NamedTempFile::new_in(folder).map_err(|error| io::Error::from(error.kind()))?;
    builder().create(draft.path())?.close()?;
    match draft.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error.into()),
        // The name must outlast a power cut too. Windows cannot sync a folder.
        _ if cfg!(unix) => Ok(File::open(folder)?.sync_all()?),
        _ => Ok(()),
    }
}

/// Whether the database has no tables yet. If it has, they must be ours.
fn is_blank(database: &impl ReadableDatabase) -> Result<bool, Fault> {
    let transaction = database.begin_read()?;
    if transaction.list_tables()?.count() + transaction.list_multimap_tables()?.count() == 0 {
        return Ok(true);
    }
    let meta = transaction.open_table(META).map_err(|error| match error {
        TableError::Storage(error) => error.into(),
        _ => Fault::Foreign,
    })?;
    match meta.get(0)?.as_ref().map(|version| version.value()) {
        Some([VERSION]) => Ok(false),
        Some(&[newer, ..]) if newer > VERSION => Err(Fault::Version(newer)),
        _ => Err(Fault::Foreign),
    }
}

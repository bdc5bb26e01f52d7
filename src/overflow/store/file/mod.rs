//! `FileStore`, a store in one redb file.
//!
//! Ready jobs, delayed retries and dead letters each have a table. A record stays in its table
//! while it is handed out, and the list of such records is kept only in memory. So after a crash
//! they are all delivered again.
//!
//! - `format` defines the tables and the bytes of a record.
//! - `open` creates and verifies the file.
//! - `tables` has the transactions, and the state that is kept in memory.
//! - `error` turns failures into messages for the user.
//!
//! One mutex guards the database and that state. Every transaction goes through
//! `FileStore::with_database`, which takes the lock, and opens the file again if the last call
//! failed.

mod error;
mod format;
mod open;
mod tables;

use std::fmt;
use std::path::{Path, PathBuf};
use std::task::Waker;

use self::error::FileError;
use self::tables::Tables;
use super::interface::{Record, Store, StoreError, Taken, Verdict};
use crate::sync::{Mutex, lock};

/// New jobs are refused while the disk has fewer bytes than this free, or an eighth of a small
/// disk. Removing a record takes space too, so on a completely full disk no job could ever leave
/// the store.
const RESERVE: u64 = 16 << 20;

/// A store in one [redb](https://www.redb.org) file, for one process at a time.
pub struct FileStore {
    path: PathBuf,
    state: Mutex<FileState>,
}

struct FileState {
    /// `None` after a failure, since redb then refuses all work until the file is opened again.
    database: Option<redb::Database>,
    tables: Tables,
    is_closed: bool,
}

impl FileStore {
    /// Opens the store at `path`, or creates it, readable by its owner alone. It reads the whole
    /// file to verify it.
    ///
    /// # Errors
    ///
    /// If the file is in use, damaged, another program's or a newer version's, or cannot be
    /// written.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let given = path.as_ref();
        let path =
            std::path::absolute(given).map_err(|error| FileError::from(error).in_file(given))?;
        let state = FileState { database: None, tables: Tables::default(), is_closed: false };
        let store = Self { path, state: Mutex::new(state) };
        store.with_database(|_, _| Ok(()))?;
        Ok(store)
    }

    /// Checks that the disk has room for new jobs. If not, tries to shrink the file, and checks
    /// again.
    fn check_space(&self) -> Result<(), StoreError> {
        self.check_reserve().or_else(|_| {
            self.with_database(Tables::shrink_if_drained)?;
            self.check_reserve()
        })
    }

    fn check_reserve(&self) -> Result<(), StoreError> {
        // This also fails if the file has been deleted. That is intended: writes to a deleted file
        // would still succeed, and be lost.
        let disk =
            fs4::statvfs(&self.path).map_err(|error| FileError::from(error).in_file(&self.path))?;
        let (free, reserve) = (disk.available_space(), RESERVE.min(disk.total_space() / 8));
        if free < reserve {
            Err(FileError::DiskFull { reserve }.in_file(&self.path))
        } else {
            Ok(())
        }
    }

    /// Runs `work` under the lock, opening the file first if need be. An error leaves the file
    /// closed.
    fn with_database<R>(
        &self,
        work: impl FnOnce(&mut Tables, &mut redb::Database) -> Result<R, FileError>,
    ) -> Result<R, StoreError> {
        let state = &mut *lock(&self.state);
        let attempt = || {
            if state.is_closed {
                return Err(FileError::Closed);
            }
            let mut database = match state.database.take() {
                Some(database) => database,
                None => {
                    let database = open::open(&self.path)?;
                    state.tables.recover_next_serial(&database)?;
                    database
                }
            };
            let result = work(&mut state.tables, &mut database)?;
            state.database = Some(database);
            Ok(result)
        };
        attempt().map_err(|error| error.in_file(&self.path))
    }
}

impl Store for FileStore {
    fn put(&self, records: &[Record]) -> Vec<Result<(), StoreError>> {
        let put = |records: &[Record]| match records {
            [] => Ok(()),
            _ => self.with_database(|tables, database| tables.put(database, records)),
        };
        let Err(no_space) = self.check_space() else { return vec![put(records); records.len()] };
        // The disk is nearly full, so accept only records that replace a delivery in flight. Each
        // frees the space of the record that it replaces, and if they were refused, the file could
        // never drain.
        let in_flight = lock(&self.state).tables.ids_in_flight();
        let replaces = |record: &Record| record.failures > 0 && in_flight.contains(&record.id);
        let stored =
            put(&Vec::from_iter(records.iter().filter(|&record| replaces(record)).cloned()));
        records
            .iter()
            .map(|record| if replaces(record) { stored.clone() } else { Err(no_space.clone()) })
            .collect()
    }

    fn take(&self, workers: usize, _: &Waker) -> Result<Taken, StoreError> {
        self.with_database(|tables, database| tables.take(database, workers))
    }

    fn settle(&self, done: &[u64], unstarted: &[u64]) -> Result<(), StoreError> {
        self.with_database(|tables, database| tables.settle(database, done, unstarted))
    }

    fn sift_dead_letters(
        &self,
        judge: &mut dyn FnMut(&Record) -> Verdict,
    ) -> Result<(), StoreError> {
        // Fix the range of keys now. A job that is resent may become a dead letter again during
        // this call, and its new key is then outside the range.
        let mut unseen = lock(&self.state).tables.serials();
        loop {
            let letters =
                self.with_database(|_, database| Tables::dead_letters(database, unseen.clone()))?;
            let Some((last, _)) = letters.last() else { return Ok(()) };
            unseen.start = last + 1;
            // `judge` is user code, so it is called without the lock.
            let verdicts = letters.iter().map(|(key, record)| (*key, judge(record)));
            let verdicts: Vec<_> =
                verdicts.take_while(|&(_, verdict)| verdict != Verdict::Stop).collect();
            self.with_database(|tables, database| tables.apply_verdicts(database, &verdicts))?;
            if verdicts.len() < letters.len() {
                return Ok(());
            }
        }
    }

    fn close(&self) {
        let mut state = lock(&self.state);
        (state.database, state.is_closed) = (None, true);
    }
}

impl fmt::Debug for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileStore").field(&self.path).finish()
    }
}

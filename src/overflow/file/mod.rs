//! The store that is one file.

mod fault;
mod format;
mod open;
mod shelves;

use std::fmt;
use std::path::{Path, PathBuf};
use std::task::Waker;

use self::fault::Fault;
use self::shelves::Shelves;
use super::store::{Record, Store, StoreError, Taken, Verdict};
use crate::sync::{Mutex, lock};

/// To remove a record takes space too. On a disk that was full to the brim, no job could ever
/// leave.
const RESERVE: u64 = 16 << 20;

/// A store in one [redb](https://www.redb.org) file, for one process at a time.
pub struct FileStore {
    path: PathBuf,
    state: Mutex<State>,
}

struct State {
    /// `None` after a failure, since redb then does nothing more until it is opened again.
    database: Option<redb::Database>,
    shelves: Shelves,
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
        let path = std::path::absolute(given).map_err(|error| Fault::from(error).in_file(given))?;
        let state = State { database: None, shelves: Shelves::default(), is_closed: false };
        let store = Self { path, state: Mutex::new(state) };
        store.with_database(|_, _| Ok(()))?;
        Ok(store)
    }

    fn check_space(&self) -> Result<(), StoreError> {
        self.check_reserve().or_else(|_| {
            self.with_database(Shelves::shrink_if_drained)?;
            self.check_reserve()
        })
    }

    fn check_reserve(&self) -> Result<(), StoreError> {
        // A file that has been removed still takes writes, and this fails for it, as it should.
        let disk =
            fs4::statvfs(&self.path).map_err(|error| Fault::from(error).in_file(&self.path))?;
        let (free, reserve) = (disk.available_space(), RESERVE.min(disk.total_space() / 8));
        if free < reserve { Err(Fault::DiskFull { reserve }.in_file(&self.path)) } else { Ok(()) }
    }

    fn with_database<R>(
        &self,
        work: impl FnOnce(&mut Shelves, &mut redb::Database) -> Result<R, Fault>,
    ) -> Result<R, StoreError> {
        let state = &mut *lock(&self.state);
        let attempt = || {
            if state.is_closed {
                return Err(Fault::Closed);
            }
            let mut database = match state.database.take() {
                Some(database) => database,
                None => {
                    let database = open::open(&self.path)?;
                    state.shelves.catch_up(&database)?;
                    database
                }
            };
            let result = work(&mut state.shelves, &mut database)?;
            state.database = Some(database);
            Ok(result)
        };
        attempt().map_err(|fault| fault.in_file(&self.path))
    }
}

impl Store for FileStore {
    fn put(&self, records: &[Record]) -> Vec<Result<(), StoreError>> {
        let put = |records: &[Record]| match records {
            [] => Ok(()),
            _ => self.with_database(|shelves, database| shelves.put(database, records)),
        };
        let Err(no_space) = self.check_space() else { return vec![put(records); records.len()] };
        // The retry of a stored job takes that job's space. Without it, the file could never drain.
        let out = lock(&self.state).shelves.ids_out();
        let replaces = |record: &Record| record.failures > 0 && out.contains(&record.id);
        let stored =
            put(&Vec::from_iter(records.iter().filter(|&record| replaces(record)).cloned()));
        records
            .iter()
            .map(|record| if replaces(record) { stored.clone() } else { Err(no_space.clone()) })
            .collect()
    }

    fn take(&self, workers: usize, _: &Waker) -> Result<Taken, StoreError> {
        self.with_database(|shelves, database| shelves.take(database, workers))
    }

    fn settle(&self, done: &[u64], unstarted: &[u64]) -> Result<(), StoreError> {
        self.with_database(|shelves, database| shelves.settle(database, done, unstarted))
    }

    fn sift_dead_letters(
        &self,
        judge: &mut dyn FnMut(&Record) -> Verdict,
    ) -> Result<(), StoreError> {
        // A letter that is resent may die again meanwhile, beyond this range.
        let mut unseen = lock(&self.state).shelves.serials();
        loop {
            let letters =
                self.with_database(|_, database| Shelves::dead(database, unseen.clone()))?;
            let Some((last, _)) = letters.last() else { return Ok(()) };
            unseen.start = last + 1;
            // The judge is user code, so no lock is held for it.
            let verdicts = letters.iter().map(|(key, record)| (*key, judge(record)));
            let verdicts: Vec<_> =
                verdicts.take_while(|&(_, verdict)| verdict != Verdict::Stop).collect();
            self.with_database(|shelves, database| shelves.carry_out(database, &verdicts))?;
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

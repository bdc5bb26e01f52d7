//! The file store's transactions. A record is *in flight* from when it is handed out as a delivery
//! until that delivery is settled.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use redb::{CompactionMode, Database, ReadTransaction, ReadableDatabase, ReadableTable};

use super::error::FileError;
use super::format::{self, DEAD, LATER, READY};
use crate::overflow::store::id::JobId;
use crate::overflow::store::interface::{Delivery, Record, Shelf, Taken, Verdict};

/// How many records may be in memory at once, unless the pool is large enough to need more. The
/// window is wide because each batch costs a sync to disk.
const WINDOW: usize = 2048;
const WINDOW_BYTES: usize = 32 << 20;

/// This bit is set in the tag of a record from the `later` table. The other bits of a tag are the
/// record's key.
const FROM_LATER: u64 = 1 << 63;

/// The time `delay` from now, as a key of the `later` table. It is capped well below `FROM_LATER`.
fn unix_nanos_in(delay: Duration) -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_add(delay).as_nanos().min(u128::from(FROM_LATER - (1 << 32))) as u64
}

/// The state that the store keeps in memory about its tables.
#[derive(Default)]
pub(super) struct Tables {
    /// The next key for `ready` or `dead`. It never goes back, so no key is used twice: a commit
    /// that reported a failure may have been written all the same, and is then repeated.
    next_serial: u64,
    /// The id and the size of each record in flight, by its tag.
    in_flight: HashMap<u64, (JobId, usize)>,
    in_flight_bytes: usize,
    /// Whether nothing has left the file since it was last compacted.
    is_compact: bool,
}

impl Tables {
    /// Moves `next_serial` past every key in the file. Call it each time the file is opened.
    pub(super) fn recover_next_serial(&mut self, database: &Database) -> Result<(), FileError> {
        let transaction = database.begin_read()?;
        for table in [READY, DEAD] {
            let end = transaction.open_table(table)?.last()?.map_or(0, |(key, _)| key.value() + 1);
            self.next_serial = self.next_serial.max(end);
        }
        Ok(())
    }

    /// The keys that `ready` and `dead` may have.
    pub(super) fn serials(&self) -> Range<u64> {
        0..self.next_serial
    }

    pub(super) fn ids_in_flight(&self) -> HashSet<JobId> {
        self.in_flight.values().map(|&(id, _)| id).collect()
    }

    fn serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial - 1
    }

    pub(super) fn put(&mut self, database: &Database, records: &[Record]) -> Result<(), FileError> {
        let mut transaction = database.begin_write()?;
        // Without a two-phase commit, a repair would mistake damage to this commit for a torn
        // write, and silently roll it back.
        transaction.set_two_phase_commit(true);
        for run in records.chunk_by(|a, b| discriminant(&a.shelf) == discriminant(&b.shelf)) {
            let mut table = transaction.open_table(format::table_of(run[0].shelf))?;
            for record in run {
                let key = match record.shelf {
                    Shelf::Ready | Shelf::Dead => self.serial(),
                    Shelf::Later(delay) => {
                        let mut due = unix_nanos_in(delay);
                        while table.get(due)?.is_some() {
                            due += 1;
                        }
                        due
                    }
                };
                table.insert(key, &*format::encode(record))?;
            }
        }
        Ok(transaction.commit()?)
    }

    pub(super) fn take(&mut self, database: &Database, workers: usize) -> Result<Taken, FileError> {
        let (window, mut taken) = (WINDOW.max(4 * workers), Taken::default());
        // A scan has to step over every record in flight, so scan only when at least half of the
        // window is free.
        if self.in_flight.len() <= window / 2 {
            let transaction = database.begin_read()?;
            // Retries may fill only three quarters of the window, so that they cannot starve the
            // ready jobs.
            self.read_due(&transaction, FROM_LATER, window * 3 / 4, workers, &mut taken)?;
            self.read_due(&transaction, 0, window, workers, &mut taken)?;
        }
        for Delivery { tag, record, .. } in &taken.deliveries {
            self.in_flight.insert(*tag, (record.id, record.body.len()));
            self.in_flight_bytes += record.body.len();
        }
        Ok(taken)
    }

    /// Adds the due records of one table to `taken`, until `most` would be in flight. `table_mark`
    /// is `FROM_LATER` for the `later` table, and 0 for `ready`.
    fn read_due(
        &self,
        transaction: &ReadTransaction,
        table_mark: u64,
        most: usize,
        workers: usize,
        taken: &mut Taken,
    ) -> Result<(), FileError> {
        let (table, due_by) = if table_mark == 0 {
            (READY, u64::MAX)
        } else {
            (LATER, unix_nanos_in(Duration::ZERO))
        };
        let taken_bytes = taken.deliveries.iter().map(|delivery| delivery.record.body.len());
        let mut bytes = self.in_flight_bytes + taken_bytes.sum::<usize>();
        for (earlier, entry) in transaction.open_table(table)?.iter()?.enumerate() {
            let (key, value) = entry?;
            let (key, tag) = (key.value(), key.value() | table_mark);
            if key > due_by {
                taken.next_due_in = Some(Duration::from_nanos(key - due_by));
                break;
            }
            // The limit on bytes applies only once there is a record for every worker, and never to
            // the first record of a table. So large records still keep every worker busy, and
            // neither table starves.
            let count = self.in_flight.len() + taken.deliveries.len();
            if count >= most || bytes >= WINDOW_BYTES && count >= workers && earlier > 0 {
                break;
            }
            if !self.in_flight.contains_key(&tag) {
                let record =
                    format::decode(value.value(), Shelf::Ready).ok_or(FileError::BadRecord)?;
                bytes += record.body.len();
                taken.deliveries.push(Delivery { tag, record, start_by: None });
            }
        }
        Ok(())
    }

    pub(super) fn settle(
        &mut self,
        database: &Database,
        done: &[u64],
        unstarted: &[u64],
    ) -> Result<(), FileError> {
        if !done.is_empty() {
            let transaction = database.begin_write()?;
            {
                let mut tables = [transaction.open_table(READY)?, transaction.open_table(LATER)?];
                for tag in done {
                    let (table, key) =
                        (&mut tables[usize::from(tag & FROM_LATER != 0)], tag & !FROM_LATER);
                    // Check the id before removing. While the file was closed after a failure,
                    // another process may have reused the key.
                    let id = table.get(key)?.and_then(|record| format::id_in(record.value()));
                    if id == self.in_flight.get(tag).map(|&(id, _)| id) {
                        table.remove(key)?;
                    }
                }
            }
            transaction.commit()?;
            self.is_compact = false;
        }
        for tag in done.iter().chain(unstarted) {
            self.in_flight_bytes -= self.in_flight.remove(tag).map_or(0, |(_, bytes)| bytes);
        }
        Ok(())
    }

    /// Compacts the file, to free the space of jobs that have left. It does so only when `ready` is
    /// empty, which makes it quick.
    pub(super) fn shrink_if_drained(&mut self, database: &mut Database) -> Result<(), FileError> {
        if !self.is_compact && database.begin_read()?.open_table(READY)?.first()?.is_none() {
            self.is_compact = true;
            database.compact(CompactionMode::Balanced)?;
        }
        Ok(())
    }

    /// Reads the first window of dead letters among `keys`.
    pub(super) fn dead_letters(
        database: &Database,
        keys: Range<u64>,
    ) -> Result<Vec<(u64, Record)>, FileError> {
        let (mut letters, mut bytes) = (Vec::new(), 0);
        for entry in database.begin_read()?.open_table(DEAD)?.range(keys)?.take(WINDOW) {
            let (key, value) = entry?;
            let record = format::decode(value.value(), Shelf::Dead).ok_or(FileError::BadRecord)?;
            bytes += record.body.len();
            letters.push((key.value(), record));
            if bytes >= WINDOW_BYTES {
                break;
            }
        }
        Ok(letters)
    }

    pub(super) fn apply_verdicts(
        &mut self,
        database: &Database,
        verdicts: &[(u64, Verdict)],
    ) -> Result<(), FileError> {
        if verdicts.iter().all(|&(_, verdict)| verdict == Verdict::Keep) {
            return Ok(());
        }
        self.is_compact = false;
        let transaction = database.begin_write()?;
        {
            let (mut dead, mut ready) =
                (transaction.open_table(DEAD)?, transaction.open_table(READY)?);
            for &(key, verdict) in verdicts.iter().filter(|&&(_, verdict)| verdict != Verdict::Keep)
            {
                // Another thread's `sift_dead_letters` may have removed it already.
                if let Some(letter) = dead.remove(key)?
                    && verdict == Verdict::Resend
                {
                    let letter =
                        format::decode(letter.value(), Shelf::Dead).ok_or(FileError::BadRecord)?;
                    ready.insert(
                        self.serial(),
                        &*format::encode(&Record::new(letter.id, letter.body)),
                    )?;
                }
            }
        }
        Ok(transaction.commit()?)
    }
}

//! The transactions of the file store.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use redb::{CompactionMode, Database, ReadTransaction, ReadableDatabase, ReadableTable};

use super::fault::Fault;
use super::format::{self, DEAD, LATER, READY};
use crate::overflow::id::JobId;
use crate::overflow::store::{Delivery, Record, Shelf, Taken, Verdict};

/// How many records are read into memory at once, for a small pool. Each batch costs a sync.
const WINDOW: usize = 2048;
const WINDOW_BYTES: usize = 32 << 20;

/// Marks the tag of a record on the `later` table. The rest of a tag is the record's key.
const FROM_LATER: u64 = 1 << 63;

fn unix_nanos_in(delay: Duration) -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_add(delay).as_nanos().min(u128::from(FROM_LATER - (1 << 32))) as u64
}

/// What the store remembers outside its file.
#[derive(Default)]
pub(super) struct Shelves {
    /// A commit that fails may yet have been written, and is then repeated. So no key is used
    /// twice.
    next_serial: u64,
    /// The id and the size of each delivery that has not been settled.
    out: HashMap<u64, (JobId, usize)>,
    out_bytes: usize,
    /// Whether nothing has left the file since it was last compacted.
    is_compact: bool,
}

impl Shelves {
    /// Must follow each opening of the file.
    pub(super) fn catch_up(&mut self, database: &Database) -> Result<(), Fault> {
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

    pub(super) fn ids_out(&self) -> HashSet<JobId> {
        self.out.values().map(|&(id, _)| id).collect()
    }

    fn serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial - 1
    }

    pub(super) fn put(&mut self, database: &Database, records: &[Record]) -> Result<(), Fault> {
        let mut transaction = database.begin_write()?;
        // Or a repair would take damage in this commit for a torn write, and quietly undo it.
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

    pub(super) fn take(&mut self, database: &Database, workers: usize) -> Result<Taken, Fault> {
        let (window, mut taken) = (WINDOW.max(4 * workers), Taken::default());
        // Each look passes over the records that are out, so it is not taken for just a few.
        if self.out.len() <= window / 2 {
            let transaction = database.begin_read()?;
            // Retries leave a share of the window, so that they starve no other job.
            self.lend(&transaction, FROM_LATER, window * 3 / 4, workers, &mut taken)?;
            self.lend(&transaction, 0, window, workers, &mut taken)?;
        }
        for Delivery { tag, record, .. } in &taken.deliveries {
            self.out.insert(*tag, (record.id, record.body.len()));
            self.out_bytes += record.body.len();
        }
        Ok(taken)
    }

    /// Adds the records of one table that are due, until `most` would be out.
    fn lend(
        &self,
        transaction: &ReadTransaction,
        table_mark: u64,
        most: usize,
        workers: usize,
        taken: &mut Taken,
    ) -> Result<(), Fault> {
        let (table, due_by) = if table_mark == 0 {
            (READY, u64::MAX)
        } else {
            (LATER, unix_nanos_in(Duration::ZERO))
        };
        let lent_bytes = taken.deliveries.iter().map(|lent| lent.record.body.len());
        let mut bytes = self.out_bytes + lent_bytes.sum::<usize>();
        for (earlier, entry) in transaction.open_table(table)?.iter()?.enumerate() {
            let (key, value) = entry?;
            let (key, tag) = (key.value(), key.value() | table_mark);
            if key > due_by {
                taken.next_due_in = Some(Duration::from_nanos(key - due_by));
                break;
            }
            // Large records still keep every worker busy, and each table gets one in.
            let count = self.out.len() + taken.deliveries.len();
            if count >= most || bytes >= WINDOW_BYTES && count >= workers && earlier > 0 {
                break;
            }
            if !self.out.contains_key(&tag) {
                let record = format::decode(value.value(), Shelf::Ready).ok_or(Fault::BadRecord)?;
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
    ) -> Result<(), Fault> {
        if !done.is_empty() {
            let transaction = database.begin_write()?;
            {
                let mut tables = [transaction.open_table(READY)?, transaction.open_table(LATER)?];
                for tag in done {
                    let (table, key) =
                        (&mut tables[usize::from(tag & FROM_LATER != 0)], tag & !FROM_LATER);
                    // While the file was shut after a failure, another process may have reused the
                    // key.
                    let id = table.get(key)?.and_then(|record| format::id_in(record.value()));
                    if id == self.out.get(tag).map(|&(id, _)| id) {
                        table.remove(key)?;
                    }
                }
            }
            transaction.commit()?;
            self.is_compact = false;
        }
        for tag in done.iter().chain(unstarted) {
            self.out_bytes -= self.out.remove(tag).map_or(0, |(_, bytes)| bytes);
        }
        Ok(())
    }

    /// Gives the disk back the space of the jobs that have left, once that is quick.
    pub(super) fn shrink_if_drained(&mut self, database: &mut Database) -> Result<(), Fault> {
        if !self.is_compact && database.begin_read()?.open_table(READY)?.first()?.is_none() {
            self.is_compact = true;
            database.compact(CompactionMode::Balanced)?;
        }
        Ok(())
    }

    /// The first of the dead letters among `keys`.
    pub(super) fn dead(database: &Database, keys: Range<u64>) -> Result<Vec<(u64, Record)>, Fault> {
        let (mut letters, mut bytes) = (Vec::new(), 0);
        for entry in database.begin_read()?.open_table(DEAD)?.range(keys)?.take(WINDOW) {
            let (key, value) = entry?;
            let record = format::decode(value.value(), Shelf::Dead).ok_or(Fault::BadRecord)?;
            bytes += record.body.len();
            letters.push((key.value(), record));
            if bytes >= WINDOW_BYTES {
                break;
            }
        }
        Ok(letters)
    }

    pub(super) fn carry_out(
        &mut self,
        database: &Database,
        verdicts: &[(u64, Verdict)],
    ) -> Result<(), Fault> {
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
                // Another thread's sift may have been here first.
                if let Some(letter) = dead.remove(key)?
                    && verdict == Verdict::Resend
                {
                    let letter =
                        format::decode(letter.value(), Shelf::Dead).ok_or(Fault::BadRecord)?;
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

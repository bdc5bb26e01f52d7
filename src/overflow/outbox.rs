//! The jobs that are on their way to the store.
//!
//! A job stays here until its write is confirmed; the writer only borrows its bytes. So a time-out
//! or a shutdown can always take it back, however stuck the store is. No user code runs under the
//! lock: jobs are dropped, and senders woken, after it.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::store::{Record, StoreError};
use super::ticket::Ticket;
use super::unstored::{Cause, Unstored};
use crate::sync::{Counter, Mutex, lock};
use crate::unwind::swallow;

/// A group is cut off once it has this many bytes.
const GROUP_BYTES: usize = 4 << 20;

/// Whose job a write carries.
pub(super) enum Source<J> {
    /// A sender's, who gets it back if the write fails.
    Sender(J, Arc<Ticket<J>>),
    /// Nobody's but ours: a sender has been told that it is in the pool.
    Memory(J),
    /// The store's, which keeps the delivery with this tag until the write has replaced it.
    Delivery(u64),
}

pub(super) struct Write<J> {
    pub(super) record: Record,
    pub(super) source: Source<J>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) jobs: usize,
    pub(super) bytes: usize,
}

impl Load {
    fn reaches(self, limit: Self) -> bool {
        self.jobs >= limit.jobs || self.bytes >= limit.bytes
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Open,
    /// Senders are refused, and the rest is being written.
    Closing,
    Closed,
}

struct Pending<J> {
    writes: BTreeMap<u64, Write<J>>,
    next_serial: u64,
    of_senders: Load,
    of_memory: Load,
    /// Jobs that were accepted, and that no store will ever take.
    stranded: Vec<Unstored<J>>,
    /// What those that were too large are known to take.
    stranded_bytes: usize,
    /// Deliveries whose writes have been confirmed, and which can therefore leave the store.
    replaced: Vec<u64>,
    stage: Stage,
}

impl<J> Pending<J> {
    fn load_of(&mut self, source: &Source<J>) -> Option<&mut Load> {
        match source {
            Source::Sender(..) => Some(&mut self.of_senders),
            Source::Memory(_) => Some(&mut self.of_memory),
            Source::Delivery(_) => None,
        }
    }

    fn insert(&mut self, serial: u64, write: Write<J>) {
        if let Some(load) = self.load_of(&write.source) {
            *load = Load { jobs: load.jobs + 1, bytes: load.bytes + write.record.body.len() };
        }
        self.writes.insert(serial, write);
    }

    fn append(&mut self, write: Write<J>) -> u64 {
        self.next_serial += 1;
        self.insert(self.next_serial - 1, write);
        self.next_serial - 1
    }

    fn remove(&mut self, serial: u64) -> Option<Write<J>> {
        let write = self.writes.remove(&serial)?;
        if let Some(load) = self.load_of(&write.source) {
            *load = Load { jobs: load.jobs - 1, bytes: load.bytes - write.record.body.len() };
        }
        Some(write)
    }

    /// Ends a write without storing it, as far as we know. A delivery is still in the store.
    fn strand_write(&mut self, Write { record, source }: Write<J>, cause: Cause) {
        if let Source::Sender(job, _) | Source::Memory(job) = source {
            self.stranded.push(Unstored::new(record.id, job, cause));
        }
    }
}

pub(super) struct Outbox<J> {
    pending: CachePadded<Mutex<Pending<J>>>,
    limit: Load,
    /// Whether the pool's jobs have filled the outbox too. They cannot be refused, so new jobs must
    /// keep out of the pool, or a store that is down would let memory grow without end.
    is_overrun: Counter,
}

impl<J> Outbox<J> {
    pub(super) fn new(limit: Load) -> Self {
        let pending = Pending {
            writes: BTreeMap::new(),
            next_serial: 0,
            of_senders: Load::default(),
            of_memory: Load::default(),
            stranded: Vec::new(),
            stranded_bytes: 0,
            replaced: Vec::new(),
            stage: Stage::Open,
        };
        Self { pending: Mutex::new(pending).into(), limit, is_overrun: Counter::new(0) }
    }

    fn change<R>(&self, change: impl FnOnce(&mut Pending<J>) -> R) -> R {
        let mut pending = lock(&self.pending);
        let result = change(&mut pending);
        let held = Load {
            jobs: pending.of_memory.jobs + pending.stranded.len(),
            bytes: pending.of_memory.bytes + pending.stranded_bytes,
        };
        // Every send reads this line, so it is written only when it changes.
        if held.reaches(self.limit) != self.is_overrun() {
            self.is_overrun.store(held.reaches(self.limit).into(), Relaxed);
        }
        result
    }

    #[inline]
    pub(super) fn is_overrun(&self) -> bool {
        self.is_overrun.load(Relaxed) != 0
    }

    /// Takes a sender's job if there is room, and returns the serial of its write.
    pub(super) fn offer(
        &self,
        record: Record,
        job: J,
        ticket: Arc<Ticket<J>>,
    ) -> Result<u64, Unstored<J>> {
        self.change(|pending| {
            let cause = if pending.stage > Stage::Open {
                Cause::ShutDown
            } else if pending.of_senders.reaches(self.limit) {
                Cause::BufferFull
            } else {
                return Ok(pending.append(Write { record, source: Source::Sender(job, ticket) }));
            };
            Err(Unstored::new(record.id, job, cause))
        })
    }

    /// Takes a write that nobody can be refused.
    pub(super) fn owe(&self, write: Write<J>) {
        self.change(|pending| match pending.stage {
            Stage::Closed => pending.strand_write(write, Cause::ShutDown),
            Stage::Open | Stage::Closing => _ = pending.append(write),
        });
    }

    pub(super) fn strand(&self, job: Unstored<J>) {
        self.change(|pending| {
            if let Cause::TooLarge(limit) = job.cause() {
                pending.stranded_bytes += limit;
            }
            pending.stranded.push(job);
        });
    }

    pub(super) fn take_stranded(&self) -> Vec<Unstored<J>> {
        self.change(|pending| {
            pending.stranded_bytes = 0;
            mem::take(&mut pending.stranded)
        })
    }

    /// For when nobody is left to hand them to.
    pub(super) fn drop_stranded(&self) {
        for job in self.take_stranded() {
            eprintln!("ctlpool is dropping a job: {job}");
        }
    }

    /// Takes back a sender's job. If it has gone, its ticket has the answer.
    pub(super) fn withdraw(&self, serial: u64) -> Option<J> {
        match self.change(|pending| pending.remove(serial))?.source {
            Source::Sender(job, _) | Source::Memory(job) => Some(job),
            Source::Delivery(_) => None,
        }
    }

    /// Lends the first records among `serials`: `most` of them, unless they are large.
    pub(super) fn group(&self, serials: Range<u64>, most: usize) -> (Vec<u64>, Vec<Record>) {
        let pending = lock(&self.pending);
        let mut bytes = 0;
        let fits = |(_, write): &(&u64, &Write<J>)| {
            let before = bytes;
            bytes += write.record.body.len();
            before < GROUP_BYTES
        };
        let writes = pending.writes.range(serials).take(most).take_while(fits);
        writes.map(|(&serial, write)| (serial, write.record.clone())).unzip()
    }

    /// Whether a write before `end` is pending, beside the `group`, which is in order.
    pub(super) fn has_others_before(&self, end: u64, group: &[u64]) -> bool {
        lock(&self.pending)
            .writes
            .range(..end)
            .any(|(serial, _)| group.binary_search(serial).is_err())
    }

    /// Acts on the store's answers for a group. Returns whether a write has failed and stays.
    pub(super) fn conclude(
        &self,
        answers: impl IntoIterator<Item = (u64, Result<(), StoreError>)>,
    ) -> bool {
        let mut has_setback = false;
        let (mut stored, mut answered) = (Vec::new(), Vec::new());
        self.change(|pending| {
            for (serial, answer) in answers {
                let Some(write) = pending.remove(serial) else { continue };
                let Err(error) = answer else {
                    match write.source {
                        Source::Sender(job, ticket) => {
                            _ = ticket.answer(Ok(()));
                            answered.push(ticket);
                            stored.push(job);
                        }
                        Source::Memory(job) => stored.push(job),
                        Source::Delivery(tag) => pending.replaced.push(tag),
                    }
                    continue;
                };
                let (is_passing, cause) = (error.is_passing(), Cause::Store(error));
                let kept =
                    if is_passing { Some(write) } else { write.hand_back(&cause, &mut answered) };
                match kept {
                    Some(write) if is_passing || pending.stage == Stage::Open => {
                        has_setback = true;
                        pending.insert(serial, write);
                    }
                    Some(write) => pending.strand_write(write, cause),
                    None => {}
                }
            }
        });
        answered.iter().for_each(|ticket| ticket.wake());
        stored.into_iter().for_each(|job| swallow(|| drop(job)));
        has_setback
    }

    pub(super) fn take_replaced(&self) -> Vec<u64> {
        mem::take(&mut lock(&self.pending).replaced)
    }

    pub(super) fn refuse_senders(&self) {
        self.change(|pending| pending.stage = Stage::Closing);
    }

    /// Gives up on every write. A sender that still waits gets its job back, and then a `copy` is
    /// stranded, so that the shutdown can account for every job.
    pub(super) fn close(&self, copy: impl Fn(&Record) -> Option<J>) {
        let (mut answered, mut handed_back) = (Vec::new(), Vec::new());
        self.change(|pending| {
            pending.stage = Stage::Closed;
            (pending.of_senders, pending.of_memory) = Default::default();
            for write in mem::take(&mut pending.writes).into_values() {
                let record = write.record.clone();
                match write.hand_back(&Cause::ShutDown, &mut answered) {
                    Some(write) => pending.strand_write(write, Cause::ShutDown),
                    None => handed_back.push(record),
                }
            }
        });
        answered.iter().for_each(|ticket| ticket.wake());
        for record in handed_back {
            if let Some(job) = copy(&record) {
                self.strand(Unstored::new(record.id, job, Cause::ShutDown));
            }
        }
    }

    pub(super) fn stage(&self) -> Stage {
        lock(&self.pending).stage
    }

    /// How many writes are pending, and how many jobs stranded.
    pub(super) fn counts(&self) -> (usize, usize) {
        let pending = lock(&self.pending);
        (pending.writes.len(), pending.stranded.len())
    }
}

impl<J> Write<J> {
    /// Returns the job to its sender, whose ticket goes into `answered`. The write comes back if no
    /// sender is waiting for it.
    fn hand_back(self, cause: &Cause, answered: &mut Vec<Arc<Ticket<J>>>) -> Option<Self> {
        let Source::Sender(job, ticket) = self.source else { return Some(self) };
        if let Err(Err(unwanted)) =
            ticket.answer(Err(Unstored::new(self.record.id, job, cause.clone())))
        {
            return Some(Self {
                record: self.record,
                source: Source::Sender(unwanted.into_inner(), ticket),
            });
        }
        answered.push(ticket);
        None
    }
}

impl<J> Drop for Outbox<J> {
    fn drop(&mut self) {
        self.drop_stranded();
    }
}

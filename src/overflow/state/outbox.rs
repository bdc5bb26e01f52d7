//! The outbox: jobs that are on their way to the store. The public docs call it the buffer.
//!
//! A job stays here until the store has confirmed its write, and the writer thread only borrows its
//! bytes. So a time-out or a shutdown can always take the job back, even if the store is stuck.
//! Each write has a serial number, which gives their order.
//!
//! The outbox also keeps the *stranded* jobs: those that the layer has accepted and can never
//! store.
//!
//! No user code runs under the lock. Jobs are dropped, and senders woken, after it is released.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::flag::ReadMostlyFlag;
use super::oneshot::Oneshot;
use crate::overflow::store::{Record, StoreError};
use crate::overflow::unstored::{Cause, Unstored};
use crate::sync::{Mutex, lock};
use crate::unwind::swallow;

/// A batch takes no further record once it has this many bytes.
const BATCH_BYTES: usize = 4 << 20;

/// Where a write's job came from, which decides what happens when the write ends.
pub(crate) enum Source<J> {
    /// From a sender, who gets the job back if the write fails.
    Sender(J, Arc<Oneshot<J>>),
    /// From the backlog. Its sender was told that it is in the pool, so it cannot be handed back.
    Memory(J),
    /// From the store: this is the retry or dead letter for the delivery with this tag. The store
    /// keeps that delivery until the write is confirmed.
    Delivery(u64),
}

pub(crate) struct PendingWrite<J> {
    pub(crate) record: Record,
    pub(crate) source: Source<J>,
}

/// A number of jobs and the bytes of their JSON. It serves both as an amount and as a limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BufferSize {
    pub(crate) jobs: usize,
    pub(crate) bytes: usize,
}

impl BufferSize {
    fn reaches(self, limit: Self) -> bool {
        self.jobs >= limit.jobs || self.bytes >= limit.bytes
    }
}

/// How far a shutdown has got.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OutboxStage {
    Open,
    /// Senders are refused, and the remaining writes continue.
    Closing,
    /// Nothing more is written, and the writer and reader threads exit.
    Closed,
}

struct OutboxState<J> {
    /// The unconfirmed writes, by serial number.
    writes: BTreeMap<u64, PendingWrite<J>>,
    next_serial: u64,
    /// The size of the `Source::Sender` writes.
    sender_size: BufferSize,
    /// The size of the `Source::Memory` writes.
    memory_size: BufferSize,
    /// Jobs that were accepted, and that no store will ever take.
    stranded: Vec<Unstored<J>>,
    /// A lower bound on the bytes of the jobs that were stranded for being too large.
    stranded_bytes: usize,
    /// The tags of deliveries whose retry or dead letter has been stored. The reader can now remove
    /// those deliveries from the store.
    replaced: Vec<u64>,
    stage: OutboxStage,
}

impl<J> OutboxState<J> {
    /// The total that a write from `source` counts towards, if any.
    fn size_for(&mut self, source: &Source<J>) -> Option<&mut BufferSize> {
        match source {
            Source::Sender(..) => Some(&mut self.sender_size),
            Source::Memory(_) => Some(&mut self.memory_size),
            Source::Delivery(_) => None,
        }
    }

    fn insert(&mut self, serial: u64, write: PendingWrite<J>) {
        if let Some(size) = self.size_for(&write.source) {
            *size = BufferSize { jobs: size.jobs + 1, bytes: size.bytes + write.record.body.len() };
        }
        self.writes.insert(serial, write);
    }

    fn append(&mut self, write: PendingWrite<J>) -> u64 {
        self.next_serial += 1;
        self.insert(self.next_serial - 1, write);
        self.next_serial - 1
    }

    fn remove(&mut self, serial: u64) -> Option<PendingWrite<J>> {
        let write = self.writes.remove(&serial)?;
        if let Some(size) = self.size_for(&write.source) {
            *size = BufferSize { jobs: size.jobs - 1, bytes: size.bytes - write.record.body.len() };
        }
        Some(write)
    }

    /// Gives up on a write that is not known to be stored, and strands its job. A delivery needs no
    /// stranding, since it is still in the store.
    fn strand_write(&mut self, PendingWrite { record, source }: PendingWrite<J>, cause: Cause) {
        if let Source::Sender(job, _) | Source::Memory(job) = source {
            self.stranded.push(Unstored::new(record.id, job, cause));
        }
    }
}

pub(crate) struct Outbox<J> {
    state: CachePadded<Mutex<OutboxState<J>>>,
    limit: BufferSize,
    /// Whether `Source::Memory` writes and stranded jobs have together reached the limit. Those
    /// cannot be refused, so new jobs must then stay out of the pool. Otherwise memory would grow
    /// without bound while the store is down.
    is_overrun: ReadMostlyFlag,
}

impl<J> Outbox<J> {
    pub(crate) fn new(limit: BufferSize) -> Self {
        let state = OutboxState {
            writes: BTreeMap::new(),
            next_serial: 0,
            sender_size: BufferSize::default(),
            memory_size: BufferSize::default(),
            stranded: Vec::new(),
            stranded_bytes: 0,
            replaced: Vec::new(),
            stage: OutboxStage::Open,
        };
        Self { state: Mutex::new(state).into(), limit, is_overrun: ReadMostlyFlag::new() }
    }

    /// Runs `update` under the lock, and then updates `is_overrun`.
    fn update<R>(&self, update: impl FnOnce(&mut OutboxState<J>) -> R) -> R {
        let mut state = lock(&self.state);
        let result = update(&mut state);
        let held = BufferSize {
            jobs: state.memory_size.jobs + state.stranded.len(),
            bytes: state.memory_size.bytes + state.stranded_bytes,
        };
        self.is_overrun.set(held.reaches(self.limit));
        result
    }

    #[inline]
    pub(crate) fn is_overrun(&self) -> bool {
        self.is_overrun.get()
    }

    /// Adds a sender's job and returns the serial number of its write, unless the outbox is full or
    /// is shutting down.
    pub(crate) fn try_push(
        &self,
        record: Record,
        job: J,
        reply: Arc<Oneshot<J>>,
    ) -> Result<u64, Unstored<J>> {
        self.update(|state| {
            let cause = if state.stage > OutboxStage::Open {
                Cause::ShutDown
            } else if state.sender_size.reaches(self.limit) {
                Cause::BufferFull
            } else {
                return Ok(
                    state.append(PendingWrite { record, source: Source::Sender(job, reply) })
                );
            };
            Err(Unstored::new(record.id, job, cause))
        })
    }

    /// Adds a write regardless of the limit, because there is no sender to refuse. If the outbox is
    /// closed, the job is stranded.
    pub(crate) fn force_push(&self, write: PendingWrite<J>) {
        self.update(|state| match state.stage {
            OutboxStage::Closed => state.strand_write(write, Cause::ShutDown),
            OutboxStage::Open | OutboxStage::Closing => _ = state.append(write),
        });
    }

    pub(crate) fn strand(&self, job: Unstored<J>) {
        self.update(|state| {
            if let Cause::TooLarge(limit) = job.cause() {
                state.stranded_bytes += limit;
            }
            state.stranded.push(job);
        });
    }

    pub(crate) fn take_stranded(&self) -> Vec<Unstored<J>> {
        self.update(|state| {
            state.stranded_bytes = 0;
            mem::take(&mut state.stranded)
        })
    }

    /// Drops the stranded jobs and names them on standard error, when no caller is left to take
    /// them.
    pub(crate) fn drop_stranded(&self) {
        for job in self.take_stranded() {
            eprintln!("ctlpool is dropping a job: {job}");
            swallow(|| drop(job));
        }
    }

    /// Takes back a sender's job. `None` means that the write has ended, and its `Oneshot` has the
    /// result.
    pub(crate) fn withdraw(&self, serial: u64) -> Option<J> {
        match self.update(|state| state.remove(serial))?.source {
            Source::Sender(job, _) | Source::Memory(job) => Some(job),
            Source::Delivery(_) => None,
        }
    }

    /// Returns the serial numbers and records of the first writes in `serials`: up to `most`, or
    /// fewer if they reach `BATCH_BYTES`. The writes stay in the outbox.
    pub(crate) fn batch(&self, serials: Range<u64>, most: usize) -> (Vec<u64>, Vec<Record>) {
        let state = lock(&self.state);
        let mut bytes = 0;
        let fits = |(_, write): &(&u64, &PendingWrite<J>)| {
            let before = bytes;
            bytes += write.record.body.len();
            before < BATCH_BYTES
        };
        let writes = state.writes.range(serials).take(most).take_while(fits);
        writes.map(|(&serial, write)| (serial, write.record.clone())).unzip()
    }

    /// Whether any write before `end` is pending, other than those in `batch`, which must be
    /// sorted.
    pub(crate) fn has_others_before(&self, end: u64, batch: &[u64]) -> bool {
        lock(&self.state)
            .writes
            .range(..end)
            .any(|(serial, _)| batch.binary_search(serial).is_err())
    }

    /// Applies the store's result for each write of a batch. Returns whether any write failed and
    /// stays in the outbox to be retried.
    pub(crate) fn complete_batch(
        &self,
        results: impl IntoIterator<Item = (u64, Result<(), StoreError>)>,
    ) -> bool {
        let mut needs_retry = false;
        let (mut stored, mut to_wake) = (Vec::new(), Vec::new());
        self.update(|state| {
            for (serial, result) in results {
                let Some(write) = state.remove(serial) else { continue };
                let Err(error) = result else {
                    match write.source {
                        Source::Sender(job, reply) => {
                            _ = reply.complete(Ok(()));
                            to_wake.push(reply);
                            stored.push(job);
                        }
                        Source::Memory(job) => stored.push(job),
                        Source::Delivery(tag) => state.replaced.push(tag),
                    }
                    continue;
                };
                // After a transient error the write stays. After any other, the job goes back to
                // its sender. If no sender waits, the write stays too, unless a shutdown has begun.
                let (is_transient, cause) = (error.is_transient(), Cause::Store(error));
                let kept =
                    if is_transient { Some(write) } else { write.hand_back(&cause, &mut to_wake) };
                match kept {
                    Some(write) if is_transient || state.stage == OutboxStage::Open => {
                        needs_retry = true;
                        state.insert(serial, write);
                    }
                    Some(write) => state.strand_write(write, cause),
                    None => {}
                }
            }
        });
        to_wake.iter().for_each(|reply| reply.wake());
        stored.into_iter().for_each(|job| swallow(|| drop(job)));
        needs_retry
    }

    pub(crate) fn take_replaced(&self) -> Vec<u64> {
        mem::take(&mut lock(&self.state).replaced)
    }

    pub(crate) fn refuse_senders(&self) {
        self.update(|state| state.stage = OutboxStage::Closing);
    }

    /// Gives up on every write. A sender that still waits gets its job back. The shutdown must
    /// report that job as well, so `copy` makes a second one from its record, which is stranded.
    pub(crate) fn close(&self, copy: impl Fn(&Record) -> Option<J>) {
        let (mut to_wake, mut handed_back) = (Vec::new(), Vec::new());
        self.update(|state| {
            state.stage = OutboxStage::Closed;
            (state.sender_size, state.memory_size) = Default::default();
            for write in mem::take(&mut state.writes).into_values() {
                let record = write.record.clone();
                match write.hand_back(&Cause::ShutDown, &mut to_wake) {
                    Some(write) => state.strand_write(write, Cause::ShutDown),
                    None => handed_back.push(record),
                }
            }
        });
        to_wake.iter().for_each(|reply| reply.wake());
        for record in handed_back {
            if let Some(job) = copy(&record) {
                self.strand(Unstored::new(record.id, job, Cause::ShutDown));
            }
        }
    }

    pub(crate) fn stage(&self) -> OutboxStage {
        lock(&self.state).stage
    }

    pub(crate) fn has_writes(&self) -> bool {
        !lock(&self.state).writes.is_empty()
    }

    /// How many writes are pending, and how many jobs are stranded.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let state = lock(&self.state);
        (state.writes.len(), state.stranded.len())
    }
}

impl<J> PendingWrite<J> {
    /// Returns the job to its sender, and adds the channel to `to_wake`. If no sender is waiting
    /// for the job, returns the write instead.
    fn hand_back(self, cause: &Cause, to_wake: &mut Vec<Arc<Oneshot<J>>>) -> Option<Self> {
        let Source::Sender(job, reply) = self.source else { return Some(self) };
        if let Err(Err(unwanted)) =
            reply.complete(Err(Unstored::new(self.record.id, job, cause.clone())))
        {
            return Some(Self {
                record: self.record,
                source: Source::Sender(unwanted.into_inner(), reply),
            });
        }
        to_wake.push(reply);
        None
    }
}

impl<J> Drop for Outbox<J> {
    fn drop(&mut self) {
        self.drop_stranded();
    }
}

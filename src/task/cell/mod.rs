//! The one allocation behind `submit`, and who may touch it when.
//!
//! A cell has two ends: a [`Promise`], which travels through the queue, and a [`Receiver`], which
//! stays in the handle. Its contents belong to
//!
//! 1. nobody, until one end wins the job and gets the only [`Claim`];
//! 2. that claim, until it publishes;
//! 3. the receiver after that. If the receiver is gone or has cancelled, they stay with the claim.
//!
//! A task can move before it starts: from a scheduler to its pool, from a policy to another pool,
//! or out of a pool by `shutdown_now` and into another. The cell keeps each new [`Address`], so
//! that the handle can follow, and wakes the handle at each move.

#![allow(unsafe_code)]

mod address;
mod state;

use std::any::{Any, TypeId};
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{mem, ptr};

pub(super) use address::Address;
use address::Forwards;
use state::State;
pub(super) use state::{Interest, Snapshot};

use super::stop::{announce_stop, with_stop_signal};
use super::{Host, Job, Location, Panic, TaskError, Tombstone, Withdrawal};
use crate::cpu::prefetch_for_write;
use crate::sync::UnsafeCell;
use crate::unwind::{Payload, catch, catch_callback};
use crate::wait::{Deadline, WakerCell};

enum Stage<J: Job> {
    Job(J),
    Output(J::Output),
    Failed(TaskError),
    Empty,
}

/// A [`Stage`] of any job type.
trait AnyStage: Any + Send {
    fn run(&mut self);
    fn fail(&mut self, error: TaskError);
    /// Drops what is there, except for a panic, which it returns.
    fn clear(&mut self) -> Option<Panic>;
}

impl<J: Job> AnyStage for Stage<J> {
    fn run(&mut self) {
        if let Self::Job(job) = mem::replace(self, Self::Empty) {
            *self = Self::Output(job.run());
        }
    }

    fn fail(&mut self, error: TaskError) {
        *self = Self::Failed(error);
    }

    fn clear(&mut self) -> Option<Panic> {
        match mem::replace(self, Self::Empty) {
            Self::Failed(TaskError::Panicked(panic)) => Some(panic),
            _ => None,
        }
    }
}

fn take_stage<J: Job>(stage: &mut dyn AnyStage) -> Stage<J> {
    let stage = (stage as &mut dyn Any).downcast_mut().expect("the cell holds a job of this type");
    mem::replace(stage, Stage::Empty)
}

// In this order a small job shares a cache line with the state.
#[repr(C)]
struct Cell<S: ?Sized = dyn AnyStage> {
    waker: WakerCell,
    forwards: Forwards,
    /// Whether the task is the library's own, so that no user is given it, or sees it counted.
    is_internal: bool,
    state: State,
    stage: UnsafeCell<S>,
}

// SAFETY: the rules above give one thread at a time access to `stage`, which is `Send`.
unsafe impl<S: ?Sized + Send> Sync for Cell<S> {}

impl Cell {
    /// # Safety
    ///
    /// The contents must belong to the caller.
    unsafe fn with_stage<R>(&self, access: impl FnOnce(&mut dyn AnyStage) -> R) -> R {
        // SAFETY: the caller has the only access.
        self.stage.with_mut(|stage| access(unsafe { &mut *stage }))
    }

    /// A task that is cancelled on its way to a pool arrives as a tombstone with a permit. This
    /// frees that permit. Both the arrival and the cancel call it, since either may come last.
    fn free_dead_permit(&self, Address { host, location, departures }: &Address) {
        if let Some(location) = location
            && self.state.load().holds_a_dead_permit(*departures)
        {
            host.withdraw(location, Withdrawal::WithoutPermit, &mut |kind| {
                kind == Tombstone::NoPermit && self.state.count_tombstone(*departures)
            });
        }
    }
}

/// Reads the outcome from a cell whose job type is known only to this function.
pub(super) struct Reader<T>(fn(&mut dyn AnyStage) -> Result<T, TaskError>);

/// Allocates a cell for `job`, and returns its two ends.
pub(super) fn promise<J: Job>(job: J, is_internal: bool) -> (Promise, Receiver, Reader<J::Output>) {
    let cell: Arc<Cell> = Arc::new(Cell {
        waker: WakerCell::new(),
        forwards: Forwards::new(),
        is_internal,
        state: State::new(),
        stage: UnsafeCell::new(Stage::Job(job)),
    });
    let reader = Reader(|stage| match take_stage::<J>(stage) {
        Stage::Output(output) => Ok(output),
        Stage::Failed(error) => Err(error),
        Stage::Job(_) | Stage::Empty => Err(TaskError::Discarded),
    });
    let promise = Promise { cell: cell.clone(), job_type: TypeId::of::<J>() };
    (promise, Receiver(CellRef(cell)), reader)
}

/// The end of a cell that travels through the queue. Its holder must claim it, or the handle will
/// wait for ever.
pub(crate) struct Promise {
    cell: Arc<Cell>,
    job_type: TypeId,
}

impl Promise {
    /// Wins the job in order to run it, unless the handle was first.
    pub(crate) fn claim(&self) -> Result<Claim<'_>, Tombstone> {
        self.cell.state.claim().tombstone().map_or_else(|| Ok(Claim(&self.cell)), Err)
    }

    /// Like `claim`, for a job that will not run: from here on it cannot be cancelled.
    pub(crate) fn claim_to_drop(&self) -> Result<Claim<'_>, Tombstone> {
        self.cell.state.claim_to_drop().tombstone().map_or_else(|| Ok(Claim(&self.cell)), Err)
    }

    /// The kind of tombstone that this entry is, if the handle has claimed the task.
    pub(crate) fn tombstone(&self) -> Option<Tombstone> {
        self.cell.state.load().tombstone()
    }

    /// Like `tombstone`, and marks a live task as having left its pool without running.
    pub(crate) fn leave_pool(&self, exit: Exit) -> Option<Tombstone> {
        self.cell.state.leave_pool(exit == Exit::Dropped).tombstone()
    }

    /// Wakes the handle, so that it sees that `leave_pool` has been called. That runs user code.
    pub(crate) fn announce_departure(&self) {
        self.cell.waker.wake();
    }

    /// For a submitter that is about to give up the promise.
    pub(crate) fn forwarder(&self) -> Forwarder {
        Forwarder { cell: self.cell.clone(), departures: self.cell.state.load().departures() }
    }

    pub(crate) fn holds<J: 'static>(&self) -> bool {
        self.job_type == TypeId::of::<J>()
    }

    pub(crate) fn is_internal(&self) -> bool {
        self.cell.is_internal
    }

    pub(super) fn belongs_to(&self, cell: &CellRef) -> bool {
        Arc::ptr_eq(&self.cell, &cell.0)
    }
}

/// What becomes of a task that leaves its pool without running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    /// `shutdown_now` gives it to the user.
    Returned,
    /// It has expired, or is discarded.
    Dropped,
}

/// Tells a handle of the pool that has accepted its task, after the call that made the handle.
pub(crate) struct Forwarder {
    cell: Arc<Cell>,
    departures: u32,
}

impl Forwarder {
    /// This may call the handle's waker.
    pub(crate) fn arrived(self, host: Arc<dyn Host>, location: Location) {
        let address = Address { host, location: Some(location), departures: self.departures };
        self.cell.forwards.push(&address);
        if self.cell.state.forward().is_watched() {
            self.cell.waker.wake();
        }
        self.cell.free_dead_permit(&address);
    }
}

/// The right to a cell's contents.
pub(crate) struct Claim<'cell>(&'cell Cell);

impl Claim<'_> {
    fn with_stage<R>(&mut self, access: impl FnOnce(&mut dyn AnyStage) -> R) -> R {
        // SAFETY: a cell has one claim, which owns the contents until `publish` consumes it.
        unsafe { self.0.with_stage(access) }
    }

    pub(crate) fn run(&mut self) -> Result<(), Payload> {
        let state = &self.0.state;
        let is_cancelled = || state.load().is_cancelled();
        with_stop_signal(&is_cancelled, || self.with_stage(|stage| catch(|| stage.run())))
    }

    pub(super) fn is_internal(&self) -> bool {
        self.0.is_internal
    }

    /// Decides the outcome, once the job has left the cell: from here on the task cannot be
    /// cancelled.
    pub(super) fn settle(&mut self, error: Option<TaskError>) -> Interest {
        if let Some(error) = error {
            self.with_stage(|stage| stage.fail(error));
        }
        self.0.state.settle().interest()
    }

    /// Drops the job or its output. Returns the job's panic, or else that of a destructor.
    pub(crate) fn clear(&mut self) -> Result<Option<Panic>, Payload> {
        self.with_stage(|stage| catch_callback(|| stage.clear()))
    }

    /// Panics unless the cell still holds a job of type `J`.
    pub(crate) fn take_job<J: Job>(&mut self) -> J {
        match self.with_stage(take_stage::<J>) {
            Stage::Job(job) => job,
            _ => unreachable!("a job stays in its cell until its claim moves it"),
        }
    }

    /// Hands the contents to the handle; an empty cell reads as discarded. If the handle has gone,
    /// the claim comes back, to be cleared.
    pub(crate) fn publish(self) -> Option<Self> {
        let before = self.0.state.publish();
        if before.interest() != Interest::Wanted {
            return Some(self);
        }
        if before.is_watched() {
            self.0.waker.wake();
        }
        None
    }
}

/// Where a cancel found its task.
pub(super) enum Cancelled<'cell> {
    /// At the address where the handle looked, where it leaves the given tombstone.
    AtAddress(Claim<'cell>),
    /// Outside any pool, or on its way to another.
    Elsewhere(Claim<'cell>),
    Running,
}

/// The right to look at a cell and to race for its job, but not to take its outcome.
#[derive(Clone)]
pub(super) struct CellRef(Arc<Cell>);

impl CellRef {
    #[inline]
    pub(super) fn state(&self) -> Snapshot {
        self.0.state.load()
    }

    #[cold]
    pub(super) fn latest_address<'a>(&'a self, origin: &'a Address) -> &'a Address {
        self.0.forwards.latest().unwrap_or(origin)
    }

    /// Makes the handle look at its task again. This may call its waker.
    pub(super) fn wake_handle(&self) {
        self.0.waker.wake();
    }

    /// For a cancel that has found its task `Elsewhere`, which may be in a pool by now.
    pub(super) fn free_dead_permit(&self) {
        if self.state().was_forwarded() {
            self.0.forwards.latest().inspect(|address| self.0.free_dead_permit(address));
        }
    }

    /// Wins the job, if it still waits at `address`.
    pub(super) fn claim_at(&self, address: &Address, tombstone: Tombstone) -> Option<Claim<'_>> {
        self.0.state.claim_if_waiting(address.departures, tombstone).then(|| Claim(&self.0))
    }

    /// Returns `None` if the outcome was already decided.
    pub(super) fn cancel(&self, address: &Address, tombstone: Tombstone) -> Option<Cancelled<'_>> {
        let before = self.0.state.cancel(address.departures, tombstone)?;
        let found = if before.is_claimed() {
            announce_stop();
            Cancelled::Running
        } else if address.holds(before).is_some() {
            Cancelled::AtAddress(Claim(&self.0))
        } else {
            Cancelled::Elsewhere(Claim(&self.0))
        };
        if before.is_watched() {
            self.0.waker.wake();
        }
        Some(found)
    }
}

/// The end of a cell that stays in the handle.
pub(super) struct Receiver(CellRef);

impl Deref for Receiver {
    type Target = CellRef;

    #[inline]
    fn deref(&self) -> &CellRef {
        &self.0
    }
}

impl Receiver {
    #[inline]
    fn cell(&self) -> &Cell {
        &self.0.0
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        // The reference counts lie just before the cell, and the outcome just after the state.
        prefetch_for_write(ptr::from_ref(self.cell()).cast::<usize>().wrapping_sub(2));
        prefetch_for_write(&self.cell().state);
        prefetch_for_write(ptr::from_ref(&self.cell().stage).cast::<u8>());
    }

    fn has_changed_since(&self, seen: Snapshot) -> bool {
        let state = self.state();
        state.is_finished() || state.has_moved_since(seen)
    }

    /// Blocks until the task has finished, or has moved since `seen`, or until the deadline.
    pub(super) fn block(&self, seen: Snapshot, deadline: Deadline) {
        self.cell().state.watch();
        self.cell().waker.block_until(deadline, || self.has_changed_since(seen));
    }

    /// The async form of `block`.
    pub(super) fn poll(&self, seen: Snapshot, cx: &Context<'_>) -> Poll<()> {
        self.cell().state.watch();
        self.cell().waker.poll_until(cx, || self.has_changed_since(seen))
    }

    /// Panics unless the task has finished.
    pub(super) fn into_outcome<T>(self, reader: &Reader<T>) -> Result<T, TaskError> {
        let state = self.cell().state.load();
        if state.is_cancelled() {
            return Err(TaskError::Cancelled);
        }
        assert!(state.has_outcome());
        // SAFETY: the claim has published to this receiver, which is consumed here.
        unsafe { self.cell().with_stage(reader.0) }
    }

    /// Gives up the outcome. If it is already there, `dispose` gets the claim to it.
    pub(super) fn detach(self, dispose: impl FnOnce(Claim<'_>)) {
        let before = self.cell().state.detach();
        if before.is_watched() {
            self.cell().waker.clear();
        }
        if before.has_outcome() {
            dispose(Claim(self.cell()));
        }
    }
}

/// Lets a promise travel as a `RawTask`. Whoever takes it out claims it, and never runs it.
impl Job for Promise {
    type Output = ();

    fn run(self) {
        unreachable!("a promise is claimed, not run");
    }
}

//! The one allocation behind `submit`, and who may touch it when.
//!
//! A cell has two ends: a [`Promise`], which travels through the queue, and a [`Receiver`], which
//! stays in the handle. Its contents belong to
//!
//! 1. nobody, until one end wins the job and gets the only [`Claim`];
//! 2. that claim, until it publishes;
//! 3. the receiver after that. If the receiver is gone or has cancelled, they stay with the claim.

#![allow(unsafe_code)]

mod state;

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{cell, mem, ptr};

pub(super) use state::Interest;
use state::State;
pub(crate) use state::Tombstone;

use super::{Job, Panic, TaskError};
use crate::cpu::prefetch_for_write;
use crate::sync::{UnsafeCell, thread_local};
use crate::unwind::{Payload, catch};
use crate::wait::{Deadline, WakerCell};

thread_local! {
    /// The state of the submitted task that this thread is running, or null.
    static RUNNING: cell::Cell<*const State> = const { cell::Cell::new(ptr::null()) };
}

/// Whether the submitted task that this thread is running has been cancelled.
pub(crate) fn current_is_cancelled() -> bool {
    // SAFETY: `Claim::run` keeps the cell alive for as long as the pointer is set.
    let state = unsafe { RUNNING.with(cell::Cell::get).as_ref() };
    state.is_some_and(|state| state.load().is_cancelled())
}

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
}

/// Reads the outcome from a cell whose job type is known only to this function.
pub(super) struct Reader<T>(fn(&mut dyn AnyStage) -> Result<T, TaskError>);

/// Allocates a cell for `job`, and returns its two ends.
pub(super) fn promise<J: Job>(job: J, pool_id: u64) -> (Promise, Receiver, Reader<J::Output>) {
    let cell: Arc<Cell> = Arc::new(Cell {
        waker: WakerCell::new(),
        state: State::new(),
        stage: UnsafeCell::new(Stage::Job(job)),
    });
    let reader = Reader(|stage| match take_stage::<J>(stage) {
        Stage::Output(output) => Ok(output),
        Stage::Failed(error) => Err(error),
        Stage::Job(_) | Stage::Empty => Err(TaskError::Discarded),
    });
    let promise = Promise { cell: cell.clone(), job_type: TypeId::of::<J>(), pool_id };
    (promise, Receiver { cell }, reader)
}

/// The end of a cell that travels through the queue. Its holder must claim it, or the handle will
/// wait for ever.
pub(crate) struct Promise {
    cell: Arc<Cell>,
    job_type: TypeId,
    pool_id: u64,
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
    pub(crate) fn leave_pool(&self) -> Option<Tombstone> {
        self.cell.state.leave_pool().tombstone()
    }

    /// A way to tell the handle about the task, after the promise has gone.
    pub(crate) fn tracker(&self) -> Tracker {
        Tracker(self.cell.clone())
    }

    pub(crate) fn holds<J: 'static>(&self) -> bool {
        self.job_type == TypeId::of::<J>()
    }

    pub(super) fn is_from(&self, pool_id: u64) -> bool {
        self.pool_id == pool_id
    }

    pub(crate) fn belongs_to(&self, receiver: &Receiver) -> bool {
        Arc::ptr_eq(&self.cell, &receiver.cell)
    }
}

/// Lets a submit tell a handle that its task, which was outside the pool, is now in it.
pub(crate) struct Tracker(Arc<Cell>);

impl Tracker {
    pub(crate) fn note_resubmitted(&self) {
        self.0.state.resubmit();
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
        let outer = RUNNING.with(|running| running.replace(&self.0.state));
        let ended = self.with_stage(|stage| catch(|| stage.run()));
        RUNNING.with(|running| running.set(outer));
        ended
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
        self.with_stage(|stage| catch(|| stage.clear()))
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
    /// The task waited in the pool that accepted it, where it leaves a tombstone.
    Queued(Claim<'cell>),
    /// The task had left that pool without running.
    OutsidePool(Claim<'cell>),
    Running,
}

/// The end of a cell that stays in the handle.
pub(crate) struct Receiver {
    cell: Arc<Cell>,
}

impl Receiver {
    pub(crate) fn is_queued(&self) -> bool {
        self.cell.state.load().is_queued()
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        // The reference counts lie just before the cell, and the outcome just after the state.
        prefetch_for_write(Arc::as_ptr(&self.cell).cast::<usize>().wrapping_sub(2));
        prefetch_for_write(&self.cell.state);
        prefetch_for_write(ptr::from_ref(&self.cell.stage).cast::<u8>());
    }

    pub(crate) fn is_resubmitted(&self) -> bool {
        self.cell.state.load().is_resubmitted()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.cell.state.load().is_finished()
    }

    /// Wins the job, if it still waits in the pool that accepted it.
    pub(crate) fn claim(&self, tombstone: Tombstone) -> Option<Claim<'_>> {
        self.cell.state.claim_if_queued(tombstone).then(|| Claim(&self.cell))
    }

    /// Returns `None` if the outcome was already decided.
    pub(super) fn cancel(&self, tombstone: Tombstone) -> Option<Cancelled<'_>> {
        let before = self.cell.state.cancel(tombstone)?;
        if before.is_watched() {
            self.cell.waker.wake();
        }
        Some(match (before.is_claimed(), before.is_queued()) {
            (true, _) => Cancelled::Running,
            (false, true) => Cancelled::Queued(Claim(&self.cell)),
            (false, false) => Cancelled::OutsidePool(Claim(&self.cell)),
        })
    }

    pub(super) fn block(&self, deadline: Deadline) -> bool {
        self.cell.state.watch();
        self.cell.waker.block_until(deadline, || self.is_finished())
    }

    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        self.cell.state.watch();
        self.cell.waker.poll_until(cx, || self.is_finished())
    }

    /// Panics unless the task has finished.
    pub(super) fn into_outcome<T>(self, reader: &Reader<T>) -> Result<T, TaskError> {
        let state = self.cell.state.load();
        if state.is_cancelled() {
            return Err(TaskError::Cancelled);
        }
        assert!(state.has_outcome());
        // SAFETY: the claim has published to this receiver, which is consumed here.
        unsafe { self.cell.with_stage(reader.0) }
    }

    /// Gives up the outcome. If it is already there, `dispose` gets the claim to it.
    pub(super) fn detach(self, dispose: impl FnOnce(Claim<'_>)) {
        let before = self.cell.state.detach();
        if before.is_watched() {
            self.cell.waker.clear();
        }
        if before.has_outcome() {
            dispose(Claim(&self.cell));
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

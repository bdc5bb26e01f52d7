//! A cell through which any thread can wake one waiter, be that a thread or an async task.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Deadline;
use crate::once_box::OnceBox;
use crate::sync::{AtomicU32, UnsafeCell, thread};
use crate::unwind::swallow;

const REGISTERING: u32 = 1;
const WAKING: u32 = 2;
const IN_USE: u32 = REGISTERING | WAKING;
/// Set for good once `spare` is in use, so that other cells need not look at it.
const HAS_SPARE: u32 = 4;

/// How long a thread sleeps before it tries to register again, when a waker is using the cell. That
/// waker may have been preempted.
const RETRY_SLEEP: Duration = Duration::from_micros(50);

enum Waiter {
    Thread(thread::Thread),
    Task(Waker),
}

/// Holds the thread or `Waker` to wake.
///
/// Whoever sets the first `IN_USE` bit owns `waiter` until it clears them. Nobody blocks on that. A
/// waker that finds the cell in use leaves: the waiter is about to check its condition, or an
/// earlier waker has it. A waiter that finds it in use must not spin, since the waker may have been
/// preempted. So a thread sleeps briefly, and a future registers in a spare cell.
pub(crate) struct WakerCell {
    state: AtomicU32,
    waiter: UnsafeCell<Option<Waiter>>,
    spare: OnceBox<WakerCell>,
}

// SAFETY: `state` gives one thread at a time access to `waiter`, which is `Send`.
unsafe impl Sync for WakerCell {}

impl WakerCell {
    pub(crate) fn new() -> Self {
        Self { state: AtomicU32::new(0), waiter: UnsafeCell::new(None), spare: OnceBox::new() }
    }

    /// Blocks until `done`, and returns true, or until the deadline, and returns false. Whoever
    /// makes `done` true must then call `wake`.
    pub(crate) fn block_until(&self, deadline: Deadline, done: impl Fn() -> bool) -> bool {
        while !done() {
            if deadline.has_passed() {
                return false;
            }
            let registered = self.register(Some(Waiter::Thread(thread::current()))).is_ok();
            let retry_at = (!registered).then(|| Deadline::after(RETRY_SLEEP));
            // User code shares the thread's park token, so a return from `park` does not prove a
            // wake-up. The loop checks again.
            if !done() {
                deadline.min(retry_at.unwrap_or(Deadline::Never)).park();
            }
        }
        true
    }

    /// The async form of `block_until`.
    pub(crate) fn poll_until(&self, cx: &Context<'_>, done: impl Fn() -> bool) -> Poll<()> {
        let (mut cell, mut waiter) = (self, Some(Waiter::Task(cx.waker().clone())));
        while let Err(unplaced) = cell.register(waiter) {
            if done() {
                swallow(|| drop(unplaced));
                return Poll::Ready(());
            }
            let spare = cell.spare.get_or_init(Self::new);
            // Release: pairs with `wake`, which then finds the spare. Acquire: pairs with a `wake`
            // that comes too early for that, so that we see why it came.
            cell.state.fetch_or(HAS_SPARE, AcqRel);
            (cell, waiter) = (spare, unplaced);
        }
        if done() {
            self.clear();
            return Poll::Ready(());
        }
        Poll::Pending
    }

    /// Drops the registered waiter, so that an async task that no longer waits can be freed, and
    /// the destructor of its `Waker` does not run on a worker.
    pub(crate) fn clear(&self) {
        _ = self.register(None);
    }

    /// Wakes the registered waiter, if there is one, and unregisters it.
    pub(crate) fn wake(&self) {
        // Acquire: pairs with the last owner's `unlock`, and with `poll_until`. Release: pairs with
        // those and with `register`, so that the waiter sees why it is woken.
        let before = self.state.fetch_or(WAKING, AcqRel);
        if before & IN_USE == 0 {
            // SAFETY: we set the first `IN_USE` bit.
            let waiter = self.waiter.with_mut(|waiter| unsafe { (*waiter).take() });
            self.unlock();
            match waiter {
                Some(Waiter::Thread(thread)) => thread.unpark(),
                Some(Waiter::Task(waker)) => swallow(|| waker.wake()),
                None => {}
            }
        }
        if let Some(spare) = self.spare(before) {
            spare.wake();
        }
    }

    /// Replaces the registered waiter, or gives `waiter` back if a waker is using the cell. Either
    /// way it empties the spare. The caller must check its condition afterwards.
    fn register(&self, waiter: Option<Waiter>) -> Result<(), Option<Waiter>> {
        // Acquire: pairs with the last owner's `unlock`, and with `wake`.
        let before = self.state.fetch_or(REGISTERING, Acquire);
        let mut outcome = Ok(());
        if before & IN_USE == 0 {
            // SAFETY: we set the first `IN_USE` bit.
            let previous = self.waiter.with_mut(|slot| unsafe { slot.replace(waiter) });
            self.unlock();
            // Only a task's waker is user code, for which a worker would count as unavailable.
            if let Some(Waiter::Task(waker)) = previous {
                swallow(|| drop(waker));
            }
        } else {
            outcome = Err(waiter);
        }
        if let Some(spare) = self.spare(before) {
            spare.clear();
        }
        outcome
    }

    fn unlock(&self) {
        // Release: pairs with the Acquire by which the next owner gets `waiter`. Acquire: pairs
        // with a `wake` that found the cell in use and left.
        self.state.fetch_and(!IN_USE, AcqRel);
    }

    fn spare(&self, state: u32) -> Option<&Self> {
        if state & HAS_SPARE == 0 { None } else { self.spare.get() }
    }
}

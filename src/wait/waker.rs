//! A cell through which any thread can wake one waiter, be that a thread or an async task.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Deadline;
use crate::sync::{AtomicU32, UnsafeCell, thread};
use crate::unwind::swallow;

const FREE: u32 = 0;
const REGISTERING: u32 = 1;
const WAKING: u32 = 2;

/// How long a thread sleeps before it tries to register again, when a waker is using the cell. That
/// waker may have been preempted.
const RETRY_SLEEP: Duration = Duration::from_micros(50);

enum Waiter {
    Thread(thread::Thread),
    Task(Waker),
}

/// Holds the thread or `Waker` to wake.
///
/// Whoever moves `state` away from `FREE` owns `waiter` until it moves it back. Nobody blocks on
/// that. A waker that finds the cell in use sets `WAKING` and leaves. A waiter that sees the flag,
/// or finds the cell in use, checks its condition again and soon registers again.
pub(crate) struct WakerCell {
    state: AtomicU32,
    waiter: UnsafeCell<Option<Waiter>>,
}

// SAFETY: `state` gives one thread at a time access to `waiter`, which is `Send`.
unsafe impl Sync for WakerCell {}

impl WakerCell {
    pub(crate) fn new() -> Self {
        Self { state: AtomicU32::new(FREE), waiter: UnsafeCell::new(None) }
    }

    /// Blocks until `done`, and returns true, or until the deadline, and returns false. Whoever
    /// makes `done` true must then call `wake`.
    pub(crate) fn block_until(&self, deadline: Deadline, done: impl Fn() -> bool) -> bool {
        while !done() {
            if deadline.has_passed() {
                return false;
            }
            let registered = self.register(Some(Waiter::Thread(thread::current())));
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
        let registered = self.register(Some(Waiter::Task(cx.waker().clone())));
        if done() {
            self.clear();
            return Poll::Ready(());
        }
        if !registered {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Drops the registered waiter, so that an async task that no longer waits can be freed, and
    /// the destructor of its `Waker` does not run on a worker.
    pub(crate) fn clear(&self) {
        self.register(None);
    }

    /// Wakes the registered waiter, if there is one, and unregisters it.
    pub(crate) fn wake(&self) {
        // Acquire: pairs with the last owner's swap to `FREE`. Release: pairs with `register`, so
        // that the waiter sees why it is woken.
        if self.state.fetch_or(WAKING, AcqRel) != FREE {
            return;
        }
        // SAFETY: we moved `state` away from `FREE`.
        let waiter = self.waiter.with_mut(|waiter| unsafe { (*waiter).take() });
        // Release: pairs with the Acquire by which the next owner gets `waiter`.
        self.state.swap(FREE, Release);
        match waiter {
            Some(Waiter::Thread(thread)) => thread.unpark(),
            Some(Waiter::Task(waker)) => swallow(|| waker.wake()),
            None => {}
        }
    }

    /// Replaces the registered waiter. Returns false if a `wake` ran at the same time. That call
    /// may have missed `waiter`, so the caller must soon register again.
    fn register(&self, waiter: Option<Waiter>) -> bool {
        // Acquire: pairs with the last owner's swap to `FREE`, and with `wake`.
        if self.state.compare_exchange(FREE, REGISTERING, Acquire, Relaxed).is_err() {
            return false;
        }
        // SAFETY: we moved `state` away from `FREE`.
        let previous = self.waiter.with_mut(|slot| unsafe { slot.replace(waiter) });
        // Release: pairs with the Acquire by which the next owner gets `waiter`.
        let undisturbed = self.state.swap(FREE, Release) == REGISTERING;
        if let Some(Waiter::Task(waker)) = previous {
            swallow(|| drop(waker));
        }
        undisturbed
    }
}

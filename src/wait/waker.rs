//! A place for one waiter, be it a thread or an async task.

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

/// How long a thread naps when a waker that was preempted still occupies the cell.
const NAP: Duration = Duration::from_micros(50);

enum Waiter {
    Thread(thread::Thread),
    Task(Waker),
}

/// Whoever moves `state` away from `FREE` owns `waiter` until it moves it back. Nobody waits for
/// that: a waker that finds the cell in use leaves its mark, and the waiter then looks again.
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

    /// Blocks until `done` or the deadline. Whoever makes `done` true must then call `wake`.
    pub(crate) fn block_until(&self, deadline: Deadline, done: impl Fn() -> bool) -> bool {
        while !done() {
            if deadline.has_passed() {
                return false;
            }
            let registered = self.register(Some(Waiter::Thread(thread::current())));
            let nap_end = (!registered).then(|| Deadline::after(NAP));
            // User code shares the thread's park token, so a return from here means nothing.
            if !done() {
                deadline.min(nap_end.unwrap_or(Deadline::Never)).park();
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

    /// Lets go of the waiter, so that an async task that has lost interest can be freed, and
    /// its waker's destructor does not run on a worker.
    pub(crate) fn clear(&self) {
        swallow(|| _ = self.register(None));
    }

    pub(crate) fn wake(&self) {
        // Acquire: pairs with the last owner's release. Release: shows `register` why we wake.
        if self.state.fetch_or(WAKING, AcqRel) != FREE {
            return;
        }
        // SAFETY: we moved `state` away from `FREE`.
        let waiter = self.waiter.with_mut(|waiter| unsafe { (*waiter).take() });
        // Release: hands `waiter` to the next owner.
        self.state.swap(FREE, Release);
        match waiter {
            Some(Waiter::Thread(thread)) => thread.unpark(),
            Some(Waiter::Task(waker)) => swallow(|| waker.wake()),
            None => {}
        }
    }

    /// Returns false if a `wake` ran at the same time, in which case it may have missed `waiter`,
    /// and the caller must soon register again.
    fn register(&self, waiter: Option<Waiter>) -> bool {
        // Acquire: pairs with the last owner's release, and with `wake`.
        if self.state.compare_exchange(FREE, REGISTERING, Acquire, Relaxed).is_err() {
            return false;
        }
        // SAFETY: we moved `state` away from `FREE`.
        let previous = self.waiter.with_mut(|slot| unsafe { slot.replace(waiter) });
        // Release: hands `waiter` to the next owner.
        let undisturbed = self.state.swap(FREE, Release) == REGISTERING;
        drop(previous);
        undisturbed
    }
}

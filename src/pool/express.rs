//! The short way through the second step, for the submitter that has the baton.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::places::Baton;
use super::shared::Shared;
use crate::queue::ReservedSlot;
use crate::sync::{fence, thread};
use crate::task::{Job, Task};

/// How long a thread leaves alone a holder of the baton that has been preempted.
pub(super) const NAP: Duration = Duration::from_micros(100);

impl Shared {
    /// A slot at the end of the queue, if the three steps would put a `J` with a place there.
    /// `baton` must be this pool's.
    #[inline(always)]
    pub(super) fn reserve_slot<'a, J: Job>(
        &'a self,
        _baton: &'a mut Baton<'_>,
        level: u8,
    ) -> Option<ReservedSlot<'a>> {
        let ctl = self.ctl.load();
        // To unwrap a `Task` may let go of another pool and its hooks, which are user code.
        if Task::is_type::<J>() || !ctl.is_steady() && !self.would_queue(ctl) {
            return None;
        }
        // SAFETY: the vacancy borrows the baton, which passes on by release and acquire. The pool
        // was open after the baton was picked up, and the queue closes only after `await_baton`.
        unsafe { self.queue.reserve_slot(level) }
    }

    /// Follows the filling of a vacancy.
    #[inline(always)]
    pub(super) fn return_baton_and_wake(&self, baton: Baton<'_>) {
        drop(baton);
        // The only fence came before the push. A worker that has lain down since then has seen the
        // task, or else the baton out, in which case it only naps.
        if self.waiters.task.has_sleepers() {
            // Pairs with the fence of a worker that retires.
            fence(SeqCst);
            self.wake_worker_if_needed();
        }
    }

    /// Waits out a submitter that saw the pool open. Must follow the shutdown of the control word.
    pub(super) fn await_baton(&self) {
        while self.places.baton_is_out() {
            thread::park_timeout(NAP);
        }
    }
}

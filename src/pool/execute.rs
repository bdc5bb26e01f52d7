//! The three steps.
//!
//! Java rejects a task after all three have failed. Here that question comes first, and has an
//! exact answer: a task needs one of `max + capacity` places. With a place, one of the steps fits.

use super::ctl::Snapshot;
use super::insider;
use super::places::Baton;
use super::rejected::RejectReason::{self, Full, NoThread, ShutDown};
use super::settings::Growth;
use super::shared::{PoolHandle, Shared};
use super::start::NotStarted;
use crate::sync::fence_after_rmw;
use crate::task::Offer;
use crate::wait::Deadline;

impl PoolHandle {
    /// Takes a place for a task, from the pool's own and `overdraft` more, and the baton if that is
    /// at home.
    #[inline(always)]
    pub(super) fn take_place(&self, overdraft: usize) -> Result<Option<Baton<'_>>, RejectReason> {
        let pool = &*self.0;
        loop {
            if pool.ctl.load().is_shut_down() {
                return Err(ShutDown);
            }
            match pool.places.take_up_to(1, pool.limits.places() + overdraft) {
                (0, _) if pool.sweep_dead_entries() => {}
                (0, _) => return Err(Full),
                (_, baton) => return Ok(baton),
            }
        }
    }

    /// Hands a task that has a place to a worker or to the queue, or else gives the place back.
    /// Without `wake`, the caller must see to it that workers are woken.
    pub(super) fn dispatch(&self, task: &mut Offer, wake: bool) -> Result<(), RejectReason> {
        let steady = self.0.ctl.load().is_steady();
        let placed = if steady { self.enqueue(task, wake) } else { self.three_steps(task, wake) };
        placed.inspect_err(|_| self.0.release_place())
    }

    #[inline(never)]
    fn three_steps(&self, task: &mut Offer, wake: bool) -> Result<(), RejectReason> {
        // A thread factory that submits a task must not set off the factory again.
        let mut can_start = !self.0.settings.id.is_calling_back();
        loop {
            let ctl = self.0.ctl.load_to_rely_on();
            if ctl.is_shut_down() {
                return Err(ShutDown);
            }

            // 1. Below core, start a worker with the task.
            let below_core = can_start && ctl.is_below_core();

            // 2. Otherwise queue it, once there is a worker to take it.
            if !below_core && self.0.has_room_to_queue(ctl, can_start) {
                if ctl.running() > 0 {
                    return self.enqueue(task, wake);
                }
                if self.wait_for_first_worker(ctl) {
                    continue;
                }
            }

            // 3. If the queue is full, start a worker with the task, up to max.
            if !can_start {
                return Err(NoThread);
            }
            match self.start_worker(ctl, Some(task)) {
                Ok(()) => return Ok(()),
                Err(NotStarted::Outrun) => {}
                Err(NotStarted::Failed(_)) => can_start = false,
            }
        }
    }

    /// Waits out a thread start that may yet fail. Returns false if there is none to wait for, or
    /// if this thread is in a factory itself, for which that start may be waiting.
    #[cold]
    fn wait_for_first_worker(&self, seen: Snapshot) -> bool {
        let pool = &*self.0;
        seen.starting() > 0
            && !insider::is_in_any_callback()
            && pool.waiters.ctl.block_until(Deadline::Never, || pool.ctl.load() != seen)
    }

    #[inline(always)]
    fn enqueue(&self, task: &mut Offer, wake: bool) -> Result<(), RejectReason> {
        if !self.0.queue.push(task) {
            return Err(ShutDown);
        }
        if wake {
            // Pairs with the fence of a worker that goes to sleep, or retires.
            fence_after_rmw();
            self.0.wake_worker_if_needed();
        }
        Ok(())
    }
}

impl Shared {
    /// Whether the three steps would end in the second, with nothing to do on the way.
    #[inline(never)]
    pub(super) fn would_queue(&self, ctl: Snapshot) -> bool {
        ctl.is_calm() && !ctl.is_below_core() && self.has_room_to_queue(ctl, true)
    }

    fn has_room_to_queue(&self, ctl: Snapshot, can_start: bool) -> bool {
        ctl.workers() >= ctl.max() || !self.places.exceed(self.room_before_growth(ctl, can_start))
    }

    /// How many unfinished tasks the present workers are enough for.
    pub(super) fn room_before_growth(&self, ctl: Snapshot, can_start: bool) -> usize {
        let threads_first = can_start && self.settings.growth == Growth::ThreadsFirst;
        ctl.workers() + if threads_first { 0 } else { self.limits.capacity() }
    }
}

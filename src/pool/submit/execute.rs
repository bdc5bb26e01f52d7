//! A permit, and then the three steps.
//!
//! Java rejects a task after all three steps have failed. Here that question comes first, and has
//! an exact answer: a task needs one of `max + capacity` permits. With a permit, one step fits,
//! unless the pool shuts down or no thread can be started.

#![allow(unsafe_code)]

use std::time::Duration;

use super::reply::Reply;
use super::room::wait_for_room;
use super::submission::{Answer, Submission};
use crate::pool::admission::{Grant, Permit};
use crate::pool::config::WhenFull;
use crate::pool::ctl::Snapshot;
use crate::pool::rejected::RejectReason::{self, Full, NoThread, ShutDown};
use crate::pool::shared::Pool;
use crate::pool::worker_set::is_in_any_callback;
use crate::stack;
use crate::task::{self, Exit, Job, TaskError};
use crate::wait::Deadline;

/// How long another pool's factory or hook waits for this pool's first worker to start.
const CALLBACK_WAIT: Duration = Duration::from_secs(1);

impl<'pool> Submission<'pool> {
    /// Submits one job. `grant` is empty, unless the caller has acquired a permit already.
    #[inline(always)]
    pub(crate) fn execute<J: Job, R: Reply<J::Output>>(
        self,
        mut job: J,
        grant: &mut Grant<'pool>,
    ) -> Answer<J, R> {
        let pool = self.pool();
        debug_assert!(grant.is_from(&pool.admission));
        if grant.is_empty() {
            match pool.admission.try_acquire(pool) {
                Ok(acquired) => *grant = acquired,
                Err(reason) => return self.apply_policy::<J, R>(job, reason),
            }
        }
        let mut start_has_failed = false;
        loop {
            let ctl = pool.workers.ctl_to_rely_on();
            if ctl.is_shut_down() {
                return self.release_and_refuse::<J, R>(job, grant.take_permit(), ShutDown);
            }
            // A thread factory that submits a task must not set off the factory again.
            let can_start = || !start_has_failed && !pool.id.is_calling_back();

            // 1. Below core, the task gets a new worker.
            // 2. Otherwise it goes in the queue.
            // 3. If the queue is full, it gets a new worker after all, up to max.
            let is_below_core = || ctl.is_below_core() && can_start();
            let should_queue =
                ctl.is_at_max() || !(is_below_core() || is_queue_full(pool, ctl, can_start()));

            if should_queue && ctl.running() > 0 {
                // SAFETY: the grant is this pool's, and `ctl`, read after it, is not shut down.
                return unsafe { self.enqueue::<J, R>(job, grant) };
            }
            // There is no worker yet to take a queued task, but one may be about to start.
            if should_queue && ctl.starting() > 0 && (ctl.is_at_max() || !is_in_any_callback()) {
                let permit = grant.take_permit();
                if !wait_for_start(pool, ctl, &permit) {
                    return self.release_and_refuse::<J, R>(job, permit, NoThread);
                }
                grant.put_back(permit);
                continue;
            }
            if !can_start() {
                return self.release_and_refuse::<J, R>(job, grant.take_permit(), NoThread);
            }
            match self.start_worker::<J, R>(job, ctl, grant.take_permit()) {
                Ok(reply) => return Ok(reply),
                Err(unstarted) => {
                    job = unstarted.job;
                    grant.put_back(unstarted.permit);
                    start_has_failed |= unstarted.has_failed;
                }
            }
        }
    }

    /// Decides what happens to a job for which there was no permit.
    #[inline(never)]
    fn apply_policy<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        reason: RejectReason,
    ) -> Answer<J, R> {
        if reason != Full || !self.follows_policy() {
            return self.refuse::<J, R>(job, reason);
        }
        let pool = self.pool();
        let policy = pool.config.when_full();
        let acquired = match &*policy {
            WhenFull::Reject => Err(Full),
            WhenFull::Wait => wait_for_room(pool, Duration::MAX),
            WhenFull::WaitFor(limit) => wait_for_room(pool, *limit),
            WhenFull::DiscardOldest => pool.admission.displace(pool),
            WhenFull::CallerRuns if stack::has_room_on_caller() => {
                return self.run_on_caller::<J, R>(job);
            }
            // Tasks that submit tasks have nested so deeply that the stack must unwind first.
            WhenFull::CallerRuns => match pool.admission.overcommit(pool) {
                Err(Full) => return self.run_on_caller::<J, R>(job),
                acquired => acquired,
            },
            WhenFull::Discard => return self.discard::<J, R>(job),
            WhenFull::Custom(custom) => return self.ask_policy::<J, R>(job, custom),
        };
        let mut grant = match acquired {
            Ok(grant) => grant,
            Err(reason) => return self.refuse::<J, R>(job, reason),
        };
        let answer = self.execute::<J, R>(job, &mut grant);
        // The new task goes in first, so that a pool which shuts down meanwhile loses nothing.
        if matches!(*policy, WhenFull::DiscardOldest) && answer.is_ok() {
            discard_oldest(pool, self.urgency());
        }
        answer
    }
}

/// Whether the pool should grow rather than queue. This counts every permit that is held, so
/// submits that race start as many workers as they would have one at a time.
#[inline(never)]
fn is_queue_full(pool: &Pool, ctl: Snapshot, can_start: bool) -> bool {
    pool.admission.holds_more_than(pool.growth_threshold(ctl, can_start))
}

/// Waits for the end of a thread start, which may yet fail. Returns false if it had to give up. The
/// permit shows that the caller does not hold the producer token.
#[cold]
fn wait_for_start(pool: &Pool, seen: Snapshot, _permit: &Permit<'_>) -> bool {
    // The start may be waiting for this very thread: for certain if this is its own factory, and
    // possibly if this is another pool's factory or hook.
    let limit = if is_in_any_callback() { CALLBACK_WAIT } else { Duration::MAX };
    !pool.id.is_calling_back() && pool.workers.wait_for_start(seen, Deadline::after(limit))
}

/// If the pool is overfull, drops the oldest of its least urgent tasks, unless that is more urgent
/// than the task which overfilled it.
fn discard_oldest(pool: &Pool, urgency: u8) {
    while pool.admission.must_discard()
        && let Some(oldest) = pool.queue.pop_least_urgent(urgency)
    {
        if let Some(mut task) = pool.dead_tasks.take_out(oldest, Exit::Dropped, &pool.admission) {
            return task::abandon(&mut task, TaskError::Discarded, &pool.reporter);
        }
    }
}

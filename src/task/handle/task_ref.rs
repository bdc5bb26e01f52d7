//! Finding a task that has not started, and taking it out of its queue.

use std::sync::Arc;

use crate::stack;
use crate::task::cell::{Address, Cancelled, CellRef, Claim, Snapshot};
use crate::task::end::{abandon_claimed, dispose, run_claimed};
use crate::task::{
    Awaited, Counted, Ending, Executor, Location, Reporter, Role, Runner, StopCallback, StopChain,
    TaskError, Tombstone, WaitGuard, Withdrawal,
};
use crate::wait::Moment;

/// How a thread waits for a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    /// It does not wait, and only looks.
    Look,
    /// It must not run the task, and has other means to keep it from being stranded.
    Passive,
    /// It must not run the task: the wait has a time limit, or is a poll.
    WithStandIn,
    /// It may run the task itself.
    Inline,
}

/// A task, as its handle knows it.
#[derive(Clone, Copy)]
pub(super) struct TaskRef<'a> {
    pub(super) cell: &'a CellRef,
    /// Where the task went when it was submitted.
    pub(super) origin: &'a Address,
    /// When the task expires or, if it is a timer, when it is due.
    pub(super) due: Option<Moment>,
}

fn is_timer(address: &Address) -> bool {
    matches!(address.location, Some(Location::Timer { .. }))
}

impl<'a> TaskRef<'a> {
    /// The last place that accepted the task, as far as `state` knows.
    #[inline]
    fn address(self, state: Snapshot) -> &'a Address {
        if state.was_forwarded() { self.cell.latest_address(self.origin) } else { self.origin }
    }

    /// What the current thread is to the pool that has the task, or had it last.
    pub(super) fn role(self, state: Snapshot) -> Role {
        self.address(state).host.executor().role()
    }

    fn is_timer(self) -> bool {
        is_timer(self.origin)
    }

    pub(super) fn is_queued(self) -> bool {
        let state = self.cell.state();
        self.address(state).holds(state).is_some()
    }

    fn is_due(self) -> bool {
        self.due.is_some_and(Moment::has_come)
    }

    fn has_expired(self) -> bool {
        !self.is_timer() && self.is_due()
    }

    /// Whether the task waits in the current worker's own pool, and may start now.
    pub(super) fn is_for_this_worker(self) -> bool {
        let state = self.cell.state();
        let address = self.address(state);
        address.holds(state).is_some() && self.may_start_here(address)
    }

    #[inline]
    fn may_start_here(self, address: &Address) -> bool {
        address.host.executor().role() == Role::Worker && (!is_timer(address) || self.is_due())
    }

    /// Returns false if the outcome was already decided.
    pub(super) fn cancel(self) -> bool {
        let state = self.cell.state();
        let address = self.address(state);
        let reporter = address.host.executor().reporter();
        let mut found = None;
        let mut cancel = |tombstone| {
            found = self.cell.cancel(address, tombstone);
            if found.is_some() {
                reporter.count(Counted::Cancelled);
            }
            matches!(found, Some(Cancelled::AtAddress(_)))
        };
        match address.holds(state) {
            Some(location) => {
                address.host.withdraw(location, Withdrawal::WithoutPermit, &mut cancel)
            }
            None => _ = cancel(Tombstone::Uncounted),
        }
        if matches!(found, Some(Cancelled::Elsewhere(_))) {
            self.cell.free_dead_permit();
        }
        // The job is dropped last, since its destructor may wait for room, or for an idle pool.
        if let Some(Cancelled::AtAddress(claim) | Cancelled::Elsewhere(claim)) = &mut found {
            dispose(claim, reporter);
        }
        found.is_some()
    }

    /// Drops one of the library's own tasks, unless it has started. It is not counted.
    pub(super) fn retract(self, state: Snapshot) -> bool {
        let reporter = self.origin.host.executor().reporter();
        let claim = self.withdraw(self.origin, state, Withdrawal::WithoutPermit);
        claim.map(|claim| abandon_claimed(claim, TaskError::Cancelled, reporter)).is_some()
    }

    /// Ends a task that has not started, here and now, if this thread can and should. Returns
    /// whether it has ended it.
    #[inline]
    pub(super) fn try_finish_here(self, state: Snapshot, wait: Wait) -> bool {
        if state.is_claimed() {
            return false;
        }
        let address = self.address(state);
        let executor = address.host.executor();
        if address.holds(state).is_none() {
            // If `shutdown_now` has returned the task, whoever holds it may be waiting for this
            // worker to end.
            let is_returned = address.has_been_left(state);
            return is_returned
                && wait != Wait::Look
                && executor.role() == Role::Worker
                && self.cancel();
        }
        let is_joining = wait == Wait::Inline && self.may_start_here(address);
        let has_expired = self.has_expired();
        let purpose = Withdrawal::WithoutPermit;
        let claim = (is_joining || has_expired).then(|| self.withdraw(address, state, purpose));
        let Some(claim) = claim.flatten() else { return false };
        match has_expired {
            true => abandon_claimed(claim, TaskError::Expired, executor.reporter()),
            false => run_inline(claim, executor),
        }
        true
    }

    #[inline]
    fn withdraw(
        self,
        address: &Address,
        state: Snapshot,
        purpose: Withdrawal,
    ) -> Option<Claim<'a>> {
        let mut claim = None;
        address.host.withdraw(address.holds(state)?, purpose, &mut |tombstone| {
            claim = self.cell.claim_at(address, tombstone);
            claim.is_some()
        });
        claim
    }

    /// For a worker that is about to block, and has waited since `since`: sees to it that its wait
    /// does not hold up the task.
    pub(super) fn announce_wait(
        self,
        state: Snapshot,
        wait: Wait,
        since: Moment,
    ) -> Option<WaitGuard> {
        let address = self.address(state);
        let executor = address.host.executor();
        if executor.role() != Role::Worker {
            return match address.has_been_left(state) {
                true => executor.when_waiters_pool_stops(self.canceller(address)),
                false => executor.note_foreign_wait(),
            };
        }
        address.holds(state).filter(|_| wait == Wait::WithStandIn)?;
        // The wait for a timer counts from its due time, or from now if it has been forwarded
        // early.
        let due = self.due.filter(|_| self.is_timer());
        let due = due.map(|due| if is_timer(address) { due } else { due.min(Moment::now()) });
        let since = due.map_or(since, |due| since.max(due));
        let expiry = self.due.filter(|_| !self.is_timer());
        let task = AwaitedTask { cell: self.cell.clone(), address: address.clone(), expiry };
        Some(executor.request_stand_in(Arc::new(task), since))
    }

    /// When the task expires, if in `state` it is queued, and ever will.
    #[inline]
    pub(super) fn expiry_in_queue(self, state: Snapshot) -> Option<Moment> {
        let expiry = self.due.filter(|&due| due != Moment::NEVER && !self.is_timer())?;
        self.address(state).holds(state).map(|_| expiry)
    }

    /// Has the handle woken at `time`. It is the next poll that drops an expired task, so that a
    /// slow destructor delays no other alarm.
    pub(super) fn set_alarm(self, state: Snapshot, time: Moment) -> Option<WaitGuard> {
        let cell = self.cell.clone();
        self.address(state).host.executor().set_alarm(time, Box::new(move || cell.wake_handle()))
    }

    fn canceller(self, address: &Address) -> StopCallback {
        let (cell, origin) = (self.cell.clone(), address.clone());
        Arc::new(move || _ = TaskRef { cell: &cell, origin: &origin, due: None }.cancel())
    }
}

/// Runs a task inside the one that joins it. The hooks are not called: to them it is a part of that
/// task, which they must not interrupt.
fn run_inline(claim: Claim<'_>, executor: &dyn Executor) {
    struct Inline<'a>(&'a Reporter);

    impl Runner for Inline<'_> {
        fn reporter(&self) -> &Reporter {
            self.0
        }

        fn task_ended(&self, ending: Ending) {
            if ending != Ending::Failed {
                self.0.count(Counted::CompletedInline);
            }
        }
    }

    let runner = Inline(executor.reporter());
    if stack::has_room_to_join() {
        return run_claimed(claim, &runner);
    }
    let mut claim = Some(claim);
    StopChain::with_current(|joiner| {
        let mut run = || claim.take().map_or((), |claim| run_claimed(claim, &runner));
        executor.run_on_stand_in(&mut || joiner.enter(&mut run));
    });
}

/// A task at one address, for a stand-in. If the task moves on, the handle asks again.
struct AwaitedTask {
    cell: CellRef,
    address: Address,
    expiry: Option<Moment>,
}

impl Awaited for AwaitedTask {
    fn is_waiting(&self) -> bool {
        self.address.holds(self.cell.state()).is_some()
    }

    fn has_ended(&self) -> bool {
        self.cell.state().is_published()
    }

    fn run(&self, runner: &dyn Runner) -> bool {
        let task = TaskRef { cell: &self.cell, origin: &self.address, due: self.expiry };
        let state = self.cell.state();
        let Some(claim) = task.withdraw(&self.address, state, Withdrawal::StandIn) else {
            return false;
        };
        if task.has_expired() {
            runner.task_ended(Ending::Failed);
            abandon_claimed(claim, TaskError::Expired, runner.reporter());
        } else {
            run_claimed(claim, runner);
        }
        true
    }
}

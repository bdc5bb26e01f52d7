//! What the owner of a scope and its helpers do: run tasks, steal them, and call for more help.

#![forbid(unsafe_code)]

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::Duration;

use super::job::ScopedJob;
use super::state::ScopeState;
use crate::observe::{Event, SubmitContext};
use crate::pool::PoolHandle;
use crate::sync::deque::{Steal, Stealer, Worker as Deque};
use crate::sync::{Mutex, fence, lock};
use crate::task::Job;
use crate::unwind::{Payload, abort_on_unwind, catch, message_of};
use crate::wait::{Moment, Spinner, Stopwatch};

/// How long a participant looks for a task before it leaves or, if it is the owner, sleeps.
const SEARCH: Duration = Duration::from_micros(10);

/// How long a new helper waits before it steals. It would only slow down a scope that ends sooner.
const HEAD_START: Duration = Duration::from_micros(2);

type ScopedTask = ScopedJob<Participant>;

/// One call of `scope`.
struct SharedScope {
    pool: PoolHandle,
    /// Helpers work in the span in which the scope began.
    context: Option<SubmitContext>,
    state: ScopeState<ScopedTask>,
    first_panic: Mutex<Option<Payload>>,
}

impl SharedScope {
    /// Spins for a while, and returns whether `found` came true.
    fn search(&self, found: impl Fn() -> bool) -> bool {
        found() || self.pool.layer_api().spinner().until(&mut Stopwatch::start(), SEARCH, found)
    }

    /// Must follow a `SeqCst` fence.
    #[inline]
    fn call_for_help_unless_searching(self: &Arc<Self>) {
        if !self.state.has_searcher() {
            self.call_for_help();
        }
    }

    #[inline(never)]
    fn call_for_help(self: &Arc<Self>) {
        let pool = self.pool.layer_api();
        if !self.state.wake_owner() && pool.has_spare_worker() {
            // This can call user code: a subscriber, and the thread factory.
            pool.reporter().guard(|| self.submit_helper());
        }
    }

    /// If the pool refuses, the tasks are left to the participants that there are.
    fn submit_helper(self: &Arc<Self>) {
        let pool = self.pool.layer_api();
        self.state.start_searching();
        let helper = HelperTask { scope: Some(self.clone()), spinner: pool.spinner() };
        let context = self.context.clone().map(|context| context.waiting_since(Moment::now()));
        if let Ok(reservation) = pool.reserve(Duration::ZERO) {
            _ = reservation.execute(helper, context);
        }
    }

    /// Keeps the first panic for the owner, and reports the others.
    fn note_panic(&self, payload: Payload) {
        let reporter = self.pool.layer_api().reporter();
        let mut first = lock(&self.first_panic);
        if first.is_none() {
            let message = message_of(&payload).map(str::to_owned);
            *first = Some(payload);
            drop(first);
            self.pool.layer_api().emit(Event::Panicked(message.as_deref()));
        } else {
            drop(first);
            reporter.report(reporter.caught(payload));
        }
    }
}

/// One thread's part in a scope.
pub(super) struct Participant {
    scope: Arc<SharedScope>,
    deque: Deque<ScopedTask>,
}

impl Participant {
    /// Runs `body`, and then every task. It returns, or unwinds, only when none is left.
    pub(super) fn own_scope<R>(pool: &PoolHandle, body: impl FnOnce(&Self) -> R) -> R {
        let scope = Arc::new(SharedScope {
            context: pool.layer_api().reporter().submit_context(),
            pool: pool.clone(),
            state: ScopeState::new(),
            first_panic: Mutex::new(None),
        });
        let result = Self::take_part(&scope, |owner| {
            let result = catch(|| body(owner)).map_err(|payload| scope.note_panic(payload));
            owner.finish();
            result
        });
        let first_panic = lock(&scope.first_panic).take();
        if let Some(payload) = first_panic {
            resume_unwind(payload);
        }
        result.expect("a panic of the body has been noted")
    }

    fn take_part<R>(scope: &Arc<SharedScope>, work: impl FnOnce(&Self) -> R) -> R {
        scope.state.lend_deque(|deque| {
            let participant = Self { scope: scope.clone(), deque };
            // Tasks borrow from the owner's stack, so no participant may leave early. All user code
            // in `work` is caught; this covers whatever else could unwind.
            let result = abort_on_unwind(|| work(&participant));
            (participant.deque, result)
        })
    }

    #[inline]
    pub(super) fn push(&self, task: ScopedTask) {
        self.deque.push(task);
        // Pairs with the fence of a participant that stops searching.
        fence(SeqCst);
        self.scope.call_for_help_unless_searching();
    }

    fn run(&self, task: ScopedTask) {
        catch(|| task.run(self)).unwrap_or_else(|payload| self.scope.note_panic(payload));
    }

    fn run_own_tasks(&self) {
        while let Some(task) = self.deque.pop() {
            // A worker may have come free since these were spawned.
            if !self.deque.is_empty() {
                self.scope.call_for_help_unless_searching();
            }
            self.run(task);
        }
        // Pairs with the fence of a helper that turns busy. If that helper has stolen our last
        // task, we will see it counted as busy.
        fence(Acquire);
    }

    /// For a searcher: steals some tasks, and runs them and all that they spawn.
    fn steal_and_run(&self) {
        let state = &self.scope.state;
        let steal = |victim: &Stealer<ScopedTask>| match victim.steal_batch_and_pop(&self.deque) {
            Steal::Success(task) => Some(task),
            Steal::Empty | Steal::Retry => None,
        };
        let Some(task) = state.victims().find_map(steal) else { return };
        state.stop_searching();
        if state.has_tasks() {
            self.scope.call_for_help_unless_searching();
        }
        self.run(task);
        self.run_own_tasks();
        state.start_searching();
    }

    /// The owner's work, after the body.
    fn finish(&self) {
        let state = &self.scope.state;
        self.run_own_tasks();
        state.start_searching();
        while state.has_busy_helper() {
            if !self.scope.search(|| state.has_tasks() || !state.has_busy_helper()) {
                state.sleep_as_owner();
            }
            self.steal_and_run();
        }
        state.end();
    }

    /// A helper's work. It is already counted as searching.
    fn help(&self) {
        let state = &self.scope.state;
        loop {
            if self.scope.search(|| state.has_tasks() || state.has_ended()) && state.has_tasks() {
                state.while_busy(|| self.steal_and_run());
                continue;
            }
            state.stop_searching();
            if !state.has_tasks() {
                return;
            }
            state.start_searching();
        }
    }
}

/// The task that makes a worker a helper. The scope may have ended by the time that it runs.
struct HelperTask {
    /// `None` once the task has started.
    scope: Option<Arc<SharedScope>>,
    spinner: Spinner,
}

impl Job for HelperTask {
    type Output = ();

    fn run(mut self) {
        if let Some(scope) = self.scope.take()
            && !self.spinner.until(&mut Stopwatch::start(), HEAD_START, || scope.state.has_ended())
        {
            Participant::take_part(&scope, Participant::help);
        }
    }
}

impl Drop for HelperTask {
    fn drop(&mut self) {
        // A helper that never arrives must not stay counted as searching.
        self.scope.as_ref().inspect(|scope| scope.state.stop_searching());
    }
}

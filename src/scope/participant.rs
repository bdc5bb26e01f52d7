//! What the owner of a scope and its helpers do: run tasks, steal them, and call for more help.

#![allow(unsafe_code)]

use std::mem;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::job::ScopedJob;
use super::state::ScopeState;
use crate::observe::{Event, SubmitContext};
use crate::pool::PoolHandle;
use crate::sync::deque::{Steal, Stealer, Worker as Deque};
use crate::sync::{Counter, Mutex, fence, lock};
use crate::task::{Job, StopChain, TaskHandle};
use crate::unwind::{Payload, abort_on_unwind, catch, message_of};
use crate::wait::{Deadline, Moment, Spinner, Stopwatch};

/// How long a participant looks for a task before it leaves or, if it is the owner, sleeps.
const SEARCH: Duration = Duration::from_micros(10);

/// How long a new helper waits before it steals. It would only slow down a scope that ends sooner.
const HEAD_START: Duration = Duration::from_micros(2);

/// How long a helper that has given way stays when it comes back. Without this, the helpers of two
/// scopes would give way to each other after every task.
const SHORTEST_RETURN: Duration = Duration::from_micros(50);

/// How long a scope that has ended waits for helpers that may be in a hook.
const HOOK_WAIT: Duration = Duration::from_millis(20);

type ScopedTask = ScopedJob<Participant>;

/// One call of `scope`.
struct SharedScope {
    pool: PoolHandle,
    /// Helpers work in the span in which the scope began.
    context: Option<SubmitContext>,
    /// The owner's signals, so that `should_stop` gives its answer on every helper too.
    stop_chain: StopChain<'static>,
    state: ScopeState<ScopedTask>,
    /// Helper tasks that have not started. The other helpers do not give way to those.
    queued_helpers: Counter,
    helper_tasks: Mutex<Vec<TaskHandle<()>>>,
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
            self.state.start_searching();
            self.submit_helper(true);
        }
    }

    /// If the pool refuses, the tasks are left to the participants that there are. Only the owner
    /// and busy helpers call this, so the owner finds every handle at the end.
    fn submit_helper(self: &Arc<Self>, is_searching: bool) {
        let pool = self.pool.layer_api();
        self.queued_helpers.fetch_add(1, Relaxed);
        let helper = HelperTask {
            scope: self.clone(),
            is_queued: true,
            is_searching,
            spinner: pool.spinner(),
        };
        let context = self.context.clone().map(|context| context.waiting_since(Moment::now()));
        if let Ok(reservation) = pool.reserve(Duration::ZERO)
            && let Ok(handle) = reservation.submit_internal(helper, context)
        {
            let mut helper_tasks = lock(&self.helper_tasks);
            helper_tasks.retain(|earlier| !earlier.is_finished());
            helper_tasks.push(handle);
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
            // SAFETY: only a helper that has stolen a task enters the chain, and it counts as busy
            // until it has left it. `finish` waits for that, and this call cannot end before.
            stop_chain: StopChain::with_current(|chain| unsafe { chain.into_static() }),
            state: ScopeState::new(),
            queued_helpers: Counter::new(0),
            helper_tasks: Mutex::new(Vec::new()),
            first_panic: Mutex::new(None),
        });
        let result = Self::take_part(&scope, |owner| {
            let result = catch(|| body(owner)).map_err(|payload| scope.note_panic(payload));
            owner.finish();
            result
        });
        let helper_tasks = mem::take(&mut *lock(&scope.helper_tasks));
        // A helper has no work left, but its hooks may be waiting for something that we hold.
        let end = pool.layer_api().has_task_hooks().then(|| Moment::after(HOOK_WAIT));
        let limit = || end.map_or(Duration::MAX, |end| end.since(Moment::now()));
        helper_tasks.into_iter().for_each(|task| task.retract(limit()));
        let first_panic = lock(&scope.first_panic).take();
        if let Some(payload) = first_panic {
            // A second panic, while this one unwinds, would abort the process.
            pool.layer_api().reporter().guard(|| drop(result));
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

    /// Returns false if it has stopped early, because it `should_leave`.
    #[inline(never)]
    fn run_own_tasks(&self, should_leave: impl Fn() -> bool) -> bool {
        while !should_leave() {
            let Some(task) = self.deque.pop() else { return true };
            // A worker may have come free since these were spawned.
            if !self.deque.is_empty() {
                self.scope.call_for_help_unless_searching();
            }
            self.run(task);
        }
        false
    }

    /// For a searcher: steals some tasks, and runs them and all that they spawn. Returns false if
    /// it has stopped early, because it `should_leave`, and is then no longer a searcher.
    fn steal_and_run(&self, should_leave: impl Fn() -> bool) -> bool {
        let state = &self.scope.state;
        let steal = |victim: &Stealer<ScopedTask>| match victim.steal_batch_and_pop(&self.deque) {
            Steal::Success(task) => Some(task),
            Steal::Empty | Steal::Retry => None,
        };
        let Some(task) = state.victims().find_map(steal) else { return true };
        state.stop_searching();
        if state.has_tasks() {
            self.scope.call_for_help_unless_searching();
        }
        let stays = self.scope.stop_chain.enter(|| {
            self.run(task);
            self.run_own_tasks(should_leave)
        });
        if stays {
            state.start_searching();
        }
        stays
    }

    /// The owner's work, after the body.
    fn finish(&self) {
        let state = &self.scope.state;
        self.run_own_tasks(|| false);
        state.start_searching();
        while !state.is_done() {
            if !self.scope.search(|| state.owner_can_go_on()) {
                let _waiting = self.scope.pool.layer_api().host().executor().note_foreign_wait();
                state.sleep_as_owner();
            }
            self.steal_and_run(|| false);
        }
        state.end();
    }

    /// A helper's work. It is already counted as searching, and does not give way before
    /// `stay_until`.
    fn help(&self, stay_until: Deadline) {
        let state = &self.scope.state;
        loop {
            if self.scope.search(|| state.has_tasks() || state.has_ended()) && state.has_tasks() {
                if state.while_busy(|| self.help_or_give_way(stay_until)) {
                    continue;
                }
                return;
            }
            state.stop_searching();
            if !state.has_tasks() {
                return;
            }
            state.start_searching();
        }
    }

    /// Returns false if the helper must leave, so that its worker can take a task of the pool.
    fn help_or_give_way(&self, stay_until: Deadline) -> bool {
        let pool = self.scope.pool.layer_api();
        let own = || self.scope.queued_helpers.load(Relaxed) as usize;
        let stays =
            self.steal_and_run(|| pool.has_waiting_tasks_beyond(own()) && stay_until.has_passed());
        if !stays && self.scope.state.has_tasks() {
            self.scope.state.wake_owner();
            // It may be queued for long, so it must not keep others from calling for help.
            self.scope.submit_helper(false);
        }
        stays
    }
}

/// The task that makes a worker a helper.
struct HelperTask {
    scope: Arc<SharedScope>,
    is_queued: bool,
    /// Whether this task is counted as a searcher. One that has given way is not, while it is
    /// queued.
    is_searching: bool,
    spinner: Spinner,
}

impl HelperTask {
    fn leave_queue(&mut self) {
        if mem::take(&mut self.is_queued) {
            self.scope.queued_helpers.fetch_sub(1, Relaxed);
        }
    }
}

impl Job for HelperTask {
    type Output = ();

    fn run(mut self) {
        self.leave_queue();
        let state = &self.scope.state;
        if !self.spinner.until(&mut Stopwatch::start(), HEAD_START, || state.has_ended()) {
            let mut stay = Duration::ZERO;
            if !mem::take(&mut self.is_searching) {
                state.start_searching();
                stay = SHORTEST_RETURN;
            }
            Participant::take_part(&self.scope, |helper| helper.help(Deadline::after(stay)));
        }
    }
}

impl Drop for HelperTask {
    fn drop(&mut self) {
        // A helper that never arrives must not stay counted.
        self.leave_queue();
        if self.is_searching {
            self.scope.state.stop_searching();
        }
    }
}

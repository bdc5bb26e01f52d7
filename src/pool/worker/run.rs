//! The body of a worker thread: take a task, run it, give back its permit.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::idle::Idler;
use super::stand_in::StandIn;
use super::waits::Waits;
use crate::pool::config::Wrapper;
use crate::pool::ctl::RunState;
use crate::pool::recycler::BoxBatch;
use crate::pool::shared::Pool;
use crate::pool::worker_set::{Activity, PoolId, WaitEdge, WorkerRecord};
use crate::queue::NoTask;
use crate::sync::{fence_after_rmw, thread_local};
use crate::task::{
    self, Awaited, EmptyBox, Ending, Exit, Panic, RawTask, Reporter, Runner, TaskError,
    is_stop_requested, with_stop_signal,
};
use crate::unwind::set_callback_hook;
use crate::wait::WaiterSlot;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Worker>>> = const { RefCell::new(None) };
}

/// Whether the task that calls this has been [cancelled](crate::TaskHandle::cancel), or its pool
/// [stopped](crate::PoolHandle::shutdown_now). Outside a task it is false.
///
/// It is also true in all work that is done for such a task: in the tasks of its scopes, and in
/// those that it runs by joining them. In a periodic job it is true once that has ended.
///
/// Rust cannot interrupt a thread, so a long task should ask now and then.
///
/// ```
/// let pool = ctlpool::ThreadPool::single()?;
/// let search = pool.submit(|| {
///     while !ctlpool::should_stop() {
///         // Look a little further.
///     }
/// })?;
/// search.cancel();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "isInterrupted", alias = "is_cancelled")]
pub fn should_stop() -> bool {
    is_stop_requested() || Worker::current().is_some_and(|worker| worker.pool.is_stopped())
}

/// What a new thread is for.
#[derive(Clone)]
pub(super) enum Duty {
    Worker,
    /// It serves these requests, on the CPUs of the worker with index `cpu`.
    StandIn {
        stand_in: Arc<StandIn>,
        cpu: usize,
    },
}

/// The whole life of a worker's or a stand-in's thread.
pub(super) fn main(pool: &Arc<Pool>, record: &Arc<WorkerRecord>, duty: Duty, wrapper: Wrapper) {
    pool.id.adopt_this_thread();
    let mut not_begun = Some(record.take_first_task());
    let (slot, first_index) = match duty {
        Duty::Worker => (pool.workers.claim_slot(), 0),
        Duty::StandIn { .. } => (pool.workers.claim_stand_in_slot(), pool.workers.ctl().max()),
    };
    let worker = Rc::new(Worker {
        pool: pool.clone(),
        record: record.clone(),
        index: first_index + slot.index(),
        counter: if matches!(duty, Duty::Worker) { slot.index() } else { usize::MAX },
        duty,
        pending_signal: Cell::new(None),
        empty_boxes: RefCell::new(BoxBatch::new()),
        waits: Waits::default(),
        is_starting_up: Cell::new(true),
        is_unavailable: Cell::new(false),
    });
    pool.settings.cpus.pin_this_thread(worker.cpu());
    CURRENT.with(|current| current.replace(Some(worker.clone())));
    set_callback_hook(before_callback);
    // Even with a first task, whose handle may take back the permit during the start hook.
    worker.set_unavailable(true);

    // The wrapper is user code, which may call `work` once, twice or never. Either way, the
    // worker's loop runs exactly once.
    let mut work = || not_begun.take().map_or((), |first_task| worker.work(&slot, first_task));
    pool.reporter.guard(|| wrapper(&mut work));
    work();
    drop(slot);
    pool.remove_worker(record);
}

/// Makes the current worker unavailable for the length of a callback, unless that is a part of a
/// task.
fn before_callback() -> Option<fn()> {
    let worker = Worker::current().filter(|worker| !worker.record.is(Activity::InTask))?;
    let after_callback = || _ = Worker::current().map(|worker| worker.set_unavailable(false));
    worker.set_unavailable(true).then_some(after_callback)
}

/// Something that a worker has yet to tell other threads. That needs a fence first, so it is left
/// until the next pop, whose CAS serves as one, unless someone is already seen to wait.
#[derive(Clone, Copy)]
enum Signal {
    /// It has given back a permit.
    Room,
    /// It is no longer `Unsettled`.
    Settled,
}

pub(crate) struct Worker {
    pool: Arc<Pool>,
    record: Arc<WorkerRecord>,
    /// What the hooks are given.
    index: usize,
    /// Which count of completed tasks is this thread's own. A stand-in has none.
    counter: usize,
    duty: Duty,
    pending_signal: Cell<Option<Signal>>,
    empty_boxes: RefCell<BoxBatch>,
    waits: Waits,
    /// True until the start hook has returned.
    is_starting_up: Cell<bool>,
    is_unavailable: Cell<bool>,
}

impl Worker {
    pub(crate) fn current() -> Option<Rc<Self>> {
        // During the thread's destructors there is no worker, and perhaps no variable.
        CURRENT.try_with(|worker| worker.borrow().clone()).ok().flatten()
    }

    pub(in crate::pool) fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    pub(super) fn is_stand_in(&self) -> bool {
        matches!(self.duty, Duty::StandIn { .. })
    }

    pub(super) fn is_stand_in_starting_up(&self) -> bool {
        self.is_stand_in() && self.is_starting_up.get()
    }

    /// The index that decides which CPUs this thread is pinned to.
    pub(super) fn cpu(&self) -> usize {
        match self.duty {
            Duty::Worker => self.index,
            Duty::StandIn { cpu, .. } => cpu,
        }
    }

    pub(super) fn waits(&self) -> &Waits {
        &self.waits
    }

    /// Records a wait for another pool. Also returns whether the edge is new.
    pub(crate) fn edge_to(&self, pool: PoolId, is_breakable: bool) -> (Arc<WaitEdge>, bool) {
        self.waits.edge(self.pool.id, pool, is_breakable)
    }

    /// Tells the wake rule whether this worker is busy without a permit. Returns whether that is
    /// news. The rule does not count stand-ins at all.
    fn set_unavailable(&self, is_unavailable: bool) -> bool {
        if self.is_stand_in() || self.is_unavailable.replace(is_unavailable) == is_unavailable {
            return false;
        }
        if is_unavailable {
            self.pool.workers.note_unavailable();
            self.pool.wake_workers();
        } else {
            self.pool.workers.note_available();
        }
        true
    }

    fn work(&self, slot: &WaiterSlot<'_>, first_task: Option<RawTask>) {
        let pool = &*self.pool;
        let hooks = &pool.settings.hooks;
        if let Some(on_start) = &hooks.on_thread_start {
            pool.reporter.guard(|| on_start(self.index));
        }
        self.is_starting_up.set(false);
        self.set_unavailable(false);
        // Through this signal, the helpers of a task's scope see the stop even in another pool.
        with_stop_signal(&|| pool.is_stopped(), || match &self.duty {
            Duty::Worker => {
                match first_task {
                    Some(mut task) => self.run(&mut task),
                    None => {
                        self.pending_signal.set(Some(Signal::Settled));
                        self.end_task();
                    }
                }
                self.serve(Idler::new(pool, slot));
            }
            Duty::StandIn { stand_in, .. } => stand_in.serve(|task| self.run_awaited(task)),
        });

        CURRENT.with(RefCell::take);
        // A waker or a destructor may have asked for a stand-in after the last task.
        self.end_task();
        self.waits.dismiss_stand_ins();
        if let Some(on_stop) = &hooks.on_thread_stop {
            pool.reporter.guard(|| on_stop(self.index));
        }
    }

    /// Runs tasks from the queue, until the control word no longer counts this worker.
    fn serve(&self, mut idler: Idler<'_>) {
        let pool = &*self.pool;
        let mut cursor = pool.queue.cursor(self.index);
        while let ctl = pool.workers.ctl()
            && !ctl.has_reached(RunState::Stop)
        {
            if ctl.is_above_max() && pool.workers.leave_if_above_max() {
                pool.wake_workers();
                return self.signal_out_of_tasks();
            }
            match pool.queue.pop(&mut cursor, || pool.rivals(ctl)) {
                Ok(dequeued) => {
                    let mut task = dequeued.into_task();
                    idler.note_task();
                    self.signal_after_pop();
                    self.run(&mut task);
                }
                Err(NoTask::Empty) => {
                    self.signal_out_of_tasks();
                    pool.plan_trim_if_unplanned();
                    if idler.retire_if_due() {
                        return;
                    }
                    idler.wait(&mut cursor);
                    pool.workers.help_to_wake(&pool.admission, &pool.queue);
                }
                Err(NoTask::Closed) => break,
            }
        }
        self.signal_out_of_tasks();
        pool.workers.leave();
    }

    #[inline(always)]
    fn run(&self, task: &mut RawTask) {
        let pool = &*self.pool;
        self.record.set_activity(Activity::InTask);
        if task.has_expired() {
            self.expire(task.take());
        } else if let Err(tombstone) = task::run(task, self) {
            self.record.set_activity(Activity::Idle);
            pool.dead_tasks.reap(tombstone, &pool.admission);
        }
        self.end_task();
    }

    pub(super) fn run_awaited(&self, task: &dyn Awaited) -> bool {
        let has_run = task.run(self);
        self.end_task();
        self.signal_out_of_tasks();
        has_run
    }

    #[cold]
    fn expire(&self, task: RawTask) {
        let pool = &*self.pool;
        self.become_unsettled();
        if let Some(mut task) = pool.dead_tasks.take_out(task, Exit::Dropped, &pool.admission) {
            task::abandon(&mut task, TaskError::Expired, &pool.reporter);
        }
    }

    /// For a worker that is about to give back a permit, and has more to do for that task.
    #[inline]
    fn become_unsettled(&self) {
        self.record.set_activity(Activity::Unsettled);
        self.pending_signal.set(Some(Signal::Settled));
    }

    #[inline(always)]
    fn end_task(&self) {
        if self.waits.has_waited() {
            self.end_waits();
        }
        self.record.set_activity(Activity::Idle);
        if self.must_signal_before_pop() {
            self.signal_out_of_tasks();
        }
    }

    /// A signal may call a waker, behind which the next task should not wait. And a keyed queue's
    /// pop runs user code, which may wait for the submitter.
    #[inline(always)]
    fn must_signal_before_pop(&self) -> bool {
        match self.pending_signal.get() {
            Some(Signal::Room) => self.pool.queue.has_keys() || self.pool.admission.has_waiters(),
            Some(Signal::Settled) => self.pool.workers.has_settle_waiters(),
            None => false,
        }
    }

    /// A stand-in may be running a task whose wait was given up. Until that ends, it counts as this
    /// worker's task.
    #[cold]
    fn end_waits(&self) {
        // Signals may call wakers, which could wait for a task again, so they come first.
        self.record.set_activity(Activity::InTask);
        self.set_unavailable(true);
        self.signal_out_of_tasks();
        self.waits.end_task(|| {
            if !self.is_stand_in() {
                self.pool.workers.note_unblocked();
            }
        });
        self.set_unavailable(false);
    }

    #[inline]
    fn signal_after_pop(&self) {
        // Pairs with the fence of a thread that goes to wait for room, or for this worker.
        fence_after_rmw();
        if self.pool.admission.has_waiters() {
            self.send_pending_signal();
        } else if let Some(Signal::Settled) = self.pending_signal.take() {
            self.pool.workers.signal_settled();
        }
    }

    fn signal_out_of_tasks(&self) {
        self.pool.admission.fence_and_signal_if_idle();
        self.send_pending_signal();
    }

    /// Must follow a `SeqCst` fence.
    #[inline]
    fn send_pending_signal(&self) {
        match self.pending_signal.take() {
            Some(Signal::Room) => self.pool.admission.signal_room(),
            Some(Signal::Settled) => self.pool.workers.signal_settled(),
            None => {}
        }
    }
}

impl Runner for Worker {
    #[inline(always)]
    fn reporter(&self) -> &Reporter {
        &self.pool.reporter
    }

    #[inline(always)]
    fn before_task(&self) {
        if let Some(before) = &self.pool.settings.hooks.before_task {
            self.reporter().guard(&***before);
        }
    }

    #[inline(always)]
    fn after_task(&self, panic: Option<&Panic>) {
        if let Some(after) = &self.pool.settings.hooks.after_task {
            self.reporter().guard(|| after(panic));
        }
    }

    #[inline]
    fn recycle(&self, empty: EmptyBox) {
        self.empty_boxes.borrow_mut().add(empty, &self.pool.recycler);
    }

    #[inline(always)]
    fn task_ended(&self, ending: Ending) {
        let admission = &self.pool.admission;
        match ending {
            Ending::Completed => {
                admission.complete(self.counter);
                self.pending_signal.set(Some(Signal::Room));
            }
            // The signals go out before the handle is woken. Its waker is user code, and its joiner
            // may submit at once, after which nobody could see that the pool had been idle.
            Ending::CompletedWithHandle => {
                self.become_unsettled();
                admission.complete(self.counter);
                admission.fence_and_signal_if_idle();
                admission.signal_room();
            }
            Ending::Failed => {
                self.become_unsettled();
                admission.release();
            }
        }
    }
}

//! The body of a worker thread: take a task, run it, give back its permit.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::idle::Idler;
use crate::pool::admission::PoolView;
use crate::pool::config::Wrapper;
use crate::pool::ctl::RunState;
use crate::pool::recycler::BoxBatch;
use crate::pool::shared::Pool;
use crate::pool::worker_set::WorkerRecord;
use crate::queue::NoTask;
use crate::sync::{fence, fence_after_rmw, thread_local};
use crate::task::{
    self, Claim, Counted, EmptyBox, Ending, Panic, RawTask, Reporter, Runner, TaskError,
    current_is_cancelled,
};
use crate::wait::WaiterSlot;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Worker>>> = const { RefCell::new(None) };
}

/// Whether the task that calls this has been [cancelled](crate::TaskHandle::cancel), or its pool
/// [stopped](crate::PoolHandle::shutdown_now). Outside a task it is false.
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
    let is_stopped = |worker: Rc<Worker>| worker.pool.workers.ctl().has_reached(RunState::Stop);
    current_is_cancelled() || Worker::current().is_some_and(is_stopped)
}

/// The whole life of a worker thread.
pub(super) fn main(pool: &Arc<Pool>, record: &Arc<WorkerRecord>, wrapper: Wrapper) {
    pool.id.adopt_this_thread();
    let mut not_begun = Some(record.take_first_task());
    let slot = pool.workers.claim_slot();
    pool.settings.cpus.move_worker(slot.index());
    let worker = Rc::new(Worker {
        pool: pool.clone(),
        record: record.clone(),
        index: slot.index(),
        has_unsignalled_permit: Cell::new(false),
        empty_boxes: RefCell::new(BoxBatch::new()),
    });
    CURRENT.with(|current| current.replace(Some(worker.clone())));

    // The wrapper is user code, which may call `work` once, twice or never. Either way,
    // the worker's loop runs exactly once.
    let mut work = || not_begun.take().map_or((), |first_task| worker.work(&slot, first_task));
    pool.reporter.guard(|| wrapper(&mut work));
    work();
    drop(slot);
    pool.remove_worker(record);
}

pub(super) struct Worker {
    pool: Arc<Pool>,
    record: Arc<WorkerRecord>,
    index: usize,
    /// Whether it has given back a permit, and has yet to tell the submitters that wait for one.
    /// That needs a fence first, and the CAS of the next pop serves as one.
    has_unsignalled_permit: Cell<bool>,
    empty_boxes: RefCell<BoxBatch>,
}

impl Worker {
    pub(super) fn current() -> Option<Rc<Self>> {
        // During the thread's destructors there is no worker, and perhaps no variable.
        CURRENT.try_with(|worker| worker.borrow().clone()).ok().flatten()
    }

    pub(super) fn belongs_to(&self, pool: &Pool) -> bool {
        self.pool.id == pool.id
    }

    fn work(&self, slot: &WaiterSlot<'_>, first_task: Option<RawTask>) {
        let pool = &*self.pool;
        let hooks = &pool.settings.hooks;
        if let Some(on_start) = &hooks.on_thread_start {
            pool.reporter.guard(|| on_start(self.index));
        }
        match first_task {
            Some(mut task) => self.run(&mut task),
            None => self.record.set_busy(false),
        }
        self.serve(Idler::new(pool, slot));

        CURRENT.with(RefCell::take);
        if let Some(on_stop) = &hooks.on_thread_stop {
            pool.reporter.guard(|| on_stop(self.index));
        }
    }

    /// Runs tasks from the queue, until the control word no longer counts this worker.
    fn serve(&self, mut idler: Idler<'_>) {
        let pool = &*self.pool;
        let mut head_hint = None;
        while let ctl = pool.workers.ctl()
            && !ctl.has_reached(RunState::Stop)
        {
            if ctl.is_above_max() && pool.workers.leave_if_above_max() {
                pool.wake_workers();
                return self.signal_out_of_tasks();
            }
            match pool.queue.pop(&mut head_hint) {
                Ok(dequeued) => {
                    let mut task = dequeued.into_task();
                    idler.note_task();
                    self.signal_after_pop();
                    self.run(&mut task);
                }
                Err(NoTask::Empty) => {
                    self.signal_out_of_tasks();
                    if idler.retire_if_due() {
                        return;
                    }
                    idler.wait();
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
        self.record.set_busy(true);
        if task.has_expired() {
            self.expire(task.take());
        } else if let Err(tombstone) = task::run(task, self) {
            pool.tombstones.reap(tombstone, &pool.admission);
        }
        self.record.set_busy(false);
    }

    #[cold]
    fn expire(&self, task: RawTask) {
        let pool = &*self.pool;
        if let Some(mut task) = pool.tombstones.take_out(task, &pool.admission) {
            task::abandon(&mut task, TaskError::Expired, &pool.reporter);
        }
    }

    /// Runs a task that the current task is joining. It runs under the joining task's permit.
    pub(super) fn run_inline(&self, claim: Claim<'_>) {
        task::run_claimed(claim, &Inline(self));
    }

    #[inline]
    fn signal_after_pop(&self) {
        // Pairs with the fence of a submitter that goes to wait for room.
        fence_after_rmw();
        // The pop may have brought tombstones to the head, and those may hold permits.
        if self.pool.admission.has_waiters() {
            self.pool.reap_tombstones();
        }
        self.signal_returned_permit();
    }

    fn signal_out_of_tasks(&self) {
        self.pool.admission.fence_and_signal_if_idle();
        self.signal_returned_permit();
    }

    /// Must follow a `SeqCst` fence, which pairs with that of a submitter that goes to wait.
    #[inline]
    fn signal_returned_permit(&self) {
        if self.has_unsignalled_permit.take() {
            self.pool.admission.signal_room();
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
            self.reporter().guard(&**before);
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
        let pool = &*self.pool;
        if ending == Ending::Failed {
            return pool.admission.release();
        }
        pool.admission.complete(self.index);
        self.has_unsignalled_permit.set(true);
        // The signal cannot be left to the next pop if user code comes first, since that code may
        // wait for the submitter. A handle's waker is user code, and so are a keyed queue's keys.
        if ending == Ending::CompletedWithHandle || pool.queue.has_keys() {
            fence(SeqCst);
            self.signal_returned_permit();
        }
    }
}

/// A worker that runs a task inside a join. The join has given back that task's permit already.
struct Inline<'worker>(&'worker Worker);

impl Runner for Inline<'_> {
    fn reporter(&self) -> &Reporter {
        self.0.reporter()
    }

    fn before_task(&self) {
        self.0.before_task();
    }

    fn after_task(&self, panic: Option<&Panic>) {
        self.0.after_task(panic);
    }

    fn task_ended(&self, ending: Ending) {
        if ending != Ending::Failed {
            self.reporter().count(Counted::CompletedInline);
        }
    }
}

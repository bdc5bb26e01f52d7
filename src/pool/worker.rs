//! The life of a worker.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::ctl::RunState;
use super::factory::Wrapper;
use super::idle::Idler;
use super::roster::Member;
use super::shared::{PoolHandle, Shared};
use crate::queue::NoTask;
use crate::sync::thread_local;
use crate::task::{Claim, Host, Panic, Promise, RawTask, current_is_cancelled};
use crate::unwind::{Payload, catch};

thread_local! {
    static CURRENT: RefCell<Option<Rc<Worker>>> = const { RefCell::new(None) };
}

fn current() -> Option<Rc<Worker>> {
    // During the thread's destructors there is no worker, and perhaps no variable.
    CURRENT.try_with(|worker| worker.borrow().clone()).ok().flatten()
}

/// The current thread as a worker of `pool`, if it is one.
pub(super) fn current_of(pool: &Shared) -> Option<Rc<Worker>> {
    current().filter(|worker| worker.pool.0.settings.id == pool.settings.id)
}

/// Whether the task that calls this has been [cancelled](crate::TaskHandle::cancel), or its pool
/// [stopped](PoolHandle::shutdown_now). Outside a task it is false.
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
    current_is_cancelled() || current().is_some_and(|worker| worker.is_stopped())
}

/// The body of a worker thread.
pub(super) fn main(pool: &PoolHandle, member: &Arc<Member>, wrapper: Wrapper) {
    pool.0.settings.id.employ_this_thread();
    pool.0.settings.cpus.adopt();
    let mut not_begun = Some(member.launch().first_task.take());
    let mut work = || not_begun.take().map_or((), |first_task| work(pool, member, first_task));
    pool.0.guard(|| wrapper(&mut work));
    work();
    pool.0.dismiss(member);
}

fn work(handle: &PoolHandle, member: &Arc<Member>, first_task: Option<RawTask>) {
    let pool = &*handle.0;
    let hooks = &pool.settings.hooks;
    let seat = pool.waiters.task.seat();
    let index = seat.index();
    let worker =
        Worker { pool: handle.clone(), member: member.clone(), index, depth: Cell::new(0) };
    let worker = Rc::new(worker);
    CURRENT.with(|current| current.replace(Some(worker.clone())));

    if let Some(on_start) = &hooks.on_thread_start {
        pool.guard(|| on_start(index));
    }
    if let Some(task) = first_task {
        worker.run(task);
    }
    member.set_depth(0);
    worker.serve(Idler::new(pool, seat));

    CURRENT.with(RefCell::take);
    if let Some(on_stop) = &hooks.on_thread_stop {
        pool.guard(|| on_stop(index));
    }
}

pub(super) struct Worker {
    pool: PoolHandle,
    member: Arc<Member>,
    index: usize,
    depth: Cell<u32>,
}

impl Worker {
    fn is_stopped(&self) -> bool {
        self.pool.0.ctl.load().has_reached(RunState::Stop)
    }

    /// Runs tasks from the queue, until this worker is off the count.
    fn serve(&self, mut idler: Idler<'_>) {
        let pool = &*self.pool.0;
        while !self.is_stopped() {
            match pool.queue.pop() {
                Ok(popped) => {
                    idler.note_task();
                    self.run(popped.into_task());
                }
                Err(NoTask::Empty) => {
                    pool.signal_worker_free();
                    if idler.retire_if_due() {
                        return;
                    }
                    idler.wait();
                }
                Err(NoTask::Closed) => break,
            }
        }
        pool.signal_worker_free();
        pool.ctl.leave();
    }

    #[inline(always)]
    fn run(&self, mut task: RawTask) {
        if !task.is::<Promise>() {
            self.run_plain(&mut task);
        } else if let Ok(promise) = task.downcast::<Promise>() {
            match promise.claim() {
                Ok(claim) => self.run_claimed(claim, true),
                Err(remains) => self.pool.0.bury(remains),
            }
        }
    }

    #[inline(always)]
    fn run_plain(&self, task: &mut RawTask) {
        let pool = &*self.pool.0;
        self.while_busy(|| match self.between_hooks(|| catch(|| task.run())) {
            None => pool.complete_place(self.index),
            Some(panic) => {
                pool.count_panicked();
                pool.report(panic);
                pool.release_place();
            }
        });
    }

    /// The place goes back before the result is published, so that a joiner finds room.
    pub(super) fn run_claimed(&self, mut claim: Claim<'_>, has_place: bool) {
        let pool = &*self.pool.0;
        self.while_busy(|| {
            let panic = self.between_hooks(|| claim.run());
            let completed = pool.settle(&mut claim, panic);
            match (completed, has_place) {
                (true, true) => pool.complete_place(self.index),
                (true, false) => pool.tallies.completed_without_place.add_one(),
                (false, true) => pool.release_place(),
                (false, false) => {}
            }
            pool.publish(claim);
        });
    }

    #[inline(always)]
    fn while_busy(&self, run: impl FnOnce()) {
        let outer = self.depth.get();
        self.depth.set(outer + 1);
        self.member.set_depth(outer + 1);
        run();
        self.depth.set(outer);
        self.member.set_depth(outer);
    }

    #[inline(always)]
    fn between_hooks(&self, task: impl FnOnce() -> Result<(), Payload>) -> Option<Panic> {
        let pool = &*self.pool.0;
        let hooks = &pool.settings.hooks;
        if let Some(before) = &hooks.before_task {
            pool.guard(&**before);
        }
        let panic = task().err().map(|payload| pool.caught(payload));
        if let Some(after) = &hooks.after_task {
            pool.guard(|| after(panic.as_ref()));
        }
        panic
    }
}

//! The life of a worker.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::ctl::RunState;
use super::factory::Wrapper;
use super::husks::Handful;
use super::idle::Idler;
use super::roster::Member;
use super::shared::{PoolHandle, Shared};
use crate::queue::NoTask;
use crate::sync::{fence, thread_local};
use crate::task::{Claim, Failure, Host, Panic, Promise, RawTask, TaskError, current_is_cancelled};
use crate::unwind::{Payload, catch};
use crate::wait::WaiterSlot;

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
pub(super) fn main(handle: &PoolHandle, member: &Arc<Member>, wrapper: Wrapper) {
    let pool = &*handle.0;
    pool.settings.id.employ_this_thread();
    let mut not_begun = Some(member.launch().first_task.take());
    let (seat, cpus) = (pool.waiters.task.claim_slot(), &pool.settings.worker_cpus);
    cpus[seat.index() % cpus.len()].adopt();
    let worker = Rc::new(Worker {
        pool: handle.clone(),
        member: member.clone(),
        index: seat.index(),
        owes_signal: Cell::new(false),
        husks: RefCell::new(Handful::new()),
    });
    CURRENT.with(|current| current.replace(Some(worker.clone())));

    let mut work = || not_begun.take().map_or((), |first_task| worker.work(&seat, first_task));
    pool.guard(|| wrapper(&mut work));
    work();
    drop(seat);
    pool.dismiss(member);
}

pub(super) struct Worker {
    pool: PoolHandle,
    member: Arc<Member>,
    index: usize,
    /// Whether it has given back a place, and told nobody. That takes a fence, and the next pop is
    /// one.
    owes_signal: Cell<bool>,
    husks: RefCell<Handful>,
}

impl Worker {
    fn is_stopped(&self) -> bool {
        self.pool.0.ctl.load().has_reached(RunState::Stop)
    }

    fn work(&self, seat: &WaiterSlot<'_>, first_task: Option<RawTask>) {
        let pool = &*self.pool.0;
        let hooks = &pool.settings.hooks;
        if let Some(on_start) = &hooks.on_thread_start {
            pool.guard(|| on_start(self.index));
        }
        match first_task {
            Some(mut task) => self.run(&mut task),
            None => self.member.set_busy(false),
        }
        self.serve(Idler::new(pool, seat));

        CURRENT.with(RefCell::take);
        if let Some(on_stop) = &hooks.on_thread_stop {
            pool.guard(|| on_stop(self.index));
        }
    }

    /// Runs tasks from the queue, until this worker is off the count.
    fn serve(&self, mut idler: Idler<'_>) {
        let pool = &*self.pool.0;
        let mut bookmark = None;
        while let ctl = pool.ctl.load()
            && !ctl.has_reached(RunState::Stop)
        {
            if ctl.is_overstaffed() && pool.ctl.shed() {
                pool.wake_worker_if_needed();
                return self.signal_free();
            }
            match pool.queue.pop(&mut bookmark) {
                Ok(taken) => {
                    let mut task = taken.into_task();
                    idler.note_task();
                    pool.sweep_for_waiters();
                    self.pay_signal();
                    self.run(&mut task);
                }
                Err(NoTask::Empty) => {
                    self.signal_free();
                    if idler.retire_if_due() {
                        return;
                    }
                    idler.wait();
                }
                Err(NoTask::Closed) => break,
            }
        }
        self.signal_free();
        pool.ctl.leave();
    }

    /// Must follow a `SeqCst` fence, which pairs with that of a submitter that goes to wait.
    #[inline]
    fn pay_signal(&self) {
        if self.owes_signal.take() {
            self.pool.0.signal_room();
        }
    }

    fn signal_free(&self) {
        self.pool.0.signal_worker_free();
        self.pay_signal();
    }

    /// The signal is not put off if user code may come first, which could wait for that submitter.
    #[inline(always)]
    fn complete_place(&self, user_code_follows: bool) {
        self.pool.0.places.complete(self.index);
        self.owes_signal.set(true);
        if user_code_follows {
            fence(SeqCst);
            self.pay_signal();
        }
    }

    /// Taking the task by value would cost a copy, and a stall after it.
    #[inline(always)]
    fn run(&self, task: &mut RawTask) {
        self.member.set_busy(true);
        if task.has_expired() {
            self.pool.0.expire(task.take());
        } else if let Some(promise) = task.promise() {
            self.run_promised(promise);
        } else {
            self.run_plain(task);
        }
        self.member.set_busy(false);
    }

    #[inline(always)]
    fn run_plain(&self, task: &mut RawTask) {
        let pool = &*self.pool.0;
        let hand_in = |husk| self.husks.borrow_mut().add(husk, &pool.husks);
        match self.between_hooks(|| catch(|| task.run().map_or((), hand_in))) {
            None => self.complete_place(pool.queue.has_keys()),
            Some(panic) => {
                pool.count(Failure::Panicked);
                pool.report(panic);
                pool.release_place();
            }
        }
    }

    /// The place goes back before the result is published, so that a joiner finds room.
    fn run_promised(&self, promise: &Promise) {
        let pool = &*self.pool.0;
        match promise.claim() {
            Ok(mut claim) => {
                if self.run_claimed(&mut claim) {
                    self.complete_place(true);
                } else {
                    pool.release_place();
                }
                pool.publish(claim);
            }
            Err(remains) => pool.bury(remains),
        }
    }

    /// Runs a task in the place of the one that joins it.
    pub(super) fn run_inline(&self, mut claim: Claim<'_>) {
        if self.run_claimed(&mut claim) {
            self.pool.0.tallies.completed_inline.add_one();
        }
        self.pool.0.publish(claim);
    }

    /// Returns whether the task completed.
    fn run_claimed(&self, claim: &mut Claim<'_>) -> bool {
        let panic = self.between_hooks(|| claim.run());
        self.pool.0.settle(claim, panic.map(TaskError::Panicked))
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

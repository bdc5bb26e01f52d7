//! What the pool does for a worker that is blocked on a task of that pool.

#![allow(unsafe_code)]

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::run::Worker;
use super::stand_in::StandIn;
use super::start::start_stand_in;
use crate::pool::shared::Pool;
use crate::pool::worker_set::Alarm;
use crate::sync::{Mutex, lock, scaled, thread};
use crate::task::{Awaited, Runner, WaitGuard};
use crate::unwind::abort_on_unwind;
use crate::wait::Moment;

/// How long a task is left to the other workers, while any of them is not blocked on a handle. Such
/// a worker may still be blocked on something that the pool cannot see.
const WHILE_OTHERS_WORK: Duration = Duration::from_millis(100);
/// How long it is left when all are blocked. A worker that has only polled once may yet go on.
const WHILE_ALL_WAIT: Duration = Duration::from_micros(scaled(1000, 100) as u64);
/// How soon a stand-in whose thread could not be started is tried again.
const RETRY: Duration = Duration::from_millis(100);

/// A request for a stand-in, which is withdrawn when this is dropped.
struct Request {
    pool: Arc<Pool>,
    stand_in: Arc<StandIn>,
    round: u64,
    alarm: Option<Alarm>,
    /// Whether the requester is counted among the pool's blocked workers. A stand-in is not.
    is_counted: bool,
    _task: Arc<dyn Awaited>,
}

impl Drop for Request {
    fn drop(&mut self) {
        self.alarm = None;
        if self.stand_in.close_request(self.round) && self.is_counted {
            self.pool.workers.note_unblocked();
        }
    }
}

/// Sets an alarm, at which `worker`'s stand-in gets `task` if no worker has taken it by then. So a
/// pool that has workers to spare starts no thread.
pub(super) fn request_stand_in(
    worker: &Worker,
    task: Arc<dyn Awaited>,
    since: Moment,
) -> WaitGuard {
    // A stand-in for a thread that waits in its own start-up would start up, and wait, in turn.
    if worker.is_stand_in_starting_up() && since.has_come() {
        worker.run_awaited(&*task);
        return Box::new(());
    }
    let pool = worker.pool().clone();
    let (stand_in, is_spare) = worker.waits().stand_in_for_requests();
    let (round, is_first) = stand_in.open_request();
    let is_counted = !worker.is_stand_in();
    if is_first && is_counted {
        pool.workers.note_blocked();
    }
    let has_no_spare_worker = pool.has_more_tasks_than_workers();
    let delay = if is_spare {
        // The other stand-in may be about to finish.
        WHILE_OTHERS_WORK
    } else if has_no_spare_worker && (worker.is_stand_in() || stand_in.was_needed()) {
        // To wait again for each task would slow a series of them down many times over.
        Duration::ZERO
    } else if pool.workers.are_all_blocked()
        && (has_no_spare_worker || pool.workers.ctl().is_at_max())
    {
        WHILE_ALL_WAIT
    } else {
        WHILE_OTHERS_WORK
    };

    let starter =
        Starter { pool: Arc::downgrade(&pool), stand_in: stand_in.clone(), cpu: worker.cpu() };
    let request = Arc::downgrade(&task);
    let alarm = pool.workers.spawner().call_at(since.plus(delay), move || {
        starter.stand_in.post(request, round);
        starter.start_from_spawner();
    });
    Box::new(Request { pool, stand_in, round, alarm, is_counted, _task: task })
}

/// Starts the thread of a stand-in whose worker cannot, since it is blocked.
#[derive(Clone)]
struct Starter {
    pool: Weak<Pool>,
    stand_in: Arc<StandIn>,
    cpu: usize,
}

impl Starter {
    /// The spawner must not call the thread factory, which is user code. So it spawns a plain
    /// thread to do that.
    fn start_from_spawner(self) {
        let Some(pool) = self.pool.upgrade() else { return };
        let has_started = self.stand_in.start_thread_if_needed(|| {
            let record = pool.workers.add_auxiliary();
            let (starter, own_pool, own_record) = (self.clone(), pool.clone(), record.clone());
            let start = move || {
                own_pool.id.adopt_this_thread();
                if !start_stand_in(&own_pool, &starter.stand_in, starter.cpu) {
                    starter.retry_later(&own_pool);
                }
                own_pool.remove_worker(&own_record);
            };
            let started =
                pool.workers.launch(&record, || thread::Builder::new().spawn(start), || None);
            // The worker cannot exit meanwhile, so this record is not the last, and wakes nobody.
            started.inspect_err(|_| pool.workers.remove(&record).join()).is_ok()
        });
        if has_started == Some(false) {
            self.retry_later(&pool);
        }
    }

    fn retry_later(self, pool: &Pool) {
        self.stand_in.start_failed();
        let retry = || self.start_from_spawner();
        if let Some(alarm) = pool.workers.spawner().call_at(Moment::after(RETRY), retry) {
            alarm.detach();
        }
    }
}

/// A joined task that needs a fresh stack.
struct DeepJoin(Mutex<Option<&'static mut (dyn FnMut() + Send)>>);

impl Awaited for DeepJoin {
    fn is_waiting(&self) -> bool {
        true
    }

    fn has_ended(&self) -> bool {
        false
    }

    fn run(&self, _: &dyn Runner) -> bool {
        let task = lock(&self.0).take();
        task.map(|task| task()).is_some()
    }
}

/// Runs `task` on a stand-in with a fresh stack, and waits for it.
pub(super) fn run_on_stand_in(worker: &Worker, task: &mut (dyn FnMut() + Send)) {
    let (pool, stand_in) = (worker.pool(), worker.waits().stand_in_for_joins());
    // A thread factory that joins a task must not set off the factory again.
    if pool.id.is_calling_back() {
        return task();
    }
    // SAFETY: the borrow is taken out of the request and used up before this call returns, either
    // by the stand-in, which we wait for, or by us. We cannot unwind meanwhile.
    let task = unsafe {
        mem::transmute::<&mut (dyn FnMut() + Send), &'static mut (dyn FnMut() + Send)>(task)
    };
    let request: Arc<dyn Awaited> = Arc::new(DeepJoin(Mutex::new(Some(task))));
    abort_on_unwind(|| {
        stand_in.post(Arc::downgrade(&request), stand_in.open_request().0);
        let is_new = stand_in.start_thread_if_needed(|| ()).is_some();
        let has_thread = !is_new || start_stand_in(pool, stand_in, worker.cpu());
        if has_thread {
            stand_in.wait_until_served()
        } else {
            stand_in.start_failed()
        }
        stand_in.end_round();
        if !has_thread {
            request.run(&pool.reporter);
        }
    });
}

//! Starting a worker or a stand-in. This may lock, allocate and fail; no steady submit comes here.

use std::io;
use std::sync::Arc;

use super::run::{self, Duty};
use super::stand_in::StandIn;
use crate::observe::Event;
use crate::pool::admission::Permit;
use crate::pool::config::{Factory, NewThread, Spawn};
use crate::pool::ctl::Snapshot;
use crate::pool::shared::Pool;
use crate::pool::worker_set::WorkerRecord;
use crate::stack;
use crate::task::{Location, Offer, RawTask};
use crate::unwind::catch;

const STAND_IN_EXTRA_STACK: usize = 16 << 20;

pub(crate) enum NotStarted {
    /// The control word changed, so the decision must be made again.
    Raced,
    /// The factory or the OS refused. The error may be the user's, with any destructor.
    Failed(io::Error),
}

/// A task for a new worker. The task and its permit are taken only if the thread starts.
pub(crate) struct FirstTask<'a, 'pool> {
    pub(crate) offer: &'a mut Offer,
    pub(crate) permit: &'a mut Option<Permit<'pool>>,
}

impl FirstTask<'_, '_> {
    fn take(self) -> RawTask {
        self.permit.take().expect("a first task has a permit").spend();
        self.offer.location = Some(Location::Unlisted);
        self.offer.take()
    }
}

/// Starts workers without a task for as long as they are `wanted`, and returns how many.
pub(crate) fn start_idle_workers(
    pool: &Arc<Pool>,
    wanted: impl Fn(Snapshot) -> bool,
) -> io::Result<usize> {
    // Bounded, since threads that may retire can leave as fast as they come.
    let most = pool.workers.ctl().max();
    let mut started = 0;
    while started < most && start_idle_worker(pool, &wanted)? {
        started += 1;
    }
    Ok(started)
}

/// Starts a worker without a task. Returns false if none is `wanted`, or the pool is shut down.
pub(crate) fn start_idle_worker(
    pool: &Arc<Pool>,
    wanted: impl Fn(Snapshot) -> bool,
) -> io::Result<bool> {
    loop {
        let ctl = pool.workers.ctl();
        if ctl.is_shut_down() || !wanted(ctl) {
            return Ok(false);
        }
        match start_worker(pool, ctl, None) {
            Ok(()) => return Ok(true),
            Err(NotStarted::Raced) => {}
            Err(NotStarted::Failed(error)) => return Err(error),
        }
    }
}

/// Adds a worker, if the control word is still `seen`.
#[cold]
pub(crate) fn start_worker(
    pool: &Arc<Pool>,
    seen: Snapshot,
    first_task: Option<FirstTask<'_, '_>>,
) -> Result<(), NotStarted> {
    let record = pool.workers.begin_start(seen, first_task.is_some()).ok_or(NotStarted::Raced)?;
    if seen.workers() == pool.config.idle().permanent_workers(seen.core()) {
        // Keep-alive applies from now on, also to workers that sleep without a time limit.
        pool.workers.wake_all();
    }
    start_thread(pool, &record, pool.settings.hooks.factory(), &Duty::Worker, first_task).map_err(
        |error| {
            pool.workers.abort_start(|| pool.remove_worker(&record));
            log_failure(pool, &error);
            NotStarted::Failed(error)
        },
    )
}

/// Starts the thread of a stand-in, on the CPUs of the worker with index `cpu`. Returns false if
/// the OS refused.
pub(super) fn start_stand_in(pool: &Arc<Pool>, stand_in: &Arc<StandIn>, cpu: usize) -> bool {
    let record = pool.workers.add_auxiliary();
    let duty = Duty::StandIn { stand_in: stand_in.clone(), cpu };
    // Without the thread, the worker would hang or overflow its stack. So a factory may shape the
    // thread, but if it refuses, the thread is started without it.
    let has_started = [pool.settings.hooks.factory(), None].into_iter().any(|factory| {
        let Err(error) = start_thread(pool, &record, factory, &duty, None) else { return true };
        log_failure(pool, &error);
        drop_error(pool, error);
        false
    });
    if !has_started {
        pool.remove_worker(&record);
    }
    has_started
}

fn log_failure(pool: &Pool, error: &io::Error) {
    // A subscriber that submits a task must not set off another start.
    pool.id.call_back(|| pool.reporter.emit(Event::NoThread(error)));
}

/// The error may be the user's, whose destructor must not unwind, or set off another start.
pub(crate) fn drop_error(pool: &Pool, error: io::Error) {
    pool.id.call_back(|| pool.reporter.guard(|| drop(error)));
}

fn start_thread(
    pool: &Arc<Pool>,
    record: &Arc<WorkerRecord>,
    factory: Option<&Factory>,
    duty: &Duty,
    mut first_task: Option<FirstTask<'_, '_>>,
) -> io::Result<()> {
    let mut is_launched = false;
    let answer = call_factory(pool, factory, &mut |builder, stack_size, wrapper| {
        // Nested tasks may use a quarter of the stack that the user has asked for. A stand-in gets
        // more on top, so that a long chain of joins needs few of them.
        let extra = if matches!(duty, Duty::Worker) { 0 } else { STAND_IN_EXTRA_STACK };
        let builder = builder.stack_size(stack_size.saturating_add(extra));
        let (own_pool, own_record, duty) = (pool.clone(), record.clone(), duty.clone());
        let body = move || {
            stack::set_budget(stack_size / 4, extra);
            run::main(&own_pool, &own_record, duty, wrapper);
        };
        let spawn = || pool.workers.spawn(builder, body);
        pool.workers.launch(record, spawn, || first_task.take().map(FirstTask::take))?;
        is_launched = true;
        Ok(())
    });
    // What counts is whether the factory spawned the thread, not what it then returned.
    if is_launched {
        pool.reporter.guard(|| drop(answer));
        return Ok(());
    }
    answer.and_then(|()| Err(io::Error::other("the thread factory did not start the thread")))
}

fn call_factory<'a>(
    pool: &Pool,
    factory: Option<&Factory>,
    spawn: &'a mut Spawn<'a>,
) -> io::Result<()> {
    let (settings, reporter) = (&pool.settings, &pool.reporter);
    let number = pool.workers.next_thread_number();
    let mut thread =
        NewThread::new(number, spawn).name(format!("{}-{number}", reporter.pool_name()));
    if let Some(bytes) = settings.stack_size {
        thread = thread.stack_size(bytes);
    }
    let factory = || match factory {
        Some(factory) => factory(thread),
        None => thread.spawn(),
    };
    pool.id.call_back(|| {
        catch(factory).unwrap_or_else(|payload| {
            reporter.report(reporter.caught(payload));
            Err(io::Error::other("the thread factory panicked"))
        })
    })
}

//! Starting a worker. This may lock, allocate and fail; only a growing pool comes here.

use std::io;
use std::sync::Arc;

use super::run;
use crate::observe::Event;
use crate::pool::admission::Permit;
use crate::pool::config::{NewThread, Spawn};
use crate::pool::ctl::Snapshot;
use crate::pool::shared::Pool;
use crate::task::{Location, Offer, RawTask};
use crate::unwind::catch;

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
    mut first_task: Option<FirstTask<'_, '_>>,
) -> Result<(), NotStarted> {
    let record = pool.workers.begin_start(seen).ok_or(NotStarted::Raced)?;
    if seen.workers() == pool.config.idle().permanent_workers(seen.core()) {
        // Keep-alive applies from now on, also to workers that sleep without a time limit.
        pool.workers.wake_all();
    }

    let mut is_launched = false;
    let answer = call_factory(pool, record.number(), &mut |builder, wrapper| {
        let (own_pool, own_record) = (pool.clone(), record.clone());
        let spawn = || builder.spawn(move || run::main(&own_pool, &own_record, wrapper));
        pool.workers.launch(&record, spawn, || first_task.take().map(FirstTask::take))?;
        is_launched = true;
        Ok(())
    });
    // What counts is whether the factory spawned the thread, not what it then returned.
    if is_launched {
        pool.reporter.guard(|| drop(answer));
        return Ok(());
    }

    pool.workers.abort_start(|| pool.remove_worker(&record));
    let unexplained = || io::Error::other("the thread factory did not start the thread");
    let error = answer.err().unwrap_or_else(unexplained);
    // A subscriber that submits a task must not set off another start.
    pool.id.call_back(|| pool.reporter.emit(Event::NoThread(&error)));
    Err(NotStarted::Failed(error))
}

fn call_factory<'a>(pool: &Pool, number: u64, spawn: &'a mut Spawn<'a>) -> io::Result<()> {
    let (settings, reporter) = (&pool.settings, &pool.reporter);
    let mut thread =
        NewThread::new(number, spawn).name(format!("{}-{number}", reporter.pool_name()));
    if let Some(bytes) = settings.stack_size {
        thread = thread.stack_size(bytes);
    }
    let factory = || match &settings.hooks.thread_factory {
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

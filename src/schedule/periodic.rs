//! Jobs that run again and again. A job has one timer or one run at a time, so runs never overlap.

use std::fmt;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::heap::TimerId;
use super::timers::{Series, Timer, TimerState, Timers};
use crate::observe::SubmitContext;
use crate::sync::{Counter, Mutex, MutexGuard, lock};
use crate::task::{Job, Observed, RawTask, announce_stop, with_stop_signal};
use crate::unwind::catch;
use crate::wait::Moment;

#[derive(Clone, Copy)]
pub(super) enum Cadence {
    /// From one due time to the next. Never zero.
    Rate(Duration),
    /// From the end of a run to the next due time.
    Delay(Duration),
}

struct Progress {
    /// `None` during a run, and after the end.
    job: Option<Box<dyn FnMut() + Send>>,
    ended: bool,
    due: Moment,
    id: Option<TimerId>,
    runs: u64,
    missed: u64,
}

pub(super) struct Periodic {
    timers: Arc<Timers>,
    context: Option<SubmitContext>,
    cadence: Cadence,
    /// A copy of `Progress::ended`, which `should_stop` can read without a lock.
    has_ended: Counter,
    /// Locked before the scheduler's state, if both are.
    progress: Mutex<Progress>,
}

impl Periodic {
    /// Sets the first timer, if `admit` lets the job in.
    pub(super) fn begin<F: FnMut() + Send + 'static, E>(
        timers: &Arc<Timers>,
        due: Moment,
        cadence: Cadence,
        job: F,
        admit: impl FnOnce(&Arc<Timers>) -> Result<MutexGuard<'_, TimerState>, E>,
    ) -> Result<PeriodicHandle, (F, E)> {
        let progress = Progress { job: None, ended: false, due, id: None, runs: 0, missed: 0 };
        let periodic = Arc::new(Self {
            timers: timers.clone(),
            cadence,
            has_ended: Counter::new(0),
            context: timers.reporter().submit_context(),
            progress: Mutex::new(progress),
        });
        let mut progress = lock(&periodic.progress);
        let state = match admit(timers) {
            Ok(state) => state,
            Err(refusal) => return Err((job, refusal)),
        };
        progress.job = Some(Box::new(job));
        progress.id = Some(timers.set(state, due, Timer::Periodic(periodic.clone())));
        drop(progress);
        Ok(PeriodicHandle(periodic))
    }

    /// Takes the job for a run, which stands for the latest tick that has come.
    fn begin_run(&self) -> Option<Box<dyn FnMut() + Send>> {
        let mut progress = lock(&self.progress);
        let mut state = self.timers.state();
        if state.shut_down {
            return None;
        }
        if let Cadence::Rate(period) = self.cadence
            && !state.catch_up
        {
            let late = Moment::now().since(progress.due).as_nanos();
            let skipped = late / period.as_nanos();
            progress.due =
                progress.due.plus(Duration::from_nanos((skipped * period.as_nanos()) as u64));
            progress.missed += skipped as u64;
            state.missed += skipped as u64;
        }
        progress.job.take()
    }

    /// Sets the next timer. `job` is `None` if there was no run.
    fn end_run(self: &Arc<Self>, job: Option<Box<dyn FnMut() + Send>>) {
        let mut progress = lock(&self.progress);
        progress.runs += u64::from(job.is_some());
        let mut state = self.timers.state();
        if progress.ended || state.shut_down {
            drop((state, progress));
            self.end();
            return self.timers.reporter().guard(|| drop(job));
        }
        progress.missed += u64::from(job.is_none());
        state.missed += u64::from(job.is_none());
        progress.job = job.or(progress.job.take());
        progress.due = match self.cadence {
            Cadence::Rate(period) => progress.due.plus(period),
            Cadence::Delay(delay) => Moment::after(delay),
        };
        progress.id = Some(self.timers.set(state, progress.due, Timer::Periodic(self.clone())));
    }
}

impl Series for Periodic {
    fn next_run(self: Arc<Self>) -> RawTask {
        let context =
            self.context.clone().map(|context| context.waiting_since(lock(&self.progress).due));
        let job = Run { periodic: self, job: None };
        match context {
            Some(context) => RawTask::new(Observed { job, context }),
            None => RawTask::new(job),
        }
    }

    fn following_tick(&self) -> Moment {
        match self.cadence {
            Cadence::Rate(period) => lock(&self.progress).due.plus(period),
            Cadence::Delay(_) => Moment::NEVER,
        }
    }

    fn end(&self) -> bool {
        let mut progress = lock(&self.progress);
        let was_live = !std::mem::replace(&mut progress.ended, true);
        let (job, id) = (progress.job.take(), progress.id.take());
        drop(progress);
        self.has_ended.store(1, Relaxed);
        announce_stop();
        if let Some(id) = id {
            self.timers.unset(id);
            self.timers.state().pending -= 1;
        }
        self.timers.reporter().guard(|| drop(job));
        was_live
    }
}

/// One run, as a task of the pool.
struct Run {
    periodic: Arc<Periodic>,
    job: Option<Box<dyn FnMut() + Send>>,
}

impl Job for Run {
    type Output = ();

    fn run(mut self) {
        self.job = self.periodic.begin_run();
        let Self { periodic, job } = &mut self;
        let should_stop = || periodic.has_ended.load(Relaxed) != 0 || periodic.timers.is_stopped();
        let ended =
            with_stop_signal(&should_stop, || catch(|| job.as_mut().map_or((), |job| job())));
        drop(self);
        // The pool counts and reports it, as it would any task's.
        ended.unwrap_or_else(|payload| resume_unwind(payload));
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.periodic.end_run(self.job.take());
    }
}

/// A job that a [`Scheduler`](crate::Scheduler) runs again and again. Dropping this lets it go on.
#[derive(Clone)]
#[doc(alias = "ScheduledFuture")]
pub struct PeriodicHandle(Arc<Periodic>);

impl PeriodicHandle {
    /// Prevents all further runs, and drops the job: at once, or at the end of a run in progress,
    /// for which [`should_stop`](crate::should_stop) turns true.
    /// Returns false if the job had already ended.
    pub fn cancel(&self) -> bool {
        self.0.end()
    }

    /// Whether the job has ended, by a cancel or by the scheduler's shutdown.
    #[doc(alias = "isCancelled")]
    pub fn is_finished(&self) -> bool {
        lock(&self.0.progress).ended
    }

    /// How many runs have ended, with a panic or without.
    pub fn runs(&self) -> u64 {
        lock(&self.0.progress).runs
    }

    /// How many ticks had no run: they were skipped, or the pool discarded their task.
    pub fn missed(&self) -> u64 {
        lock(&self.0.progress).missed
    }

    /// The time until the next run is due: zero from then until that run has ended.
    #[doc(alias = "getDelay")]
    pub fn delay(&self) -> Duration {
        lock(&self.0.progress).due.since(Moment::now())
    }
}

impl fmt::Debug for PeriodicHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeriodicHandle")
            .field("runs", &self.runs())
            .field("missed", &self.missed())
            .field("is_finished", &self.is_finished())
            .finish()
    }
}

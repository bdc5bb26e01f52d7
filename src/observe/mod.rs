//! Metrics and traces, for the pools that ask for them.
//!
//! Such a pool has an [`Observer`], and wraps each job with a [`SubmitContext`], which enters the
//! submitter's `trace` and writes the histograms in `timings`. Counters and gauges cost a task
//! nothing: `sampler` copies them from the pool's statistics, on a thread of its own.
//!
//! Other pools run none of this, whatever the features. This module knows nothing of tasks.

#![cfg_attr(
    not(all(feature = "metrics", feature = "tracing")),
    allow(unused_variables, dead_code, reason = "each feature uses a part")
)]

mod count;
#[cfg(feature = "metrics")]
mod recorder;
#[cfg(feature = "metrics")]
mod sampler;
#[cfg(feature = "metrics")]
mod timings;
#[cfg(feature = "tracing")]
mod trace;

use std::fmt::Display;
use std::panic::resume_unwind;
use std::sync::Arc;

pub(crate) use count::EventCount;
#[cfg(feature = "metrics")]
pub use sampler::publish_metrics;
#[cfg(feature = "metrics")]
pub(crate) use sampler::{Life, Reading, Sample};
use smol_str::SmolStr;
#[cfg(feature = "tracing")]
use trace::Trace;

use crate::unwind::{Payload, catch};
use crate::wait::Moment;

/// Gives a context one size in every build, so that no feature decides which jobs are inline.
#[cfg(not(feature = "tracing"))]
type Trace = std::convert::Infallible;

/// What a pool has turned on.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct ObserverOptions {
    pub(crate) metrics: bool,
    pub(crate) tracing: bool,
}

pub(crate) struct Observer {
    pool: SmolStr,
    options: ObserverOptions,
    #[cfg(feature = "metrics")]
    timings: Option<timings::Timings>,
}

/// What a pool logs, beyond its counts.
pub(crate) enum Event<'a> {
    Refused(&'a dyn Display),
    Dropped(&'a dyn Display),
    Panicked(Option<&'a str>),
    NoThread(&'a dyn Display),
}

impl Observer {
    /// Without a feature, no job type is compiled a second time for its wrapper.
    pub(crate) const CAN_EXIST: bool = cfg!(any(feature = "metrics", feature = "tracing"));

    pub(crate) fn new(pool: &SmolStr, options: ObserverOptions) -> Option<Arc<Self>> {
        (options != ObserverOptions::default()).then(|| {
            Arc::new(Self {
                pool: pool.clone(),
                options,
                #[cfg(feature = "metrics")]
                timings: options.metrics.then(|| timings::Timings::register(pool)),
            })
        })
    }

    /// For a task that this thread submits now. It calls the subscriber, which may call the pool.
    pub(crate) fn submit_context(self: &Arc<Self>) -> SubmitContext {
        #[cfg(feature = "tracing")]
        let trace = self.options.tracing.then(Trace::capture).flatten();
        #[cfg(not(feature = "tracing"))]
        let trace = None;
        SubmitContext { trace, ..self.context_without_span() }
    }

    /// For a task that is timed, but does not run in its submitter's span.
    pub(crate) fn context_without_span(self: &Arc<Self>) -> SubmitContext {
        let waiting_since = if self.options.metrics { Moment::now() } else { Moment::NEVER };
        SubmitContext { observer: self.clone(), waiting_since, trace: None }
    }

    /// Publishes `sample` every second under the pool's name, if the pool has metrics.
    #[cfg(feature = "metrics")]
    pub(crate) fn watch(
        &self,
        sample: impl Fn() -> Sample + Send + 'static,
    ) -> std::io::Result<()> {
        if self.options.metrics { sampler::watch(&self.pool, sample) } else { Ok(()) }
    }

    #[cold]
    pub(crate) fn emit(&self, event: Event<'_>) {
        #[cfg(feature = "tracing")]
        if self.options.tracing {
            use tracing::{error, warn};

            // A subscriber is user code. Text goes in as `str`, so that it is escaped.
            let pool = self.pool.as_str();
            crate::unwind::swallow(|| match event {
                Event::Refused(why) => {
                    warn!(target: "ctlpool", pool, reason = why.to_string(), "task rejected")
                }
                Event::Dropped(why) => {
                    warn!(target: "ctlpool", pool, reason = why.to_string(), "task dropped")
                }
                Event::Panicked(panic) => error!(target: "ctlpool", pool, panic, "panic caught"),
                Event::NoThread(why) => {
                    error!(target: "ctlpool", pool, error = why.to_string(), "thread start failed")
                }
            });
        }
    }
}

/// The subscriber and span under which a task was submitted, and the time.
#[derive(Clone)]
pub(crate) struct SubmitContext {
    observer: Arc<Observer>,
    waiting_since: Moment,
    trace: Option<Arc<Trace>>,
}

/// Wraps the payload of a panic that has been logged already, inside its task's span.
pub(crate) struct LoggedPanic(pub(crate) Payload);

impl SubmitContext {
    /// For a task whose wait begins at another time. `Moment::NEVER` records no wait.
    pub(crate) fn waiting_since(self, waiting_since: Moment) -> Self {
        Self { waiting_since, ..self }
    }

    /// Runs a task in this context's span, and records its times.
    pub(crate) fn around<R>(&self, task: impl FnOnce() -> R) -> R {
        #[cfg(feature = "tracing")]
        if let Some(trace) = &self.trace {
            let log = |payload: Payload| {
                self.observer.emit(Event::Panicked(crate::unwind::message_of(&payload)));
                Box::new(LoggedPanic(payload))
            };
            let ended = trace.around(|| self.timed(task).map_err(log));
            return ended.unwrap_or_else(|logged| resume_unwind(logged));
        }
        self.timed(task).unwrap_or_else(|payload| resume_unwind(payload))
    }

    fn timed<R>(&self, task: impl FnOnce() -> R) -> Result<R, Payload> {
        #[cfg(feature = "metrics")]
        if let Some(timings) = &self.observer.timings {
            let start = timings.start(self.waiting_since);
            let ended = catch(task);
            timings.end(start);
            return ended;
        }
        catch(task)
    }
}

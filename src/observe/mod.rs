//! Metrics and traces, for the pools that ask for them.
//!
//! Such a pool wraps each job with a [`SubmitContext`]. Others run none of this, whatever the features.

#![cfg_attr(
    not(all(feature = "metrics", feature = "tracing")),
    allow(unused_variables, dead_code, reason = "each feature uses a part")
)]

#[cfg(feature = "metrics")]
mod sampler;
#[cfg(feature = "metrics")]
mod timings;

use std::fmt::Display;
use std::panic::resume_unwind;
use std::sync::Arc;

#[cfg(feature = "metrics")]
pub use sampler::publish_metrics;
#[cfg(feature = "metrics")]
pub(crate) use sampler::{Life, Reading, Sample, watch};
use smol_str::SmolStr;
#[cfg(feature = "tracing")]
use tracing::Span;

use crate::unwind::{Payload, catch, message_of};
use crate::wait::Moment;

/// Gives a stamp one size in every build, so that no feature decides which jobs are inline.
#[cfg(not(feature = "tracing"))]
type Span = std::convert::Infallible;

/// What a pool has turned on.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct ObserverOptions {
    pub(crate) metrics: bool,
    pub(crate) tracing: bool,
}

pub(crate) struct Observer {
    pool: SmolStr,
    pub(crate) wishes: ObserverOptions,
    #[cfg(feature = "metrics")]
    timings: Option<timings::Timings>,
}

/// What a pool has to tell, beyond its counts.
pub(crate) enum Event<'a> {
    Refused(&'a dyn Display),
    Dropped(&'a dyn Display),
    Panicked(Option<&'a str>),
    NoThread(&'a dyn Display),
}

impl Observer {
    /// Without a feature, no job type is compiled a second time for its wrapper.
    pub(crate) const CAN_EXIST: bool = cfg!(any(feature = "metrics", feature = "tracing"));

    pub(crate) fn new(pool: &SmolStr, wishes: ObserverOptions) -> Option<Arc<Self>> {
        (wishes != ObserverOptions::default()).then(|| {
            Arc::new(Self {
                pool: pool.clone(),
                wishes,
                #[cfg(feature = "metrics")]
                timings: wishes.metrics.then(|| timings::Timings::register(pool)),
            })
        })
    }

    /// For a task that this thread submits now.
    pub(crate) fn stamp(self: &Arc<Self>, keeps_span: bool) -> SubmitContext {
        let waiting_since = if self.wishes.metrics { Moment::now() } else { Moment::NEVER };
        #[cfg(feature = "tracing")]
        let span = (self.wishes.tracing && keeps_span).then(Span::current);
        #[cfg(feature = "tracing")]
        let span = span.filter(|span| !span.is_none()).map(Box::new);
        #[cfg(not(feature = "tracing"))]
        let span = None;
        SubmitContext { observer: self.clone(), waiting_since, span }
    }

    #[cold]
    pub(crate) fn emit(&self, event: Event<'_>) {
        #[cfg(feature = "tracing")]
        if self.wishes.tracing {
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

/// Where and when a task came from.
#[derive(Clone)]
pub(crate) struct SubmitContext {
    observer: Arc<Observer>,
    waiting_since: Moment,
    span: Option<Box<Span>>,
}

/// Wraps the payload of a panic that has been an event already, while its task's span was open.
pub(crate) struct LoggedPanic(pub(crate) Payload);

impl SubmitContext {
    /// For a task whose wait begins at another time, or never.
    pub(crate) fn waiting_since(self, waiting_since: Moment) -> Self {
        Self { waiting_since, ..self }
    }

    pub(crate) fn around<R>(&self, task: impl FnOnce() -> R) -> R {
        #[cfg(feature = "tracing")]
        let _entered = self.span.as_deref().map(Span::enter);
        #[cfg(feature = "metrics")]
        let _timed =
            self.observer.timings.as_ref().map(|timings| timings.start(self.waiting_since));
        catch(task).unwrap_or_else(|payload| {
            if self.span.is_none() {
                resume_unwind(payload);
            }
            self.observer.emit(Event::Panicked(message_of(&payload)));
            resume_unwind(Box::new(LoggedPanic(payload)))
        })
    }
}

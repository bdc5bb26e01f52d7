//! Where a pool's outcomes, panics and events go.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use smol_str::SmolStr;

use super::{Panic, TaskError};
use crate::observe::{Event, EventCount, LoggedPanic, Observer, SubmitContext};
use crate::unwind::{Payload, QuietDrop, catch_callback, message_of, swallow};

pub(crate) type PanicHook = QuietDrop<Arc<dyn Fn(Panic) + Send + Sync>>;

/// A way in which a task can end, other than the usual one: a worker takes it and completes it.
/// That one is counted with the permits, by each worker on its own.
#[derive(Clone, Copy)]
pub(crate) enum Counted {
    /// A worker that joined the task ran it to its end.
    CompletedInline,
    Panicked,
    Rejected,
    Discarded,
    Cancelled,
    Expired,
    CallerRan,
}

impl From<&TaskError> for Counted {
    fn from(error: &TaskError) -> Self {
        match error {
            TaskError::Panicked(_) => Self::Panicked,
            TaskError::Cancelled => Self::Cancelled,
            TaskError::Discarded => Self::Discarded,
            TaskError::Expired => Self::Expired,
        }
    }
}

/// Each pool has one. Except in `watch`, it catches the panics of the user code that it calls.
pub(crate) struct Reporter {
    /// Each refusal has a copy, which for a short name costs no reference count.
    pool_name: SmolStr,
    on_panic: Option<PanicHook>,
    observer: Option<Arc<Observer>>,
    counts: CachePadded<[EventCount; Counted::CallerRan as usize + 1]>,
}

impl Reporter {
    pub(crate) fn new(
        pool_name: SmolStr,
        on_panic: Option<PanicHook>,
        observer: Option<Arc<Observer>>,
    ) -> Self {
        Self { pool_name, on_panic, observer, counts: CachePadded::default() }
    }

    pub(crate) fn pool_name(&self) -> &SmolStr {
        &self.pool_name
    }

    /// `None` unless the pool has metrics or tracing.
    #[inline]
    pub(crate) fn observer(&self) -> Option<&Arc<Observer>> {
        if Observer::CAN_EXIST { self.observer.as_ref() } else { None }
    }

    #[inline]
    pub(crate) fn emit(&self, event: Event<'_>) {
        self.observer().inspect(|observer| observer.emit(event));
    }

    #[inline]
    pub(crate) fn count(&self, outcome: Counted) {
        self.counts[outcome as usize].add_one();
        match outcome {
            Counted::Discarded => self.emit(Event::Dropped(&TaskError::Discarded)),
            Counted::Expired => self.emit(Event::Dropped(&TaskError::Expired)),
            _ => {}
        }
    }

    #[inline]
    pub(crate) fn total(&self, outcome: Counted) -> u64 {
        self.counts[outcome as usize].get()
    }

    /// The context for a task that this thread submits now, if the pool has metrics or tracing.
    #[inline]
    pub(crate) fn submit_context(&self) -> Option<SubmitContext> {
        Some(self.observer()?.submit_context())
    }

    /// Publishes `sample` every second under the pool's name, if the pool has metrics.
    #[cfg(feature = "metrics")]
    pub(crate) fn watch(
        &self,
        sample: impl Fn() -> crate::observe::Sample + Send + 'static,
    ) -> std::io::Result<()> {
        self.observer().map_or(Ok(()), |observer| observer.watch(sample))
    }

    /// Logs a panic that has just been caught, and wraps it for a handle or a hook.
    #[cold]
    pub(crate) fn caught(&self, payload: Payload) -> Panic {
        let payload = match payload.downcast::<LoggedPanic>() {
            Ok(logged) => logged.0,
            Err(payload) => {
                self.emit(Event::Panicked(message_of(&payload)));
                payload
            }
        };
        Panic::new(&self.pool_name, payload)
    }

    /// Passes a panic that no handle will read to `on_panic`.
    #[cold]
    pub(crate) fn report(&self, panic: Panic) {
        swallow(|| match &self.on_panic {
            Some(on_panic) => on_panic(panic),
            None => eprintln!("{panic}"),
        });
    }

    /// Runs a hook or a destructor, and reports its panic.
    #[inline]
    pub(crate) fn guard(&self, user_code: impl FnOnce()) {
        if let Err(payload) = catch_callback(user_code) {
            self.report(self.caught(payload));
        }
    }
}

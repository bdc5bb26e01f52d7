//! The subscriber and the span that were current where a task was submitted.
//!
//! A subscriber is user code. Its panics are swallowed, so that they never cost a task its run.

use std::sync::{Arc, LazyLock};

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Span, dispatcher};

use crate::unwind::{QuietDrop, swallow};

pub(super) struct Trace {
    subscriber: QuietDrop<Dispatch>,
    span: Option<Span>,
}

impl Trace {
    /// `None` only if the subscriber has panicked.
    pub(super) fn capture() -> Option<Arc<Self>> {
        static NO_SUBSCRIBER: LazyLock<Arc<Trace>> = LazyLock::new(|| {
            Arc::new(Trace { subscriber: QuietDrop::new(Dispatch::none()), span: None })
        });

        let mut trace = None;
        swallow(|| {
            let subscriber = QuietDrop::new(dispatcher::get_default(Dispatch::clone));
            trace = Some(match subscriber.is::<NoSubscriber>() {
                true => NO_SUBSCRIBER.clone(),
                false => Arc::new(Self { subscriber, span: Some(Span::current()) }),
            });
        });
        trace
    }

    /// Runs `task`, which must not unwind, under the subscriber and in the span.
    pub(super) fn around<R>(&self, task: impl FnOnce() -> R) -> R {
        let (mut default, mut entered) = (None, None);
        swallow(|| {
            default = Some(dispatcher::set_default(&self.subscriber));
            entered = self.span.as_ref().map(Span::enter);
        });
        let result = task();
        swallow(|| drop(entered));
        swallow(|| drop(default));
        result
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        // A span that closes lets go of its parent through the current subscriber.
        let span = self.span.take().filter(|span| !span.is_none());
        if span.is_some() {
            swallow(|| dispatcher::with_default(&self.subscriber, || drop(span)));
        }
    }
}

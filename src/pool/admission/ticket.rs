//! Numbers that put waiters in order, and tell how long each has waited.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::sync::{Counter, epoch, scaled};

/// For how long anyone may overtake a waiter. To hand over every permit in order would cost a
/// sleep and a wake-up for each task. A model's clock stands still, so there all waiters starve.
const PATIENCE: Duration = Duration::from_micros(scaled(1000, 0) as u64);

/// A waiter's time of arrival in nanoseconds, raised if need be to make it unique.
pub(crate) type Ticket = u64;

fn now() -> u64 {
    epoch().elapsed().as_nanos() as u64
}

/// Returns a test of whether a ticket's holder has, by now, waited too long to be overtaken.
pub(super) fn starving() -> impl Fn(Ticket) -> bool {
    let now = now();
    move |ticket| Duration::from_nanos(now.saturating_sub(ticket)) >= PATIENCE
}

/// How soon the holder of `ticket` begins to starve. Zero once it does.
pub(super) fn patience_left(ticket: Ticket) -> Duration {
    PATIENCE.saturating_sub(Duration::from_nanos(now().saturating_sub(ticket)))
}

pub(super) struct Tickets {
    last: Counter,
}

impl Tickets {
    pub(super) fn new() -> Self {
        Self { last: Counter::new(0) }
    }

    pub(super) fn take(&self) -> Ticket {
        let now = now();
        let after = |last: Ticket| now.max(last + 1);
        let (Ok(last) | Err(last)) = self.last.fetch_update(Relaxed, Relaxed, |it| Some(after(it)));
        after(last)
    }

    pub(super) fn last(&self) -> Ticket {
        self.last.load(Relaxed)
    }
}

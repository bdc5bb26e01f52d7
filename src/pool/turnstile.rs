//! A line of futures, of which only the first gets on.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use crate::sync::{Mutex, lock};
use crate::unwind::swallow;

#[derive(Default)]
struct Line {
    waiting: BTreeMap<u64, Option<Waker>>,
    next_ticket: u64,
}

/// Futures can be far more numerous than threads. In line here they cost the workers nothing.
pub(super) struct Turnstile(Mutex<Line>);

/// A place in the line, which ends when this is dropped.
pub(super) struct Turn<'line> {
    line: &'line Mutex<Line>,
    ticket: u64,
}

impl Turnstile {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Line::default()))
    }

    pub(super) async fn turn(&self) -> Turn<'_> {
        let turn = {
            let mut line = lock(&self.0);
            line.next_ticket += 1;
            let ticket = line.next_ticket;
            line.waiting.insert(ticket, None);
            Turn { line: &self.0, ticket }
        };
        poll_fn(|cx| {
            // Wakers are user code, so they are cloned and dropped outside the lock.
            let mut waker = Some(cx.waker().clone());
            let mut line = lock(&self.0);
            if line.waiting.keys().next() == Some(&turn.ticket) {
                return Poll::Ready(());
            }
            line.waiting.entry(turn.ticket).and_modify(|kept| std::mem::swap(kept, &mut waker));
            Poll::Pending
        })
        .await;
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut line = lock(self.line);
        let own = line.waiting.remove(&self.ticket);
        let first = line.waiting.first_entry().filter(|first| *first.key() > self.ticket);
        let next = first.and_then(|mut first| first.get_mut().take());
        drop(line);
        swallow(|| next.map_or((), Waker::wake));
        drop(own);
    }
}

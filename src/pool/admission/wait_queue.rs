//! A queue of waiting futures, of which only the first competes for permits.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use crate::sync::{Mutex, lock};
use crate::unwind::swallow;

#[derive(Default)]
struct Entries {
    waiting: BTreeMap<u64, Option<Waker>>,
    last_number: u64,
}

/// Futures can be far more numerous than threads. While they wait here, they cost workers nothing.
pub(super) struct WaitQueue(Mutex<Entries>);

/// One future's entry in the queue. To drop it wakes the next future, if this one was first.
pub(super) struct QueueEntry<'queue> {
    entries: &'queue Mutex<Entries>,
    number: u64,
}

impl WaitQueue {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Entries::default()))
    }

    /// Joins the queue, and resolves when all who joined earlier have left.
    pub(super) async fn reach_front(&self) -> QueueEntry<'_> {
        let entry = {
            let mut entries = lock(&self.0);
            entries.last_number += 1;
            let number = entries.last_number;
            entries.waiting.insert(number, None);
            QueueEntry { entries: &self.0, number }
        };
        poll_fn(|cx| {
            // Wakers are user code, so they are cloned and dropped outside the lock.
            let mut waker = Some(cx.waker().clone());
            let mut entries = lock(&self.0);
            if entries.waiting.keys().next() == Some(&entry.number) {
                return Poll::Ready(());
            }
            entries.waiting.entry(entry.number).and_modify(|kept| std::mem::swap(kept, &mut waker));
            drop(entries);
            swallow(|| drop(waker));
            Poll::Pending
        })
        .await;
        entry
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        let mut entries = lock(self.entries);
        let own = entries.waiting.remove(&self.number);
        let first = entries.waiting.first_entry().filter(|first| *first.key() > self.number);
        let next = first.and_then(|mut first| first.get_mut().take());
        drop(entries);
        swallow(|| next.map_or((), Waker::wake));
        swallow(|| drop(own));
    }
}

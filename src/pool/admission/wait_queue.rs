//! A queue of waiting futures, of which only the first competes for permits.
//!
//! A future may be kept and never polled again, and only time can show that. So while the queue is
//! in use, an alarm calls `pass_over_unpolled`. That takes out the futures which have been woken
//! and have not come. One that is polled after all goes back to its place.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::ticket::Ticket;
use crate::sync::{AtomicU64, Counter, Mutex, MutexGuard, lock};
use crate::unwind::swallow;
use crate::wait::{Moment, WaitList};

/// How long a future that has been woken keeps its place, and the period of the alarm.
pub(super) const GRACE: Duration = Duration::from_millis(5);
/// A future's grace doubles each time that it comes late, up to this, so that one on a slow
/// executor gets its turn too.
const LONGEST_GRACE: Duration = Duration::from_secs(1);
/// How many futures are woken for each that is passed over, to find out if they are still polled.
const PROBES: usize = 16;

const NOBODY: Ticket = Ticket::MAX;

struct Entry {
    /// `None` if the future has been woken, or has seen that it is first.
    waker: Option<Waker>,
    grace: Duration,
    /// When it is passed over, unless it is polled first.
    due: Option<Moment>,
}

#[derive(Default)]
struct Entries {
    waiting: BTreeMap<Ticket, Entry>,
    passed_over: BTreeSet<Ticket>,
    /// The entries that may have a `due`.
    probed: Vec<Ticket>,
    has_alarm: bool,
}

/// Futures can be far more numerous than threads. While they wait here, they cost workers nothing.
pub(super) struct WaitQueue {
    entries: Mutex<Entries>,
    /// The first ticket in `entries`, for those who must not take the lock.
    first: AtomicU64,
    /// Where the first future sleeps.
    front: WaitList,
    /// Nonzero once a starving future has been polled and has found no room. Until then the queue
    /// keeps no permit from newcomers, so a future that is polled only once never causes `Full`.
    has_starved: Counter,
}

/// One future's place in the queue. To drop it wakes the next future, if this one was first.
pub(super) struct Place<'queue> {
    queue: &'queue WaitQueue,
    ticket: Ticket,
    grace: Duration,
}

impl WaitQueue {
    pub(super) fn new() -> Self {
        Self {
            entries: Mutex::new(Entries::default()),
            first: AtomicU64::new(NOBODY),
            front: WaitList::new(),
            has_starved: Counter::new(0),
        }
    }

    pub(super) fn place(&self, ticket: Ticket) -> Place<'_> {
        Place { queue: self, ticket, grace: GRACE }
    }

    pub(super) fn first(&self) -> Option<Ticket> {
        Some(self.first.load(Relaxed)).filter(|&first| first != NOBODY)
    }

    pub(super) fn note_starving(&self) {
        self.has_starved.store(1, Relaxed);
    }

    pub(super) fn has_starved(&self) -> bool {
        self.has_starved.load(Relaxed) != 0
    }

    #[inline]
    pub(super) fn is_first_asleep(&self) -> bool {
        self.front.has_sleepers()
    }

    /// Must follow a `SeqCst` fence.
    #[cold]
    pub(super) fn wake_first(&self) {
        self.front.wake_all();
    }

    /// Must follow a `SeqCst` fence.
    pub(super) fn wake_all(&self) {
        let mut entries = lock(&self.entries);
        let wakers: Vec<_> = entries.waiting.values_mut().flat_map(|it| it.waker.take()).collect();
        drop(entries);
        self.wake_first();
        wake(wakers);
    }

    /// Returns whether the alarm must be set again.
    pub(super) fn pass_over_unpolled(&self, now: Moment) -> bool {
        let mut entries = lock(&self.entries);
        let Entries { waiting, passed_over, probed, has_alarm } = &mut *entries;
        // One that is asleep has not been woken, so nothing is expected of it.
        let asleep = self.first().filter(|_| self.is_first_asleep());
        if let Some(first) = asleep.and_then(|first| waiting.get_mut(&first)) {
            first.due = None;
        }

        let mut count = 0;
        for ticket in mem::take(probed) {
            match waiting.get(&ticket).and_then(|entry| entry.due) {
                Some(due) if due <= now => {
                    waiting.remove(&ticket);
                    passed_over.insert(ticket);
                    self.has_starved.store(0, Relaxed);
                    count += 1;
                }
                Some(_) => probed.push(ticket),
                None => {}
            }
        }

        let mut wakers = Vec::new();
        for (&ticket, entry) in waiting.iter_mut().take(1 + PROBES * count) {
            if entry.due.is_none() && Some(ticket) != asleep {
                entry.due = Some(now.plus(entry.grace));
                probed.push(ticket);
                wakers.extend(entry.waker.take());
            }
        }
        *has_alarm = !waiting.is_empty();
        let has_alarm = *has_alarm;
        self.unlock(entries);
        wake(wakers);
        has_alarm
    }

    /// Lets the next poll of any future try again to set the alarm.
    pub(super) fn note_no_alarm(&self) {
        lock(&self.entries).has_alarm = false;
    }

    /// If another future has become the first, tells it, and the one that was.
    fn unlock(&self, mut entries: MutexGuard<'_, Entries>) {
        let (first, entry) = entries.waiting.iter_mut().next().unzip();
        if first.copied() == self.first() {
            return;
        }
        self.first.store(first.copied().unwrap_or(NOBODY), Relaxed);
        if first.is_none() {
            self.has_starved.store(0, Relaxed);
        }
        let waker = entry.and_then(|entry| entry.waker.take());
        drop(entries);
        self.front.fence_and_wake_all();
        wake(waker);
    }
}

/// Wakers are user code, so they are cloned, woken and dropped outside the lock.
fn wake(wakers: impl IntoIterator<Item = Waker>) {
    wakers.into_iter().for_each(|waker| swallow(|| waker.wake()));
}

impl Place<'_> {
    /// Joins the queue if need be, and resolves when this future is first, or the queue
    /// `is_closed`. Whoever closes it must then call `wake_all`.
    pub(super) async fn reach_front(&mut self, is_closed: impl Fn() -> bool, set_alarm: impl Fn()) {
        let (queue, ticket) = (self.queue, self.ticket);
        poll_fn(|cx| {
            let mut waker = Some(cx.waker().clone());
            let mut entries = lock(&queue.entries);
            let is_late = entries.passed_over.remove(&ticket);
            if is_late {
                self.grace = LONGEST_GRACE.min(2 * self.grace);
            }
            let is_first = entries.waiting.keys().next().is_none_or(|&first| ticket <= first);
            let entry = Entry { waker: waker.take_if(|_| !is_first), grace: self.grace, due: None };
            let old = entries.waiting.insert(ticket, entry);
            // If the executor has only stalled, it has the overtaken futures still to poll.
            let was_probed = is_late || old.as_ref().is_some_and(|old| old.due.is_some());
            let yields =
                was_probed && entries.passed_over.first().is_some_and(|&other| other < ticket);
            let has_alarm = mem::replace(&mut entries.has_alarm, true);
            queue.unlock(entries);
            swallow(|| drop(old));
            if !has_alarm {
                set_alarm();
            }

            if is_closed() || is_first && !yields {
                swallow(|| drop(waker));
                return Poll::Ready(());
            }
            wake(waker);
            Poll::Pending
        })
        .await;
    }

    /// Sleeps until `wake_first`, or until this future is no longer first, unless it is `ready`.
    pub(super) async fn sleep(&self, ready: impl FnOnce() -> bool) {
        let is_displaced = || self.queue.first() != Some(self.ticket);
        self.queue.front.claim_slot().sleep_async(|| is_displaced() || ready()).await;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut entries = lock(&self.queue.entries);
        entries.passed_over.remove(&self.ticket);
        let own = entries.waiting.remove(&self.ticket);
        self.queue.unlock(entries);
        swallow(|| drop(own));
    }
}

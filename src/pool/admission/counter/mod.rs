//! Counts the permits that are held, without a word that both producers and workers write.
//!
//! Producers count the permits ever acquired, in `word`, and workers count those returned, in
//! `returns`. An old sum of the returns errs on the safe side, so producers cache it, and add it up
//! afresh only when the old one would say "full". There are three ways to acquire:
//!
//! | way | when | checks the limit |
//! |---|---|---|
//! | CAS, which also takes the [`ProducerToken`] | normally | before |
//! | fetch-and-add, which cannot fail | while CASes keep failing, on many CPUs | after |
//! | CAS on a word of the thread's own, in `shards` | in a sharded pool | before and after |
//!
//! A producer that finds afterwards that it has passed the limit gives its permit back. That permit
//! may have got another producer refused, so the first then tries again, and no free permit is left
//! unused. Each check afterwards reads the returns first, so that it never counts the return of a
//! permit without its acquisition.

mod returns;
mod shards;
mod word;

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use self::returns::Returns;
use self::shards::Shards;
pub(crate) use self::word::ProducerToken;
use self::word::{AcquiredWord, ORIGIN, lead};
use crate::queue::Order;
use crate::sync::{Counter, scaled};
use crate::wait::Backoff;

/// From this many CPUs on, more threads can race for one word than a pause between CASes can part.
pub(crate) const MANY_CPUS: usize = 4;
/// After this many CASes lost in a row, producers turn to fetch-and-add.
const LOSSES: usize = scaled(2, 1);
/// They try CAS again after this many permits at most.
const CONTENDED_SPELL: u64 = 4096;
/// They do not turn to it with fewer permits free, since each that overshoots has to write twice.
const WORTH_ADDING: usize = scaled(64, 1);

/// How many permits were acquired, and the token if that was free.
type Acquired<'pool> = (usize, Option<ProducerToken<'pool>>);

pub(super) struct PermitCounter {
    /// Unused in a sharded pool.
    word: CachePadded<AcquiredWord>,
    returns: Returns,
    shards: Option<Box<Shards>>,
    /// 1 while producers use fetch-and-add.
    is_contended: Counter,
    has_many_cpus: bool,
    /// Whether a new task waits behind all that hold permits.
    is_fifo: bool,
}

impl PermitCounter {
    pub(super) fn new(cpus: usize, workers: usize, order: Order) -> Self {
        Self {
            word: AcquiredWord::new(ORIGIN, 0).into(),
            returns: Returns::new(cpus, workers),
            shards: (order == Order::Sharded).then(|| Box::new(Shards::new(order.lanes(cpus)))),
            is_contended: Counter::new(0),
            has_many_cpus: cpus >= MANY_CPUS,
            is_fifo: order == Order::Fifo,
        }
    }

    /// Acquires up to `wanted` permits, but no more than leave `limit` held in all. Success ends
    /// with a `SeqCst` fence.
    ///
    /// It calls `on_undo`, after a fence, whenever it has given a permit back, since others may
    /// have gone to wait because of that. It holds no token then.
    #[inline(always)]
    pub(super) fn acquire_up_to(
        &self,
        wanted: usize,
        limit: usize,
        on_undo: impl Fn(),
    ) -> Acquired<'_> {
        if let Some(shards) = &self.shards {
            return self.acquire_in_shard(shards, wanted, limit, on_undo);
        }
        let (mut backoff, mut losses) = (Backoff::starting_at(16), 0);
        loop {
            if wanted == 1 && self.is_contended.load(Relaxed) != 0 {
                if self.acquire_by_adding(limit) {
                    return (1, None);
                }
                on_undo();
            }
            let seen = self.word.load();
            let in_use = self.held_or_bound(seen.count(), (limit + 1).saturating_sub(wanted));
            let free = limit.saturating_sub(in_use);
            if free.min(wanted) == 0 {
                return (0, None);
            }
            if let Ok(token) = self.word.try_add(seen, free.min(wanted)) {
                return (free.min(wanted), token);
            }
            losses += 1;
            backoff = self.back_off(backoff, losses >= LOSSES && free >= WORTH_ADDING);
        }
    }

    /// Pauses after a lost CAS. Behind a backlog the task would wait anyway, so the pause can be
    /// longer, which lets the winner go on at full speed.
    #[cold]
    fn back_off(&self, backoff: Backoff, may_add: bool) -> Backoff {
        if self.has_many_cpus {
            if may_add && self.is_contended.load(Relaxed) == 0 {
                self.is_contended.store(1, Relaxed);
            }
            return backoff.pause();
        }
        backoff.at_least(|| if self.is_fifo { self.held_and_completed().0 / 2 } else { 0 }).pause()
    }

    #[inline(never)]
    fn acquire_by_adding(&self, limit: usize) -> bool {
        // Read first, so that it has no return of a permit that was acquired after ours.
        let cached = self.returns.cached();
        let before = self.word.add_one();
        let is_acquired = lead(before, cached) < limit || self.is_within(limit, cached);
        if !is_acquired || before.is_multiple_of(CONTENDED_SPELL) {
            self.is_contended.store(0, Relaxed);
        }
        if !is_acquired {
            self.release();
        }
        is_acquired
    }

    #[inline(always)]
    fn acquire_in_shard<'pool>(
        &'pool self,
        shards: &'pool Shards,
        wanted: usize,
        limit: usize,
        on_undo: impl Fn(),
    ) -> Acquired<'pool> {
        let mut backoff = Backoff::starting_at(16);
        loop {
            let (word, seen) = shards.own(wanted, limit);
            let cached = self.returns.cached();
            let has_room = || lead(shards.bound(), cached) <= limit;
            let count = if has_room() { wanted } else { self.free_in_shards(wanted, limit) };
            if count == 0 {
                return (0, None);
            }
            if let Ok(token) = word.try_add(seen, count) {
                // The CAS has fenced, so of two shards that race, one sees the other's permits.
                if has_room() || self.is_within(limit, self.returns.cached()) {
                    return (count, token);
                }
                drop(token);
                (0..count).for_each(|_| self.release());
                (0..count).for_each(|_| on_undo());
            }
            backoff = backoff.pause();
        }
    }

    #[inline(never)]
    fn free_in_shards(&self, wanted: usize, limit: usize) -> usize {
        // A recount lets the next submits trust the bound, so it comes as soon as that fails.
        let acquired = self.acquired();
        let in_use = lead(acquired, self.returns.recount(self.returns.cached()));
        limit.saturating_sub(in_use).min(wanted)
    }

    /// Whether at most `limit` permits are held. A true answer held at some moment of the call.
    #[inline(never)]
    fn is_within(&self, limit: usize, cached: u64) -> bool {
        let is_within = |returns| lead(self.acquired(), returns) <= limit;
        self.shards.is_some() && is_within(cached) || is_within(self.returns.recount(cached))
    }

    #[inline]
    fn acquired(&self) -> u64 {
        self.shards.as_ref().map_or_else(|| self.word.load().count(), |shards| shards.acquired())
    }

    /// If this is false, everyone who took a token before the call has given it back, and what they
    /// wrote is visible.
    pub(super) fn is_token_held(&self) -> bool {
        self.shards.as_ref().map_or_else(|| self.word.is_token_held(), |it| it.is_any_token_held())
    }

    /// Gives back the permit of a task that `worker` ran to its end. This is no fence.
    #[inline]
    pub(super) fn complete(&self, worker: usize) {
        self.returns.complete(worker);
    }

    /// Gives back any other permit. Ends with a `SeqCst` fence.
    pub(super) fn release(&self) {
        self.returns.release();
    }

    /// The number of permits held. If the cached sum already shows that this is below `count`, it
    /// returns that upper bound instead, and spares the recount.
    #[inline]
    fn held_or_bound(&self, acquired: u64, count: usize) -> usize {
        let cached = self.returns.cached();
        let at_most = lead(acquired, cached);
        if at_most < count { at_most } else { lead(acquired, self.returns.recount(cached)) }
    }

    /// Whether more than `count` permits are held. A true answer held at some moment of the
    /// call. A false one has counted every permit that was acquired before the call.
    #[inline]
    pub(super) fn holds_more_than(&self, count: usize) -> bool {
        let bound_exceeds = |shards: &Shards| lead(shards.bound(), self.returns.cached()) > count;
        self.shards.as_deref().is_none_or(bound_exceeds)
            && self.held_or_bound(self.acquired(), count + 1) > count
    }

    /// The permits held, and the tasks completed. Under change the first may be too low, but it is
    /// never higher than it was at some moment of the call.
    #[inline]
    pub(super) fn held_and_completed(&self) -> (usize, u64) {
        let (acquired, (returns, completed)) =
            (self.acquired(), self.returns.total_and_completed());
        (lead(acquired, returns), completed)
    }

    pub(super) fn mark(&self) -> u64 {
        self.acquired()
    }

    /// How many permits have been acquired since `mark` gave this value.
    pub(super) fn acquired_since(&self, mark: u64) -> u64 {
        lead(self.acquired(), mark) as u64
    }

    /// Whether no permit was held, at some moment of the call.
    pub(super) fn are_all_free(&self) -> bool {
        // In this order, a task that finishes meanwhile cannot hide one that it submitted.
        let (returns, _) = self.returns.total_and_completed();
        lead(self.acquired(), returns) == 0
    }
}

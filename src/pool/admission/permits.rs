//! Acquiring permits, and giving them back.

use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::counter::{PermitCounter, ProducerToken};
use super::headroom::Headroom;
use super::idle::{IdleTicket, IdleWaiters};
use super::ticket::Ticket;
use super::waiters::Waiters;
use crate::pool::RejectReason::{self, Full, ShutDown};
use crate::queue::Order;
use crate::sync::{Setting, fence, thread};
use crate::wait::{Deadline, Spinner};

/// How far beyond its limit a pool may be filled by submitters that must not wait for room.
const OVERCOMMIT: usize = 4_000_000;

/// What admission needs to know about the rest of the pool.
pub(crate) trait PoolView {
    fn is_shut_down(&self) -> bool;

    /// Whether any task that can expire has ever been queued.
    fn has_had_deadlines(&self) -> bool;

    /// Drops some expired tasks, which frees their permits. Returns true if there may be more.
    fn remove_expired(&self) -> bool;

    /// Sees to it that expired tasks are removed for as long as submitters wait.
    fn plan_sweep(&self);

    fn spinner(&self) -> Spinner;

    /// Makes `call` after `delay`, on a thread that may run user code. Returns false if it cannot.
    fn call_after(&self, delay: Duration, call: fn(&Self, &Admission)) -> bool;
}

pub(crate) struct Admission {
    counter: PermitCounter,
    /// The number of permits: `max + capacity`.
    limit: Setting,
    capacity: Setting,
    cpus: usize,
    waiters: Waiters,
    headroom: Headroom,
    idle: IdleWaiters,
}

impl Admission {
    pub(crate) fn new(max_threads: usize, capacity: usize, cpus: usize, order: Order) -> Self {
        Self {
            counter: PermitCounter::new(cpus, max_threads, order),
            limit: Setting::new((max_threads + capacity) as u64),
            capacity: Setting::new(capacity as u64),
            cpus,
            waiters: Waiters::new(),
            headroom: Headroom::new(),
            idle: IdleWaiters::new(),
        }
    }

    /// A fence and `wake_all_submitters` must follow.
    pub(crate) fn set_limits(&self, max_threads: usize, capacity: usize) {
        self.limit.store((max_threads + capacity) as u64, Relaxed);
        self.capacity.store(capacity as u64, Relaxed);
    }

    #[inline]
    pub(super) fn limit(&self) -> usize {
        self.limit.load(Relaxed) as usize
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity.load(Relaxed) as usize
    }

    /// How many CPUs are left for submitters when every worker is busy.
    pub(super) fn spare_cpus(&self) -> usize {
        (self.cpus + self.capacity()).saturating_sub(self.limit())
    }

    pub(super) fn waiters(&self) -> &Waiters {
        &self.waiters
    }

    pub(super) fn headroom(&self) -> &Headroom {
        &self.headroom
    }

    /// How many submitters wait for a permit.
    pub(crate) fn waiting(&self) -> usize {
        self.waiters.count()
    }

    // Acquiring. Each success ends with a `SeqCst` fence.

    /// Acquires one permit, if one is free. It leaves the last to a starving waiter.
    #[inline(always)]
    pub(crate) fn try_acquire(&self, pool: &impl PoolView) -> Result<Grant<'_>, RejectReason> {
        Self::acquire_or_sweep(
            pool,
            #[inline(always)]
            || {
                let kept = self.kept_for_waiters();
                let grant = self.grant_up_to(1, self.limit() - kept);
                if grant.is_empty() && kept > 0 { self.overtake() } else { grant }
            },
        )
    }

    /// Repeats `acquire` for as long as it fails and expired tasks make room.
    #[inline(always)]
    fn acquire_or_sweep<'pool>(
        pool: &impl PoolView,
        acquire: impl Fn() -> Grant<'pool>,
    ) -> Result<Grant<'pool>, RejectReason> {
        let mut may_sweep = true;
        while !pool.is_shut_down() {
            let grant = acquire();
            if !grant.is_empty() {
                return Ok(grant);
            }
            if !(may_sweep && pool.has_had_deadlines()) {
                return Err(Full);
            }
            // If there is nothing to remove, another thread may just have done that. So we try
            // once more.
            may_sweep = pool.remove_expired();
        }
        Err(ShutDown)
    }

    /// How many permits a newcomer may not take without a closer look at the waiters.
    #[inline(always)]
    fn kept_for_waiters(&self) -> usize {
        self.waiters.count().min(1)
    }

    #[cold]
    fn overtake(&self) -> Grant<'_> {
        match self.waiters.is_any_starving() {
            true => Grant::empty(self),
            false => self.grant_up_to(1, self.limit()),
        }
    }

    /// Acquires one permit even if the pool is full, up to a ceiling.
    pub(crate) fn overcommit(&self, pool: &impl PoolView) -> Result<Grant<'_>, RejectReason> {
        let grant = self.displace(pool)?;
        self.headroom.note_overcommit(self.waiters.tickets().last());
        Ok(grant)
    }

    /// Like `overcommit`, for a submitter that will discard another task if `must_discard`.
    pub(crate) fn displace(&self, pool: &impl PoolView) -> Result<Grant<'_>, RejectReason> {
        self.try_acquire_within(|| self.limit() + OVERCOMMIT, pool)
    }

    /// How far beyond the limit a waiter may fill a pool in which overcommits keep overtaking it.
    /// Half of the overcommit stays for those who cannot wait.
    pub(super) fn extra_for_waiters(&self) -> usize {
        self.headroom.permits(self.excess()).min(OVERCOMMIT / 2)
    }

    /// Acquires one permit, if that leaves no more than `ceiling` held.
    pub(super) fn try_acquire_within(
        &self,
        ceiling: impl Fn() -> usize,
        pool: &impl PoolView,
    ) -> Result<Grant<'_>, RejectReason> {
        Self::acquire_or_sweep(pool, || self.grant_up_to(1, ceiling()))
    }

    /// Acquires up to `wanted` permits, but no more than leave `ceiling` held in all.
    #[inline]
    pub(crate) fn try_acquire_many(&self, wanted: usize, ceiling: usize) -> Grant<'_> {
        self.grant_up_to(wanted, ceiling.min(self.limit() - self.kept_for_waiters()))
    }

    #[inline(always)]
    fn grant_up_to(&self, wanted: usize, ceiling: usize) -> Grant<'_> {
        let (permits, token) =
            self.counter.acquire_up_to(wanted, ceiling, || self.signal_release());
        Grant { admission: self, permits, token }
    }

    /// Acquires one permit, however full the pool is, and even after a shutdown.
    pub(crate) fn force_acquire(&self) -> Permit<'_> {
        self.grant_up_to(1, usize::MAX / 2).take_permit()
    }

    // Giving back, and telling those who wait.

    /// Gives back the permit of a task that `worker` has run to its end. To save a fence it tells
    /// nobody, so the worker must call `signal_room` after its next one.
    #[inline]
    pub(crate) fn complete(&self, worker: usize) {
        self.counter.complete(worker);
    }

    /// Gives back any other permit, and tells those who wait.
    pub(crate) fn release(&self) {
        self.release_without_signal();
        self.signal_release();
    }

    /// The half of `release` that runs no user code. `signal_release` must follow.
    pub(crate) fn release_without_signal(&self) {
        self.counter.release();
    }

    pub(crate) fn signal_release(&self) {
        self.signal_room();
        self.signal_if_idle();
    }

    #[cold]
    fn release_many(&self, permits: usize) {
        (0..permits).for_each(|_| self.release());
    }

    /// Tells a submitter of one free permit. Must follow a `SeqCst` fence.
    #[inline]
    pub(crate) fn signal_room(&self) {
        self.waiters.signal_room();
    }

    /// Whether any submitter sleeps until `signal_room`. Must follow a `SeqCst` fence.
    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.waiters.wants_room()
    }

    /// Tells a submitter that the queue has run dry, and that no other is keeping it filled.
    pub(crate) fn signal_drained(&self) {
        self.headroom.reset();
        self.waiters.signal_drained(self.spare_cpus().max(1));
    }

    /// For a worker that may have finished the last task.
    #[inline]
    pub(crate) fn fence_and_signal_if_idle(&self) {
        // Pairs with the fence of a thread that goes to wait for an idle pool.
        fence(SeqCst);
        self.signal_if_idle();
    }

    /// Must follow a `SeqCst` fence.
    #[inline]
    fn signal_if_idle(&self) {
        self.idle.signal_if(|| self.counter.are_all_free());
    }

    /// Begins a wait for a moment, from now on, at which no permit is held.
    pub(crate) fn idle_ticket(&self) -> IdleTicket {
        let ticket = self.idle.take_ticket();
        self.signal_if_idle();
        ticket
    }

    /// Returns false if the deadline comes before that moment.
    pub(crate) fn block_until_idle(&self, ticket: IdleTicket, deadline: Deadline) -> bool {
        self.idle.block(ticket, deadline)
    }

    pub(crate) async fn until_idle(&self, ticket: IdleTicket) {
        self.idle.until_called(ticket).await;
    }

    /// Wakes the threads that wait for a permit. Unlike to wake futures, that runs no user code.
    pub(crate) fn wake_blocked_submitters(&self) {
        self.waiters.wake_threads();
    }

    /// For a thread that no longer wants a permit, so that it keeps none from others meanwhile.
    pub(crate) fn revoke_turn(&self, ticket: Ticket) {
        self.waiters.revoke(ticket);
    }

    /// Makes the workers of other pools that wait for a permit ask whether they must overcommit.
    pub(crate) fn prompt_workers_of_other_pools(&self) {
        self.waiters.prompt();
    }

    /// For a future on a worker of another pool: resolves once it `must_overcommit`.
    pub(crate) async fn watch_prompts(&self, must_overcommit: impl Fn() -> bool) {
        self.waiters.watch_prompts(must_overcommit).await;
    }

    pub(crate) fn wake_all_submitters(&self) {
        self.waiters.wake_threads_and_futures();
    }

    // Reading the counter. `PermitCounter` says how exact each answer is.

    #[inline]
    pub(crate) fn holds_more_than(&self, count: usize) -> bool {
        self.counter.holds_more_than(count)
    }

    /// Whether the pool is beyond its limit, or has taken the permit of a starving waiter.
    pub(crate) fn must_discard(&self) -> bool {
        let is_starving = self.kept_for_waiters() > 0 && self.waiters.is_any_starving();
        self.holds_more_than(self.limit() - usize::from(is_starving))
    }

    /// How many permits are held beyond the limit.
    pub(crate) fn excess(&self) -> usize {
        self.held_and_completed().0.saturating_sub(self.limit())
    }

    #[inline]
    pub(crate) fn held_and_completed(&self) -> (usize, u64) {
        self.counter.held_and_completed()
    }

    pub(crate) fn mark(&self) -> u64 {
        self.counter.mark()
    }

    pub(crate) fn acquired_since(&self, mark: u64) -> u64 {
        self.counter.acquired_since(mark)
    }

    pub(crate) fn is_token_held(&self) -> bool {
        self.counter.is_token_held()
    }

    /// Waits for a submitter that holds the producer token. One that takes the token after the
    /// control word has been shut down will see that, and will not use it.
    pub(crate) fn wait_for_token(&self) {
        while self.is_token_held() {
            thread::park_timeout(ProducerToken::RECHECK);
        }
    }
}

/// The right of one task to be in the pool. It goes back when it is dropped, so that no early
/// return or panic can leak it.
#[must_use]
pub(crate) struct Permit<'pool>(&'pool Admission);

impl Permit<'_> {
    /// Passes the permit on to a task that is now in the queue, or with a new worker.
    #[inline(always)]
    pub(crate) fn spend(self) {
        mem::forget(self);
    }
}

impl Drop for Permit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.release();
    }
}

/// What one CAS on the counter wins: a permit or, for a batch, several, and the producer token if
/// that was free. Whatever is left goes back when this is dropped.
///
/// A shutdown waits for the token, so its holder must not block or run user code. Functions that
/// may do either take a [`Permit`], and the only way to get one out of a grant gives the token
/// back.
#[must_use]
pub(crate) struct Grant<'pool> {
    admission: &'pool Admission,
    permits: usize,
    token: Option<ProducerToken<'pool>>,
}

impl<'pool> Grant<'pool> {
    #[inline(always)]
    pub(crate) fn empty(admission: &'pool Admission) -> Self {
        Self { admission, permits: 0, token: None }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.permits == 0
    }

    pub(crate) fn is_from(&self, admission: &Admission) -> bool {
        std::ptr::eq(self.admission, admission)
    }

    #[inline(always)]
    pub(crate) fn token(&mut self) -> Option<&mut ProducerToken<'pool>> {
        self.token.as_mut()
    }

    /// Like [`Permit::spend`]. The token goes back with the last permit.
    #[inline(always)]
    pub(crate) fn spend_one(&mut self) {
        self.permits -= 1;
        if self.is_empty() {
            self.token = None;
        }
    }

    /// Gives back the token, and takes out one permit.
    #[inline(always)]
    pub(crate) fn take_permit(&mut self) -> Permit<'pool> {
        self.token = None;
        self.permits -= 1;
        Permit(self.admission)
    }

    /// Undoes `take_permit`, but for the token.
    #[inline(always)]
    pub(crate) fn put_back(&mut self, permit: Permit<'pool>) {
        self.permits += 1;
        mem::forget(permit);
    }
}

impl<'pool> From<Permit<'pool>> for Grant<'pool> {
    #[inline(always)]
    fn from(permit: Permit<'pool>) -> Self {
        let mut grant = Self::empty(permit.0);
        grant.put_back(permit);
        grant
    }
}

impl Drop for Grant<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // The token goes first, since to give back a permit may call a waker.
        self.token = None;
        if self.permits > 0 {
            self.admission.release_many(self.permits);
        }
    }
}

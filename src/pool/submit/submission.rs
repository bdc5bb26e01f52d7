//! One submit's options, and the ways in which it can hand over its job.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::reply::Reply;
use crate::observe::{Event, Observer};
use crate::pool::admission::{Grant, Permit, ProducerToken};
use crate::pool::config::CustomPolicy;
use crate::pool::ctl::Snapshot;
use crate::pool::rejected::RejectReason::{self, Full, ShutDown};
use crate::pool::rejected::{Rejected, SubmitError};
use crate::pool::shared::{Pool, PoolHandle};
use crate::pool::worker::{FirstTask, NotStarted, drop_error, start_worker};
use crate::queue::Reserved;
use crate::stack;
use crate::sync::{fence, fence_after_rmw};
use crate::task::{self, Counted, Job, Key, Location, Observed, Offer, Rank, Task, TaskError};
use crate::wait::Moment;

/// What the submitter keeps of its job, or the job itself if it was refused.
pub(super) type Answer<J, R> = Result<<R as Reply<<J as Job>::Output>>::Kept, Rejected<J>>;

/// A job for which no worker was started.
pub(super) struct Unstarted<'pool, J> {
    pub(super) job: J,
    pub(super) permit: Permit<'pool>,
    /// False if the start was never tried, because the control word had changed.
    pub(super) has_failed: bool,
}

/// The call that a job came through.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    /// `execute`, `submit` and their async forms.
    Plain,
    /// `try_execute` and `try_submit`, which follow no policy.
    Try,
    /// `execute_all`, which wakes workers itself, once for many tasks.
    Batch,
    /// A layer's own task. It gets no submit context, and its refusal is not counted.
    Layer,
}

/// Which of a task's times a pool with metrics records.
#[derive(Clone, Copy)]
enum Timing {
    WaitAndRun,
    RunOnly,
}

/// What a submitter has chosen for one task.
pub(crate) struct Options {
    call: Call,
    pub(super) level: u8,
    pub(super) key: Option<Key>,
    /// In place of the pool's own limit.
    pub(super) expires_in: Option<Duration>,
}

impl Options {
    pub(crate) const PLAIN: &Self = &Self::of(Call::Plain);
    pub(super) const TRY: &Self = &Self::of(Call::Try);
    pub(super) const BATCH: &Self = &Self::of(Call::Batch);
    pub(crate) const LAYER: &Self = &Self::of(Call::Layer);

    #[inline]
    pub(super) fn new() -> Self {
        Self::of(Call::Plain)
    }

    const fn of(call: Call) -> Self {
        Self { call, level: 0, key: None, expires_in: None }
    }

    #[inline]
    pub(super) fn without_policy(self) -> Self {
        Self { call: Call::Try, ..self }
    }
}

/// A pool and a task's options. As two pointers it stays in registers, and the compiler folds
/// constant options away.
#[derive(Clone, Copy)]
pub(crate) struct Submission<'pool> {
    handle: &'pool PoolHandle,
    options: &'pool Options,
}

impl<'pool> Submission<'pool> {
    #[inline(always)]
    pub(crate) fn new(handle: &'pool PoolHandle, options: &'pool Options) -> Self {
        Self { handle, options }
    }

    #[inline(always)]
    pub(super) fn pool(self) -> &'pool Pool {
        &self.handle.0
    }

    pub(super) fn follows_policy(self) -> bool {
        self.options.call == Call::Plain
    }

    pub(super) fn urgency(self) -> u8 {
        self.pool().queue.urgency(self.options.level, self.options.key.is_some())
    }

    #[inline(always)]
    fn expiry(self) -> Option<Moment> {
        let pools_limit =
            self.pool().settings.expires_in.filter(|_| self.options.call != Call::Layer);
        self.options.expires_in.or(pools_limit).map(Moment::after)
    }

    /// Puts a job in the queue, and wakes a worker if one is needed.
    ///
    /// # Safety
    ///
    /// `grant` must be this pool's, and the caller must have seen the pool open since it got it.
    #[inline(always)]
    pub(super) unsafe fn enqueue<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        grant: &mut Grant<'pool>,
    ) -> Answer<J, R> {
        let pool = self.pool();
        // The token's holder must run no user code. Keys compare by user code, and to unwrap a
        // `Task` may drop another pool and its hooks.
        let token = grant.token().filter(|_| self.options.key.is_none() && !Task::is_type::<J>());
        // SAFETY: the caller's promise is passed on.
        let Some(slot) = token.and_then(|token| unsafe { self.reserve_slot(token) }) else {
            return self.push::<J, R>(job, grant.take_permit());
        };

        // The fast path: plain stores into the single-producer ring.
        let (mut reply, task) = R::pack(job, self.expiry(), &self.handle.0);
        let expiry = task.expiry();
        reply.placed(Some(slot.fill(task)));
        let kept = reply.keep();
        grant.spend_one();
        // Our only fence came with the permit, before the push. A worker that has gone to sleep
        // since then has seen the task, or has seen the token held and will soon wake by itself.
        if self.options.call != Call::Batch && pool.workers.has_sleepers() {
            // Pairs with the fence of a worker that retires.
            fence(SeqCst);
            pool.wake_workers();
        }
        if let Some(expiry) = expiry {
            // Pairs with the fence of a sweep.
            fence(SeqCst);
            // A batch still holds the token, and plans the sweep at its end.
            if pool.dead_tasks.note_deadline(expiry) && self.options.call != Call::Batch {
                pool.plan_sweep();
            }
        }
        Ok(kept)
    }

    /// # Safety
    ///
    /// `token` must be this pool's, and the caller must have seen the pool open since it got it.
    #[inline(always)]
    unsafe fn reserve_slot<'a>(self, token: &'a mut ProducerToken<'_>) -> Option<Reserved<'a>>
    where
        'pool: 'a,
    {
        // SAFETY: the slot borrows the token, which has one holder at a time and passes on by
        // release and acquire. A shutdown that the holder has not seen will see the token held, and
        // waits for it before it closes the queue.
        unsafe { self.pool().queue.reserve_slot(self.options.level, token.shard()) }
    }

    /// The slower way into the queue, which any number of submitters can take at once.
    #[inline(never)]
    fn push<J: Job, R: Reply<J::Output>>(self, job: J, permit: Permit<'pool>) -> Answer<J, R> {
        let pool = self.pool();
        let push = |offer: &mut Offer| {
            offer.rank = Rank { level: self.options.level, key: self.options.key.clone() };
            let expiry = offer.task().expiry();
            if !pool.queue.push(offer) {
                return Err(ShutDown);
            }
            permit.spend();
            // Pairs with the fence of a worker that goes to sleep or retires, and of a sweep.
            fence_after_rmw();
            if self.options.call != Call::Batch {
                pool.wake_workers();
            }
            // A backlog that piles up comes this way, since the single-producer ring is small.
            if expiry.is_some_and(|expiry| {
                pool.dead_tasks.note_deadline(expiry) || offer.location.is_some_and(is_sampled)
            }) {
                pool.plan_sweep();
            }
            Ok(())
        };
        self.hand_over::<J, R, _, _>(job, Timing::WaitAndRun, push, |job, reason| {
            self.rejected(job, reason)
        })
    }

    /// Starts a worker with a job, if the control word is still `seen`.
    #[cold]
    pub(super) fn start_worker<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        seen: Snapshot,
        permit: Permit<'pool>,
    ) -> Result<R::Kept, Unstarted<'pool, J>> {
        let start = |offer: &mut Offer| {
            let mut permit = Some(permit);
            let first_task = FirstTask { offer, permit: &mut permit };
            start_worker(&self.handle.0, seen, Some(first_task)).map_err(|why| {
                let has_failed = matches!(why, NotStarted::Failed(_));
                if let NotStarted::Failed(error) = why {
                    drop_error(self.pool(), error);
                }
                (permit.expect("only a worker that starts takes the permit"), has_failed)
            })
        };
        let give_back = |job, (permit, has_failed)| Unstarted { job, permit, has_failed };
        self.hand_over::<J, R, _, _>(job, Timing::WaitAndRun, start, give_back)
    }

    #[inline(never)]
    pub(super) fn run_on_caller<J: Job, R: Reply<J::Output>>(self, job: J) -> Answer<J, R> {
        let reporter = &self.pool().reporter;
        // To record a wait of zero would improve the figures just when the queue is full.
        self.divert::<J, R>(job, Timing::RunOnly, |offer| {
            reporter.count(Counted::CallerRan);
            stack::run_on_caller(|| _ = task::run(offer.task(), reporter));
            Ok(())
        })
    }

    #[inline(never)]
    pub(super) fn discard<J: Job, R: Reply<J::Output>>(self, job: J) -> Answer<J, R> {
        self.divert::<J, R>(job, Timing::WaitAndRun, |offer| {
            task::abandon(offer.task(), TaskError::Discarded, &self.pool().reporter);
            Ok(())
        })
    }

    #[inline(never)]
    pub(super) fn ask_policy<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        policy: &CustomPolicy,
    ) -> Answer<J, R> {
        self.divert::<J, R>(job, Timing::WaitAndRun, |offer| {
            policy.call(Task::new(offer.take(), self.handle.0.clone()), self.handle).map_err(
                |task| {
                    offer.put_back(task.into_raw());
                    Full
                },
            )
        })
    }

    /// Gives a job that has no permit to a policy.
    #[inline(always)]
    fn divert<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        timing: Timing,
        policy: impl FnOnce(&mut Offer) -> Result<(), RejectReason>,
    ) -> Answer<J, R> {
        self.hand_over::<J, R, _, _>(job, timing, policy, |job, why| self.rejected(job, why))
    }

    /// Turns a job into a task, and offers it to `take`. If that fails, `give_back` gets the job.
    ///
    /// In a pool with metrics or tracing, this is where a job gets its submit context. Such a pool
    /// has no fast path, so that other pools need not ask there.
    #[inline(always)]
    fn hand_over<J: Job, R: Reply<J::Output>, Why, Error>(
        self,
        job: J,
        timing: Timing,
        take: impl FnOnce(&mut Offer) -> Result<(), Why>,
        give_back: impl FnOnce(J, Why) -> Error,
    ) -> Result<R::Kept, Error> {
        // A `Task` keeps the context that it has, as it does its expiry.
        if Observer::CAN_EXIST
            && !Task::is_type::<J>()
            && self.options.call != Call::Layer
            && let Some(context) = self.pool().reporter.submit_context()
        {
            let context = match timing {
                Timing::WaitAndRun => context,
                Timing::RunOnly => context.waiting_since(Moment::NEVER),
            };
            let unwrap = |observed: Observed<J>, why| give_back(observed.into_job(), why);
            return self.pack_and_offer::<_, R, _, _>(Observed { job, context }, take, unwrap);
        }
        self.pack_and_offer::<J, R, _, _>(job, take, give_back)
    }

    #[inline(always)]
    fn pack_and_offer<J: Job, R: Reply<J::Output>, Why, Error>(
        self,
        job: J,
        take: impl FnOnce(&mut Offer) -> Result<(), Why>,
        give_back: impl FnOnce(J, Why) -> Error,
    ) -> Result<R::Kept, Error> {
        let (pool, forwarder) = (&self.handle.0, Task::forwarder_for(&job));
        let (mut reply, task) = R::pack(job, self.expiry(), pool);
        let mut offer = Offer::new(task);
        match take(&mut offer) {
            Ok(()) => {
                reply.placed(offer.location);
                if let (Some(forwarder), Some(location)) = (forwarder, offer.location) {
                    // `submit` puts a `Task` inside a new task, and the queue entry is that one's.
                    let location = if R::WRAPS_JOB { Location::NoEntry } else { location };
                    forwarder.arrived(pool.clone(), location);
                }
            }
            Err(why) => {
                // A custom policy that returns some other task has kept ours. We drop the other.
                if let Ok(job) = reply.unpack(offer.take(), pool) {
                    return Err(give_back(job, why));
                }
            }
        }
        Ok(reply.keep())
    }

    #[cold]
    pub(super) fn release_and_refuse<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        permit: Permit<'pool>,
        reason: RejectReason,
    ) -> Answer<J, R> {
        drop(permit);
        self.refuse::<J, R>(job, reason)
    }

    #[inline(always)]
    pub(crate) fn refuse<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        reason: RejectReason,
    ) -> Answer<J, R> {
        Err(self.rejected(job, reason))
    }

    #[inline(always)]
    fn rejected<J>(self, job: J, reason: RejectReason) -> Rejected<J> {
        Rejected::new(job, refusal(self.pool(), reason, self.options.call != Call::Layer))
    }
}

/// True for one in so many of the tasks that are queued.
fn is_sampled(location: Location) -> bool {
    const INTERVAL: u64 = 256;
    match location {
        Location::Lane { at, .. } => { at.sequence_number }.is_multiple_of(INTERVAL),
        Location::Keyed { serial } => serial.is_multiple_of(INTERVAL),
        _ => false,
    }
}

/// Describes a refusal, and counts it if it goes to a user. It is inlined since to return the error
/// from a call would add a third to its cost.
#[inline(always)]
pub(crate) fn refusal(pool: &Pool, reason: RejectReason, is_counted: bool) -> SubmitError {
    let (unfinished, completed) = note_refusal(pool, reason, is_counted);
    SubmitError::new(pool.reporter.pool_name(), reason, pool.workers.ctl(), unfinished, completed)
}

#[inline(never)]
fn note_refusal(pool: &Pool, reason: RejectReason, is_counted: bool) -> (usize, u64) {
    if is_counted {
        pool.reporter.count(Counted::Rejected);
        pool.reporter.emit(Event::Refused(&reason));
    }
    pool.unfinished_and_completed()
}

//! The path that every submit takes: a place, and then the express ring, the three steps or a
//! policy.

use std::time::Duration;

use super::places::Baton;
use super::policy::Route;
use super::rejected::{RejectReason, Rejected};
use super::reply::Reply;
use super::shared::PoolHandle;
use super::when_full::WhenFull;
use crate::observe::Observer;
use crate::queue::ReservedSlot;
use crate::task::{Job, Key, Observed, Offer, Rank, Task};
use crate::wait::Moment;

type Answer<J, R> = Result<<R as Reply<<J as Job>::Output>>::Kept, Rejected<J>>;

/// A task's options, but for its key. With nothing to drop, they stay in registers.
#[derive(Clone, Copy)]
pub(super) struct Terms<'pool> {
    pub(super) pool: &'pool PoolHandle,
    pub(super) level: u8,
    pub(super) keeps_span: bool,
    pub(super) expires_in: Option<Duration>,
}

impl PoolHandle {
    #[inline]
    pub(super) fn terms(&self) -> Terms<'_> {
        Terms { pool: self, level: 0, keeps_span: true, expires_in: self.0.settings.expires_in }
    }
}

impl Terms<'_> {
    /// `policy` replaces the pool's own.
    #[inline(always)]
    pub(super) fn offer<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        key: Option<Key>,
        policy: Option<&WhenFull>,
    ) -> Answer<J, R> {
        match self.pool.take_place(0) {
            Ok(baton) => self.enter::<J, R>(job, key, baton),
            Err(reason) => self.apply_policy::<J, R>(job, key, policy, reason),
        }
    }

    #[inline(never)]
    fn apply_policy<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        key: Option<Key>,
        policy: Option<&WhenFull>,
        reason: RejectReason,
    ) -> Answer<J, R> {
        let route =
            if reason == RejectReason::Full { self.pool.route(policy) } else { Err(reason) };
        self.follow::<J, R>(job, key, route)
    }

    #[inline(always)]
    pub(super) fn follow<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        key: Option<Key>,
        route: Result<Route<'_>, RejectReason>,
    ) -> Answer<J, R> {
        match route {
            Ok(Route::Pool(baton)) => self.enter::<J, R>(job, key, baton),
            Ok(detour) => self.send::<J, R>(job, key, detour),
            Err(reason) => Err(Rejected::new(job, self.pool.refusal(reason))),
        }
    }

    /// For a job that has a place.
    #[inline(always)]
    pub(super) fn enter<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        key: Option<Key>,
        baton: Option<Baton<'_>>,
    ) -> Answer<J, R> {
        let pool = &*self.pool.0;
        if let Some(mut baton) = baton
            // A key compares by user code.
            && key.is_none()
            && let Some(vacancy) = pool.reserve_slot::<J>(&mut baton, self.level)
        {
            let kept = self.fill::<J, R>(vacancy, job);
            pool.return_baton_and_wake(baton);
            return Ok(kept);
        }
        self.send::<J, R>(job, key, Route::Pool(None))
    }

    #[inline(always)]
    pub(super) fn fill<J: Job, R: Reply<J::Output>>(
        self,
        vacancy: ReservedSlot<'_>,
        job: J,
    ) -> R::Kept {
        let (mut reply, task) = R::pack(job, self.expires_in.map(Moment::after), self.pool);
        reply.placed(Some(vacancy.fill(task)));
        reply.keep()
    }

    /// The route must not hold the baton.
    #[inline(never)]
    pub(super) fn send<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        key: Option<Key>,
        route: Route<'_>,
    ) -> Answer<J, R> {
        // A `Task` keeps the stamp that it has, as it does its expiry.
        if Observer::CAN_EXIST
            && !Task::is_type::<J>()
            && let Some(stamp) = self.pool.stamp(self.keeps_span)
        {
            // A wait of zero would improve the figures just when the queue is full.
            let is_queued = !matches!(route, Route::Caller);
            let stamp = if is_queued { stamp } else { stamp.waiting_since(Moment::NEVER) };
            let answer = self.send_as_it_is::<_, R>(Observed { job, stamp }, key, route);
            return answer.map_err(|rejected| rejected.map(Observed::into_job));
        }
        self.send_as_it_is::<J, R>(job, key, route)
    }

    #[inline(always)]
    fn send_as_it_is<J: Job, R: Reply<J::Output>>(
        self,
        job: J,
        key: Option<Key>,
        route: Route<'_>,
    ) -> Answer<J, R> {
        let Self { pool, level, expires_in, .. } = self;
        let (mut reply, task) = R::pack(job, expires_in.map(Moment::after), pool);
        let mut task = Offer::ranked(task, Rank { level, key });
        match pool.send(&mut task, route) {
            Ok(()) => reply.placed(task.location),
            Err(reason) => {
                // A custom policy that returns some other task has kept ours, and drops that one.
                if let Ok(job) = reply.unpack(task.take(), pool) {
                    return Err(Rejected::new(job, pool.refusal(reason)));
                }
            }
        }
        Ok(reply.keep())
    }
}

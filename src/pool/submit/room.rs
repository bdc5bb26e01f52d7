//! Waiting for room in a full pool, unless that wait might never end.
//!
//! A worker never waits for room in its own pool, since it may be the one that has to free it. The
//! same goes for a cycle of pools whose workers wait for each other. In both cases the submitter
//! overcommits the pool instead. Without a cycle it waits, so a pipeline keeps its back-pressure.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::pool::admission::{Grant, Permit};
use crate::pool::rejected::RejectReason::{self, Full};
use crate::pool::shared::Pool;
use crate::pool::worker::Worker;
use crate::pool::worker_set::WaitEdge;
use crate::sync::scaled;
use crate::wait::Deadline;

/// By how much more than its own pool a worker in a cycle may overcommit the next. Without a limit,
/// one pool of the cycle would grow for as long as an outside submitter found room in another.
const MOST_IMBALANCE: usize = scaled(1024, 1);

/// How often a worker that waits for another pool looks for a cycle unprompted. A join that closes
/// a cycle prompts only the threads that wait for its own pool.
const CYCLE_CHECK: Duration = Duration::from_millis(50);

/// Blocks until there is a permit, for a submitter that has just found the pool full. It answers
/// `Full` early if it wakes to find that the permit `is_wanted` no longer.
pub(crate) fn wait_for_room(
    pool: &Pool,
    timeout: Duration,
    is_wanted: impl Fn() -> bool,
) -> Result<Grant<'_>, RejectReason> {
    let (admission, deadline) = (&pool.admission, Deadline::after(timeout));
    if pool.id.needs_this_thread() {
        return admission.overcommit(pool);
    }
    let Some(worker) = Worker::current() else {
        return admission.wait_for_permit(deadline, pool, is_wanted, || false);
    };

    let edge = WaitEdge::add(worker.pool().id, pool.id, true);
    let must_overcommit = || must_overcommit(&edge, worker.pool(), pool);
    if must_overcommit() {
        return admission.overcommit(pool);
    }
    loop {
        let next_check = deadline.min(Deadline::after(CYCLE_CHECK));
        match admission.wait_for_permit(next_check, pool, &is_wanted, must_overcommit) {
            // If the cycle is still there, those who were asked to give way are not listening.
            Err(Full) if next_check < deadline && next_check.has_passed() => {
                if edge.cycle().is_some() {
                    return admission.overcommit(pool);
                }
            }
            answer => return answer,
        }
    }
}

/// Whether a worker of `own`, which waits for room in `full` by this edge, must stop waiting.
fn must_overcommit(edge: &WaitEdge, own: &Pool, full: &Pool) -> bool {
    let Some(cycle) = edge.cycle() else { return false };
    // The excess cannot rise all the way round a cycle, so somebody may always go on. If it is not
    // this worker, it passes the question to those who wait for room in its own pool.
    let passes = cycle.has_breakable_predecessor
        && full.admission.excess() >= own.admission.excess() + MOST_IMBALANCE;
    if passes {
        own.admission.prompt_workers_of_other_pools();
    }
    !passes
}

/// The permit is acquired in the poll that returns it, so a future that is dropped holds none.
pub(crate) async fn await_room(pool: &Pool) -> Result<Permit<'_>, RejectReason> {
    let mut acquire = pin!(pool.admission.acquire_async(pool));
    let mut give_way = None;
    let overcommit = || pool.admission.overcommit(pool).map(|mut grant| grant.take_permit());
    poll_fn(|cx| {
        if pool.id.needs_this_thread() {
            return Poll::Ready(overcommit());
        }
        if let Poll::Ready(answer) = acquire.as_mut().poll(cx) {
            return Poll::Ready(answer);
        }
        // A worker may block after this poll, so its wait counts until the next.
        give_way = Worker::current().map(|worker| {
            Box::pin(until_must_overcommit(
                worker.edge_to(pool.id, true).0,
                worker.pool().clone(),
                pool,
            ))
        });
        give_way.as_mut().map_or(Poll::Pending, |it| it.as_mut().poll(cx).map(|()| overcommit()))
    })
    .await
}

async fn until_must_overcommit(edge: Arc<WaitEdge>, own: Arc<Pool>, full: &Pool) {
    let must_overcommit = || must_overcommit(&edge, &own, full);
    let mut after_a_join = pin!(WaitEdge::watch_cycles(must_overcommit));
    let mut after_a_prompt = pin!(full.admission.watch_prompts(must_overcommit));
    poll_fn(|cx| match after_a_join.as_mut().poll(cx) {
        Poll::Pending => after_a_prompt.as_mut().poll(cx),
        ready => ready,
    })
    .await;
}

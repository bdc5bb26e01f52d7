//! Waiting for room in a full pool, unless that wait might never end.
//!
//! A worker never waits for room in its own pool, since it may be the one that has to free it. The
//! same goes for a cycle of pools whose workers wait for each other. In both cases the submitter
//! overcommits the pool instead. Without a cycle it waits, so a pipeline keeps its back-pressure.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::pool::admission::{Grant, Permit, Ticket, WaitLimits, await_permit, block_for_permit};
use crate::pool::rejected::RejectReason;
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

/// Blocks until there is a permit, for a submitter that has just found the pool full.
pub(crate) fn wait_for_room(pool: &Pool, timeout: Duration) -> Result<Grant<'_>, RejectReason> {
    wait(pool, Deadline::after(timeout), Duration::MAX, &|_| true)
}

/// Like `wait_for_room`, but it answers `Full` once the permit `is_wanted` no longer. It asks each
/// time that it wakes, and at least once in each period of `recheck`.
pub(crate) fn wait_for_room_while(
    pool: &Pool,
    recheck: Duration,
    is_wanted: impl Fn(Option<Ticket>) -> bool,
) -> Result<Grant<'_>, RejectReason> {
    wait(pool, Deadline::Never, recheck, &is_wanted)
}

fn wait<'pool>(
    pool: &'pool Pool,
    deadline: Deadline,
    recheck: Duration,
    is_wanted: &dyn Fn(Option<Ticket>) -> bool,
) -> Result<Grant<'pool>, RejectReason> {
    let admission = &pool.admission;
    if pool.id.needs_this_thread() {
        return admission.overcommit(pool);
    }
    let limits = WaitLimits { deadline, recheck, is_wanted, must_overcommit: &|| false };
    let Some(worker) = Worker::current() else {
        return block_for_permit(admission, pool, &limits);
    };

    let edge = WaitEdge::add(worker.pool().id, pool.id, true);
    if must_overcommit(&edge, worker.pool(), pool) {
        return admission.overcommit(pool);
    }
    let next_check = Cell::new(Deadline::after(CYCLE_CHECK));
    let must_overcommit = &|| {
        if next_check.get().has_passed() {
            // If the cycle is still there, those who were asked to give way are not listening.
            if edge.cycle().is_some() {
                return true;
            }
            next_check.set(Deadline::after(CYCLE_CHECK));
        }
        must_overcommit(&edge, worker.pool(), pool)
    };
    let recheck = recheck.min(CYCLE_CHECK);
    block_for_permit(admission, pool, &WaitLimits { recheck, must_overcommit, ..limits })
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
    let mut acquire = pin!(await_permit(&pool.admission, pool));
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

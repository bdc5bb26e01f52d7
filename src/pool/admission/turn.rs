//! One submitter's wait for a permit, as a thread or as a future. `waiters` has the rules.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::permits::{Admission, Grant, Permit, PoolView};
use super::ticket::{Ticket, patience_left};
use super::wait_queue::GRACE;
use super::waiters::Counted;
use crate::pool::RejectReason::{self, Full};
use crate::sync::fence;
use crate::wait::{Deadline, Moment, Stopwatch};

/// From this capacity on, a queue keeps its workers busy while a submitter is away for a moment.
const DEEP_QUEUE: usize = 64;
/// How long a submitter that has found the pool full lets the workers get ahead.
const HEAD_START: Duration = Duration::from_micros(4);
/// How soon a submitter with a CPU of its own looks at a deep queue again. Many workers can empty
/// that queue in little more than the time that a wake-up takes.
const EARLY_LOOK: Duration = Duration::from_micros(50);

type Answer<'pool> = Result<Grant<'pool>, RejectReason>;

/// What ends a thread's wait, apart from a permit or a shutdown.
pub(crate) struct WaitLimits<'a> {
    pub(crate) deadline: Deadline,
    /// The longest that the thread sleeps before it asks the two questions again.
    pub(crate) recheck: Duration,
    /// It is told the ticket, once there is one, with which the turn can be revoked.
    pub(crate) is_wanted: &'a dyn Fn(Option<Ticket>) -> bool,
    /// Whoever makes this true should call `prompt_workers_of_other_pools`.
    pub(crate) must_overcommit: &'a dyn Fn() -> bool,
}

/// Blocks until there is a permit, for a submitter that has just found the pool full.
pub(crate) fn block_for_permit<'pool>(
    admission: &'pool Admission,
    pool: &impl PoolView,
    limits: &WaitLimits<'_>,
) -> Answer<'pool> {
    let WaitLimits { deadline, recheck, is_wanted, must_overcommit } = *limits;
    let settle = |answer| match answer {
        Err(Full) if must_overcommit() => Some(admission.overcommit(pool)),
        Err(Full) if !deadline.has_passed() => None,
        answer => Some(answer),
    };
    // There the workers run out of tasks after each one, so there is nothing to drain.
    let is_hand_off = admission.capacity() == 0;

    let waiters = admission.waiters();
    let _blocked = waiters.note_blocked();
    if !deadline.has_passed() {
        let spinner = pool.spinner();
        let is_over = || spinner.cpu_is_contended() || is_hand_off && has_room(admission);
        spinner.until(&mut Stopwatch::start(), HEAD_START, is_over);
    }
    // To stay awake for a few permits at a time would cost the workers a CPU. So a deep queue gets
    // the time to drain.
    let is_nearly_full =
        || admission.holds_more_than(admission.limit().saturating_sub(DEEP_QUEUE / 2));
    let lets_drain = admission.capacity() >= DEEP_QUEUE && is_nearly_full();
    if !is_wanted(None) {
        return Err(Full);
    }
    if !lets_drain && let Some(answer) = settle(admission.try_acquire(pool)) {
        return answer;
    }

    let mut turn = Turn::new(admission, pool);
    let ticket = turn.ticket;
    let slot = waiters.add_thread(ticket);
    let within = |length| deadline.min(Deadline::after(length));
    let is_wanted = || is_wanted(Some(ticket)) && slot.has_rank();
    if lets_drain && is_wanted() {
        let can_go_on = || pool.is_shut_down() || !is_nearly_full() || must_overcommit();
        let drain = |length| waiters.sleep_until_drained(ticket, within(length), can_go_on);
        if slot.index() + 1 >= admission.spare_cpus() || !drain(EARLY_LOOK) {
            drain(patience_left(ticket));
        }
    }
    let answer = loop {
        if !is_wanted() {
            break Err(Full);
        }
        if let Some(answer) = settle(turn.try_acquire()) {
            break answer;
        }
        let can_go_on = || turn.may_have_room() || must_overcommit() || !slot.has_rank();
        let patience = if is_hand_off { Duration::ZERO } else { patience_left(ticket) };
        match patience {
            Duration::ZERO => slot.sleep(within(recheck), can_go_on),
            patience => waiters.sleep_until_drained(ticket, within(patience), can_go_on),
        };
    };
    drop(slot);
    drop(turn);
    if !has_room_to_pass_on(admission) {
        return answer;
    }
    // The producer token goes back first, since the signal may call a waker.
    let answer = answer.map(|mut grant| grant.take_permit().into());
    admission.signal_room();
    answer
}

/// The async form of `try_acquire` and `block_for_permit` together.
pub(crate) async fn await_permit<'pool, P: PoolView>(
    admission: &'pool Admission,
    pool: &P,
) -> Result<Permit<'pool>, RejectReason> {
    // Not the grant, since the next future's waker is called before we return.
    let unless_full = |answer: Answer<'pool>| match answer {
        Err(Full) => None,
        answer => Some(answer.map(|mut grant| grant.take_permit())),
    };
    if let Some(answer) = unless_full(admission.try_acquire(pool)) {
        return answer;
    }

    // Dropped last, when the future has left the queue.
    let _pass_on = PassOn(admission);
    let (futures, mut turn) = (admission.waiters().futures(), Turn::new(admission, pool));
    let mut place = futures.place(turn.ticket);
    loop {
        // Asked first, since the first poll may take long to start the alarm thread.
        let is_starving = turn.is_starving();
        place.reach_front(|| pool.is_shut_down(), || set_alarm(admission, pool)).await;
        if let Some(answer) = unless_full(turn.try_acquire()) {
            return answer;
        }
        if is_starving {
            futures.note_starving();
        }
        place.sleep(|| turn.may_have_room()).await;
    }
}

fn set_alarm<P: PoolView>(admission: &Admission, pool: &P) {
    let ring = |pool: &P, admission: &Admission| {
        let _pass_on = PassOn(admission);
        if admission.waiters().futures().pass_over_unpolled(Moment::now()) {
            set_alarm(admission, pool);
        }
    };
    if !pool.call_after(GRACE, ring) {
        admission.waiters().futures().note_no_alarm();
    }
}

/// For use after a waiter has left. Another may have left the last permit to it, or have missed a
/// wake-up that went to it.
fn has_room_to_pass_on(admission: &Admission) -> bool {
    // Pairs with the fence of a waiter that goes to sleep.
    fence(SeqCst);
    admission.has_waiters() && has_room(admission)
}

fn has_room(admission: &Admission) -> bool {
    !admission.holds_more_than(admission.limit() - 1)
}

struct PassOn<'pool>(&'pool Admission);

impl Drop for PassOn<'_> {
    fn drop(&mut self) {
        if has_room_to_pass_on(self.0) {
            self.0.signal_room();
        }
    }
}

/// A waiter's claim on the next permit.
struct Turn<'pool, 'view, P> {
    admission: &'pool Admission,
    pool: &'view P,
    ticket: Ticket,
    _counted: Counted<'pool>,
    /// A ticket from when it first found no room while starving.
    starving_since: Option<Ticket>,
}

impl<'pool, 'view, P: PoolView> Turn<'pool, 'view, P> {
    fn new(admission: &'pool Admission, pool: &'view P) -> Self {
        let (ticket, _counted) = admission.waiters().arrive();
        Self { admission, pool, ticket, _counted, starving_since: None }
    }

    fn is_starving(&self) -> bool {
        patience_left(self.ticket).is_zero()
    }

    /// The most permits that may be held once this waiter has one.
    fn ceiling(&self) -> usize {
        let is_behind = self.admission.waiters().is_any_starving_before(self.ticket);
        self.admission.limit() - usize::from(is_behind)
    }

    fn try_acquire(&mut self) -> Answer<'pool> {
        let (admission, pool, headroom) = (self.admission, self.pool, self.admission.headroom());
        let answer = admission.try_acquire_within(|| self.ceiling(), pool);
        match (&answer, self.starving_since) {
            (Ok(_), _) => headroom.reset(),
            (Err(Full), None) if self.is_starving() => {
                self.starving_since = Some(admission.waiters().tickets().take());
            }
            (Err(Full), Some(since)) if headroom.has_overcommit_since(since) => {
                let extra = admission.extra_for_waiters();
                return admission.try_acquire_within(|| self.ceiling() + extra, pool);
            }
            (Err(_), _) => {}
        }
        answer
    }

    /// Whether `try_acquire` may now answer something other than `Full`. This leaves out the
    /// headroom: the task that overtook the waiter will end, and wake it.
    ///
    /// It follows the fence of a sleep, and so plans a sweep for any task that may expire
    /// meanwhile.
    fn may_have_room(&self) -> bool {
        self.pool.plan_sweep();
        let has_room = |ceiling| ceiling > 0 && !self.admission.holds_more_than(ceiling - 1);
        self.pool.is_shut_down() || has_room(self.ceiling())
    }
}

//! What a pool does for the handles of its tasks.

use std::sync::Arc;

use super::blocked::{request_stand_in, run_on_stand_in};
use super::run::Worker;
use crate::pool::shared::Pool;
use crate::pool::worker_set::WaitEdge;
use crate::task::{
    Awaited, Executor, Host, Location, Reporter, Role, StopCallback, Tombstone, WaitGuard,
    Withdrawal,
};
use crate::wait::{Moment, Spinner};

impl Host for Pool {
    fn executor(&self) -> &dyn Executor {
        self
    }

    fn withdraw(
        &self,
        location: &Location,
        purpose: Withdrawal,
        try_claim: &mut dyn FnMut(Tombstone) -> bool,
    ) {
        if *location == Location::NoEntry {
            // The task has no permit of its own, and a stand-in needs one.
            let needs_permit = purpose == Withdrawal::StandIn;
            let permit = needs_permit.then(|| self.admission.force_acquire());
            if try_claim(Tombstone::Uncounted)
                && let Some(permit) = permit
            {
                permit.spend();
            }
        } else {
            self.dead_tasks.withdraw(location, purpose, try_claim, self.parts());
        }
    }
}

fn own_worker() -> std::rc::Rc<Worker> {
    Worker::current().expect("the caller has seen that this thread is a worker")
}

impl Executor for Pool {
    fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    fn spinner(&self) -> Spinner {
        self.settings.cpus.spinner()
    }

    fn role(&self) -> Role {
        match Worker::current() {
            None => Role::Outsider,
            Some(worker) if worker.pool().id == self.id => Role::Worker,
            Some(_) => Role::ForeignWorker,
        }
    }

    fn run_on_stand_in(&self, task: &mut (dyn FnMut() + Send)) {
        run_on_stand_in(&own_worker(), task);
    }

    fn request_stand_in(&self, task: Arc<dyn Awaited>, since: Moment) -> WaitGuard {
        request_stand_in(&own_worker(), task, since)
    }

    fn set_alarm(&self, time: Moment, call: Box<dyn FnOnce() + Send>) -> Option<WaitGuard> {
        Some(Box::new(self.call_at(time, |_| call())?))
    }

    fn note_foreign_wait(&self) -> Option<WaitGuard> {
        let worker = Worker::current().filter(|worker| worker.pool().id != self.id)?;
        let (edge, is_new) = worker.edge_to(self.id, false);
        if is_new && edge.cycle().is_some() {
            // This wait cannot give way, but one for room can.
            worker.pool().admission.wake_blocked_submitters();
            WaitEdge::wake_cycle_watchers();
        }
        Some(Box::new(edge))
    }

    fn when_waiters_pool_stops(&self, callback: StopCallback) -> Option<WaitGuard> {
        Worker::current()?.pool().workers.call_on_stop(&callback);
        Some(Box::new(callback))
    }
}

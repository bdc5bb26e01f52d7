//! What a pool does for the handles of its tasks.

use std::sync::atomic::Ordering::SeqCst;

use super::run::Worker;
use crate::pool::shared::Pool;
use crate::sync::fence;
use crate::task::{Claim, Executor, Host, Location, Reporter, Tombstone, Withdrawal};
use crate::wait::Spinner;

impl Host for Pool {
    fn executor(&self) -> &dyn Executor {
        self
    }

    fn withdraw(
        &self,
        location: Location,
        purpose: Withdrawal,
        claim: &mut dyn FnMut(Tombstone) -> bool,
    ) {
        let Self { tombstones, queue, admission, workers, .. } = self;
        if tombstones.create(location, purpose, claim, queue, admission)
            && purpose == Withdrawal::Join
            && tombstones.compact_if_needed(queue, admission, workers)
        {
            // Pairs with the fence of a worker that goes to sleep.
            fence(SeqCst);
            self.wake_workers();
        }
    }
}

impl Executor for Pool {
    fn id(&self) -> u64 {
        self.id.number()
    }

    fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    fn spinner(&self) -> Spinner {
        self.settings.cpus.spinner()
    }

    fn is_on_worker(&self) -> bool {
        Worker::current().is_some_and(|worker| worker.belongs_to(self))
    }

    fn run_inline(&self, claim: Claim<'_>) {
        Worker::current().expect("only a worker runs a task inline").run_inline(claim);
    }
}

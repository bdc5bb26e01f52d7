//! Submitting many tasks at once.

use std::iter;
use std::sync::atomic::Ordering::SeqCst;

use super::policy::Route;
use super::rejected::Rejected;
use super::reply::NoHandle;
use super::shared::PoolHandle;
use crate::sync::{fence, scaled};
use crate::task::Job;

/// The most tasks that are queued before workers are woken for them.
const RUN_LENGTH: usize = scaled(256, 2);

impl PoolHandle {
    /// Like [`execute`](Self::execute) for each job in turn, but cheaper: it takes places, and
    /// decides whom to wake, once for up to 256 jobs. The policy applies to each that finds the
    /// pool full, so under [`Wait`](crate::WhenFull::Wait) a batch may be larger than the pool.
    ///
    /// It draws those 256 from the iterator before it submits any, so one that blocks holds them
    /// up.
    ///
    /// # Errors
    ///
    /// The first job that is refused comes back, followed by all those after it.
    ///
    /// ```
    /// let pool = ctlpool::ThreadPool::fixed(2)?;
    /// pool.execute_all((1..=3).map(|page| move || println!("page {page}")))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn execute_all<J: Job<Output = ()>>(
        &self,
        jobs: impl IntoIterator<Item = J>,
    ) -> Result<(), Rejected<Vec<J>>> {
        let (mut jobs, mut run) = (jobs.into_iter().fuse(), Vec::new());
        loop {
            // The iterator is user code, which must not run while places are held for it.
            run.extend(jobs.by_ref().take(RUN_LENGTH));
            if run.is_empty() {
                return Ok(());
            }
            let mut rest = run.drain(..);
            if let Err(rejected) = self.execute_run(&mut rest) {
                return Err(rejected.map(|job| iter::once(job).chain(rest).chain(jobs).collect()));
            }
        }
    }

    fn execute_run<J: Job<Output = ()>>(
        &self,
        jobs: &mut impl ExactSizeIterator<Item = J>,
    ) -> Result<(), Rejected<J>> {
        let pool = &*self.0;
        // Tasks that start a worker go one by one, since each of them decides for itself.
        let ctl = pool.ctl.load();
        let can_grow = ctl.workers() < ctl.max();
        let queued_at_once = match ctl.is_shut_down() || ctl.is_below_core() {
            true => 0,
            false => pool.room_before_growth(ctl, can_grow).min(pool.limits.places()),
        };
        let (mut places, mut baton) = pool.places.take_up_to(jobs.len(), queued_at_once);
        let terms = self.terms();
        while places > 0
            && let Some(vacancy) = baton.as_mut().and_then(|baton| pool.reserve_slot::<J>(baton, 0))
            && let Some(job) = jobs.next()
        {
            terms.fill::<J, NoHandle>(vacancy, job);
            places -= 1;
        }
        drop(baton);
        let queued = jobs.by_ref().take(places).try_for_each(|job| {
            places -= 1;
            terms.send::<J, NoHandle>(job, None, Route::InBatch)
        });
        (0..places).for_each(|_| pool.release_place());
        // Pairs with the fence of a worker that goes to sleep, or retires.
        fence(SeqCst);
        pool.wake_worker_if_needed();
        queued?;
        jobs.try_for_each(|job| self.execute(job))
    }
}

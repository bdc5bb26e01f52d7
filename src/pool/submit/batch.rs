//! Submitting many tasks at once.

use std::iter;
use std::sync::atomic::Ordering::SeqCst;

use super::reply::NoHandle;
use super::submission::{Options, Submission};
use crate::pool::rejected::Rejected;
use crate::pool::shared::{Pool, PoolHandle};
use crate::sync::{fence, scaled};
use crate::task::Job;

/// The most tasks that are queued before workers are woken for them.
const CHUNK: usize = scaled(256, 2);

impl PoolHandle {
    /// Like [`execute`](Self::execute) for each job in turn, but cheaper: it takes room, and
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
        let (mut jobs, mut chunk) = (jobs.into_iter().fuse(), Vec::new());
        loop {
            // The iterator is user code, which must not run while permits are held for it.
            chunk.extend(jobs.by_ref().take(CHUNK));
            if chunk.is_empty() {
                return Ok(());
            }
            let mut rest = chunk.drain(..);
            if let Err(rejected) = execute_chunk(self, &mut rest) {
                return Err(rejected.map(|job| iter::once(job).chain(rest).chain(jobs).collect()));
            }
        }
    }
}

fn execute_chunk<J: Job<Output = ()>>(
    handle: &PoolHandle,
    jobs: &mut impl ExactSizeIterator<Item = J>,
) -> Result<(), Rejected<J>> {
    let pool = &*handle.0;
    {
        let _wake = WakeOnDrop(pool);
        // Only jobs that will simply be queued get their permits together. With more permits held,
        // the first job would take the queue for full, and start a worker.
        let ctl = pool.workers.ctl();
        let ceiling = match ctl.is_shut_down() || ctl.is_below_core() {
            true => 0,
            false => pool.growth_threshold(ctl, !ctl.is_at_max()),
        };
        let mut grant = pool.admission.try_acquire_many(jobs.len(), ceiling);
        let submission = Submission::new(handle, Options::BATCH);
        while !grant.is_empty()
            && let Some(job) = jobs.next()
        {
            submission.execute::<J, NoHandle>(job, &mut grant)?;
        }
    }
    jobs.try_for_each(|job| handle.execute(job))
}

/// Wakes workers for the jobs that have been queued, even if a later one is refused, or panics.
struct WakeOnDrop<'pool>(&'pool Pool);

impl Drop for WakeOnDrop<'_> {
    #[inline]
    fn drop(&mut self) {
        // Pairs with the fence of a worker that goes to sleep, or retires.
        fence(SeqCst);
        self.0.wake_workers();
        self.0.plan_sweep();
    }
}

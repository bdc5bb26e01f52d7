//! The four calls that offer a task to a pool.

use super::policy::{Route, WhenFull};
use super::rejected::{RejectReason, Rejected, SubmitError};
use super::shared::PoolHandle;
use crate::task::{Job, Offer, RawTask, Spot, Task, TaskHandle, Tracker};

impl PoolHandle {
    /// Runs `job` on the pool. If the pool is full, its [policy](WhenFull) decides.
    ///
    /// A [small](crate::is_stored_inline) job costs no allocation. If it panics, the pool's
    /// [`on_panic`](crate::Builder::on_panic) hook is told.
    ///
    /// # Errors
    ///
    /// The job comes back if the policy refuses it, the pool has been shut down, or it needs a
    /// thread that cannot be started.
    ///
    /// ```
    /// let pool = ctlpool::ThreadPool::fixed(2)?;
    /// pool.execute(|| println!("hello"))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn execute<J: Job<Output = ()>>(&self, job: J) -> Result<(), Rejected<J>> {
        self.offer::<J, NoHandle>(job, &self.0.settings.when_full).map(drop)
    }

    /// Like [`execute`](Self::execute), but a full pool gives the job back whatever its policy.
    ///
    /// # Errors
    ///
    /// As `execute`, under [`WhenFull::Reject`].
    #[inline]
    pub fn try_execute<J: Job<Output = ()>>(&self, job: J) -> Result<(), Rejected<J>> {
        self.offer::<J, NoHandle>(job, &WhenFull::Reject).map(drop)
    }

    /// Like [`execute`](Self::execute), with a handle for the outcome. It allocates once.
    ///
    /// # Errors
    ///
    /// As `execute`.
    ///
    /// ```
    /// let pool = ctlpool::ThreadPool::fixed(2)?;
    /// assert_eq!(pool.submit(|| 6 * 7)?.join()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn submit<J: Job>(&self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.offer(job, &self.0.settings.when_full)
    }

    /// Like [`submit`](Self::submit), but a full pool gives the job back whatever its policy.
    ///
    /// # Errors
    ///
    /// As `execute`, under [`WhenFull::Reject`].
    pub fn try_submit<J: Job>(&self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.offer(job, &WhenFull::Reject)
    }

    #[inline]
    fn offer<J: Job, R: Reply<J>>(&self, job: J, policy: &WhenFull) -> Result<R, Rejected<J>> {
        let route = match self.take_place(0) {
            Ok(()) => Ok(Route::Pool),
            Err(RejectReason::Full) => self.route(policy),
            Err(reason) => Err(reason),
        };
        let route = match route {
            Ok(route) => route,
            Err(reason) => return Err(Rejected::new(job, self.refusal(reason))),
        };
        let (mut reply, task) = R::pack(job, self);
        let mut task = Offer::new(task);
        let sent = match route {
            Route::Pool => self.dispatch(&mut task),
            detour => self.send(&mut task, detour),
        };
        match sent {
            Ok(()) => reply.placed(task.spot),
            Err(reason) => {
                // A custom policy that returns some other task has kept ours, and drops that one.
                if let Ok(job) = reply.unpack(task.take(), self) {
                    return Err(Rejected::new(job, self.refusal(reason)));
                }
            }
        }
        Ok(reply)
    }

    #[cold]
    fn refusal(&self, reason: RejectReason) -> SubmitError {
        let pool = &*self.0;
        pool.tallies.rejected.add_one();
        let ctl = pool.ctl.load();
        SubmitError {
            pool_name: pool.settings.name.clone(),
            reason,
            state: ctl.state(),
            threads: ctl.running() as u16,
            unfinished: pool.places.held(),
            completed: pool.completed(),
        }
    }
}

/// What a submitter keeps of its job: nothing, or a handle.
trait Reply<J>: Sized {
    fn pack(job: J, pool: &PoolHandle) -> (Self, RawTask);

    fn placed(&mut self, spot: Option<Spot>);

    /// Recovers the job from a task that came back, if it is the one that was packed.
    fn unpack(&self, task: RawTask, pool: &PoolHandle) -> Result<J, Task>;
}

/// What `execute` keeps. It is empty unless the job is a [`Task`] that is coming home.
struct NoHandle(Option<Tracker>);

impl<J: Job> Reply<J> for NoHandle {
    #[inline]
    fn pack(job: J, pool: &PoolHandle) -> (Self, RawTask) {
        (Self(Task::tracker_for(&job, &*pool.0)), Task::erase(job))
    }

    #[inline]
    fn placed(&mut self, spot: Option<Spot>) {
        if let (Some(tracker), Some(_)) = (&self.0, spot) {
            tracker.note_homecoming();
        }
    }

    #[cold]
    fn unpack(&self, task: RawTask, pool: &PoolHandle) -> Result<J, Task> {
        Task::restore(task, pool.0.clone())
    }
}

impl<J: Job> Reply<J> for TaskHandle<J::Output> {
    #[inline]
    fn pack(job: J, pool: &PoolHandle) -> (Self, RawTask) {
        Self::new(job, pool.0.clone())
    }

    #[inline]
    fn placed(&mut self, spot: Option<Spot>) {
        self.set_spot(spot);
    }

    #[cold]
    fn unpack(&self, task: RawTask, pool: &PoolHandle) -> Result<J, Task> {
        self.take_back(task).map_err(|other| Task::new(other, pool.0.clone()))
    }
}

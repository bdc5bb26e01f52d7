//! The calls that offer a task to a pool.

use super::options::send;
use super::reply::{NoHandle, WithHandle};
use super::submission::Options;
use crate::pool::rejected::Rejected;
use crate::pool::shared::PoolHandle;
use crate::task::{Job, TaskHandle};

impl PoolHandle {
    /// Runs `job` on the pool. If the pool is full, its [policy](crate::WhenFull) decides.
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
        send::<J, NoHandle>(self, Options::PLAIN, job)
    }

    /// Like [`execute`](Self::execute), but a full pool gives the job back whatever its policy.
    ///
    /// # Errors
    ///
    /// As `execute`, under [`Reject`](crate::WhenFull::Reject).
    #[inline]
    pub fn try_execute<J: Job<Output = ()>>(&self, job: J) -> Result<(), Rejected<J>> {
        send::<J, NoHandle>(self, Options::TRY, job)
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
        send::<J, WithHandle<_>>(self, Options::PLAIN, job)
    }

    /// Like [`submit`](Self::submit), but a full pool gives the job back whatever its policy.
    ///
    /// # Errors
    ///
    /// As `execute`, under [`Reject`](crate::WhenFull::Reject).
    pub fn try_submit<J: Job>(&self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        send::<J, WithHandle<_>>(self, Options::TRY, job)
    }

    /// Like [`execute`](Self::execute), but on a full pool it awaits room, whatever the policy and
    /// on any runtime. Futures and threads that wait get room in turn. A future that is kept but no
    /// longer polled loses its turn 5 to 10 ms after it has been woken, and has it back if it is
    /// polled again.
    ///
    /// If the future is dropped before it completes, so is the job, and the pool is as it was.
    ///
    /// # Errors
    ///
    /// As `execute`, under [`Wait`](crate::WhenFull::Wait).
    pub async fn execute_async<J: Job<Output = ()>>(&self, job: J) -> Result<(), Rejected<J>> {
        self.task().execute_async(job).await
    }

    /// Like [`execute_async`](Self::execute_async), with a handle for the outcome.
    ///
    /// # Errors
    ///
    /// As `execute_async`.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// let pool = ctlpool::ThreadPool::fixed(2)?;
    /// let task = pool.submit_async(|| 6 * 7).await?;
    /// assert_eq!(task.await?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub async fn submit_async<J: Job>(&self, job: J) -> Result<TaskHandle<J::Output>, Rejected<J>> {
        self.task().submit_async(job).await
    }
}

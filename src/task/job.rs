//! What a pool can run.

/// Work that a pool can run: any `FnOnce() -> T + Send + 'static`, or a type of your own.
///
/// A job of your own type can be recovered with [`Task::downcast`](crate::Task::downcast), in a
/// custom policy or after [`shutdown_now`](crate::PoolHandle::shutdown_now).
///
/// ```
/// use ctlpool::{Job, ThreadPool};
///
/// struct Square(u64);
///
/// impl Job for Square {
///     type Output = u64;
///
///     fn run(self) -> u64 {
///         self.0 * self.0
///     }
/// }
///
/// let pool = ThreadPool::single()?;
/// assert_eq!(pool.submit(Square(7))?.join()?, 49);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "Runnable", alias = "Callable")]
#[diagnostic::on_unimplemented(
    note = "a job is a `Send + 'static` closure without arguments, or a type that implements `Job`"
)]
pub trait Job: Send + 'static {
    /// What the job returns.
    type Output: Send + 'static;

    /// Does the work.
    fn run(self) -> Self::Output;
}

impl<F, T> Job for F
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    type Output = T;

    #[inline]
    fn run(self) -> T {
        self()
    }
}

//! The public face of a scope.

#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use super::job::ScopedJob;
use super::participant::Participant;
use crate::pool::PoolHandle;

/// Spawns tasks that may borrow anything that lives for `'env`. See [`PoolHandle::scope`].
///
/// A task cannot borrow what ends inside the scope:
///
/// ```compile_fail,E0373
/// # let pool = ctlpool::ThreadPool::single().unwrap();
/// pool.scope(|scope| {
///     let local = 1;
///     scope.spawn(|_| println!("{local}"));
/// });
/// ```
///
/// Nor can it shorten `'env` to do so:
///
/// ```compile_fail
/// # use ctlpool::Scope;
/// fn shorten<'a, 'short>(scope: &'a Scope<'static>) -> &'a Scope<'short> {
///     scope
/// }
/// ```
///
/// The scope cannot be kept:
///
/// ```compile_fail,E0521
/// # let pool = ctlpool::ThreadPool::single().unwrap();
/// let mut kept = None;
/// pool.scope(|scope| kept = Some(scope));
/// ```
///
/// Two tasks cannot both change one value:
///
/// ```compile_fail,E0499
/// # let pool = ctlpool::ThreadPool::single().unwrap();
/// let mut count = 0;
/// pool.scope(|scope| {
///     scope.spawn(|_| count += 1);
///     scope.spawn(|_| count += 1);
/// });
/// ```
///
/// A task must be `Send`, and a `Scope` stays on its thread. Each task gets one of its own:
///
/// ```compile_fail,E0277
/// # let pool = ctlpool::ThreadPool::single().unwrap();
/// pool.scope(|scope| std::thread::scope(|threads| _ = threads.spawn(|| scope.spawn(|_| ()))));
/// ```
#[repr(transparent)]
pub struct Scope<'env> {
    participant: Participant,
    // Invariant, and neither `Send` nor `Sync`.
    _env: PhantomData<*mut &'env ()>,
}

impl<'env> Scope<'env> {
    fn of(participant: &Participant) -> &Self {
        // SAFETY: `Scope` is a transparent wrapper.
        unsafe { &*std::ptr::from_ref(participant).cast() }
    }

    /// Adds a task, which can spawn more through its argument. Up to 48 bytes need no allocation.
    #[inline]
    pub fn spawn(&self, task: impl FnOnce(&Scope<'env>) + Send + 'env) {
        // SAFETY: `'env` outlives the call of `scope`, which does not end until every task has run.
        self.participant.push(unsafe { ScopedJob::new(|participant| task(Self::of(participant))) });
    }
}

impl PoolHandle {
    /// Calls `body`, which may spawn tasks that borrow from the stack, and returns when all of them
    /// have finished.
    ///
    /// This thread runs them too, and no others, while idle workers steal from it. So a scope ends
    /// even if the pool is full, or shut down. To the pool's hooks and counters, each worker's
    /// whole stay is one task. A worker leaves between two of the scope's tasks if another task is
    /// waiting in the pool's queue, and queues up to come back if there is room.
    ///
    /// # Panics
    ///
    /// If `body` or a task does, once every task has finished. Further panics go to `on_panic`.
    ///
    /// ```
    /// let pool = ctlpool::ThreadPool::fixed(4)?;
    /// let mut numbers = [1, 2, 3, 4, 5, 6];
    /// pool.scope(|scope| {
    ///     for pair in numbers.chunks_mut(2) {
    ///         scope.spawn(|_| pair.reverse());
    ///     }
    /// });
    /// assert_eq!(numbers, [2, 1, 4, 3, 6, 5]);
    /// # Ok::<(), ctlpool::BuildError>(())
    /// ```
    pub fn scope<'env, R>(&self, body: impl FnOnce(&Scope<'env>) -> R) -> R {
        Participant::own_scope(self, |participant| body(Scope::of(participant)))
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

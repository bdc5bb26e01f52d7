//! What a thread factory works with.

use std::sync::LazyLock;
use std::{env, fmt, io};

use crate::sync::thread;

pub(crate) type Factory = dyn Fn(NewThread<'_>) -> io::Result<()> + Send + Sync;

/// User code around a worker's life, which it gets as a closure.
pub(crate) type Wrapper = Box<dyn FnOnce(&mut dyn FnMut()) + Send>;

/// Enough for the pool's own frames and for a panic that prints a backtrace, in a debug build too.
const SMALLEST_STACK: usize = 256 << 10;

/// The stack size that std gives a thread.
static DEFAULT_STACK: LazyLock<usize> = LazyLock::new(|| {
    env::var("RUST_MIN_STACK").ok().and_then(|bytes| bytes.parse().ok()).unwrap_or(2 << 20)
});

/// Spawns the worker that a factory has set up, with a stack of that many bytes.
pub(crate) type Spawn<'pool> = dyn FnMut(thread::Builder, usize, Wrapper) -> io::Result<()> + 'pool;

/// A worker thread that a [thread factory](crate::Builder::thread_factory) may adjust, and then
/// start or refuse.
pub struct NewThread<'pool> {
    number: u64,
    builder: thread::Builder,
    stack_size: usize,
    spawn: &'pool mut Spawn<'pool>,
}

impl<'pool> NewThread<'pool> {
    pub(crate) fn new(number: u64, spawn: &'pool mut Spawn<'pool>) -> Self {
        Self { number, builder: thread::Builder::new(), stack_size: *DEFAULT_STACK, spawn }
    }

    /// Counts the pool's attempts to start a thread, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Replaces the thread's name.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { builder: self.builder.name(name.into()), ..self }
    }

    /// Replaces the thread's stack size. One below 256 KiB is raised to that.
    #[must_use]
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: bytes, ..self }
    }

    /// Starts the thread.
    ///
    /// # Errors
    ///
    /// The OS refused.
    pub fn spawn(self) -> io::Result<()> {
        self.spawn_with(|work| work())
    }

    /// Starts the thread, and calls `wrapper` on it with the worker's whole life as a closure: the
    /// place to enter a runtime or to set a scoped variable. If the wrapper ends without having
    /// called the closure, the worker runs after it.
    ///
    /// # Errors
    ///
    /// The OS refused.
    pub fn spawn_with(
        self,
        wrapper: impl FnOnce(&mut dyn FnMut()) + Send + 'static,
    ) -> io::Result<()> {
        (self.spawn)(self.builder, self.stack_size.max(SMALLEST_STACK), Box::new(wrapper))
    }
}

impl fmt::Debug for NewThread<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewThread").field("number", &self.number).finish_non_exhaustive()
    }
}

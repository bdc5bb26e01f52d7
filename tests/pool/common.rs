//! What several of this program's modules share. The waits here fail instead of hanging.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;

use ctlpool::{Builder, Completions, PoolHandle, RejectReason, TaskError, TaskHandle};

use crate::support::{Gate, TIMEOUT, eventually};

/// The limit of a wait that is meant to time out.
pub const BRIEFLY: Duration = Duration::from_millis(5);
/// The delay of a timer that is not meant to fire.
pub const NEVER: Duration = Duration::from_secs(3600);

pub fn this_thread() -> ThreadId {
    thread::current().id()
}

#[track_caller]
pub fn outcome<T>(mut task: TaskHandle<T>) -> Result<T, TaskError> {
    task.join_timeout(TIMEOUT).expect("the task never finished")
}

/// Runs `job` as a task of `pool`, and returns its result.
#[track_caller]
pub fn on_worker<T: Send + 'static>(
    pool: &PoolHandle,
    job: impl FnOnce(&PoolHandle) -> T + Send + 'static,
) -> T {
    outcome(start(pool, job)).unwrap()
}

/// Submits a job that gets a handle to its pool.
pub fn start<T: Send + 'static>(
    pool: &PoolHandle,
    job: impl FnOnce(&PoolHandle) -> T + Send + 'static,
) -> TaskHandle<T> {
    let own = pool.clone();
    pool.submit(move || job(&own)).unwrap()
}

/// Runs `body` on a thread of its own, which is left behind if it hangs.
#[track_caller]
pub fn without_hanging<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> T {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _alive = alive;
        body()
    });
    assert_eq!(ended.recv_timeout(TIMEOUT), Err(RecvTimeoutError::Disconnected), "it hangs");
    thread.join().unwrap_or_else(|payload| resume_unwind(payload))
}

pub fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

pub fn waker_of(wake: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Calls<F>(F);

    impl<F: Fn()> Wake for Calls<F> {
        fn wake(self: Arc<Self>) {
            (self.0)();
        }
    }

    Arc::new(Calls(wake)).into()
}

/// Makes the factory refuse every thread but the first, so that the pool can have no stand-in.
pub fn with_one_thread_ever(builder: Builder) -> Builder {
    builder.thread_factory(|thread| match thread.number() {
        1 => thread.spawn(),
        _ => Err(std::io::Error::other("no more threads")),
    })
}

/// Checks that the pool takes exactly `room` more tasks, and leaves it idle.
#[track_caller]
pub fn assert_room(pool: &PoolHandle, room: usize) {
    let gate = Gate::new();
    let taken = (0..=room).take_while(|_| pool.try_execute(gate.task()).is_ok()).count();
    assert_eq!(taken, room, "the tasks that the pool had room for");
    assert_eq!(pool.try_execute(|| ()).unwrap_err().reason(), RejectReason::Full);
    gate.open();
    eventually("the pool is idle", || pool.wait_idle_timeout(BRIEFLY));
}

/// The ways to wait for one handle.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    Join,
    Next,
    TimedJoin,
    ShortJoins,
    TimedNext,
    ShortNexts,
    Await,
    Polls,
}

impl Wait {
    /// Those that must not run the task on the waiting thread.
    pub const NEVER_INLINE: [Self; 6] = [
        Self::TimedJoin,
        Self::ShortJoins,
        Self::TimedNext,
        Self::ShortNexts,
        Self::Await,
        Self::Polls,
    ];

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        [Self::Join, Self::Next].into_iter().chain(Self::NEVER_INLINE)
    }

    pub fn on<T>(self, mut task: TaskHandle<T>) -> Result<T, TaskError> {
        fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
            let mut found = None;
            eventually("a short wait succeeds", || {
                found = attempt();
                found.is_some()
            });
            found.unwrap()
        }

        let (short, set_of) = (Duration::from_micros(100), |task| Completions::from_iter([task]));
        match self {
            Self::Join => task.join(),
            Self::Next => set_of(task).next().unwrap().1,
            Self::TimedJoin => outcome(task),
            Self::ShortJoins => retry(|| task.join_timeout(short)),
            Self::TimedNext => set_of(task).next_timeout(TIMEOUT).expect("it timed out").1,
            Self::ShortNexts => {
                let mut set = set_of(task);
                retry(|| set.next_timeout(short)).1
            }
            Self::Await => pollster::block_on(task),
            Self::Polls => retry(|| match poll_once(&mut task) {
                Poll::Ready(outcome) => Some(outcome),
                Poll::Pending => None,
            }),
        }
    }
}

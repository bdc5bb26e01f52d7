//! Simulated threads, with std's interface. A panic that ends one fails the whole run.

use std::io;
use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
pub(crate) use std::thread::panicking;
use std::time::Duration;

use super::atomic::AtomicU32;
use super::local::simulated_thread_local;
pub(crate) use crate::machine::yield_now;
use crate::machine::{self, Time, from_duration};

const EMPTY: u32 = 0;
const NOTIFIED: u32 = 1;
const PARKED: u32 = u32::MAX;

simulated_thread_local! {
    static CURRENT: Thread = Thread(Arc::default());
}

#[derive(Clone)]
pub(crate) struct Thread(Arc<AtomicU32>);

impl Thread {
    #[track_caller]
    pub(crate) fn unpark(&self) {
        if self.0.swap(NOTIFIED, Relaxed) == PARKED {
            self.0.wake_one();
        }
    }
}

pub(crate) fn current() -> Thread {
    CURRENT.with(Thread::clone)
}

pub(crate) fn park() {
    park_for(None);
}

pub(crate) fn park_timeout(limit: Duration) {
    park_for(from_duration(limit));
}

fn park_for(limit: Option<Time>) {
    let Thread(token) = current();
    if token.fetch_sub(1, Relaxed) == EMPTY {
        token.wait(PARKED, limit);
        token.swap(EMPTY, Relaxed);
    }
}

pub(crate) fn sleep(length: Duration) {
    AtomicU32::new(0).wait(0, from_duration(length));
}

pub(crate) fn available_parallelism() -> io::Result<NonZero<usize>> {
    Ok(NonZero::new(machine::settings().cores).expect("a machine has a core"))
}

pub(crate) struct Builder {
    stack_size: usize,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self { stack_size: 2 << 20 }
    }

    pub(crate) fn name(self, _name: String) -> Self {
        self
    }

    pub(crate) fn stack_size(self, stack_size: usize) -> Self {
        Self { stack_size }
    }

    pub(crate) fn spawn<T: 'static>(
        self,
        body: impl FnOnce() -> T + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let end = Arc::new(End { result: Mutex::new(None), has_exited: AtomicU32::new(0) });
        let handle = JoinHandle(end.clone());
        machine::spawn(self.stack_size, move || {
            let result = body();
            *end.result.lock().unwrap() = Some(result);
            machine::drop_locals();
            end.has_exited.store(1, Relaxed);
            end.has_exited.wake_one();
        });
        Ok(handle)
    }
}

pub(crate) fn spawn<T: 'static>(body: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
    Builder::new().spawn(body).expect("a simulated spawn does not fail")
}

struct End<T> {
    result: Mutex<Option<T>>,
    has_exited: AtomicU32,
}

pub(crate) struct JoinHandle<T>(Arc<End<T>>);

impl<T> JoinHandle<T> {
    pub(crate) fn is_finished(&self) -> bool {
        self.0.has_exited.load(Relaxed) == 1
    }

    pub(crate) fn join(self) -> std::thread::Result<T> {
        while !self.is_finished() {
            self.0.has_exited.wait(0, None);
        }
        Ok(self.0.result.lock().unwrap().take().expect("the thread has left its result"))
    }
}

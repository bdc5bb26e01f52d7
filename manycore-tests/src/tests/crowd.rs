//! Starts many threads at one moment, and keeps workers busy meanwhile.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::pool::PoolHandle;
use crate::sync::{AtomicU32, thread};

#[derive(Clone, Default)]
pub(super) struct Gate(Arc<AtomicU32>);

impl Gate {
    pub(super) fn open(&self) {
        self.0.store(1, Relaxed);
        self.0.wake_all();
    }

    pub(super) fn wait(&self) {
        while self.0.load(Relaxed) == 0 {
            self.0.wait(0, None);
        }
    }
}

/// Runs `body` on `count` threads, each with its index, and returns their results.
pub(super) fn together<T: 'static>(count: usize, body: impl Fn(usize) -> T + 'static) -> Vec<T> {
    let (body, arrived) = (Rc::new(body), Rc::new(AtomicU32::new(0)));
    let threads = Vec::from_iter((0..count).map(|index| {
        let (body, arrived) = (body.clone(), arrived.clone());
        thread::spawn(move || {
            // Threads that slept here would be woken too far apart to race.
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < count as u32 {
                thread::yield_now();
            }
            body(index)
        })
    }));
    Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
}

/// Returns once each worker is in a task, which lasts until the gate is opened.
pub(super) fn occupy(pool: &PoolHandle, workers: usize) -> Gate {
    let release = Gate::default();
    for _ in 0..workers {
        let started = Gate::default();
        let gates = (started.clone(), release.clone());
        let task = move || {
            gates.0.open();
            gates.1.wait();
        };
        pool.execute(task).unwrap();
        started.wait();
    }
    release
}

//! Waiting, for tests. It knows nothing of the pool.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

/// Longer than anything takes that is going to happen at all.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Waits for a condition that nothing signals.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        thread::sleep(start.elapsed().min(Duration::from_millis(8)) / 8);
    }
}

/// Holds tasks until it is opened, or dropped.
#[derive(Default)]
pub struct Gate(Arc<GateState>);

#[derive(Default)]
struct GateState {
    open: Mutex<bool>,
    opened: Condvar,
    arrivals: AtomicUsize,
}

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn task(&self) -> impl Fn() + Send + Sync + use<> {
        let state = self.0.clone();
        move || {
            state.arrivals.fetch_add(1, SeqCst);
            drop(state.opened.wait_while(state.open.lock().unwrap(), |open| !*open));
        }
    }

    #[track_caller]
    pub fn await_arrivals(&self, count: usize) {
        eventually("the tasks reach the gate", || self.0.arrivals.load(SeqCst) >= count);
    }

    pub fn open(&self) {
        *self.0.open.lock().unwrap() = true;
        self.0.opened.notify_all();
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

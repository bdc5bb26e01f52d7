//! Waiting for a moment at which the pool is idle.

use std::pin::{Pin, pin};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use ctlpool::{PoolHandle, ThreadPool, WhenFull};

use crate::common::{BRIEFLY, on_worker, outcome, poll_once, start, without_hanging};
use crate::support::{Gate, TIMEOUT, held_worker};

const WAITS: [fn(&PoolHandle); 3] = [
    PoolHandle::wait_idle,
    |pool| assert!(pool.wait_idle_timeout(2 * TIMEOUT)),
    |pool| pollster::block_on(pool.idle()),
];

/// Keeps a pool busy, except for the instant between a task's end and the call of its waker.
struct Relay {
    pool: PoolHandle,
    current: Mutex<Option<(Gate, ctlpool::TaskHandle<()>)>>,
    next: mpsc::Sender<()>,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        let gate = Gate::new();
        let mut task = self.pool.submit(gate.task()).unwrap();
        let waker = Waker::from(self.clone());
        assert!(Pin::new(&mut task).poll(&mut Context::from_waker(&waker)).is_pending());
        *self.current.lock().unwrap() = Some((gate, task));
        self.next.send(()).unwrap();
    }
}

impl Relay {
    /// Returns a call that lets the pool be idle for an instant, and one that ends the relay.
    fn on(pool: &PoolHandle) -> (impl Fn() + use<>, impl FnOnce() + use<>) {
        let (next, is_busy) = mpsc::channel();
        let relay = Arc::new(Self { pool: pool.clone(), current: Mutex::default(), next });
        relay.clone().wake();
        is_busy.recv().unwrap();
        let last = relay.clone();
        let blink = move || {
            relay.current.lock().unwrap().as_ref().unwrap().0.open();
            is_busy.recv_timeout(TIMEOUT).unwrap();
        };
        // The handle goes before the gate opens, and takes the waker with it.
        (blink, move || drop(last.current.lock().unwrap().take().map(|(gate, _)| gate)))
    }
}

#[test]
fn every_blocked_waiter_returns_though_a_task_follows_the_idle_moment_at_once() {
    let pool = ThreadPool::fixed(2).unwrap();
    let ((blink, end), (note, returned)) = (Relay::on(&pool), mpsc::channel());
    for wait in WAITS.repeat(4) {
        let (pool, note) = (pool.handle(), note.clone());
        thread::spawn(move || {
            wait(&pool);
            note.send(())
        });
    }
    assert!(returned.recv_timeout(4 * BRIEFLY).is_err(), "the pool has not been idle yet");
    // Nothing shows that a thread has begun to wait, so one that was late gets a few more chances.
    let mut waiting = 4 * WAITS.len();
    for limit in [TIMEOUT / 600, TIMEOUT / 20, TIMEOUT] {
        blink();
        waiting -= (0..waiting).take_while(|_| returned.recv_timeout(limit).is_ok()).count();
    }
    end();
    assert_eq!(waiting, 0);
}

#[test]
fn a_future_counts_the_idle_moments_since_its_call_and_no_earlier_one() {
    let pool = ThreadPool::single().unwrap();
    let (blink, end) = Relay::on(&pool);
    for _ in 0..50 {
        let (mut polled, unpolled, dropped) = (Box::pin(pool.idle()), pool.idle(), pool.idle());
        assert!(poll_once(&mut polled).is_pending());
        drop(dropped);
        blink();
        without_hanging(|| pollster::block_on(async { (polled.await, unpolled.await) }));
    }
    end();
}

#[test]
fn no_waiter_returns_before_its_own_earlier_task_has_finished() {
    let pool = ThreadPool::fixed(2).unwrap();
    let submitters = WAITS.map(|wait| {
        let (pool, finished) = (pool.handle(), Arc::new(AtomicUsize::new(0)));
        thread::spawn(move || {
            for round in 1..=1000 {
                let (own, counter) = (pool.clone(), finished.clone());
                let child = move || _ = counter.fetch_add(1, SeqCst);
                pool.execute(move || own.execute(child).unwrap()).unwrap();
                wait(&pool);
                assert_eq!(finished.load(SeqCst), round);
            }
        })
    });
    without_hanging(|| submitters.map(|submitter| submitter.join().unwrap()));
}

#[test]
fn a_timed_wait_tells_whether_the_pool_has_been_idle() {
    let (pool, gate) = held_worker(1, WhenFull::Reject);
    assert!(!pool.wait_idle_timeout(Duration::ZERO) && !pool.wait_idle_timeout(BRIEFLY));
    gate.open();
    assert!(pool.wait_idle_timeout(Duration::MAX) && pool.wait_idle_timeout(Duration::ZERO));
    assert!(poll_once(&mut pin!(pool.idle())).is_ready());
}

#[test]
fn waiters_return_when_shutdown_now_takes_the_last_tasks() {
    let (pool, gate) = held_worker(1, WhenFull::Reject);
    pool.execute(|| ()).unwrap();
    let (idle, _kept) = (pool.idle(), pool.shutdown_now());
    gate.open();
    without_hanging(|| pollster::block_on(idle));
}

#[test]
fn on_a_worker_the_timed_form_says_no_and_the_future_panics() {
    let pool = ThreadPool::single().unwrap();
    assert!(!on_worker(&pool, |pool| pool.wait_idle_timeout(Duration::MAX)));
    assert!(outcome(start(&pool, |pool| pollster::block_on(pool.idle()))).is_err());
}

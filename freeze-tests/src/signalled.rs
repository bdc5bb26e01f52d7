//! Pauses a thread with a signal, wherever it happens to be. That works on any queue, so it can
//! compare ours with crossbeam's `ArrayQueue`.

#![allow(unsafe_code)]

use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;

use crate::queue::ring::Ring;
use crate::task::{Offer, RawTask};
use crate::waiting::{TIMEOUT, eventually};

const SLOTS: usize = 256;

/// Tells the signal handler to keep its thread paused.
static HOLD: AtomicBool = AtomicBool::new(false);
/// Whether a thread is paused in the signal handler.
static HELD: AtomicBool = AtomicBool::new(false);

extern "C" fn hold_here(_signal: libc::c_int) {
    HELD.store(true, SeqCst);
    while HOLD.load(SeqCst) {
        thread::sleep(Duration::from_micros(50));
    }
    HELD.store(false, SeqCst);
}

/// Pauses a thread that pushes and pops, up to `pauses` times. During each pause another thread
/// pushes and pops enough to go round the queue four times. Returns the number of the first pause
/// in which it did not finish within `limit`.
fn first_stall(
    push_and_pop: impl Fn() + Send + Sync + 'static,
    pauses: usize,
    limit: Duration,
) -> Option<usize> {
    let done = Arc::new(AtomicBool::new(false));
    let push_and_pop = Arc::new(push_and_pop);
    let (victim_done, victim_work) = (done.clone(), push_and_pop.clone());
    let victim = thread::spawn(move || {
        while !victim_done.load(SeqCst) {
            victim_work();
        }
    });
    let stall = (1..=pauses).find(|_| {
        HOLD.store(true, SeqCst);
        // SAFETY: the victim has not been joined.
        assert_eq!(unsafe { libc::pthread_kill(victim.as_pthread_t(), libc::SIGUSR1) }, 0);
        eventually("the victim pauses", || HELD.load(SeqCst));
        let (finished, laps) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..4 * SLOTS).for_each(|_| push_and_pop());
                finished.send(())
            });
            let stalled = laps.recv_timeout(limit).is_err();
            HOLD.store(false, SeqCst);
            eventually("the victim resumes", || !HELD.load(SeqCst));
            stalled
        })
    });
    done.store(true, SeqCst);
    victim.join().unwrap();
    stall
}

#[test]
fn a_paused_thread_stalls_an_array_queue_but_not_the_ring() {
    // SAFETY: the handler only uses atomics and sleeps, which are safe in a signal handler.
    unsafe { libc::signal(libc::SIGUSR1, hold_here as *const () as libc::sighandler_t) };

    let ring = Ring::with_room_for(SLOTS);
    let through_ring = move || {
        assert!(ring.push(&mut Offer::new(RawTask::new(|| ()))));
        drop(ring.pop().unwrap().into_task());
    };
    assert_eq!(first_stall(through_ring, 500, TIMEOUT), None);

    let queue = ArrayQueue::new(SLOTS);
    let through_array_queue = move || queue.push(()).and(queue.pop().ok_or(())).unwrap();
    let stall = first_stall(through_array_queue, 500, Duration::from_secs(1));
    println!("ArrayQueue stalled at pause {}", stall.expect("ArrayQueue never stalled"));
}

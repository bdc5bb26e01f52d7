//! Cases for two cores, each of which returns nanoseconds. This file is compiled twice: against the
//! real library and std, and against the simulated ones.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::{AtomicU64, Builder, Instant, spin_loop, thread};

type Word = CachePadded<AtomicU64>;
type Case = (&'static str, fn() -> f64);

pub(crate) const CASES: &[Case] = &[
    ("bare hand-over, with a clock read", hand_over),
    ("fetch-and-add by two threads, 6 pauses apart", contended_add),
    ("flood, 1 to 1", || flood(1, 1, 200_000, || ())),
    ("flood, 1 to 2", || flood(1, 2, 200_000, || ())),
    ("flood, 4 to 4", || flood(4, 4, 100_000, || ())),
    ("tasks of 1 us, 1 to 2", || flood(1, 2, 30_000, || spin_for(Duration::from_micros(1)))),
    ("submit to start, 2 us apart", || submits(Duration::from_micros(2), 3000).to_start),
    ("submit and join", submit_and_join),
    ("submit to start, on a sleeping pool", || submits(Duration::from_millis(1), 30).to_start),
    ("inside execute, on a sleeping pool", || submits(Duration::from_millis(1), 30).inside),
];

fn nanos_since(start: Instant) -> u64 {
    start.elapsed().as_nanos() as u64
}

fn spin_for(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {}
}

fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        spin_loop();
    }
}

fn median(mut samples: Vec<u64>) -> f64 {
    samples.sort_unstable();
    samples[samples.len() / 2] as f64
}

/// The median over batches of 100 calls, for each call.
fn time_each(mut call: impl FnMut()) -> f64 {
    let time_batch = |_| {
        let start = Instant::now();
        (0..100).for_each(|_| call());
        nanos_since(start)
    };
    median(Vec::from_iter((0..100).map(time_batch))) / 100.0
}

/// Runs `measure` while another thread calls `step` again and again.
fn beside(mut step: impl FnMut() + Send + 'static, measure: impl FnOnce() -> f64) -> f64 {
    let phase = Arc::new(Word::default());
    let others_phase = phase.clone();
    let other = thread::spawn(move || {
        others_phase.store(1, Relaxed);
        while others_phase.load(Relaxed) == 1 {
            step();
        }
    });
    wait_until(|| phase.load(Relaxed) == 1);
    let result = measure();
    phase.store(2, Relaxed);
    other.join().unwrap();
    result
}

/// Runs `measure` with two words, while another thread answers each new value of the first by
/// storing `reply` of it in the second.
fn with_echo(
    reply: impl Fn(u64) -> u64 + Send + 'static,
    measure: impl FnOnce(&Word, &Word) -> f64,
) -> f64 {
    let words = Arc::new(<[Word; 2]>::default());
    let (others, mut last) = (words.clone(), 0);
    let echo = move || match others[0].load(Acquire) {
        value if value == last => spin_loop(),
        value => {
            others[1].store(reply(value), Release);
            last = value;
        }
    };
    beside(echo, || measure(&words[0], &words[1]))
}

/// Half a round trip between two threads, from which the transfer time is worked out.
pub(crate) fn ping_pong() -> f64 {
    let measure = |ping: &Word, pong: &Word| {
        let mut count = 0;
        time_each(|| {
            count += 1;
            ping.store(count, Release);
            wait_until(|| pong.load(Acquire) == count);
        })
    };
    with_echo(|count| count, measure) / 2.0
}

fn hand_over() -> f64 {
    let origin = Instant::now();
    let measure = |ping: &Word, pong: &Word| {
        let sample = |_| {
            spin_for(Duration::from_micros(2));
            let sent = nanos_since(origin);
            ping.store(sent, Release);
            wait_until(|| pong.load(Acquire) >= sent);
            pong.load(Acquire) - sent
        };
        median(Vec::from_iter((0..2000).map(sample)))
    };
    with_echo(move |sent| nanos_since(origin).max(sent), measure)
}

fn contended_add() -> f64 {
    let word = Arc::new(Word::default());
    let add = move || {
        word.fetch_add(1, Relaxed);
        (0..6).for_each(|_| spin_loop());
    };
    beside(add.clone(), || time_each(add))
}

fn flood(
    submitters: usize,
    workers: usize,
    each: usize,
    task: impl Fn() + Copy + Send + 'static,
) -> f64 {
    let pool = Builder::fixed(workers).prestart(true).build().unwrap();
    let start = Instant::now();
    let threads = Vec::from_iter((0..submitters).map(|_| {
        let pool = pool.handle();
        thread::spawn(move || (0..each).for_each(|_| pool.execute(task).unwrap()))
    }));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    pool.wait_idle();
    nanos_since(start) as f64 / (submitters * each) as f64
}

struct Medians {
    to_start: f64,
    inside: f64,
}

fn submits(gap: Duration, count: usize) -> Medians {
    let pool = Builder::fixed(1).prestart(true).build().unwrap();
    let starts = Arc::new(Vec::from_iter((0..count).map(|_| Word::default())));
    let mut insides = Vec::new();
    for index in 0..count {
        spin_for(gap);
        let (starts, sent) = (starts.clone(), Instant::now());
        pool.execute(move || starts[index].store(nanos_since(sent), Relaxed)).unwrap();
        insides.push(nanos_since(sent));
    }
    pool.wait_idle();
    let starts = Vec::from_iter(starts.iter().map(|start| start.load(Relaxed)));
    Medians { to_start: median(starts), inside: median(insides) }
}

fn submit_and_join() -> f64 {
    let pool = Builder::fixed(1).prestart(true).build().unwrap();
    time_each(|| pool.submit(|| ()).unwrap().join().unwrap())
}

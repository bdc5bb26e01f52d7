//! An order gateway: a pinned thread hands risk checks to pinned, spinning workers. In a burst,
//! cancels overtake new orders, stale orders expire, and a full pool rejects the rest.
//!
//! Run it with `cargo run --release --example gateway`.

use std::error::Error;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{hint, thread};

use ctlpool::{Builder, Idle, Queue, RejectReason};

const MESSAGES: usize = 100_000;
/// Each cycle of messages ends in a burst, which arrives with no gaps.
const CYCLE: usize = 2_000;
const BURST: usize = 1_000;
const GAP: Duration = Duration::from_micros(40);
const RISK_CHECK: Duration = Duration::from_micros(5);
/// Shorter than the time to drain a full queue, so some orders of each burst expire.
const STALE_AFTER: Duration = Duration::from_micros(500);
const CAPACITY: usize = 512;

/// The time from each message's arrival to the end of its check. Each message has its own slot, so
/// workers never wait for each other to record a time.
static LATENCIES: [OnceLock<Duration>; MESSAGES] = [const { OnceLock::new() }; MESSAGES];

fn main() -> Result<(), Box<dyn Error>> {
    let cpus = core_affinity::get_core_ids().unwrap_or_default();
    // Spinning helps only if each thread has a CPU to itself, and only Linux can pin a pool.
    let pinned = cfg!(target_os = "linux") && cpus.len() > 1;

    let builder = Builder::new().name("risk").queue(Queue::priority(2, CAPACITY)).prestart(true);
    let pool = if pinned {
        let workers: Vec<_> = cpus[1..].iter().take(2).map(|cpu| cpu.id).collect();
        println!("gateway on CPU {}, spinning workers on {workers:?}", cpus[0].id);
        builder.pin_each_to(workers).idle(Idle::Spin).build()?
    } else {
        println!("no CPU to pin a worker to: expect worse latencies");
        builder.core_threads(1).build()?
    };
    if pinned && !core_affinity::set_for_current(cpus[0]) {
        eprintln!("could not pin the gateway thread");
    }
    // On a shared CPU, a busy wait would starve the worker.
    let relax = if pinned { hint::spin_loop } else { thread::yield_now };

    let (mut rejected, mut retried) = (0, 0);
    for id in 0..MESSAGES {
        let arrived = receive(id, relax);
        // A task that can expire needs no allocation if its captures fit in 40 bytes.
        let check = move || check_risk(id, arrived);

        if is_cancel(id) {
            // A cancel must not be lost, and all levels share the capacity: retry until it fits.
            let mut was_full = false;
            while let Err(refusal) = pool.task().priority(1).try_execute(check) {
                if refusal.reason() != RejectReason::Full {
                    return Err(refusal.into());
                }
                was_full = true;
                relax();
            }
            retried += usize::from(was_full);
        } else if pool.task().expires_in(STALE_AFTER).try_execute(check).is_err() {
            // A prompt refusal serves the client better than a late fill.
            rejected += 1;
        }
    }

    // The pool's statistics are exact only once it is idle.
    pool.wait_idle();
    let expired = usize::try_from(pool.stats().expired)?;
    let (cancel_ids, order_ids): (Vec<_>, Vec<_>) = (0..MESSAGES).partition(|&id| is_cancel(id));
    let (cancels, orders) = (sorted_latencies(&cancel_ids), sorted_latencies(&order_ids));

    let checked = orders.len();
    println!(
        "{} orders: {checked} checked, {expired} expired, {rejected} rejected",
        order_ids.len()
    );
    println!("{} cancels: {retried} had to wait for room", cancel_ids.len());
    println!("\n{:8}{:>10}{:>10}{:>10}{:>10}", "", "p50", "p90", "p99", "max");
    // Expired orders have no latency, so the orders' percentiles leave out the longest waits.
    print_percentiles("orders", &orders);
    print_percentiles("cancels", &cancels);

    assert_eq!(checked + expired + rejected, order_ids.len(), "an order is unaccounted for");
    assert_eq!(cancels.len(), cancel_ids.len(), "a cancel was lost");
    Ok(())
}

fn is_cancel(id: usize) -> bool {
    id.is_multiple_of(20)
}

/// Stands in for polling a socket. Returns the time at which the message arrived.
fn receive(id: usize, relax: fn()) -> Instant {
    if id % CYCLE < CYCLE - BURST {
        busy_wait(GAP, relax);
    }
    Instant::now()
}

/// Stands in for checking prices and positions against their limits.
fn check_risk(id: usize, arrived: Instant) {
    busy_wait(RISK_CHECK, hint::spin_loop);
    LATENCIES[id].set(arrived.elapsed()).expect("a message is checked only once");
}

/// Waits in a loop, because a sleep cannot be as short as a few microseconds.
fn busy_wait(time: Duration, relax: fn()) {
    let start = Instant::now();
    while start.elapsed() < time {
        relax();
    }
}

fn sorted_latencies(ids: &[usize]) -> Vec<Duration> {
    let mut latencies: Vec<_> = ids.iter().filter_map(|&id| LATENCIES[id].get().copied()).collect();
    latencies.sort_unstable();
    latencies
}

fn print_percentiles(label: &str, sorted: &[Duration]) {
    // On a busy machine, every order may have expired.
    let Some(last) = sorted.len().checked_sub(1) else { return };
    let [p50, p90, p99, max] = [50, 90, 99, 100].map(|percent| sorted[last * percent / 100]);
    println!("{label:8}{p50:>10.1?}{p90:>10.1?}{p99:>10.1?}{max:>10.1?}");
}

//! Sends a burst of 100,000 notifications through a pool that holds 10,050, and accounts for each.
//!
//! ```sh
//! cargo run --release --features overflow --example notifications
//! cargo run --release --features rabbitmq --example notifications -- amqp://localhost/%2f
//! ```

use std::collections::VecDeque;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, thread};

use ctlpool::overflow::{
    Attempt, FileStore, HandlerResult, OverflowBuilder, OverflowHandle, Place,
};
use ctlpool::{Queue, ThreadPool};
use serde::{Deserialize, Serialize};

const USERS: usize = 100_000;
/// How many unconfirmed sends the sender allows: fewer than the overflow buffer holds.
const IN_FLIGHT: usize = 8_000;
const TIME_LIMIT: Duration = Duration::from_secs(55);

#[derive(Serialize, Deserialize)]
struct Notification {
    /// Distinguishes this run's jobs from those that an interrupted run has left on a broker.
    run: u64,
    user: usize,
    text: String,
}

/// Stands in for a mail server, which is slow, sometimes busy, and does not know some users.
fn deliver(notification: &Notification, attempt: Attempt) -> HandlerResult {
    thread::sleep(Duration::from_millis(2));
    match notification.user {
        user if user % 25_000 == 1 => Err(format!("user {user} is unknown").into()),
        user if user % 1_000 == 0 && attempt.number == 1 => Err("the server is busy".into()),
        _ => Ok(()),
    }
}

fn open_store(pool: &ThreadPool, folder: &Path) -> Result<OverflowBuilder, Box<dyn Error>> {
    match env::args().nth(1) {
        None => Ok(pool.overflow_to(FileStore::open(folder.join("notifications.redb"))?)),
        #[cfg(feature = "rabbitmq")]
        Some(url) => {
            Ok(pool
                .overflow_to(ctlpool::overflow::RabbitMq::connect(&url, "ctlpool-notifications")?))
        }
        #[cfg(not(feature = "rabbitmq"))]
        Some(_) => Err("a broker's URL needs --features rabbitmq".into()),
    }
}

/// Returns how many notifications went straight to the pool.
fn send_burst(
    jobs: &OverflowHandle<Notification>,
    run: u64,
) -> Result<usize, Box<dyn Error + Send + Sync>> {
    let (mut receipts, mut in_pool) = (VecDeque::new(), 0);
    for user in 0..USERS {
        receipts.push_back(jobs.send_nowait(Notification {
            run,
            user,
            text: format!("Hello, user {user}"),
        })?);
        let keep = if user + 1 < USERS { IN_FLIGHT } else { 0 };
        for receipt in receipts.drain(..receipts.len().saturating_sub(keep)) {
            in_pool += usize::from(receipt.wait()?.place == Place::Pool);
        }
    }
    Ok(in_pool)
}

fn main() -> Result<(), Box<dyn Error>> {
    let pool = ThreadPool::builder()
        .name("notify")
        .core_threads(50)
        .queue(Queue::bounded(10_000))
        .build()?;
    let folder = tempfile::tempdir()?;
    let deliveries: Arc<[AtomicU32]> = (0..USERS).map(|_| AtomicU32::new(0)).collect();
    let (ledger, run) = (deliveries.clone(), fastrand::u64(..));
    let jobs = open_store(&pool, folder.path())?
        .attempts(3)
        .backoff(Duration::from_millis(100), Duration::from_secs(1))
        .start(move |notification: &Notification, attempt| {
            if notification.run == run {
                deliver(notification, attempt)?;
                ledger[notification.user].fetch_add(1, Relaxed);
            }
            Ok(())
        })?;
    jobs.delete_dead_letters(|_| true)?;
    let users_with =
        |enough: u32| deliveries.iter().filter(|count| count.load(Relaxed) >= enough).count();

    let start = Instant::now();
    let sender = thread::spawn({
        let jobs = jobs.handle();
        move || send_burst(&jobs, run)
    });
    let mut sender = Some(sender);
    let mut in_pool = 0;
    println!("seconds   queued   stored  retried  delivered  dead");
    while users_with(1) + (jobs.stats().dead_lettered as usize) < USERS || sender.is_some() {
        thread::sleep(Duration::from_millis(500));
        let (stats, seconds) = (jobs.stats(), start.elapsed().as_secs_f64());
        let (queued, delivered) = (pool.stats().queued, users_with(1));
        println!(
            "{seconds:7.1} {queued:8} {:8} {:8} {delivered:10} {:5}",
            stats.stored, stats.retried, stats.dead_lettered
        );
        if let Some(finished) = sender.take_if(|sender| sender.is_finished()) {
            in_pool = finished
                .join()
                .expect("the sender does not panic")
                .map_err(|error| error.to_string())?;
        }
        if start.elapsed() > TIME_LIMIT {
            return Err("the burst took too long".into());
        }
    }

    println!("\n{USERS} sent: {in_pool} to the pool, and {} to the store", USERS - in_pool);
    println!("{} delivered, {} of them more than once", users_with(1), users_with(2));
    let letters = jobs.dead_letters(USERS)?;
    for letter in &letters {
        println!(
            "dead letter {}, after {} attempts: {}",
            letter.id, letter.attempts, letter.reason
        );
    }
    jobs.delete_dead_letters(|_| true)?;
    let unfinished = jobs.shutdown(Duration::from_secs(3));
    assert!(unfinished.unstored.is_empty() && users_with(1) + letters.len() == USERS);
    println!("All {USERS} are accounted for.");
    Ok(())
}

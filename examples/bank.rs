//! A pool shown as a bank: two windows are open (core threads), three more can open (up to the
//! max), and six seats are the queue.
//!
//! Customers are tasks, and stay at their window until closing time. Every figure and every number
//! in the drawing is read from the live pool, or reported by a task.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use ctlpool::{BuildError, Queue, SubmitError, ThreadPool, WhenFull};

const WINDOWS: usize = 5;
const SEATS: usize = 6;

#[derive(Default)]
struct Floor {
    at_windows: BTreeSet<u32>,
    served_at_the_door: BTreeSet<u32>,
    closing: bool,
}

struct Bank {
    pool: ThreadPool,
    floor: Arc<(Mutex<Floor>, Condvar)>,
    doorman: ThreadId,
}

impl Bank {
    fn open(policy: WhenFull) -> Result<Self, BuildError> {
        let pool = ThreadPool::builder()
            .name("bank")
            .core_threads(2)
            .max_threads(WINDOWS)
            .keep_alive(Duration::from_secs(6))
            .queue(Queue::bounded(SEATS))
            .when_full(policy)
            .build()?;
        Ok(Self { pool, floor: Arc::default(), doorman: thread::current().id() })
    }

    /// Lets a customer in, and waits until each open window has someone at it.
    fn admit(&self, customer: u32) -> Result<(), SubmitError> {
        let (shared, doorman) = (self.floor.clone(), self.doorman);
        self.pool.execute(move || {
            let (floor, changed) = &*shared;
            let mut floor = floor.lock().unwrap();
            if thread::current().id() == doorman {
                floor.served_at_the_door.insert(customer);
                return;
            }
            floor.at_windows.insert(customer);
            changed.notify_all();
            drop(changed.wait_while(floor, |floor| !floor.closing));
        })?;

        let (floor, changed) = &*self.floor;
        let open = self.pool.stats().threads;
        drop(changed.wait_while(floor.lock().unwrap(), |floor| floor.at_windows.len() < open));
        Ok(())
    }

    fn draw(&self) -> String {
        let (floor, stats) = (self.floor.0.lock().unwrap(), self.pool.stats());
        let open: String =
            floor.at_windows.iter().map(|customer| format!("[{customer:2}]")).collect();
        format!(
            "{open}{}  {}{}   {:2} tasks on {} threads",
            " -- ".repeat(WINDOWS - stats.threads),
            " o".repeat(stats.queued),
            " .".repeat(SEATS - stats.queued),
            stats.active + stats.queued,
            stats.threads,
        )
    }

    /// Serves everyone who is inside, and returns the record of who was served.
    fn close(self) -> Floor {
        self.floor.0.lock().unwrap().closing = true;
        self.floor.1.notify_all();
        drop(self.pool);
        std::mem::take(&mut self.floor.0.lock().unwrap())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("Core 2, max {WINDOWS}, queue {SEATS}.\n");
    println!("customer  windows                seats");
    let bank = Bank::open(WhenFull::Reject)?;
    for customer in 1..=12 {
        let answer = bank.admit(customer);
        println!("{customer:8}  {}", bank.draw());
        if let Err(refusal) = answer {
            println!("\n{refusal}");
        }
    }
    bank.close();

    println!("\nThe 12th customer under each of Java's policies:\n");
    for policy in
        [WhenFull::Reject, WhenFull::CallerRuns, WhenFull::Discard, WhenFull::DiscardOldest]
    {
        let name = format!("{policy:?}");
        let bank = Bank::open(policy)?;
        let refused: Vec<u32> =
            (1..=12).filter(|&customer| bank.admit(customer).is_err()).collect();
        let Floor { at_windows, served_at_the_door, .. } = bank.close();
        let is_accounted_for = |customer: &u32| {
            at_windows.contains(customer)
                || served_at_the_door.contains(customer)
                || refused.contains(customer)
        };
        let dropped: Vec<u32> = (1..=12).filter(|customer| !is_accounted_for(customer)).collect();

        let fates = [
            ("refused", refused),
            ("run by the caller", Vec::from_iter(served_at_the_door)),
            ("dropped", dropped),
        ];
        for (fate, customers) in fates.iter().filter(|(_, customers)| !customers.is_empty()) {
            println!(
                "{name:>13}: {:26} served {:?}",
                format!("{fate} {customers:?},"),
                Vec::from_iter(&at_windows)
            );
        }
    }
    Ok(())
}

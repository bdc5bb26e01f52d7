//! A policy that recovers a job by its type: a full pool forwards receipts to a spare one, and
//! refuses everything else.

use std::error::Error;
use std::sync::mpsc;
use std::thread;

use ctlpool::{Builder, Job, PoolHandle, Queue, Task, WhenFull};

struct SendReceipt {
    order: u32,
}

impl Job for SendReceipt {
    type Output = ();

    fn run(self) {
        println!("receipt {} sent by {}", self.order, thread::current().name().unwrap_or_default());
    }
}

fn forward_receipts(task: Task, spare: &PoolHandle) -> Result<(), Task> {
    let receipt = task.downcast::<SendReceipt>()?;
    println!("receipt {} found the pool full", receipt.order);
    if let Err(rejected) = spare.execute(receipt) {
        rejected.into_inner().run();
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let spare = Builder::single().name("spare").build()?;
    let to_spare = spare.handle();
    let pool = Builder::single()
        .name("mail")
        .queue(Queue::bounded(2))
        .when_full(WhenFull::custom(move |task, _full_pool| forward_receipts(task, &to_spare)))
        .build()?;

    let (resume, stalled) = mpsc::channel::<()>();
    pool.execute(move || _ = stalled.recv())?;
    for order in 1..=4 {
        pool.execute(SendReceipt { order })?;
    }
    if let Err(rejected) = pool.execute(|| println!("newsletter sent")) {
        println!("the newsletter has to wait: {rejected}");
    }
    drop(resume);
    Ok(())
}

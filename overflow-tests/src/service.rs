//! A program that sends and runs jobs, for the tests to start, deprive of disk space, and kill.
//!
//! `service VERSION SENDS STORE [QUEUE]` sends that many jobs, and shuts down when its input ends.
//! It prints a line for each job that was `stored`, went to the `pool`, was `refused`, `ran`, or
//! was left `unstored`.

use std::error::Error;
use std::io::{Read, stdin};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use ctlpool::overflow::{Cause, FileStore, OverflowBuilder, Place, RabbitMq, Storable};
use ctlpool::{Queue, ThreadPool};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
enum Version1 {
    Email(String),
}

#[derive(Serialize, Deserialize)]
enum Version2 {
    Email(String),
    Push(String),
}

fn serve<J: Storable>(
    layer: OverflowBuilder,
    sends: u64,
    job: fn(u64) -> J,
) -> Result<(), Box<dyn Error>> {
    let retry = Duration::from_millis(2);
    let jobs = layer.attempts(2).backoff(retry, retry).start(|_: &J, attempt| {
        // The work, which keeps the pool full.
        thread::sleep(Duration::from_micros(500));
        if attempt.number == 1 && u128::from(attempt.id) % 10 == 0 {
            return Err("one job in ten needs a second attempt".into());
        }
        println!("ran {}", attempt.id);
        Ok(())
    })?;
    println!("started");

    let is_ending = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for first in (0..sends).step_by(8).take_while(|_| !is_ending.load(Relaxed)) {
                let burst: Vec<_> =
                    (first..sends).take(8).map(|n| jobs.send_nowait(job(n))).collect();
                for receipt in burst {
                    match receipt.and_then(|receipt| receipt.wait()) {
                        Ok(sent) if sent.place == Place::Store => println!("stored {}", sent.id),
                        Ok(sent) => println!("pool {}", sent.id),
                        Err(unstored) => match unstored.cause() {
                            Cause::Store(error) => println!("refused {:?} {error}", error.kind()),
                            other => println!("refused {other}"),
                        },
                    }
                }
            }
            println!("finished");
        });
        _ = stdin().read_to_end(&mut Vec::new());
        is_ending.store(true, Relaxed);
    });
    for job in jobs.shutdown(Duration::from_secs(30)).unstored {
        println!("unstored {}", job.id());
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let pool = ThreadPool::builder().core_threads(2).queue(Queue::bounded(2)).build()?;
    let layer = match &arguments[2..] {
        [url, queue] => pool.overflow_to(RabbitMq::connect(url, queue)?),
        other => pool.overflow_to(FileStore::open(&other[0])?),
    };
    fn text() -> String {
        "text ".repeat(40)
    }
    match (arguments[0].as_str(), arguments[1].parse()?) {
        ("1", sends) => serve(layer, sends, |_| Version1::Email(text())),
        (_, sends) => {
            serve(layer, sends, |n| [Version2::Email, Version2::Push][n as usize % 2](text()))
        }
    }
}

//! Overflow, beside the same work done by hand. The RabbitMQ cases need `scripts/with-rabbitmq`.

use std::collections::VecDeque;
use std::env;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use ctlpool::overflow::{FileStore, Overflow, Place, RabbitMq, Store};
use ctlpool::{Queue, ThreadPool};
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use pollster::block_on;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::case::{Case, on_threads, timed};
use super::progress::{await_tasks, finish};

const IN_FLIGHT: usize = 4096;

/// About 256 bytes of JSON.
#[derive(Serialize, Deserialize)]
struct Message {
    user: u64,
    text: String,
}

fn message(user: u64) -> Message {
    Message { user, text: "x".repeat(232) }
}

/// On the disk that holds the build, since the system's temporary folder may be in memory.
fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn file_in(folder: &TempDir) -> FileStore {
    FileStore::open(folder.path().join("jobs.redb")).unwrap()
}

/// A layer whose pool takes nothing, so that every job spills and none comes back.
fn spilling_to(store: impl Store) -> Overflow<Message> {
    let pool = ThreadPool::single().unwrap();
    pool.shutdown();
    pool.overflow_to(store).start(|_, _| Ok(())).unwrap()
}

fn spill(jobs: &Overflow<Message>, count: u64) -> Duration {
    timed(|| {
        let mut receipts = VecDeque::new();
        for user in 0..count {
            receipts.push_back(jobs.send_nowait(message(user)).unwrap());
            let keep = if user + 1 < count { IN_FLIGHT } else { 0 };
            for receipt in receipts.drain(..receipts.len().saturating_sub(keep)) {
                assert_eq!(receipt.wait().unwrap().place, Place::Store);
            }
        }
    })
}

/// Times `operation` on a share of `count`, since it would be far too slow on all.
fn sampled(count: u64, threads: u64, operation: impl Fn(u64) + Sync) -> Duration {
    let sample = count.div_ceil(50);
    timed(|| on_threads(threads, sample, operation)).mul_f64(count as f64 / sample as f64)
}

type Jobs<'transaction> = redb::Table<'transaction, u64, &'static [u8]>;

fn commit(database: &redb::Database, change: impl FnOnce(&mut Jobs<'_>)) {
    let transaction = database.begin_write().unwrap();
    change(&mut transaction.open_table(redb::TableDefinition::new("jobs")).unwrap());
    transaction.commit().unwrap();
}

fn with_commit_per_job(case: Case, threads: u64) -> Case {
    let create = || {
        let folder = folder();
        (redb::Database::create(folder.path().join("plain.redb")).unwrap(), folder)
    };
    case.with("one redb commit per job", create, move |(database, _), count| {
        sampled(count, threads, |user| {
            let json = serde_json::to_vec(&message(user)).unwrap();
            commit(database, |table| _ = table.insert(user, &*json).unwrap());
        })
    })
}

/// A channel with confirms, which deletes its queue in the end.
struct Plain {
    channel: Channel,
    queue: String,
    _connection: Connection,
    _runtime: async_rs::TokioRuntime,
}

impl Plain {
    fn connect(url: &str) -> Self {
        let runtime = async_rs::Runtime::tokio().unwrap();
        let connection =
            block_on(Connection::connect_with_runtime(url, Default::default(), runtime.clone()))
                .unwrap();
        let channel = block_on(connection.create_channel()).unwrap();
        block_on(channel.confirm_select(Default::default())).unwrap();
        Self {
            channel,
            queue: format!("bench-{}", fastrand::u64(..)),
            _connection: connection,
            _runtime: runtime,
        }
    }

    fn with_queue(self, kind: &str) -> Self {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
        block_on(self.channel.queue_declare(
            self.queue.as_str().into(),
            QueueDeclareOptions::durable(),
            arguments,
        ))
        .unwrap();
        self
    }

    fn publish_and_wait(&self, count: u64) -> Duration {
        sampled(count, 1, |user| {
            let (json, persistent) = (
                serde_json::to_vec(&message(user)).unwrap(),
                BasicProperties::default().with_delivery_mode(2),
            );
            let options = BasicPublishOptions { mandatory: true, ..Default::default() };
            let sent = self.channel.basic_publish(
                "".into(),
                self.queue.as_str().into(),
                options,
                &json,
                persistent,
            );
            assert!(block_on(async { sent.await?.await }).unwrap().is_ack());
        })
    }
}

impl Drop for Plain {
    fn drop(&mut self) {
        for queue in [self.queue.clone(), format!("{}.dead", self.queue)] {
            _ = block_on(self.channel.queue_delete(queue.into(), Default::default()));
        }
    }
}

fn broker_case(url: String) -> Case {
    let (ours, plain) = (url.clone(), url);
    let layer = move || {
        let cleaner = Plain::connect(&ours);
        (spilling_to(RabbitMq::connect(&ours, &cleaner.queue).unwrap()), cleaner)
    };
    Case::new("overflow to RabbitMQ, with receipts", 20_000)
        .with("ctlpool", layer, |(jobs, _), count| spill(jobs, count))
        .with(
            "publish and wait",
            move || Plain::connect(&plain).with_queue("quorum"),
            Plain::publish_and_wait,
        )
}

/// A pool that has room for a whole round.
fn roomy() -> ThreadPool {
    ThreadPool::builder()
        .core_threads(1)
        .queue(Queue::bounded(8192))
        .prestart(true)
        .build()
        .unwrap()
}

fn in_rounds(pool: &ThreadPool, count: u64, send: impl Fn(u64)) -> Duration {
    timed(|| {
        for job in 0..count {
            send(job);
            if job % 8000 == 7999 {
                pool.wait_idle();
            }
        }
        pool.wait_idle();
    })
}

fn room_case() -> Case {
    let layer = || {
        let (pool, folder) = (roomy(), folder());
        let handler = |job: &u64, _| {
            black_box(job);
            Ok(())
        };
        (pool.overflow_to(file_in(&folder)).start(handler).unwrap(), pool, folder)
    };
    let shared_handler = || (roomy(), Arc::new(|job: &u64| _ = black_box(job)));
    let send = |(jobs, pool, _): &(Overflow<u64>, _, _), count| {
        in_rounds(pool, count, |job| assert_eq!(jobs.send(job).unwrap().place, Place::Pool))
    };
    Case::new("overflow, a send that finds room", 400_000)
        .with("ctlpool", layer, send)
        .with("execute", roomy, |pool, count| {
            in_rounds(pool, count, |job| pool.execute(move || _ = black_box(job)).unwrap())
        })
        .with("execute, handler in an Arc", shared_handler, |(pool, handler), count| {
            in_rounds(pool, count, |job| {
                let handler = handler.clone();
                pool.execute(move || handler(&job)).unwrap();
            })
        })
}

fn drain_case() -> Case {
    let ours = |(): &(), count: u64| {
        let folder = folder();
        spill(&spilling_to(file_in(&folder)), count);
        let (pool, store) = (ThreadPool::fixed(2).unwrap(), file_in(&folder));
        let handler = |_: &Message, _| {
            finish();
            Ok(())
        };
        timed(|| {
            let mut jobs = None;
            await_tasks(count, || jobs = pool.overflow_to(store).start(handler).ok());
        })
    };
    let by_hand = |(): &(), count: u64| {
        let folder = folder();
        let database = redb::Database::create(folder.path().join("plain.redb")).unwrap();
        let json = serde_json::to_vec(&message(0)).unwrap();
        commit(&database, |table| {
            (0..count).for_each(|key| _ = table.insert(key, &*json).unwrap())
        });
        let take_one = |table: &mut Jobs<'_>| {
            black_box(
                serde_json::from_slice::<Message>(table.pop_first().unwrap().unwrap().1.value())
                    .unwrap(),
            );
        };
        sampled(count, 1, |_| commit(&database, take_one))
    };
    Case::new("overflow, draining a file", 50_000).with("ctlpool", || (), ours).with(
        "one redb commit per job",
        || (),
        by_hand,
    )
}

pub fn cases() -> Vec<Case> {
    let on_file = || {
        let folder = folder();
        (spilling_to(file_in(&folder)), folder)
    };
    let receipts = Case::new("overflow to a file, with receipts", 50_000).with(
        "ctlpool",
        on_file,
        |(jobs, _), count| spill(jobs, count),
    );
    let mut cases = vec![room_case(), drain_case(), with_commit_per_job(receipts, 1)];
    for senders in [1, 16] {
        let waiting = Case::new(format!("overflow to a file, {senders} waiting senders"), 25_000)
            .with("ctlpool", on_file, move |(jobs, _), count| {
                sampled(count, senders, |user| _ = jobs.send(message(user)).unwrap())
            });
        cases.push(with_commit_per_job(waiting, senders));
    }
    match env::var("AMQP_URL") {
        Ok(url) => cases.push(broker_case(url)),
        Err(_) => eprintln!("AMQP_URL is not set, so the RabbitMQ case is left out"),
    }
    cases
}

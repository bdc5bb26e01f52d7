//! Tests that run against both the file store and RabbitMQ.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use ctlpool::overflow::{Cause, JobId, OverflowHandle, Place, StoreErrorKind};
use ctlpool::{ThreadPool, WhenFull};
use serde::{Deserialize, Serialize};

use crate::backend::{Backend, MOMENT, Runs, await_dead_letters, finish};
use crate::service::{Journal, Service};
use crate::support::{Gate, Log, TIMEOUT, eventually, fail, held_worker, sized};

fn a_job_goes_to_the_pool_or_else_to_the_store_and_runs_once_under_its_id(backend: &Backend) {
    let ((pool, gate), runs) = (held_worker(3, WhenFull::Discard), Runs::default());
    let jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    let sent: Vec<_> = (0..100).map(|job| jobs.send(job).unwrap()).collect();
    assert!(sent[..3].iter().all(|sent| sent.place == Place::Pool));
    assert!(sent[3..].iter().all(|sent| sent.place == Place::Store));

    gate.open();
    runs.await_jobs(0..100);
    let handle = jobs.handle();
    finish(jobs);
    assert_eq!(runs.sorted(), Vec::from_iter((0..).zip(sent).map(|(job, sent)| (job, sent.id, 1))));
    let stats = handle.stats();
    assert_eq!((stats.succeeded, stats.stored, stats.delivered), (100, 97, 97));
    assert_eq!((pool.stats().rejected, pool.stats().discarded), (0, 0));
    backend.assert_empty();
}

fn a_senders_own_id_reaches_the_handler_by_either_way(backend: &Backend) {
    let ((pool, gate), runs) = (held_worker(1, WhenFull::Reject), Runs::default());
    let jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    let ids = [7, u128::MAX, 0].map(JobId::from);
    assert_eq!(jobs.send_as(ids[0], 0).unwrap().place, Place::Pool);
    assert_eq!(jobs.send_as(ids[1], 1).unwrap().place, Place::Store);
    assert_eq!(pollster::block_on(jobs.send_nowait_as(ids[2], 2).unwrap()).unwrap().id, ids[2]);
    gate.open();
    runs.await_jobs(0..3);
    assert_eq!(runs.sorted(), [(0, ids[0], 1), (1, ids[1], 1), (2, ids[2], 1)]);
}

fn ids_differ_across_threads_and_layers(backend: &Backend) {
    let pool = sized(1, 1, 300_000).build().unwrap();
    let ids = Mutex::new(HashSet::new());
    for _ in 0..2 {
        let jobs = backend.layer(&pool).start(|_: &(), _| Ok(())).unwrap();
        let send = || ids.lock().unwrap().extend((0..70_000).map(|_| jobs.send(()).unwrap().id));
        thread::scope(|scope| [scope.spawn(send), scope.spawn(send)].map(drop));
        pool.wait_idle();
    }
    assert_eq!(ids.into_inner().unwrap().len(), 4 * 70_000);
}

fn store_first_stores_a_job_although_the_pool_has_room(backend: &Backend) {
    let (pool, runs) = (ThreadPool::fixed(2).unwrap(), Runs::default());
    let jobs = backend.layer(&pool).store_first(true).start(runs.handler()).unwrap();
    let receipts: Vec<_> = (0..5_000).map(|job| jobs.send_nowait(job).unwrap()).collect();
    assert!(receipts.into_iter().all(|receipt| receipt.wait().unwrap().place == Place::Store));
    runs.await_jobs(0..5_000);
    finish(jobs);
    assert_eq!(runs.all().len(), 5_000);
    backend.assert_empty();
}

fn stored_jobs_get_their_share_while_new_ones_keep_the_pool_full(backend: &Backend) {
    const STORED: u32 = 200;
    let (pool, gate) = held_worker(500, WhenFull::Reject);
    let (runs, handle) = (Runs::default(), Arc::new(Mutex::new(None::<OverflowHandle<u32>>)));
    let (note, sender) = (runs.handler(), handle.clone());
    let jobs = backend.layer(&pool).start(move |job, attempt| {
        // A job that is sent from the pool's own worker is the first to reach any free permit.
        if let Some(jobs) = &*sender.lock().unwrap() {
            (0..2).for_each(|_| drop(jobs.send_nowait(u32::MAX)));
        }
        thread::sleep(Duration::from_micros(100));
        note(job, attempt)
    });
    let jobs = jobs.unwrap();
    (0..500).for_each(|_| _ = jobs.send(u32::MAX).unwrap());
    (0..STORED).for_each(|job| assert_eq!(jobs.send(job).unwrap().place, Place::Store));
    *handle.lock().unwrap() = Some(jobs.handle());
    gate.open();
    runs.await_jobs(0..STORED);
    handle.lock().unwrap().take();
    finish(jobs);
}

#[derive(Debug)]
struct Undeliverable(io::Error);

impl fmt::Display for Undeliverable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot deliver")
    }
}

impl std::error::Error for Undeliverable {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

fn errors_and_panics_are_retried_and_then_kept_to_list_resend_or_delete(backend: &Backend) {
    let (pool, runs) = (ThreadPool::single().unwrap(), Runs::default());
    let is_fixed = Arc::new(AtomicBool::new(false));
    let (seen, fixed) = (runs.clone(), is_fixed.clone());
    let jobs = backend.layer(&pool).attempts(3).start(move |&job, attempt| {
        seen.note(job, attempt);
        match job {
            _ if fixed.load(SeqCst) => Ok(()),
            0 => Err(Undeliverable(io::Error::other("no route")).into()),
            1 => fail("boom"),
            _ if attempt.number < 3 => Err("not yet".into()),
            _ => Ok(()),
        }
    });
    let jobs = jobs.unwrap();
    let ids = [0, 1, 2].map(|job| jobs.send(job).unwrap().id);

    let mut letters = await_dead_letters(&jobs, 2);
    eventually("the third job succeeds", || jobs.stats().succeeded == 1);
    letters.sort_by_key(|letter| letter.body.clone());
    let listed =
        letters.iter().map(|letter| (letter.id, &*letter.body, letter.attempts, &*letter.reason));
    let expected =
        [(ids[0], &b"0"[..], 3, "cannot deliver: no route"), (ids[1], b"1", 3, "panicked: boom")];
    assert_eq!(Vec::from_iter(listed), expected);
    let every_attempt =
        (0..3).flat_map(|job| (1..=3).map(move |number| (job, ids[job as usize], number)));
    assert_eq!(runs.sorted(), Vec::from_iter(every_attempt));
    assert_eq!(jobs.dead_letters(1).unwrap().len(), 1);

    is_fixed.store(true, SeqCst);
    assert_eq!(jobs.resend_dead_letters(|letter| letter.id == ids[0]), Ok(1));
    eventually("the letter runs", || jobs.stats().succeeded == 2);
    assert_eq!(
        runs.all().last().map(|(_, attempt)| (attempt.id, attempt.number)),
        Some((ids[0], 1))
    );
    assert_eq!(jobs.delete_dead_letters(|_| true), Ok(1));
    assert_eq!(jobs.dead_letters(10), Ok(vec![]));
    assert_eq!(pool.stats().panicked, 0);
    finish(jobs);
    backend.assert_empty();
}

fn repeated_listing_loses_no_dead_letter_and_a_resend_ends_though_they_fail_again(
    backend: &Backend,
) {
    let pool = ThreadPool::single().unwrap();
    let jobs = backend.layer(&pool).attempts(1).start(|_: &u32, _| Err("no".into())).unwrap();
    (0..70).for_each(|job| _ = jobs.send(job).unwrap());
    let letters = await_dead_letters(&jobs, 70);
    assert_eq!(letters.len(), 70);
    for _ in 0..25 {
        let again = jobs.dead_letters(usize::MAX).unwrap();
        assert!(again.len() == 70 && letters.iter().all(|letter| again.contains(letter)));
    }
    assert_eq!(jobs.resend_dead_letters(|_| true), Ok(70));
    assert_eq!(await_dead_letters(&jobs, 140).len(), 70);
}

fn a_retry_waits_out_its_back_off_and_holds_up_no_shorter_one(backend: &Backend) {
    let (pool, starts) = (ThreadPool::single().unwrap(), Log::new());
    let for_ever = backend.layer(&pool).backoff(Duration::MAX, Duration::MAX);
    let jobs = for_ever.start(|_: &u32, _| Err("no".into())).unwrap();
    jobs.send(0).unwrap();
    eventually("the retry is stored", || jobs.stats().retried == 1);
    finish(jobs);

    let note = starts.hook();
    let layer = backend.layer(&pool).attempts(4).backoff(20 * MOMENT, 50 * MOMENT);
    let jobs = layer.start(move |&job: &u32, _| {
        note((job, Instant::now()));
        Err("no".into())
    });
    let jobs = jobs.unwrap();
    jobs.send(1).unwrap();
    await_dead_letters(&jobs, 1);
    let starts = starts.take();
    assert_eq!(Vec::from_iter(starts.iter().map(|start| start.0)), [1; 4]);
    for (pair, least) in starts.windows(2).zip([20, 40, 50]) {
        // A broker counts in whole milliseconds.
        assert!(pair[1].1 - pair[0].1 >= (least - 1) * MOMENT);
    }
}

fn a_message_that_does_not_decode_keeps_its_bytes_for_a_newer_version(backend: &Backend) {
    #[derive(Serialize, Deserialize)]
    struct Old {
        n: u8,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        n: u32,
        extra: String,
    }
    let sent = [1, 1000].map(|n| New { n, extra: "kept".into() });
    let (pool, gate) = held_worker(0, WhenFull::Reject);
    let jobs = backend.layer(&pool).start(|_: &New, _| Ok(())).unwrap();
    sent.iter().for_each(|job| _ = jobs.send(job.clone()).unwrap());
    finish(jobs);
    gate.open();

    let old = backend.layer(&pool).attempts(2).start(|_: &Old, _| Err("too old".into())).unwrap();
    let mut letters = await_dead_letters(&old, 2);
    letters.sort_by_key(|letter| letter.body.len());
    assert_eq!(
        (&*letters[0].body, &*letters[0].reason),
        (&br#"{"n":1,"extra":"kept"}"#[..], "too old")
    );
    assert_eq!(&*letters[1].body, br#"{"n":1000,"extra":"kept"}"#);
    assert!(letters[1].reason.starts_with("does not decode: invalid value: integer `1000`"));
    finish(old);

    let log = Log::new();
    let note = log.hook();
    let new = backend.layer(&pool).start(move |job: &New, _| {
        note(job.clone());
        Ok(())
    });
    assert_eq!(new.as_ref().unwrap().resend_dead_letters(|_| true), Ok(2));
    eventually("both have run", || log.len() == 2);
    let ran = log.take();
    assert!(sent.iter().all(|job| ran.contains(job)));
}

fn text_floats_and_the_largest_job_come_back_as_they_were(backend: &Backend) {
    let pool = ThreadPool::single().unwrap();
    let odd = "\"\\\0\r\n\u{feff}é🦀";
    let mut rng = fastrand::Rng::with_seed(1);
    let floats: Vec<_> =
        (0..1000).map(|_| f64::from_bits(rng.u64(..))).filter(|x| x.is_finite()).collect();
    let largest = "x".repeat((16 << 20) - r#"["",[]]"#.len());
    let sent = [(odd.to_owned(), floats), (largest, vec![])];

    let expected = sent.clone();
    let layer = backend.layer(&pool).store_first(true).attempts(1).max_job_bytes(16 << 20);
    let jobs =
        layer.start(
            move |job, _| {
                if expected.contains(job) { Err(odd.repeat(1000).into()) } else { Ok(()) }
            },
        );
    let jobs = jobs.unwrap();
    sent.into_iter().for_each(|job| _ = jobs.send(job).unwrap());
    for letter in await_dead_letters(&jobs, 2) {
        assert!(
            (4093..=4096).contains(&letter.reason.len())
                && odd.repeat(1000).starts_with(&letter.reason)
        );
    }
}

fn a_job_that_is_too_large_or_not_json_comes_back_with_the_cause(backend: &Backend) {
    let (pool, _gate) = held_worker(0, WhenFull::Reject);
    let jobs =
        backend.layer(&pool).max_job_bytes(100).start(|_: &(String, f64), _| Ok(())).unwrap();
    let text_for = |json_bytes: usize| "x".repeat(json_bytes - r#"["",0.0]"#.len());
    assert_eq!(jobs.send((text_for(100), 0.0)).unwrap().place, Place::Store);

    let refused = jobs.send((text_for(101), 0.0)).unwrap_err();
    assert_eq!(refused.cause(), &Cause::TooLarge(100));
    assert!(
        refused.to_string().ends_with("was not stored: its JSON is over the limit of 100 bytes")
    );
    assert_eq!(refused.into_inner().0, text_for(101));

    let refused = jobs.send((String::new(), f64::NAN)).unwrap_err();
    assert!(matches!(refused.cause(), Cause::NotJson(_)));
    assert_eq!(jobs.stats().refused, 2);
}

fn a_shutdown_stores_the_queued_jobs_of_a_busy_pool_and_leaves_its_other_tasks(backend: &Backend) {
    let ((pool, gate), runs) = (held_worker(51, WhenFull::Reject), Runs::default());
    let other_task = pool.submit(|| 42).unwrap();
    let jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    let ids: Vec<_> = (0..60).map(|job| jobs.send(job).unwrap().id).collect();
    let handle = jobs.handle();
    finish(jobs);
    assert_eq!(handle.send(60).unwrap_err().cause(), &Cause::ShutDown);
    assert_eq!(handle.dead_letters(1).unwrap_err().kind(), StoreErrorKind::Closed);
    gate.open();
    assert_eq!(other_task.join(), Ok(42));
    pool.wait_idle();
    assert_eq!(handle.send(61).unwrap_err().cause(), &Cause::ShutDown);
    assert_eq!(runs.all(), []);

    let jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    runs.await_jobs(0..60);
    finish(jobs);
    assert_eq!(runs.sorted(), Vec::from_iter((0..).zip(ids).map(|(job, id)| (job, id, 1))));
}

fn deliveries_that_never_start_lose_no_attempt_however_often_they_go_back(backend: &Backend) {
    let ((pool, gate), runs) = (held_worker(2, WhenFull::Reject), Runs::default());
    for round in 0..25 {
        let jobs = backend.layer(&pool).store_first(true).start(runs.handler()).unwrap();
        (0..5).filter(|_| round == 0).for_each(|job| _ = jobs.send(job).unwrap());
        eventually("the jobs are delivered", || jobs.stats().delivered == 5);
        finish(jobs);
    }
    gate.open();
    let jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    runs.await_jobs(0..5);
    finish(jobs);
    assert_eq!(Vec::from_iter(runs.sorted().iter().map(|run| run.2)), [1; 5]);
}

fn a_shutdown_does_not_wait_past_its_limit_for_a_job_which_then_runs_again(backend: &Backend) {
    let (pool, gate, runs) = (ThreadPool::fixed(2).unwrap(), Gate::new(), Runs::default());
    let wait = gate.task();
    let jobs = backend.layer(&pool).store_first(true).start(move |_: &u32, _| {
        wait();
        Ok(())
    });
    let jobs = jobs.unwrap();
    jobs.send(7).unwrap();
    gate.await_arrivals(1);
    assert_eq!(jobs.shutdown(Duration::from_secs(3)).running, 1);

    // On a slow disk, the store closes after the limit.
    eventually("the store has closed", || !backend.is_in_use());
    let _jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    runs.await_jobs([7]);
}

fn a_job_that_the_pool_drops_or_cannot_start_goes_to_the_store(backend: &Backend) {
    let ((pool, gate), runs) = (held_worker(4, WhenFull::DiscardOldest), Runs::default());
    let jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    (0..4).for_each(|job| assert_eq!(jobs.send(job).unwrap().place, Place::Pool));
    pool.execute(|| ()).unwrap();
    eventually("the evicted job is stored", || jobs.stats().stored == 1);
    drop(pool.shutdown_now());
    assert_eq!(jobs.send(4).unwrap().place, Place::Store);
    gate.open();
    finish(jobs);
    assert_eq!(runs.all(), []);

    let has_threads = Arc::new(AtomicBool::new(false));
    let allowed = has_threads.clone();
    let pool = sized(1, 1, 4).thread_factory(move |thread| match allowed.load(SeqCst) {
        true => thread.spawn(),
        false => Err(io::Error::other("no threads")),
    });
    let pool = pool.build().unwrap();
    let jobs = backend.layer(&pool).start(runs.handler()).unwrap();
    let sixth = jobs.send(5).unwrap();
    eventually("it is stored", || jobs.stats().stored == 1);
    has_threads.store(true, SeqCst);
    runs.await_jobs(0..6);
    finish(jobs);
    assert_eq!((runs.all().len(), runs.sorted()[5].1), (6, sixth.id));
}

fn every_job_succeeds_once_through_random_failures_and_restarts(backend: &Backend) {
    let seed =
        std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let (runs, next_job) = (Runs::default(), AtomicU32::new(0));
    for round in (0..12).rev() {
        let threads = rng.usize(1..4);
        let pool = sized(threads, threads, rng.usize(..20)).build().unwrap();
        let succeed = runs.handler();
        let layer = backend
            .layer(&pool)
            .store_first(rng.u8(..4) == 0)
            .buffer(rng.usize(1..200), usize::MAX);
        let jobs = layer.start(move |job: &u32, attempt| {
            match (job % 7).checked_sub(attempt.number + 3) {
                Some(0) => Err("no".into()),
                Some(_) => fail("no"),
                None => succeed(job, attempt),
            }
        });
        let jobs = jobs.unwrap();
        thread::scope(|scope| {
            for mut rng in [rng.fork(), rng.fork()] {
                let (jobs, next_job) = (&jobs, &next_job);
                scope.spawn(move || {
                    for _ in 0..rng.u32(..150) {
                        let job = next_job.fetch_add(1, SeqCst);
                        let mut receipt = None;
                        eventually("the buffer has room", || {
                            receipt = jobs.send_nowait(job).ok();
                            receipt.is_some()
                        });
                        match rng.u8(..8) {
                            0 => _ = receipt.unwrap().wait_timeout(TIMEOUT).unwrap(),
                            1 => _ = pollster::block_on(receipt.unwrap()).unwrap(),
                            _ => drop(receipt),
                        }
                    }
                });
            }
        });
        if round == 0 {
            runs.await_jobs(0..next_job.load(SeqCst));
        }
        finish(jobs);
    }
    let succeeded = runs.sorted().into_iter().map(|(job, _, attempt)| (job, attempt));
    let expected = (0..next_job.into_inner()).map(|job| (job, (job % 7).saturating_sub(2).max(1)));
    assert_eq!(Vec::from_iter(succeeded), Vec::from_iter(expected));
}

fn every_job_reported_as_stored_runs_through_fifty_kills(backend: &Backend) {
    let journal = Journal::default();
    for round in 0..50 {
        let service = Service::start(backend, 1, u64::MAX, &journal);
        // Every fifth kill happens during start-up, while the store is being created or repaired.
        if round % 5 > 0 {
            journal.await_more("stored", fastrand::usize(1..100));
        }
        thread::sleep(Duration::from_micros(fastrand::u64(..10_000)));
        service.kill();
    }
    let service = Service::start(backend, 1, 0, &journal);
    eventually("every stored job has run", || journal.all_ran("stored"));
    service.stop();
    assert_eq!(journal.lines("refused"), [""; 0]);
    let ids = [journal.lines("stored"), journal.lines("pool")].concat();
    assert_eq!(HashSet::<&String>::from_iter(&ids).len(), ids.len(), "a restart reused an id");
}

macro_rules! on_both_stores {
    ($($test:ident,)*) => {
        mod file {
            $(#[test] fn $test() { super::$test(&super::Backend::file()) })*
        }
        mod rabbitmq {
            $(
                #[test]
                #[ignore = "needs scripts/with-rabbitmq"]
                fn $test() { super::$test(&super::Backend::Queue(crate::broker::Broker::shared())) }
            )*
        }
    };
}

on_both_stores! {
    a_job_goes_to_the_pool_or_else_to_the_store_and_runs_once_under_its_id,
    a_senders_own_id_reaches_the_handler_by_either_way,
    ids_differ_across_threads_and_layers,
    store_first_stores_a_job_although_the_pool_has_room,
    stored_jobs_get_their_share_while_new_ones_keep_the_pool_full,
    errors_and_panics_are_retried_and_then_kept_to_list_resend_or_delete,
    repeated_listing_loses_no_dead_letter_and_a_resend_ends_though_they_fail_again,
    a_retry_waits_out_its_back_off_and_holds_up_no_shorter_one,
    a_message_that_does_not_decode_keeps_its_bytes_for_a_newer_version,
    text_floats_and_the_largest_job_come_back_as_they_were,
    a_job_that_is_too_large_or_not_json_comes_back_with_the_cause,
    a_shutdown_stores_the_queued_jobs_of_a_busy_pool_and_leaves_its_other_tasks,
    deliveries_that_never_start_lose_no_attempt_however_often_they_go_back,
    a_shutdown_does_not_wait_past_its_limit_for_a_job_which_then_runs_again,
    a_job_that_the_pool_drops_or_cannot_start_goes_to_the_store,
    every_job_succeeds_once_through_random_failures_and_restarts,
    every_job_reported_as_stored_runs_through_fifty_kills,
}

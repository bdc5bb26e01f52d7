//! Tests that apply only to the RabbitMQ store.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ctlpool::overflow::{
    Cause, DeadLetter, JobId, Overflow, Place, RabbitMq, RabbitMqBuilder, Record, Shelf, Store,
    StoreErrorKind,
};
use ctlpool::{PoolHandle, ThreadPool, WhenFull};
use lapin::BasicProperties;
use lapin::options::QueueDeclareOptions;
use pollster::block_on;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use crate::backend::{Backend, MOMENT, Runs, await_dead_letters, finish};
use crate::broker::{self, Broker};
use crate::service::{Journal, Service};
use crate::support::{TIMEOUT, eventually, held_worker};

/// What Python's `uuid.uuid5(uuid.NAMESPACE_OID, "order-17")` gives.
const ORDER_17: u128 = 0xc4da1c9b1a205db294f59c3c91012b1c;

fn store(broker: &Broker) -> RabbitMqBuilder {
    RabbitMq::builder(&broker.url, &broker.queue)
}

fn start(store: RabbitMqBuilder, pool: &PoolHandle, runs: &Runs) -> Overflow<u32> {
    let layer = pool.overflow_to(store.connect().unwrap()).store_first(true).send_timeout(TIMEOUT);
    layer.attempts(1).start(runs.handler()).unwrap()
}

#[track_caller]
fn assert_ids_are_stable(runs: &Runs, ids: &HashMap<u32, JobId>) {
    runs.await_jobs(ids.keys().copied());
    assert!(runs.all().iter().all(|(job, attempt)| ids.get(job) == Some(&attempt.id)));
}

#[test]
fn a_bad_url_or_setting_is_refused_without_a_word_of_the_password() {
    for url in [
        "user:s3cret@127.0.0.1",
        "s3cret://127.0.0.1",
        "amqp://user:s3cret@127.0.0.1:port",
        "amqp://user:1/s3cret@127.0.0.1",
        "amqp://user:1?s3cret@127.0.0.1",
        "amqp://127.0.0.1?auth_mechanism=s3cret",
    ] {
        let builder = RabbitMq::builder(url, "jobs");
        let (described, error) = (format!("{builder:?}"), builder.connect().unwrap_err());
        assert_eq!(error.kind(), StoreErrorKind::Misconfigured);
        assert!(!format!("{described} {error} {error:?}").contains("s3cret"));
    }
    let with_queue = |queue: &str| RabbitMq::builder("amqp://127.0.0.1:0", queue);
    for (builder, words) in [
        (with_queue(""), "name"),
        (with_queue(&"q".repeat(241)), "name"),
        (with_queue("jobs").prefetch(0), "prefetch"),
        (with_queue("jobs").ack_limit(Duration::ZERO), "ack_limit"),
        (with_queue("jobs").trust("a certificate"), "amqps://"),
    ] {
        assert!(builder.connect().unwrap_err().to_string().contains(words));
    }
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn a_wrong_password_is_refused_and_no_password_reaches_a_log() {
    let broker = Broker::exclusive();
    let log = tempfile::NamedTempFile::new().unwrap();
    let switch = Arc::new(());
    let is_on = Arc::downgrade(&switch);
    let everything = tracing_subscriber::fmt::layer().with_writer(Arc::new(log.reopen().unwrap()));
    let for_now = dynamic_filter_fn(move |_, _| is_on.strong_count() > 0);
    tracing_subscriber::registry().with(everything.with_filter(for_now)).init();
    let url = |password| broker.url.replace("//", &format!("//app:{password}@"));
    broker.control(&["add_user", "app", "right-s3cret"]);
    broker.control(&["set_permissions", "app", ".*", ".*", ".*"]);

    let error = RabbitMq::connect(&url("wrong-s3cret"), &broker.queue).unwrap_err();
    assert!(
        error.kind() == StoreErrorKind::Denied && error.to_string().contains("Login was refused"),
        "{error}"
    );
    let elsewhere =
        RabbitMq::connect(&url("right-s3cret").replace("%2f", "other"), "jobs").unwrap_err();
    assert!(
        elsewhere.kind() == StoreErrorKind::Denied && elsewhere.to_string().contains("other"),
        "{elsewhere}"
    );
    let store = RabbitMq::connect(&url("right-s3cret"), &broker.queue).unwrap();
    drop(switch);

    let logged = fs::read_to_string(log.path()).unwrap();
    assert!(logged.contains("lapin"));
    let as_bytes = format!("{:?}", b"s3cret");
    for secret in ["s3cret", as_bytes.trim_matches(['[', ']'])] {
        assert!(!format!("{error:?} {elsewhere:?} {store:?} {logged}").contains(secret));
    }
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn a_queue_with_other_arguments_is_refused_and_keeps_its_messages() {
    let broker = Broker::shared();
    let (client, queue) = (broker.client(), broker.queue.as_str());
    block_on(client.channel.queue_declare(
        queue.into(),
        QueueDeclareOptions::durable(),
        Default::default(),
    ))
    .unwrap();
    client.publish(queue, b"1", BasicProperties::default());
    let error = store(&broker).connect().unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Misconfigured);
    assert!(
        error.to_string().contains("inequivalent arg") && error.to_string().contains(queue),
        "{error}"
    );
    assert_eq!(client.fetch(queue).data, b"1");
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn a_retry_queue_with_other_arguments_fails_only_its_own_records() {
    let broker = Broker::shared();
    let (client, queue) = (broker.client(), format!("{}.retry.9", broker.queue));
    let options = QueueDeclareOptions::durable();
    block_on(client.channel.queue_declare(queue.into(), options, Default::default())).unwrap();
    let record = |shelf| Record { shelf, ..Record::new(JobId::from(1), b"1"[..].into()) };
    let records = [Shelf::Ready, Shelf::Later(Duration::from_secs(1)), Shelf::Dead].map(record);
    let answers = store(&broker).connect().unwrap().put(&records);
    let kinds = answers.into_iter().map(|answer| answer.map_err(|error| error.kind()));
    assert_eq!(Vec::from_iter(kinds), [Ok(()), Err(StoreErrorKind::Misconfigured), Ok(())]);
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn readers_of_dead_letters_each_see_them_all() {
    let (backend, pool) = (Backend::Queue(Broker::shared()), ThreadPool::single().unwrap());
    let layers = [(); 2].map(|()| backend.layer(&pool).attempts(1));
    let layers = layers.map(|layer| layer.start(|_: &u32, _| Err("no".into())).unwrap());
    (0..50).for_each(|job| _ = layers[0].send(job).unwrap());
    await_dead_letters(&layers[0], 50);
    thread::scope(|scope| {
        for jobs in layers.iter().chain(&layers) {
            scope.spawn(|| assert_eq!(jobs.dead_letters(100).unwrap().len(), 50));
        }
    });
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn amqps_works_with_a_trusted_certificate_and_with_no_other() {
    let (broker, pool, runs) = (Broker::shared(), ThreadPool::single().unwrap(), Runs::default());
    let read = |name| fs::read_to_string(broker::file(name)).unwrap();
    let anonymous = || RabbitMq::builder(&broker::variable("AMQPS_URL"), &broker.queue);
    let named = || anonymous().identity(read("client.pem"), read("client.key"));

    let error = named().connect().unwrap_err();
    assert!(
        error.kind() == StoreErrorKind::Denied && error.to_string().contains("certificate"),
        "{error}"
    );
    // In TLS 1.3 the broker refuses a client only after the client's handshake has ended. If the
    // client sees the connection close before it reads why, that counts as an unreachable broker.
    eventually("a client without a certificate is refused", || {
        let refusal = anonymous().trust(read("ca.pem")).connect().err();
        refusal.inspect(|error| assert_eq!(error.kind(), StoreErrorKind::Denied)).is_some()
    });

    let jobs = start(named().trust(read("ca.pem")), &pool, &runs);
    jobs.send(1).unwrap();
    runs.await_jobs([1]);
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn another_language_can_consume_a_job() {
    let (broker, pool) = (Broker::shared(), ThreadPool::single().unwrap());
    pool.shutdown();
    let jobs = pool
        .overflow_to(store(&broker).connect().unwrap())
        .start(|_: &(u32, String), _| Ok(()))
        .unwrap();
    let id = jobs.send((1, "é".into())).unwrap().id;
    let client = broker.client();
    let message = client.fetch(&broker.queue);
    assert_eq!(message.data, r#"[1,"é"]"#.as_bytes());
    assert_eq!(message.properties.message_id(), &Some(id.to_string().into()));
    assert_eq!(message.properties.content_type(), &Some("application/json".into()));
    assert_eq!(message.properties.delivery_mode(), &Some(2));
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn another_language_can_publish_a_job_however_it_writes_text() {
    let (broker, pool, runs) = (Broker::shared(), ThreadPool::single().unwrap(), Runs::default());
    let (jobs, client) = (start(store(&broker), &pool, &runs), broker.client());
    let publish = |body: &[u8], id: Option<&str>| {
        let plain = BasicProperties::default();
        client.publish(
            &broker.queue,
            body,
            id.map_or(plain.clone(), |id| plain.with_message_id(id.into())),
        );
    };
    publish(b"0", Some("00000000-0000-0000-0000-0000000000FF"));
    publish(b" 1\r\n", Some("order-17"));
    publish(b"\xef\xbb\xbf2", Some("order-17"));
    publish(b"\xff\xfe3\0", None);
    publish(b"4", None);
    publish(b"4", None);
    let unreadable = [&b""[..], b"\xe9", b"{", &[b'['; 10_000]];
    unreadable.iter().for_each(|body| publish(body, None));

    let letters = await_dead_letters(&jobs, 4);
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| &*letter.body)), unreadable);
    let (ran, ids): (Vec<_>, Vec<_>) = runs.sorted().into_iter().map(|run| (run.0, run.1)).unzip();
    assert_eq!(ran, [0, 1, 2, 3, 4, 4]);
    assert_eq!(ids[..3], [0xff, ORDER_17, ORDER_17].map(JobId::from));
    assert_ne!(ids[4], ids[5]);
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn a_job_runs_under_its_id_although_its_properties_are_not_utf_8() {
    let (broker, pool, runs) = (Broker::shared(), ThreadPool::single().unwrap(), Runs::default());
    let jobs = start(store(&broker), &pool, &runs);
    let latin_header = b"\0\0\0\x04\x01\xe9t\x01";
    for (job, properties) in [
        (b"0", [&b"\x00\x80"[..], b"\x04caf\xe9"].concat()),
        (b"1", [&b"\x14\x80"[..], b"\x02", b"\x02\xff\xfe", b"\x08order-17"].concat()),
        (b"2", [&b"\xa0\x80"[..], b"\x01x", latin_header, b"\x08order-17"].concat()),
        (b"3", [&b"\x20\x00"[..], latin_header].concat()),
    ] {
        broker.publish_raw(job, &properties);
    }
    runs.await_jobs(0..4);
    let ids: Vec<_> = runs.sorted().iter().map(|run| run.1).collect();
    assert_eq!((ids[1], ids[2], jobs.stats().delivered), (ORDER_17.into(), ORDER_17.into(), 4));
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn a_stuck_pool_holds_only_its_prefetch_and_gives_that_back_before_the_ack_limit() {
    let (broker, (pool, gate), runs) =
        (Broker::shared(), held_worker(2, WhenFull::Reject), Runs::default());
    let jobs = start(store(&broker).prefetch(4), &pool, &runs);
    (0..10).for_each(|job| _ = jobs.send(job).unwrap());
    eventually("four are delivered", || jobs.stats().delivered == 4);
    assert_eq!(broker.client().ready(&broker.queue), 6);
    finish(jobs);
    drop((gate, pool));

    let (pool, gate) = held_worker(2, WhenFull::Reject);
    let jobs = start(store(&broker).prefetch(4).ack_limit(20 * MOMENT), &pool, &runs);
    eventually("they go back, again and again", || jobs.stats().delivered > 4 * 25);
    gate.open();
    runs.await_jobs(0..10);
    finish(jobs);
    assert_eq!(Vec::from_iter(runs.sorted().iter().map(|run| run.2)), [1; 10]);
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn a_job_is_not_called_stored_in_a_queue_that_has_been_deleted() {
    let (broker, pool, runs) = (Broker::shared(), ThreadPool::single().unwrap(), Runs::default());
    // Without a consumer, which would declare the queue again.
    let idle = ThreadPool::single().unwrap();
    idle.shutdown();
    let (sender, client) = (start(store(&broker), &idle, &runs), broker.client());
    let delete = || {
        block_on(client.channel.queue_delete(broker.queue.as_str().into(), Default::default()))
            .unwrap()
    };
    delete();
    sender.send(1).unwrap();
    let _jobs = start(store(&broker), &pool, &runs);
    runs.await_jobs([1]);

    delete();
    sender.send(2).unwrap();
    runs.await_jobs([2]);
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn a_queue_at_its_length_limit_refuses_jobs_and_drops_none() {
    let (broker, (pool, gate), runs) =
        (Broker::shared(), held_worker(0, WhenFull::Reject), Runs::default());
    broker.control(&[
        "set_policy",
        &broker.queue,
        &format!("^{}$", broker.queue),
        r#"{"max-length":5}"#,
    ]);
    let jobs = start(store(&broker).prefetch(1), &pool, &runs);
    let (stored, refusal) = (0..1000).find_map(|job| Some((job, jobs.send(job).err()?))).unwrap();
    assert!(
        matches!(refusal.cause(), Cause::Store(error) if error.kind() == StoreErrorKind::Refused)
    );
    gate.open();
    runs.await_jobs(0..stored);
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn every_call_works_inside_a_tokio_runtime() {
    let (broker, pool, runs) = (Broker::shared(), ThreadPool::single().unwrap(), Runs::default());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        drop(store(&broker).connect().unwrap());
        let jobs = start(store(&broker), &pool, &runs);
        assert_eq!(jobs.send_nowait(1).unwrap().await.unwrap().place, Place::Store);
        assert_eq!(jobs.dead_letters(1), Ok(vec![]));
        finish(jobs);
    });
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn a_broker_may_be_away_at_the_start_and_restart_or_crash_in_mid_burst() {
    let (broker, pool, runs) =
        (Broker::exclusive(), ThreadPool::fixed(2).unwrap(), Runs::default());
    broker.control(&["stop"]);
    let jobs = start(store(&broker), &pool, &runs);
    let is_unavailable = || {
        jobs.stats().store_error.is_some_and(|error| error.kind() == StoreErrorKind::Unavailable)
    };
    eventually("the broker is reported as unavailable", is_unavailable);

    let ids = thread::scope(|scope| {
        let restarts = scope.spawn(|| {
            for ending in [Some("stop"), Some("kill"), None] {
                broker.control(&["start"]);
                let before = jobs.stats().stored;
                eventually("the burst goes on", || jobs.stats().stored > before + 1000);
                ending.inspect(|&ending| broker.control(&[ending]));
            }
        });
        let mut ids = HashMap::new();
        for first in (0..).step_by(500).take_while(|_| !restarts.is_finished()) {
            let receipts: Vec<_> =
                (first..first + 500).map(|job| (job, jobs.send_nowait(job).unwrap())).collect();
            ids.extend(
                receipts.into_iter().map(|(job, receipt)| (job, receipt.wait().unwrap().id)),
            );
        }
        ids
    });
    assert_ids_are_stable(&runs, &ids);
    finish(jobs);
}

#[cfg(target_os = "linux")]
fn connection_threads() -> usize {
    let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
    let names = fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
    names.filter(|name| name.starts_with("lapin") || name.starts_with("ctlpool-amqp")).count()
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn under_a_memory_alarm_nothing_hangs_or_is_called_stored_and_shutdown_is_on_time() {
    let (broker, (pool, _gate)) = (Broker::exclusive(), held_worker(0, WhenFull::Reject));
    let layer = pool.overflow_to(store(&broker).connect().unwrap()).buffer(600, usize::MAX);
    let jobs = layer.start(|_: &(u32, String), _| Ok(())).unwrap();
    broker.set_memory_alarm(true);

    // Together they are more than a socket holds.
    let mut sends: Vec<_> =
        (0..1000).map(|job| jobs.send_nowait((job, "x".repeat(20_000)))).collect();
    let refused = sends.split_off(600);
    assert!(refused.into_iter().all(|sent| *sent.unwrap_err().cause() == Cause::BufferFull));

    let (handle, start) = (jobs.handle(), Instant::now());
    let unfinished = jobs.shutdown(Duration::from_secs(1));
    assert!(start.elapsed() < Duration::from_secs(3));
    assert!(unfinished.unstored.into_iter().map(|job| job.into_inner().0).eq(0..600));
    assert!(
        sends.into_iter().all(|sent| *sent.unwrap().wait().unwrap_err().cause() == Cause::ShutDown)
    );
    assert_eq!(handle.stats().stored, 0);
    #[cfg(target_os = "linux")]
    eventually("the blocked connection is gone", || connection_threads() == 0);
    broker.set_memory_alarm(false);
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn under_a_memory_alarm_stored_jobs_still_drain_and_afterwards_each_accepted_job_runs() {
    let (broker, (pool, gate), runs) =
        (Broker::exclusive(), held_worker(0, WhenFull::Reject), Runs::default());
    let jobs = start(store(&broker), &pool, &runs);
    let mut ids: HashMap<_, _> = (0..100).map(|job| (job, jobs.send(job).unwrap().id)).collect();
    broker.set_memory_alarm(true);
    let receipts: Vec<_> = (100..1100).map(|job| jobs.send_nowait(job).unwrap()).collect();
    ids.extend((100..).zip(receipts.iter().map(|receipt| receipt.id())));

    // More than the prefetch, so the acks must be getting through.
    gate.open();
    runs.await_jobs(0..100);
    assert!(receipts.iter().all(|receipt| !receipt.is_ready()));

    broker.set_memory_alarm(false);
    receipts.into_iter().for_each(|receipt| _ = receipt.wait().unwrap());
    assert_ids_are_stable(&runs, &ids);
}

#[test]
#[ignore = "needs scripts/with-rabbitmq"]
fn three_processes_of_two_versions_share_a_queue_through_restarts_and_a_kill() {
    let backend = Backend::Queue(Broker::shared());
    let (journal, victim, idler) = (Journal::default(), Journal::default(), Journal::default());
    let mut services = vec![
        Service::start(&backend, 1, 400, &journal),
        Service::start(&backend, 2, 400, &journal),
    ];
    // It sends nothing, so whatever it runs is a share of the others' work.
    let third = Service::start(&backend, 1, 0, &idler);
    eventually("the third process is up", || idler.count("started") == 1);
    for version in [1, 2, 2] {
        services.remove(0).stop();
        services.push(Service::start(&backend, version, 400, &journal));
        journal.await_more("stored", 50);
    }
    eventually("the third process has a share", || idler.count("ran") > 0);
    third.stop();
    let doomed = Service::start(&backend, 1, u64::MAX, &victim);
    victim.await_more("ran", 100);
    doomed.kill();
    eventually("every process has sent its jobs", || journal.count("finished") == 5);

    // Only version 2 is left, and it can decode the jobs that version 1 could not.
    let stopped = ThreadPool::single().unwrap();
    stopped.shutdown();
    let operator = backend.layer(&stopped).start(|(): &(), _| Ok(())).unwrap();
    let promised =
        [journal.lines("stored"), journal.lines("pool"), victim.lines("stored")].concat();
    eventually("every job has run", || {
        let is_unread = |letter: &DeadLetter| letter.reason.contains("unknown variant `Push`");
        operator.resend_dead_letters(is_unread).unwrap();
        let ran: HashSet<_> =
            [&journal, &victim, &idler].iter().flat_map(|lines| lines.lines("ran")).collect();
        promised.iter().all(|id| ran.contains(id))
    });
    services.into_iter().for_each(Service::stop);
    assert_eq!((journal.count("refused"), journal.count("unstored")), (0, 0));
}

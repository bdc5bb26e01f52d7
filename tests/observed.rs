//! Metrics, scraped from a real exporter, and traces.

mod support;

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::panic::catch_unwind;
use std::sync::{Arc, LazyLock, Mutex, RwLock};
use std::thread;
use std::time::Duration;

use ctlpool::overflow::FileStore;
use ctlpool::{Builder, Job, Queue, Scheduler, TaskError, ThreadPool, WhenFull, publish_metrics};
use metrics_exporter_prometheus::PrometheusBuilder;
use support::{Gate, Log, TIMEOUT, eventually, fail, sized};
use tracing::span::Id;
use tracing::subscriber::with_default;
use tracing::{Event, Span, info, info_span};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Installs the exporter, on a port that was free a moment ago.
static EXPORTER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let exporter = PrometheusBuilder::new().with_http_listener(address);
    exporter.set_buckets(&[0.001, 1000.0]).unwrap().install().unwrap();
    address
});

static EVENTS: LazyLock<Arc<Mutex<Vec<u8>>>> = LazyLock::new(|| {
    struct Sink(Arc<Mutex<Vec<u8>>>);

    impl Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let events = Arc::<Mutex<_>>::default();
    let sink = events.clone();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .without_time()
        .with_writer(move || Sink(sink.clone()))
        .init();
    events
});

fn measured(builder: Builder, name: &str) -> ThreadPool {
    LazyLock::force(&EXPORTER);
    builder.name(name).metrics(true).build().unwrap()
}

fn traced(builder: Builder, name: &str) -> ThreadPool {
    LazyLock::force(&EVENTS);
    builder.name(name).tracing(true).on_panic(drop).build().unwrap()
}

fn scrape() -> String {
    let (mut socket, mut page) = (TcpStream::connect(*EXPORTER).unwrap(), String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut page).unwrap();
    page
}

fn value(page: &str, pool: &str, name: &str) -> Option<f64> {
    let start = format!("ctlpool_{name}{{pool={pool:?}}} ");
    page.lines().find_map(|line| line.strip_prefix(&start)).map(|value| value.parse().unwrap())
}

/// Held for writing by the test that nobody may publish for.
static ASKING: RwLock<()> = RwLock::new(());

#[track_caller]
fn assert_metrics(pool: &str, expected: &[(&str, f64)]) {
    ASKING.read().map(|_asking| publish_metrics()).unwrap();
    let page = scrape();
    for &(name, expected) in expected {
        assert_eq!(value(&page, pool, name), Some(expected), "{name} in\n{page}");
    }
}

#[test]
fn a_pools_counters_gauges_limits_and_histograms_are_scraped() {
    let name = "a \"pool\"\n";
    let pool = measured(sized(1, 1, 3).on_panic(drop), name);
    let gate = Gate::holding(&pool, 1);
    pool.submit(|| ()).unwrap().cancel();
    pool.execute(|| fail("no")).unwrap();
    pool.task().expires_in(Duration::ZERO).execute(|| ()).unwrap();
    // The second takes the room of the task that has expired.
    (0..2).for_each(|_| pool.execute(|| ()).unwrap());
    pool.execute(|| ()).unwrap_err();
    let limits = [
        ("core_threads", 1.0),
        ("max_threads", 1.0),
        ("queue_capacity", 3.0),
        ("keep_alive_seconds", 60.0),
    ];
    assert_metrics(name, &limits);
    assert_metrics(name, &[("threads", 1.0), ("active_threads", 1.0), ("queued_tasks", 3.0)]);
    let mut waiter = Box::pin(pool.execute_async(|| ()));
    let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(waiter.as_mut().poll(&mut cx).is_pending());
    assert_metrics(name, &[("waiting_submitters", 1.0)]);
    drop(waiter);

    gate.open();
    pool.reconfigure(|config| config.queue = Queue::unbounded()).unwrap();
    pool.wait_idle();
    assert_metrics(name, &[("queued_tasks", 0.0), ("queue_capacity", f64::INFINITY)]);
    drop(pool);
    let outcomes = [
        ("completed", 3),
        ("panicked", 1),
        ("rejected", 1),
        ("cancelled", 1),
        ("expired", 1),
        ("discarded", 0),
    ];
    for (outcome, count) in outcomes {
        assert_metrics(name, &[(&format!("tasks_{outcome}_total"), count.into())]);
    }
    assert_metrics(name, &[("task_wait_seconds_count", 4.0), ("task_run_seconds_count", 4.0)]);
    assert_metrics(name, &[("threads", 0.0), ("queue_capacity", 0.0)]);
    assert!(scrape().contains("# TYPE ctlpool_tasks_completed_total counter"));
}

#[test]
fn figures_are_published_unasked_and_pools_of_one_name_add_up() {
    let pools = [(); 2].map(|()| measured(Builder::fixed(3), "twin"));
    let nobody_asks = ASKING.write();
    let unmeasured = Builder::single().name("unmeasured").build().unwrap();
    pools.iter().chain([&unmeasured]).for_each(|pool| pool.execute(|| ()).unwrap());
    eventually("both are counted", || {
        value(&scrape(), "twin", "tasks_completed_total") == Some(2.0)
    });
    drop(nobody_asks);
    assert_metrics("twin", &[("max_threads", 6.0)]);
    assert!(!scrape().contains("unmeasured"));
}

#[test]
fn a_gauge_is_right_after_a_huge_value_and_after_a_namesake_has_gone() {
    let endless = Builder::single().queue(Queue::unbounded()).keep_alive(Duration::MAX);
    let unrecorded = || measured(Builder::single().keep_alive(Duration::ZERO), "heir").handle();
    let _dead = metrics::with_local_recorder(&metrics::NoopRecorder, unrecorded);
    let first = measured(endless, "heir");
    first.reconfigure(|config| config.keep_alive = Duration::from_secs(60)).unwrap();
    assert_metrics("heir", &[("keep_alive_seconds", 60.0)]);
    let _second = measured(sized(1, 1, 5), "heir");
    drop(first);
    assert_metrics("heir", &[("queue_capacity", 5.0), ("keep_alive_seconds", 60.0)]);
}

#[test]
fn refusals_count_after_the_end_until_the_last_handle_lets_go_of_the_pool() {
    let (hook_alive, folder) = (Arc::new(()), tempfile::tempdir().unwrap());
    let kept = hook_alive.clone();
    let pool = measured(Builder::single().on_panic(move |_| _ = &kept), "dead");
    let store = FileStore::open(folder.path().join("jobs")).unwrap();
    let layer = pool.overflow_to(store).start(|(): &(), _| Ok(())).unwrap();
    let (handle, jobs) = (pool.handle(), layer.handle());
    drop((layer, pool));
    assert_metrics("dead", &[("max_threads", 0.0), ("overflow_max_attempts", 0.0)]);
    handle.execute(|| ()).unwrap_err();
    jobs.send(()).unwrap_err();
    drop((handle, jobs));
    assert_metrics("dead", &[("tasks_rejected_total", 1.0), ("overflow_jobs_refused_total", 1.0)]);
    eventually("the pool is freed", || Arc::strong_count(&hook_alive) == 1);
}

#[test]
fn policies_are_counted_and_a_task_on_its_caller_has_no_wait() {
    let pool = measured(sized(1, 2, 0).when_full(WhenFull::CallerRuns), "policies");
    let gate = Gate::holding(&pool, 2);
    (0..3).for_each(|_| pool.execute(|| ()).unwrap());
    pool.reconfigure(|config| config.when_full = WhenFull::Discard).unwrap();
    pool.execute(|| ()).unwrap();
    gate.open();
    pool.wait_idle();
    let expected = [
        ("tasks_caller_ran_total", 3.0),
        ("tasks_discarded_total", 1.0),
        ("largest_threads", 2.0),
        ("task_wait_seconds_count", 2.0),
        ("task_run_seconds_count", 5.0),
    ];
    assert_metrics("policies", &expected);
}

#[test]
fn the_manual_names_every_metric() {
    let (pool, folder) = (measured(Builder::single(), "listed"), tempfile::tempdir().unwrap());
    let _timers = Scheduler::new(pool.handle());
    let store = FileStore::open(folder.path().join("jobs")).unwrap();
    let _jobs = pool.overflow_to(store).start(|(): &(), _| Ok(())).unwrap();
    pool.submit(|| ()).unwrap().join().unwrap();

    let mut documented = BTreeSet::new();
    for row in include_str!("../docs/observability.md").lines() {
        let Some(kind @ ("counter" | "gauge" | "histogram")) = row.split(" | ").nth(1) else {
            continue;
        };
        for pattern in row.split('`').skip(1).step_by(2) {
            let (start, rest) = pattern.split_once('{').unwrap_or((pattern, "}"));
            let (choices, end) = rest.split_once('}').unwrap();
            let line = |choice| format!("# TYPE ctlpool_{start}{choice}{end} {kind}");
            documented.extend(choices.split(',').map(line));
        }
    }
    let page = scrape();
    let scraped = page.lines().filter(|line| line.starts_with("# TYPE")).map(str::to_owned);
    assert_eq!(scraped.collect::<BTreeSet<_>>(), documented);
}

#[test]
fn a_timers_wait_counts_from_when_it_was_due_and_overflow_has_its_figures() {
    let (pool, folder) = (measured(Builder::single(), "layers"), tempfile::tempdir().unwrap());
    let timers = Scheduler::new(pool.handle());
    timers.set_max_pending(9);
    let _distant = timers.schedule(TIMEOUT, || ()).unwrap();
    let start = std::time::Instant::now();
    let delay = Duration::from_millis(50);
    timers.schedule(delay, || ()).unwrap().join().unwrap();
    let most = (start.elapsed() - delay).as_secs_f64();
    assert!(value(&scrape(), "layers", "task_wait_seconds_sum").unwrap() <= most);
    assert_metrics(
        "layers",
        &[("timers_pending", 1.0), ("timers_max_pending", 9.0), ("timers_missed_ticks_total", 0.0)],
    );

    let store = FileStore::open(folder.path().join("jobs")).unwrap();
    let jobs = pool
        .overflow_to(store)
        .store_first(true)
        .attempts(1)
        .start(|(): &(), _| Err("no".into()))
        .unwrap();
    jobs.send(()).unwrap();
    eventually("the job is dead", || jobs.stats().dead_lettered == 1);
    for count in ["jobs_stored", "jobs_delivered", "attempts_failed", "jobs_dead_lettered"] {
        assert_metrics("layers", &[(&format!("overflow_{count}_total"), 1.0)]);
    }
    assert_metrics("layers", &[("overflow_max_attempts", 1.0), ("overflow_store_failing", 0.0)]);
}

fn span_name() -> &'static str {
    Span::current().metadata().map_or("none", |span| span.name())
}

#[test]
fn a_task_runs_in_its_submitters_span_by_every_way_in() {
    let (pool, log) = (traced(Builder::fixed(2), "spans"), Log::new());
    let (timers, task) = (Scheduler::new(pool.handle()), || {
        let log = log.clone();
        move || log.push(span_name())
    });
    info_span!("request").in_scope(|| {
        pool.execute(task()).unwrap();
        pool.execute_all([task(), task()]).unwrap();
        pollster::block_on(pool.execute_async(task())).unwrap();
        assert_eq!(pool.invoke_all([span_name]).unwrap(), [Ok("request")]);
        assert_eq!(timers.schedule(Duration::ZERO, span_name).unwrap().join(), Ok("request"));
        timers.schedule_with_fixed_delay(Duration::ZERO, TIMEOUT, task()).unwrap();
    });
    eventually("all have run", || log.len() == 5);
    pool.wait_idle();
    // Two tasks that must run at once, so that a worker has one of them.
    let barrier = std::sync::Barrier::new(2);
    info_span!("request").in_scope(|| {
        pool.scope(|scope| {
            (0..2).for_each(|_| {
                scope.spawn(|_| {
                    barrier.wait();
                    log.push(span_name());
                })
            })
        });
    });
    assert_eq!(log.take(), ["request"; 7]);
    assert_eq!(pool.submit(span_name).unwrap().join(), Ok("none"));

    let (single, untraced) = (traced(Builder::single(), "inline"), ThreadPool::single().unwrap());
    let own = single.handle();
    let join_inline =
        move || info_span!("inner").in_scope(|| own.submit(span_name)).unwrap().join();
    assert_eq!(single.submit(join_inline).unwrap().join(), Ok(Ok("inner")));
    assert_eq!(
        info_span!("request").in_scope(|| untraced.submit(span_name)).unwrap().join(),
        Ok("none")
    );
}

/// Logs each event with its spans, and each span that closes, and the thread on which they happen.
struct Recording(Log<String>);

impl Recording {
    fn note(&self, what: std::fmt::Arguments<'_>) {
        self.0.push(format!("{what} on {}", thread::current().name().unwrap()));
    }
}

impl Layer<Registry> for Recording {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, Registry>) {
        let spans = context.event_scope(event).into_iter().flatten().map(|span| span.name());
        self.note(format_args!("event in [{}]", spans.collect::<Vec<_>>().join(", ")));
    }

    fn on_close(&self, id: Id, context: Context<'_, Registry>) {
        self.note(format_args!("{} closes", context.span(&id).unwrap().name()));
    }
}

#[test]
fn a_task_runs_under_its_submitters_scoped_subscriber_and_closes_its_spans_there() {
    let (pool, log) = (traced(Builder::single(), "scoped"), Log::new());
    let subscriber = || Registry::default().with(Recording(log.clone()));
    // The gate makes each task outlive its submitter's subscriber and spans.
    let gate = Gate::holding(&pool, 1);
    let bare = with_default(subscriber(), || pool.submit(|| info!("without a span")));
    let nested = with_default(subscriber(), || {
        let _outer = info_span!("outer").entered();
        info_span!("inner").in_scope(|| pool.submit(|| info!("in two spans")))
    });
    let global = pool.submit(|| info!("for the global subscriber"));
    gate.open();

    for task in [bare.unwrap(), nested.unwrap(), global.unwrap()] {
        assert_eq!(task.join(), Ok(()));
    }
    let expected = ["event in []", "event in [inner, outer]", "inner closes", "outer closes"];
    assert_eq!(log.take(), expected.map(|what| format!("{what} on scoped-1")));
    assert_eq!(events_of("the global subscriber").len(), 1);
}

fn events_of(pool: &str) -> Vec<String> {
    let events = String::from_utf8(EVENTS.lock().unwrap().clone()).unwrap();
    events.lines().filter(|line| line.contains(pool)).map(|line| line.trim().to_owned()).collect()
}

#[test]
fn a_panic_is_one_event_in_its_span_from_a_task_a_scope_or_a_handler() {
    let (pool, folder) = (traced(Builder::single(), "panics"), tempfile::tempdir().unwrap());
    let task = info_span!("request").in_scope(|| pool.submit(|| fail("task"))).unwrap();
    let Err(TaskError::Panicked(panic)) = task.join() else { panic!("it must have panicked") };
    assert_eq!(panic.message(), Some("task"));
    catch_unwind(|| pool.scope(|scope| scope.spawn(|_| fail("scope")))).unwrap_err();
    let store = FileStore::open(folder.path().join("jobs")).unwrap();
    let handler = |(): &(), _| Ok(()).inspect(|()| fail("handler"));
    let jobs = pool.overflow_to(store).attempts(1).start(handler).unwrap();
    jobs.send(()).unwrap();
    eventually("the job is dead", || jobs.stats().dead_lettered == 1);
    assert_eq!(
        events_of("panics"),
        [
            r#"ERROR request: ctlpool: panic caught pool="panics" panic="task""#,
            r#"ERROR ctlpool: panic caught pool="panics" panic="scope""#,
            r#"ERROR ctlpool: panic caught pool="panics" panic="handler""#,
        ]
    );
}

#[test]
fn rejections_drops_panics_and_failed_thread_starts_are_events() {
    let pool = traced(sized(1, 1, 0), "events-1");
    pool.submit(|| fail("two\nlines")).unwrap().join().unwrap_err();
    let _gate = Gate::holding(&pool, 1);
    pool.execute(|| ()).unwrap_err();
    pool.reconfigure(|config| config.when_full = WhenFull::Discard).unwrap();
    pool.execute(|| ()).unwrap();
    let threadless = Builder::single().thread_factory(|_| Err(io::Error::other("no threads")));
    traced(threadless.clone(), "events-2").execute(|| ()).unwrap_err();
    threadless.name("events-3").build().unwrap().execute(|| ()).unwrap_err();

    assert_eq!(
        events_of("events-"),
        [
            r#"ERROR ctlpool: panic caught pool="events-1" panic="two\nlines""#,
            r#"WARN ctlpool: task rejected pool="events-1" reason="it is full""#,
            r#"WARN ctlpool: task dropped pool="events-1" reason="the task was discarded before it ran""#,
            r#"ERROR ctlpool: thread start failed pool="events-2" error="no threads""#,
            r#"WARN ctlpool: task rejected pool="events-2" reason="it could not start a thread""#,
        ]
    );
}

#[test]
fn an_observed_job_still_comes_back_as_itself() {
    #[derive(Debug, PartialEq)]
    struct Order(u32);

    impl Job for Order {
        type Output = ();

        fn run(self) {}
    }
    let refuse = WhenFull::custom(|task, _| if task.is::<Order>() { Err(task) } else { Ok(()) });
    let pool = traced(sized(1, 1, 2).when_full(refuse), "orders");
    let _gate = Gate::holding(&pool, 1);
    pool.execute(Order(1)).unwrap();
    let _handle = pool.submit(Order(2)).unwrap();
    assert_eq!(pool.execute(Order(3)).unwrap_err().into_inner(), Order(3));
    assert_eq!(pool.submit(Order(4)).unwrap_err().into_inner(), Order(4));
    let queued = pool.shutdown_now().into_iter().map(|task| task.downcast::<Order>().unwrap());
    assert!(queued.eq([Order(1), Order(2)]));
}

//! A `tracing` subscriber and a `metrics` recorder.

use std::any::TypeId;
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use ctlpool::{Builder, Scheduler, WhenFull, publish_metrics};
use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use tracing::span::Id;
use tracing::subscriber::with_default;
use tracing::{Dispatch, Event, info_span};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::case::Goes::{Nowhere, ToCaller};
use crate::case::On::{Caller, Timer, Worker};
use crate::case::{Act, Case, check, small};
use crate::closures::refusing_once;
use crate::support::{TIMEOUT, fail};

struct Steps(Case);

impl Layer<Registry> for Steps {
    fn on_enter(&self, _: &Id, _: Context<'_, Registry>) {
        self.0.reach("enter");
    }

    fn on_exit(&self, _: &Id, _: Context<'_, Registry>) {
        self.0.reach("exit");
    }

    fn on_close(&self, _: Id, _: Context<'_, Registry>) {
        self.0.reach("close");
    }

    fn on_event(&self, _: &Event<'_>, _: Context<'_, Registry>) {
        self.0.reach("event");
    }

    /// Of the calls by which a submit captures its context, this is the one that a layer sees.
    #[allow(unsafe_code, reason = "the trait declares it so, and `None` is always sound")]
    unsafe fn downcast_raw(&self, _: TypeId) -> Option<*const ()> {
        self.0.reach("capture");
        None
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        self.0.reach("drop");
    }
}

/// Runs `body` in a span of a new subscriber, with `step` armed.
fn subscribed<R>(case: &Case, step: &'static str, body: impl FnOnce() -> R) -> R {
    // With only one subscriber, `tracing` lets a thread that has none turn an event off for all.
    static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Registry::default().into());
    LazyLock::force(&SECOND);
    with_default(Registry::default().with(Steps(case.clone())), || {
        let _span = info_span!("request").entered();
        case.arm(step);
        body()
    })
}

#[test]
fn a_subscriber_in_a_submit_and_around_its_task() {
    for (step, on) in [("capture", Caller), ("enter", Worker), ("exit", Worker), ("close", Worker)]
    {
        check(on, Nowhere, move |case| {
            let (pool, gate) = case.build_held(small().tracing(true));
            let task = subscribed(case, step, || pool.submit(|| 7));
            gate.open();
            match task {
                Ok(task) => assert_eq!(task.join(), Ok(7)),
                Err(_) => assert_eq!((step, case.act()), ("capture", Act::Shutdown)),
            }
        });
    }
}

#[test]
fn a_subscriber_that_is_told_of_an_event() {
    check(Worker, Nowhere, |case| {
        let pool = case.build(small().tracing(true));
        let task = subscribed(case, "event", || pool.submit(|| -> () { fail("the task") }));
        assert!(task.unwrap().join().unwrap_err().to_string().contains("the task"));
    });
    check(Caller, Nowhere, |case| {
        let (pool, _gate) = case.build_full(small().when_full(WhenFull::Reject).tracing(true));
        subscribed(case, "event", || pool.execute(|| ())).unwrap_err();
    });
    check(Caller, Nowhere, |case| {
        let (pool, _gate) = case.build_held(small().tracing(true));
        let task = pool.task().expires_in(Duration::ZERO).submit(|| ()).unwrap();
        subscribed(case, "event", || task.join()).unwrap_err();
    });
}

#[test]
fn a_subscriber_and_a_factorys_error_when_a_thread_start_fails() {
    for step in ["event", "display the error"] {
        check(Caller, Nowhere, move |case| {
            case.build(refusing_once(case).tracing(true));
            subscribed(case, step, || case.add_task());
        });
    }
}

#[test]
fn the_destructor_of_a_subscriber_that_a_task_has_kept_alive() {
    check(Worker, Nowhere, |case| {
        let (pool, gate) = case.build_held(small().tracing(true));
        let task = subscribed(case, "drop", || pool.submit(|| 7)).unwrap();
        gate.open();
        assert_eq!(task.join(), Ok(7));
    });
}

#[test]
fn the_destructor_of_a_subscriber_that_a_periodic_job_has_kept_alive() {
    check(Timer, Nowhere, |case| {
        let (pool, _gate) = case.build_full(small().tracing(true));
        let timers = Scheduler::new(pool.clone());
        let schedule = || timers.schedule_with_fixed_delay(Duration::ZERO, TIMEOUT, || ());
        drop(subscribed(case, "drop", schedule).unwrap());
        pool.shutdown();
        let has_ended = timers.wait_terminated(TIMEOUT / 6);
        // Its drop would wait for ever for a timer thread that has died.
        std::mem::forget(timers);
        assert!(has_ended, "the timer thread has died");
    });
}

/// Its calls are steps of the case that the label `pool` names.
struct StepRecorder;

struct Metric(String);

impl Metric {
    fn register(key: &Key, step: &str) -> Arc<Self> {
        let pool = key.labels().next().unwrap().value();
        Case::reach_by_name(pool, step);
        Arc::new(Self(pool.to_owned()))
    }
}

impl Recorder for StepRecorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Metric::register(key, "register a counter"))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(Metric::register(key, "register a gauge"))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Metric::register(key, "register a histogram"))
    }
}

impl CounterFn for Metric {
    fn increment(&self, _: u64) {
        Case::reach_by_name(&self.0, "increment");
    }

    fn absolute(&self, _: u64) {}
}

impl GaugeFn for Metric {
    fn increment(&self, _: f64) {}
    fn decrement(&self, _: f64) {}

    fn set(&self, _: f64) {
        Case::reach_by_name(&self.0, "set");
    }
}

impl HistogramFn for Metric {
    fn record(&self, _: f64) {
        Case::reach_by_name(&self.0, "record");
    }
}

impl Drop for Metric {
    fn drop(&mut self) {
        Case::reach_by_name(&self.0, "drop a metric");
    }
}

fn measured() -> Builder {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| metrics::set_global_recorder(StepRecorder).unwrap());
    small().metrics(true)
}

#[test]
fn a_recorder_around_a_task() {
    for step in ["register a histogram", "record"] {
        check(Worker, Nowhere, move |case| {
            let pool = case.build(measured());
            case.arm(step);
            assert_eq!(pool.submit(|| 7).unwrap().join(), Ok(7));
        });
    }
}

#[test]
fn a_recorder_that_is_published_to() {
    for step in ["register a counter", "register a gauge", "increment", "set", "drop a metric"] {
        check(Caller, Nowhere, move |case| {
            let _held = case.build_held(measured());
            case.also_call(publish_metrics);
            case.arm(step);
            publish_metrics();
        });
    }
}

#[test]
fn a_recorder_when_a_pool_or_a_scheduler_is_built() {
    for step in ["register a histogram", "register a counter"] {
        check(Caller, ToCaller, move |case| {
            let _held = case.build_held(measured());
            case.arm(step);
            case.call(|| measured().name(case.name()).build().unwrap());
        });
    }
    check(Caller, ToCaller, |case| {
        let (pool, _gate) = case.build_held(measured());
        case.arm("register a gauge");
        case.call(|| Scheduler::new(pool));
    });
}

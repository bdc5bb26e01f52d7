//! Defaults, and settings that are refused.

use ctlpool::{Builder, Queue, ThreadPool, WhenFull};

use crate::support::{Gate, sized};

#[test]
fn bad_settings_name_the_setting_and_the_remedy() {
    let new = ThreadPool::builder;
    let cases = [
        (Builder::fixed(0), "max_threads", "use 1 or more"),
        (new().max_threads(usize::MAX), "max_threads", "16383 or fewer"),
        (new().core_threads(16_384), "core_threads", "16383 or fewer"),
        (sized(usize::MAX, 2, 1), "core_threads", "raise max_threads"),
        (new().queue(Queue::bounded(0)), "queue", "Queue::handoff()"),
        (sized(1, 1, usize::MAX - 1).prestart(true), "prestart", "at most 1000000"),
        (sized(1, 1, 0).when_full(WhenFull::DiscardOldest), "when_full", "nothing to discard"),
        (sized(2, 8, 0).queue(Queue::unbounded()), "max_threads", "ThreadsFirst"),
        (sized(0, 2, 0).queue(Queue::unbounded()), "max_threads", "ThreadsFirst"),
        (new().queue(Queue::priority(0, 1)), "queue", "1 to 64 levels"),
        (new().queue(Queue::priority(65, 1)), "queue", "Queue::keyed"),
        (new().queue(Queue::priority(50, 50_000)).prestart(true), "prestart", "at most 20000"),
        (new().name("a\0b"), "name", "remove it"),
        (new().stack_size(0), "stack_size", "16 KiB"),
        (new().stack_size(usize::MAX), "stack_size", "4 GiB"),
    ];
    for (builder, setting, remedy) in cases {
        let error = builder.build().unwrap_err();
        let message = error.to_string();
        assert_eq!(error.setting(), setting);
        assert!(message.starts_with(setting) && message.contains(remedy), "{message}");
    }
}

#[test]
fn one_size_stands_for_both_and_none_for_the_cpu_count() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    let new = ThreadPool::builder;
    let cases = [
        (new(), cpus, cpus),
        (new().core_threads(3), 3, 3),
        (new().max_threads(4), 4, 4),
        (new().core_threads(0), 0, 1),
    ];
    for (builder, core, max) in cases {
        let (pool, gate) = (builder.build().unwrap(), Gate::new());
        assert_eq!(pool.prestart_core_threads().unwrap(), core);
        assert_eq!((0..).take_while(|_| pool.execute(gate.task()).is_ok()).count(), max + 8192);
    }
}

#[test]
fn the_public_types_cross_threads() {
    fn shareable<T: Send + Sync + Unpin>() {}
    shareable::<(ThreadPool, ctlpool::PoolHandle, Builder, ctlpool::BuildError)>();
    shareable::<(ctlpool::TaskHandle<std::cell::Cell<u8>>, ctlpool::TaskError, ctlpool::SubmitError)>(
    );
    let tasks: Vec<ctlpool::Task> = ThreadPool::single().unwrap().shutdown_now();
    assert!(std::thread::spawn(move || tasks.is_empty()).join().unwrap());
}

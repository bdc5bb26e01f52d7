//! Limits on a task's time in the queue.

use std::time::{Duration, Instant};

use ctlpool::{Job, TaskError, WhenFull};

use crate::support::{Gate, Ledger, eventually, held_worker, sized};

const SHORT: Duration = Duration::from_millis(5);

fn let_pass(time: Duration) {
    let start = Instant::now();
    eventually("the time has passed", || start.elapsed() > time);
}

#[test]
fn a_task_past_its_limit_does_not_run() {
    let (pool, ledger) = (sized(1, 1, 10).expires_in(SHORT).build().unwrap(), Ledger::new());
    let gate = Gate::new();
    pool.task().expires_in(Duration::MAX).execute(gate.task()).unwrap();
    let stale = pool.submit(ledger.task()).unwrap();
    let (large, padding) = (ledger.task(), [0u8; 40]);
    pool.execute(move || {
        std::hint::black_box(padding);
        large()
    })
    .unwrap();
    pool.execute(ledger.task()).unwrap();
    let patient = pool.task().expires_in(Duration::MAX).submit(ledger.task()).unwrap();

    let_pass(SHORT);
    gate.open();
    pool.wait_idle();
    assert!(stale.is_finished());
    assert_eq!((stale.join(), patient.join()), (Err(TaskError::Expired), Ok(())));
    assert_eq!((pool.stats().expired, pool.stats().completed), (3, 2));
    ledger.assert_settled(1);
}

#[test]
fn a_join_ends_at_the_limit_and_frees_the_permit() {
    let ((pool, _gate), ledger) = (held_worker(1, WhenFull::Reject), Ledger::new());
    for limit in [Duration::ZERO, SHORT, SHORT] {
        let start = Instant::now();
        assert_eq!(
            pool.task().expires_in(limit).submit(ledger.task()).unwrap().join(),
            Err(TaskError::Expired)
        );
        assert!(start.elapsed() >= limit);
        ledger.assert_settled(0);
    }
    assert_eq!(pool.stats().expired, 3);
}

#[test]
fn a_task_that_has_started_outlives_its_limit() {
    let pool = sized(1, 1, 1).build().unwrap();
    let limit = Duration::from_millis(50);
    let outcomes = (0..)
        .map(|_| pool.task().expires_in(limit).submit(move || let_pass(limit)).unwrap().join());
    // On a loaded machine an attempt may expire before it starts.
    assert!(outcomes.take(100).any(|outcome| outcome.is_ok()));
}

#[test]
fn an_inline_join_does_not_run_an_expired_task() {
    let pool = sized(1, 1, 1).build().unwrap();
    let handle = pool.handle();
    let parent = move || handle.task().expires_in(Duration::ZERO).submit(|| ()).unwrap().join();
    assert_eq!(pool.submit(parent).unwrap().join(), Ok(Err(TaskError::Expired)));
}

#[test]
fn a_job_that_can_expire_is_still_recovered_by_type() {
    #[derive(Debug, PartialEq)]
    struct Quote([u8; 44]);
    impl Job for Quote {
        type Output = ();
        fn run(self) {}
    }
    let (pool, _gate) = held_worker(1, WhenFull::custom(|task, _| Err(task)));
    let offer = |byte| pool.task().expires_in(SHORT).execute(Quote([byte; 44]));
    offer(1).unwrap();
    assert_eq!(offer(2).unwrap_err().into_inner(), Quote([2; 44]));
    assert_eq!(pool.shutdown_now().remove(0).downcast().ok(), Some(Quote([1; 44])));
}

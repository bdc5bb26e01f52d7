//! The scheduler, beside scheduled-thread-pool.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use ctlpool::Scheduler;
use scheduled_thread_pool::{OnPoolDropBehavior, ScheduledThreadPool};

use super::case::{Case, median, timed};

trait Timers: 'static {
    const NAME: &str;

    fn with_two_threads() -> Self;

    /// Returns what cancels the timer.
    fn after(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> impl FnOnce();
}

impl Timers for Scheduler {
    const NAME: &str = "ctlpool";

    fn with_two_threads() -> Self {
        Self::with_threads(2).unwrap()
    }

    fn after(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> impl FnOnce() {
        let handle = self.schedule(delay, task).unwrap();
        move || assert!(handle.cancel())
    }
}

impl Timers for ScheduledThreadPool {
    const NAME: &str = "scheduled-thread-pool";

    fn with_two_threads() -> Self {
        Self::builder()
            .num_threads(2)
            .on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled)
            .build()
    }

    fn after(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> impl FnOnce() {
        let handle = self.execute_after(delay, task);
        move || handle.cancel()
    }
}

fn distant(random: &mut fastrand::Rng) -> Duration {
    Duration::from_millis(random.u64(3_600_000..7_200_000))
}

fn holding<T: Timers>(pending: u64) -> T {
    let (timers, mut random) = (T::with_two_threads(), fastrand::Rng::with_seed(1));
    (0..pending).for_each(|id| drop(timers.after(distant(&mut random), move || _ = id)));
    timers
}

/// Timers that are `gap` apart. Each counts as the median time from due to start.
fn lateness(timers: &impl Timers, gap: Duration, count: u64) -> Duration {
    let (sender, receiver) = mpsc::sync_channel(count as usize);
    let first = Instant::now() + gap + Duration::from_micros(count);
    for number in 0..count as u32 {
        let (sender, due) = (sender.clone(), first + gap * number);
        let delay = due.saturating_duration_since(Instant::now());
        drop(timers.after(delay, move || sender.send(due.elapsed()).unwrap()));
    }
    // Asleep, so as to take no CPU and no wake-up from the contestant.
    std::thread::sleep((first + gap * count as u32).saturating_duration_since(Instant::now()));
    let late = receiver.iter().take(count as usize).map(|late| late.as_secs_f64());
    Duration::from_secs_f64(median(late) * count as f64)
}

fn schedule_and_cancel(timers: &impl Timers, count: u64) -> Duration {
    let mut random = fastrand::Rng::with_seed(2);
    timed(|| {
        (0..count).for_each(|id| {
            timers.after(distant(&mut random), move || _ = std::hint::black_box(id))()
        })
    })
}

fn enter_lateness<T: Timers>(case: Case, gap: Duration, pending: u64) -> Case {
    case.with(
        T::NAME,
        move || holding::<T>(pending),
        move |timers, count| lateness(timers, gap, count),
    )
}

fn enter_churn<T: Timers>(case: Case, pending: u64) -> Case {
    case.with(
        T::NAME,
        move || holding::<T>(pending),
        |timers, count| schedule_and_cancel(timers, count),
    )
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (micros, pending) in [(1000, 0), (100, 0), (1000, 1_000_000)] {
        let gap = Duration::from_micros(micros);
        let case = Case::new(
            format!("timer lateness, {micros} us apart, {pending} pending"),
            50_000 / micros,
        );
        cases.push(enter_lateness::<ScheduledThreadPool>(
            enter_lateness::<Scheduler>(case, gap, pending),
            gap,
            pending,
        ));
    }
    for pending in [1000, 1_000_000] {
        let case = Case::new(format!("timer schedule and cancel, {pending} pending"), 500_000);
        cases.push(enter_churn::<ScheduledThreadPool>(
            enter_churn::<Scheduler>(case, pending),
            pending,
        ));
    }
    cases
}

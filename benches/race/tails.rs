//! Tail latency at a fixed arrival rate, from the moment that each task was due.

use std::env;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::harness::cores;
use crate::harness::latency::{Paced, Span, with_others_cpu};
use crate::harness::pools::{Pool, Visitor, visit_every_pool};

const ROUNDS: usize = 10;
const ROUND_LENGTH: Duration = Duration::from_millis(100);
const QUANTILES: [f64; 3] = [0.5, 0.99, 0.999];

pub const HEADER: &str =
    "\n| due to start, us | pool | p50 | p99 | p99.9 | workers' CPU |\n|---|---|--:|--:|--:|--:|";

pub const SCENES: [Scene; 4] = [
    Scene { micros_apart: 10, has_hog: false },
    Scene { micros_apart: 200, has_hog: false },
    Scene { micros_apart: 10, has_hog: true },
    Scene { micros_apart: 200, has_hog: true },
];

pub struct Scene {
    micros_apart: u64,
    /// Whether another process keeps one CPU busy.
    has_hog: bool,
}

pub struct Tail {
    pub pool: &'static str,
    pub nanos: Histogram<u64>,
    workers_cpu: Duration,
    elapsed: Duration,
}

struct Hog(Child);

impl Hog {
    fn start() -> Self {
        let mut hog = Command::new(env::current_exe().unwrap());
        Self(hog.env(HOG, "").stdin(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Hog {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        self.0.wait().unwrap();
    }
}

const HOG: &str = "CTLPOOL_RACE_HOG";

/// Returns false at once, unless this process was started as the hog.
pub fn serve_as_hog() -> bool {
    env::var_os(HOG).is_some_and(|_| {
        std::thread::spawn(|| {
            loop {
                std::hint::black_box(());
            }
        });
        std::io::stdin().lines().count() == 0
    })
}

struct Round<'a> {
    paced: Paced,
    tails: &'a mut Vec<Tail>,
}

impl Visitor for Round<'_> {
    fn visit<P: Pool>(&mut self) {
        crate::harness::forget_threads();
        let pool = P::with_workers(cores().max(2) - 1);
        let tasks = ROUND_LENGTH.div_duration_f64(self.paced.gap) as u64;
        self.paced.nanos(&pool, tasks / 10);
        let start = Instant::now();
        let (nanos, workers_cpu) = with_others_cpu(|| self.paced.nanos(&pool, tasks));
        let elapsed = start.elapsed();
        match self.tails.iter_mut().find(|tail| tail.pool == P::NAME) {
            Some(tail) => {
                tail.nanos += nanos;
                tail.workers_cpu += workers_cpu;
                tail.elapsed += elapsed;
            }
            None => self.tails.push(Tail { pool: P::NAME, nanos, workers_cpu, elapsed }),
        }
    }
}

impl Scene {
    pub fn name(&self) -> String {
        format!(
            "{} us apart{}",
            self.micros_apart,
            if self.has_hog { ", beside a CPU hog" } else { "" }
        )
    }

    /// ctlpool comes first.
    pub fn measure(&self) -> Vec<Tail> {
        let (_hog, mut tails) = (self.has_hog.then(Hog::start), Vec::new());
        let paced = Paced {
            gap: Duration::from_micros(self.micros_apart),
            is_random: false,
            burst: 1,
            span: Span::DueToStart,
        };
        (0..ROUNDS).for_each(|_| visit_every_pool(&mut Round { paced, tails: &mut tails }));
        tails
    }

    /// ctlpool's row, and that of each peer which is the best at some quantile.
    pub fn rows(&self, tails: &[Tail]) -> Vec<String> {
        let best_at = |quantile| {
            tails[1..]
                .iter()
                .min_by_key(|tail| tail.nanos.value_at_quantile(quantile))
                .unwrap()
                .pool
        };
        let is_shown = |tail: &&Tail| {
            tail.pool == tails[0].pool || QUANTILES.map(best_at).contains(&tail.pool)
        };
        let row = |tail: &Tail| {
            let [p50, p99, p999] =
                QUANTILES.map(|quantile| tail.nanos.value_at_quantile(quantile) as f64 / 1000.0);
            let cpu = 100.0 * tail.workers_cpu.div_duration_f64(tail.elapsed);
            format!(
                "| {} | {} | {p50:.2} | {p99:.1} | {p999:.0} | {cpu:.0}% |",
                self.name(),
                tail.pool
            )
        };
        tails.iter().filter(is_shown).map(row).collect()
    }
}

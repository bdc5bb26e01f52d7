//! Compares the simulator with the real machine, which must have two cores to give.
//!
//! A virtual machine's cores move, so the transfer time is measured before and after each real run.
//! The case is then simulated with that time.

#![allow(clippy::duplicate_mod, reason = "both machines must run the same cases")]

#[path = "."]
mod real {
    use std::hint::spin_loop;
    use std::sync::atomic::AtomicU64;
    use std::thread;
    use std::time::Instant;

    use ctlpool::Builder;

    pub(super) mod cases;
}

#[path = "."]
mod simulated {
    use crate::pool::Builder;
    use crate::sync::{AtomicU64, Instant, spin_loop, thread};

    pub(super) mod cases;
}

use crate::machine::{self, NS, Settings, Time};

/// Runs with transfers of more nanoseconds than this get a row of their own.
const FAR: f64 = 60.0;

/// In nanoseconds.
struct Sample {
    transfer: f64,
    real: f64,
    simulated: f64,
}

pub(super) fn run(rounds: u64) -> Result<(), String> {
    if !std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 2) {
        return Err("calibrate needs exactly two cores: try `taskset -c 0,1`".into());
    }
    let mut samples = Vec::from_iter(real::cases::CASES.iter().map(|_| Vec::new()));
    for seed in 0..rounds {
        for (case, samples) in samples.iter_mut().enumerate() {
            samples.extend(sample(case, seed));
        }
    }
    println!("| case | runs | transfer, ns | measured, ns | simulated, ns | error |");
    println!("|---|--:|--:|--:|--:|--:|");
    for ((name, _), samples) in real::cases::CASES.iter().zip(samples) {
        let (near, far) = samples.into_iter().partition(|sample| sample.transfer < FAR);
        [near, far].iter().for_each(|samples: &Vec<_>| print_row(name, samples));
    }
    Ok(())
}

/// Returns `None` if the transfer time has changed meanwhile.
fn sample(case: usize, seed: u64) -> Option<Sample> {
    let before = real::cases::ping_pong();
    let real = real::cases::CASES[case].1();
    let after = real::cases::ping_pong();
    (before.max(after) < 1.3 * before.min(after)).then(|| {
        let transfer = transfer_for((before + after) / 2.0);
        let simulated = simulate(transfer, seed, simulated::cases::CASES[case].1);
        Sample { transfer, real, simulated }
    })
}

/// The transfer time with which the simulated ping-pong takes as long as the real one.
fn transfer_for(ping_pong: f64) -> f64 {
    let improve = |guess, _| guess * ping_pong / simulate(guess, 0, simulated::cases::ping_pong);
    (0..3).fold(ping_pong / 2.0, improve)
}

fn simulate(transfer: f64, seed: u64, case: fn() -> f64) -> f64 {
    let transfer = (transfer * NS as f64) as Time;
    machine::run(Settings { cores: 2, transfer, seed, ..Settings::default() }, case)
}

fn print_row(name: &str, samples: &[Sample]) {
    if samples.is_empty() {
        return;
    }
    let median = |figure: fn(&Sample) -> f64| {
        let mut figures = Vec::from_iter(samples.iter().map(figure));
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    let (runs, transfer) = (samples.len(), median(|sample| sample.transfer));
    let (real, simulated) = (median(|sample| sample.real), median(|sample| sample.simulated));
    let error = (simulated / real - 1.0) * 100.0;
    println!("| {name} | {runs} | {transfer:.0} | {real:.0} | {simulated:.0} | {error:+.0}% |");
}

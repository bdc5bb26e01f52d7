//! Markdown tables of many runs, with a column for each queue and transfer time.

use super::load::Load;
use super::options::{Options, QUEUES};
use super::stream;
use crate::machine::{NS, Time, US};

const TRANSFERS: [Time; 2] = [33 * NS, 100 * NS];

/// The cases that the pool's targets are set for.
pub(super) fn targets(options: Options) {
    const SEEDS: u64 = 3;
    print_header(&format!("simulated, range over {SEEDS} seeds"));
    for (submitters, workers, micros) in [(4, 12, 1), (16, 48, 1), (16, 48, 5), (1, 31, 2)] {
        print_load(Load { submitters, workers, task: micros * US }, options, SEEDS);
    }
    for cores in [16, 64] {
        let title = format!("cores kept awake by a twentieth of one core's work, of {cores}");
        print_row(&title, options, SEEDS, |options| {
            stream::run(cores, stream::LIGHT_GAP, options).cores_awake
        });
    }
}

/// Throughput by the number of cores, of which a quarter submit.
pub(super) fn scaling(task: Time, options: Options) {
    print_header(&format!("simulated, seed {}", options.machine.seed));
    for cores in [2_usize, 4, 8, 16, 32, 64] {
        let submitters = cores.div_ceil(4);
        print_load(Load { submitters, workers: cores - submitters, task }, options, 1);
    }
}

fn print_header(title: &str) {
    print!("| {title} |");
    for (name, _) in QUEUES {
        TRANSFERS.iter().for_each(|transfer| print!(" {name} queue, {} ns |", transfer / NS));
    }
    println!("\n|---|{}", "--:|".repeat(QUEUES.len() * TRANSFERS.len()));
}

fn print_load(load: Load, options: Options, seeds: u64) {
    let measure = |options| load.run(options).millions_a_second();
    print_row(&format!("{load}, M tasks/s"), options, seeds, measure);
}

fn print_row(title: &str, mut options: Options, seeds: u64, measure: impl Fn(Options) -> f64) {
    let first_seed = options.machine.seed;
    print!("| {title} |");
    for &queue in QUEUES {
        for transfer in TRANSFERS {
            (options.queue, options.machine.transfer) = (queue, transfer);
            let mut figures = Vec::from_iter((0..seeds).map(|index| {
                options.machine.seed = first_seed + index;
                measure(options)
            }));
            figures.sort_by(f64::total_cmp);
            let [least, most] = [0, figures.len() - 1].map(|at| format!("{:.1}", figures[at]));
            print!(" {} |", if least == most { least } else { format!("{least} to {most}") });
        }
    }
    println!();
}

//! Runs the contestants in turn, round after round, and prints a Markdown table.
//!
//! The distance between two virtual CPUs can change from one second to the next, so only figures
//! from one round are compared. Arguments select the cases whose names contain them.

mod harness;

use harness::{Case, Setup, all_cases, median};

const ROUNDS: usize = 11;

fn race(case: &Case) {
    let nanos_each = |(_, setup): &(_, Setup)| {
        setup()(case.operations).as_nanos() as f64 / case.operations as f64
    };
    let rounds: Vec<Vec<f64>> =
        (0..ROUNDS).map(|_| case.contestants.iter().map(nanos_each).collect()).collect();
    let typical = |contestant: usize| median(rounds.iter().map(|round| round[contestant]));
    let lead_over = |peer: usize| median(rounds.iter().map(|round| round[peer] / round[0]));

    let peers = 1..case.contestants.len();
    let best = peers.min_by(|&a, &b| lead_over(a).total_cmp(&lead_over(b))).unwrap();
    println!(
        "| {} | {:.0} | {} | {:.0} | {:.1}x |",
        case.name,
        typical(0),
        case.contestants[best].0,
        typical(best),
        lead_over(best),
    );
}

fn main() {
    let filters: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    println!("| case | ctlpool, ns | best peer | peer, ns | lead |");
    println!("|---|--:|---|--:|--:|");
    for case in all_cases() {
        if filters.is_empty() || filters.iter().any(|filter| case.name.contains(filter)) {
            race(&case);
        }
    }
}

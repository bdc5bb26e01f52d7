//! Runs a case's contestants in turn, round after round.
//!
//! The distance between two virtual CPUs can change from one second to the next, so only figures
//! from one round are compared.

use std::env;

use crate::harness::{Case, median};

const ROUNDS: usize = 11;
/// A peer that takes twice as long as the best one in each of these first rounds runs no more.
const HEATS: usize = 3;

pub struct Standing {
    pub name: &'static str,
    is_yardstick: bool,
    /// Per operation, in each round that it ran.
    nanos: Vec<f64>,
}

impl Standing {
    pub fn typical_nanos(&self) -> f64 {
        median(self.nanos.iter().copied())
    }
}

pub struct Standings {
    case: String,
    /// ctlpool comes first.
    pub all: Vec<Standing>,
}

impl Standings {
    pub const HEADER: &str = "| case | ctlpool, ns | best peer | peer, ns | lead | also: ns, lead |\n\
                              |---|--:|---|--:|--:|---|";

    pub fn of(case: &Case) -> Self {
        let rounds = env::var("ROUNDS").map_or(ROUNDS, |rounds| rounds.parse().unwrap());
        let all = case.contestants.iter().map(|entry| Standing {
            name: entry.name,
            is_yardstick: entry.is_yardstick,
            nanos: Vec::new(),
        });
        let mut standings = Self { case: case.name.clone(), all: all.collect() };
        for round in 0..rounds {
            for (index, contestant) in case.contestants.iter().enumerate() {
                if round < HEATS || !standings.is_outclassed(index) {
                    let time = (contestant.setup)()(case.operations);
                    standings.all[index]
                        .nanos
                        .push(time.as_nanos() as f64 / case.operations as f64);
                }
            }
        }
        standings
    }

    fn peers(&self) -> impl Iterator<Item = &Standing> {
        self.all[1..].iter().filter(|standing| !standing.is_yardstick)
    }

    fn is_outclassed(&self, index: usize) -> bool {
        let own = &self.all[index];
        let is_far_behind =
            |heat: usize| self.peers().any(|peer| 2.0 * peer.nanos[heat] < own.nanos[heat]);
        index > 0 && !own.is_yardstick && (0..HEATS).all(is_far_behind)
    }

    fn lead_over(&self, other: &Standing) -> f64 {
        median(other.nanos.iter().zip(&self.all[0].nanos).map(|(theirs, ours)| theirs / ours))
    }

    pub fn row(&self) -> String {
        let best =
            self.peers().min_by(|a, b| self.lead_over(a).total_cmp(&self.lead_over(b))).unwrap();
        let describe = |other: &Standing| {
            format!("{} {:.0}, {:.1}x", other.name, other.typical_nanos(), self.lead_over(other))
        };
        let yardsticks: Vec<_> =
            self.all.iter().filter(|other| other.is_yardstick).map(describe).collect();
        format!(
            "| {} | {:.0} | {} | {:.0} | {:.1}x | {} |",
            self.case,
            self.all[0].typical_nanos(),
            best.name,
            best.typical_nanos(),
            self.lead_over(best),
            yardsticks.join("; "),
        )
    }
}

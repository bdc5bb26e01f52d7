//! Which cache lines move most, and which accesses move them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::access::{Access, Kind, Site};
use super::costs::{NS, Time};
use super::directory::LineId;

const LINES_SHOWN: usize = 6;
const SITES_SHOWN: usize = 14;

#[derive(Clone, Copy, Default)]
struct Cost {
    transfers: u64,
    /// How long cores stood still.
    waited: Time,
}

type CostBySite = BTreeMap<(Site, Kind), Cost>;

#[derive(Default)]
pub(crate) struct Profile(FxHashMap<LineId, CostBySite>);

impl Profile {
    pub(super) fn record(&mut self, access: Access, line: LineId, transfers: u64, waited: Time) {
        let cost = self.0.entry(line).or_default().entry((access.site, access.kind)).or_default();
        cost.add(Cost { transfers, waited });
    }

    /// The hottest lines, and then all others together, with their costs for each of `tasks`. To be
    /// hot, a line must move once in 100 tasks.
    pub(crate) fn report(&self, tasks: u64) -> String {
        let mut lines = Vec::from_iter(self.0.values());
        lines.sort_by_cached_key(|sites| Reverse((total(sites).transfers, total(sites).waited)));
        let is_hot = |sites: &&&CostBySite| total(sites).transfers * 100 >= tasks;
        let (hottest, others) =
            lines.split_at(lines.iter().take(LINES_SHOWN).filter(is_hot).count());
        let mut rest = CostBySite::new();
        for (&site, &cost) in others.iter().copied().flatten() {
            rest.entry(site).or_default().add(cost);
        }
        let mut text = String::from("transfers  waited, ns  (simulated, for each task)\n");
        for (rank, sites) in hottest.iter().enumerate() {
            describe(&mut text, &format!("line {}", rank + 1), sites, tasks);
        }
        describe(&mut text, &format!("{} other lines", others.len()), &rest, tasks);
        text
    }
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.transfers += other.transfers;
        self.waited += other.waited;
    }
}

fn total(sites: &CostBySite) -> Cost {
    let mut sum = Cost::default();
    sites.values().for_each(|&cost| sum.add(cost));
    sum
}

fn describe(text: &mut String, title: &str, sites: &CostBySite, tasks: u64) {
    let mut row = |cost: Cost, label: &str| {
        let each = |sum: u64| sum as f64 / tasks as f64;
        _ = writeln!(text, "{:9.3} {:11.1}  {label}", each(cost.transfers), each(cost.waited / NS));
    };
    row(total(sites), title);
    let mut sorted = Vec::from_iter(sites);
    sorted.sort_by_key(|(_, cost)| Reverse((cost.transfers, cost.waited)));
    for (&(site, kind), &cost) in sorted.into_iter().take(SITES_SHOWN) {
        let file = site.file().rsplit("../").next().unwrap_or_default();
        row(cost, &format!("    {kind:?} at {file}:{}", site.line()));
    }
}

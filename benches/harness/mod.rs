//! The contestants and the cases, which criterion and the race share.

mod basics;
mod bulk;
mod case;
mod pools;
mod progress;
mod queues;
mod scopes;
mod timers;

pub use case::{Case, Setup, median};

pub fn all_cases() -> Vec<Case> {
    [basics::cases, queues::cases, bulk::cases, scopes::cases, timers::cases]
        .iter()
        .flat_map(|cases| cases())
        .collect()
}

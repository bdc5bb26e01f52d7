//! The contestants and the cases, which criterion and the race share.

mod basics;
mod bulk;
mod case;
#[cfg(feature = "overflow")]
mod overflow;
mod pools;
mod progress;
mod queues;
mod scopes;
mod timers;

pub use case::{Case, Setup, median};

pub fn all_cases() -> Vec<Case> {
    let groups = [
        basics::cases,
        queues::cases,
        bulk::cases,
        scopes::cases,
        timers::cases,
        #[cfg(feature = "overflow")]
        overflow::cases,
    ];
    groups.iter().flat_map(|cases| cases()).collect()
}

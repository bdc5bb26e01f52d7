//! The contestants and the cases, which criterion and the race share.

mod bulk;
mod case;
mod floods;
mod jdk;
pub mod latency;
mod loads;
#[cfg(feature = "overflow")]
mod overflow;
pub mod pools;
mod progress;
mod queues;
mod saturation;
mod scopes;
mod timers;

pub use case::{Case, cores, median};
pub use progress::forget_threads;

pub fn all_cases() -> Vec<Case> {
    let groups = [
        floods::cases,
        latency::cases,
        loads::cases,
        saturation::cases,
        queues::cases,
        bulk::cases,
        scopes::cases,
        timers::cases,
        #[cfg(feature = "overflow")]
        overflow::cases,
    ];
    groups.iter().flat_map(|cases| cases()).collect()
}

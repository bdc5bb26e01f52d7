//! The contestants and the cases, which criterion and the race share.

mod cases;
mod pools;
mod progress;

pub use cases::{Case, Setup, all_cases, median};

//! Waiting for many tasks.

#![forbid(unsafe_code)]

mod completions;
mod invoke;

pub use completions::Completions;
pub use invoke::InvokeError;

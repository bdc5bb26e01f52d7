//! Waiting for many tasks.

#![forbid(unsafe_code)]

mod completions;
mod invoke;
mod window;

pub use completions::Completions;
pub use invoke::InvokeError;

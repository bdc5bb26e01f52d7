//! The pool, through its public API.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod building;
mod handles;
mod hooks;
mod jdk_traces;
#[cfg(target_os = "linux")]
mod linux;
mod policies;
mod properties;
mod shutdown;
mod threads;

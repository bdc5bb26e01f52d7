//! The pool, through its public API.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod async_submit;
mod building;
mod bulk;
mod expiry;
mod handles;
mod hooks;
mod jdk_traces;
#[cfg(target_os = "linux")]
mod linux;
mod policies;
mod priorities;
mod properties;
mod reconfiguring;
mod scopes;
mod shutdown;
mod threads;
mod timers;

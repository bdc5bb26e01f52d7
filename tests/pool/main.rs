//! The pool, through its public API.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod async_submit;
mod building;
mod bulk;
mod common;
mod cycles;
mod expiry;
mod fairness;
mod forwarding;
mod handles;
mod hooks;
mod idle;
#[cfg(target_os = "linux")]
mod inheritance;
mod jdk_traces;
#[cfg(target_os = "linux")]
mod linux;
mod nested;
mod overload;
mod policies;
mod priorities;
mod properties;
mod reconfiguring;
mod scopes;
mod sharded;
mod shutdown;
mod stand_ins;
mod stop;
mod stranding;
mod threads;
mod timers;

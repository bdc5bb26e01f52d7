//! The shipped source, unchanged, with atomics that count their steps and can stop a thread.

#![cfg(test)]
#![allow(dead_code, unused_imports, reason = "no test needs the whole library")]
#![allow(unexpected_cfgs, reason = "the source names the library's features")]

#[path = "../../src/bulk/mod.rs"]
mod bulk;
#[path = "../../src/cpu.rs"]
mod cpu;
#[path = "../../src/observe/mod.rs"]
mod observe;
#[path = "../../src/once_box.rs"]
mod once_box;
#[path = "../../src/pool/mod.rs"]
mod pool;
#[path = "../../src/queue/mod.rs"]
mod queue;
#[path = "../../src/schedule/mod.rs"]
mod schedule;
#[path = "../../src/scope/mod.rs"]
mod scope;
#[path = "../../src/task/mod.rs"]
mod task;
#[path = "../../src/unwind.rs"]
mod unwind;
#[path = "../../src/wait/mod.rs"]
mod wait;

#[path = "../../tests/support/waiting.rs"]
mod waiting;

mod collection_properties;
mod costs;
mod frozen;
mod ring_properties;
#[cfg(target_os = "linux")]
mod signalled;
mod sync;
mod trap;

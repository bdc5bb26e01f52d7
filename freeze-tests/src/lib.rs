//! Tests that a stopped thread holds up no other, and that count what each operation costs.
//!
//! This package compiles the library's source unchanged, except that its own `sync` replaces the
//! facade `src/sync.rs`. The atomics there count their steps, and can stop a thread before any one.

#![cfg(test)]
#![allow(dead_code, unused_imports, reason = "no test needs the whole library")]
#![allow(unexpected_cfgs, reason = "the source names the library's features")]

#[path = "../../src/bulk/mod.rs"]
mod bulk;
#[path = "../../src/cpu.rs"]
mod cpu;
#[path = "../../src/global.rs"]
mod global;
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
#[path = "../../src/stack.rs"]
mod stack;
#[path = "../../src/task/mod.rs"]
mod task;
#[path = "../../src/unwind.rs"]
mod unwind;
#[path = "../../src/wait/mod.rs"]
mod wait;

#[path = "../../tests/support/waiting.rs"]
mod waiting;

mod costs;
mod frozen;
#[cfg(target_os = "linux")]
mod signalled;
mod sync;
mod trap;

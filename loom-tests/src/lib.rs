//! Checks the library's concurrent protocols with the loom model checker.
//!
//! This package compiles the library's source unchanged, except that its own `sync` replaces the
//! facade `src/sync.rs`, so that atomics, threads and time are simulated.

#![cfg(test)]
#![allow(dead_code, unused_imports, reason = "no model needs the whole library")]
#![allow(unexpected_cfgs, reason = "the source names the library's features")]

#[path = "../../src/bulk/mod.rs"]
mod bulk;
#[path = "../../src/cpu.rs"]
mod cpu;
#[path = "../../src/observe/mod.rs"]
mod observe;
#[path = "../../src/once_box.rs"]
mod once_box;
#[path = "../../src/overflow/mod.rs"]
mod overflow;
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

mod global;
mod models;
mod sync;

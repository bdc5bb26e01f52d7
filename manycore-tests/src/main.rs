//! Runs the pool on a simulated machine of many cores, to measure it and to test it.
//!
//! This package compiles the library's source unchanged, except that its own `sync` replaces the
//! facade `src/sync.rs`, and charges every step to the `machine`. The `scenes` print figures,
//! and the `tests` check what 64 threads do at once.

#![allow(dead_code, unused_imports, reason = "no scene needs the whole library")]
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
#[path = "../../src/stack.rs"]
mod stack;
#[path = "../../src/task/mod.rs"]
mod task;
#[path = "../../src/unwind.rs"]
mod unwind;
#[path = "../../src/wait/mod.rs"]
mod wait;

mod global;
mod machine;
mod scenes;
mod sync;
#[cfg(test)]
mod tests;

fn main() -> std::process::ExitCode {
    scenes::run(std::env::args().skip(1))
}

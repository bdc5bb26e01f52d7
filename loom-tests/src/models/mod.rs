//! The models. Loom itself fails one on a deadlock, a data race or a thread that never ends.

mod harness;

// Components.
mod backlog;
mod control;
mod dual_ring;
mod lanes;
mod ring;
mod signals;
mod threads;
mod waiting;

// The whole pool, through its public API.
mod admission;
mod extras;
mod fairness;
mod handles;
mod idle;
mod nesting;
mod overflow;
mod overload;
mod reconfiguring;
mod scopes;
mod shutdown;
mod timers;
mod waking;

//! A panic, and a call back into the pool, at each point where the library calls user code.
//!
//! `docs/user-code.md` lists those points. `case` says how each is checked.

#[path = "../support/mod.rs"]
mod support;

mod case;
mod closures;
mod destructors;
mod observers;
mod overflow;
mod wakers;

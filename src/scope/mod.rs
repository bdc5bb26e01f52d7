//! Tasks that borrow from the stack, with work stealing.
//!
//! A scope owns its deques. The calling thread works through them itself, and idle workers of the
//! pool are recruited to steal. So the pool's queue never holds a scoped task, and a scope ends
//! whatever the state of the pool.

mod crew;
mod job;
mod spawn;

pub use spawn::Scope;

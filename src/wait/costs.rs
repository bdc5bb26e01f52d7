//! What the hardware and the kernel charge for the ways to wait. Every limit on a spin is derived
//! from these four, which are upper ends for common machines and need not be exact.

use std::time::Duration;

/// To move a cache line from one core to another.
pub(crate) const TRANSFER: Duration = Duration::from_nanos(125);
/// To switch to another thread and back. A yield that finds no other thread is quicker.
pub(crate) const SWITCH: Duration = Duration::from_micros(2);
/// From the wake of a sleeping thread until it runs, on a core that has gone idle.
pub(crate) const WAKE: Duration = Duration::from_micros(25);
/// The least that a busy thread keeps a CPU once it has got it: Linux's base slice.
pub(crate) const TIME_SLICE: Duration = Duration::from_micros(750);

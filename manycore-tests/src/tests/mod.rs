//! Seeded tests of the pool with 64 threads at once, and tests of the machine itself.

mod crowd;
mod ledger;
mod seeds;

mod admission;
mod simulator;
mod traffic;

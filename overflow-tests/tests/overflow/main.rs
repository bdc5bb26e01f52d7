//! Overflow, as its users see it. The tests that need a broker are listed as ignored, and run with
//! `scripts/with-rabbitmq cargo test --release -p overflow-tests -- --ignored`.

#[path = "../../../tests/support/mod.rs"]
mod support;

mod backend;
mod broker;
mod service;

mod both_stores;
mod failing_store;
mod file;
mod rabbitmq;

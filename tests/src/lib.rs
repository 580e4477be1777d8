//! What Fenced's tests, chaos runs and benchmarks share.

pub mod chaos;
pub mod history;
pub mod runner;
pub mod servers;
pub mod service;

pub use fenced_conformance::{eventually, eventually_within, proxy};

//! Conformance suites for Fenced lock back ends and stores, and the tools that they use.

mod eventually;
pub mod locks;
mod names;
pub mod proxy;
pub mod stores;

pub use eventually::{Observation, eventually, eventually_within};

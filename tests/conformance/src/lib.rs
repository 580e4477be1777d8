//! Conformance suites for Fenced lock back ends and stores, and the tools that they use.

mod eventually;
pub mod locks;
pub mod proxy;

pub use eventually::{Observation, eventually, eventually_within};

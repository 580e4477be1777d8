//! What is measured, and how each run is checked.

pub mod guard;
pub mod interfaces;
pub mod keys;
pub mod locking;
pub mod memory;
pub mod object;
pub mod orders;

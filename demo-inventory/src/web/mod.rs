//! What the API and the page share: reading requests, and answering with a problem.

pub mod extract;
pub mod problem;

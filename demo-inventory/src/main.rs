//! Fenced.

fn main() {}

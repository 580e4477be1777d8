//! Fenced.

//! Snapshot -> bytes.

pub mod prometheus;

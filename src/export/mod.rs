//! Snapshot -> bytes.

pub mod otlp;
pub mod prometheus;
pub mod status;

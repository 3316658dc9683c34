//! Our own layers of the apalis worker.

pub mod lease;
pub mod metrics;
pub mod tracing;

//! The fence and the lease, on a real Redis.

mod fence;
mod lease;

//! The controllers: work that the leader does in the background. Each is one run-once function
//! under the supervisor. `leader.rs` lists them. Metrics and findings call a controller a "loop".
//!
//! Two processes may both think that they lead for a moment, so the store checks whatever a
//! controller writes.

mod access;
mod builds;
mod capacity;
mod catch_up;
mod decommission;
mod exposure;
mod failing_clusters;
mod findings;
mod forgotten;
mod idle;
pub mod leader;
mod meters;
mod nodes;
mod opening;
mod other_regions;
pub mod prices;
mod reconciler;
mod records;
mod regions;
pub mod supervisor;
mod supply;
mod upkeep;
mod watcher;

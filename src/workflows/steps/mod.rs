//! Steps and checks that several workflows share, so that no workflow imports another.

pub mod deletion;
pub mod eviction;
pub mod evidence;
pub mod host_key;
pub mod jobs;
pub mod join_token;
pub mod leaving;
pub mod listing;
pub mod node_size;
pub mod pods;
pub mod project;
pub mod reset;
pub mod safety_checks;
pub mod server;
pub mod shard_notice;
pub mod spend_cap;

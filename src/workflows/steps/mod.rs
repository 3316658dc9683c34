//! Steps and checks that several workflows share, so that no workflow imports another.

pub mod host_key;
pub mod join_token;
pub mod new_disk;
pub mod node_size;
pub mod project;
pub mod safety_checks;
pub mod server;

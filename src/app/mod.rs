//! One process: its wiring, heartbeat, telemetry and shutdown.

pub mod backend;
pub mod cloud_check;
pub mod credentials;
pub mod doctor_access;
pub mod doctor_checks;
pub mod go_export;
mod heartbeat;
pub mod import;
pub mod local_provider;
mod log_format;
pub mod model_shard;
mod ports;
pub mod preflight;
pub mod process;
pub mod scratch;
pub mod secret_keys;
mod sockets;
pub mod state_file;
pub mod storage;
pub mod telemetry;

pub const VERSION: &str = env!("BIGFLEET_OVH_VERSION");

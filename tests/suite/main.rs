//! The provider from outside: real processes, real Redis, real signals, and a simulated OpenStack.
//!
//! Tests that are marked `ignore` need the lab or a long time. `./dev e2e` and `./dev chaos` run
//! them.

mod simulator;
mod support;

mod access;
mod admin;
mod admin_access;
mod capacity;
mod catching_up;
mod chaos;
mod closing_connections;
mod contract;
mod decommission;
mod embedded_redis;
mod failing_clusters;
mod field_faults;
mod filters;
mod findings;
mod first_hour;
mod healing;
mod host_keys;
mod large_queue;
mod ledger;
mod limits;
mod live_nodes;
mod models;
mod new_disks;
mod offerings;
mod openstack;
mod pools;
mod previews;
mod prices;
mod reaching;
mod real_sshd;
mod redis_faults;
mod removed_stamps;
mod repairs;
mod restarts;
mod rolls;
mod safe_defaults;
mod shards;
mod silence;
mod spend_cap;
mod starting;
mod supply;
mod telemetry;
mod timing;
mod tls;
mod transfer;
mod troubleshooting;
mod upgrades;
mod user_data;
mod users_clouds;
mod written_off;

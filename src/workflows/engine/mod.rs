//! What runs any workflow: the apalis worker, the runner, and what a step is given.

mod backend;
pub mod clock;
pub mod commit;
pub mod context;
mod layers;
pub mod next;
mod pauses;
pub mod runner;
pub mod tracked_server;
pub mod worker;
pub mod workflow;

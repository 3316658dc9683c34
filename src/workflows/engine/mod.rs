//! What runs any workflow: the apalis worker, the runner, and what a step is given.

pub mod context;
mod retry;
pub mod runner;
pub mod worker;
pub mod workflow;

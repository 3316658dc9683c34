//! The workflows, the engine that runs them, and the controllers that run in the background.

pub mod adapters;
mod clean_up;
mod configure;
pub mod controllers;
mod create;
mod delete;
mod drain;
pub mod engine;
mod error_log;
mod mark_failed;
pub mod metrics;
mod pacer;
pub mod questions;
pub mod recovery;
mod replace;
mod steps;
#[cfg(test)]
mod tests;
pub mod worker_context;

use self::{
    clean_up::CleanUp, configure::Configure, create::Create, delete::Delete, drain::Drain,
    engine::runner::Runner, mark_failed::MarkFailed, replace::Replace,
};
use crate::domain::lifecycle::WorkflowKind;

pub fn runner_of(workflow: WorkflowKind) -> Runner {
    match workflow {
        WorkflowKind::Create => Runner::of::<Create>(),
        WorkflowKind::Configure => Runner::of::<Configure>(),
        WorkflowKind::Drain => Runner::of::<Drain>(),
        WorkflowKind::Delete => Runner::of::<Delete>(),
        WorkflowKind::MarkFailed => Runner::of::<MarkFailed>(),
        WorkflowKind::CleanUp => Runner::of::<CleanUp>(),
        WorkflowKind::Replace => Runner::of::<Replace>(),
    }
}

pub fn step_names(workflow: WorkflowKind) -> Vec<&'static str> {
    (runner_of(workflow).step_names)()
}

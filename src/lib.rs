//! A BigFleet capacity provider for OVHcloud Public Cloud, built on durable workflows.
//!
//! The product is the `bigfleet-ovh` binary. This library is internal, and any of it may change.

mod activities;
mod api;
mod app;
mod cli;
mod config;
mod domain;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
#[cfg(test)]
mod simulation;
mod store;
mod workflows;

pub use cli::main;

/// What the tests and benchmarks need of our insides.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        activities::trust::crypto,
        api::grpc::{client::Client, wire},
        app::model_shard,
        cli::dial::DialFlags,
        domain::{
            call::{Blob, Call, Request, Token},
            code::Code as ReasonCode,
            ids::{ClusterId, MachineId},
            lifecycle::{CallKind, State},
            machine::Binding,
        },
    };
}

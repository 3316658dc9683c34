//! Parses the flag values that name a state, a workflow or a log.

use strum::VariantArray;

use crate::domain::{
    lifecycle::{State, WorkflowKind},
    question::LogSource,
};

pub fn state(name: &str) -> Result<State, String> {
    one_of(name, State::VARIANTS)
}

pub fn workflow(name: &str) -> Result<WorkflowKind, String> {
    one_of(name, WorkflowKind::VARIANTS)
}

pub fn log_source(name: &str) -> Result<LogSource, String> {
    one_of(name, LogSource::VARIANTS)
}

fn one_of<T: Copy + ToString>(name: &str, variants: &[T]) -> Result<T, String> {
    for variant in variants {
        if variant.to_string().eq_ignore_ascii_case(name.trim()) {
            return Ok(*variant);
        }
    }
    let names: Vec<_> = variants.iter().map(T::to_string).collect();
    Err(format!("use one of {}", names.join(", ")))
}

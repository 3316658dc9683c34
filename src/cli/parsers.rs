//! Parses the flag values that name a state or a workflow.

use strum::VariantArray;

use crate::domain::lifecycle::{State, WorkflowKind};

pub fn state(name: &str) -> Result<State, String> {
    one_of(name, State::VARIANTS)
}

pub fn workflow(name: &str) -> Result<WorkflowKind, String> {
    one_of(name, WorkflowKind::VARIANTS)
}

fn one_of<T: Copy + ToString>(name: &str, variants: &[T]) -> Result<T, String> {
    for variant in variants {
        if variant.to_string().eq_ignore_ascii_case(name) {
            return Ok(*variant);
        }
    }
    let names: Vec<_> = variants.iter().map(T::to_string).collect();
    Err(format!("use one of {}", names.join(", ")))
}

//! What has been read from machines' Nodes.

use super::record::to_json;
use crate::{
    domain::{machine::Machine, machine_spec::Shape},
    store::{Result, Store, scripts},
};

impl Store {
    /// Does nothing if the machine has changed state since it was read.
    pub async fn reshape(&self, machine: &Machine, shape: &Shape) -> Result<()> {
        let state: &str = machine.phase.state().into();
        self.run(
            &scripts::RESHAPE,
            (machine.id.as_str(), state, machine.since, to_json(shape)),
        )
        .await
    }
}

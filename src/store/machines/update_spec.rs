//! What has been read from machines' Nodes.

use super::record::to_json;
use crate::{
    domain::{machine::Machine, machine_spec::MachineSpec},
    store::{Result, Store, scripts},
};

impl Store {
    /// Does nothing if the machine has changed state since it was read.
    pub async fn update_spec(&self, machine: &Machine, spec: &MachineSpec) -> Result<()> {
        let state: &str = machine.phase.state().into();
        self.run(
            &scripts::RESHAPE,
            (machine.id.as_str(), state, machine.since, to_json(spec)),
        )
        .await
    }
}

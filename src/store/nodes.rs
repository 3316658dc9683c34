//! What has been read from machines' Nodes.

use redis::Cmd;

use super::{
    Result, Store,
    records::{Field, lenient, to_json},
    scripts,
};
use crate::domain::{finding::Finding, machine::Machine, shape::Shape};

const FINDINGS: &str = "node-findings";

impl Store {
    /// Does nothing if the machine has changed state since it was read.
    pub async fn reshape(&self, machine: &Machine, shape: &Shape) -> Result<()> {
        let state: &str = machine.phase.state().into();
        self.run(&scripts::RESHAPE, (machine.id.as_str(), state, machine.since, to_json(shape))).await
    }

    pub async fn node_findings(&self) -> Result<Vec<Finding>> {
        let json: Field = self.redis.query(&Cmd::get(self.key(FINDINGS))).await?;
        Ok(lenient(json.as_deref()).unwrap_or_default())
    }

    pub async fn file_node_findings(&self, findings: &[Finding]) -> Result<()> {
        self.redis.query(&Cmd::set(self.key(FINDINGS), to_json(&findings))).await
    }
}

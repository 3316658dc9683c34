//! What a workflow can do in the cloud.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::{Outcome, host_key::HostKeyPair};
use crate::domain::{
    Millis,
    build::Build,
    flavor::Size,
    ids::{OperationId, Region, ServerId, ShardId},
    machine_spec::MachineSpec,
    safety::Permit,
    server::{HostKey, Origin, ResolvedIds, Server, Stamp, Wake},
    supply::Quota,
};

#[async_trait]
pub trait Cloud: Send + Sync {
    /// The id of the project that our credentials are for.
    async fn project(&self) -> Outcome<String>;
    /// The project's regions that have a compute service.
    async fn regions(&self) -> Outcome<Vec<Region>>;
    /// The time on that region's own clock.
    async fn now(&self, region: &Region) -> Outcome<Millis>;
    async fn resolve(&self, spec: &MachineSpec) -> Outcome<ResolvedIds>;
    /// What a server of this spec is built from, if it is launched now with these ids.
    async fn build_of(&self, spec: &MachineSpec, ids: &ResolvedIds) -> Outcome<Build>;

    async fn exposure(&self, spec: &MachineSpec) -> Outcome<Exposure>;
    /// Not safe to repeat: each call may make a server, even one that ends in `OutcomeUnknown`.
    async fn launch(&self, launch: Launch<'_>) -> Outcome<Server>;
    /// `None` is a 404, which a cloud in trouble also gives for live servers.
    async fn read(&self, region: &Region, id: &ServerId) -> Outcome<Option<Server>>;
    /// Returns every page, or a fault. A server that is not listed may still exist.
    async fn list(&self, region: &Region, filter: Filter<'_>) -> Outcome<Vec<Server>>;
    async fn wake(&self, region: &Region, id: &ServerId, how: Wake) -> Outcome;
    /// Shuts the server down cleanly if it can, and starts it again.
    async fn reboot(&self, region: &Region, id: &ServerId) -> Outcome;

    async fn pin_host_key(
        &self,
        region: &Region,
        id: &ServerId,
        old: &HostKey,
        new: &HostKey,
    ) -> Outcome;
    /// Replaces the shard in the server's `Origin`.
    async fn set_shard(
        &self,
        region: &Region,
        id: &ServerId,
        shard: &ShardId,
        as_of: Millis,
    ) -> Outcome;
    /// The stamp also records that the server has stopped showing any old host key.
    async fn stamp(&self, region: &Region, id: &ServerId, stamp: &Stamp) -> Outcome;
    /// Replaces the stamp with a mark of the drain.
    async fn clear_stamp(&self, region: &Region, id: &ServerId, stamp: &Stamp) -> Outcome;
    async fn delete(&self, region: &Region, permit: Permit) -> Outcome<Deletion>;
    /// Each call wipes the disk again.
    async fn rebuild(&self, rebuild: Rebuild<'_>, permit: Permit) -> Outcome;
    async fn console_log(&self, region: &Region, id: &ServerId) -> Outcome<String>;
    async fn quota(&self, region: &Region) -> Outcome<Quota>;
    /// The keys are flavor names, in lower case.
    async fn sizes(&self, region: &Region) -> Outcome<BTreeMap<String, Size>>;
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub spec: &'a MachineSpec,
    pub resolved_ids: &'a ResolvedIds,
    pub origin: &'a Origin,
    pub host_key: &'a HostKeyPair,
}

#[derive(Clone, Copy)]
pub struct Rebuild<'a> {
    pub spec: &'a MachineSpec,
    pub operation: &'a OperationId,
    pub host_key: &'a HostKeyPair,
}

/// Who could reach a new server of some machine spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exposure {
    pub is_public: bool,
    /// Why anyone could reach the server's kubelet, though nobody chose that.
    pub danger: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    /// Exactly this name.
    pub name: Option<&'a str>,
    /// A time on the cloud's clock. With this filter, Nova lists deleted servers too.
    pub changed_since: Option<Millis>,
    /// Fail if Nova reports that it left servers out. Nova reports that only when no other filter
    /// is set.
    pub must_be_complete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Begun,
    Finished,
    NotFound,
}

//! Merges the Go provider's state file with Nova's servers. Where they differ, the safer state
//! wins.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    fleet::{Fleet, read_unless_leaving},
    machines::{MachineRecovery, binding_of, clean_up_operation},
};
use crate::{
    activities::{Cloud, Outcome},
    domain::{
        call::Token,
        code::Code,
        fault::Fault,
        go_state::{GoMachine, GoState},
        ids::{MachineId, Region, ServerId, ShardId},
        lifecycle::{Failure, State},
        machine::{Host, Machine, Phase},
        server::{HostKey, Server, Stamp, Status},
        slot::Slot,
    },
    store::{self, Store, machines::recovery::RecoveredMachine},
};

pub struct Imported {
    pub recovered: RecoveredMachine,
    /// How the machine differs from the file, and why.
    pub remark: Option<String>,
}

impl GoState {
    /// The machines that have, or may have, a server. Free slots take our own ids.
    pub fn merge(&self, recovery: &MachineRecovery, fleet: &Fleet) -> Vec<Imported> {
        let by_id: HashMap<_, _> = fleet
            .iter()
            .map(|(_, server)| (&server.id, server))
            .collect();
        let mut from_cloud: HashMap<MachineId, RecoveredMachine> = recovery
            .machines(fleet)
            .into_iter()
            .map(|recovered| (recovered.machine.id.clone(), recovered))
            .collect();
        let mut operations = self.operations();
        let marks = self.marks();

        let mut imported = Vec::new();
        for go_machine in &self.machines {
            let id = go_machine.id();
            let recovered = from_cloud.remove(&id);
            let found_host = recovered.and_then(|found| found.machine.phase.host().cloned());
            let Some(host) = choose_host(go_machine, found_host, &by_id) else {
                continue;
            };
            let server = by_id.get(&host.server).copied();
            let (phase, remark) = phase_and_remark(go_machine, host, server);
            let offered =
                recovery.offered_spec(&id, &go_machine.instance_type, &go_machine.region(), fleet);
            let spec = Arc::new(go_machine.spec(offered));
            let is_failed = phase.state() == State::Failed;
            let recovered = RecoveredMachine {
                code: is_failed.then_some(Code::Imported),
                operation: is_failed.then(|| clean_up_operation(Failure::Unknown)),
                latest: operations.remove(&id).unwrap_or_default(),
                machine: Machine {
                    owner: marks.get(&id).and_then(|tokens| only_shard(tokens)),
                    id,
                    spec,
                    phase,
                    since: 0,
                    is_withdrawn: false,
                },
            };
            imported.push(Imported { recovered, remark });
        }
        for recovered in from_cloud.into_values() {
            let host = recovered.machine.phase.host();
            let server = host.and_then(|host| by_id.get(&host.server).copied());
            if server.is_some_and(may_import_without_entry) {
                let remark = Some("is not in the file, but has a server".into());
                imported.push(Imported { recovered, remark });
            }
        }
        imported.sort_by(|a, b| a.recovered.machine.id.cmp(&b.recovered.machine.id));
        imported
    }

    /// Adds the servers that the file names and that a list left out, as Nova's lists sometimes do.
    pub async fn read_unlisted(&self, cloud: &dyn Cloud, fleet: &mut Fleet) -> Outcome {
        let listed: BTreeSet<_> = fleet.iter().map(|(_, server)| server.id.clone()).collect();
        for go_machine in &self.machines {
            let Some(id) = go_machine.server().filter(|id| !listed.contains(id)) else {
                continue;
            };
            let region = go_machine.region();
            if let Some(server) = read_unless_leaving(cloud, &region, &id).await? {
                fleet.push((region, server));
            }
        }
        Ok(())
    }

    /// Each mark fences its own machine id, and also the id that the slot takes once it is free.
    pub async fn add_marks(&self, store: &Store) -> store::Result<()> {
        for (id, marks) in self.marks() {
            store.add_marks(&id, &marks).await?;
            if let Some(slot) = Slot::of(&id) {
                let next_id = MachineId::new(format!("{}-g1", slot.name()));
                store.add_marks(&next_id, &marks).await?;
            }
        }
        Ok(())
    }

    /// The regions in which the file has servers.
    pub fn regions(&self) -> BTreeSet<Region> {
        self.machines
            .iter()
            .filter(|machine| machine.state != State::Speculative)
            .map(GoMachine::region)
            .collect()
    }

    /// The servers that the file names, for a fake cloud to be given.
    pub fn servers(&self) -> Fleet {
        let mut fleet = Fleet::new();
        for machine in &self.machines {
            let Some(id) = machine.server() else {
                continue;
            };
            let server = Server {
                stamp: stamp_in_file(machine),
                ..Server::bare(id, &machine.id, Status::Active, "ACTIVE")
            };
            fleet.push((machine.region(), server));
        }
        fleet
    }
}

/// The file does not say which of several shards moved a machine last.
fn only_shard(marks: &[Token]) -> Option<ShardId> {
    let [only] = marks else { return None };
    only.mover().map(ShardId::new)
}

/// The Go provider leaked a server that is in no cluster and not in its file. Such a server gets no
/// record, so the reconciler reports it and never deletes it.
fn may_import_without_entry(server: &Server) -> bool {
    let origin = server.origin.as_ref();
    server.stamp.is_some() || origin.is_some_and(|origin| origin.operation.is_some())
}

/// `found_host` is the host that the machine has according to Nova alone.
fn choose_host(
    go_machine: &GoMachine,
    found_host: Option<Host>,
    servers: &HashMap<&ServerId, &Server>,
) -> Option<Host> {
    let Some(id) = go_machine.server() else {
        return found_host;
    };
    if let Some(server) = servers.get(&id).copied() {
        return Some(Host::found(&go_machine.id(), server));
    }
    // The file may be older than the machine's server.
    if found_host.is_some() {
        return found_host;
    }
    // Only the file knows this server. The reconciler finds out whether the server is lost.
    Some(Host {
        was_found: true,
        ..Host::new(id, HostKey::default())
    })
}

fn stamp_in_file(go_machine: &GoMachine) -> Option<Stamp> {
    go_machine.binding().map(|binding| Stamp {
        cluster: binding.cluster,
        operation: None,
    })
}

fn server_warning(host: &Host, server: Option<&Server>) -> Option<String> {
    let Some(server) = server else {
        return Some("Nova does not show its server".into());
    };
    if server.origin.is_some() && !host.has_pin() {
        return Some("its server has no host key pin, so SSH to it will fail".into());
    }
    None
}

fn phase_and_remark(
    go_machine: &GoMachine,
    mut host: Host,
    server: Option<&Server>,
) -> (Phase, Option<String>) {
    let stamp_on_server = server.and_then(|server| server.stamp.as_ref());
    if stamp_on_server.is_none()
        && let Some(stamp) = stamp_in_file(go_machine)
    {
        host.stamp = Some(stamp);
        host.is_drained = false;
    }
    let warning = server_warning(&host, server);
    let stamped = stamp_on_server.map(binding_of);
    match (go_machine.state, go_machine.binding(), stamped) {
        (State::Configured, Some(binding), Some(stamped)) if binding.cluster != stamped.cluster => {
            let remark = "its server is stamped for another cluster than the file's";
            (Phase::Configured(host, stamped), Some(remark.into()))
        }
        (State::Configured, Some(binding), _) => (Phase::Configured(host, binding), warning),
        (State::Idle | State::Speculative, _, Some(binding)) => {
            let remark = format!(
                "is {} in the file, but its server is stamped for a cluster",
                go_machine.state
            );
            (Phase::Configured(host, binding), Some(remark))
        }
        (State::Idle, _, None) => (Phase::Idle(host), warning),
        (state, binding, stamped) => {
            let cause = match state {
                State::Failed => format!("the Go provider failed it: {}", go_machine.last_error),
                State::Speculative => "the Go provider leaked its server".into(),
                _ => format!("the Go provider stopped while it was {state}"),
            };
            let error = Fault::rejected(Code::Imported, &cause).to_string();
            let phase = Phase::Failed {
                host: Some(host),
                binding: binding.or(stamped),
                error,
            };
            (phase, Some(format!("{cause}; held for a person")))
        }
    }
}

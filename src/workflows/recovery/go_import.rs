//! Merges the Go provider's state file with what Nova says. Where they differ, the safer word wins.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    fleet::Fleet,
    machines::{MachineRecovery, clean_up_operation},
};
pub use crate::domain::go_state::GoState;
use crate::{
    activities::{Cloud, Outcome},
    domain::{
        code::Code,
        fault::Fault,
        go_state::GoMachine,
        ids::{MachineId, ServerId},
        lifecycle::{Failure, State},
        machine::{Binding, Host, Machine, Phase},
        server::{HostKey, Server, Stamp, Status},
        slot::Slot,
    },
    store::{self, Store, machines::recovery::RecoveredMachine},
};

pub struct Imported {
    pub recovered: RecoveredMachine,
    /// Where it differs from the file, and why.
    pub remark: Option<String>,
}

impl GoState {
    /// The machines that have, or may have, a server. Free slots take our own ids.
    pub fn merge(&self, recovery: &MachineRecovery, fleet: &Fleet) -> Vec<Imported> {
        let by_id: HashMap<_, _> = fleet
            .iter()
            .map(|(_, server)| (&server.id, server))
            .collect();
        let mut unfiled: HashMap<MachineId, RecoveredMachine> = recovery
            .machines(fleet)
            .into_iter()
            .map(|recovered| (recovered.machine.id.clone(), recovered))
            .collect();
        let mut operations = self.operations();

        let mut imported = Vec::new();
        for filed in &self.machines {
            let id = filed.id();
            let seen = unfiled.remove(&filed.id());
            let seen = seen.and_then(|recovered| recovered.machine.phase.host().cloned());
            // The file may be older than the machine's server.
            let host = match filed
                .server()
                .filter(|server| by_id.contains_key(server) || seen.is_none())
            {
                Some(server) => Some(filed_host(&id, server.clone(), by_id.get(&server).copied())),
                None => seen,
            };
            let Some(host) = host else { continue };
            let server = by_id.get(&host.server).copied();
            let (phase, remark) = settle(filed, host, server);
            let offered = recovery.offered_spec(&filed.instance_type, &filed.region());
            let spec = Arc::new(
                filed.spec(
                    offered
                        .map(|spec| spec.launch_options.clone())
                        .unwrap_or_default(),
                ),
            );
            let is_failed = phase.state() == State::Failed;
            let recovered = RecoveredMachine {
                code: is_failed.then_some(Code::Imported),
                operation: is_failed.then(|| clean_up_operation(Failure::Unknown)),
                latest: operations.remove(&id).unwrap_or_default(),
                machine: Machine {
                    id,
                    spec,
                    phase,
                    since: 0,
                    is_withdrawn: false,
                },
            };
            imported.push(Imported { recovered, remark });
        }
        // One in no cluster that the file lacks was leaked. Left with no record, it is reported and never deleted.
        let known = unfiled.into_values().filter(|recovered| {
            let server = recovered
                .machine
                .phase
                .host()
                .and_then(|host| by_id.get(&host.server));
            server.is_some_and(|it| {
                it.stamp.is_some()
                    || it
                        .origin
                        .as_ref()
                        .is_some_and(|origin| origin.operation.is_some())
            })
        });
        imported.extend(known.map(|recovered| Imported {
            recovered,
            remark: Some("is not in the file, but has a server".into()),
        }));
        imported.sort_by(|a, b| a.recovered.machine.id.cmp(&b.recovered.machine.id));
        imported
    }

    /// Adds the servers that the file names and that a list left out, as Nova's lists sometimes do.
    pub async fn read_unlisted(&self, cloud: &dyn Cloud, fleet: &mut Fleet) -> Outcome {
        let listed: BTreeSet<_> = fleet.iter().map(|(_, server)| server.id.clone()).collect();
        for filed in &self.machines {
            let Some(id) = filed.server().filter(|id| !listed.contains(id)) else {
                continue;
            };
            let server = cloud
                .read(&filed.region(), &id)
                .await?
                .filter(|server| !server.is_leaving());
            fleet.extend(server.map(|server| (filed.region(), server)));
        }
        Ok(())
    }

    /// Each stays with its id, and also fences the id that its slot takes once it is free.
    pub async fn add_marks(&self, store: &Store) -> store::Result<()> {
        for (id, marks) in self.marks() {
            store.add_marks(&id, &marks).await?;
            if let Some(slot) = Slot::of(&id) {
                store
                    .add_marks(&MachineId::new(format!("{}-g1", slot.name())), &marks)
                    .await?;
            }
        }
        Ok(())
    }

    /// Those in which it has servers.
    pub fn regions(&self) -> BTreeSet<crate::domain::ids::Region> {
        self.machines
            .iter()
            .filter(|machine| machine.state != State::Speculative)
            .map(GoMachine::region)
            .collect()
    }

    /// The servers that the file names, for a fake cloud to be given.
    pub fn servers(&self) -> Fleet {
        let servers = self.machines.iter().filter_map(|machine| {
            let stamp = machine.binding().map(|binding| Stamp {
                cluster: binding.cluster,
                operation: None,
            });
            Some((
                machine.region(),
                Server {
                    stamp,
                    ..Server::bare(machine.server()?, &machine.id, Status::Active, "ACTIVE")
                },
            ))
        });
        servers.collect()
    }
}

/// A server that Nova denies is taken on the file's word. The reconciler finds out whether it is lost.
fn filed_host(machine: &MachineId, id: ServerId, server: Option<&Server>) -> Host {
    let unread = || Host {
        was_found: true,
        ..Host::new(id, HostKey::default())
    };
    server.map_or_else(unread, |server| Host::found(machine, server))
}

fn settle(filed: &GoMachine, mut host: Host, server: Option<&Server>) -> (Phase, Option<String>) {
    let shown = server.and_then(|server| server.stamp.as_ref());
    let stamped = shown.map(|stamp| Binding {
        cluster: stamp.cluster.clone(),
        metadata: BTreeMap::new(),
    });
    if let (None, Some(binding)) = (shown, filed.binding()) {
        (host.stamp, host.is_drained) = (
            Some(Stamp {
                cluster: binding.cluster,
                operation: None,
            }),
            false,
        );
    }
    let unlisted = server
        .is_none()
        .then(|| "Nova does not show its server".to_owned());
    let unpinned = || {
        (!host.has_pin())
            .then(|| "its server has no host key pin, so SSH to it will fail".to_owned())
    };
    let doubt = unlisted.or_else(|| {
        server
            .and_then(|it| it.origin.as_ref())
            .and_then(|_| unpinned())
    });
    match (filed.state, filed.binding(), stamped) {
        (State::Configured, Some(filed), Some(stamped)) if filed.cluster != stamped.cluster => (
            Phase::Configured(host, stamped),
            Some("its server is stamped for another cluster than the file's".into()),
        ),
        (State::Configured, Some(binding), _) => (Phase::Configured(host, binding), doubt),
        (State::Idle | State::Speculative, _, Some(binding)) => {
            let remark = format!(
                "is {} in the file, but its server is stamped for a cluster",
                filed.state
            );
            (Phase::Configured(host, binding), Some(remark))
        }
        (State::Idle, _, None) => (Phase::Idle(host), doubt),
        (state, binding, stamped) => {
            let cause = match state {
                State::Failed => format!("the Go provider failed it: {}", filed.last_error),
                State::Speculative => "the Go provider leaked its server".into(),
                _ => format!("the Go provider stopped while it was {state}"),
            };
            let error = Fault::rejected(Code::Imported, &cause).to_string();
            (
                Phase::Failed {
                    host: Some(host),
                    binding: binding.or(stamped),
                    error,
                },
                Some(format!("{cause}; held for a person")),
            )
        }
    }
}

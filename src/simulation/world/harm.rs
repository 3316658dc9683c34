//! What people and bad luck do to servers.

use rand::seq::IteratorRandom;

use super::{
    SimulatedServer, World,
    server::{Event, Kubelet},
};
use crate::{
    activities::openstack::metadata,
    domain::{Millis, ids::ServerId, server::Status},
    simulation::{
        clock::{now, some_time_in},
        report::count_fault,
    },
};

/// The promises assume that nobody puts a pod on a server between our check and its deletion.
const LEFT_ALONE_MS: Millis = 20_000;

#[derive(Clone, Copy, strum::Display, strum::VariantArray)]
pub enum Harm {
    DeleteServer,
    StopServer,
    RebootServer,
    RemoveStamp,
    KillKubelet,
    BreakKubelet,
    BlockEviction,
    UncordonDrained,
}

impl Harm {
    fn applies_to(self, server: &SimulatedServer) -> bool {
        match self {
            Self::DeleteServer | Self::StopServer | Self::RebootServer => true,
            Self::RemoveStamp => server.shown.stamp.is_some(),
            Self::KillKubelet | Self::BreakKubelet => server.is_ready(),
            Self::BlockEviction => server.runs_pods(),
            Self::UncordonDrained => {
                let is_drained =
                    server.node.is_some() && !server.runs_pods() && !server.is_given_up;
                is_drained && server.is_ready() && server.asked_about_at + LEFT_ALONE_MS < now()
            }
        }
    }
}

impl World {
    /// Does nothing if no server could come to that harm.
    pub fn harm_some_server(&mut self, harm: Harm) {
        let active = self.servers.values_mut();
        let fit = active
            .filter(|server| server.shown.status == Status::Active && harm.applies_to(server));
        let Some(server) = fit.choose(&mut rand::rng()) else {
            return;
        };
        count_fault(harm, server.name());
        let id = server.shown.id.clone();
        if !matches!(harm, Harm::RemoveStamp | Harm::BlockEviction) {
            self.harmed.insert(server.name().into());
            server.harmed_at = now();
            server.unwell_at = now();
        }
        match harm {
            Harm::DeleteServer => self.apply(&id, Event::Vanishes, now()),
            Harm::StopServer => server.stop(),
            Harm::RebootServer => self.restart(&id),
            Harm::RemoveStamp => server.change_metadata(|all| drop(all.remove(metadata::CLUSTER))),
            Harm::KillKubelet => server.disk.kubelet = Some(Kubelet::Killed),
            Harm::BreakKubelet => server.disk.kubelet = Some(Kubelet::Broken),
            Harm::BlockEviction => {
                server.node.as_mut().unwrap().blocked_until = some_time_in(1000..90_000);
            }
            Harm::UncordonDrained => server.node.as_mut().unwrap().set_cordon(false),
        }
    }

    /// As a person does when `stuck` names a stray server. Only a false 404 excuses one.
    pub fn delete_stray(&mut self, id: &ServerId) {
        if self.servers.get(id).is_some_and(|server| server.was_denied) {
            self.apply(id, Event::Vanishes, now());
        }
    }

    /// As a person does when `stuck` says that a server is left stopped.
    pub fn power_on(&mut self, machine: &str) {
        let stopped = self.servers.values().find(|server| {
            server.name() == machine && matches!(server.shown.status, Status::Stopped(_))
        });
        if let Some(id) = stopped.map(|server| server.shown.id.clone()) {
            self.restart(&id);
        }
    }

    /// As a person does when `stuck` says that too many nodes are unhealthy to repair.
    pub fn mend_kubelets(&mut self) {
        for server in self.servers.values_mut() {
            if server
                .disk
                .kubelet
                .is_some_and(|kubelet| kubelet != Kubelet::Works)
            {
                server.disk.kubelet = Some(Kubelet::Works);
                server.unwell_at = now();
            }
        }
    }
}

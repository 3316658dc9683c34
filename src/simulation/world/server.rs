//! One server: what Nova shows of it, what is on its disk, and its Node.

use std::collections::BTreeMap;

use crate::{
    activities::{
        JobState,
        openstack::metadata::{self, Metadata},
    },
    domain::{
        Millis,
        ids::ClusterId,
        server::{HostKey, Server, Status, Wake},
    },
    simulation::clock::now,
};

pub struct SimulatedServer {
    pub shown: Server,
    pub(super) metadata: Metadata,
    pub(super) disk: Disk,
    pub node: Option<Node>,
    /// When sshd answers, after the server last became ACTIVE.
    pub(super) booted_at: Millis,
    pub deleted_at: Option<Millis>,
    /// Each cluster that it was stamped for, or `None` from a drain on, with the time.
    pub stamps: Vec<(Millis, Option<ClusterId>)>,
    /// When the provider last sent a request about it.
    pub(super) asked_about_at: Millis,
    /// When its Node was last seen to be unwell, or was made so.
    pub(super) unwell_at: Millis,
    /// A person has emptied it, to have it deleted with `--force`.
    pub(super) is_given_up: bool,
    /// Nova has answered 404 for it, though it existed.
    pub(super) was_denied: bool,
    /// When a fault last took it out of service.
    pub(super) harmed_at: Millis,
}

#[derive(Default)]
pub struct Disk {
    pub shown_key: HostKey,
    pub made_key: Option<HostKey>,
    pub jobs: BTreeMap<String, JobState>,
    /// Present once it has joined.
    pub kubelet: Option<Kubelet>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kubelet {
    Works,
    /// A reboot cures it.
    Killed,
    Broken,
}

pub struct Node {
    pub cluster: ClusterId,
    pub is_cordoned: bool,
    pub has_pods: bool,
    /// Until then, a disruption budget refuses every eviction.
    pub(super) blocked_until: Millis,
    pub(super) was_cordoned_for_roll: bool,
}

pub enum Event {
    BecomesActive,
    BuildFails,
    Vanishes,
    PodsEnd,
    /// The job in this folder ends.
    JobEnds(String, JobEffect),
}

pub enum JobEffect {
    Joins(ClusterId),
    Fails,
    Resets,
    Drains,
}

impl SimulatedServer {
    pub(super) fn new(shown: Server, metadata: Metadata, key: HostKey) -> Self {
        let mut server = Self {
            shown,
            metadata,
            disk: Disk {
                shown_key: key,
                ..Disk::default()
            },
            node: None,
            booted_at: Millis::MAX,
            deleted_at: None,
            stamps: vec![(now(), None)],
            asked_about_at: now(),
            unwell_at: 0,
            is_given_up: false,
            was_denied: false,
            harmed_at: 0,
        };
        server.change_metadata(|_| {});
        server.shown.created = server.shown.updated;
        server
    }

    pub fn name(&self) -> &str {
        &self.shown.name
    }

    pub fn is_up(&self) -> bool {
        self.booted_at <= now()
    }

    pub fn is_ready(&self) -> bool {
        self.is_up() && self.disk.kubelet == Some(Kubelet::Works)
    }

    pub fn is_serving(&self, cluster: &ClusterId) -> bool {
        let is_open = |node: &Node| node.cluster == *cluster && !node.is_cordoned;
        self.is_ready() && self.node.as_ref().is_some_and(is_open)
    }

    pub fn runs_pods(&self) -> bool {
        self.is_up() && self.node.as_ref().is_some_and(|node| node.has_pods)
    }

    pub(super) fn change_metadata(&mut self, change: impl FnOnce(&mut Metadata)) {
        change(&mut self.metadata);
        let (shown, all) = (&mut self.shown, &self.metadata);
        shown.origin = metadata::origin(all);
        shown.stamp = metadata::stamp(all);
        shown.drained = metadata::drained(all);
        shown.removed_stamp = metadata::removed_stamp(all);
        shown.was_ever_stamped = metadata::was_ever_stamped(all);
        shown.new_host_key = metadata::new_host_key(all);
        shown.rebuilt_for = metadata::rebuilt_for(all);
        shown.updated = whole_second(now());
    }

    pub(super) fn set_status(&mut self, status: Status, at: Millis) {
        self.shown.status = status;
        self.shown.status_word = format!("{status:?}");
        self.shown.updated = whole_second(at);
        if status == Status::Active {
            self.booted_at = at + rand::random_range(0..1500);
            return;
        }
        self.booted_at = Millis::MAX;
        self.unwell_at = at;
        for job in self.disk.jobs.values_mut() {
            if matches!(job, JobState::Running(_)) {
                *job = JobState::Interrupted(String::new());
            }
        }
    }

    pub(super) fn stop(&mut self) {
        self.set_status(Status::Stopped(Wake::Start), now());
    }

    pub(super) fn apply(&mut self, event: Event, at: Millis) {
        let is_changing = matches!(self.shown.status, Status::Building | Status::InTransition);
        match event {
            Event::BecomesActive if is_changing => {
                self.set_status(Status::Active, at);
                if self.disk.kubelet == Some(Kubelet::Killed) {
                    self.disk.kubelet = Some(Kubelet::Works);
                }
            }
            Event::BuildFails if is_changing => {
                self.set_status(Status::Error, at);
                self.shown.fault = Some("the hypervisor gave up".into());
            }
            Event::BecomesActive | Event::BuildFails => {}
            Event::Vanishes => {
                self.set_status(Status::Deleted, at);
                self.shown.origin = None;
                self.deleted_at.get_or_insert(at);
            }
            Event::PodsEnd => self.end_pods(),
            Event::JobEnds(folder, effect) => self.end_job(&folder, effect),
        }
    }

    /// On a Node that someone has uncordoned, others take their place.
    fn end_pods(&mut self) {
        if let Some(node) = &mut self.node {
            node.has_pods &= !node.is_cordoned;
        }
    }

    fn end_job(&mut self, folder: &str, effect: JobEffect) {
        let Some(job @ JobState::Running(_)) = self.disk.jobs.get_mut(folder) else {
            return;
        };
        *job = JobState::Exited(matches!(effect, JobEffect::Fails).into(), String::new());
        match effect {
            JobEffect::Joins(cluster) => {
                self.disk.kubelet = Some(Kubelet::Works);
                self.node.take_if(|node| node.cluster != cluster);
                // Pods land at once, well before the Configure ends.
                self.node.get_or_insert(Node {
                    cluster,
                    is_cordoned: false,
                    has_pods: true,
                    blocked_until: 0,
                    was_cordoned_for_roll: false,
                });
            }
            JobEffect::Resets => {
                self.disk.kubelet = None;
                // It stops every container.
                if let Some(node) = &mut self.node {
                    node.has_pods = false;
                }
            }
            JobEffect::Drains => self.end_pods(),
            JobEffect::Fails => {}
        }
    }
}

/// Nova's times have no fractions.
fn whole_second(time: Millis) -> Millis {
    time - time % 1000
}

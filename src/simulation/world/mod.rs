//! The cloud's servers, with what runs on them and their Nodes. It checks each thing that the
//! provider destroys.

mod cloud;
mod clusters;
mod harm;
mod hosts;
mod requests;
mod server;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use self::server::Event;
pub use self::{
    cloud::REGION,
    harm::Harm,
    requests::{Client, Service},
    server::SimulatedServer,
};
use super::clock::{now, some_time_in};
use crate::domain::{
    Millis,
    ids::{ClusterId, OperationId, ServerId},
};

#[derive(Clone, Default)]
pub struct SharedWorld(Arc<Mutex<World>>);

#[derive(Default)]
pub struct World {
    pub servers: BTreeMap<ServerId, SimulatedServer>,
    /// In order of deletion.
    pub deleted: Vec<SimulatedServer>,
    /// By their time, and then by the order in which they were planned.
    events: BTreeMap<(Millis, usize), (ServerId, Event)>,
    events_planned: usize,
    pub has_reset_hook: bool,
    /// The share of requests that get a bad reply. Some builds and hooks then fail too.
    pub bad_share: f64,
    pub away: BTreeSet<Service>,
    /// Nova then lists nothing, and answers 404 for every server.
    pub denies_servers: bool,
    /// The clusters whose demand never changes, and how many nodes each wants.
    pub steady_demand: BTreeMap<ClusterId, usize>,
    /// For each of them, how many nodes served at the last few looks before a roll began.
    served_before_roll: BTreeMap<ClusterId, VecDeque<usize>>,
    /// The machines that may fail through no fault of the provider's.
    pub harmed: HashSet<String>,
    hooks_run: HashSet<OperationId>,
}

impl SharedWorld {
    /// The world as it is now, once all that was due has happened.
    pub fn get(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.lock().unwrap();
        while let Some(next) = world
            .events
            .first_entry()
            .filter(|next| next.key().0 <= now())
        {
            let ((at, _), (server, event)) = next.remove_entry();
            world.apply(&server, event, at);
        }
        world
    }
}

impl World {
    fn plan(&mut self, server: &ServerId, event: Event, after_ms: std::ops::Range<Millis>) {
        self.events_planned += 1;
        let when = (some_time_in(after_ms), self.events_planned);
        self.events.insert(when, (server.clone(), event));
    }

    fn apply(&mut self, id: &ServerId, event: Event, at: Millis) {
        let Some(server) = self.servers.get_mut(id) else {
            return;
        };
        server.apply(event, at);
        if server.deleted_at.is_some() {
            self.deleted.extend(self.servers.remove(id));
        }
    }

    /// Whether that happens this time, in a run that has faults.
    fn goes_wrong(&self, times_as_often_as_a_bad_reply: f64) -> bool {
        rand::random_bool(self.bad_share * times_as_often_as_a_bad_reply)
    }

    /// Nobody puts pods back on a machine that a person is about to delete with `--force`.
    pub fn give_up(&mut self, machine: &str) {
        let servers = self.servers.values_mut();
        for server in servers.filter(|server| server.name() == machine) {
            server.is_given_up = true;
        }
    }

    /// As BigFleet's operator or a person does: cordons the machine's Node, and evicts its pods.
    pub fn empty_node(&mut self, machine: &str) {
        let servers = self.servers.values_mut();
        for server in servers.filter(|server| server.name() == machine) {
            if let Some(node) = &mut server.node {
                node.is_cordoned = true;
                node.has_pods = false;
            }
        }
    }
}

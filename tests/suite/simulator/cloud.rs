//! The simulated project, and how its servers change with time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    net::Ipv4Addr,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Disruption, Image, Shared, guest::Guest, mischief::Rule};

#[expect(
    clippy::struct_excessive_bools,
    reason = "they are a test's independent switches"
)]
pub struct Cloud {
    pub url: String,
    pub ssh_port: u16,
    pub public_key: String,
    pub password: String,
    /// Of the password and of the application credential, as Keystone writes it.
    pub credential_expiry: Option<String>,
    pub tokens: BTreeMap<String, Instant>,
    pub token_life: Duration,
    /// By name: vCPUs and MiB.
    pub flavors: BTreeMap<&'static str, (u32, u32)>,
    pub regions: Vec<&'static str>,
    pub images: Vec<Image>,
    /// As Neutron shows them.
    pub networks: Vec<Value>,
    pub security_groups: Vec<Value>,
    /// Public keys by name, besides `lab`.
    pub key_pairs: BTreeMap<String, String>,
    /// A guest lets in only the key of its key pair.
    pub checks_keys: bool,
    /// The catalogue gives Nova's URL with no version.
    pub lists_compute_bare: bool,
    /// Of Nova's clock, against this machine's.
    pub clock_ahead: SignedDuration,
    pub quota: i64,
    pub page_limit: usize,
    pub newest_microversion: &'static str,

    pub build_time: Duration,
    pub boot_time: Duration,
    pub delete_time: Duration,
    /// The share of builds that end in ERROR on their host.
    pub failing_builds: f64,
    /// Builds of these find no host.
    pub out_of_stock: BTreeSet<&'static str>,
    /// Builds of this flavor never end.
    pub endless_flavor: &'static str,
    pub hook_time: Duration,
    pub hook_status: i32,
    /// A hook that fails has joined its cluster first.
    pub joins_regardless: bool,
    /// Guests run the script that they are sent, where they would otherwise play it.
    pub runs_node_script: bool,
    pub drain_time: Duration,
    /// On each server. After that many, `kubectl drain` refuses, as it does for a pod with no controller.
    pub drains_that_succeed: usize,
    /// Servers boot a real sshd, with this folder first on its PATH.
    pub real_sshd_path: Option<String>,

    /// Someone uncordons the next Node to be drained, and a pod lands on it.
    pub uncordons_after_drain: bool,
    /// A delayed request puts the next stamp that is removed straight back.
    pub has_late_stamp: bool,
    /// Every list is empty, as when a cell is down.
    pub lists_nothing: bool,
    /// Every list is its first page again, with a link to another.
    pub ignores_markers: bool,
    /// Every server is a 404.
    pub denies_servers: bool,
    /// It answers 204 to a delete, and does nothing.
    pub drops_deletes: bool,
    pub has_endless_reset_hook: bool,
    /// Their API servers answer 503.
    pub clusters_away: BTreeSet<String>,
    /// As a disruption budget does.
    pub blocks_evictions: bool,
    pub disruptions: Vec<Disruption>,
    pub(super) rules: Vec<Rule>,
    /// The share of requests that meet mischief at random, and how many have.
    pub mischief_share: f64,
    pub mischief_done: usize,
    /// Nova's requests a second, past which it answers 429.
    pub rate_limit: Option<usize>,
    pub(super) recent: VecDeque<Instant>,
    pub throttled: usize,
    pub random: StdRng,

    /// Each as `METHOD /path?query`, with when it came.
    pub requests: Vec<(Timestamp, String)>,
    pub servers: Vec<Server>,
    pub(super) is_reversed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deleter {
    Provider,
    Outsider,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Server {
    pub id: String,
    pub name: String,
    pub region: String,
    flavor: String,
    pub status: &'static str,
    pub task: Option<&'static str>,
    pub fault: Option<&'static str>,
    pub metadata: BTreeMap<String, String>,
    pub is_locked: bool,
    /// The call that made it.
    pub request: Value,
    /// By id.
    pub networks: Vec<String>,
    pub is_in_down_cell: bool,
    pub rebuilds: usize,
    pub data_volumes: usize,
    pub address: Option<Ipv4Addr>,
    pub created: Timestamp,
    pub updated: Timestamp,
    /// When its build or its task began.
    pub busy_since: Instant,
    pub guest: Guest,
    pub deleter: Option<Deleter>,
    /// By the provider, or when its disk was.
    pub had_pods_when_deleted: bool,
    /// The cloud, or someone behind the provider's back, did it harm.
    pub was_harmed: bool,
    /// Nova has forgotten even that it was deleted.
    pub is_purged: bool,
    /// Each change of the cluster in its metadata, with the time. It is empty for no cluster.
    stamps: Vec<(i64, String)>,
    deleted_at: Option<i64>,
    pub(super) readiness_changed_at: Option<Instant>,
    /// The cluster that it served when it last stopped being Ready, if it has not come back.
    pub(super) went_down_in: Option<String>,
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

fn network(name: &str) -> Value {
    json!({
        "id": uuid::Uuid::new_v4().to_string(), "name": name, "router:external": name == "Ext-Net", "shared": true,
        "port_security_enabled": true, "subnets": ["a"],
    })
}

impl Cloud {
    pub(super) fn new(url: &str, ssh_port: u16, public_key: String) -> Self {
        let flavors = [
            ("b2-7", 2, 7000),
            ("b2-15", 4, 15_000),
            ("c2-7", 2, 7000),
            ("c2-15", 4, 15_000),
            ("b3-8", 2, 8000),
            ("too-large", 2, 7000),
        ];
        Self {
            url: url.into(),
            ssh_port,
            public_key,
            password: "lab-password".into(),
            credential_expiry: None,
            tokens: BTreeMap::new(),
            token_life: Duration::from_hours(24),
            flavors: flavors
                .into_iter()
                .map(|(name, vcpus, ram)| (name, (vcpus, ram)))
                .collect(),
            regions: vec!["GRA11", "SBG5"],
            images: ["Ubuntu 24.04", "Ubuntu 24.04 - UEFI", "Debian 12"]
                .map(Image::named)
                .into(),
            networks: ["Ext-Net", "private"].map(network).into(),
            security_groups: vec![
                json!({ "id": "1", "name": "default" }),
                json!({ "id": "2", "name": "nodes" }),
            ],
            key_pairs: BTreeMap::new(),
            checks_keys: false,
            lists_compute_bare: false,
            clock_ahead: SignedDuration::ZERO,
            ignores_markers: false,
            quota: -1,
            page_limit: 1000,
            newest_microversion: "2.72",
            build_time: Duration::from_millis(30),
            boot_time: Duration::ZERO,
            delete_time: Duration::from_millis(30),
            failing_builds: 0.0,
            out_of_stock: BTreeSet::from(["too-large"]),
            endless_flavor: "none",
            hook_time: Duration::ZERO,
            hook_status: 0,
            joins_regardless: false,
            runs_node_script: false,
            uncordons_after_drain: false,
            has_late_stamp: false,
            drain_time: Duration::ZERO,
            drains_that_succeed: usize::MAX,
            real_sshd_path: None,
            lists_nothing: false,
            denies_servers: false,
            drops_deletes: false,
            has_endless_reset_hook: false,
            clusters_away: BTreeSet::new(),
            blocks_evictions: false,
            disruptions: Vec::new(),
            rules: Vec::new(),
            mischief_share: 0.0,
            mischief_done: 0,
            rate_limit: None,
            recent: VecDeque::new(),
            throttled: 0,
            random: StdRng::seed_from_u64(1),
            requests: Vec::new(),
            servers: Vec::new(),
            is_reversed: false,
        }
    }

    pub fn live(&self) -> impl Iterator<Item = &Server> {
        self.servers
            .iter()
            .filter(|server| server.status != "DELETED")
    }

    #[track_caller]
    pub fn server(&mut self, id: &str) -> &mut Server {
        self.servers
            .iter_mut()
            .rfind(|server| server.id == id)
            .expect("the server exists")
    }

    pub fn count(&self, pattern: &str) -> usize {
        let pattern = regex::Regex::new(pattern).unwrap();
        self.requests
            .iter()
            .filter(|(_, line)| pattern.is_match(line))
            .count()
    }

    /// How long servers have existed up to that time, by the cluster in their metadata. Overhead is
    /// under the empty name: time in no cluster, and time after a server's machine has failed.
    pub fn server_seconds(
        &self,
        until: i64,
        failure_times: &HashMap<&str, i64>,
    ) -> BTreeMap<String, f64> {
        let mut seconds = BTreeMap::<String, f64>::new();
        let mut count = |cluster: &str, from: i64, to: i64| {
            let time = SignedDuration::from_millis((to - from).max(0));
            *seconds.entry(cluster.into()).or_default() += time.as_secs_f64();
        };
        for server in &self.servers {
            let failed_at = failure_times.get(&*server.name).copied().unwrap_or(until);
            let mut end = server.deleted_at.unwrap_or(until).min(until);
            for (since, cluster) in server.stamps.iter().rev() {
                count(cluster, *since, end.min(failed_at));
                count("", failed_at.max(*since), end);
                end = end.min(*since);
            }
        }
        seconds
    }

    /// Gives the name of the usual image to a new image, and returns the new id.
    pub fn publish_new_image(&mut self) -> String {
        let mut old = self.images[0].clone();
        self.images[0] = Image::named(&old.name);
        old.name = format!("before {}", self.images[0].id);
        self.images.push(old);
        self.images[0].id.clone()
    }

    /// Makes a server that no provider asked for, and gives its id.
    pub fn plant(&mut self, name: &str, metadata: &BTreeMap<String, String>) -> String {
        let request = json!({ "server": { "name": name, "metadata": metadata } });
        let network = self.networks[0]["id"].as_str().unwrap().to_owned();
        self.servers
            .push(Server::new("GRA11", request, vec![network]));
        self.servers.last().unwrap().id.clone()
    }

    pub(super) fn tick(&mut self, shared: &Shared) {
        let mut taken: BTreeSet<_> = self.live().filter_map(|server| server.address).collect();
        for server in self
            .servers
            .iter_mut()
            .filter(|server| server.status != "DELETED")
        {
            server.note_stamp();
            server.report_readiness();
            let busy = server.busy_since.elapsed();

            match (server.status, server.task) {
                (_, Some("deleting")) if busy >= self.delete_time => server.vanish(),
                (_, Some("powering-off")) => server.become_("SHUTOFF"),
                (_, Some("powering-on")) => server.become_("ACTIVE"),
                ("HARD_REBOOT", _) if busy >= Duration::from_millis(300) => {
                    server.become_("ACTIVE")
                }
                ("REBUILD", _) if busy >= self.build_time => server.become_("ACTIVE"),
                ("BUILD", None) if self.endless_flavor == server.flavor => {}
                ("BUILD", None) if self.out_of_stock.contains(&*server.flavor) => {
                    server.break_down("No valid host was found. ")
                }
                ("BUILD", None)
                    if busy >= self.build_time && self.random.random_bool(self.failing_builds) =>
                {
                    server.break_down("Build of instance aborted: the disk could not be made");
                }
                ("BUILD", None) if busy >= self.build_time => {
                    // The lowest that is free, so that addresses change hands at once.
                    let free = (1..0xffff)
                        .map(|at| Ipv4Addr::from_bits(0x7f4f_0000 + at))
                        .find(|address| !taken.contains(address));
                    taken.extend(free);
                    server.address = free;
                    server.become_("ACTIVE");
                }
                ("ACTIVE", None) if busy >= self.boot_time && !server.guest.is_up() => {
                    let place = (server.address.unwrap(), self.ssh_port).into();
                    server.guest.boot(
                        place,
                        &server.id,
                        shared,
                        self.real_sshd_path.as_deref(),
                        &self.public_key,
                    );
                }
                _ => {}
            }
        }
    }
}

impl Server {
    pub(super) fn new(region: &str, request: Value, networks: Vec<String>) -> Self {
        let asked = &request["server"];
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            name: asked["name"].as_str().unwrap().into(),
            region: region.into(),
            flavor: asked["flavorRef"]
                .as_str()
                .unwrap_or_default()
                .trim_start_matches("id-")
                .into(),
            status: "BUILD",
            task: None,
            fault: None,
            metadata: serde_json::from_value(asked["metadata"].clone()).unwrap_or_default(),
            is_locked: false,
            networks,
            is_in_down_cell: false,
            rebuilds: 0,
            data_volumes: 0,
            address: None,
            created: Timestamp::now(),
            updated: Timestamp::now(),
            busy_since: Instant::now(),
            guest: Guest::new(asked["user_data"].as_str().unwrap_or_default()),
            deleter: None,
            had_pods_when_deleted: false,
            was_harmed: false,
            is_purged: false,
            stamps: vec![(now(), String::new())],
            deleted_at: None,
            readiness_changed_at: None,
            went_down_in: None,
            request,
        }
    }

    pub fn become_(&mut self, status: &'static str) {
        self.status = status;
        self.task = None;
        self.updated = Timestamp::now();
        self.busy_since = Instant::now();
        if matches!(
            status,
            "SHUTOFF" | "HARD_REBOOT" | "SUSPENDED" | "PAUSED" | "SHELVED_OFFLOADED" | "DELETED"
        ) {
            self.guest.halt();
            self.report_readiness();
        }
    }

    pub fn begin(&mut self, task: &'static str) {
        self.task = Some(task);
        self.updated = Timestamp::now();
        self.busy_since = Instant::now();
    }

    pub fn break_down(&mut self, fault: &'static str) {
        self.fault = Some(fault);
        self.was_harmed = true;
        self.become_("ERROR");
    }

    pub(super) fn begin_deletion(&mut self, deleter: Deleter) {
        if self.deleter.is_none() {
            self.deleter = Some(deleter);
            self.had_pods_when_deleted |= deleter == Deleter::Provider && self.guest.may_run_pods;
            self.begin("deleting");
        }
    }

    /// With no user data of its own, a rebuild gives it the first again.
    pub(super) fn rebuild(&mut self, asked: &Value) {
        self.note_hook_runs();
        self.had_pods_when_deleted |= self.guest.may_run_pods;
        self.guest.wipe(asked["user_data"].as_str());
        self.metadata =
            serde_json::from_value(asked["metadata"].clone()).unwrap_or(self.metadata.clone());
        self.request["server"]["imageRef"] = asked["imageRef"].clone();
        self.rebuilds += 1;
        self.become_("REBUILD");
        self.task = Some("rebuilding");
    }

    /// By network id. Its guest listens on its last network alone.
    pub(super) fn addresses(&self) -> Vec<(&String, String)> {
        let Some([_, _, c, d]) = self.address.map(|address| address.octets()) else {
            return Vec::new();
        };
        let address = |network| {
            format!(
                "127.{}.{c}.{d}",
                if Some(network) == self.networks.last() {
                    79
                } else {
                    80
                }
            )
        };
        self.networks
            .iter()
            .map(|network| (network, address(network)))
            .collect()
    }

    pub fn delete_behind_our_back(&mut self) {
        self.was_harmed = true;
        self.begin_deletion(Deleter::Outsider);
    }

    pub fn vanish(&mut self) {
        self.address = None;
        self.become_("DELETED");
        self.deleted_at.get_or_insert(now());
    }

    fn note_stamp(&mut self) {
        let cluster = self
            .metadata
            .get("bigfleet-cluster")
            .cloned()
            .unwrap_or_default();
        // A server stays in its cluster when someone else removes its stamp.
        let operation = self.metadata.get("bigfleet-cluster-operation");
        if cluster.is_empty() && operation.is_some_and(|id| !id.starts_with("drained:")) {
            return;
        }
        if self.stamps.last().is_none_or(|(_, last)| *last != cluster) {
            self.stamps.push((now(), cluster));
        }
    }

    pub fn image(&self) -> &str {
        self.request["server"]["imageRef"]
            .as_str()
            .unwrap_or_default()
    }

    pub fn user_data(&self) -> String {
        self.guest.user_data.clone()
    }
}

//! The processes of a chaos run, and what can be read from them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use rand::{SeedableRng, rngs::StdRng};
use tokio::sync::Mutex;

use super::{
    budgets::{self, Sample},
    history::{Harm, now},
};
use crate::{
    simulator::Simulator,
    support::{balancer::Balancer, launch::Launch, process::Signal, redis::Cluster, *},
};

const FLAGS: &str = "--time-scale=0.1 --lease=1500ms --retry-max=500ms --reconcile-interval=500ms \
    --cloud-rate=500 --lost-after=30s --shard-notice=1s --cool-down=1s --keep-failed=0 --offering-back-off=200ms \
    --shutdown-delay=200ms --transition-timeout=2m --unhealthy-after=2s --reboot-wait=2s \
    --forgotten-after=1m";
const FRONT_ENDS: usize = 2;
const SHARDS: [&str; 3] = ["shard-0", "shard-1", "shard-2"];
pub const CLUSTERS: [&str; 3] = ["web", "batch", "ml"];
/// Builds of this flavor never end, so only the deadline ends such a Create. The flavor costs the
/// most, so the shard buys it last.
pub const ENDLESS_FLAVOR: &str = "c2-15";
/// The cheapest flavor has few slots, so that the shards compete for them.
pub const SCARCE_FLAVOR: (&str, usize) = ("b2-7", 6);
pub const OFFERINGS: &str = r#"[{"flavor": "b2-7", "count": 6}, {"flavor": "c2-7", "count": 200},
    {"flavor": "c2-15", "count": 4, "create_timeout": "3s"}]"#;
/// For the leases of a process that has died to run out, and for its clients to notice.
const AFTERMATH_MS: i64 = 3000;

pub struct Rig {
    /// The front ends first.
    pub processes: Mutex<Vec<Provider>>,
    /// To the shared address, for calls by hand.
    pub balancer: Balancer,
    /// To each shard's own address, by its id.
    pub shards: BTreeMap<String, Balancer>,
    pub simulator: Simulator,
    pub cluster: Mutex<Cluster>,
    node_urls: Vec<String>,
    /// Of the processes that have ended.
    logs: Mutex<String>,
    pub endings_collected_at: std::cell::Cell<i64>,
    pub harm: std::cell::RefCell<Harm>,
}

impl Rig {
    pub async fn start(seed: u64, shard_count: usize, offerings: &str, flags: &str) -> Self {
        let simulator = Simulator::start().await;
        let cluster = Cluster::start().await;
        let balancer = Balancer::new("").await;
        let mut shards = BTreeMap::new();
        let mut shard_flags = Vec::new();
        for id in &SHARDS[..shard_count] {
            shards.insert((*id).to_owned(), Balancer::new(id).await);
            shard_flags.push(format!("--shard={id}=127.0.0.1:0"));
        }
        let shard_flags = shard_flags.join(" ");
        let offerings = format!(
            "--offerings={}",
            simulator.folder.write("offerings.json", offerings)
        );
        let api = || {
            cluster
                .shared_by(Launch::quick())
                .with("--role=api --region=GRA11 --allow-unauthenticated")
                .with(&offerings)
                .with(&shard_flags)
        };
        let worker = || {
            cluster
                .shared_by(simulator.launch("--role=worker"))
                .with(&simulator.with_clusters(&CLUSTERS))
        };
        let launches = [api(), api(), worker(), worker(), worker()]
            .map(|launch| launch.with(FLAGS).with(flags).start());
        let processes = futures::future::join_all(launches).await;
        until("the store to open", async || {
            processes[0].probe("readyz").await.0 == 200
        })
        .await;
        for balancer in shards.values().chain([&balancer]) {
            balancer.point_at(&processes[..FRONT_ENDS]);
        }
        {
            let mut cloud = simulator.cloud();
            cloud.random = StdRng::seed_from_u64(seed);
            cloud.mischief_share = 0.03;
            cloud.failing_builds = 0.02;
            cloud.runs_node_script = true;
            cloud.endless_flavor = ENDLESS_FLAVOR;
        }
        let node_urls = cluster.nodes.iter().map(Redis::url).collect();
        Self {
            processes: processes.into(),
            balancer,
            shards,
            simulator,
            cluster: cluster.into(),
            node_urls,
            logs: Mutex::default(),
            endings_collected_at: 0.into(),
            harm: Harm::default().into(),
        }
    }

    pub fn note_fault(&self, what: String) {
        self.harm
            .borrow_mut()
            .faults
            .push((jiff::Timestamp::now(), what));
    }

    pub fn note_outage(&self, began: i64) {
        self.harm
            .borrow_mut()
            .outages
            .push(began..now() + AFTERMATH_MS);
    }

    /// `meanwhile` runs while they are all down.
    pub async fn replace(
        &self,
        which: &[usize],
        signal: Signal,
        meanwhile: impl Future<Output = ()>,
    ) {
        let mut processes = self.processes.lock().await;
        for &index in which {
            processes[index].process.end(signal).await;
            self.logs.lock().await.push_str(&processes[index].log());
        }
        meanwhile.await;
        // A start may be refused while Redis is failing over, and a supervisor would try again.
        let launches = which.iter().map(|index| processes[*index].launch.clone());
        let starts = launches.map(async |launch| {
            until("a process to start", async || {
                launch.clone().try_start().await.ok()
            })
            .await
        });
        for (&index, started) in which.iter().zip(futures::future::join_all(starts).await) {
            processes[index] = started;
        }
        self.point_balancers_at(&processes[..FRONT_ENDS]);
    }

    pub fn point_balancers_at(&self, front_ends: &[Provider]) {
        for balancer in self.shards.values().chain([&self.balancer]) {
            balancer.point_at(front_ends);
        }
    }

    /// The wait is longer during the faults, because a shard that a fault holds up would otherwise lose
    /// machines that it still knows.
    pub async fn hasten_forgetting(&self) {
        let mut processes = self.processes.lock().await;
        for worker in &mut processes[FRONT_ENDS..] {
            worker.launch.flags.push("--forgotten-after=3s".into());
        }
        drop(processes);
        self.replace(&[2, 3, 4], Signal::TERM, async {}).await;
    }

    pub async fn heal(&self) {
        self.cluster.lock().await.whole().await;
        let mut cloud = self.simulator.cloud();
        cloud.behave();
        cloud.failing_builds = 0.0;
        cloud.uncordons_after_drain = false;
        cloud.mend_kubelets();
    }

    /// Reads the operations that every node agrees on, so that no operation comes from a primary
    /// that is about to be replaced. Returns `None` if a node does not answer.
    pub async fn operations(
        &self,
        ids: Vec<String>,
    ) -> Option<Vec<(String, HashMap<String, String>)>> {
        let mut pipeline = ::redis::pipe();
        let names = [
            "machine", "accepted", "ended", "deadline", "unworked", "terms", "outcome", "error",
            "journal",
        ];
        // An empty pipeline is an error.
        pipeline.cmd("PING").ignore();
        for id in &ids {
            pipeline.hmget(format!("bigfleet:{{ovh-public}}:operation:{id}"), &names);
        }
        let read = async |url: &String| {
            let config = ::redis::AsyncConnectionConfig::new()
                .set_response_timeout(Some(Duration::from_secs(3)));
            let client = ::redis::Client::open(&**url).ok()?;
            let mut connection = client
                .get_multiplexed_async_connection_with_config(&config)
                .await
                .ok()?;
            pipeline
                .query_async::<Vec<Vec<Option<String>>>>(&mut connection)
                .await
                .ok()
        };
        let views: Option<Vec<_>> = futures::future::join_all(self.node_urls.iter().map(read))
            .await
            .into_iter()
            .collect();
        let views = views?;
        let agreed = ids
            .into_iter()
            .enumerate()
            .filter(|(index, _)| views.iter().all(|view| view[*index] == views[0][*index]));
        let named = |values: &[Option<String>]| {
            names
                .iter()
                .zip(values)
                .filter_map(|(name, value)| Some(((*name).to_owned(), value.clone()?)))
                .collect()
        };
        Some(
            agreed
                .map(|(index, id)| (id, named(&views[0][index])))
                .collect(),
        )
    }

    /// From the first node that answers. A replica is behind by too little to matter.
    pub async fn sample_budgets(&self) -> Option<Sample> {
        for url in &self.node_urls {
            if let Some(sample) = budgets::sample(url).await {
                return Some(sample);
            }
        }
        None
    }

    /// A line for each field of each machine's stored record.
    pub async fn machine_records(&self) -> BTreeSet<String> {
        let cluster = self.cluster.lock().await;
        let script = r#"local lines = {}
            for _, key in ipairs(redis.call("KEYS", "*:machine:*")) do
              local fields = redis.call("HGETALL", key)
              for at = 1, #fields, 2 do table.insert(lines, table.concat({ key, fields[at], fields[at + 1] }, " ")) end
            end
            return lines"#;
        cluster.nodes[cluster.whole().await]
            .ask(&format!("EVAL '{script}' 0"))
            .await
    }

    /// Everywhere that a secret must not be.
    pub async fn texts(&self, processes: &[Provider]) -> Vec<(&'static str, String)> {
        let mut texts = vec![("a log", self.logs.lock().await.clone())];
        texts.extend(processes.iter().flat_map(|process| {
            [
                ("a log", process.log()),
                ("a command line", process.launch.flags.join(" ")),
            ]
        }));
        texts.extend(
            self.cluster
                .lock()
                .await
                .nodes
                .iter()
                .map(|node| ("a file of Redis's", node.folder.all_text())),
        );
        texts.extend(self.simulator.cloud().servers.iter().map(|server| {
            (
                "a command line on a server",
                server.guest.commands.join("\n"),
            )
        }));
        texts
    }
}

//! One run: a fleet comes up, churns under faults, settles, and is given back.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    time::Duration,
};

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::{
    clock::{self, sleep_secs},
    observer::{Observer, SCARCE_FLAVOR},
    operator::Operator,
    pool::Pool,
    redis::Redis,
    shards::{Calls, Player},
    world::{REGION, SharedWorld},
};
use crate::domain::ids::ClusterId;

const SHARDS: [&str; 2] = ["shard-0", "shard-1"];
const ROLES: [&str; 5] = ["api", "all", "worker", "worker", "worker"];
/// Shorter than the defaults, so that a run has many repairs and little idle time.
const FLAGS: &str = "--ovh-backend=ovh --redis-url=redis://simulated --metrics-addr= --admin-addr= \
    --price-refresh=0 --cloud-rate=1000 --reconcile-interval=20s --lost-after=1m --shard-notice=15s \
    --cool-down=20s --keep-failed=30s --forgotten-after=4m --offering-back-off=2s --cluster-back-off=5s \
    --unhealthy-after=20s --reboot-wait=20s --transition-timeout=4m";
const LONGEST_RUN: Duration = Duration::from_hours(2);
const LOOK_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub seed: u64,
    /// For each shard: how many clusters churn, and how large they and its one steady cluster get.
    pub churning_clusters: usize,
    pub cluster_size: usize,
    pub fault_seconds: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Start,
    Faults,
    Settling,
}

pub struct Run<'a> {
    pub(super) plan: Plan,
    pub(super) phase: Cell<Phase>,
    pub(super) clusters: &'a [String],
    pub(super) pool: Pool,
    pub(super) redis: Redis,
    pub(super) world: &'a SharedWorld,
    pub(super) calls: &'a RefCell<Calls>,
    pub(super) observer: RefCell<Observer>,
}

/// The seed also chooses the settings that change what is done on a node.
fn choose_flags(plan: Plan, folder: &Path) -> String {
    let most = SHARDS.len() * (plan.churning_clusters + 1) * plan.cluster_size;
    let offerings = format!(
        "[{{flavor: {SCARCE_FLAVOR}, count: 6}}, {{flavor: c2-7, count: {}}}]",
        most + 40
    );
    let path = folder.join("offerings.yaml");
    std::fs::write(&path, offerings).unwrap();

    let nodes = match plan.seed % 4 {
        0 => "--readiness=hook",
        1 => "--join-tokens=mint",
        2 => "--reuse-disks",
        _ => "",
    };
    let shards = SHARDS.map(|shard| format!("--shard={shard}=:1")).join(" ");
    format!(
        "{FLAGS} --region={REGION} --offerings={} {shards} {nodes}",
        path.display()
    )
}

pub async fn run(plan: Plan, folder: &Path) {
    let world = SharedWorld::default();
    world.get().has_reset_hook = rand::random();
    let redis = Redis::start(folder);
    let count = SHARDS.len() * (plan.churning_clusters + 1);
    let clusters: Vec<_> = (0..count).map(|index| format!("cluster-{index}")).collect();
    for steady in &clusters[..SHARDS.len()] {
        let demand = &mut world.get().steady_demand;
        demand.insert(ClusterId::new(steady), plan.cluster_size);
    }
    let run = Run {
        plan,
        phase: Cell::new(Phase::Start),
        clusters: &clusters,
        pool: Pool::new(choose_flags(plan, folder), redis.clone(), world.clone()).await,
        redis,
        world: &world,
        calls: &RefCell::default(),
        observer: Observer::connect(folder).into(),
    };
    tokio::select! {
        _ = join_all(ROLES.map(|role| run.supervise(role))) => unreachable!(),
        () = run.observe() => unreachable!(),
        played = tokio::time::timeout(LONGEST_RUN, run.play()) => played.expect("the run ends"),
    }
}

impl<'a> Run<'a> {
    pub(super) fn operator(&self) -> Operator<'_> {
        Operator {
            pool: &self.pool,
            world: self.world,
        }
    }

    async fn observe(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let mut observer = self.observer.borrow_mut();
            observer.check_endings(&self.world.get(), &self.calls.borrow());
            observer.check_clusters(&mut self.world.get());
        }
    }

    async fn play(&self) {
        sleep_secs(5..6).await;
        let mut players: Vec<_> = (0..SHARDS.len())
            .map(|index| self.new_player(index))
            .collect();
        let is_up = async |players: &[Player<'_>]| players.iter().all(Player::is_demand_met);
        if !self
            .cycle_until("the fleet to come up", &mut players, is_up)
            .await
        {
            return;
        }

        self.phase.set(Phase::Faults);
        let are_faults_over = Cell::new(false);
        let faults = async {
            let timer = async {
                tokio::time::sleep(Duration::from_secs(self.plan.fault_seconds)).await;
                self.phase.set(Phase::Settling);
            };
            tokio::join!(timer, self.inject_faults());
            are_faults_over.set(true);
        };
        let churning = players
            .iter_mut()
            .map(|player| self.churn(player, &are_faults_over));
        tokio::join!(faults, join_all(churning));
        tracing::info!("the faults are over, after {:?}", clock::elapsed());
        self.settle(&mut players).await;
    }

    fn new_player(&self, index: usize) -> Player<'a> {
        let mut player = Player::new(SHARDS[index], &self.pool, self.world, self.calls);
        let own = self.clusters.iter().skip(index).step_by(SHARDS.len());
        player.demand = own.map(|cluster| (cluster.as_str(), 0)).collect();
        player
            .demand
            .insert(&self.clusters[index], self.plan.cluster_size);
        player
    }

    /// A cluster's demand changes once it is met, or has stood for some time.
    async fn churn(&self, player: &mut Player<'_>, is_over: &Cell<bool>) {
        let steady = &self.clusters[..SHARDS.len()];
        while !is_over.get() {
            let clusters: Vec<_> = player.demand.keys().copied().collect();
            for cluster in clusters {
                let is_due =
                    player.count(cluster) == player.demand[cluster] || rand::random_ratio(1, 30);
                if is_due
                    && self.phase.get() == Phase::Faults
                    && !steady.iter().any(|name| name == cluster)
                {
                    player
                        .demand
                        .insert(cluster, rand::random_range(0..=self.plan.cluster_size));
                }
            }
            player.cycle().await;
            if self.phase.get() == Phase::Faults && rand::random_ratio(1, 30) {
                player.replay_a_token().await;
            }
        }
    }
}

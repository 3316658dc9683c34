//! A provider with nodes in the simulator's cluster `prod`, and a model shard that keeps their number.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{process::Signal, provider::dial, *};
use crate::simulator::{Disruption, Simulator, Takedown};

/// The waits that these tests do not mean to measure.
const FLAGS: &str = "--time-scale=0.02 --unhealthy-after=300ms --reboot-wait=1s --shard-notice=200ms --cool-down=200ms";

pub struct Fleet {
    pub simulator: Simulator,
    pub provider: Provider,
    /// The machines that it began with, in order of id.
    pub first: Vec<String>,
    demand: Arc<AtomicUsize>,
    /// The shard holds it for each cycle.
    cycle: Arc<Mutex<()>>,
    _shard: AbortOnDropHandle<()>,
}

impl Fleet {
    pub async fn of(size: usize, flags: &str) -> Self {
        let simulator = Simulator::start().await;
        let offerings = simulator
            .folder
            .write("offerings.yaml", "[{flavor: b2-7, count: 12}]");
        let fixed = format!(
            "--offerings={offerings} --addr=127.0.0.1:{} --state={}",
            fixed_port(),
            simulator.folder.path("state")
        );
        let launch = simulator.launch(&simulator.with_clusters(&["prod"]));
        let provider = launch.with(FLAGS).with(&fixed).with(flags).start().await;
        let demand = Arc::new(AtomicUsize::new(size));
        let wanted = demand.clone();
        let cycle = Arc::new(Mutex::new(()));
        let shards_cycle = cycle.clone();
        let mut shard = model_shard::Shard::new(dial(&provider.addr), "shard-0");
        let shard = tokio::spawn(async move {
            loop {
                let turn = shards_cycle.lock().await;
                if shard.reconcile().await.is_ok() {
                    shard
                        .act(&[("prod", wanted.load(Ordering::Relaxed))].into())
                        .await;
                }
                drop(turn);
                tokio::time::sleep(Duration::from_millis(40)).await;
            }
        });
        let first = provider.has(size, Configured).await;
        Self {
            simulator,
            provider,
            first,
            demand,
            cycle,
            _shard: AbortOnDropHandle::new(shard),
        }
    }

    /// Between two of the shard's cycles, since it writes off the machine of a call that is cut off.
    pub async fn kill_and_restart(&mut self) {
        let _turn = self.cycle.lock().await;
        self.provider.restart(Signal::KILL, "").await;
    }

    pub fn set_demand(&self, machines: usize) {
        self.demand.store(machines, Ordering::Relaxed);
    }

    /// The server of one of the first machines.
    pub fn server(&self, index: usize) -> String {
        let cloud = self.simulator.cloud();
        cloud
            .servers
            .iter()
            .find(|server| server.name == self.first[index])
            .unwrap()
            .id
            .clone()
    }

    pub fn disruptions(&self, kind: Takedown) -> Vec<Disruption> {
        let mut all = self.simulator.cloud().disruptions.clone();
        all.retain(|disruption| disruption.kind == kind);
        all
    }

    /// Waits for a finding of that code which has these words.
    pub async fn reports(&self, code: &str, words: &str) {
        until(&format!("a finding of {code} with {words:?}"), async || {
            let findings = self.provider.findings().await;
            findings.iter().any(|finding| {
                finding["code"] == code && finding["cause"].as_str().unwrap().contains(words)
            })
        })
        .await;
    }

    /// Waits until a command prints these words, and returns all that it printed.
    pub async fn prints(&self, command: &str, words: &str) -> String {
        until(&format!("`{command}` to print {words:?}"), async || {
            Some(self.provider.order(command).await).filter(|out| out.contains(words))
        })
        .await
    }

    /// Waits until the leader has looked at the cluster this many more times.
    pub async fn looks(&self, times: usize) {
        let pattern = "pods.*Pending";
        let before = self.simulator.cloud().count(pattern);
        self.simulator
            .until("more looks", |cloud| cloud.count(pattern) >= before + times)
            .await;
    }

    #[track_caller]
    pub fn assert_no_pod_was_killed(&self) {
        assert!(
            !self
                .simulator
                .cloud()
                .servers
                .iter()
                .any(|server| server.had_pods_when_deleted)
        );
    }
}

//! A backend that buys nothing and reaches no network, and that fails on request.

use std::{collections::BTreeMap, future, net::Ipv4Addr, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    Activities, Cloud, Clusters, Deletion, Eviction, Exposure, Filter, Hosts, Job, JobState,
    Launch, Member, Outcome, Output, Program, Progress, ReadyNode, Rebuild, Route, Target,
};
use crate::domain::{
    Millis,
    code::Code,
    fault::Fault,
    flavor::Size,
    ids::{ClusterId, Region, ServerId},
    join_token::Discovery,
    machine_spec::MachineSpec,
    node,
    safety::Permit,
    server::{HostKey, Origin, ResolvedIds, Server, Stamp, Status, Wake},
    supply::Quota,
};

pub const CREATE_FAULT_LABEL: &str = "conformance.fault/create";

/// Where the fake's servers are kept, as text.
#[async_trait]
pub trait FakeServerStore: Send + Sync {
    async fn get(&self, id: &str) -> Outcome<Option<String>>;
    async fn all(&self) -> Outcome<Vec<String>>;
    /// False if the entry is no longer as it `was`.
    async fn swap(&self, id: &str, was: Option<&str>, now: Option<&str>) -> Outcome<bool>;
}

pub struct Fake {
    servers: Arc<dyn FakeServerStore>,
    /// About how long each slow part of a machine's life takes.
    pace: Duration,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Entry {
    region: Region,
    server: Server,
}

impl Fake {
    pub fn new(servers: Arc<dyn FakeServerStore>, pace: Duration) -> Self {
        Self { servers, pace }
    }

    pub fn into_activities(self) -> Activities {
        let fake = Arc::new(self);
        Activities {
            cloud: fake.clone(),
            hosts: fake.clone(),
            clusters: fake.clone(),
            exit_status_clusters: fake,
        }
    }

    /// Brings a server into being, unless one has its id.
    pub async fn plant(&self, region: &Region, server: &Server) -> Outcome {
        let entry = encode(&Entry {
            region: region.clone(),
            server: server.clone(),
        });
        self.servers
            .swap(server.id.as_str(), None, Some(&entry))
            .await
            .map(drop)
    }

    async fn take_time(&self) {
        if !self.pace.is_zero() {
            tokio::time::sleep(self.pace.mul_f64(rand::random_range(0.7..1.3))).await;
        }
    }

    /// False if there is no such server.
    async fn replace(
        &self,
        id: &ServerId,
        change: impl Fn(Server) -> Option<Server>,
    ) -> Outcome<bool> {
        loop {
            let Some(was) = self.servers.get(id.as_str()).await? else {
                return Ok(false);
            };
            let Entry { region, server } = decode(&was)?;
            let now = change(server).map(|server| encode(&Entry { region, server }));
            if self
                .servers
                .swap(id.as_str(), Some(&was), now.as_deref())
                .await?
            {
                return Ok(true);
            }
        }
    }

    async fn update(&self, id: &ServerId, change: impl Fn(Server) -> Server) -> Outcome {
        let exists = self.replace(id, |server| Some(change(server))).await?;
        exists.then_some(()).ok_or_else(|| {
            Fault::transient(Code::ServerMissing, format!("there is no server {id}"))
        })
    }
}

fn encode(entry: &Entry) -> String {
    serde_json::to_string(entry).expect("a server is plain data")
}

fn decode(json: &str) -> Outcome<Entry> {
    serde_json::from_str(json)
        .map_err(|_| Fault::transient(Code::Unreadable, "a fake server cannot be read"))
}

fn node_name(member: Member<'_>) -> String {
    node::hostname(member.target.machine, Some(member.target.host))
}

fn asks_for(cluster: &ClusterId, fault: &str) -> bool {
    cluster.as_str().strip_prefix("fault-") == Some(fault)
}

#[async_trait]
impl Cloud for Fake {
    async fn project(&self) -> Outcome<String> {
        Ok("fake".into())
    }

    /// It has any region that it is asked for.
    async fn regions(&self) -> Outcome<Vec<Region>> {
        Ok(Vec::new())
    }

    async fn now(&self, _: &Region) -> Outcome<Millis> {
        Ok(0)
    }

    async fn exposure(&self, _: &MachineSpec) -> Outcome<Exposure> {
        Ok(Exposure {
            is_public: true,
            danger: None,
        })
    }

    async fn resolve(&self, spec: &MachineSpec) -> Outcome<ResolvedIds> {
        Ok(ResolvedIds {
            flavor: spec.flavor.clone(),
            ..ResolvedIds::default()
        })
    }

    async fn launch(&self, launch: Launch<'_>) -> Outcome<Server> {
        self.take_time().await;
        let fails = launch
            .spec
            .labels
            .get(CREATE_FAULT_LABEL)
            .is_some_and(|value| value == "error");
        let (status, word) = if fails {
            (Status::Error, "ERROR")
        } else {
            (Status::Active, "ACTIVE")
        };
        let server = Server {
            fault: fails
                .then(|| format!("the build failed, as the label {CREATE_FAULT_LABEL}=error asks")),
            // From the range that is set aside for benchmarks, which no network routes.
            address: Some(
                Ipv4Addr::new(
                    198,
                    rand::random_range(18..=19),
                    rand::random(),
                    rand::random(),
                )
                .into(),
            ),
            origin: Some(launch.origin.clone()),
            ..Server::bare(
                ServerId::new(uuid::Uuid::new_v4()),
                launch.origin.machine.as_str(),
                status,
                word,
            )
        };
        self.plant(&launch.spec.region, &server).await?;
        Ok(server)
    }

    /// The fake never denies a server that exists, so one that it lacks is gone for certain.
    async fn read(&self, _: &Region, id: &ServerId) -> Outcome<Option<Server>> {
        Ok(Some(match self.servers.get(id.as_str()).await? {
            Some(json) => decode(&json)?.server,
            None => Server::bare(id.clone(), "", Status::Deleted, "DELETED"),
        }))
    }

    async fn list(&self, region: &Region, filter: Filter<'_>) -> Outcome<Vec<Server>> {
        // Nothing here changes but by a call whose caller sees the change.
        if filter.changed_since.is_some() {
            return Ok(Vec::new());
        }
        let entries = self
            .servers
            .all()
            .await?
            .into_iter()
            .filter_map(|json| decode(&json).ok());
        let servers = entries
            .filter(|entry| entry.region == *region)
            .map(|entry| entry.server);
        Ok(servers
            .filter(|server| filter.name.is_none_or(|name| server.name == name))
            .collect())
    }

    async fn wake(&self, _: &Region, id: &ServerId, _: Wake) -> Outcome {
        self.update(id, |server| Server {
            status: Status::Active,
            status_word: "ACTIVE".into(),
            ..server
        })
        .await
    }

    async fn pin_host_key(&self, _: &Region, id: &ServerId, _: &HostKey, new: &HostKey) -> Outcome {
        self.update(id, |server| Server {
            new_host_key: Some(new.clone()),
            ..server
        })
        .await
    }

    async fn stamp(&self, _: &Region, id: &ServerId, stamp: &Stamp) -> Outcome {
        self.update(id, |server| Server {
            stamp: Some(stamp.clone()),
            drained: None,
            ..server
        })
        .await
    }

    async fn clear_stamp(&self, _: &Region, id: &ServerId, stamp: &Stamp) -> Outcome {
        self.update(id, |server| Server {
            stamp: None,
            drained: Some(stamp.clone()),
            ..server
        })
        .await
    }

    async fn delete(&self, _: &Region, permit: Permit) -> Outcome<Deletion> {
        self.take_time().await;
        self.replace(permit.server(), |_| None)
            .await
            .map(|_| Deletion::Finished)
    }

    async fn rebuild(&self, rebuild: Rebuild<'_>, permit: Permit) -> Outcome {
        self.take_time().await;
        let rebuilt = |server: Server| Server {
            rebuilt_for: Some(rebuild.operation.clone()),
            origin: server.origin.map(|origin| Origin {
                host_key: rebuild.host_key.pin(),
                ..origin
            }),
            new_host_key: None,
            ..server
        };
        self.update(permit.server(), rebuilt).await
    }

    async fn console_log(&self, _: &Region, _: &ServerId) -> Outcome<String> {
        Ok(String::new())
    }

    async fn quota(&self, _: &Region) -> Outcome<Quota> {
        Ok(Quota::default())
    }

    async fn sizes(&self, _: &Region) -> Outcome<BTreeMap<String, Size>> {
        Ok(BTreeMap::new())
    }
}

#[async_trait]
impl Hosts for Fake {
    async fn check_ssh(&self, _: Target<'_>) -> Outcome {
        self.take_time().await;
        Ok(())
    }

    async fn make_host_key(&self, target: Target<'_>) -> Outcome<HostKey> {
        Ok(HostKey(format!("made-by-{}", target.host.server)))
    }

    async fn use_host_key(&self, _: Target<'_>) -> Outcome {
        Ok(())
    }

    async fn run(&self, _: Target<'_>, _: &[&str]) -> Outcome<Output> {
        Ok(Output::default())
    }

    async fn start(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState> {
        match job.program {
            Program::Hook { cluster, .. } if asks_for(cluster, "timeout") => {
                future::pending().await
            }
            Program::Hook { cluster, .. } if asks_for(cluster, "slow-ok") => {
                tokio::time::sleep(job.limit + Duration::from_secs(1)).await;
            }
            Program::Hook { .. } => self.take_time().await,
            Program::Reset { .. } | Program::Drain { .. } => {}
        }
        self.poll(target, job).await
    }

    async fn poll(&self, _: Target<'_>, job: Job<'_>) -> Outcome<JobState> {
        Ok(match job.program {
            Program::Hook { cluster, .. } if asks_for(cluster, "error") => {
                JobState::Exited(1, "the join failed, as the cluster fault-error asks".into())
            }
            Program::Hook { .. } | Program::Drain { .. } => JobState::Exited(0, String::new()),
            Program::Reset { .. } => JobState::Absent,
        })
    }
}

#[async_trait]
impl Clusters for Fake {
    async fn wait_ready_and_uncordon(&self, member: Member<'_>) -> Outcome<Progress<ReadyNode>> {
        if asks_for(member.cluster, "readiness-block") {
            return Ok(Progress::Pending(
                "the node is not Ready, as the cluster fault-readiness-block asks".into(),
            ));
        }
        self.take_time().await;
        Ok(Progress::Done(ReadyNode {
            name: Some(node_name(member)),
            facts: None,
        }))
    }

    async fn cordon(&self, member: Member<'_>) -> Outcome<String> {
        Ok(node_name(member))
    }

    async fn evict(&self, member: Member<'_>, _: Eviction<'_>) -> Outcome<Progress<()>> {
        self.take_time().await;
        if asks_for(member.cluster, "drain-error") {
            return Err(Fault::rejected(
                Code::KubectlFailed,
                "the drain failed, as the cluster fault-drain-error asks",
            ));
        }
        if asks_for(member.cluster, "drain-block") {
            return Ok(Progress::Blocked(
                "1 pod remains: shop/cart-0 (disruption budget cart allows 0)".into(),
            ));
        }
        Ok(Progress::Done(()))
    }

    async fn confirm_empty(&self, _: Member<'_>, _: Eviction<'_>) -> Outcome<Progress<()>> {
        Ok(Progress::Done(()))
    }

    async fn remove_node(&self, _: Member<'_>, _: Route) -> Outcome {
        Ok(())
    }

    async fn discovery(&self, _: Member<'_>) -> Outcome<Option<Discovery>> {
        Ok(Some(Discovery::default()))
    }

    async fn conditions(&self, member: Member<'_>) -> Outcome<Option<String>> {
        let is_blocked = asks_for(member.cluster, "readiness-block");
        Ok(is_blocked
            .then(|| "Ready=False (KubeletNotReady: the fake was asked to keep it so)".into()))
    }
}

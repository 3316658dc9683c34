//! Wraps every activity in an observer. Production records metrics, and tests inject faults.

mod metrics;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::Instant;

pub use self::metrics::{ApiMetrics, outcome_label};
use super::{
    Activities, Cloud, Clusters, Deletion, Eviction, Exposure, Filter, Hosts, Job, JobState,
    Launch, Member, NodeWatch, Outcome, Output, Program, Progress, ReadyNode, Rebuild, Route,
    Target,
};
use crate::domain::{
    Millis,
    build::Build,
    flavor::Size,
    ids::{ClusterId, MachineId, Region, ServerId, ShardId},
    join_token::{Discovery, JoinToken},
    machine_spec::MachineSpec,
    node::NodeFacts,
    question::Login,
    safety::Permit,
    server::{HostKey, ResolvedIds, Server, Stamp, Wake},
    supply::Quota,
    upkeep::health::NodeHealth,
};

/// The Go provider's names for its calls, which dashboards select on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
pub enum ApiCall {
    CreateServer,
    DeleteServer,
    StartServer,
    DescribeManaged,
    Configure,
    Drain,
    Flavors,
    Catalog,
}

/// A fault from either method takes the place of the activity's result.
pub trait Observer: Send + Sync {
    fn before(&self) -> Outcome {
        Ok(())
    }

    fn after(&self, call: Option<ApiCall>, elapsed: Duration, succeeded: bool) -> Outcome;
}

struct Observed {
    inner: Activities,
    observer: Arc<dyn Observer>,
}

impl Activities {
    #[must_use]
    pub fn observed_by(self, observer: Arc<dyn Observer>) -> Self {
        let exit_status_only = Self {
            clusters: self.exit_status_clusters.clone(),
            ..self.clone()
        };
        let exit_status_clusters = Arc::new(Observed {
            inner: exit_status_only,
            observer: observer.clone(),
        });
        let observed = Arc::new(Observed {
            inner: self,
            observer,
        });
        Self {
            cloud: observed.clone(),
            hosts: observed.clone(),
            clusters: observed,
            exit_status_clusters,
        }
    }
}

impl Observed {
    async fn run_observed<T>(
        &self,
        call: impl Into<Option<ApiCall>>,
        activity: impl Future<Output = Outcome<T>>,
        is_success: fn(&T) -> bool,
    ) -> Outcome<T> {
        self.observer.before()?;
        let started = Instant::now();
        let outcome = activity.await;
        let succeeded = outcome.as_ref().is_ok_and(is_success);
        self.observer
            .after(call.into(), started.elapsed(), succeeded)?;
        outcome
    }
}

/// Implements a trait for `Observed`, by passing each method on to the named field.
///
/// `as` gives the call that the observer is told of. `if` gives a further test of success.
macro_rules! observe {
    ($role:ident at $field:ident { $(
        $method:ident($($arg:ident: $type:ty),*) -> $result:ty
            as $call:expr $(, if $is_success:expr)?;
    )+ }) => {
        #[async_trait]
        impl $role for Observed {$(
            async fn $method(&self $(, $arg: $type)*) -> Outcome<$result> {
                self.run_observed(
                    $call,
                    self.inner.$field.$method($($arg),*),
                    |_result| true $(&& $is_success(_result))?
                )
                .await
            }
        )+}
    };
}

observe!(Cloud at cloud {
    project() -> String as None;
    regions() -> Vec<Region> as None;
    now(region: &Region) -> Millis as ApiCall::DescribeManaged;
    exposure(spec: &MachineSpec) -> Exposure as None;
    build_of(spec: &MachineSpec, ids: &ResolvedIds) -> Build as None;
    reboot(region: &Region, id: &ServerId) -> () as ApiCall::StartServer;
    pin_host_key(region: &Region, id: &ServerId, old: &HostKey, new: &HostKey) -> () as None;
    rebuild(rebuild: Rebuild<'_>, permit: Permit) -> () as None;
    resolve(spec: &MachineSpec) -> ResolvedIds as ApiCall::Flavors;
    launch(launch: Launch<'_>) -> Server as ApiCall::CreateServer;
    read(region: &Region, id: &ServerId) -> Option<Server> as ApiCall::DescribeManaged;
    list(region: &Region, filter: Filter<'_>) -> Vec<Server> as ApiCall::DescribeManaged;
    wake(region: &Region, id: &ServerId, how: Wake) -> () as ApiCall::StartServer;
    stamp(region: &Region, id: &ServerId, stamp: &Stamp) -> () as None;
    clear_stamp(region: &Region, id: &ServerId, stamp: &Stamp) -> () as None;
    delete(region: &Region, permit: Permit) -> Deletion as ApiCall::DeleteServer;

    set_shard(region: &Region, id: &ServerId, shard: &ShardId, as_of: Millis) -> () as None;
    console_log(region: &Region, id: &ServerId) -> String as ApiCall::DescribeManaged;
    quota(region: &Region) -> Quota as ApiCall::DescribeManaged;
    sizes(region: &Region) -> BTreeMap<String, Size> as ApiCall::Flavors;
});

observe!(Hosts at hosts {
    check_ssh(target: Target<'_>) -> () as None;
    login(target: Target<'_>) -> Login as None;
    make_host_key(target: Target<'_>) -> HostKey as None;
    use_host_key(target: Target<'_>) -> () as None;
    run(target: Target<'_>, command: &[&str]) -> Output as None;
    start(target: Target<'_>, job: Job<'_>) -> JobState as api_call_of(job), if has_not_failed;
    poll(target: Target<'_>, job: Job<'_>) -> JobState as api_call_of(job), if has_not_failed;
});

observe!(Clusters at clusters {
    is_cordoned_and_empty(member: Member<'_>) -> bool as None;
    wait_ready_and_uncordon(member: Member<'_>) -> Progress<ReadyNode> as None;
    cordon(member: Member<'_>) -> String as ApiCall::Drain;
    is_cordon_lifted(member: Member<'_>) -> bool as None;
    tolerating_pods(member: Member<'_>, node: &str) -> Vec<String> as ApiCall::Drain;
    evict(member: Member<'_>, eviction: Eviction<'_>) -> Progress<()> as ApiCall::Drain;
    confirm_empty(member: Member<'_>, eviction: Eviction<'_>) -> Progress<()> as None;
    attached_volumes(member: Member<'_>, node: &str) -> Vec<String> as ApiCall::Drain;
    remove_node(member: Member<'_>, route: Route) -> () as None;
    conditions(member: Member<'_>) -> Option<String> as None;
    pods(member: Member<'_>) -> Vec<String> as None;
    check_access(member: Member<'_>) -> () as None;
    read_nodes(cluster: &ClusterId, targets: &[Target<'_>])
        -> HashMap<MachineId, NodeFacts> as None;
    health(member: Member<'_>, conditions: &[String]) -> NodeHealth as None;
    watch_nodes(cluster: &ClusterId) -> Option<Box<dyn NodeWatch>> as None;
    discovery(member: Member<'_>) -> Option<Discovery> as None;
    create_token(member: Member<'_>, token: &JoinToken) -> () as None;
    delete_token(member: Member<'_>, id: &str) -> () as None;
});

fn api_call_of(job: Job<'_>) -> ApiCall {
    if matches!(job.program, Program::Hook { .. }) {
        ApiCall::Configure
    } else {
        ApiCall::Drain
    }
}

fn has_not_failed(state: &JobState) -> bool {
    matches!(
        state,
        JobState::Absent | JobState::Queued | JobState::Running(_) | JobState::Exited(0, _)
    )
}

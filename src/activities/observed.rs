//! Puts an observer around every activity: the metrics in production, and injected faults in tests.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::time::Instant;

use super::{
    Activities, Admitted, Cloud, Clusters, Deletion, Eviction, Exposure, Filter, Hosts, Job,
    JobState, Launch, Member, Outcome, Output, Program, Progress, Rebuild, Route, Target,
};
use crate::domain::{
    Millis,
    flavor::Size,
    ids::{ClusterId, MachineId, Region, ServerId},
    join_token::{Discovery, JoinToken},
    machine_spec::Shape,
    node::NodeFacts,
    safety::Permit,
    server::{HostKey, Recipe, Server, Stamp, Wake},
    supply::Quota,
};

/// The Go provider's names for its calls, which dashboards select on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
pub enum Op {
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

    fn after(&self, op: Option<Op>, took: Duration, succeeded: bool) -> Outcome;
}

struct Observed {
    inner: Activities,
    observer: Arc<dyn Observer>,
}

impl Activities {
    #[must_use]
    pub fn observed_by(self, observer: Arc<dyn Observer>) -> Self {
        let trusting = Self {
            clusters: self.trusted_clusters.clone(),
            ..self.clone()
        };
        let trusted_clusters = Arc::new(Observed {
            inner: trusting,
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
            trusted_clusters,
        }
    }
}

impl Observed {
    async fn around<T>(
        &self,
        op: impl Into<Option<Op>>,
        activity: impl Future<Output = Outcome<T>>,
        is_success: fn(&T) -> bool,
    ) -> Outcome<T> {
        self.observer.before()?;
        let began = Instant::now();
        let outcome = activity.await;
        self.observer.after(
            op.into(),
            began.elapsed(),
            outcome.as_ref().is_ok_and(is_success),
        )?;
        outcome
    }
}

macro_rules! observe {
    ($role:ident at $field:ident { $(
        $method:ident($($arg:ident: $type:ty),*) -> $result:ty as $op:expr $(, if $is_success:expr)?;
    )+ }) => {
        #[async_trait]
        impl $role for Observed {$(
            async fn $method(&self $(, $arg: $type)*) -> Outcome<$result> {
                self.around($op, self.inner.$field.$method($($arg),*), |_result| true $(&& $is_success(_result))?).await
            }
        )+}
    };
}

observe!(Cloud at cloud {
    project() -> String as None;
    regions() -> Vec<Region> as None;
    now(region: &Region) -> Millis as Op::DescribeManaged;
    exposure(shape: &Shape) -> Exposure as None;
    pin_host_key(region: &Region, id: &ServerId, old: &HostKey, new: &HostKey) -> () as None;
    rebuild(rebuild: Rebuild<'_>, permit: Permit) -> () as None;
    resolve(shape: &Shape) -> Recipe as Op::Flavors;
    launch(launch: Launch<'_>) -> Server as Op::CreateServer;
    read(region: &Region, id: &ServerId) -> Option<Server> as Op::DescribeManaged;
    list(region: &Region, filter: Filter<'_>) -> Vec<Server> as Op::DescribeManaged;
    wake(region: &Region, id: &ServerId, how: Wake) -> () as Op::StartServer;
    stamp(region: &Region, id: &ServerId, stamp: &Stamp) -> () as None;
    clear_stamp(region: &Region, id: &ServerId, stamp: &Stamp) -> () as None;
    delete(region: &Region, permit: Permit) -> Deletion as Op::DeleteServer;
    console_log(region: &Region, id: &ServerId) -> String as Op::DescribeManaged;
    quota(region: &Region) -> Quota as Op::DescribeManaged;
    sizes(region: &Region) -> BTreeMap<String, Size> as Op::Flavors;
});

observe!(Hosts at hosts {
    greet(target: Target<'_>) -> () as None;
    make_host_key(target: Target<'_>) -> HostKey as None;
    use_host_key(target: Target<'_>) -> () as None;
    run(target: Target<'_>, command: &[&str]) -> Output as None;
    start(target: Target<'_>, job: Job<'_>) -> JobState as op_of(job), if is_well;
    poll(target: Target<'_>, job: Job<'_>) -> JobState as op_of(job), if is_well;
});

observe!(Clusters at clusters {
    admit(member: Member<'_>) -> Progress<Admitted> as None;
    cordon(member: Member<'_>) -> String as Op::Drain;
    tolerating_pods(member: Member<'_>, node: &str) -> Vec<String> as Op::Drain;
    evict(member: Member<'_>, eviction: Eviction<'_>) -> Progress<()> as Op::Drain;
    confirm_empty(member: Member<'_>, eviction: Eviction<'_>) -> Progress<()> as None;
    attached_volumes(member: Member<'_>, node: &str) -> Vec<String> as Op::Drain;
    remove_node(member: Member<'_>, route: Route) -> () as None;
    conditions(member: Member<'_>) -> Option<String> as None;
    read_nodes(cluster: &ClusterId, targets: &[Target<'_>]) -> HashMap<MachineId, NodeFacts> as None;
    discovery(member: Member<'_>) -> Option<Discovery> as None;
    create_token(member: Member<'_>, token: &JoinToken) -> () as None;
    delete_token(member: Member<'_>, id: &str) -> () as None;
});

fn op_of(job: Job<'_>) -> Op {
    if matches!(job.program, Program::Hook { .. }) {
        Op::Configure
    } else {
        Op::Drain
    }
}

fn is_well(state: &JobState) -> bool {
    matches!(
        state,
        JobState::Absent | JobState::Queued | JobState::Running(_) | JobState::Exited(0, _)
    )
}

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Meter {
    calls: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
}

impl Meter {
    pub fn new(registry: &mut Registry) -> Self {
        let meter = Self {
            calls: Family::default(),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.005, 2.0, 15))
            }),
        };
        registry.register(
            "api_calls",
            "Calls to the cloud, to nodes and to clusters",
            meter.calls.clone(),
        );
        registry.register(
            "api_duration_seconds",
            "How long those calls took",
            meter.durations.clone(),
        );
        // A series that appears with its first error has no rate to alert on.
        for op in <Op as strum::VariantArray>::VARIANTS {
            for succeeded in [true, false] {
                drop(
                    meter
                        .calls
                        .get_or_create(&[("op", op.into()), ("outcome", outcome_label(succeeded))]),
                );
            }
        }
        meter
    }

    pub fn count(&self, op: Op, took: Duration, succeeded: bool) {
        let op = ("op", op.into());
        self.calls
            .get_or_create(&[op, ("outcome", outcome_label(succeeded))])
            .inc();
        self.durations
            .get_or_create(&[op])
            .observe(took.as_secs_f64());
    }
}

impl Observer for Meter {
    fn after(&self, op: Option<Op>, took: Duration, succeeded: bool) -> Outcome {
        if let Some(op) = op {
            self.count(op, took, succeeded);
        }
        Ok(())
    }
}

pub fn outcome_label(succeeded: bool) -> &'static str {
    if succeeded { "success" } else { "error" }
}

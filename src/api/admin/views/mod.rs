//! What the admin API says, as JSON. Within `/api/v1`, fields are added and never changed or
//! removed. Times are milliseconds since 1970, on Redis's clock.

mod clusters;
mod filter;
mod findings;
mod orders;
mod upkeep;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::{
    clusters::{Cluster, ClusterQuery, Clusters, JoinTimes, Repair},
    filter::{Filter, Search},
    findings::{Attention, SharedTrait, Stuck, StuckSubject},
    orders::{OrderRequest, OrderResult, Pods, StalePreview},
    upkeep::{Decommission, Outdated, OutdatedMachine, Roll, Rolls},
};
use crate::{
    domain::{
        Millis,
        build::OutdatedCounts,
        cost::Usage,
        lifecycle::State,
        operation::{Event, Position},
        question::LogSource,
    },
    store::audit::AuditEntry,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub provider: String,
    pub now: Millis,
    /// Why calls cannot be served, if they cannot.
    pub obstacle: Option<String>,
    pub machines: BTreeMap<State, usize>,
    pub spend_usd_per_hour: f64,
    #[serde(default)]
    pub exchange_rate: Option<ExchangeRate>,
    /// `--max-spend`.
    #[serde(default)]
    pub max_spend_usd_per_hour: Option<f64>,
    pub stuck: Vec<Stuck>,
    pub queue: Queue,
    pub offerings: Vec<Offering>,
    pub processes: Vec<Process>,
    #[serde(default)]
    pub shards: Vec<Shard>,
    /// As the leader last counted them.
    #[serde(default)]
    pub outdated: OutdatedCounts,
    #[serde(default)]
    pub rolls: Rolls,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Shards {
    pub now: Millis,
    pub shards: Vec<Shard>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Shard {
    pub id: String,
    /// False for a shard on the shared address, which sees every machine.
    pub has_own_machines: bool,
    pub is_incremental: bool,
    pub listed_at: Option<Millis>,
    /// Without the free slots that are withdrawn.
    pub machines: BTreeMap<State, usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExchangeRate {
    pub eur_usd: f64,
    /// `flag`, `ecb` or `built-in`.
    pub source: String,
    /// The day of the ECB's rate.
    pub as_of: Option<Millis>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SignIn {
    /// For `/sign-in?code=`. Absent if the page needs no token.
    pub code: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Queue {
    #[serde(flatten)]
    pub total: Counts,
    /// How long the longest-due operation has waited for a worker.
    pub oldest_ready_ms: Millis,
    pub steps: Vec<QueueStep>,
    /// By workflow.
    pub paused: BTreeMap<String, AuditEntry>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub ready: usize,
    pub running: usize,
    pub waiting: usize,
    pub retrying: usize,
    /// Held or paused.
    pub parked: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct QueueStep {
    pub workflow: String,
    pub step: String,
    #[serde(flatten)]
    pub counts: Counts,
    /// The age of the oldest operation there.
    pub oldest_ms: Millis,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Offering {
    pub id: String,
    #[serde(default)]
    pub name: Option<String>,
    #[serde(default)]
    pub is_reserved: bool,
    /// How many of its machines are to be kept IDLE.
    #[serde(default)]
    pub warm: u32,
    pub flavor: String,
    pub region: String,
    /// 0 if the offering has been removed.
    pub slots: u32,
    pub usd_per_hour: f64,
    pub machines: BTreeMap<State, usize>,
    pub spend_usd_per_hour: f64,
    /// Free slots that List leaves out, and why.
    pub withdrawn: usize,
    pub withdrawn_because: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub id: String,
    pub role: String,
    pub version: String,
    pub backend: String,
    pub concurrency: usize,
    pub running: usize,
    pub uptime_ms: Millis,
    pub leads: bool,
    /// The cloud credential that a worker holds, such as `user ana`.
    #[serde(default)]
    pub credential: Option<String>,
    /// When it last read that credential and signed in.
    #[serde(default)]
    pub signed_in_at: Option<Millis>,
    /// When it began to use that credential in place of another. Absent if it has had no other.
    #[serde(default)]
    pub credential_changed_at: Option<Millis>,
    /// It has yet to sign in since the latest `reauthenticate`.
    #[serde(default)]
    pub must_sign_in: bool,
    /// Why it could not obey that order.
    #[serde(default)]
    pub sign_in_error: Option<String>,
}

impl Process {
    pub fn is_worker(&self) -> bool {
        self.concurrency > 0
    }
}

/// Times are dates, times or durations ago, as `bigfleet-ovh cost` takes them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CostQuery {
    /// The start of this month, if it is empty.
    pub since: String,
    pub until: String,
    pub by: Grouping,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Grouping {
    #[default]
    Cluster,
    Offering,
    Day,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Costs {
    /// The time that the rows cover, which is whole hours or days.
    pub since: Millis,
    pub until: Millis,
    pub by: Grouping,
    pub usd: f64,
    pub server_hours: f64,
    pub rows: Vec<CostRow>,
    pub note: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CostRow {
    #[serde(flatten)]
    pub group: CostGroup,
    pub usd: f64,
    pub server_hours: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum CostGroup {
    /// Of the kinds of overhead, only `kept` may have a cluster.
    Cluster {
        kind: Usage,
        cluster: Option<String>,
    },
    Offering {
        offering: String,
    },
    Day {
        day: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::struct_field_names, reason = "it is the name in the JSON")]
pub struct Machines {
    pub now: Millis,
    pub revision: u64,
    pub total: usize,
    /// These two count all that match, as `total` does.
    #[serde(default)]
    pub states: BTreeMap<State, usize>,
    #[serde(default)]
    pub held: usize,
    pub machines: Vec<Machine>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Machine {
    pub id: String,
    pub state: State,
    pub since: Millis,
    pub flavor: String,
    pub region: String,
    pub usd_per_hour: f64,
    pub server: Option<String>,
    pub cluster: Option<String>,
    #[serde(default)]
    pub shard: Option<String>,
    #[serde(default)]
    pub offering: String,
    pub last_error: Option<String>,
    pub is_withdrawn: bool,
    #[serde(default)]
    pub zone: String,
    /// Its name at the launch, or else its id.
    #[serde(default)]
    pub image: Option<String>,
    #[serde(default)]
    pub image_id: Option<String>,
    #[serde(default)]
    pub address: Option<String>,
    /// When its server was made.
    #[serde(default)]
    pub created: Option<Millis>,
    /// `server` and `address` are those that it had.
    #[serde(default)]
    pub is_server_deleted: bool,
    #[serde(default)]
    pub is_held: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub now: Millis,
    pub id: String,
    pub is_retired: bool,
    /// Absent if its record cannot be read.
    pub machine: Option<Machine>,
    pub address: Option<String>,
    pub node: Option<String>,
    pub stuck: Vec<Stuck>,
    pub hold: Option<AuditEntry>,
    /// Present while an order to retire it is in force.
    #[serde(default)]
    pub retirement: Option<Retirement>,
    pub marks: Vec<Mark>,
    /// Oldest first.
    pub operations: Vec<Operation>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Retirement {
    pub can_be_called_off: bool,
    /// When its wait for the shard ends, if it is in that wait.
    pub waits_until: Option<Millis>,
}

/// The end of one of a machine's logs, without anything that looks like a secret.
#[derive(Debug, Serialize, Deserialize)]
pub struct Log {
    pub machine: String,
    pub source: LogSource,
    pub lines: Vec<String>,
    pub state: LogState,
    /// What the lines are, and where any more of them can be found.
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LogState {
    /// More lines may come.
    Live,
    /// The server cannot be read just now, so the lines are an older copy.
    Unreachable,
    Ended,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    /// With none, the hook's output if a hook has run, and otherwise the console.
    pub source: Option<LogSource>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Mark {
    pub shard: String,
    pub epoch: i64,
    pub sequence: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Operation {
    pub id: String,
    pub workflow: String,
    pub steps: Vec<String>,
    pub accepted: Millis,
    pub deadline: Option<Millis>,
    /// How far the deadline has moved, for each reason.
    #[serde(default)]
    pub deadline_moved_ms: BTreeMap<String, Millis>,
    pub ended: Option<Millis>,
    pub outcome: Option<String>,
    pub error: Option<String>,
    /// The worker that is running the operation now.
    pub worker: Option<String>,
    /// When the operation is next due. While a worker runs it, that is when the lease ends.
    pub due: Option<Millis>,
    pub position: Position,
    pub history: Vec<Event>,
    pub evidence: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub error: String,
}

impl Counts {
    pub fn by_name(self) -> [(&'static str, usize); 5] {
        let Self {
            ready,
            running,
            waiting,
            retrying,
            parked,
        } = self;
        [
            ("ready", ready),
            ("running", running),
            ("waiting", waiting),
            ("retrying", retrying),
            ("parked", parked),
        ]
    }
}

//! What the admin API says, as JSON. Within `/api/v1`, fields are added and never changed or
//! removed. Times are milliseconds since 1970, on Redis's clock.

mod upkeep;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::upkeep::{Decommission, Outdated, OutdatedMachine, Roll, Rolls};
use crate::{
    domain::{
        Millis,
        build::OutdatedCounts,
        code::Code,
        cost::Usage,
        finding::Subject,
        lifecycle::State,
        operation::{Event, Position},
        orders::Order,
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

/// Machines or servers that need attention for one cause.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stuck {
    pub code: Code,
    /// The cause as it reads for the first subject.
    pub cause: String,
    pub next_step: String,
    pub count: usize,
    /// The oldest first, and no more than 1,000.
    pub subjects: Vec<Subject>,
    pub since: Millis,
    pub usd_per_hour: f64,
    /// What the subjects have cost since each came to need attention.
    pub usd_so_far: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Attention {
    pub now: Millis,
    pub stuck: Vec<Stuck>,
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

#[derive(Debug, Serialize, Deserialize)]
pub struct Process {
    pub id: String,
    pub role: String,
    pub version: String,
    pub backend: String,
    pub concurrency: usize,
    pub running: usize,
    pub uptime_ms: Millis,
    pub leads: bool,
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

/// Every part that is given must match.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// Text in the id, server id, cluster or error.
    pub q: String,
    pub state: String,
    pub offering: String,
    pub shard: String,
    /// The reason code of a finding that `stuck` shows.
    pub code: String,
    pub offset: usize,
    pub limit: Option<usize>,
    /// Only machines that changed after this `revision`, oldest change first.
    pub changed_after: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::struct_field_names, reason = "it is the name in the JSON")]
pub struct Machines {
    pub now: Millis,
    pub revision: u64,
    pub total: usize,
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
    pub marks: Vec<Mark>,
    /// Oldest first.
    pub operations: Vec<Operation>,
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
    /// When the operation is next due, if no worker is running it.
    pub due: Option<Millis>,
    pub position: Position,
    pub history: Vec<Event>,
    pub evidence: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OrderRequest {
    #[serde(flatten)]
    pub order: Order,
    /// By id, server id or address.
    #[serde(default)]
    pub machines: Vec<String>,
    #[serde(default)]
    pub filter: Option<Filter>,
    pub who: String,
    pub why: String,
    #[serde(default)]
    pub dry_run: bool,
    /// Gathered so that they can be refused: a misspelt `dry_run` must not act.
    #[serde(flatten)]
    pub other_fields: BTreeMap<String, serde_json::Value>,
}

/// Every part that is given must match. A filter with no part must set `all`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub state: Option<State>,
    pub offering: Option<String>,
    pub cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    /// The reason code of a finding that `stuck` shows.
    pub code: Option<String>,
    /// Those that an order has put in a roll, or that a roll is replacing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rolling: bool,
    /// Those that `/outdated` shows as outdated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outdated: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OrderResult {
    #[serde(default)]
    pub provider: Option<String>,
    pub subject: String,
    pub applies: bool,
    /// What the order does, or why it does not apply.
    pub effect: String,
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

//! An operation's record of how far it has come, from which any worker can go on.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{
    Millis,
    code::Code,
    fault::Fault,
    lifecycle::{Failure, WorkflowKind},
    machine_spec::MachineSpec,
    millis,
    silence::Silence,
};

const MAX_EVENTS: usize = 60;

/// What was asked, frozen when the operation began.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredInput {
    /// 0 for no deadline.
    pub timeout_ms: Millis,
    pub grace_seconds: i64,
    /// The provider began this Drain or Delete itself, so the shard has not seen it begin.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_unasked: bool,
    /// How the machine failed. Only `MarkFailed` and `CleanUp` have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// The error that `MarkFailed` will give the machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "charge")]
    pub failure_reason: Option<Reason>,
    /// The W3C `traceparent` of the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    pub position: Position,
    pub notes: Notes,
    pub history: Vec<Event>,
}

/// Where an operation stands. The position is small, since an operator's view reads the position of
/// every operation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// The step to run next; absent before the first.
    pub step: Option<String>,
    /// When the operation reached that step.
    pub since: Millis,
    /// When the step will have taken far longer than is usual.
    pub overdue_at: Option<Millis>,
    /// Faults in a row at this step.
    pub attempts: u32,
    /// Workers in a row whose lease ran out at this step.
    pub takeovers: u32,
    /// Why the step has not finished: its wait, or its latest fault.
    pub waiting: Option<Reason>,
    /// The wait may not end without a person.
    pub is_blocked: bool,
    /// What the machine's server costs, if it has one.
    pub usd_per_hour: f64,
    /// The operation has found the server gone. The machine's record still names it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_server_gone: bool,
    /// Set while the server's last cluster cannot say whether it runs pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_silence: Option<Silence>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    /// What to look into if the wait goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    pub text: String,
}

/// What steps leave for later steps, and for their own next try.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// The settings of the worker that began the operation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<NodeSettings>,
    #[serde(skip_serializing_if = "Extensions::is_empty")]
    pub extensions: Extensions,
    /// Logs and the like, by title.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub evidence: BTreeMap<String, String>,
    /// The fields of the workflow's own state. The fields of a newer version pass through unharmed.
    #[serde(flatten)]
    state: Map<String, Value>,
}

/// The flags that decide what is done on a node. An operation that changed them halfway would lose
/// track of its jobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSettings {
    /// An absolute path on the server.
    pub hook: String,
    /// `--readiness=hook`.
    pub trusts_hook: bool,
    /// Whether Configure makes a join token for each cluster that has a kubeconfig.
    pub mints_tokens: bool,
    /// `--reuse-disks`.
    pub reuses_disks: bool,
}

/// How far an operation's deadline has moved, for each reason.
pub type Extensions = BTreeMap<String, Millis>;

/// Time in which we ourselves kept an operation from working, and which its deadline therefore does
/// not count.
#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Delay {
    /// The operation was due, but no worker was alive or free, or the operation was held or paused.
    QueuedOrPaused,
    RateBudget,
    /// Other large blobs were using the memory that is set aside for them.
    LargeBlobs,
    FailingCluster,
    /// A Create waited for room under `--max-spend`, and then got it.
    SpendCap,
    /// The machine's server was getting a new disk.
    Rebuild,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub at: Millis,
    pub worker: String,
    pub step: String,
    pub what: EventKind,
    /// How long this try took; for `Done`, the whole step.
    #[serde(default)]
    pub took_ms: Millis,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EventKind {
    Done,
    Waiting,
    Retrying,
    Failed,
    TookOver,
    #[serde(other)]
    Noted,
}

impl StoredInput {
    /// `timeout` applies unless the offering has its own.
    pub fn to_create(spec: &MachineSpec, timeout: Duration) -> Self {
        Self {
            timeout_ms: spec
                .launch_options
                .create_timeout_ms
                .unwrap_or(millis(timeout)),
            ..Self::default()
        }
    }

    pub fn to_mark_failed(failure: Failure, code: Code, cause: String) -> Self {
        Self {
            failure: Some(failure),
            failure_reason: Some(Reason {
                code: Some(code),
                text: cause,
            }),
            ..Self::default()
        }
    }

    /// The input of the clean-up that follows when this operation fails.
    pub fn for_clean_up(self, workflow: Option<WorkflowKind>) -> Self {
        Self {
            failure: Some(self.failure.unwrap_or(Failure::of_workflow(workflow))),
            trace: self.trace,
            ..Self::default()
        }
    }
}

impl Position {
    /// True too at the steps after a deletion, which a Create that launched nothing also reaches.
    pub fn has_no_server(&self) -> bool {
        self.is_server_gone || matches!(self.step.as_deref(), Some("forget" | "cool-down"))
    }

    pub fn is_waiting_for(&self, code: Code) -> bool {
        self.waiting
            .as_ref()
            .is_some_and(|reason| reason.code == Some(code))
    }
}

impl Notes {
    /// Reads the fields that `S` has.
    pub fn read_state<S: DeserializeOwned>(&self) -> Result<S, Fault> {
        let unreadable =
            |_| Fault::transient(Code::Unreadable, "its stored journal cannot be read");
        S::deserialize(&self.state).map_err(unreadable)
    }

    /// Replaces the fields that `state` has. Unset fields take no room.
    pub fn write_state(&mut self, state: &impl Serialize) {
        let Ok(Value::Object(fields)) = serde_json::to_value(state) else {
            unreachable!("a workflow's state is a struct of plain data");
        };
        for (name, value) in fields {
            match value {
                Value::Null | Value::Bool(false) => self.state.remove(&name),
                value => self.state.insert(name, value),
            };
        }
    }
}

impl Journal {
    /// A long history loses its middle, since the start and the end say the most.
    pub fn record(&mut self, event: Event) {
        if self.history.len() >= MAX_EVENTS {
            self.history.remove(MAX_EVENTS / 3);
        }
        self.history.push(event);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Default, Serialize, Deserialize)]
    #[serde(default)]
    struct Known {
        asked_at: Option<Millis>,
        is_gone: bool,
    }

    #[test]
    fn a_save_clears_its_own_fields_and_keeps_a_newer_versions() {
        let stored = json!({ "asked_at": 5, "from_a_newer_version": false });
        let mut notes: Notes = serde_json::from_value(stored).unwrap();
        assert_eq!(notes.read_state::<Known>().unwrap().asked_at, Some(5));

        notes.write_state(&Known {
            asked_at: None,
            is_gone: true,
        });
        assert_eq!(
            json!(notes),
            json!({ "is_gone": true, "from_a_newer_version": false })
        );
    }
}

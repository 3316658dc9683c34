//! An operator's orders. Each is one script, which checks, acts and writes the audit trail.

use std::collections::BTreeMap;

use redis::Cmd;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Result, Store,
    machines::record::{lenient, to_json},
    scripts,
};
use crate::domain::{
    Millis,
    code::Code,
    fault::Fault,
    ids::{MachineId, OperationId},
    lifecycle::{DeleteApproval, Failure, WorkflowKind},
    operation::{Reason, StoredInput},
    safety::Permit,
};

pub(super) const OWN_AUDIT: &str = "own-audit";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(tag = "action", rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Order {
    Retry,
    Cancel,
    Retire {
        #[serde(default)]
        force: bool,
    },
    Hold,
    Release,
    ResetFence {
        shard: String,
    },
    Pause {
        workflow: WorkflowKind,
    },
    Resume {
        workflow: WorkflowKind,
    },
    Adopt,
}

/// A line of the audit trail. A hold or a pause is stored as the line that made it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub at: Millis,
    pub who: String,
    pub why: String,
    pub action: String,
    pub subject: String,
    pub effect: String,
}

impl Entry {
    /// For what the provider does by itself.
    pub(super) fn own(action: &str, machine: &MachineId, why: String, effect: &str) -> Self {
        let (who, subject) = ("bigfleet-ovh".into(), machine.to_string());
        Self {
            at: 0,
            who,
            why,
            action: action.into(),
            subject,
            effect: effect.into(),
        }
    }
}

impl Order {
    /// False for an order about the whole store.
    pub fn is_for_machines(&self) -> bool {
        !matches!(self, Self::Pause { .. } | Self::Resume { .. } | Self::Adopt)
    }

    /// Whether it cannot be taken back.
    pub fn is_destructive(&self) -> bool {
        matches!(
            self,
            Self::Cancel | Self::Retire { .. } | Self::ResetFence { .. } | Self::Adopt
        )
    }
}

impl Store {
    /// What the order does, or why it does not apply. `subject` is a machine's id, if the order takes one.
    pub async fn order(
        &self,
        order: &Order,
        subject: &str,
        (who, why): (&str, &str),
        dry_run: bool,
    ) -> Result<std::result::Result<String, String>> {
        let by = |verb: &str| format!("{verb} by {who}: {why}");
        let (script, detail) = match order {
            Order::Retry => (&scripts::RETRY, String::new()),
            Order::Cancel => (
                &scripts::CANCEL,
                Fault::rejected(Code::ByOperator, by("cancelled")).to_string(),
            ),
            Order::Retire { force } => {
                let failure_reason = Some(Reason {
                    code: Some(Code::ByOperator),
                    text: by("retired"),
                });
                let input = to_json(&StoredInput {
                    failure: Some(Failure::MarkedFailed),
                    failure_reason,
                    ..StoredInput::default()
                });
                let delete_approval = if *force {
                    DeleteApproval::Force
                } else {
                    DeleteApproval::Retire
                }
                .to_string();
                let last_error = Fault::rejected(Code::ByOperator, by("retired")).to_string();
                let operation = OperationId::mint();
                let detail = json!({ "verdict": delete_approval, "operation": operation, "terms": input, "last_error": last_error });
                (&scripts::RETIRE, detail.to_string())
            }
            Order::Hold => (&scripts::HOLD, String::new()),
            Order::Release => (&scripts::RELEASE, String::new()),
            Order::ResetFence { shard } => (&scripts::RESET_FENCE, shard.clone()),
            Order::Pause { workflow } => (&scripts::PAUSE, workflow.to_string()),
            Order::Resume { workflow } => (&scripts::RESUME, workflow.to_string()),
            Order::Adopt => (&scripts::ADOPT, String::new()),
        };
        let entry = Entry {
            who: who.into(),
            why: why.into(),
            action: order.to_string(),
            subject: if order.is_for_machines() {
                subject
            } else {
                &detail
            }
            .into(),
            ..Entry::default()
        };
        let (applies, words) = self
            .run_durably(script, (subject, dry_run, to_json(&entry), detail))
            .await?;
        Ok(if applies { Ok(words) } else { Err(words) })
    }

    /// The latest orders, and as many of the things that the provider did by itself. Newest first.
    pub async fn audit_trail(&self, most: isize) -> Result<Vec<Entry>> {
        let orders: Vec<Vec<u8>> = self
            .redis
            .query(&Cmd::lrange(self.key("audit"), -most, -1))
            .await?;
        let own: Vec<(Vec<u8>, f64)> = self
            .redis
            .query(&Cmd::zrange_withscores(self.key(OWN_AUDIT), -most, -1))
            .await?;
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "the score is a whole time"
        )]
        let own = own.iter().filter_map(|(json, at)| {
            Some(Entry {
                at: *at as Millis,
                ..lenient(Some(json))?
            })
        });
        let mut entries: Vec<Entry> = orders
            .iter()
            .filter_map(|json| lenient(Some(json)))
            .chain(own)
            .collect();
        entries.sort_by_key(|entry| entry.at);
        entries.reverse();
        Ok(entries)
    }

    /// Comes before the deletion, so that none is ever missing from the trail.
    pub async fn record_deletion(&self, machine: &MachineId, permit: &Permit) -> Result<()> {
        let why = format!("server {}: {}", permit.server(), permit.reason());
        let entry = Entry::own(
            "delete-server",
            machine,
            why,
            "asks Nova to delete the server",
        );
        self.run_durably(&scripts::RECORD_DELETION, to_json(&entry))
            .await
    }

    pub async fn record_rebuild(&self, machine: &MachineId, permit: &Permit) -> Result<()> {
        let why = format!(
            "server {}: it moves to another cluster, and {}",
            permit.server(),
            permit.reason()
        );
        let entry = Entry::own(
            "rebuild-server",
            machine,
            why,
            "asks Nova to give the server a new disk",
        );
        self.run_durably(&scripts::RECORD_DELETION, to_json(&entry))
            .await
    }

    pub async fn holds(&self) -> Result<BTreeMap<MachineId, Entry>> {
        Ok(self
            .entries("holds")
            .await?
            .map(|(id, entry)| (MachineId::new(id), entry))
            .collect())
    }

    pub async fn pauses(&self) -> Result<BTreeMap<WorkflowKind, Entry>> {
        Ok(self
            .entries("pauses")
            .await?
            .filter_map(|(name, entry)| Some((name.parse().ok()?, entry)))
            .collect())
    }

    async fn entries(&self, name: &str) -> Result<impl Iterator<Item = (String, Entry)>> {
        let all = self.scan_hash(name).await?.into_iter();
        Ok(all.map(|(key, json)| (key, lenient(Some(json.as_bytes())).unwrap_or_default())))
    }
}

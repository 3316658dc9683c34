//! The views of what needs attention.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::{Millis, code::Code, finding::Subject, lifecycle::State};

#[derive(Debug, Serialize, Deserialize)]
pub struct Attention {
    pub now: Millis,
    pub stuck: Vec<Stuck>,
}

/// Machines or servers that need attention for one cause.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stuck {
    /// For a filter's `finding`. It lasts as long as the cause reads the same.
    #[serde(default)]
    pub id: String,
    pub code: Code,
    /// The cause as it reads for the first subject.
    pub cause: String,
    pub next_step: String,
    pub count: usize,
    /// Those that have a server first, then the oldest first, and no more than 1,000.
    pub subjects: Vec<StuckSubject>,
    pub since: Millis,
    pub usd_per_hour: f64,
    /// What the subjects have cost since each came to need attention.
    pub usd_so_far: f64,
    /// The workflow whose pause is the cause.
    #[serde(default)]
    pub paused: Option<String>,
    /// How many of its machines are held.
    #[serde(default)]
    pub held: usize,
    #[serde(default)]
    pub states: BTreeMap<State, usize>,
    /// What all of its machines have, and no healthy machine has.
    #[serde(default)]
    pub shared: Vec<SharedTrait>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StuckSubject {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_server_deleted: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SharedTrait {
    /// The part of a filter that selects by it, such as `image`.
    pub filter: String,
    pub value: String,
    /// For example, `all 9 have image node-bad, first used at 02:14 UTC`.
    pub text: String,
}

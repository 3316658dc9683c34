//! What a front end asks a worker for an operator, since only workers can reach servers and clusters.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::ids::MachineId;

#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub machine: MachineId,
    pub topic: Topic,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    /// The answer is a list of lines.
    KubeletLog,
    /// The answer is a list of lines.
    Console,
    /// The answer is a list of names.
    Pods,
    /// The answer is a [`Login`].
    Login,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LogSource {
    Hook,
    Kubelet,
    Console,
}

impl LogSource {
    /// The title under which an operation saves the end of this log.
    pub fn evidence_title(self) -> &'static str {
        match self {
            Self::Hook => "hook output",
            Self::Kubelet => "kubelet log",
            Self::Console => "console log",
        }
    }
}

/// How to reach a server over SSH. It holds no secret.
#[derive(Debug, Serialize, Deserialize)]
pub struct Login {
    pub address: IpAddr,
    pub port: u16,
    pub user: String,
    /// Of the one or two host keys that the server may show, the newest first.
    pub fingerprints: Vec<String>,
    pub jump: Option<Jump>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Jump {
    pub user: String,
    pub host: String,
    pub port: u16,
    pub known_hosts: String,
}

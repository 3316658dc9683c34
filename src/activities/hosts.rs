//! What a workflow can do on a server.

use std::time::Duration;

use async_trait::async_trait;

use super::Outcome;
use crate::domain::{
    call::Blob,
    ids::{ClusterId, MachineId, OperationId},
    join_token::JoinCredentials,
    machine::Host,
    machine_spec::MachineSpec,
    question::Login,
    server::HostKey,
};

/// A server's operating system. We send nothing until the server's host key has matched the pin.
#[async_trait]
pub trait Hosts: Send + Sync {
    /// Signs in, and nothing more.
    async fn check_ssh(&self, target: Target<'_>) -> Outcome;
    /// What a person needs to sign in with a key of their own. It sends nothing.
    async fn login(&self, target: Target<'_>) -> Outcome<Login>;

    /// Has the server make a host key, once. The server goes on showing the old key.
    async fn make_host_key(&self, target: Target<'_>) -> Outcome<HostKey>;
    /// Has the server's sshd show the new key from now on.
    async fn use_host_key(&self, target: Target<'_>) -> Outcome;
    /// Runs a short command as root.
    async fn run(&self, target: Target<'_>, command: &[&str]) -> Outcome<Output>;
    /// Starts a job and returns its state. The job does not start if a job of that name has ever
    /// started on the server, or if another job is running.
    async fn start(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState>;
    /// Returns a job's state, and never starts the job.
    async fn poll(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState>;
}

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub machine: &'a MachineId,
    pub spec: &'a MachineSpec,
    pub host: &'a Host,
}

#[derive(Debug, Default)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A long command, which outlives the connection and the worker that started it.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub operation: &'a OperationId,
    /// The hook's path, beside which every job keeps its record.
    pub hook: &'a str,
    pub program: Program<'a>,
    pub limit: Duration,
}

/// The jobs of one operation, without what it takes to start them.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum JobKind {
    Hook,
    Reset,
    #[strum(to_string = "drain-{round}")]
    Drain {
        round: u32,
    },
}

impl JobKind {
    /// Where the server keeps the job's record, and its whole `output`.
    pub fn folder(self, hook: &str, operation: &OperationId) -> String {
        format!("{hook}.jobs/{operation}-{self}")
    }
}

impl Job<'_> {
    fn kind(&self) -> JobKind {
        match self.program {
            Program::Hook { .. } => JobKind::Hook,
            Program::Reset { .. } => JobKind::Reset,
            Program::Drain { round, .. } => JobKind::Drain { round },
        }
    }

    pub fn folder(&self) -> String {
        self.kind().folder(self.hook, self.operation)
    }
}

#[derive(Clone, Copy)]
pub enum Program<'a> {
    Hook {
        cluster: &'a ClusterId,
        blob: &'a Blob,
        join_credentials: Option<&'a JoinCredentials>,
    },
    Reset {
        cluster: &'a ClusterId,
    },
    /// For `--readiness=hook`. Each round is a new job.
    Drain {
        node: &'a str,
        grace_seconds: Option<i64>,
        round: u32,
    },
}

/// Each text is the end of the job's output, with any part of the blob or the token removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    /// The job has not started. For a reset, this means that the image has no reset hook.
    Absent,
    /// The job has not started, since another job is running on the server.
    Queued,
    Running(String),
    Exited(i32, String),
    /// The job started and left no exit status, as when the server restarts.
    Interrupted(String),
}

//! Commands on a server, over OpenSSH. `node.sh` is the other end.

mod connection;
mod job;
mod jump;
pub mod personal;
pub mod reply;
mod session;
pub mod tools;

use std::{io, path::Path, sync::LazyLock};

use async_trait::async_trait;
use tokio::sync::Semaphore;

use self::{connection::Connector, reply::State, session::ScriptOutput};
use super::{Hosts, Job, JobState, Outcome, Output, Target, host_key};
use crate::domain::{
    code::Code,
    fault::Fault,
    question::{Jump, Login},
    server::HostKey,
    text,
};

/// Each session is a process, and the processes share the pod's memory.
const MAX_SESSIONS: usize = 48;
const COMMAND_TIMEOUT_SECONDS: &str = "30";
/// How much of a failed command's output a fault quotes.
const MAX_QUOTED_CHARS: usize = 400;
const NO_EXIT_STATUS: i32 = -1;

static NODE_SCRIPT: LazyLock<String> = LazyLock::new(|| minify(include_str!("node.sh")));
static HOST_KEY_SCRIPT: LazyLock<String> = LazyLock::new(|| minify(include_str!("host_key.sh")));

/// Removes comments and indentation, since `sudo` logs each command line.
fn minify(script: &str) -> String {
    let lines = script.lines().map(str::trim);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect::<Vec<_>>()
        .join("\n")
}

pub struct Settings {
    /// Each is tried in turn.
    pub private_keys: Vec<String>,
    pub user: String,
    pub port: u16,
    pub jump: Option<Jump>,
}

pub struct Ssh {
    connector: Connector,
    sessions: Semaphore,
}

impl Ssh {
    pub fn new(settings: &Settings, scratch: &Path) -> io::Result<Self> {
        let connector = Connector::new(settings, scratch)?;
        Ok(Self {
            connector,
            sessions: Semaphore::new(MAX_SESSIONS),
        })
    }

    /// Runs `host_key.sh`, and returns what the script printed.
    async fn run_host_key_script(&self, target: Target<'_>, verb: &str) -> Outcome<String> {
        let pins = connection::fingerprints(target.host)?;
        let mut command = vec![
            "sh",
            "-c",
            &HOST_KEY_SCRIPT,
            "host-key",
            verb,
            target.host.server.as_str(),
        ];
        command.extend(pins.iter().map(String::as_str));
        let output = self.run(target, &command).await?;
        if output.status != 0 {
            let cause = format!(
                "the server could not replace its host key: {}",
                text::last_lines(&output.stderr, MAX_QUOTED_CHARS)
            );
            return Err(Fault::transient(Code::NodeCommandFailed, cause));
        }
        Ok(output.stdout)
    }

    /// Runs `node.sh`. Each argument reaches the script as plain text, whatever it holds.
    async fn run_node_script(
        &self,
        target: Target<'_>,
        arguments: &[&str],
        secret: &[u8],
    ) -> Outcome<ScriptOutput> {
        let words = ["sudo", "sh", "-c", &NODE_SCRIPT, "bigfleet"]
            .into_iter()
            .chain(arguments.iter().copied());
        let command = shlex::try_join(words).map_err(|_| {
            Fault::rejected(
                Code::HookFailed,
                "the cluster id has a NUL byte, which no program can be given",
            )
        })?;

        let _permit = self.sessions.acquire().await;
        let session = self.connector.connect(target).await?;
        session::run_and_close(session, &command, secret).await
    }
}

#[async_trait]
impl Hosts for Ssh {
    async fn check_ssh(&self, target: Target<'_>) -> Outcome {
        let _permit = self.sessions.acquire().await;
        let session = self.connector.connect(target).await?;
        let _ = session.close().await;
        Ok(())
    }

    async fn login(&self, target: Target<'_>) -> Outcome<Login> {
        self.connector.login(target)
    }

    async fn make_host_key(&self, target: Target<'_>) -> Outcome<HostKey> {
        let unreadable = || {
            Fault::transient(
                Code::NodeCommandFailed,
                "the server did not print its new host key",
            )
        };
        let public_key = self.run_host_key_script(target, "make").await?;
        host_key::pin_of_public_text(&public_key).ok_or_else(unreadable)
    }

    async fn use_host_key(&self, target: Target<'_>) -> Outcome {
        self.run_host_key_script(target, "use").await.map(drop)
    }

    async fn run(&self, target: Target<'_>, command: &[&str]) -> Outcome<Output> {
        let mut arguments = vec!["run", COMMAND_TIMEOUT_SECONDS];
        arguments.extend_from_slice(command);
        let result = self.run_node_script(target, &arguments, &[]).await?;
        let status = match result.state {
            State::Exited(status) => status,
            _ => NO_EXIT_STATUS,
        };
        Ok(Output {
            status,
            stdout: String::from_utf8_lossy(&result.output).into_owned(),
            stderr: String::from_utf8_lossy(&result.stderr).into_owned(),
        })
    }

    async fn start(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState> {
        let arguments = job::start_arguments(target, job);
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
        let secrets = job::secrets(job);
        let result = self.run_node_script(target, &arguments, &secrets).await?;
        Ok(job::state(&result, job))
    }

    async fn poll(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState> {
        let folder = job.folder();
        let result = self
            .run_node_script(target, &["poll", &folder], &[])
            .await?;
        Ok(job::state(&result, job))
    }
}

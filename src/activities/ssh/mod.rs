//! Commands on a server, over OpenSSH. `node.sh` is the other end.

mod connection;
mod jump;
mod reply;
pub mod tools;

use std::{io, path::Path, sync::LazyLock, time::Duration};

use async_trait::async_trait;
use openssh::{Session, Stdio};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
};

use self::{connection::Connector, reply::State};
use super::{Hosts, Job, JobState, Outcome, Output, Program, Target, host_key, with_causes};
use crate::domain::{
    code::Code,
    fault::{Class, Fault},
    join_token::JoinCredentials,
    node,
    server::HostKey,
    text,
};

/// Each session is a process, and they share the pod's memory.
const MAX_SESSIONS: usize = 48;
const COMMAND_SECONDS: &str = "30";
const EXCHANGE_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_OUTPUT_BYTES: u64 = 16 << 20;

static SCRIPT: LazyLock<String> = LazyLock::new(|| shortened(include_str!("node.sh")));
static HOST_KEY_SCRIPT: LazyLock<String> = LazyLock::new(|| shortened(include_str!("host_key.sh")));

/// `sudo` logs each command line, so comments and indentation stay behind.
fn shortened(script: &str) -> String {
    let lines = script.lines().map(str::trim);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect::<Vec<_>>()
        .join("\n")
}

pub struct Settings {
    pub private_key: String,
    pub user: String,
    pub port: u16,
    pub jump: Option<Jump>,
}

pub struct Jump {
    pub user: String,
    pub host: String,
    pub port: u16,
    pub known_hosts: String,
}

pub struct Ssh {
    connector: Connector,
    sessions: Semaphore,
}

struct Answer {
    state: State,
    output: Vec<u8>,
    stderr: Vec<u8>,
}

impl Ssh {
    pub fn new(settings: &Settings, scratch: &Path) -> io::Result<Self> {
        let connector = Connector::new(settings, scratch)?;
        Ok(Self {
            connector,
            sessions: Semaphore::new(MAX_SESSIONS),
        })
    }

    /// Runs `host_key.sh`, and gives what it printed.
    async fn on_host_key(&self, target: Target<'_>, verb: &str) -> Outcome<String> {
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
                text::last_lines(&output.stderr, 400)
            );
            return Err(Fault::transient(Code::NodeCommandFailed, cause));
        }
        Ok(output.stdout)
    }

    /// Runs `node.sh` with these arguments. Each reaches it as text, whatever it holds.
    async fn ask(&self, target: Target<'_>, arguments: &[&str], secret: &[u8]) -> Outcome<Answer> {
        let words = ["sudo", "sh", "-c", &SCRIPT, "bigfleet"]
            .into_iter()
            .chain(arguments.iter().copied());
        let command = shlex::try_join(words).map_err(|_| {
            Fault::rejected(
                Code::HookFailed,
                "the cluster id has a NUL byte, which no program can be given",
            )
        })?;

        let _turn = self.sessions.acquire().await;
        let session = self.connector.connect(target).await?;
        let exchanged =
            tokio::time::timeout(EXCHANGE_TIMEOUT, exchange(&session, &command, secret)).await;
        let _ = session.close().await;

        let lost = |why: &str| {
            Fault::new(
                Class::OutcomeUnknown,
                Code::SshUnreachable,
                format!("the SSH session {why}"),
            )
        };
        let exchanged = exchanged.map_err(|_| lost("hung"))?;
        let (stdout, stderr) =
            exchanged.map_err(|error| lost(&format!("broke: {}", with_causes(&*error))))?;
        match reply::parse(&stdout) {
            Some(reply) => Ok(Answer {
                state: reply.state,
                output: reply.output.to_vec(),
                stderr,
            }),
            // What came before the cut may be a job's output, which is not safe to quote.
            None if stderr.is_empty() && (stdout.is_empty() || reply::has_begun(&stdout)) => {
                Err(lost("ended with no answer"))
            }
            None => {
                let said =
                    text::without_secret(if stderr.is_empty() { &stdout } else { &stderr }, secret);
                let cause = format!(
                    "a command on the server failed: {}",
                    text::last_lines(&said, 400)
                );
                Err(Fault::transient(Code::NodeCommandFailed, cause))
            }
        }
    }
}

fn folder(job: Job<'_>) -> String {
    format!("{}.jobs/{}", job.hook, job.name())
}

async fn exchange(
    session: &Session,
    command: &str,
    input: &[u8],
) -> Result<(Vec<u8>, Vec<u8>), Box<dyn std::error::Error + Send + Sync>> {
    async fn drain(stream: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        stream
            .ok_or(io::ErrorKind::BrokenPipe)?
            .take(MAX_OUTPUT_BYTES)
            .read_to_end(&mut bytes)
            .await?;
        Ok(bytes)
    }
    let mut command = session.raw_command(command);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .await?;
    let stdin = child.stdin().take();
    let feed = async move {
        // A job that has started already reads nothing, and the script checks what it does read.
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(input).await;
        }
    };
    let stdout = drain(child.stdout().take());
    let stderr = drain(child.stderr().take());
    let ((), stdout, stderr) = tokio::join!(feed, stdout, stderr);
    Ok((stdout?, stderr?))
}

fn job_state(answer: &Answer, job: Job<'_>) -> JobState {
    let output = text::tail(&text::without_secret(&answer.output, &secrets_of(job)), 40);
    match answer.state {
        State::Absent => JobState::Absent,
        State::Queued => JobState::Queued,
        State::Running => JobState::Running(output),
        State::Exited(status) => JobState::Exited(status, output),
        State::Interrupted => JobState::Interrupted(output),
    }
}

/// As `node.sh` reads them.
fn secrets_of(job: Job<'_>) -> Vec<u8> {
    match job.program {
        Program::Hook {
            blob,
            join_credentials: Some(join_credentials),
            ..
        } => [&join_credentials.token.to_blob().0, &b"\n"[..], &blob.0].concat(),
        Program::Hook {
            blob,
            join_credentials: None,
            ..
        } => blob.0.clone(),
        Program::Reset { .. } | Program::Drain { .. } => Vec::new(),
    }
}

/// The blob is the same for every machine, so this is how a hook learns which one it is on.
fn with_environment(
    target: Target<'_>,
    join_credentials: Option<&JoinCredentials>,
    program: &str,
    cluster: &str,
) -> Vec<String> {
    let mut labels = node::labels(
        target.spec,
        &node::hostname(target.machine, Some(target.host)),
    );
    // The kubelet sets that one from the name that it registers under.
    labels.retain(|key, _| node::kubelet_may_set(key) && key != node::HOSTNAME_LABEL);
    let labels: Vec<_> = labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let mut words = vec![
        "env".into(),
        format!("BIGFLEET_MACHINE_ID={}", target.machine),
        format!("BIGFLEET_SERVER_ID={}", target.host.server),
        format!("BIGFLEET_FLAVOR={}", target.spec.flavor),
        format!("BIGFLEET_ZONE={}", target.spec.region),
        format!("BIGFLEET_LABELS={}", labels.join(",")),
    ];
    if let Some(JoinCredentials { discovery, .. }) = join_credentials {
        words.push(format!("BIGFLEET_API_SERVER={}", discovery.api_server));
        words.push(format!(
            "BIGFLEET_CA_CERT_HASHES={}",
            discovery.ca_cert_hashes.join(",")
        ));
    }
    words.extend([program.into(), cluster.into()]);
    words
}

#[async_trait]
impl Hosts for Ssh {
    async fn check_ssh(&self, target: Target<'_>) -> Outcome {
        let _turn = self.sessions.acquire().await;
        let _ = self.connector.connect(target).await?.close().await;
        Ok(())
    }

    async fn make_host_key(&self, target: Target<'_>) -> Outcome<HostKey> {
        let unreadable = || {
            Fault::transient(
                Code::NodeCommandFailed,
                "the server did not print its new host key",
            )
        };
        host_key::pin_of_public_text(&self.on_host_key(target, "make").await?)
            .ok_or_else(unreadable)
    }

    async fn use_host_key(&self, target: Target<'_>) -> Outcome {
        self.on_host_key(target, "use").await.map(drop)
    }

    async fn run(&self, target: Target<'_>, command: &[&str]) -> Outcome<Output> {
        let answer = self
            .ask(target, &[&["run", COMMAND_SECONDS], command].concat(), &[])
            .await?;
        let [stdout, stderr] = [&answer.output, &answer.stderr]
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Ok(Output {
            status: if let State::Exited(status) = answer.state {
                status
            } else {
                -1
            },
            stdout,
            stderr,
        })
    }

    async fn start(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState> {
        let [mut needs, mut blob_path, mut token_path] = [const { String::new() }; 3];
        let mut blob_size = 0;
        let command = match job.program {
            Program::Hook {
                cluster,
                blob,
                join_credentials,
            } => {
                blob_path = format!("{}.blob", job.hook);
                blob_size = blob.0.len();
                if join_credentials.is_some() {
                    token_path = format!("{}.token", job.hook);
                }
                with_environment(target, join_credentials, job.hook, cluster.as_str())
            }
            Program::Reset { cluster } => {
                needs = format!("{}.reset", job.hook);
                with_environment(target, None, &needs, cluster.as_str())
            }
            Program::Drain {
                node,
                grace_seconds,
                ..
            } => {
                // For kubectl, -1 gives each pod its own.
                let grace = format!("--grace-period={}", grace_seconds.unwrap_or(-1));
                [
                    "kubectl",
                    "drain",
                    node,
                    "--ignore-daemonsets",
                    "--delete-emptydir-data",
                    &grace,
                ]
                .map(Into::into)
                .into()
            }
        };
        // Just past the deadline, so that the failure is told as a deadline and not as a kill.
        let limit = (job.limit.as_secs() + 2).to_string();
        let size = blob_size.to_string();
        let folder = folder(job);
        let mut arguments = vec![
            "start",
            &folder,
            &limit,
            &needs,
            &blob_path,
            &size,
            &token_path,
        ];
        arguments.extend(command.iter().map(String::as_str));
        Ok(job_state(
            &self.ask(target, &arguments, &secrets_of(job)).await?,
            job,
        ))
    }

    async fn poll(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState> {
        Ok(job_state(
            &self.ask(target, &["poll", &folder(job)], &[]).await?,
            job,
        ))
    }
}

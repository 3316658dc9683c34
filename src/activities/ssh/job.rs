//! What `node.sh` needs to start a job, and the job's state from the script's reply.

use super::{reply::State, session::ScriptOutput};
use crate::{
    activities::{Job, JobState, Program, Target},
    domain::{join_token::JoinCredentials, node, text},
};

const MAX_OUTPUT_LINES: usize = 40;
/// The server kills a job just after our deadline, so that we report the deadline and not the kill.
const KILL_MARGIN_SECONDS: u64 = 2;
/// With this grace period, kubectl gives each pod its own.
const PODS_OWN_GRACE: i64 = -1;

/// The arguments of `node.sh` that start the job. A path is empty if the job has no use for it.
pub fn start_arguments(target: Target<'_>, job: Job<'_>) -> Vec<String> {
    let mut required_program = String::new();
    let mut blob_path = String::new();
    let mut blob_size = 0;
    let mut token_path = String::new();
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
            hook_command(target, join_credentials, job.hook, cluster.as_str())
        }
        Program::Reset { cluster } => {
            required_program = format!("{}.reset", job.hook);
            hook_command(target, None, &required_program, cluster.as_str())
        }
        Program::Drain {
            node,
            grace_seconds,
            ..
        } => drain_command(node, grace_seconds),
    };
    let timeout_seconds = job.limit.as_secs() + KILL_MARGIN_SECONDS;
    let mut arguments = vec![
        "start".to_owned(),
        job.folder(),
        timeout_seconds.to_string(),
        required_program,
        blob_path,
        blob_size.to_string(),
        token_path,
    ];
    arguments.extend(command);
    arguments
}

/// The standard input of `node.sh`: a line with the token if there is a token, and then the blob.
pub fn secrets(job: Job<'_>) -> Vec<u8> {
    let Program::Hook {
        blob,
        join_credentials,
        ..
    } = job.program
    else {
        return Vec::new();
    };
    let mut input = Vec::new();
    if let Some(credentials) = join_credentials {
        input.extend_from_slice(&credentials.token.to_blob().0);
        input.push(b'\n');
    }
    input.extend_from_slice(&blob.0);
    input
}

pub fn state(result: &ScriptOutput, job: Job<'_>) -> JobState {
    let scrubbed = text::without_secret(&result.output, &secrets(job));
    let output = text::tail(&scrubbed, MAX_OUTPUT_LINES);
    match result.state {
        State::Absent => JobState::Absent,
        State::Queued => JobState::Queued,
        State::Running => JobState::Running(output),
        State::Exited(status) => JobState::Exited(status, output),
        State::Interrupted => JobState::Interrupted(output),
    }
}

fn drain_command(node: &str, grace_seconds: Option<i64>) -> Vec<String> {
    vec![
        "kubectl".into(),
        "drain".into(),
        node.into(),
        "--ignore-daemonsets".into(),
        "--delete-emptydir-data".into(),
        format!("--grace-period={}", grace_seconds.unwrap_or(PODS_OWN_GRACE)),
    ]
}

/// The blob is the same for every machine, so the environment tells a hook which machine it is on.
fn hook_command(
    target: Target<'_>,
    join_credentials: Option<&JoinCredentials>,
    program: &str,
    cluster: &str,
) -> Vec<String> {
    let hostname = node::hostname(target.machine, Some(target.host));
    let mut labels = node::labels(target.spec, &hostname);
    // The kubelet sets the hostname label from the name that it registers under.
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

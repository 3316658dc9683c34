//! Runs `node.sh` in an open session, and collects what the script prints.

use std::{error::Error, io, time::Duration};

use openssh::{Session, Stdio};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{
    MAX_QUOTED_CHARS,
    reply::{self, State},
};
use crate::{
    activities::{Outcome, with_causes},
    domain::{
        code::Code,
        fault::{Class, Fault},
        text,
    },
};

const TIMEOUT: Duration = Duration::from_mins(1);
const MAX_OUTPUT_BYTES: u64 = 16 << 20;

pub struct ScriptOutput {
    pub state: State,
    /// What the command or the job printed.
    pub output: Vec<u8>,
    pub stderr: Vec<u8>,
}

struct RawOutput {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

/// The command gets `secret` on its standard input.
pub async fn run_and_close(
    session: Session,
    command: &str,
    secret: &[u8],
) -> Outcome<ScriptOutput> {
    let result = tokio::time::timeout(TIMEOUT, run(&session, command, secret)).await;
    let _ = session.close().await;

    let result = result.map_err(|_| session_lost("hung"))?;
    let raw = result.map_err(|error| session_lost(&format!("broke: {}", with_causes(&*error))))?;
    parse(raw, secret)
}

async fn run(
    session: &Session,
    command: &str,
    input: &[u8],
) -> Result<RawOutput, Box<dyn Error + Send + Sync>> {
    let mut command = session.raw_command(command);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .await?;
    let stdin = child.stdin().take();
    let write_input = async move {
        // A job that has started already reads nothing, and the script checks what it does read.
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(input).await;
        }
    };
    let stdout = read_all(child.stdout().take());
    let stderr = read_all(child.stderr().take());
    let ((), stdout, stderr) = tokio::join!(write_input, stdout, stderr);
    Ok(RawOutput {
        stdout: stdout?,
        stderr: stderr?,
    })
}

async fn read_all(stream: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream
        .ok_or(io::ErrorKind::BrokenPipe)?
        .take(MAX_OUTPUT_BYTES)
        .read_to_end(&mut bytes)
        .await?;
    Ok(bytes)
}

fn parse(raw: RawOutput, secret: &[u8]) -> Outcome<ScriptOutput> {
    let RawOutput { stdout, stderr } = raw;
    if let Some(reply) = reply::parse(&stdout) {
        return Ok(ScriptOutput {
            state: reply.state,
            output: reply.output.to_vec(),
            stderr,
        });
    }
    // A reply that was cut short may hold a job's output, which is not safe to quote.
    if stderr.is_empty() && (stdout.is_empty() || reply::has_begun(&stdout)) {
        return Err(session_lost("ended with no answer"));
    }
    let printed = if stderr.is_empty() { &stdout } else { &stderr };
    let message = text::without_secret(printed, secret);
    let cause = format!(
        "a command on the server failed: {}",
        text::last_lines(&message, MAX_QUOTED_CHARS)
    );
    Err(Fault::transient(Code::NodeCommandFailed, cause))
}

fn session_lost(how: &str) -> Fault {
    Fault::new(
        Class::OutcomeUnknown,
        Code::SshUnreachable,
        format!("the SSH session {how}"),
    )
}

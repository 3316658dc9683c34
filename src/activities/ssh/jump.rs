//! One connection to the jump host, which carries every session of this worker.
//!
//! sshd drops connections once ten are signing in at a time, and bans a source that is refused
//! again and again.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use openssh::{Session, SessionBuilder};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    activities::{Outcome, with_causes},
    domain::{code::Code, fault::Fault},
};

pub const ALIAS: &str = "bigfleet-jump";
/// sshd charges 5 s for a refused sign-in and 1 s for one that is abandoned, and bans a source that
/// owes 15 s.
const RETRY_AFTER_DENIAL: Duration = Duration::from_secs(10);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct JumpHost {
    builder: SessionBuilder,
    state: Mutex<State>,
}

enum State {
    Closed,
    Open(Session),
    Failed { until: Instant, fault: Fault },
}

impl JumpHost {
    pub fn new(builder: SessionBuilder) -> Self {
        Self {
            builder,
            state: Mutex::new(State::Closed),
        }
    }

    /// The socket through which `ssh` shares the connection.
    pub async fn socket(&self) -> Outcome<PathBuf> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Open(session) if session.check().await.is_ok() => return Ok(socket_of(session)),
            State::Failed { until, fault } if Instant::now() < *until => return Err(fault.clone()),
            _ => {}
        }
        match self.builder.connect_mux(ALIAS).await {
            Ok(session) => {
                let socket = socket_of(&session);
                *state = State::Open(session);
                Ok(socket)
            }
            Err(error) => {
                let (fault, retry_after) = classify(&with_causes(&error));
                *state = State::Failed {
                    until: Instant::now() + retry_after,
                    fault: fault.clone(),
                };
                Err(fault)
            }
        }
    }
}

fn socket_of(session: &Session) -> PathBuf {
    Path::to_owned(session.control_socket())
}

/// Returns the fault, and how long to wait before the next attempt to connect.
fn classify(message: &str) -> (Fault, Duration) {
    if message.contains("Permission denied (") {
        return (
            Fault::transient(
                Code::SshDenied,
                "the jump host did not accept our key and login",
            ),
            RETRY_AFTER_DENIAL,
        );
    }
    let cause = if message.contains("Host key verification failed") {
        "the jump host's key is not the one in --ssh-jump-known-hosts".into()
    } else {
        format!(
            "SSH to the jump host failed: {}",
            message.trim_start_matches("failed to connect to the remote host: ")
        )
    };
    (
        Fault::transient(Code::SshUnreachable, cause),
        RETRY_AFTER_FAILURE,
    )
}

//! One connection to the jump host, which carries every session of this worker.
//!
//! sshd drops connections once ten are signing in at a time, and shuts out a source that keeps being refused.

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
/// sshd charges 5 s for a refused sign-in and 1 s for one that is abandoned, and bans a source that owes 15 s.
const DENIAL_LASTS: Duration = Duration::from_secs(10);
const FAILURE_LASTS: Duration = Duration::from_secs(2);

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
                let (fault, lasts) = explain(&with_causes(&error));
                *state = State::Failed {
                    until: Instant::now() + lasts,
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

fn explain(said: &str) -> (Fault, Duration) {
    if said.contains("Permission denied (") {
        return (
            Fault::transient(
                Code::SshDenied,
                "the jump host did not accept our key and login",
            ),
            DENIAL_LASTS,
        );
    }
    let cause = if said.contains("Host key verification failed") {
        "the jump host's key is not the one in --ssh-jump-known-hosts".into()
    } else {
        format!(
            "SSH to the jump host failed: {}",
            said.trim_start_matches("failed to connect to the remote host: ")
        )
    };
    (Fault::transient(Code::SshUnreachable, cause), FAILURE_LASTS)
}

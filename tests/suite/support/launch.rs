//! A command line for the real binary, and running it to its end.

use std::{
    collections::BTreeMap,
    process::{Command, Stdio},
};

use super::PATIENCE;

pub const BINARY: &str = env!("CARGO_BIN_EXE_bigfleet-ovh");
const PORTS: &str = "--addr=127.0.0.1:0 --metrics-addr=127.0.0.1:0 --admin-addr=127.0.0.1:0";
const QUICK: &str = "--price-refresh=0 --time-scale=0.05 --retry-min=20ms --retry-max=200ms --lease=2s \
    --launch-settle=500ms --cloud-rate=0 --reconcile-interval=200ms --shard-notice=500ms --lost-after=2s";
/// A test of the real backend that is about something else has no certificates, no offerings file
/// and no home.
pub const UNGUARDED: &str = "--allow-unauthenticated --state-in-memory --seed-count=32";

/// A command line and its variables.
#[derive(Clone, Default)]
pub struct Launch {
    /// Another build than this one.
    pub binary: Option<String>,
    pub flags: Vec<String>,
    pub env: BTreeMap<String, String>,
}

pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Launch {
    /// On free ports, with the product's own timings.
    pub fn plain() -> Self {
        Self::default().with(PORTS)
    }

    /// With its waits shrunk.
    pub fn quick() -> Self {
        Self::plain().with(QUICK)
    }

    /// Flags as a shell would split them.
    pub fn with(mut self, flags: &str) -> Self {
        self.flags.extend(shlex::split(flags).unwrap());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Removes every flag that begins with one of `flags`.
    pub fn without(mut self, flags: &str) -> Self {
        self.flags
            .retain(|flag| !flags.split(' ').any(|unwanted| flag.starts_with(unwanted)));
        self
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(self.binary.as_deref().unwrap_or(BINARY));
        command
            .args(&self.flags)
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .envs(&self.env);
        command
    }

    /// To its end, which must come by itself.
    pub async fn run(&self) -> Ran {
        let mut command = tokio::process::Command::from(self.command());
        let ran = tokio::time::timeout(
            PATIENCE,
            command.stdin(Stdio::null()).kill_on_drop(true).output(),
        )
        .await;
        let output = ran
            .unwrap_or_else(|_| panic!("{:?} did not end", self.flags))
            .unwrap();
        let out = String::from_utf8(output.stdout).unwrap();
        let err = String::from_utf8(output.stderr).unwrap();
        Ran {
            status: output.status.code().unwrap(),
            out,
            err,
        }
    }

    /// What it says when it will not start.
    pub async fn refusal(&self) -> String {
        let ran = self.run().await;
        assert_ne!(ran.status, 0, "{}", ran.err);
        ran.err
    }
}

pub async fn cli(arguments: &str) -> Ran {
    Launch::default().with(arguments).run().await
}

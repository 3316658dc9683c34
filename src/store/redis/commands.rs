//! Finds the commands that we need and that a managed service may withhold.

use redis::{Cmd, cmd};

use super::{Redis, risks::unless_forbidden};
use crate::store::Result;

/// No script has this digest.
const NO_SCRIPT: &str = "0000000000000000000000000000000000000000";

impl Redis {
    /// Tries each command in a form that changes no key.
    pub async fn missing_commands(&self) -> Result<Vec<&'static str>> {
        let link = self.link().await?;
        let no_key = format!("{}nothing", self.prefix);
        let mut trials = vec![
            ("SCRIPT LOAD", trial("SCRIPT", &["LOAD", "return 1"])),
            ("EVALSHA", trial("EVALSHA", &[NO_SCRIPT, "0"])),
            ("INFO", trial("INFO", &["memory"])),
            ("TIME", trial("TIME", &[])),
            ("HRANDFIELD", trial("HRANDFIELD", &[&no_key])),
        ];
        let replication = link.info("replication").await;
        if replication.is_ok_and(|info| {
            info.get("connected_slaves")
                .is_some_and(|count: u32| count > 0)
        }) {
            trials.push(("WAIT", trial("WAIT", &["0", "1"])));
        }
        let mut missing = Vec::new();
        for (name, trial) in trials {
            let reply = trial.exec_async(&mut link.connection()).await;
            if matches!(unless_forbidden(&link, reply), Ok(None)) {
                missing.push(name);
            }
        }
        Ok(missing)
    }
}

fn trial(name: &str, arguments: &[&str]) -> Cmd {
    cmd(name).arg(arguments).take()
}

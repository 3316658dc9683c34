//! Reports what a shared Redis's settings put at risk, unless a wait can remove the risk.

use std::{collections::HashMap, sync::atomic::Ordering};

use redis::{InfoDict, RedisResult, cmd};

use super::{Link, Redis};
use crate::store::{Error, Result};

impl Redis {
    /// Returns one sentence for each setting that could lose an acknowledged call, with its fix.
    pub async fn risks(&self) -> Result<Vec<String>> {
        self.review_settings(&*self.link().await?).await
    }

    /// The risks that the latest review found, unless the operator has accepted them.
    pub fn unaccepted_risks(&self) -> Vec<String> {
        if self.settings.durability.refuses_loss {
            self.latest_risks.borrow().clone()
        } else {
            Vec::new()
        }
    }

    /// Finds the risks, and decides whether writes on this link must wait for their sync.
    pub(super) async fn review_settings(&self, link: &Link) -> Result<Vec<String>> {
        let info: InfoDict =
            link.check_reply(cmd("INFO").query_async(&mut link.connection()).await)?;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        let mut risks = Vec::new();
        let mut syncs_late = false;

        if field("aof_enabled") == "1" {
            // Managed services often forbid CONFIG.
            let reply = cmd("CONFIG")
                .arg(&["GET", "*appendfsync*"])
                .query_async(&mut link.connection())
                .await;
            let config: HashMap<String, String> =
                unless_forbidden(link, reply)?.unwrap_or_default();
            if let Some(risk) = late_sync_risk(&config) {
                syncs_late = self
                    .can_wait_for_sync(link, config.get("appendfsync"))
                    .await?;
                if !syncs_late {
                    risks.push(risk);
                }
            }
        } else {
            risks.push(
                "appendonly is off, so a restart of Redis loses acknowledged calls, bindings and \
                 fence marks; set appendonly yes and appendfsync always"
                    .into(),
            );
        }

        // The volatile policies are safe, because only the leader's lease has an expiry.
        let policy = field("maxmemory_policy");
        if policy.starts_with("allkeys") {
            risks.push(format!(
                "maxmemory-policy is {policy}, so a full Redis evicts machines' records and \
                 their servers are forgotten; set maxmemory-policy noeviction"
            ));
        }
        if let Some(disk) = &link.disk {
            disk.syncs_late.store(syncs_late, Ordering::Relaxed);
        }
        self.latest_risks.send_replace(risks.clone());
        Ok(risks)
    }

    async fn can_wait_for_sync(&self, link: &Link, policy: Option<&String>) -> Result<bool> {
        let Some(disk) = &link.disk else {
            return Ok(false);
        };
        if policy.is_some_and(|policy| policy == "no") || !has_waitaof(link).await? {
            return Ok(false);
        }
        if policy.is_some() || link.late_disk().is_some() {
            return Ok(true);
        }
        // Only a trial can show that a policy which we may not read ever syncs.
        match self.await_sync(link, disk).await {
            Err(Error::Unsafe(_)) => Ok(false),
            tried => tried.map(|()| true),
        }
    }
}

fn late_sync_risk(config: &HashMap<String, String>) -> Option<String> {
    let describe = |cause: &str, fix: &str| {
        format!("{cause}, so a power cut can lose the latest acknowledged calls; {fix}")
    };
    let syncs_during_rewrite = config
        .get("no-appendfsync-on-rewrite")
        .is_none_or(|value| value == "no");
    match config.get("appendfsync").map(String::as_str) {
        Some("always") if syncs_during_rewrite => None,
        Some("always") => Some(describe("no-appendfsync-on-rewrite is on", "turn it off")),
        Some(policy) => Some(describe(
            &format!("appendfsync is {policy}"),
            "set appendfsync always, or everysec on Redis 7.2 or newer",
        )),
        None => Some(describe(
            "this user may not read appendfsync, and WAITAOF shows no sync",
            "allow it config|get, or allow it WAITAOF on Redis 7.2 or newer with appendfsync \
             everysec",
        )),
    }
}

/// Tries a WAITAOF that waits for no disk, with a timeout of one millisecond.
async fn has_waitaof(link: &Link) -> Result<bool> {
    let reply = cmd("WAITAOF")
        .arg(&[0, 0, 1])
        .exec_async(&mut link.connection())
        .await;
    Ok(unless_forbidden(link, reply)?.is_some())
}

/// Returns `None` if Redis lacks the command, or denies it to us.
pub(super) fn unless_forbidden<T>(link: &Link, reply: RedisResult<T>) -> Result<Option<T>> {
    match reply {
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(None),
        other => link.check_reply(other).map(Some),
    }
}

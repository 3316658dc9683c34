//! Says what a shared Redis's settings put at risk, and what of that a wait can make good.

use std::{collections::HashMap, sync::atomic::Ordering};

use redis::{ConnectionAddr, InfoDict, ProtocolVersion, RedisConnectionInfo, RedisResult, cmd};

use super::{CONNECT_TIMEOUT, Link, Redis, address::is_local};
use crate::store::Result;

impl Redis {
    /// One sentence for each setting that could lose an acknowledged call, with its fix.
    pub async fn risks(&self) -> Result<Vec<String>> {
        self.review(&*self.link().await?).await
    }

    /// Those of the latest review, unless the operator has accepted them.
    pub fn unaccepted_risks(&self) -> Vec<String> {
        if self.settings.care.refuses_loss { self.latest_risks.borrow().clone() } else { Vec::new() }
    }

    /// It also decides whether writes on this link must wait for their sync.
    pub(super) async fn review(&self, link: &Link) -> Result<Vec<String>> {
        let info: InfoDict = link.checked(cmd("INFO").query_async(&mut link.connection()).await)?;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        let (mut risks, mut syncs_late) = (Vec::new(), false);

        if field("aof_enabled") == "1" {
            // Managed services often forbid CONFIG.
            let asked = cmd("CONFIG").arg(&["GET", "*appendfsync*"]).query_async(&mut link.connection()).await;
            let config: HashMap<String, String> = unless_forbidden(link, asked)?.unwrap_or_default();
            if let Some(risk) = late_sync(&config) {
                let never_syncs = config.get("appendfsync").is_some_and(|policy| policy == "no");
                syncs_late = self.settings.care.waits_for_sync && !never_syncs && has_waitaof(link).await?;
                risks.extend((!syncs_late).then_some(risk));
            }
        } else {
            risks.push(
                "appendonly is off, so a restart of Redis loses acknowledged calls, bindings and \
                 fence marks; set appendonly yes and appendfsync always"
                    .into(),
            );
        }

        // The volatile policies spare us: only the leader's lease has an expiry.
        let policy = field("maxmemory_policy");
        if policy.starts_with("allkeys") {
            risks.push(format!(
                "maxmemory-policy is {policy}, so a full Redis evicts machines' records and \
                 their servers are forgotten; set maxmemory-policy noeviction"
            ));
        }
        link.syncs_late.store(syncs_late, Ordering::Relaxed);
        self.latest_risks.send_replace(risks.clone());
        Ok(risks)
    }

    /// The primary, if it is beyond this machine and lets anyone at our keys. Having a password ourselves does not rule
    /// that out, since Redis's default user starts with none.
    pub async fn open_to_anyone(&self) -> Result<Option<ConnectionAddr>> {
        let server = self.link().await?.server.clone();
        if is_local(&server) {
            return Ok(None);
        }
        let nobody = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP2);
        let client = self.address().client(server.clone(), nobody)?;
        let look = async {
            let mut connection = client.get_multiplexed_async_connection().await?;
            cmd("EXISTS").arg(format!("{}meta", self.prefix)).exec_async(&mut connection).await
        };
        Ok(matches!(tokio::time::timeout(CONNECT_TIMEOUT, look).await, Ok(Ok(()))).then_some(server))
    }
}

fn late_sync(config: &HashMap<String, String>) -> Option<String> {
    let (cause, fix) = match config.get("appendfsync").map(String::as_str) {
        Some("always") if config.get("no-appendfsync-on-rewrite").is_none_or(|it| it == "no") => return None,
        Some("always") => ("no-appendfsync-on-rewrite is on".into(), "turn it off"),
        Some(policy) => {
            (format!("appendfsync is {policy}"), "set appendfsync always, or everysec on Redis 7.2 or newer")
        }
        None => ("this user may not read appendfsync".into(), "allow it config|get, or WAITAOF on Redis 7.2 or newer"),
    };
    Some(format!("{cause}, so a power cut can lose the latest acknowledged calls; {fix}"))
}

async fn has_waitaof(link: &Link) -> Result<bool> {
    let asked = cmd("WAITAOF").arg(&[0, 0, 1]).exec_async(&mut link.connection()).await;
    Ok(unless_forbidden(link, asked)?.is_some())
}

/// `None` if Redis lacks the command, or denies it to us.
fn unless_forbidden<T>(link: &Link, reply: RedisResult<T>) -> Result<Option<T>> {
    match reply {
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(None),
        other => link.checked(other).map(Some),
    }
}

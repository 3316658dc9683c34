//! Says what a shared Redis's settings put at risk, and what of that a wait can make good.

use std::{collections::HashMap, sync::atomic::Ordering};

use redis::{
    Cmd, ConnectionAddr, InfoDict, ProtocolVersion, RedisConnectionInfo, RedisResult, cmd,
};

use super::{CONNECT_TIMEOUT, Link, Redis, address::PrimaryLocation};
use crate::store::{Error, Result};

impl Redis {
    /// One sentence for each setting that could lose an acknowledged call, with its fix.
    pub async fn risks(&self) -> Result<Vec<String>> {
        self.review(&*self.link().await?).await
    }

    /// Those of the latest review, unless the operator has accepted them.
    pub fn unaccepted_risks(&self) -> Vec<String> {
        if self.settings.durability.refuses_loss {
            self.latest_risks.borrow().clone()
        } else {
            Vec::new()
        }
    }

    /// It also decides whether writes on this link must wait for their sync.
    pub(super) async fn review(&self, link: &Link) -> Result<Vec<String>> {
        let info: InfoDict = link.checked(cmd("INFO").query_async(&mut link.connection()).await)?;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        let mut risks = Vec::new();
        let mut syncs_late = false;

        if field("aof_enabled") == "1" {
            // Managed services often forbid CONFIG.
            let asked = cmd("CONFIG")
                .arg(&["GET", "*appendfsync*"])
                .query_async(&mut link.connection())
                .await;
            let config: HashMap<String, String> =
                unless_forbidden(link, asked)?.unwrap_or_default();
            if let Some(risk) = late_sync(&config) {
                syncs_late = self
                    .can_wait_for_sync(link, config.get("appendfsync"))
                    .await?;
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

    /// The primary, if it has a port that lets anyone at our keys. Having a password ourselves does not rule
    /// that out, since Redis's default user starts with none.
    pub async fn open_to_anyone(&self) -> Result<Option<ConnectionAddr>> {
        let server = self.link().await?.server.clone();
        let is_open = self
            .answers_a_stranger(&server, cmd("EXISTS").arg(format!("{}meta", self.prefix)))
            .await?;
        Ok(is_open.then_some(server))
    }

    /// One that would let anyone name another primary.
    pub async fn open_sentinel(&self) -> Result<Option<ConnectionAddr>> {
        let PrimaryLocation::Behind(sentinels) = &self.address().primary else {
            return Ok(None);
        };
        for server in &sentinels.servers {
            if self
                .answers_a_stranger(
                    server,
                    cmd("SENTINEL").arg("MASTER").arg(&sentinels.primary_name),
                )
                .await?
            {
                return Ok(Some(server.clone()));
            }
        }
        Ok(None)
    }

    async fn answers_a_stranger(&self, server: &ConnectionAddr, question: &Cmd) -> Result<bool> {
        if matches!(server, ConnectionAddr::Unix(_)) {
            return Ok(false);
        }
        let nobody = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP2);
        let client = self.address().client(server.clone(), nobody)?;
        let ask = async {
            question
                .exec_async(&mut client.get_multiplexed_async_connection().await?)
                .await
        };
        Ok(matches!(
            tokio::time::timeout(CONNECT_TIMEOUT, ask).await,
            Ok(Ok(()))
        ))
    }
}

fn late_sync(config: &HashMap<String, String>) -> Option<String> {
    let (cause, fix) = match config.get("appendfsync").map(String::as_str) {
        Some("always")
            if config
                .get("no-appendfsync-on-rewrite")
                .is_none_or(|it| it == "no") =>
        {
            return None;
        }
        Some("always") => ("no-appendfsync-on-rewrite is on".into(), "turn it off"),
        Some(policy) => (
            format!("appendfsync is {policy}"),
            "set appendfsync always, or everysec on Redis 7.2 or newer",
        ),
        None => (
            "this user may not read appendfsync, and WAITAOF shows no sync".into(),
            "allow it config|get, or allow it WAITAOF on Redis 7.2 or newer with appendfsync everysec",
        ),
    };
    Some(format!(
        "{cause}, so a power cut can lose the latest acknowledged calls; {fix}"
    ))
}

async fn has_waitaof(link: &Link) -> Result<bool> {
    let asked = cmd("WAITAOF")
        .arg(&[0, 0, 1])
        .exec_async(&mut link.connection())
        .await;
    Ok(unless_forbidden(link, asked)?.is_some())
}

/// `None` if Redis lacks the command, or denies it to us.
fn unless_forbidden<T>(link: &Link, reply: RedisResult<T>) -> Result<Option<T>> {
    match reply {
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(None),
        other => link.checked(other).map(Some),
    }
}

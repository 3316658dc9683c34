//! Asks the Sentinels which server is the primary.
//!
//! The `redis` crate trusts the first Sentinel that answers. During a failover, that Sentinel can
//! name the old primary, whose writes are about to be thrown away. So we query every Sentinel, and
//! accept the answer only if no failover is under way or near.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, RedisError, RedisResult,
    aio::MultiplexedConnection,
};
use tokio::time::{Instant, timeout_at};

use super::address::{Address, SentinelAddresses};
use crate::store::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(1);
/// Once most Sentinels see no risk, the rest get this long to answer. A Sentinel often shares a
/// host with a replica, and dies with that replica.
const GRACE: Duration = Duration::from_millis(50);

/// Keeps its connections open, because every write needs a query while a replica is away.
pub struct Sentinels {
    members: Vec<Member>,
    primary_name: String,
    tls: bool,
}

struct Member {
    client: Client,
    connection: Option<MultiplexedConnection>,
}

pub struct Primary {
    pub address: ConnectionAddr,
    /// The number of replicas that a Sentinel knows of, up or down.
    pub replicas: usize,
}

/// What one Sentinel reports.
struct View {
    host: String,
    port: u16,
    epoch: u64,
    failover: FailoverState,
    replicas: usize,
    /// The number of replicas that answer this Sentinel.
    up: usize,
    /// The number of replicas that answer and are also replicating.
    linked: usize,
}

struct Replies {
    views: Vec<View>,
    errors: Vec<RedisError>,
}

/// The fields that a Sentinel reports for one server.
type Details = HashMap<String, String>;

#[derive(PartialEq)]
enum FailoverState {
    None,
    /// This Sentinel alone cannot reach the primary.
    Own,
    /// A failover may begin at any moment.
    Shared,
    /// This Sentinel is promoting a replica.
    Promoting,
}

impl Sentinels {
    pub fn new(address: &Address, sentinels: &SentinelAddresses) -> Result<Self> {
        let member = |server: &ConnectionAddr| {
            Ok(Member {
                client: address.client(server.clone(), sentinels.login.clone())?,
                connection: None,
            })
        };
        let members = sentinels
            .servers
            .iter()
            .map(member)
            .collect::<Result<_>>()?;
        Ok(Self {
            members,
            primary_name: sentinels.primary_name.clone(),
            tls: sentinels.tls,
        })
    }

    /// `copies` is how many replicas have the write in question, if there is one.
    pub async fn find_primary(&mut self, copies: Option<usize>) -> Result<Primary> {
        let Replies { views, mut errors } = self.fetch_views(copies).await;
        if views.len() < self.majority() {
            return Err(errors.swap_remove(0).into());
        }
        // An operator can order one Sentinel to fail over, and at first only that Sentinel knows.
        let may_be_lost =
            copies.is_some_and(|copies| views.iter().any(|view| copies < view.linked));
        if may_be_lost && !errors.iter().all(RedisError::is_connection_refusal) {
            return Err(Error::Unsafe(
                "a replica lacks the write, and a Sentinel that could promote it cannot be asked"
                    .into(),
            ));
        }
        let view = agreed_view(views)?;
        let address = if self.tls {
            ConnectionAddr::TcpTls {
                host: view.host,
                port: view.port,
                insecure: false,
                tls_params: None,
            }
        } else {
            ConnectionAddr::Tcp(view.host, view.port)
        };
        Ok(Primary {
            address,
            replicas: view.replicas,
        })
    }

    fn majority(&self) -> usize {
        self.members.len() / 2 + 1
    }

    /// Queries every Sentinel. If a majority sees no risk, the rest get only `GRACE` to answer.
    async fn fetch_views(&mut self, copies: Option<usize>) -> Replies {
        let majority = self.majority();
        let name = self.primary_name.as_str();
        let mut pending: FuturesUnordered<_> = self
            .members
            .iter_mut()
            .map(|member| member.fetch_view(name))
            .collect();
        let mut views = Vec::new();
        let mut errors = Vec::new();
        let mut deadline = None;
        loop {
            let reply = match deadline {
                Some(deadline) => timeout_at(deadline, pending.next()).await.unwrap_or(None),
                None => pending.next().await,
            };
            match reply {
                Some(Ok(view)) => views.push(view),
                Some(Err(error)) => errors.push(error),
                None => return Replies { views, errors },
            }
            let is_safe = views.len() >= majority && see_no_risk(&views, copies);
            deadline = is_safe.then(|| Instant::now() + GRACE);
        }
    }
}

/// Whether the Sentinels agree that there is no failover, and each live replica has the write.
fn see_no_risk(views: &[View], copies: Option<usize>) -> bool {
    views.iter().all(|view| {
        view.failover == FailoverState::None
            && view.epoch == views[0].epoch
            && copies.is_some_and(|copies| copies >= view.up)
    })
}

/// Returns the newest view, unless a failover is under way or near.
fn agreed_view(mut views: Vec<View>) -> Result<View> {
    let answered = views.len();
    let is_promoting = views
        .iter()
        .any(|view| view.failover == FailoverState::Promoting);
    let newest_epoch = views.iter().map(|view| view.epoch).max();
    views.retain(|view| Some(view.epoch) == newest_epoch);
    let count = |failover| {
        views
            .iter()
            .filter(|view| view.failover == failover)
            .count()
    };
    let is_stable = !is_promoting
        && count(FailoverState::Shared) == 0
        && count(FailoverState::Own) * 2 <= answered;
    let fullest = views.into_iter().max_by_key(|view| view.replicas);
    fullest
        .filter(|_| is_stable)
        .ok_or_else(|| Error::Unsafe("Sentinel is failing the primary over".into()))
}

impl Member {
    async fn fetch_view(&mut self, name: &str) -> RedisResult<View> {
        if let Some(connection) = &mut self.connection {
            match query_view(connection, name).await {
                Ok(view) => return Ok(view),
                Err(error) => {
                    self.connection = None;
                    if error.is_timeout() {
                        return Err(error);
                    }
                }
            }
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let connection = self
            .client
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        query_view(self.connection.insert(connection), name).await
    }
}

async fn query_view(connection: &mut MultiplexedConnection, name: &str) -> RedisResult<View> {
    let mut pipeline = redis::pipe();
    for subcommand in ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS"] {
        pipeline.cmd("SENTINEL").arg(subcommand).arg(name);
    }
    let (primary, (host, port), replicas): (Details, (String, u16), Vec<Details>) =
        pipeline.query_async(connection).await?;

    let epoch = primary
        .get("config-epoch")
        .and_then(|epoch| epoch.parse().ok())
        .unwrap_or(0);
    let up: Vec<_> = replicas
        .iter()
        .filter(|replica| !has_flag(replica, "s_down"))
        .collect();
    Ok(View {
        host,
        port,
        epoch,
        failover: failover_state(&primary),
        replicas: replicas.len(),
        up: up.len(),
        linked: up.iter().filter(|replica| is_linked(replica)).count(),
    })
}

fn failover_state(primary: &Details) -> FailoverState {
    match primary.get("failover-state").map(String::as_str) {
        None if has_flag(primary, "o_down") => FailoverState::Shared,
        None if has_flag(primary, "s_down") => FailoverState::Own,
        // In these two states the promotion is done, and the flags still describe the old primary.
        None | Some("reconf_slaves" | "update_config") => FailoverState::None,
        Some("wait_start") => FailoverState::Shared,
        Some(_) => FailoverState::Promoting,
    }
}

fn has_flag(server: &Details, flag: &str) -> bool {
    server
        .get("flags")
        .is_some_and(|flags| flags.contains(flag))
}

fn is_linked(replica: &Details) -> bool {
    replica
        .get("master-link-status")
        .is_some_and(|status| status == "ok")
}

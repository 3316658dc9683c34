//! Asks the Sentinels which server is the primary.
//!
//! The `redis` crate takes the first Sentinel's word. During a failover that
//! can be the old primary, whose writes are about to be thrown away, so we ask
//! all of them and want a settled answer.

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
/// Once most Sentinels see no risk, the rest get this long. One often dies with a replica, on one host.
const GRACE: Duration = Duration::from_millis(50);

/// It keeps its connections, since it is asked after every write while a replica is away.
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
    pub primary: ConnectionAddr,
    /// Every replica that a Sentinel knows of, up or down.
    pub replicas: usize,
}

struct View {
    primary: (String, u16),
    epoch: u64,
    failover: FailoverState,
    replicas: usize,
    /// Those of them that answer it, and those of these that are replicating too.
    up: usize,
    linked: usize,
}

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
        let majority = self.members.len() / 2 + 1;
        let name = self.primary_name.as_str();
        let all_have_it = |replicas: usize| copies.is_some_and(|copies| copies >= replicas);
        let mut asked: FuturesUnordered<_> = self
            .members
            .iter_mut()
            .map(|member| member.view(name))
            .collect();
        let mut views = Vec::new();
        let mut errors = Vec::new();
        let mut deadline = None;
        while let Some(reply) = match deadline {
            Some(deadline) => timeout_at(deadline, asked.next()).await.unwrap_or(None),
            None => asked.next().await,
        } {
            match reply {
                Ok(view) => views.push(view),
                Err(error) => errors.push(error),
            }
            let is_calm = |view: &View| {
                view.failover == FailoverState::None
                    && view.epoch == views[0].epoch
                    && all_have_it(view.up)
            };
            deadline = (views.len() >= majority && views.iter().all(is_calm))
                .then(|| Instant::now() + GRACE);
        }
        if views.len() < majority {
            return Err(errors.swap_remove(0).into());
        }
        // One Sentinel alone can be ordered to fail over, and only it knows at first.
        let may_be_lost = copies.is_some() && !views.iter().all(|view| all_have_it(view.linked));
        if may_be_lost && !errors.iter().all(RedisError::is_connection_refusal) {
            return Err(Error::Unsafe(
                "a replica lacks the write, and a Sentinel that could promote it cannot be asked"
                    .into(),
            ));
        }
        let View {
            primary: (host, port),
            replicas,
            ..
        } = settled(views)?;
        let primary = if self.tls {
            ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            }
        } else {
            ConnectionAddr::Tcp(host, port)
        };
        Ok(Primary { primary, replicas })
    }
}

/// The newest view, unless a failover is under way or near.
fn settled(mut views: Vec<View>) -> Result<View> {
    let (answered, is_promoting) = (
        views.len(),
        views
            .iter()
            .any(|view| view.failover == FailoverState::Promoting),
    );
    let epoch = views.iter().map(|view| view.epoch).max();
    views.retain(|view| Some(view.epoch) == epoch);
    let doubters = |failover| {
        views
            .iter()
            .filter(|view| view.failover == failover)
            .count()
    };
    let is_settled = !is_promoting
        && doubters(FailoverState::Shared) == 0
        && doubters(FailoverState::Own) * 2 <= answered;
    let fullest = views.into_iter().max_by_key(|view| view.replicas);
    fullest
        .filter(|_| is_settled)
        .ok_or_else(|| Error::Unsafe("Sentinel is failing the primary over".into()))
}

impl Member {
    async fn view(&mut self, name: &str) -> RedisResult<View> {
        if let Some(kept) = &mut self.connection {
            match ask(kept, name).await {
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
        ask(
            self.connection.insert(
                self.client
                    .get_multiplexed_async_connection_with_config(&config)
                    .await?,
            ),
            name,
        )
        .await
    }
}

async fn ask(connection: &mut MultiplexedConnection, name: &str) -> RedisResult<View> {
    type Details = HashMap<String, String>;
    let mut questions = redis::pipe();
    for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS"] {
        questions.cmd("SENTINEL").arg(question).arg(name);
    }
    let (details, primary, replicas): (Details, _, Vec<Details>) =
        questions.query_async(connection).await?;

    let has_flag = |server: &Details, flag| {
        server
            .get("flags")
            .is_some_and(|flags| flags.contains(flag))
    };
    let up = || {
        replicas
            .iter()
            .filter(|replica| !has_flag(replica, "s_down"))
    };
    let failover = match details.get("failover-state").map(String::as_str) {
        None if has_flag(&details, "o_down") => FailoverState::Shared,
        None if has_flag(&details, "s_down") => FailoverState::Own,
        // In the last two the promotion is done, and the flags still describe the old primary.
        None | Some("reconf_slaves" | "update_config") => FailoverState::None,
        Some("wait_start") => FailoverState::Shared,
        Some(_) => FailoverState::Promoting,
    };
    Ok(View {
        primary,
        epoch: details
            .get("config-epoch")
            .and_then(|epoch| epoch.parse().ok())
            .unwrap_or(0),
        failover,
        replicas: replicas.len(),
        up: up().count(),
        linked: up()
            .filter(|replica| {
                replica
                    .get("master-link-status")
                    .is_some_and(|it| it == "ok")
            })
            .count(),
    })
}

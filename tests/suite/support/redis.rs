//! Real Redis servers, alone or behind Sentinel.

use std::{collections::HashMap, process::Command};

use ::redis::{FromRedisValue, RedisResult};

use super::{
    launch::Launch,
    process::{Process, Signal},
    *,
};

pub struct Redis {
    pub port: u16,
    pub process: Process,
    pub folder: Folder,
    is_sentinel: bool,
}

impl Redis {
    /// It syncs every write, unless `config` says otherwise.
    pub async fn start(config: &str) -> Self {
        Self::launch(
            &format!("appendonly yes\nappendfsync always\nsave \"\"\nrepl-diskless-sync-delay 0\n{config}"),
            false,
        )
        .await
    }

    pub async fn launch(config: &str, is_sentinel: bool) -> Self {
        let folder = Folder::new();
        let port = fixed_port();
        folder.write(
            "redis.conf",
            format!(
                "port {port}\nbind 127.0.0.1\ndir {}\n{config}\n",
                folder.path("")
            ),
        );
        let redis = Self {
            port,
            process: Self::spawn(&folder, is_sentinel),
            folder,
            is_sentinel,
        };
        redis.answers().await;
        redis
    }

    fn spawn(folder: &Folder, is_sentinel: bool) -> Process {
        let program = which::which("redis-server").unwrap_or_else(|_| "valkey-server".into());
        Process::spawn(
            Command::new(program)
                .arg(folder.path("redis.conf"))
                .args(is_sentinel.then_some("--sentinel")),
            &folder.path("log"),
        )
    }

    async fn answers(&self) {
        until("Redis to answer", async || {
            self.try_ask::<String>("PING")
                .await
                .err()
                .is_none_or(|error| error.code() == Some("NOAUTH"))
        })
        .await;
    }

    pub async fn kill(&mut self) {
        self.process.end(Signal::KILL).await;
    }

    pub async fn revive(&mut self) {
        self.process = Self::spawn(&self.folder, self.is_sentinel);
        self.answers().await;
    }

    pub async fn connection(&self) -> RedisResult<::redis::aio::MultiplexedConnection> {
        let config = ::redis::AsyncConnectionConfig::new()
            .set_response_timeout(Some(Duration::from_secs(5)));
        ::redis::Client::open(self.url())?
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    /// The words are split as a shell would.
    pub async fn try_ask<T: FromRedisValue>(&self, words: &str) -> RedisResult<T> {
        ::redis::Cmd::new()
            .arg(shlex::split(words).unwrap())
            .query_async(&mut self.connection().await?)
            .await
    }

    pub async fn ask<T: FromRedisValue>(&self, words: &str) -> T {
        self.try_ask(words).await.unwrap()
    }

    pub async fn run(&self, words: &str) {
        self.ask::<::redis::Value>(words).await;
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Makes a provider use it.
    pub fn shared_by(&self, launch: Launch) -> Launch {
        launch.with(&format!("--redis-url={} {}", self.url(), self.key_flag()))
    }

    pub fn key_flag(&self) -> String {
        format!(
            "--secret-key-file={}",
            self.folder.write("secret.key", "k".repeat(32))
        )
    }

    /// A figure from INFO.
    pub async fn info(&self, name: &str) -> Option<String> {
        let info: String = self.try_ask("INFO").await.ok()?;
        info.lines()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.to_owned()))
    }
}

/// A primary and two replicas, behind three Sentinels.
pub struct Cluster {
    pub nodes: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl Cluster {
    pub async fn start() -> Self {
        let mut cluster = Self {
            nodes: vec![Redis::start("").await],
            sentinels: Vec::new(),
        };
        let port = cluster.nodes[0].port;
        for _ in 0..2 {
            cluster
                .nodes
                .push(Redis::start(&format!("replicaof 127.0.0.1 {port}")).await);
        }
        until("the replicas", async || cluster.has_replicas(0).await).await;
        let config = format!(
            "sentinel monitor main 127.0.0.1 {port} 2\nsentinel down-after-milliseconds main 1000\nsentinel \
             failover-timeout main 3000"
        );
        for _ in 0..3 {
            let sentinel = Redis::launch(&config, true).await;
            // A Sentinel that gets no CPU for 2 s would otherwise fail nothing over for 30 s.
            sentinel.run("SENTINEL DEBUG tilt-trigger 600000").await;
            cluster.sentinels.push(sentinel);
        }
        cluster.whole().await;
        cluster
    }

    pub fn shared_by(&self, launch: Launch) -> Launch {
        let sentinels: Vec<_> = self
            .sentinels
            .iter()
            .map(|sentinel| format!("127.0.0.1:{}", sentinel.port))
            .collect();
        launch.with(&format!(
            "--redis-url=redis+sentinel://{}/main --redis-min-replicas=1 {}",
            sentinels.join(","),
            self.sentinels[0].key_flag()
        ))
    }

    async fn has_replicas(&self, node: usize) -> bool {
        let mut probe = ::redis::pipe();
        probe
            .publish("probe", "")
            .ignore()
            .cmd("WAIT")
            .arg(2)
            .arg(200);
        let Ok(mut connection) = self.nodes[node].connection().await else {
            return false;
        };
        probe
            .query_async(&mut connection)
            .await
            .is_ok_and(|(answered,): (usize,)| answered == 2)
    }

    /// `None` while the Sentinels disagree.
    pub async fn primary(&self) -> Option<usize> {
        let mut ports = Vec::new();
        for sentinel in &self.sentinels {
            ports.push(
                sentinel
                    .try_ask::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME main")
                    .await
                    .ok()?
                    .1,
            );
        }
        self.nodes
            .iter()
            .position(|node| ports.iter().all(|port| *port == node.port))
    }

    /// Waits until it could survive another fault, and gives the primary.
    pub async fn whole(&self) -> usize {
        until("Redis to be whole", async || {
            let primary = self.primary().await?;
            for sentinel in &self.sentinels {
                sentinel.info("master0").await.filter(|view| {
                    view.contains("status=ok") && view.ends_with("slaves=2,sentinels=3")
                })?;
                let details: HashMap<String, String> =
                    sentinel.try_ask("SENTINEL MASTER main").await.ok()?;
                (!details.contains_key("failover-state")).then_some(())?;
            }
            self.has_replicas(primary).await.then_some(primary)
        })
        .await
    }

    pub async fn moves_from(&self, old: usize) {
        until("a failover", async || {
            self.primary().await.is_some_and(|now| now != old)
        })
        .await;
    }
}

//! A Redis with the documented settings, a provider on it, and callers.

use std::time::Duration;

use futures::future::join_all;
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::{
    callers::{CALLERS, Callers},
    measure::*,
    support::{launch::Launch, *},
};

pub struct Rig {
    pub provider: Provider,
    pub redis: Redis,
    pub callers: Callers,
    /// Every slot, shuffled.
    pub ids: Vec<String>,
}

pub async fn free_slots(client: &Client) -> Vec<String> {
    let free = wire::ListFilter {
        states: vec![wire::MachineState::Speculative.into()],
        ..Default::default()
    };
    let mut ids: Vec<_> = client
        .list(free)
        .await
        .unwrap()
        .machines
        .into_iter()
        .map(|machine| machine.id)
        .collect();
    ids.shuffle(&mut StdRng::seed_from_u64(1));
    ids
}

impl Rig {
    /// On the fake, with no worker.
    pub async fn front_end(slots: usize) -> Self {
        Self::start(Launch::plain().with(&format!("--role=api --seed-count={slots}"))).await
    }

    pub async fn start(launch: Launch) -> Self {
        let redis = Redis::start(
            "hash-max-ziplist-value 1024\nslowlog-log-slower-than 2000\nslowlog-max-len 100000",
        )
        .await;
        let provider = redis
            .shared_by(launch)
            .with("--price-refresh=0")
            .start()
            .await;
        let callers = Callers::dial(&provider.addr).await;
        let ids = free_slots(&provider.client).await;
        let rig = Self {
            provider,
            redis,
            callers,
            ids,
        };
        rig.rests().await;
        rig
    }

    pub async fn worker(&self, flags: &str) -> Provider {
        self.redis
            .shared_by(Launch::plain())
            .with("--role=worker --price-refresh=0")
            .with(flags)
            .start()
            .await
    }

    /// Waits for the queue to empty.
    pub async fn works_it_off(&self) {
        let mut connection = self.redis.connection().await.unwrap();
        let depth = ::redis::Cmd::zcard("bigfleet:{ovh-public}:queue");
        while depth.query_async::<usize>(&mut connection).await.unwrap() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Waits until Redis is not rewriting its log either, which takes a core and the disk.
    pub async fn rests(&self) {
        self.works_it_off().await;
        until("Redis's rewrite", async || {
            self.redis.info("aof_rewrite_in_progress").await.unwrap() == "0"
        })
        .await;
    }

    /// Sends the call for each machine, and waits for the work to end.
    pub async fn carry_out(&self, ids: &[String], kind: CallKind) {
        self.callers.send_all(ids, kind).await;
        self.works_it_off().await;
    }

    /// How often a script of three writes can run in a second, each caller on a connection of its
    /// own.
    pub async fn bare_script_rate(&self) -> f64 {
        const EACH: usize = 200;
        let script = &::redis::Script::new(
            "redis.call('HSET','a',ARGV[1],1) redis.call('HSET','b',ARGV[1],1) redis.call('ZADD','c',1,ARGV[1])",
        );
        let connections =
            join_all((0..CALLERS).map(async |_| self.redis.connection().await.unwrap())).await;
        let callers = connections
            .into_iter()
            .enumerate()
            .map(async |(caller, mut connection)| {
                for run in 0..EACH {
                    script
                        .arg(caller * EACH + run)
                        .invoke_async::<()>(&mut connection)
                        .await
                        .unwrap();
                }
            });
        let took = timed(join_all(callers)).await;
        self.redis.run("UNLINK a b c").await;
        (CALLERS * EACH) as f64 / took.as_secs_f64()
    }

    pub async fn redis_bytes(&self) -> f64 {
        self.redis
            .info("used_memory")
            .await
            .unwrap()
            .parse()
            .unwrap()
    }
}

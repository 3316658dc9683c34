//! Stops operations at chosen steps, as if their worker had died there.
//!
//! It stands between the provider and Redis. A worker enters a step only once Redis has answered, so
//! a look before each answer misses no step.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

/// An operation that has been claimed and has saved nothing is at its first step.
const TAKE_LEASES: &str = "
    local wanted = redis.call('HGETALL', 'trap')
    for at = 1, #wanted, 2 do
        local machine, workflow, step, is_first = wanted[at], unpack(cjson.decode(wanted[at + 1]))
        local id = redis.call('HGET', ARGV[1] .. 'machine:' .. machine, 'operation') or ''
        local key = ARGV[1] .. 'operation:' .. id
        local kind, lease, position = unpack(redis.call('HMGET', key, 'kind', 'lease', 'position'))
        if kind == workflow and lease and (is_first or cjson.decode(position or '{}').step == step) then
            redis.call('HSET', key, 'lease', 'of a dead worker')
            redis.call('ZADD', ARGV[1] .. 'queue', '9999999999999', id)
            redis.call('HDEL', 'trap', machine)
        end
    end";

const END_LEASES: &str = "
    for _, id in ipairs(redis.call('ZRANGE', ARGV[1] .. 'queue', 0, -1)) do
        redis.call('ZADD', ARGV[1] .. 'queue', redis.call('TIME')[1] .. '000', id)
    end";

pub struct Trap<'a> {
    redis: &'a Redis,
    /// For the provider's `--redis-url`.
    pub url: String,
    _relaying: AbortOnDropHandle<()>,
}

impl<'a> Trap<'a> {
    pub async fn before(redis: &'a Redis) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (port, own_connection) = (redis.port, redis.connection().await.unwrap());
        let relaying = tokio::spawn(async move {
            while let Ok((provider, _)) = listener.accept().await {
                let redis = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                tokio::spawn(relay(provider, redis, own_connection.clone()));
            }
        });
        Self {
            redis,
            url,
            _relaying: AbortOnDropHandle::new(relaying),
        }
    }

    pub async fn set(&self, machine: &str, workflow: &str, step: &str, is_first_step: bool) {
        let wanted = serde_json::json!([workflow, step, is_first_step]);
        self.redis
            .run(&format!("HSET trap {machine} '{wanted}'"))
            .await;
    }

    pub async fn springs_on(&self, machine: &str) {
        until(&format!("{machine} to reach its step"), async || {
            !self
                .redis
                .ask::<bool>(&format!("HEXISTS trap {machine}"))
                .await
        })
        .await;
    }

    /// Lets the next worker take the operations over.
    pub async fn end_leases(self) {
        self.redis
            .run(&format!("EVAL \"{END_LEASES}\" 0 {PREFIX}"))
            .await;
    }
}

async fn relay(
    mut provider: TcpStream,
    mut redis: TcpStream,
    mut own_connection: ::redis::aio::MultiplexedConnection,
) {
    let (mut commands, mut to_provider) = provider.split();
    let (mut answers, mut to_redis) = redis.split();
    let pass_answers = async {
        let mut bytes = Vec::with_capacity(1 << 16);
        while answers.read_buf(&mut bytes).await.ok()? > 0 {
            let mut take_leases = ::redis::cmd("EVAL");
            take_leases.arg(TAKE_LEASES).arg(0).arg(PREFIX);
            take_leases.exec_async(&mut own_connection).await.ok()?;
            to_provider
                .write_all(&std::mem::take(&mut bytes))
                .await
                .ok()?;
        }
        Some(())
    };
    tokio::select! {
        _ = tokio::io::copy(&mut commands, &mut to_redis) => {}
        _ = pass_answers => {}
    }
}

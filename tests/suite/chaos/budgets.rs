//! How many of each cluster's machines are being replaced, read from Redis at one instant.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::history::now;
use crate::support::PREFIX;

const COUNT: &str = "
    local clusters = {}
    for _, id in ipairs(redis.call('SMEMBERS', ARGV[1] .. 'occupied')) do
        local state, host, binding = unpack(redis.call('HMGET', ARGV[1] .. 'machine:' .. id, 'state', 'host', 'binding'))
        if state == 'CONFIGURED' or state == 'DRAINING' then
            local name, removal = cjson.decode(binding).cluster, cjson.decode(host).removal
            local counts = clusters[name] or { configured = 0, roll = 0, repair = 0 }
            local kind = state == 'CONFIGURED' and 'configured' or removal and removal.reason
            if kind then counts[kind] = counts[kind] + 1 end
            clusters[name] = counts
        end
    end
    return cjson.encode(clusters)";

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Counts {
    pub configured: usize,
    pub roll: usize,
    pub repair: usize,
}

#[derive(Debug)]
pub struct Sample {
    pub at: i64,
    pub clusters: BTreeMap<String, Counts>,
}

/// `None` if that Redis does not answer soon.
pub async fn sample(url: &str) -> Option<Sample> {
    let mut connection = ::redis::Client::open(url)
        .ok()?
        .get_multiplexed_async_connection()
        .await
        .ok()?;
    let mut count = ::redis::cmd("EVAL");
    let json: String = count
        .arg(COUNT)
        .arg(0)
        .arg(PREFIX)
        .query_async(&mut connection)
        .await
        .ok()?;
    Some(Sample {
        at: now(),
        clusters: serde_json::from_str(&json).unwrap(),
    })
}

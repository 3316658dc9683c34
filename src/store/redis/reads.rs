//! Plain reads, each of which remembers its command so that a transaction can check it again.

use std::{collections::HashMap, str::FromStr};

use redis::{Cmd, FromRedisValue, InfoDict, Value, aio::ConnectionLike, cmd};
use serde::de::DeserializeOwned;

use super::Link;
use crate::{
    domain::Millis,
    store::{
        Result,
        fields::{as_text, parse, parse_json},
    },
};

const FIELDS_IN_A_SCAN: usize = 1000;

/// A command, and what Redis answered.
pub struct Read {
    pub command: Cmd,
    pub reply: Value,
}

/// Some fields of a hash. A field that is absent or cannot be read is `None`.
pub struct Fields {
    pub read: Read,
    names: &'static [&'static str],
}

impl Fields {
    /// Something else has put a key of another type in the hash's place.
    pub fn is_wrong_type(&self) -> bool {
        matches!(self.read.reply, Value::ServerError(_))
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        let position = self.names.iter().position(|read| *read == name);
        let position = position.expect("the field is among those that were read");
        match self.read.reply.as_sequence()?.get(position)? {
            Value::BulkString(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.bytes(name).is_some()
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.bytes(name) == Some(value.as_bytes())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        as_text(self.bytes(name))
    }

    pub fn parse<T: FromStr>(&self, name: &str) -> Option<T> {
        parse(self.bytes(name))
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        parse_json(self.bytes(name))
    }
}

impl Link {
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.check_reply(command.query_async(&mut self.connection()).await)
    }

    /// Redis's clock, which all processes share.
    pub async fn now(&self) -> Result<Millis> {
        let (seconds, microseconds): (u64, u64) = self.query(&cmd("TIME")).await?;
        Ok(seconds * 1000 + microseconds / 1000)
    }

    pub async fn info(&self, section: &str) -> Result<InfoDict> {
        self.query(cmd("INFO").arg(section)).await
    }

    pub async fn fields(&self, key: String, names: &'static [&'static str]) -> Result<Fields> {
        Ok(self.fields_of_each([key], names).await?.remove(0))
    }

    /// The same fields of many hashes, in one round trip.
    pub async fn fields_of_each(
        &self,
        keys: impl IntoIterator<Item = String>,
        names: &'static [&'static str],
    ) -> Result<Vec<Fields>> {
        let commands = keys.into_iter().map(|key| Cmd::hmget(key, names));
        let reads = self.read_all(commands.collect()).await?;
        Ok(reads
            .into_iter()
            .map(|read| Fields { read, names })
            .collect())
    }

    /// Sends all the commands in one round trip. A key of the wrong type fails only its own read.
    pub async fn read_all(&self, commands: Vec<Cmd>) -> Result<Vec<Read>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let mut pipeline = redis::pipe();
        for command in &commands {
            pipeline.add_command(command.clone());
        }
        let mut connection = self.connection();
        let replies = connection
            .req_packed_commands(&pipeline, 0, commands.len())
            .await;
        let mut reads = Vec::new();
        for (command, reply) in commands.into_iter().zip(self.check_reply(replies)?) {
            match reply {
                Value::ServerError(error) if error.code() != "WRONGTYPE" => {
                    return self.check_reply(Err(error.into()));
                }
                reply => reads.push(Read { command, reply }),
            }
        }
        Ok(reads)
    }

    /// Reads a hash of any size without holding Redis up.
    pub async fn scan_hash(&self, key: &str) -> Result<HashMap<String, String>> {
        let mut all = HashMap::new();
        let mut cursor = 0_u64;
        loop {
            let mut scan = cmd("HSCAN");
            scan.arg(key).arg(cursor).arg("COUNT").arg(FIELDS_IN_A_SCAN);
            let (next, page): (u64, HashMap<String, String>) = self.query(&scan).await?;
            all.extend(page);
            if next == 0 {
                return Ok(all);
            }
            cursor = next;
        }
    }
}

impl Read {
    pub fn parse<T: FromRedisValue>(&self) -> Result<T> {
        let reply = self.reply.clone().extract_error()?;
        Ok(T::from_redis_value(reply).map_err(redis::RedisError::from)?)
    }
}

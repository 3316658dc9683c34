//! A store as a file. Each line is a command that makes one key, with a character for each byte.

use super::Redis;

impl Redis {
    pub async fn load(&self, file: &str) {
        let mut connection = self.connection().await.unwrap();
        for line in file.lines() {
            let mut command = redis::Cmd::new();
            for word in serde_json::from_str::<Vec<String>>(line).unwrap() {
                let bytes = word
                    .chars()
                    .map(|character| u8::try_from(character).unwrap());
                command.arg(bytes.collect::<Vec<_>>());
            }
            command.exec_async(&mut connection).await.unwrap();
        }
    }

    /// Leaves out the keys that would expire.
    pub async fn dump(&self) -> String {
        let mut keys: Vec<String> = self.ask("KEYS *").await;
        keys.sort();
        let mut lines = Vec::new();
        for key in keys {
            if self.ask::<i64>(&format!("PTTL {key}")).await != -1 {
                continue;
            }
            let (write, read) = match &*self.ask::<String>(&format!("TYPE {key}")).await {
                "hash" => ("HSET", format!("HGETALL {key}")),
                "list" => ("RPUSH", format!("LRANGE {key} 0 -1")),
                "set" => ("SADD", format!("SMEMBERS {key}")),
                "zset" => ("ZADD", format!("ZRANGE {key} 0 -1 WITHSCORES")),
                _ => ("SET", format!("MGET {key}")),
            };
            let mut values: Vec<Vec<u8>> = self.ask(&read).await;
            if write == "ZADD" {
                // It takes each score before its member.
                values.reverse();
            }
            let mut words = vec![write.to_owned(), key];
            words.extend(
                values
                    .into_iter()
                    .map(|bytes| bytes.into_iter().map(char::from).collect()),
            );
            lines.push(serde_json::to_string(&words).unwrap() + "\n");
        }
        lines.concat()
    }
}

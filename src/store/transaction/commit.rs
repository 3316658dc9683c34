//! Sends a transaction to `commit.lua`.

use redis::{Arg, Cmd, Value};

use super::Pending;
use crate::store::{
    Result, Store,
    cost::METERS_LUA,
    machines::{RECORD_LUA, RECORD_WRITES_LUA},
    operations::{PARKING_LUA, QUEUE_LUA},
    redis::{Link, script::script},
};

script! {
    struct Commit<'a> {
        is_allowed_when_full: bool,
        check_count: usize,
        /// Lists of words, each after its length. A check is two lists: a command, and the answer
        /// that it must give. Each list after the checks is a write.
        words: &'a [Vec<u8>],
    }
    reply: bool;
    lua: [
        RECORD_LUA,
        RECORD_WRITES_LUA,
        QUEUE_LUA,
        PARKING_LUA, METERS_LUA, include_str!("writes.lua"),
        include_str!("commit.lua"),
    ];
}

/// The reads that a commit repeats.
#[derive(Default)]
pub struct Checks {
    count: usize,
    words: Vec<Vec<u8>>,
}

impl Checks {
    pub fn add(&mut self, command: &Cmd, reply: &Value) {
        self.count += 1;
        push_list(&mut self.words, words_of(command));
        let values = reply.as_sequence().unwrap_or(std::slice::from_ref(reply));
        let values = if *reply == Value::Nil {
            &[Value::Nil]
        } else {
            values
        };
        push_list(&mut self.words, values.iter().map(describe).collect());
    }
}

pub(super) async fn run(store: &Store, link: &Link, pending: &Pending) -> Result<bool> {
    // One read is from one instant already.
    if pending.writes.is_empty() && pending.checks.count <= 1 {
        return Ok(true);
    }
    let mut words = pending.checks.words.clone();
    for write in &pending.writes {
        push_list(&mut words, words_of(write));
    }
    let commit = Commit {
        is_allowed_when_full: pending.is_allowed_when_full,
        check_count: pending.checks.count,
        words: &words,
    };
    store.redis.run_on(link, &commit).await
}

/// As `describe` in `commit.lua` does.
fn describe(value: &Value) -> Vec<u8> {
    match value {
        Value::BulkString(bytes) => [b"=", &bytes[..]].concat(),
        Value::Int(number) => format!("={number}").into(),
        // All of our scores are whole numbers.
        Value::Double(number) => format!("={number}").into(),
        Value::Nil => "absent".into(),
        _ => "error".into(),
    }
}

fn words_of(command: &Cmd) -> Vec<Vec<u8>> {
    let words = command.args_iter().filter_map(|argument| match argument {
        Arg::Simple(word) => Some(word.to_vec()),
        _ => None,
    });
    words.collect()
}

fn push_list(words: &mut Vec<Vec<u8>>, list: Vec<Vec<u8>>) {
    words.push(list.len().to_string().into());
    words.extend(list);
}

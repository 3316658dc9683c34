//! A real Redis that follows the simulated clock.
//!
//! Each command blocks the simulation until Redis has answered, so it takes no simulated time and
//! nothing else can happen meanwhile. Commands are changed only where Redis would read its own
//! clock, or answer in an order of its own.

use std::{
    collections::HashMap,
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use super::{frames, leases::Leases};
use crate::{
    domain::Millis,
    simulation::{clock, report},
    store::redis::embedded::Embedded,
};

/// What `common.lua` reads the time with, and what takes it from a second key instead.
const REAL_CLOCK: &str = "redis.call('TIME')";
const SIMULATED_CLOCK: &str = "{ 0, KEYS[2] * 1000 }";
/// A scan then returns everything at once.
const WHOLE_SCAN: &[u8] = b"1000000";
/// How the reply to a whole scan begins: a pair, whose first part is the cursor 0.
const END_OF_SCAN: &[u8] = b"*2\r\n$1\r\n0\r\n";
const A_DAY_MS: &[u8] = b"86400000";

pub struct Server {
    _process: Embedded,
    stream: UnixStream,
    received: Vec<u8>,
    /// The digest of each script as it was loaded, by the digest that the provider knows.
    scripts: HashMap<Vec<u8>, Vec<u8>>,
    /// Only the leader's lease expires within a run.
    expiries: HashMap<Vec<u8>, Millis>,
    /// What has been published, and not yet passed on.
    pub messages: Vec<Vec<u8>>,
    /// It stands in for Redis's replication id, and changes at each restart.
    restarts: usize,
    leases: Leases,
}

impl Server {
    pub fn start(folder: &Path) -> Self {
        let process = Embedded::start(None, folder).unwrap();
        let stream = loop {
            match UnixStream::connect(folder.join("redis.sock")) {
                Ok(stream) => break stream,
                Err(_) => std::thread::sleep(Duration::from_millis(2)),
            }
        };
        let mut server = Self {
            _process: process,
            stream,
            received: Vec::new(),
            scripts: HashMap::new(),
            expiries: HashMap::new(),
            messages: Vec::new(),
            restarts: 0,
            leases: Leases::default(),
        };
        for command in [
            "HELLO 3",
            // A hash of this form keeps its fields in the order in which they were written.
            "CONFIG SET hash-max-ziplist-entries 100000",
            "CONFIG SET hash-max-ziplist-value 1000000",
        ] {
            let words: Vec<_> = command.split(' ').map(str::as_bytes).collect();
            server.send(&words);
        }
        server
    }

    /// Every write is kept, as with `appendfsync always`.
    pub fn restart(&mut self) {
        self.scripts.clear();
        self.restarts += 1;
    }

    pub fn run(&mut self, command: &[u8]) -> Vec<u8> {
        report::check_for_secrets("a command to Redis", command);
        self.expire_keys();
        let words = frames::words(command);
        match words[0] {
            b"TIME" => {
                let now = clock::now();
                let time = [now / 1000, now % 1000 * 1000].map(|part| part.to_string());
                frames::list(&[time[0].as_bytes(), time[1].as_bytes()])
            }
            b"INFO" if words[1..] == [b"replication"] => frames::string(&self.replication_info()),
            b"SCRIPT" => self.load_script(words[2]),
            b"EVALSHA" => self.run_script(&words),
            b"SUBSCRIBE" => {
                self.stream.write_all(command).unwrap();
                self.next_message()
            }
            b"SSCAN" => self.scan_in_order(words, 1),
            b"HSCAN" | b"ZSCAN" => self.scan_in_order(words, 2),
            b"HRANDFIELD" => {
                let reply = self.send(&[b"HKEYS", words[1]]);
                let first = frames::words(&reply).into_iter().min();
                first.map_or(frames::NULL.into(), |field| {
                    frames::string(str::from_utf8(field).unwrap())
                })
            }
            b"SMEMBERS" => {
                let reply = self.send(&words);
                let mut members = frames::words(&reply);
                members.sort_unstable();
                frames::list(&members)
            }
            _ => self.send(&words),
        }
    }

    fn scan_in_order(&mut self, mut command: Vec<&[u8]>, words_in_an_entry: usize) -> Vec<u8> {
        *command.last_mut().unwrap() = WHOLE_SCAN;
        let reply = self.send(&command);
        let words = frames::words(reply.strip_prefix(END_OF_SCAN).unwrap());
        let mut entries: Vec<_> = words.chunks(words_in_an_entry).collect();
        entries.sort_unstable();
        [END_OF_SCAN, &frames::list(&entries.concat())].concat()
    }

    fn replication_info(&self) -> String {
        format!(
            "role:master\r\nconnected_slaves:0\r\nmaster_replid:{:x}\r\n",
            self.restarts
        )
    }

    fn load_script(&mut self, script: &[u8]) -> Vec<u8> {
        let script = str::from_utf8(script).unwrap();
        assert_eq!(script.matches(REAL_CLOCK).count(), 1);
        let replication_info = format!("({:?})", self.replication_info());
        let changed = script
            .replace(REAL_CLOCK, SIMULATED_CLOCK)
            .replace("redis.call('INFO', 'replication')", &replication_info);
        self.send(&[b"SCRIPT", b"LOAD", changed.as_bytes()]);
        let [known, loaded] =
            [script, &changed].map(|code| redis::Script::new(code).get_hash().to_owned());
        self.scripts.insert(known.clone().into(), loaded.into());
        frames::string(&known)
    }

    fn run_script(&mut self, words: &[&[u8]]) -> Vec<u8> {
        let Some(digest) = self.scripts.get(words[1]).cloned() else {
            return b"-NOSCRIPT No matching script. Please use EVAL.\r\n".into();
        };
        let now = clock::now().to_string();
        let head: [&[u8]; 5] = [b"EVALSHA", &digest, b"2", words[3], now.as_bytes()];
        let mut words = [&head, &words[4..]].concat();

        // A transaction's `SET key value PX time`.
        let expiry = words.iter().position(|word| word == b"PX").map(|at| {
            let time = std::mem::replace(&mut words[at + 1], A_DAY_MS);
            let time: Millis = str::from_utf8(time).unwrap().parse().unwrap();
            (words[at - 2].to_vec(), clock::now() + time)
        });
        let reply = self.send(&words);
        if reply == frames::string("true") {
            self.expiries.extend(expiry);
        }
        self.leases.check_script(&words[head.len()..], &reply);
        reply
    }

    fn expire_keys(&mut self) {
        let now = clock::now();
        let expired: Vec<_> = self.expiries.extract_if(|_, at| *at <= now).collect();
        for (key, _) in expired {
            self.send(&[b"DEL", &key]);
        }
    }

    /// Redis may send what a command published after the command's reply, so a PING marks the end.
    fn send(&mut self, words: &[&[u8]]) -> Vec<u8> {
        let mut commands = frames::list(words);
        commands.extend_from_slice(b"PING\r\n");
        self.stream.write_all(&commands).unwrap();
        let reply = self.next_reply();
        self.next_reply();
        reply
    }

    fn next_reply(&mut self) -> Vec<u8> {
        loop {
            let message = self.next_message();
            if message[0] != b'>' {
                return message;
            }
            self.messages.push(message);
        }
    }

    fn next_message(&mut self) -> Vec<u8> {
        loop {
            if let Some(length) = frames::length_of_first(&self.received) {
                return self.received.drain(..length).collect();
            }
            let mut buffer = [0; 16 << 10];
            let count = self.stream.read(&mut buffer).unwrap();
            assert_ne!(count, 0, "Redis has stopped");
            self.received.extend_from_slice(&buffer[..count]);
        }
    }
}

//! Finds out why the embedded Redis stopped.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::fs::statvfs;

use crate::domain::text;

const MAX_LOG_TAIL: usize = 400;
/// A server that finds its data damaged names its own.
const REPAIR_TOOLS: [&str; 2] = ["redis-check-aof", "valkey-check-aof"];

/// Returns the cause and the cure, if the server's log or its disk shows them.
pub fn diagnose(log_file: &Path, home: &Path) -> Option<String> {
    let log = fs::read_to_string(log_file).unwrap_or_default();
    let is_disk_full = statvfs(home).is_ok_and(|disk| disk.f_bavail == 0)
        || log.contains("No space left on device")
        || log.contains("Disk quota exceeded");
    if is_disk_full {
        return Some(format!(
            "the disk that holds {} is full; free some space, or grow its volume",
            home.display()
        ));
    }
    let tool = REPAIR_TOOLS.into_iter().find(|tool| log.contains(tool))?;
    let data = newest_append_only_file(home);
    Some(format!(
        "the data in {} is damaged, as after a power cut; copy that folder, and then run \
         `{tool} --fix {}`, which drops all from the damage on",
        home.display(),
        data.display()
    ))
}

/// Redis 7 keeps its append-only files in a folder, and lists them in a manifest. Valkey 9.1's tool
/// cannot repair them through the manifest.
fn newest_append_only_file(home: &Path) -> PathBuf {
    let folder = home.join("appendonlydir");
    let manifest = fs::read_to_string(folder.join("appendonly.aof.manifest")).unwrap_or_default();
    // A line is `file NAME seq NUMBER type KIND`.
    match manifest
        .lines()
        .last()
        .and_then(|line| line.split(' ').nth(1))
    {
        Some(name) => folder.join(name),
        None => home.join("appendonly.aof"),
    }
}

pub fn log_tail(log_file: &Path) -> String {
    let log = fs::read_to_string(log_file).unwrap_or_default();
    text::last_lines(&log, MAX_LOG_TAIL)
}

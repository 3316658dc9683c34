//! Finds out why the embedded Redis stopped.

use std::{fs, path::Path};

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
    // Redis 7 keeps its append-only files in a folder, under a manifest.
    let manifest = home.join("appendonlydir/appendonly.aof.manifest");
    let data = if manifest.exists() {
        manifest
    } else {
        home.join("appendonly.aof")
    };
    Some(format!(
        "the data in {} is damaged, as after a power cut; copy that folder, and then run \
         `{tool} --fix {}`, which drops all from the damage on",
        home.display(),
        data.display()
    ))
}

pub fn log_tail(log_file: &Path) -> String {
    let log = fs::read_to_string(log_file).unwrap_or_default();
    text::last_lines(&log, MAX_LOG_TAIL)
}

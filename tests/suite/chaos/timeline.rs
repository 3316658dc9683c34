//! The log that a failed run leaves behind, because a seed does not repeat the order of events.

use jiff::Timestamp;

use super::history::History;
use crate::simulator::Simulator;

/// Writes every fault, request and log line in the order of time, and gives the file's path.
pub fn write(seed: u64, history: &History, simulator: &Simulator) -> String {
    let logs = history
        .texts
        .iter()
        .filter(|(kind, _)| *kind == "a log")
        .flat_map(|(_, log)| log.lines());
    let mut lines: Vec<String> = logs
        .filter(|line| line.starts_with("time="))
        .map(Into::into)
        .collect();
    lines.extend(
        history
            .harm
            .faults
            .iter()
            .map(|(at, fault)| line(*at, "fault", fault)),
    );
    lines.extend(
        simulator
            .cloud()
            .requests
            .iter()
            .map(|(at, request)| line(*at, "request", request)),
    );
    lines.sort();

    let path = format!("{}/chaos-{seed}.log", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&path, lines.join("\n")).unwrap();
    path
}

/// Starts the line as the provider starts a log line, so that the two kinds sort together.
fn line(at: Timestamp, kind: &str, what: &str) -> String {
    format!("time={at:.3} {kind}: {what}")
}

//! Repairs and rolls.

use std::time::Duration;

use clap::Args;

use crate::{
    config::go_style::positive_duration,
    domain::upkeep::{
        policy::{Budget, Policy, RepairMode, RollMode},
        window::Window,
    },
};

#[derive(Args, Clone)]
#[command(next_help_heading = "Repairs and rolls")]
pub struct UpkeepFlags {
    /// What to do about an unhealthy node
    #[arg(long, default_value = "on", value_name = "MODE", ignore_case = true)]
    repair: RepairMode,
    /// How long a node must be seen unhealthy before it is reported and repaired
    #[arg(long, default_value = "10m", value_name = "TIME", value_parser = positive_duration)]
    unhealthy_after: Duration,
    /// The Node conditions that are unhealthy when they are True, or none
    #[arg(
        long,
        default_value = "KernelDeadlock,ReadonlyFilesystem,DiskPressure,NetworkUnavailable",
        value_name = "TYPES",
        value_parser = conditions
    )]
    unhealthy_conditions: Conditions,
    /// How long a rebooted node has to come back before it is replaced
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = positive_duration)]
    reboot_wait: Duration,
    /// Which machines are replaced
    #[arg(
        long,
        default_value = "manual",
        value_name = "WHICH",
        ignore_case = true
    )]
    roll: RollMode,
    /// How many of a cluster's machines a roll replaces at once, as a share or a number; at least one
    #[arg(long, default_value = "10%", value_name = "N")]
    roll_budget: Budget,
    /// When a roll may begin to replace a machine, in UTC, as 'Mon-Fri 01:00-05:00,Sun' [default: at
    /// any time]
    #[arg(long, value_name = "WHEN", value_parser = windows)]
    roll_window: Option<Windows>,
    /// How long a roll waits for a replacement that its shard does not buy
    #[arg(long, default_value = "15m", value_name = "TIME", value_parser = positive_duration)]
    roll_wait: Duration,
}

#[derive(Clone)]
struct Conditions(Vec<String>);

#[derive(Clone, Default)]
struct Windows(Vec<Window>);

impl UpkeepFlags {
    pub fn policy(&self) -> Policy {
        Policy {
            repair: self.repair,
            unhealthy_after: self.unhealthy_after,
            unhealthy_conditions: self.unhealthy_conditions.0.clone(),
            reboot_wait: self.reboot_wait,
            roll: self.roll,
            roll_budget: self.roll_budget,
            roll_windows: self.roll_window.clone().unwrap_or_default().0,
            roll_wait: self.roll_wait,
        }
    }
}

fn conditions(text: &str) -> Result<Conditions, &'static str> {
    let mut types: Vec<_> = text.split([',', ' ']).map(str::to_owned).collect();
    types.retain(|name| !name.is_empty() && !name.eq_ignore_ascii_case("none"));
    if types.iter().any(|name| name.eq_ignore_ascii_case("Ready")) {
        return Err(
            "Ready is True on every healthy Node; leave it out, since it is always watched",
        );
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    if !types.iter().all(|name| name.chars().all(is_plain)) {
        return Err("give only the conditions' types, as in KernelDeadlock,DiskPressure");
    }
    Ok(Conditions(types))
}

/// `Sat,Sun 01:00-05:00` could mean all of Saturday, or only its night.
fn windows(text: &str) -> Result<Windows, &'static str> {
    let parts: Vec<_> = text.split(',').collect();
    let has_hours = |part: &str| part.contains(':');
    if parts
        .windows(2)
        .any(|pair| !has_hours(pair[0]) && has_hours(pair[1]))
    {
        return Err("give each window its own hours, as in 'Sat 01:00-05:00,Sun 01:00-05:00'");
    }
    parts
        .into_iter()
        .map(str::parse)
        .collect::<Result<_, _>>()
        .map(Windows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_would_disturb_healthy_nodes_are_refused() {
        assert!(conditions("DiskPressure,ready").is_err());
        assert!(conditions("DiskPressure=False").is_err());
        assert_eq!(conditions("A, B,").unwrap().0, ["A", "B"]);
        assert!(conditions("none").unwrap().0.is_empty());
        assert!(windows("Sat,Sun 01:00-05:00").is_err());
        assert_eq!(windows("Mon-Fri 01:00-05:00, Sun").unwrap().0.len(), 2);
    }
}

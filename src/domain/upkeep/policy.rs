//! The flags that govern repairs and rolls.

use std::{str::FromStr, time::Duration};

use super::window::Window;
use crate::domain::Millis;

#[derive(Clone, Debug)]
pub struct Policy {
    pub repair: RepairMode,
    pub unhealthy_after: Duration,
    /// The types of the Node conditions that are bad when they are True.
    pub unhealthy_conditions: Vec<String>,
    pub reboot_wait: Duration,
    pub roll: RollMode,
    pub roll_budget: Budget,
    /// With none, a roll may begin a replacement at any time.
    pub roll_windows: Vec<Window>,
    pub roll_wait: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RepairMode {
    /// Reboot its server, and replace the machine if that does not help
    #[value(alias = "true")]
    On,
    /// Only report it
    #[value(alias = "false")]
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RollMode {
    /// Those that `bigfleet-ovh roll` names
    Manual,
    /// Also those that `bigfleet-ovh outdated` shows
    Outdated,
}

/// How many of a cluster's machines may be on their way out at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    Percent(usize),
    Machines(usize),
}

impl Policy {
    pub fn is_window_open(&self, now: Millis) -> bool {
        self.roll_windows.is_empty() || self.roll_windows.iter().any(|window| window.is_open(now))
    }
}

impl Budget {
    pub fn of(self, machines: usize) -> usize {
        match self {
            Self::Percent(percent) => (machines * percent / 100).max(1),
            Self::Machines(count) => count,
        }
    }
}

impl FromStr for Budget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim().trim_end_matches('%').trim_end().parse();
        match (number, text.contains('%')) {
            (Ok(percent @ 1..=100), true) => Ok(Self::Percent(percent)),
            (Ok(count @ 1..), false) => Ok(Self::Machines(count)),
            _ => Err("write a share from 1% to 100%, or a whole number of machines above 0"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_rounded_down_and_is_at_least_one_machine() {
        let of = |text: &str, machines| text.parse::<Budget>().map(|budget| budget.of(machines));
        assert_eq!(
            [3, 19, 20, 100].map(|size| of("10%", size)),
            [1, 1, 2, 10].map(Ok)
        );
        assert_eq!([of("25 %", 8), of("3", 100)], [Ok(2), Ok(3)]);
        for text in ["0", "0%", "101%", "0.1", "-1", "ten", "", "%5"] {
            assert!(of(text, 10).is_err(), "{text}");
        }
    }
}

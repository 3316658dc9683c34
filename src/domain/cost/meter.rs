//! A server's meter: its price, and the account that pays, since some time.

use super::{Account, Rate, Usage};
use crate::domain::{
    Millis,
    lifecycle::{CallKind, State},
    machine::Machine,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meter {
    pub since: Millis,
    pub state: MeterState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MeterState {
    /// The cap counts the server, which may not exist yet.
    Launching(Rate),
    Running(Rate, Account),
    /// The server is gone. Its machine's record names it for a while yet.
    Stopped,
}

impl Meter {
    pub fn stopped(since: Millis) -> Self {
        Self {
            since,
            state: MeterState::Stopped,
        }
    }

    pub fn running(machine: &Machine, provider: &str, usage: Usage, since: Millis) -> Self {
        let binding = machine.phase.binding().filter(|_| usage != Usage::Idle);
        let account = Account {
            usage,
            cluster: binding.map(|binding| binding.cluster.clone()),
            offering: machine.spec.offering(provider),
        };
        Self {
            since,
            state: MeterState::Running(Rate::from_usd(machine.spec.usd_per_hour), account),
        }
    }

    /// The meter that a machine's record calls for. `None` if the record names no server.
    pub fn of_record(machine: &Machine, provider: &str, since: Millis) -> Option<Self> {
        machine.phase.host()?;
        let usage = match machine.phase.state() {
            State::Speculative | State::Creating => Usage::Building,
            State::Idle | State::Deleting => Usage::Idle,
            State::Configuring | State::Configured | State::Draining => Usage::Cluster,
            State::Failed => Usage::Kept,
        };
        Some(Self::running(machine, provider, usage, since))
    }

    /// The meter to set, if `current` is at odds with the record. A running operation knows better
    /// than the record what its server is doing.
    pub fn correction(
        current: Option<&Self>,
        machine: &Machine,
        provider: &str,
        now: Millis,
    ) -> Option<Self> {
        let expected = Self::of_record(machine, provider, now)?;
        let Some(current) = current else {
            return Some(expected);
        };
        let is_moving = CallKind::running_in(machine.phase.state()).is_some();
        if is_moving || current.state == MeterState::Stopped || current.state == expected.state {
            return None;
        }
        let is_only_repriced = current.account() == expected.account();
        let since = if is_only_repriced { now } else { machine.since };
        Some(Self { since, ..expected })
    }

    pub fn account(&self) -> Option<&Account> {
        match &self.state {
            MeterState::Running(_, account) => Some(account),
            MeterState::Launching(_) | MeterState::Stopped => None,
        }
    }
}

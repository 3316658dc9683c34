//! The orders about rolls, and about a decommission.

use std::collections::BTreeSet;

use super::{Author, Change, Decided, Facts, NO_MACHINE, RecordedState, plan, refuse_if};
use crate::domain::{
    ids::{ClusterId, ServerId},
    lifecycle::{State, WorkflowKind},
    upkeep::RollOrder,
};

#[derive(Default)]
pub struct UpkeepFacts {
    pub server: Option<ServerId>,
    pub cluster: Option<ClusterId>,
    pub roll_order: Option<RollOrder>,
    pub paused_rolls: Vec<RollScope>,
    /// The cluster that the order names has a roll under way.
    pub has_roll: bool,
    pub is_decommissioning: bool,
    /// In the whole fleet, without the free slots.
    pub machines: usize,
}

/// The rolls that a pause applies to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RollScope {
    Everywhere,
    Cluster(ClusterId),
}

impl UpkeepFacts {
    pub(super) fn is_its_roll_paused(&self) -> bool {
        self.is_paused_in(self.cluster.as_ref())
    }

    fn is_paused_in(&self, cluster: Option<&ClusterId>) -> bool {
        self.paused_rolls.iter().any(|scope| match scope {
            RollScope::Everywhere => true,
            RollScope::Cluster(paused) => Some(paused) == cluster,
        })
    }

    fn is_ordered_rolled(&self) -> bool {
        self.roll_order
            .as_ref()
            .is_some_and(|order| Some(&order.server) == self.server.as_ref())
    }
}

fn is_being_replaced(facts: &Facts) -> bool {
    facts
        .operation
        .as_ref()
        .is_some_and(|operation| operation.is(WorkflowKind::Replace))
}

pub(super) fn roll(facts: &Facts, author: Author<'_>) -> Decided {
    let upkeep = &facts.upkeep;
    refuse_if(facts.state == RecordedState::Missing, NO_MACHINE)?;
    let RecordedState::Known(state) = facts.state else {
        return Err("its record cannot be read".into());
    };
    refuse_if(state == State::Speculative, "it is a free slot")?;
    refuse_if(
        matches!(state, State::Creating | State::Deleting | State::Failed),
        &format!("it is {state}"),
    )?;
    refuse_if(is_being_replaced(facts), "it is being replaced already")?;
    let is_failing = facts
        .operation
        .as_ref()
        .is_some_and(|operation| operation.is(WorkflowKind::MarkFailed));
    refuse_if(is_failing, "it is on its way to FAILED")?;
    refuse_if(facts.is_held, "it is held; release it first")?;
    refuse_if(upkeep.is_ordered_rolled(), "it is in a roll already")?;
    let server = upkeep.server.clone().ok_or("its record names no server")?;
    let effect = if facts.has_binding {
        "replaces it in its turn: a new node joins, then its pods are evicted and its server is deleted"
    } else {
        "deletes its server in its turn, so that no cluster gets it"
    };
    let pause = if upkeep.is_its_roll_paused() {
        "; rolls are paused, so it waits until they are resumed"
    } else {
        ""
    };
    let order = RollOrder {
        server,
        why: author.signed("ordered"),
    };
    plan(&format!("{effect}{pause}"), [Change::OrderRoll(order)])
}

pub(super) fn cancel_roll(facts: &Facts) -> Decided {
    refuse_if(
        is_being_replaced(facts),
        "it is DRAINING, and its shard accepts no step back",
    )?;
    refuse_if(
        !facts.upkeep.is_ordered_rolled(),
        "no order has put it in a roll",
    )?;
    plan("leaves it as it is", [Change::CancelRoll])
}

pub(super) fn pause_roll(facts: &Facts, cluster: Option<&ClusterId>) -> Decided {
    refuse_if(facts.upkeep.is_paused_in(cluster), "it is paused already")?;
    // A mistyped name must not pass for a pause.
    refuse_if(
        cluster.is_some() && !facts.upkeep.has_roll,
        "that cluster has no roll under way",
    )?;
    let scope = cluster
        .cloned()
        .map_or(RollScope::Everywhere, RollScope::Cluster);
    plan(
        "begins no more evictions, and lets those that have begun finish",
        [Change::PauseRoll(scope)],
    )
}

pub(super) fn resume_roll(facts: &Facts, cluster: Option<&ClusterId>) -> Decided {
    let paused = &facts.upkeep.paused_rolls;
    let scopes = match cluster {
        Some(cluster) => {
            refuse_if(
                paused.contains(&RollScope::Everywhere),
                "every roll is paused; name no cluster",
            )?;
            vec![RollScope::Cluster(cluster.clone())]
        }
        None => BTreeSet::from_iter(paused).into_iter().cloned().collect(),
    };
    refuse_if(
        !scopes.iter().any(|scope| paused.contains(scope)),
        "it is not paused",
    )?;
    let in_words = |scope: &RollScope| match scope {
        RollScope::Everywhere => "every roll".to_owned(),
        RollScope::Cluster(cluster) => format!("the roll in {cluster}"),
    };
    let pauses: Vec<_> = scopes.iter().map(in_words).collect();
    plan(
        &format!("ends the pause of {}", pauses.join(", and of ")),
        [Change::ResumeRoll(scopes)],
    )
}

pub(super) fn decommission(facts: &Facts) -> Decided {
    refuse_if(facts.upkeep.is_decommissioning, "it is under way already")?;
    let effect = format!(
        "withdraws every free slot, and drains and deletes every machine, of which there are {}",
        facts.upkeep.machines
    );
    plan(&effect, [Change::Decommission])
}

pub(super) fn cancel_decommission(facts: &Facts) -> Decided {
    refuse_if(
        !facts.upkeep.is_decommissioning,
        "no decommission is under way",
    )?;
    plan(
        "offers the slots again; a machine that is DRAINING still goes",
        [Change::CancelDecommission],
    )
}

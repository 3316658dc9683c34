//! The outdated machines, and the rolls that are under way.

use std::collections::HashSet;

use super::{
    Admin,
    views::{Decommission, Outdated, OutdatedMachine, Roll, Rolls},
};
use crate::{domain::build::Verdict, store};

impl Admin {
    pub async fn outdated(&self) -> store::Result<Outdated> {
        let store = &self.api.store;
        let machines = store.occupied().await?;
        let standards = store.standards().await?;
        let mut view = Outdated {
            now: store.now().await?,
            current: 0,
            machines: Vec::new(),
            unknown: Vec::new(),
        };
        for machine in machines.into_values().flatten() {
            let Some(host) = machine.phase.serving_host() else {
                continue;
            };
            match standards.of(&machine.spec).judge(host, view.now) {
                Verdict::Current => view.current += 1,
                Verdict::Unknown => view.unknown.push(machine.id.to_string()),
                Verdict::Outdated(differences) => view.machines.push(OutdatedMachine {
                    id: machine.id.to_string(),
                    state: machine.phase.state(),
                    cluster: machine
                        .phase
                        .binding()
                        .map(|binding| binding.cluster.to_string()),
                    offering: self.offering_of(&machine.spec).to_string(),
                    differences,
                }),
            }
        }
        Ok(view)
    }

    pub(super) async fn outdated_ids(&self) -> store::Result<HashSet<String>> {
        Ok(self
            .outdated()
            .await?
            .machines
            .into_iter()
            .map(|machine| machine.id)
            .collect())
    }

    pub(super) async fn rolling_ids(&self) -> store::Result<HashSet<String>> {
        let store = &self.api.store;
        let ordered = store.upkeep_orders().await?.rolls.into_keys();
        let upkeeps = store.upkeeps().await?.into_values();
        let leaving = upkeeps.flat_map(|stored| stored.upkeep.leaving.into_keys());
        Ok(ordered.chain(leaving).map(|id| id.to_string()).collect())
    }

    /// The orders are read first, since the leader forgets one only after its machine is in a roll.
    pub async fn rolls(&self) -> store::Result<Rolls> {
        let store = &self.api.store;
        let orders = store.upkeep_orders().await?;
        let mut clusters = Vec::new();
        for (cluster, stored) in store.upkeeps().await? {
            let upkeep = stored.upkeep;
            let Some(roll) = &upkeep.roll else {
                continue;
            };
            let pause = orders.pause_in_words(Some(&cluster));
            clusters.push(Roll {
                cluster: cluster.to_string(),
                began: roll.began,
                queued: roll.queued,
                waiting: upkeep.count_waiting(),
                evicting: upkeep.count_rolling() - upkeep.count_waiting(),
                replaced: roll.replaced,
                is_paused: pause.is_some(),
                waits_for: pause
                    .map(|pause| format!("it was {pause}"))
                    .or(roll.waits_for.clone()),
            });
        }
        let leftovers = store.leftovers().await?;
        Ok(Rolls {
            clusters,
            ordered: orders.rolls.len(),
            pause: orders.pause_in_words(None),
            decommission: orders
                .decommission
                .map(|order| Decommission { order, leftovers }),
        })
    }
}

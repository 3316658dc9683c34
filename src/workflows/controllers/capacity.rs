//! Tends the machines that a shard never deletes: the reserved ones and the warm ones.

use std::{cmp::Reverse, collections::BTreeMap};

use async_trait::async_trait;

use super::{idle, supervisor::Controller};
use crate::{
    activities::Outcome,
    domain::{
        Millis, flavor,
        ids::{OfferingId, ShardId},
        lifecycle::State,
        machine::Machine,
        machine_spec::MachineSpec,
        operation::StoredInput,
        reserved::{self, Cover},
        shards::roster::{Roster, SILENT_AFTER},
        slot::Slot,
        supply,
        warm::{self, Pool, Purchases},
    },
    store::offerings::StoredOffering,
    workflows::worker_context::WorkerContext,
};

pub struct Capacity<'a> {
    worker: &'a WorkerContext,
    /// The last pass saw no reserved or warm machine. The records then need no reading until an
    /// offering asks for one.
    has_none: bool,
}

/// One offering's part of a pass.
struct Pass<'a> {
    worker: &'a WorkerContext,
    /// `None` if the offering has been removed.
    offering: Option<&'a StoredOffering>,
    machines: Vec<&'a Machine>,
    roster: &'a Roster,
    purchases: &'a Purchases<'a>,
    now: Millis,
}

impl<'a> Capacity<'a> {
    pub fn new(worker: &'a WorkerContext) -> Self {
        Self {
            worker,
            has_none: false,
        }
    }
}

#[async_trait]
impl Controller for Capacity<'_> {
    async fn run_once(&mut self) -> Outcome {
        let worker = self.worker;
        let store = &worker.store;
        let asks_for_some = |stored: &StoredOffering| {
            stored.offering.spec.is_reserved || stored.offering.spec.warm.is_some()
        };
        if self.has_none && !store.offerings().await?.iter().any(asks_for_some) {
            return Ok(());
        }
        // The offerings are read last, so that no machine is newer than they are.
        let machines: Vec<_> = store.occupied().await?.into_values().flatten().collect();
        let ids = store.offering_ids().await?;
        let offerings = store.offerings_among(&ids).await?;
        self.has_none = !offerings.iter().any(asks_for_some)
            && !machines
                .iter()
                .any(|machine| machine.spec.is_listed_as_reserved());

        let mut by_offering: BTreeMap<OfferingId, Vec<_>> =
            ids.iter().map(|id| (id.clone(), Vec::new())).collect();
        for machine in &machines {
            let id = machine.spec.offering(&worker.provider);
            by_offering.entry(id).or_default().push(machine);
        }
        let now = store.now().await?;
        let roster = &store.roster().await?;
        let purchases = &Purchases::among(&machines, roster.first_shard(), &worker.timing, now);
        for (id, machines) in by_offering {
            let offering = offerings.iter().find(|stored| stored.offering.id == id);
            let is_unreadable = offering.is_none() && ids.contains(&id);
            if !is_unreadable {
                let pass = Pass {
                    worker,
                    offering,
                    machines,
                    roster,
                    purchases,
                    now,
                };
                pass.apply_savings_plan().await?;
                pass.tend_warm_pool().await?;
            }
        }
        Ok(())
    }
}

impl Pass<'_> {
    async fn apply_savings_plan(&self) -> Outcome {
        let reserved = self
            .offering
            .filter(|stored| stored.offering.spec.is_reserved);
        let plan = reserved.map(|stored| stored.offering.count);
        for &machine in &self.machines {
            let Some(cover) = reserved::cover(machine, plan) else {
                continue;
            };
            let (is_reserved, usd_per_hour) = match (cover, reserved) {
                (Cover::Surplus, _) => {
                    idle::delete(self.worker, machine, "no Savings Plan pays for it").await?;
                    continue;
                }
                (Cover::Reserved, Some(stored)) => (true, stored.machine_spec.usd_per_hour),
                _ if machine.spec.is_reserved => (false, self.on_demand_price(machine).await?),
                _ => (false, machine.spec.usd_per_hour),
            };
            let has_joined = matches!(machine.phase.state(), State::Configured | State::Draining);
            let spec = MachineSpec {
                is_reserved,
                usd_per_hour,
                is_warm: machine.spec.is_warm && !has_joined,
                ..MachineSpec::clone(&machine.spec)
            };
            if spec != *machine.spec {
                let store = &self.worker.store;
                store.update_spec(machine, &spec).await?;
                store
                    .correct_meter(&Machine {
                        spec: spec.into(),
                        ..machine.clone()
                    })
                    .await?;
            }
        }
        Ok(())
    }

    async fn on_demand_price(&self, machine: &Machine) -> Outcome<f64> {
        let known = self.offering.and_then(StoredOffering::on_demand_price);
        let eur_usd = self.worker.exchange().await?.eur_usd();
        Ok(known.unwrap_or_else(|| flavor::list_price(&machine.spec.flavor, eur_usd)))
    }

    async fn tend_warm_pool(&self) -> Outcome {
        let pool = self.offering.map(|stored| Pool {
            wanted: stored
                .offering
                .spec
                .warm
                .map_or(0, |warm| warm.get() as usize),
            count: stored.offering.count,
            spec: &stored.machine_spec,
        });
        let review = warm::review(&self.machines, pool.as_ref(), self.purchases);
        for (machine, why) in review.to_delete {
            idle::delete(self.worker, machine, why).await?;
        }
        match self.offering {
            Some(offering) if !review.to_launch.is_empty() => {
                self.launch(offering, &review.to_launch).await
            }
            _ => Ok(()),
        }
    }

    /// It launches no more than the offering could sell: a back-off, the quota and the cap all apply.
    async fn launch(&self, stored: &StoredOffering, indexes: &[u32]) -> Outcome {
        let WorkerContext { store, timing, .. } = self.worker;
        let spec = MachineSpec {
            is_warm: true,
            ..stored.machine_spec.clone()
        };
        if !self.worker.trusts_records(&spec.region).await? {
            return Ok(());
        }
        let is_launching =
            |machine: &&&Machine| machine.spec.is_warm && machine.phase.host().is_none();
        let launching = self.machines.iter().filter(is_launching).count();
        let by_cap = store.spend().await?.servers_that_fit(spec.usd_per_hour);
        let limits = [stored.max_listed, stored.facts.quota_left, by_cap];
        let limit = limits.into_iter().flatten().min().unwrap_or(u32::MAX);
        let allowed = (limit as usize)
            .saturating_sub(launching)
            .min(self.probes_allowed(stored));

        let mut warm_by_shard = self.count_warm_by_shard();
        let input = StoredInput::to_create(&spec, timing.create_timeout);
        for &index in indexes.iter().take(allowed) {
            let slot = Slot {
                offering: stored.offering.id.clone(),
                index,
            };
            let poorest = warm_by_shard
                .iter_mut()
                .max_by_key(|(_, count)| Reverse(**count));
            let owner = poorest.map(|(shard, count)| {
                *count += 1;
                *shard
            });
            if store.launch_warm(&slot, &spec, owner, &input).await? {
                tracing::info!(slot = slot.name(), "launching a warm server");
            }
        }
        Ok(())
    }

    /// During a back-off, a launch counts until it has ended. The back-off itself is read, since
    /// `max_listed` follows a failure only at the next pass of another controller.
    fn probes_allowed(&self, stored: &StoredOffering) -> usize {
        let first_period = self.worker.timing.offering_back_off;
        let backoff = stored.backoff.as_ref();
        let Some(limit) = supply::max_listed(backoff, None, first_period, self.now) else {
            return usize::MAX;
        };
        let is_probe =
            |machine: &&&Machine| machine.spec.is_warm && machine.phase.state() == State::Creating;
        (limit as usize).saturating_sub(self.machines.iter().filter(is_probe).count())
    }

    /// For the shards that have machines of their own, and are listing.
    fn count_warm_by_shard(&self) -> BTreeMap<&ShardId, usize> {
        let roster = self.roster;
        let silent_after = self.worker.timing.scale(SILENT_AFTER);
        let count_of = |shard| {
            let share = roster.share_of(shard);
            let is_its_own = |machine: &&&Machine| {
                warm::is_member(machine) && share.includes(machine.owner.as_ref())
            };
            self.machines.iter().filter(is_its_own).count()
        };
        roster
            .named()
            .filter(|(_, record)| !roster.is_silent(record.last_seen_at(), silent_after, self.now))
            .map(|(shard, _)| (shard, count_of(shard)))
            .collect()
    }
}

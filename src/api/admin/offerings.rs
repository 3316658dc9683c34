//! Counts each offering's machines, and what they cost.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use strum::VariantArray;

use super::{Admin, selector::own_fields, views::Offering};
use crate::{
    api::inventory::{Cache, Record},
    domain::{
        cost::Spend, ids::OfferingId, lifecycle::State, machine_spec::MachineSpec,
        upkeep::DECOMMISSIONING,
    },
    store::{self, offerings::StoredOffering, operations::list::PendingOperation},
};

/// Machines with the same key are counted together, so an offering's id is not built for each.
#[derive(PartialEq, Eq, Hash)]
struct TallyKey {
    spec_address: usize,
    state: State,
    is_withdrawn: bool,
    is_billed: bool,
}

struct Tally<'a> {
    example: Record<'a>,
    count: u32,
}

impl Admin {
    pub async fn offerings(&self) -> store::Result<Vec<Offering>> {
        self.offerings_with(&self.api.store.pending().await?).await
    }

    pub(super) async fn offerings_with(
        &self,
        pending: &[Arc<PendingOperation>],
    ) -> store::Result<Vec<Offering>> {
        let spend = self.api.store.spend().await?;
        let is_decommissioning = self.api.store.decommission_order().await?.is_some();
        let mut offerings = BTreeMap::new();
        for stored in self.api.store.offerings().await? {
            let view = Offering {
                slots: stored.offering.count,
                name: stored.offering.spec.name.clone(),
                is_reserved: stored.offering.spec.is_reserved,
                warm: stored.offering.spec.warm.map_or(0, Into::into),
                withdrawn_because: if is_decommissioning {
                    Some(DECOMMISSIONING.into())
                } else {
                    why_withdrawn(&stored, spend)
                },
                ..self.empty_offering(&stored.machine_spec)
            };
            offerings.insert(view.id.clone(), view);
        }

        // A record keeps naming a server that has been deleted, and names a new server late. The
        // machine's operation is more current.
        let billed_by_operation: HashMap<_, _> = pending
            .iter()
            .filter(|operation| operation.position.step.is_some())
            .map(|operation| {
                (
                    operation.machine.as_str(),
                    operation.position.usd_per_hour > 0.0,
                )
            })
            .collect();
        let cache = self.api.inventory.current().await?;
        self.add_machines(&mut offerings, &cache, &billed_by_operation);
        drop(cache);

        self.add_stray_spend(&mut offerings).await?;
        Ok(offerings.into_values().collect())
    }

    pub(super) fn offering_of(&self, spec: &MachineSpec) -> OfferingId {
        spec.offering(&self.api.provider)
    }

    fn empty_offering(&self, spec: &MachineSpec) -> Offering {
        Offering {
            id: self.offering_of(spec).to_string(),
            flavor: spec.flavor.clone(),
            region: spec.region.to_string(),
            usd_per_hour: spec.usd_per_hour,
            machines: State::VARIANTS.iter().map(|state| (*state, 0)).collect(),
            ..Offering::default()
        }
    }

    fn add_machines(
        &self,
        offerings: &mut BTreeMap<String, Offering>,
        cache: &Cache,
        billed_by_operation: &HashMap<&str, bool>,
    ) {
        let mut tallies = HashMap::new();
        for record in cache.records.after(0) {
            let is_billed = match record.state {
                State::Speculative => false,
                State::Creating | State::Failed => billed_by_operation
                    .get(&*record.id)
                    .copied()
                    .unwrap_or_else(|| own_fields(record).host.is_some()),
                _ => true,
            };
            let key = TallyKey {
                spec_address: Arc::as_ptr(&record.shared).addr(),
                state: record.state,
                is_withdrawn: record.is_withdrawn,
                is_billed,
            };
            let tally = tallies.entry(key).or_insert(Tally {
                example: record,
                count: 0,
            });
            tally.count += 1;
        }
        for (key, Tally { example, count }) in tallies {
            let spec = &example.shared.spec;
            let offering = offerings
                .entry(self.offering_of(spec).to_string())
                .or_insert_with(|| self.empty_offering(spec));
            *offering.machines.entry(key.state).or_default() += count as usize;
            if key.is_withdrawn {
                offering.withdrawn += count as usize;
            }
            if key.is_billed {
                offering.spend_usd_per_hour += spec.usd_per_hour * f64::from(count);
            }
        }
    }

    async fn add_stray_spend(
        &self,
        offerings: &mut BTreeMap<String, Offering>,
    ) -> store::Result<()> {
        for (region, report) in self.api.store.reports().await? {
            for (flavor, usd_per_hour) in report.stray_spend {
                let id = OfferingId::of(&self.api.provider, &flavor, &region).to_string();
                let offering = offerings.entry(id.clone()).or_insert_with(|| Offering {
                    id,
                    flavor,
                    region: region.to_string(),
                    ..Offering::default()
                });
                offering.spend_usd_per_hour += usd_per_hour;
            }
        }
        Ok(())
    }
}

/// Why List leaves some of the offering's free slots out, if there is a limit on them.
fn why_withdrawn(stored: &StoredOffering, spend: Spend) -> Option<String> {
    let max_listed = stored.max_listed?;
    if let Some(danger) = stored.danger() {
        return Some(danger.to_owned());
    }
    if let Some(fit) = spend.servers_that_fit(stored.machine_spec.usd_per_hour)
        && fit <= max_listed
    {
        return Some(format!("--max-spend has room for {fit} more"));
    }
    if max_listed <= 1
        && let Some(backoff) = &stored.backoff
    {
        return Some(backoff.cause.clone());
    }
    Some(match stored.facts.quota_left {
        Some(quota_left) => format!("the quota has room for {quota_left} more"),
        None => format!("--max-spend had room for {max_listed} more"),
    })
}

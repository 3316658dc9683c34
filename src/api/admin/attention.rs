//! Reads from the store everything that may need attention.

use std::{collections::HashSet, sync::Arc};

use futures::future::join_all;
use strum::VariantArray;

use super::{
    Admin, grouping,
    shared_traits::Fleet,
    stuck::{self, Item, PoolState},
    views::{Attention, Stuck},
};
use crate::{
    domain::{
        Millis,
        code::Code,
        finding::{Finding, Subject},
        ids::MachineId,
    },
    store::{
        self, audit::AuditEntry, findings::Topic, operations::list::PendingOperation,
        processes::Registry,
    },
};

pub const MAX_SUBJECTS: usize = 1000;

impl Admin {
    pub async fn attention(&self) -> store::Result<Attention> {
        let registry = self.api.store.registry().await?;
        let pending = self.api.store.pending().await?;
        Ok(Attention {
            now: registry.now,
            stuck: self.stuck_among(&pending, &registry).await?,
        })
    }

    /// The ids of the subjects of the findings that have this code and this id.
    pub(super) async fn subjects_with(
        &self,
        code: Option<Code>,
        id: Option<&str>,
    ) -> store::Result<HashSet<String>> {
        let registry = self.api.store.registry().await?;
        let items = self
            .all_items(&self.api.store.pending().await?, &registry)
            .await?;
        Ok(grouping::group(items, registry.now, None)
            .into_iter()
            .filter(|group| {
                code.is_none_or(|code| code == group.code)
                    && id.is_none_or(|id| id.eq_ignore_ascii_case(&group.id))
            })
            .flat_map(|group| group.subjects)
            .map(|stuck| stuck.subject.id().to_owned())
            .collect())
    }

    pub(super) async fn stuck_among(
        &self,
        pending: &[Arc<PendingOperation>],
        registry: &Registry,
    ) -> store::Result<Vec<Stuck>> {
        let mut findings =
            grouping::group(self.all_items(pending, registry).await?, registry.now, None);
        if self.api.has_open_store() && !findings.is_empty() {
            let first_shard = self.first_shard().await?;
            let cache = self.api.inventory.current().await?;
            let fleet = Fleet::new(&cache, &findings, first_shard.as_ref(), registry.now);
            for finding in &mut findings {
                fleet.examine(finding);
            }
        }
        for finding in &mut findings {
            finding.subjects.truncate(MAX_SUBJECTS);
        }
        Ok(findings)
    }

    pub(super) async fn all_items(
        &self,
        pending: &[Arc<PendingOperation>],
        registry: &Registry,
    ) -> store::Result<Vec<Item>> {
        let mut items = self.stuck_items(pending, registry, |_| true).await?;
        self.mark_stopped_rolls(&mut items).await?;
        let failing = self.api.store.failing_clusters().await?;
        items.extend(
            failing
                .iter()
                .filter_map(|(cluster, record)| stuck::of_cluster(cluster, record, pending)),
        );
        let shards = self.shard_report(registry).await?;
        items.extend(shards.findings.into_iter().map(|finding| Item {
            only_listing_shard: shards.only_listing.clone(),
            ..finding.into()
        }));
        if let Some(cause) = self.api.why_unavailable() {
            items.push(self.store_item(Code::StoreUnavailable, cause, registry.now));
        }
        let risks = self.api.store.redis().unaccepted_risks();
        if !risks.is_empty() {
            items.push(self.store_item(Code::LossyRedis, risks.join(". And "), registry.now));
        }
        for (workflow, pause) in self.api.store.pauses().await? {
            let name = Some(workflow.to_string());
            if !items.iter().any(|item| item.paused == name) {
                items.push(stuck::of_pause(workflow, &pause));
            }
        }
        items.extend(stuck::of_credentials(registry));
        Ok(items)
    }

    async fn mark_stopped_rolls(&self, items: &mut [Item]) -> store::Result<()> {
        let is_stopped_roll = |item: &Item| item.finding.code == Code::RollStopped;
        if items.iter().any(is_stopped_roll) {
            let orders = self.api.store.upkeep_orders().await?;
            for item in items.iter_mut().filter(|item| is_stopped_roll(item)) {
                item.is_every_roll_paused = orders.pause_in_words(None).is_some();
            }
        }
        Ok(())
    }

    /// The items of these operations, and of the holds, findings and controllers whose subject
    /// `is_wanted`.
    pub(super) async fn stuck_items(
        &self,
        pending: &[Arc<PendingOperation>],
        registry: &Registry,
        is_wanted: impl Fn(&str) -> bool,
    ) -> store::Result<Vec<Item>> {
        let store = &self.api.store;
        let holds = store.holds().await?;
        let reports = store.reports().await?;
        let pool = PoolState {
            now: registry.now,
            has_workers: registry.has_workers(),
            holds: &holds,
        };
        let mut items: Vec<_> = pending
            .iter()
            .filter_map(|pending| stuck::of_operation(pending, &pool))
            .collect();

        let deleted: HashSet<_> = pending
            .iter()
            .filter(|pending| pending.position.is_server_gone)
            .map(|pending| &pending.machine)
            .collect();
        let mut hold_items = Vec::new();
        for (id, hold) in &holds {
            if is_wanted(id.as_str()) {
                hold_items.push(self.hold_item(id, hold, deleted.contains(id)));
            }
        }
        items.extend(join_all(hold_items).await);

        // A report is as old as the reconciler's last pass, and a machine may have moved on since.
        let busy: HashSet<_> = pending
            .iter()
            .map(|pending| pending.machine.as_str())
            .collect();
        let mut findings: Vec<_> = reports
            .into_values()
            .flat_map(|report| report.findings)
            .collect();
        for topic in Topic::VARIANTS {
            findings.extend(store.findings(*topic).await?);
        }
        findings.retain(|finding| {
            is_wanted(finding.subject.id()) && !busy.contains(finding.subject.id())
        });
        items.extend(findings.into_iter().map(Item::from));

        for (name, health) in store.controllers().await? {
            if is_wanted(&name)
                && let Some(item) = stuck::of_controller(&name, &health, &pool)
            {
                items.push(item);
            }
        }
        for item in &mut items {
            item.is_held = matches!(&item.finding.subject, Subject::Machine(id) if holds.contains_key(&MachineId::new(id)));
        }
        Ok(items)
    }

    async fn hold_item(&self, id: &MachineId, hold: &AuditEntry, is_server_deleted: bool) -> Item {
        let usd_per_hour = match self.api.store.machine(id).await {
            Ok(Some(machine)) if machine.phase.host().is_some() && !is_server_deleted => {
                machine.spec.usd_per_hour
            }
            _ => 0.0,
        };
        Item {
            is_server_deleted,
            ..stuck::of_hold(id, hold, usd_per_hour)
        }
    }

    fn store_item(&self, code: Code, cause: String, now: Millis) -> Item {
        Item::from(Finding {
            code,
            subject: Subject::Store(self.api.provider.to_string()),
            cause,
            since: now,
            usd_per_hour: 0.0,
        })
    }
}

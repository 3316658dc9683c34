//! Reads from the store everything that may need attention.

use std::collections::HashSet;

use futures::future::join_all;
use strum::VariantArray;

use super::{
    Admin, Refusal,
    stuck::{self, Item, PoolState},
    views::{Attention, Stuck},
};
use crate::{
    domain::{
        Millis,
        code::Code,
        finding::{Finding, Subject},
        ids::MachineId,
        text,
    },
    store::{
        self, audit::AuditEntry, findings::Topic, operations::list::PendingOperation,
        processes::Registry,
    },
};

pub const MAX_SUBJECTS: usize = 1000;

impl Admin {
    pub async fn attention(&self, max_subjects: Option<usize>) -> store::Result<Attention> {
        let max_subjects = max_subjects.unwrap_or(MAX_SUBJECTS);
        let registry = self.api.store.registry().await?;
        let pending = self.api.store.pending().await?;
        Ok(Attention {
            now: registry.now,
            stuck: self.stuck_among(&pending, &registry, max_subjects).await?,
        })
    }

    /// The ids of the subjects that need attention for the reason code of this name.
    pub(super) async fn stuck_with(&self, name: &str) -> Result<HashSet<String>, Refusal> {
        let near = || text::near_matches(name, Code::VARIANTS.iter().map(Into::into));
        let code: Code = name
            .parse()
            .map_err(|_| Refusal::BadRequest(format!("{name:?} is not a reason code{}", near())))?;
        let groups = self.attention(Some(usize::MAX)).await?.stuck;
        Ok(groups
            .into_iter()
            .filter(|group| group.code == code)
            .flat_map(|group| group.subjects)
            .map(|subject| subject.id().to_owned())
            .collect())
    }

    pub(super) async fn stuck_among(
        &self,
        pending: &[PendingOperation],
        registry: &Registry,
        max_subjects: usize,
    ) -> store::Result<Vec<Stuck>> {
        let mut items = self.stuck_items(pending, registry, |_| true).await?;
        let failing = self.api.store.failing_clusters().await?;
        items.extend(
            failing
                .iter()
                .filter_map(|(cluster, record)| stuck::of_cluster(cluster, record, pending)),
        );
        let of_shards = self.shard_report(registry).await?.findings;
        items.extend(of_shards.into_iter().map(Item::from));
        if let Some(cause) = self.api.why_unavailable() {
            items.push(self.store_item(Code::StoreUnavailable, cause, registry.now));
        }
        let risks = self.api.store.redis().unaccepted_risks();
        if !risks.is_empty() {
            items.push(self.store_item(Code::LossyRedis, risks.join(". And "), registry.now));
        }
        Ok(stuck::group(items, registry.now, max_subjects))
    }

    /// The items of these operations, and of the holds, findings and controllers whose subject
    /// `is_wanted`.
    pub(super) async fn stuck_items(
        &self,
        pending: &[PendingOperation],
        registry: &Registry,
        is_wanted: impl Fn(&str) -> bool,
    ) -> store::Result<Vec<Item>> {
        let store = &self.api.store;
        let holds = store.holds().await?;
        let reports = store.reports().await?;
        let has_workers = registry
            .processes
            .iter()
            .any(|process| process.concurrency > 0);
        let pool = PoolState {
            now: registry.now,
            has_workers,
            holds: &holds,
        };
        let mut items: Vec<_> = pending
            .iter()
            .filter_map(|pending| stuck::of_operation(pending, &pool))
            .collect();

        let mut hold_items = Vec::new();
        for (id, hold) in &holds {
            if is_wanted(id.as_str()) {
                hold_items.push(self.hold_item(id, hold));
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
        Ok(items)
    }

    async fn hold_item(&self, id: &MachineId, hold: &AuditEntry) -> Item {
        let usd_per_hour = match self.api.store.machine(id).await {
            Ok(Some(machine)) if machine.phase.host().is_some() => machine.spec.usd_per_hour,
            _ => 0.0,
        };
        stuck::of_hold(id, hold, usd_per_hour)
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

//! Gathers the views of the whole fleet.

use std::collections::{BTreeMap, HashMap, HashSet};

use strum::VariantArray;

use super::{
    Admin, Refusal,
    machines::own_fields,
    stuck::{self, Item, Setting},
    views::{Attention, ExchangeRate, Offering, Overview, Process, Queue, QueueStep, Stuck},
};
use crate::{
    domain::{
        Millis,
        code::Code,
        exchange::Exchange,
        finding::{Finding, Subject},
        ids::OfferingId,
        lifecycle::{State, WorkflowKind},
        machine_spec::MachineSpec,
        text,
    },
    store::{self, findings::Topic, operations::list::PendingOperation, processes::Registry},
};

const MOST_SUBJECTS: usize = 1000;

impl Admin {
    pub async fn overview(&self) -> store::Result<Overview> {
        let store = &self.api.store;
        let why_unavailable = self.api.why_unavailable();
        let registry = store.registry().await?;
        let pending = store.pending().await?;
        let offerings = if self.api.has_open_store() {
            self.offerings_with(&pending).await?
        } else {
            Vec::new()
        };
        let count = |state| {
            offerings
                .iter()
                .filter_map(|offering| offering.machines.get(state))
                .sum()
        };
        Ok(Overview {
            provider: self.api.provider.to_string(),
            now: registry.now,
            obstacle: why_unavailable,
            machines: State::VARIANTS
                .iter()
                .map(|state| (*state, count(state)))
                .collect(),
            spend_usd_per_hour: offerings
                .iter()
                .fold(0.0, |sum, offering| sum + offering.spend_usd_per_hour),
            exchange_rate: Some(self.exchange_rate().await?),
            stuck: self.stuck_among(&pending, &registry, MOST_SUBJECTS).await?,
            queue: self.queue_of(&pending, registry.now).await?,
            offerings,
            processes: processes(registry),
        })
    }

    async fn exchange_rate(&self) -> store::Result<ExchangeRate> {
        let exchange = Exchange {
            fixed: self.eur_usd,
            daily: self.api.store.exchange_rates().await?,
        };
        let (source, as_of) = match (exchange.fixed, &exchange.daily) {
            (Some(_), _) => ("flag", None),
            (None, Some(rates)) => ("ecb", Some(rates.day)),
            (None, None) => ("built-in", None),
        };
        Ok(ExchangeRate {
            eur_usd: exchange.eur_usd(),
            source: source.into(),
            as_of,
        })
    }

    pub async fn attention(&self, most_subjects: Option<usize>) -> store::Result<Attention> {
        let registry = self.api.store.registry().await?;
        let pending = self.api.store.pending().await?;
        Ok(Attention {
            now: registry.now,
            stuck: self
                .stuck_among(&pending, &registry, most_subjects.unwrap_or(MOST_SUBJECTS))
                .await?,
        })
    }

    /// The machines that need attention for that reason.
    pub(super) async fn stuck_with(&self, name: &str) -> Result<HashSet<String>, Refusal> {
        let near = || text::near_matches(name, Code::VARIANTS.iter().map(Into::into));
        let code: Code = name
            .parse()
            .map_err(|_| Refusal::BadRequest(format!("{name:?} is not a reason code{}", near())))?;
        let groups = self
            .attention(Some(usize::MAX))
            .await?
            .stuck
            .into_iter()
            .filter(|group| group.code == code);
        Ok(groups
            .flat_map(|group| group.subjects)
            .map(|it| it.id().to_owned())
            .collect())
    }

    pub async fn queue(&self) -> store::Result<Queue> {
        let now = self.api.store.registry().await?.now;
        self.queue_of(&self.api.store.pending().await?, now).await
    }

    pub async fn processes(&self) -> store::Result<Vec<Process>> {
        self.api.store.registry().await.map(processes)
    }

    async fn stuck_among(
        &self,
        pending: &[PendingOperation],
        registry: &Registry,
        most_subjects: usize,
    ) -> store::Result<Vec<Stuck>> {
        let mut items = self.items(pending, registry, |_| true).await?;
        let failing = self.api.store.failing_clusters().await?;
        items.extend(
            failing
                .iter()
                .filter_map(|(cluster, record)| stuck::of_cluster(cluster, record, pending)),
        );
        let of_store = |code, cause| {
            let subject = Subject::Store(self.api.provider.to_string());
            Finding {
                code,
                subject,
                cause,
                since: registry.now,
                usd_per_hour: 0.0,
            }
            .into()
        };
        items.extend(
            self.api
                .why_unavailable()
                .map(|cause| of_store(Code::StoreUnavailable, cause)),
        );
        let risks = self.api.store.redis().unaccepted_risks();
        items.extend((!risks.is_empty()).then(|| of_store(Code::LossyRedis, risks.join(". And "))));
        Ok(stuck::group(items, registry.now, most_subjects))
    }

    /// From these operations, and from the holds and reports whose subject `is_wanted`.
    pub(super) async fn items(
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
        let setting = Setting {
            now: registry.now,
            has_workers,
            holds: &holds,
        };
        let mut items: Vec<_> = pending
            .iter()
            .filter_map(|pending| stuck::of_operation(pending, &setting))
            .collect();

        let held = holds.iter().filter(|(id, _)| is_wanted(id.as_str()));
        items.extend(
            futures::future::join_all(held.map(|(id, hold)| async move {
                let billed = store
                    .machine(id)
                    .await
                    .ok()
                    .flatten()
                    .filter(|machine| machine.phase.host().is_some());
                stuck::of_hold(
                    id,
                    hold,
                    billed.map_or(0.0, |machine| machine.spec.usd_per_hour),
                )
            }))
            .await,
        );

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
        findings.retain(|it| is_wanted(it.subject.id()) && !busy.contains(it.subject.id()));
        items.extend(findings.into_iter().map(Item::from));

        let loops = store.controllers().await?;
        let wanted_loops = loops.iter().filter(|(name, _)| is_wanted(name));
        items.extend(
            wanted_loops.filter_map(|(name, health)| stuck::of_loop(name, health, &setting)),
        );
        Ok(items)
    }

    async fn queue_of(&self, pending: &[PendingOperation], now: Millis) -> store::Result<Queue> {
        let (mut queue, mut steps) = (Queue::default(), BTreeMap::<_, QueueStep>::new());
        for operation in pending {
            let names = self.steps(&operation.workflow);
            let step = operation
                .position
                .step
                .as_deref()
                .or(names.first().copied())
                .unwrap_or_default();
            let order = (
                operation.workflow.parse::<WorkflowKind>().ok(),
                names.iter().position(|it| *it == step),
                step,
            );
            let line = steps.entry(order).or_insert_with(|| QueueStep {
                workflow: operation.workflow.clone(),
                step: step.into(),
                ..QueueStep::default()
            });
            line.oldest_ms = line.oldest_ms.max(now.saturating_sub(operation.accepted));
            for counts in [&mut queue.total, &mut line.counts] {
                *match operation {
                    PendingOperation {
                        is_parked: true, ..
                    } => &mut counts.parked,
                    PendingOperation { due, .. } if *due <= now => &mut counts.ready,
                    PendingOperation {
                        worker: Some(_), ..
                    } => &mut counts.running,
                    PendingOperation { position, .. } if position.attempts > 0 => {
                        &mut counts.retrying
                    }
                    PendingOperation { .. } => &mut counts.waiting,
                } += 1;
            }
            if !operation.is_parked {
                queue.oldest_ready_ms =
                    queue.oldest_ready_ms.max(now.saturating_sub(operation.due));
            }
        }
        let paused = self
            .api
            .store
            .pauses()
            .await?
            .into_iter()
            .map(|(workflow, entry)| (workflow.to_string(), entry));
        Ok(Queue {
            steps: steps.into_values().collect(),
            paused: paused.collect(),
            ..queue
        })
    }

    pub async fn offerings(&self) -> store::Result<Vec<Offering>> {
        self.offerings_with(&self.api.store.pending().await?).await
    }

    async fn offerings_with(&self, pending: &[PendingOperation]) -> store::Result<Vec<Offering>> {
        let blank = |spec: &MachineSpec| Offering {
            id: self.offering_of(spec).to_string(),
            flavor: spec.flavor.clone(),
            region: spec.region.to_string(),
            usd_per_hour: spec.usd_per_hour,
            machines: State::VARIANTS.iter().map(|state| (*state, 0)).collect(),
            ..Offering::default()
        };
        let mut offerings = BTreeMap::new();
        for published in self.api.store.offerings().await? {
            let danger = published.danger().map(Into::into);
            let why = match (
                published.max_listed,
                published.backoff,
                published.facts.quota_left,
            ) {
                (None, ..) => None,
                _ if danger.is_some() => danger,
                (Some(..=1), Some(backoff), _) => Some(backoff.cause),
                (Some(_), _, room) => {
                    Some(format!("the quota has room for {} more", room.unwrap_or(0)))
                }
            };
            let view = Offering {
                slots: published.offering.count,
                withdrawn_because: why,
                ..blank(&published.machine_spec)
            };
            offerings.insert(view.id.clone(), view);
        }

        // A record goes on naming a server that has been deleted, and names a new one late. Its operation knows better.
        let begun = pending
            .iter()
            .filter(|operation| operation.position.step.is_some());
        let bills: HashMap<_, _> = begun
            .map(|it| (it.machine.as_str(), it.position.usd_per_hour > 0.0))
            .collect();
        let cache = self.api.inventory.current().await?;
        let mut tallies = HashMap::new();
        for record in cache.records.after(0) {
            let is_billed = match record.state {
                State::Speculative => false,
                State::Creating | State::Failed => bills
                    .get(&*record.id)
                    .copied()
                    .unwrap_or_else(|| own_fields(record).host.is_some()),
                _ => true,
            };
            let key = (
                std::sync::Arc::as_ptr(&record.shared).addr(),
                record.state,
                record.is_withdrawn,
                is_billed,
            );
            tallies.entry(key).or_insert((record, 0_u32)).1 += 1;
        }
        for ((_, state, is_withdrawn, is_billed), (record, count)) in tallies {
            let spec = &record.shared.spec;
            let offering = offerings
                .entry(self.offering_of(spec).to_string())
                .or_insert_with(|| blank(spec));
            *offering.machines.entry(state).or_default() += count as usize;
            offering.withdrawn += if is_withdrawn { count as usize } else { 0 };
            if is_billed {
                offering.spend_usd_per_hour += spec.usd_per_hour * f64::from(count);
            }
        }
        drop(cache);
        for (region, report) in self.api.store.reports().await? {
            for (flavor, usd) in report.stray_spend {
                let id = OfferingId::of(&self.api.provider, &flavor, &region).to_string();
                let unoffered = || Offering {
                    id: id.clone(),
                    flavor,
                    region: region.to_string(),
                    ..Offering::default()
                };
                offerings
                    .entry(id.clone())
                    .or_insert_with(unoffered)
                    .spend_usd_per_hour += usd;
            }
        }
        Ok(offerings.into_values().collect())
    }

    pub(super) fn offering_of(&self, spec: &MachineSpec) -> OfferingId {
        OfferingId::of(&self.api.provider, &spec.flavor, &spec.region)
    }
}

fn processes(registry: Registry) -> Vec<Process> {
    let mut processes: Vec<_> = registry
        .processes
        .into_iter()
        .map(|it| Process {
            leads: registry.leader.as_ref() == Some(&it.id),
            uptime_ms: if it.started == 0 {
                0
            } else {
                registry.now.saturating_sub(it.started)
            },
            id: it.id,
            role: it.role,
            version: it.version,
            backend: it.backend,
            concurrency: it.concurrency,
            running: it.running,
        })
        .collect();
    processes.sort_by(|a, b| (&a.role, &a.id).cmp(&(&b.role, &b.id)));
    processes
}

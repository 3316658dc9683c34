//! `/metrics`.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use axum::{
    extract::{ConnectInfo, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use prometheus_client::{
    encoding::text::{encode_eof, encode_registry},
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use strum::VariantArray;

use super::admin::{
    Admin,
    views::{CostGroup, Costs, Offering, Overview, Queue, Shard, Stuck},
};
use crate::{
    domain::{
        Millis, build::Part, code::Code, controller_health::ControllerHealth, lifecycle, text,
    },
    store,
};

pub const METRIC_PREFIX: &str = "bigfleet_ovh";

/// Prometheus gives a scrape 10 s, and the process's own counters must arrive even if Redis hangs.
const FLEET_TIMEOUT: Duration = Duration::from_secs(5);
const OPENMETRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub struct Probes {
    pub admin: Admin,
    pub registry: Arc<Registry>,
    /// Front ends report the fleet's gauges. Workers do not, which spares them the memory.
    pub reports_fleet: bool,
    /// The default port is on every interface, for a kubelet's probes, and the internet must not
    /// read what the fleet costs.
    pub allows_public_peers: bool,
}

type Labels = Vec<(&'static str, String)>;
type FloatGauge = Gauge<f64, AtomicU64>;

fn is_private(peer: IpAddr) -> bool {
    match peer.to_canonical() {
        IpAddr::V4(ip) => {
            // 100.64.0.0/10, which many pod networks use.
            let is_shared = matches!(ip.octets(), [100, 64..128, ..]);
            ip.is_loopback() || ip.is_private() || ip.is_link_local() || is_shared
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

pub async fn metrics(
    State(probes): State<Probes>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
) -> Response {
    if !probes.allows_public_peers && !is_private(peer.ip()) {
        return (
            StatusCode::FORBIDDEN,
            "a public address is shown metrics only if --metrics-addr is given\n",
        )
            .into_response();
    }
    let api = &probes.admin.api;
    let mut gauges = Registry::with_prefix(METRIC_PREFIX);
    let is_ready = api.why_unavailable().is_none();
    add_gauge(
        &mut gauges,
        "store_ready",
        "1 if the store takes calls",
        f64::from(is_ready),
    );
    if probes.reports_fleet && api.has_open_store() {
        // The error is dropped, because `store_ready` reports a store that fails.
        let _ =
            tokio::time::timeout(FLEET_TIMEOUT, measure_fleet(&probes.admin, &mut gauges)).await;
    }
    let mut text = String::new();
    let written = encode_registry(&mut text, &probes.registry)
        .and(encode_registry(&mut text, &gauges))
        .and(encode_eof(&mut text));
    written.expect("writing to a string cannot fail");
    ([(CONTENT_TYPE, OPENMETRICS_TYPE)], text).into_response()
}

/// Every front end reports the same values, so a query takes their `max`.
async fn measure_fleet(admin: &Admin, registry: &mut Registry) -> store::Result<()> {
    let overview = admin.overview().await?;
    measure_offerings(&overview.offerings, registry);
    measure_shards(&overview.shards, registry);
    measure_stuck(&overview, registry);
    measure_queue(&overview.queue, registry);
    measure_upkeep(&overview, registry);
    let controllers = admin.api.store.controllers().await?;
    measure_controllers(&controllers, overview.now, registry);
    if let Some(cap) = overview.max_spend_usd_per_hour {
        add_gauge(
            registry,
            "max_spend_usd_per_hour",
            "The cap that --max-spend sets",
            cap,
        );
    }
    measure_costs(&admin.costs_this_month().await?, registry);
    let workers = overview
        .processes
        .iter()
        .filter(|process| process.is_worker())
        .count();
    add_gauge(
        registry,
        "workers",
        "Workers with a live heartbeat",
        to_float(workers),
    );
    Ok(())
}

fn measure_offerings(offerings: &[Offering], registry: &mut Registry) {
    let machines = add_family(registry, "machines", "Machines in each state");
    let spend = add_family(
        registry,
        "spend_usd_per_hour",
        "What our servers cost, strays included",
    );
    let withdrawn = add_family(
        registry,
        "withdrawn_slots",
        "Free slots that List leaves out",
    );
    for offering in offerings {
        for (state, count) in &offering.machines {
            let labels = vec![
                ("offering", offering.id.clone()),
                ("state", state.to_string()),
            ];
            machines.get_or_create(&labels).set(to_float(*count));
        }
        let labels = vec![("offering", offering.id.clone())];
        spend
            .get_or_create(&labels)
            .set(offering.spend_usd_per_hour);
        withdrawn
            .get_or_create(&labels)
            .set(to_float(offering.withdrawn));
    }
}

/// A gauge, because a late correction can move some of an amount to another series.
fn measure_costs(costs: &Costs, registry: &mut Registry) {
    let this_month = add_family(
        registry,
        "cost_this_month_usd",
        "Our estimate of what servers have cost since the month began, in UTC",
    );
    for row in &costs.rows {
        if let CostGroup::Cluster { kind, cluster } = &row.group {
            let cluster = text::printable(cluster.as_deref().unwrap_or_default());
            let labels = vec![("kind", kind.to_string()), ("cluster", cluster)];
            this_month.get_or_create(&labels).inc_by(row.usd);
        }
    }
}

fn measure_shards(shards: &[Shard], registry: &mut Registry) {
    let machines = add_family(
        registry,
        "shard_machines",
        "Each shard's machines in each state",
    );
    let last_list = add_family(
        registry,
        "shard_last_list_timestamp_seconds",
        "When a shard last listed",
    );
    for shard in shards {
        let name = text::printable(&shard.id);
        for state in lifecycle::State::VARIANTS {
            let labels = vec![("shard", name.clone()), ("state", state.to_string())];
            machines
                .get_or_create(&labels)
                .set(to_float(shard.count(*state)));
        }
        if let Some(listed_at) = shard.listed_at {
            last_list
                .get_or_create(&vec![("shard", name)])
                .set(to_seconds(listed_at));
        }
    }
}

fn measure_stuck(overview: &Overview, registry: &mut Registry) {
    let stuck = add_family(
        registry,
        "stuck",
        "Machines and servers that need attention",
    );
    for code in Code::VARIANTS {
        let groups = overview.stuck.iter().filter(|group| group.code == *code);
        // A person is seeing to a held machine, so it counts only as held.
        let unheld = |group: &Stuck| {
            if *code == Code::Held {
                group.count
            } else {
                group.count - group.held
            }
        };
        let count: usize = groups.map(unheld).sum();
        let labels = vec![("reason", code.to_string())];
        stuck.get_or_create(&labels).set(to_float(count));
    }
}

fn measure_upkeep(overview: &Overview, registry: &mut Registry) {
    let counts = &overview.outdated;
    let outdated = add_family(
        registry,
        "outdated_machines",
        "Machines that differ from their offering, by what differs",
    );
    let by_part = Part::VARIANTS.iter().map(|part| {
        (
            part.to_string(),
            counts.by_part.get(part).copied().unwrap_or(0),
        )
    });
    let totals = [
        ("any".into(), counts.outdated),
        ("unknown".into(), counts.unknown),
    ];
    for (reason, count) in by_part.chain(totals) {
        outdated
            .get_or_create(&vec![("reason", reason)])
            .set(to_float(count));
    }
    let rolling = add_family(
        registry,
        "roll_machines",
        "The machines of each cluster's roll",
    );
    for roll in &overview.rolls.clusters {
        for (stage, count) in [
            ("queued", roll.queued),
            ("waiting", roll.waiting),
            ("evicting", roll.evicting),
            ("replaced", roll.replaced),
        ] {
            let labels = vec![
                ("cluster", text::printable(&roll.cluster)),
                ("stage", stage.into()),
            ];
            rolling.get_or_create(&labels).set(to_float(count));
        }
    }
}

fn measure_queue(queue: &Queue, registry: &mut Registry) {
    let depth = add_family(registry, "queue_depth", "Operations that have not ended");
    for (state, count) in queue.total.by_name() {
        let labels = vec![("state", state.to_owned())];
        depth.get_or_create(&labels).set(to_float(count));
    }
    add_gauge(
        registry,
        "queue_oldest_ready_seconds",
        "How long a due operation has waited for a worker",
        to_seconds(queue.oldest_ready_ms),
    );
}

fn measure_controllers(
    controllers: &BTreeMap<String, ControllerHealth>,
    now: Millis,
    registry: &mut Registry,
) {
    let last_success = add_family(
        registry,
        "loop_last_success_timestamp_seconds",
        "A background loop's last good pass",
    );
    let overdue = add_family(
        registry,
        "loop_overdue",
        "1 if a background loop keeps failing, or is late",
    );
    for (name, health) in controllers {
        let labels = vec![("loop", name.clone())];
        last_success
            .get_or_create(&labels)
            .set(to_seconds(health.last_good));
        overdue
            .get_or_create(&labels)
            .set(f64::from(health.is_overdue(now)));
    }
}

fn add_gauge(registry: &mut Registry, name: &str, help: &str, value: f64) {
    let gauge = FloatGauge::default();
    gauge.set(value);
    registry.register(name, help, gauge);
}

/// Registers a gauge that has labels, and returns it for the caller to fill.
fn add_family(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, FloatGauge> {
    let family = Family::<Labels, FloatGauge>::default();
    registry.register(name, help, family.clone());
    family
}

#[expect(clippy::cast_precision_loss, reason = "counts are far below 2^52")]
fn to_float(count: usize) -> f64 {
    count as f64
}

#[expect(clippy::cast_precision_loss, reason = "times are far below 2^52")]
fn to_seconds(millis: Millis) -> f64 {
    millis as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_that_the_internet_cannot_have_are_private() {
        for private in [
            "127.0.0.1",
            "::1",
            "10.2.0.7",
            "::ffff:192.168.1.1",
            "100.96.0.3",
            "fd00::1",
        ] {
            assert!(is_private(private.parse().unwrap()), "{private}");
        }
        for public in [
            "203.0.113.9",
            "::ffff:203.0.113.9",
            "100.128.0.1",
            "2001:db8::1",
        ] {
            assert!(!is_private(public.parse().unwrap()), "{public}");
        }
    }
}

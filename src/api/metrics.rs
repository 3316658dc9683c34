//! `/metrics`.

use std::{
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

use super::admin::Admin;
use crate::{
    domain::{code::Code, controller_health::ControllerHealth},
    store,
};

pub const METRIC_PREFIX: &str = "bigfleet_ovh";

/// Prometheus gives a scrape 10 s, and the process's own counters must arrive even if Redis hangs.
const FLEET_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Probes {
    pub admin: Admin,
    pub registry: Arc<Registry>,
    /// Front ends do, and workers are spared the memory.
    pub reports_fleet: bool,
    /// The default port is on every interface, for a kubelet's probes, and spend is not for the internet to read.
    pub shows_public_peers: bool,
}

type Sample = (Vec<(&'static str, String)>, f64);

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
    if !probes.shows_public_peers && !is_private(peer.ip()) {
        return (
            StatusCode::FORBIDDEN,
            "a public address is shown metrics only if --metrics-addr is given\n",
        )
            .into_response();
    }
    let mut now = Registry::with_prefix(METRIC_PREFIX);
    let is_ready = probes.admin.api.why_unavailable().is_none();
    gauge(
        &mut now,
        "store_ready",
        "1 if the store takes calls",
        [(vec![], f64::from(is_ready))],
    );
    if probes.reports_fleet && probes.admin.api.has_open_store() {
        // `store_ready` will tell of the failure.
        let _ = tokio::time::timeout(FLEET_TIMEOUT, measure_fleet(&probes.admin, &mut now)).await;
    }
    let mut text = String::new();
    let written = encode_registry(&mut text, &probes.registry)
        .and(encode_registry(&mut text, &now))
        .and(encode_eof(&mut text));
    written.expect("writing to a string cannot fail");
    (
        [(
            CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    )
        .into_response()
}

/// Every front end reports the same values, so a query takes their `max`.
#[expect(clippy::cast_precision_loss, reason = "counts are far below 2^52")]
async fn measure_fleet(admin: &Admin, to: &mut Registry) -> store::Result<()> {
    let overview = admin.overview().await?;
    let machines = overview.offerings.iter().flat_map(|offering| {
        let labels = |state: String| vec![("offering", offering.id.clone()), ("state", state)];
        offering
            .machines
            .iter()
            .map(move |(state, count)| (labels(state.to_string()), *count as f64))
    });
    gauge(to, "machines", "Machines in each state", machines);
    let by_offering = |value: fn(&super::admin::views::Offering) -> f64| {
        overview
            .offerings
            .iter()
            .map(move |offering| (vec![("offering", offering.id.clone())], value(offering)))
    };
    gauge(
        to,
        "spend_usd_per_hour",
        "What our servers cost, strays included",
        by_offering(|it| it.spend_usd_per_hour),
    );
    gauge(
        to,
        "withdrawn_slots",
        "Free slots that List leaves out",
        by_offering(|it| it.withdrawn as f64),
    );

    let stuck = Code::VARIANTS.iter().map(|code| {
        let count: usize = overview
            .stuck
            .iter()
            .filter(|group| group.code == *code)
            .map(|group| group.count)
            .sum();
        (vec![("reason", code.to_string())], count as f64)
    });
    gauge(
        to,
        "stuck",
        "Machines and servers that need attention",
        stuck,
    );

    let queue = &overview.queue;
    let depths = queue
        .total
        .by_name()
        .map(|(state, count)| (vec![("state", state.to_owned())], count as f64));
    gauge(to, "queue_depth", "Operations that have not ended", depths);
    let age = [(vec![], queue.oldest_ready_ms as f64 / 1000.0)];
    gauge(
        to,
        "queue_oldest_ready_seconds",
        "How long a due operation has waited for a worker",
        age,
    );
    let loops = admin.api.store.controllers().await?;
    let by_loop = |value: &dyn Fn(&ControllerHealth) -> f64| {
        loops
            .iter()
            .map(|(name, health)| (vec![("loop", name.clone())], value(health)))
            .collect::<Vec<_>>()
    };
    let last_good = by_loop(&|it| it.last_good as f64 / 1000.0);
    gauge(
        to,
        "loop_last_success_timestamp_seconds",
        "A background loop's last good pass",
        last_good,
    );
    let overdue = by_loop(&|it| f64::from(it.is_overdue(overview.now)));
    gauge(
        to,
        "loop_overdue",
        "1 if a background loop keeps failing, or is late",
        overdue,
    );
    let workers = overview
        .processes
        .iter()
        .filter(|process| process.concurrency > 0)
        .count();
    gauge(
        to,
        "workers",
        "Workers with a live heartbeat",
        [(vec![], workers as f64)],
    );
    Ok(())
}

fn gauge(
    registry: &mut Registry,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = Sample>,
) {
    let family = Family::<Vec<(&str, String)>, Gauge<f64, AtomicU64>>::default();
    for (labels, value) in samples {
        if labels.is_empty() {
            let alone = Gauge::<f64, AtomicU64>::default();
            alone.set(value);
            return registry.register(name, help, alone);
        }
        family.get_or_create(&labels).set(value);
    }
    registry.register(name, help, family);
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

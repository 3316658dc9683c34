//! What it costs to watch 5,000 Nodes in 50 clusters, when nothing is wrong.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Query, State},
    routing::get,
};
use futures::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    time::{Instant, sleep},
};

use crate::{
    measure::*,
    simulator::Simulator,
    support::{launch::Launch, *},
};

const CLUSTERS: usize = 50;
const NODES_IN_A_CLUSTER: usize = 100;
const NODES: usize = CLUSTERS * NODES_IN_A_CLUSTER;
/// A kubelet reports its Node's status every five minutes, even if nothing has changed.
const REPORT_EVERY: Duration = Duration::from_secs(300 / NODES_IN_A_CLUSTER as u64);
/// Two turns of the slowest controller that reads Nodes.
const MEASURED_FOR: Duration = Duration::from_mins(4);

/// Each cluster's Nodes, as JSON.
type Clusters = Arc<BTreeMap<String, Vec<String>>>;

/// Two providers find the same servers. One has no kubeconfigs, and so watches nothing.
pub async fn at_rest() {
    let simulator = Simulator::start().await;
    let offerings = format!("[{{flavor: b2-7, count: {NODES}}}]");
    let offerings = simulator.folder.write("offerings.yaml", offerings);
    let launch = simulator.aim(Launch::plain());
    let launch = launch.with(&format!("--price-refresh=0 --offerings={offerings}"));

    let clusters = plant_servers(&simulator, &launch).await;
    let node_bytes = clusters.values().next().unwrap()[0].len();
    let kubeconfigs = serve_clusters(&simulator, clusters).await;
    let stores = [Redis::start("").await, Redis::start("").await];
    let launches = [launch.clone(), launch.with(&kubeconfigs)];
    let providers = stores.iter().zip(launches).map(async |(redis, launch)| {
        let provider = redis.shared_by(launch).start().await;
        provider.has(NODES, Configured).await;
        provider
    });
    let providers = join_all(providers).await;
    // By then the first comparison with the Nodes has corrected each machine's size.
    sleep(Duration::from_mins(1)).await;

    let usage = providers
        .iter()
        .map(|provider| usage_of(provider.process.pid()));
    let usage = join_all(usage).await;
    assert_eq!(providers[1].ids(Configured).await.len(), NODES);
    let ((base_cpu, base_mib), (cpu, mib)) = (usage[0], usage[1]);
    println!(
        "watching {NODES} Nodes of {node_bytes} bytes in {CLUSTERS} clusters: {cpu:.2}% of a core and \
         {mib:.0} MiB; the same fleet, unwatched: {base_cpu:.2}% and {base_mib:.0} MiB"
    );
}

/// The share of a core in percent, and the most memory in MiB.
async fn usage_of(pid: u32) -> (f64, f64) {
    let (began, ticks_before) = (Instant::now(), cpu_ticks(pid));
    let mut most_mib = 0.0_f64;
    while began.elapsed() < MEASURED_FOR {
        most_mib = most_mib.max(resident_mib(pid));
        sleep(Duration::from_secs(1)).await;
    }
    (
        (cpu_ticks(pid) - ticks_before) / began.elapsed().as_secs_f64(),
        most_mib,
    )
}

/// Copies one real machine's server, since 5,000 joins over SSH would take a quarter of an hour.
async fn plant_servers(simulator: &Simulator, launch: &Launch) -> Clusters {
    let provider = launch.clone().start().await;
    let ids = provider.ids(Speculative).await;
    provider.drive(&ids[0], &KINDS[..2]).await;
    drop(provider);

    let mut cloud = simulator.cloud();
    let mut metadata = cloud.servers.pop().unwrap().metadata.clone();
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    for (index, id) in ids.iter().enumerate() {
        let cluster = format!("cluster-{}", index % CLUSTERS);
        metadata.insert("bigfleet-machine-id".into(), id.clone());
        metadata.insert("bigfleet-cluster".into(), cluster.clone());
        let server = cloud.plant(id, &metadata);
        clusters
            .entry(cluster)
            .or_default()
            .push(node(id, &server).to_string());
    }
    clusters.into()
}

/// With as many images as a kubelet lists, and the managed fields of its status.
fn node(name: &str, server: &str) -> Value {
    let images = (0..50).map(|index| {
        let names = [
            format!("registry.example/team/image-{index}@sha256:{index:064}"),
            format!("registry.example/team/image-{index}:v1.2.3"),
        ];
        json!({ "names": names, "sizeBytes": 123_456_789 })
    });
    let time = "2030-01-01T00:00:00Z";
    let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(|kind| {
        json!({
            "type": kind, "status": if kind == "Ready" { "True" } else { "False" },
            "reason": format!("KubeletHas{kind}"), "message": "kubelet is posting its status",
            "lastHeartbeatTime": time, "lastTransitionTime": time,
        })
    });
    let fields: BTreeMap<_, _> = (0..100)
        .map(|index| (format!("f:field-{index}"), json!({})))
        .collect();
    let size = json!({ "cpu": "2", "memory": "6Gi", "ephemeral-storage": "45Gi", "pods": "110" });
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {
            "name": name, "resourceVersion": "1",
            "labels": {
                "kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": "b2-7", "topology.kubernetes.io/zone": "GRA11",
            },
            "managedFields": [{ "manager": "kubelet", "operation": "Update", "fieldsV1": fields }],
        },
        "spec": { "providerID": format!("openstack:///{server}"), "podCIDR": "10.244.0.0/24" },
        "status": {
            "conditions": conditions, "allocatable": size, "capacity": size,
            "nodeInfo": { "systemUUID": server }, "images": images.collect::<Value>(),
        },
    })
}

/// Gives the flags that aim a provider at the clusters.
async fn serve_clusters(simulator: &Simulator, clusters: Clusters) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let names: Vec<_> = clusters.keys().map(String::as_str).collect();
    let flags = simulator.with_clusters(&names);
    for name in names {
        let file = format!("kubeconfigs/{name}.yaml");
        let kubeconfig = simulator.folder.read(&file).replace(&simulator.url, &url);
        simulator.folder.write(&file, kubeconfig);
    }
    let router = Router::new()
        .route("/kubernetes/{cluster}/api/v1/nodes", get(list_or_watch))
        .fallback(async || Json(json!({ "metadata": {}, "items": [] })))
        .with_state(clusters);
    tokio::spawn(axum::serve(listener, router).into_future());
    flags
}

async fn list_or_watch(
    State(clusters): State<Clusters>,
    Path(cluster): Path<String>,
    Query(query): Query<BTreeMap<String, String>>,
) -> Body {
    let nodes = clusters[&cluster].clone();
    if !query.contains_key("watch") {
        let number = |name: &str| query.get(name).map(|text| text.parse::<usize>().unwrap());
        let first = number("continue").unwrap_or(0);
        let end = number("limit").map_or(nodes.len(), |limit| nodes.len().min(first + limit));
        let next = (end < nodes.len()).then(|| end.to_string());
        let metadata = json!({ "resourceVersion": "1", "continue": next });
        let items = nodes[first..end].join(",");
        return format!(r#"{{"metadata": {metadata}, "items": [{items}]}}"#).into();
    }
    let reports = stream::iter(nodes).then(async |node| {
        sleep(REPORT_EVERY).await;
        Ok::<_, Infallible>(format!("{{\"type\": \"MODIFIED\", \"object\": {node}}}\n"))
    });
    let timeout = Duration::from_secs(query["timeoutSeconds"].parse().unwrap());
    Body::from_stream(reports.take_until(sleep(timeout)))
}

//! Unhealthy nodes are found, rebooted and replaced. `domain/upkeep/tests.rs` has the rules' details.

use std::time::Duration;

use serde_json::json;

use crate::{
    simulator::{Kubelet, Mischief, PodNetwork, Server, Takedown},
    support::{fleet::Fleet, *},
};

type Harm = fn(&mut Server);

fn rebooted(fleet: &Fleet) -> Vec<String> {
    fleet
        .disruptions(Takedown::Reboot)
        .into_iter()
        .map(|reboot| reboot.machine)
        .collect()
}

fn node(server: &mut Server) -> &mut serde_json::Value {
    &mut server.guest.node.as_mut().unwrap().1
}

#[tokio::test]
async fn a_killed_kubelet_is_rebooted_and_a_broken_one_is_replaced_across_a_restart() {
    let mut fleet = Fleet::of(2, "--reboot-wait=2s").await;
    let [killed, broken] = [0, 1].map(|index| fleet.server(index));
    fleet
        .simulator
        .cloud()
        .misbehave("POST .*/action", 1, Mischief::Refuse(503));
    fleet
        .simulator
        .cloud()
        .server(&killed)
        .harm_kubelet(Kubelet::Killed);
    fleet
        .simulator
        .until("the cure", |cloud| cloud.server(&killed).is_serving())
        .await;
    fleet.provider.is_untroubled().await;
    assert_eq!(fleet.simulator.cloud().count("nodes.*watch=true"), 1);

    fleet
        .simulator
        .cloud()
        .server(&broken)
        .harm_kubelet(Kubelet::Broken);
    // The finding lasts only for --reboot-wait, so a busy machine can miss it.
    until("the reboot to be on record", async || {
        let findings = json!(fleet.provider.findings().await).to_string();
        findings.contains("has been rebooted")
            || !fleet
                .provider
                .ids(Configured)
                .await
                .contains(&fleet.first[1])
    })
    .await;
    fleet.kill_and_restart().await;
    fleet.provider.retires(&fleet.first[1]).await;
    fleet.provider.has(2, Configured).await;
    assert_eq!(rebooted(&fleet), fleet.first);
    assert!(!fleet.simulator.live().contains(&broken));
    assert_eq!(fleet.simulator.cloud().members("prod").count(), 2);
    fleet.assert_no_pod_was_killed();
    let timeline = fleet
        .provider
        .order(&format!("describe {}", fleet.first[1]))
        .await;
    assert_has(
        &timeline,
        &["a reboot did not help", "console log", "Ready=Unknown"],
    );
    assert!(!timeline.contains("Needs attention"), "{timeline}");
    assert_has(
        &fleet.provider.order("audit").await,
        &["reboot-server", "repair", "delete-server"],
    );
}

#[tokio::test]
async fn a_clusters_view_shows_the_repair_that_is_under_way() {
    let fleet = Fleet::of(2, "--reboot-wait=1h").await;
    let broken = fleet.server(0);
    fleet
        .simulator
        .cloud()
        .server(&broken)
        .harm_kubelet(Kubelet::Broken);
    fleet.reports("node-unhealthy", "has been rebooted").await;
    let view = fleet.provider.admin("clusters?name=prod").await;
    assert_eq!(view["clusters"][0]["repairs"][0]["machine"], fleet.first[0]);
    let page = fleet.provider.page("clusters?name=prod").await;
    assert_has(
        page.split_once("<h2>Repairs").unwrap().1,
        &[&fleet.first[0], "reboot"],
    );
}

#[tokio::test]
async fn each_symptom_is_reported_in_its_own_words_and_repair_can_be_off() {
    let fleet = Fleet::of(7, "--repair=off --unhealthy-conditions=GpuLost").await;

    let harms: [(&str, Harm); 6] = [
        (
            "is not Ready: Ready=Unknown. It is not repaired, since --repair is off",
            |server| server.harm_kubelet(Kubelet::Killed),
        ),
        ("has the condition GpuLost=True", |server| {
            let conditions = node(server)["status"]["conditions"].as_array_mut().unwrap();
            conditions.push(json!({ "type": "GpuLost", "status": "True" }));
        }),
        ("has started none of its pods", |server| {
            server.guest.pod_network = PodNetwork::Broken
        }),
        ("has vanished", |server| {
            (server.guest.node, server.guest.may_run_pods) = (None, false)
        }),
        (
            "cannot be found, and its server runs a kubelet and pods",
            |server| server.guest.node = None,
        ),
        ("cordoned and empty", Server::cordon_and_evict),
    ];
    for (index, (_, harm)) in harms.iter().enumerate() {
        let server = fleet.server(index);
        harm(fleet.simulator.cloud().server(&server));
    }
    for (index, (words, _)) in harms.iter().enumerate() {
        let finding = fleet
            .provider
            .names("node-unhealthy", &fleet.first[index])
            .await;
        assert_has(finding["cause"].as_str().unwrap(), &[words]);
    }
    assert_eq!(
        fleet
            .provider
            .metric("stuck{reason=\"node-unhealthy\"}")
            .await
            .to_string(),
        "6"
    );
    assert_eq!(fleet.provider.ids(Configured).await, fleet.first);
    assert_eq!(rebooted(&fleet), [""; 0]);
}

#[tokio::test]
async fn pods_that_do_not_start_get_a_reboot_only_once_an_event_blames_the_node() {
    let fleet = Fleet::of(1, "--reboot-wait=1h").await;
    let server = fleet.server(0);
    fleet.simulator.cloud().server(&server).guest.pod_network = PodNetwork::Unused;
    fleet
        .reports("node-unhealthy", "may wait for an image")
        .await;
    {
        let mut cloud = fleet.simulator.cloud();
        cloud.server(&server).annotate("true");
        cloud.server(&server).guest.pod_network = PodNetwork::Broken;
    }
    fleet.reports("node-unhealthy", "has the annotation").await;
    assert_eq!(rebooted(&fleet), [""; 0]);
    fleet.simulator.cloud().server(&server).annotate("false");
    fleet.reports("node-unhealthy", "has been rebooted").await;
    assert_eq!(rebooted(&fleet), fleet.first);
}

#[tokio::test]
async fn a_server_that_is_not_as_its_record_says_is_not_rebooted() {
    let fleet = Fleet::of(1, "").await;
    let server = fleet.server(0);
    {
        let mut cloud = fleet.simulator.cloud();
        cloud
            .server(&server)
            .metadata
            .insert("bigfleet-cluster".into(), "another".into());
        cloud.server(&server).harm_kubelet(Kubelet::Killed);
    }
    fleet
        .reports("node-unhealthy", "is stamped for cluster \"another\"")
        .await;
    assert_eq!(rebooted(&fleet), [""; 0]);
}

#[tokio::test]
async fn with_no_kubeconfig_each_node_is_asked() {
    let folder = Folder::new();
    let no_files = format!("--kubeconfig-dir={} --time-scale=0.003", folder.path(""));
    let fleet = Fleet::of(2, &no_files).await;
    let [silent, broken] = [0, 1].map(|index| fleet.server(index));
    fleet.simulator.cloud().server(&silent).guest.refuses_logins = true;
    fleet
        .reports("node-unhealthy", "cannot be asked about its Node")
        .await;
    fleet.simulator.cloud().server(&silent).guest.refuses_logins = false;
    fleet
        .simulator
        .cloud()
        .server(&broken)
        .harm_kubelet(Kubelet::Broken);
    fleet.provider.retires(&fleet.first[1]).await;
    assert_eq!(rebooted(&fleet), fleet.first[1..]);
    assert_eq!(fleet.simulator.cloud().count("/kubernetes/"), 0);
}

/// Every kubelet loses touch. All but one come back at once, and the last takes `lag`.
async fn outlast_an_outage(flags: &str, outage: Duration, lag: Duration) {
    let fleet = Fleet::of(5, flags).await;
    let set_kubelet = |index, kubelet| {
        let server = fleet.server(index);
        fleet
            .simulator
            .cloud()
            .server(&server)
            .harm_kubelet(kubelet);
    };
    fleet.looks(1).await;
    fleet.simulator.cloud().clusters_away.insert("prod".into());
    (0..5).for_each(|index| set_kubelet(index, Kubelet::Killed));
    tokio::time::sleep(outage).await;
    fleet
        .reports("repair-stopped", "the API server is away")
        .await;
    (1..5).for_each(|index| set_kubelet(index, Kubelet::Works));
    fleet.simulator.cloud().clusters_away.clear();
    fleet.looks(2).await;
    tokio::time::sleep(lag).await;
    set_kubelet(0, Kubelet::Works);
    fleet.looks(2).await;
    fleet.provider.is_untroubled().await;
    assert_eq!(fleet.provider.ids(Configured).await, fleet.first);
    assert!(fleet.simulator.cloud().disruptions.is_empty());
}

/// The last kubelet is late for longer than `--unhealthy-after`, so only the calm saves it.
#[tokio::test]
async fn an_outage_of_an_api_server_reboots_and_replaces_nothing() {
    outlast_an_outage("", Duration::ZERO, Duration::from_millis(600)).await;
}

#[tokio::test]
#[ignore = "it takes ten minutes; ./dev roll runs it"]
async fn day_two_a_ten_minute_outage_reboots_and_replaces_nothing() {
    let defaults = "--time-scale=1 --unhealthy-after=10m --reboot-wait=5m --reconcile-interval=2m";
    outlast_an_outage(defaults, Duration::from_mins(10), Duration::from_mins(1)).await;
}

//! A Node that was emptied a while ago may have pods again.

use std::time::Duration;

use crate::{
    healing::{TO_CONFIGURED, TO_DRAINED, fleet},
    simulator::{Kubelet, Mischief, Simulator},
    support::*,
};

/// At the tests' time scale, twice as long as a cluster may be silent before weaker evidence will do.
const LONG_MS: u64 = 3000;

async fn assert_no_reset_for_long(
    simulator: &Simulator,
    provider: &Provider,
    id: &str,
    server: &str,
) {
    let began = provider.describe(id).await["now"].as_u64().unwrap();
    until("a long time to pass", async || {
        let now = provider.describe(id).await["now"].as_u64().unwrap();
        for command in &simulator.cloud().server(server).guest.commands {
            assert!(
                !(command.starts_with("start ") && command.contains("-reset")),
                "{command}"
            );
        }
        now > began + LONG_MS
    })
    .await;
}

#[tokio::test]
async fn a_kubectl_drain_that_ended_during_a_hold_is_no_proof_that_the_node_is_still_empty() {
    let (simulator, provider) = stage("").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    let drain_runs = || simulator.cloud().server(&server).guest.drain_runs;
    let with_first_check = drain_runs() + 1;
    simulator.cloud().drain_time = Duration::MAX;
    provider.send(&id, CallKind::Delete).await;
    until("the check to begin", async || {
        drain_runs() == with_first_check
    })
    .await;

    provider.order(&format!("hold {id}")).await;
    simulator.cloud().drain_time = Duration::ZERO;
    provider.order(&format!("release {id}")).await;
    provider.reaches(&id, Speculative).await;
    assert!(drain_runs() > with_first_check);
}

#[tokio::test]
async fn no_reset_hook_runs_on_the_word_of_a_kubectl_drain_that_ended_during_a_hold() {
    let (simulator, provider) = stage("").await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    simulator.cloud().drain_time = Duration::MAX;
    provider.send(&id, CallKind::Drain).await;
    provider.waits_on(&id, "kubectl drain is running").await;

    provider.order(&format!("hold {id}")).await;
    simulator.cloud().drain_time = Duration::ZERO;
    simulator.cloud().has_endless_reset_hook = true;
    provider.order(&format!("release {id}")).await;
    provider.waits_on(&id, "the reset hook is running").await;
    assert_eq!(simulator.cloud().server(&server).guest.drain_runs, 2);
}

#[tokio::test]
async fn a_kubectl_drain_that_refuses_is_no_silence_that_would_allow_a_reset() {
    let (simulator, provider) = stage("").await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    simulator.cloud().drains_that_succeed = 1;
    provider.send(&id, CallKind::Drain).await;
    provider.waits_on(&id, "kubectl drain").await;
    assert_no_reset_for_long(&simulator, &provider, &id, &server).await;

    simulator.cloud().drains_that_succeed = usize::MAX;
    provider.reaches(&id, Idle).await;
}

#[tokio::test]
async fn a_server_whose_kubectl_drain_refused_is_not_deleted_for_being_switched_off() {
    let (simulator, provider) = stage("--reconcile-interval=0").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    simulator.cloud().drains_that_succeed = 0;
    provider.send(&id, CallKind::Delete).await;
    provider.waits_on(&id, "kubectl drain").await;

    simulator.cloud().server(&server).become_("SHUTOFF");
    until("the cluster's silence to grow long", async || {
        assert_eq!(simulator.live(), [&*server]);
        let described = provider.describe(&id).await.to_string();
        described.contains("cannot be seen to be empty now")
    })
    .await;
}

/// During a hold, the Node is uncordoned and its pod gives way to one that tolerates a cordon. The
/// answer to the next cordon is lost.
async fn assert_eviction_begins_again(
    simulator: &Simulator,
    provider: &Provider,
    id: &str,
    server: &str,
) {
    provider.waits_on(id, "remains").await;
    provider.order(&format!("hold {id}")).await;
    until("its worker to let go", async || {
        let operations = provider.describe(id).await["operations"].clone();
        operations.as_array().unwrap().last().unwrap()["worker"].is_null()
    })
    .await;
    // By then the cordon is due for a check.
    assert_no_reset_for_long(simulator, provider, id, server).await;
    let evictions = {
        let mut cloud = simulator.cloud();
        cloud.server(server).uncordon_by_hand();
        cloud.server(server).guest.pod_tolerates_cordon = true;
        cloud.misbehave("^PATCH .*/nodes/", 1, Mischief::ActThenRefuse(500));
        cloud.count("/eviction")
    };
    provider.order(&format!("release {id}")).await;

    simulator
        .until("more evictions", |cloud| {
            cloud.count("/eviction") > evictions + 1
        })
        .await;
    let mut cloud = simulator.cloud();
    let (_, node) = cloud.server(server).guest.node.as_ref().unwrap();
    assert_eq!(node["spec"]["unschedulable"], true);
}

#[tokio::test]
async fn a_drain_begins_its_eviction_again_if_the_cordon_is_lifted() {
    let (simulator, provider) = stage_with_clusters(&["prod"], "--reconcile-interval=0").await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    simulator.cloud().blocks_evictions = true;
    provider.send(&id, CallKind::Drain).await;
    assert_eviction_begins_again(&simulator, &provider, &id, &server).await;
}

#[tokio::test]
async fn the_clean_up_of_a_failed_configure_begins_its_eviction_again_if_the_cordon_is_lifted() {
    let flags = "--reconcile-interval=0 --cool-down=0 --keep-failed=0";
    let (simulator, provider) = stage_with_clusters(&["prod"], flags).await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    simulator.cloud().blocks_evictions = true;
    simulator
        .cloud()
        .server(&server)
        .harm_kubelet(Kubelet::Broken);
    provider.send(&id, CallKind::Configure).await;
    provider.waits_on(&id, "is not Ready").await;
    provider.order(&format!("cancel {id} --yes")).await;
    assert_eviction_begins_again(&simulator, &provider, &id, &server).await;
}

/// Leaves a Drain waiting for its volumes, until the simulator forgets its rules. Meanwhile its Node
/// is uncordoned, and gets a pod that refuses to go.
async fn land_pod_after_eviction(simulator: &Simulator, provider: &Provider) -> (String, String) {
    let [(id, server)] = fleet(provider, TO_CONFIGURED).await;
    simulator
        .cloud()
        .misbehave("volumeattachments", usize::MAX, Mischief::Refuse(500));
    provider.send(&id, CallKind::Drain).await;
    until("the eviction to end", async || {
        provider.describe(&id).await["operations"][2]["position"]["step"] == "detach"
    })
    .await;
    let mut cloud = simulator.cloud();
    cloud.blocks_evictions = true;
    cloud.server(&server).uncordon_by_hand();
    (id, server)
}

async fn wait_until_pod_blocks_reset(provider: &Provider, id: &str) {
    until("the new pod to be found", async || {
        let described = provider.describe(id).await;
        assert_eq!(described["machine"]["state"], "DRAINING");
        let position = &described["operations"][2]["position"];
        position["step"] == "reset" && position["waiting"]["code"] == "drain-blocked"
    })
    .await;
}

#[tokio::test]
async fn a_pod_that_lands_after_the_eviction_is_evicted_even_if_it_tolerates_a_cordon() {
    let (simulator, provider) = stage_with_clusters(&["prod"], "--reconcile-interval=0").await;
    let (id, server) = land_pod_after_eviction(&simulator, &provider).await;
    simulator.cloud().server(&server).guest.pod_tolerates_cordon = true;
    simulator.cloud().forget_rules();
    wait_until_pod_blocks_reset(&provider, &id).await;
    assert_no_reset_for_long(&simulator, &provider, &id, &server).await;

    simulator.cloud().blocks_evictions = false;
    provider.reaches(&id, Idle).await;
}

#[tokio::test]
async fn one_request_that_hangs_is_no_silence_that_would_allow_a_reset() {
    let (simulator, provider) = stage_with_clusters(&["prod"], "--reconcile-interval=0").await;
    let (id, _) = land_pod_after_eviction(&simulator, &provider).await;
    {
        let mut cloud = simulator.cloud();
        cloud.forget_rules();
        let hang = Mischief::StallThenRefuse(Duration::from_millis(LONG_MS));
        cloud.misbehave("pods.*nodeName", 1, hang);
    }
    wait_until_pod_blocks_reset(&provider, &id).await;
}

#[tokio::test]
async fn a_pod_that_lands_after_the_eviction_keeps_the_reset_hook_away_even_if_its_cluster_falls_silent()
 {
    let (simulator, provider) = stage_with_clusters(&["prod"], "--reconcile-interval=0").await;
    let (id, server) = land_pod_after_eviction(&simulator, &provider).await;
    simulator.cloud().forget_rules();
    wait_until_pod_blocks_reset(&provider, &id).await;
    simulator.cloud().clusters_away.insert("prod".into());
    assert_no_reset_for_long(&simulator, &provider, &id, &server).await;

    simulator.cloud().blocks_evictions = false;
    simulator.cloud().clusters_away.clear();
    provider.reaches(&id, Idle).await;
}

//! A drained server takes nothing of one cluster into the next.

use serde_json::json;

use crate::{
    healing::{TO_DRAINED, fleet},
    simulator::{Mischief, Simulator},
    support::{process::Signal, *},
};

const REBUILD: &str = "^POST .*/action$";

async fn join(provider: &Provider, id: &str, cluster: &str) {
    provider.call(id, configure(cluster)).await.unwrap();
    provider.reaches(id, Configured).await;
}

#[tokio::test]
async fn a_disk_is_made_new_for_another_cluster_and_only_for_that() {
    let (simulator, provider) = stage_with_clusters(&["prod", "other"], "").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    provider
        .drive(&id, &[CallKind::Configure, CallKind::Drain])
        .await;
    assert_eq!(simulator.cloud().server(&server).rebuilds, 0);
    let first_key = simulator.cloud().server(&server).guest.given_key().unwrap();

    join(&provider, &id, "other").await;
    assert_has(&provider.order("audit").await, &["rebuild-server", &server]);
    let mut cloud = simulator.cloud();
    let server = cloud.server(&server);
    assert_eq!(
        (
            server.rebuilds,
            server.had_pods_when_deleted,
            server.guest.uses_own_key
        ),
        (1, false, true)
    );
    assert_ne!(
        server.guest.given_key().unwrap(),
        first_key,
        "the last cluster's pods could read that key"
    );
}

#[tokio::test]
async fn reuse_disks_keeps_it() {
    let (simulator, provider) = stage("--reuse-disks").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    join(&provider, &id, "other").await;
    assert_eq!(simulator.cloud().server(&server).rebuilds, 0);
}

#[tokio::test]
async fn a_rebuild_happens_once_whatever_becomes_of_its_answer_or_its_worker() {
    let (simulator, mut provider) = stage("--lease=500ms").await;
    let [dropped, refused, killed] = fleet(&provider, TO_DRAINED).await;
    for ((id, _), mischief) in [
        (&dropped, Mischief::ActThenDrop),
        (&refused, Mischief::Refuse(503)),
    ] {
        simulator.cloud().misbehave(REBUILD, 1, mischief);
        join(&provider, id, "other").await;
    }
    simulator
        .cloud()
        .misbehave(REBUILD, 1, Mischief::ActThenHang);
    provider.call(&killed.0, configure("other")).await.unwrap();
    simulator
        .until("the rebuild", |cloud| cloud.server(&killed.1).rebuilds > 0)
        .await;
    provider.restart(Signal::KILL, "").await;
    provider.reaches(&killed.0, Configured).await;
    assert!(
        simulator
            .cloud()
            .servers
            .iter()
            .all(|server| server.rebuilds == 1)
    );
}

#[tokio::test]
async fn a_store_that_is_lost_during_a_rebuild_still_reaches_the_server() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    simulator
        .cloud()
        .misbehave(REBUILD, 1, Mischief::ActThenHang);
    provider.call(&id, configure("other")).await.unwrap();
    simulator
        .until("the rebuild", |cloud| cloud.server(&server).rebuilds > 0)
        .await;
    provider.restart(Signal::KILL, "").await;
    join(&provider, &id, "other").await;
}

#[tokio::test]
async fn a_server_that_may_run_pods_keeps_its_disk() {
    let (simulator, redis) = tokio::join!(Simulator::start(), Redis::start(""));
    let launch = simulator
        .launch(&simulator.with_clusters(&["prod", "other"]))
        .with("--cool-down=1h");
    let provider = redis.shared_by(launch).start().await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    simulator.cloud().server(&server).uncordon_by_hand();
    simulator.cloud().misbehave(
        "/kubernetes/prod/api/v1/pods",
        usize::MAX,
        Mischief::Refuse(503),
    );
    provider.call(&id, configure("other")).await.unwrap();
    let error = redis.times_out(&provider, &id, "it runs a kubelet").await;
    assert_has(&error, &["at step prepare", "it runs a kubelet"]);
    assert!(simulator.cloud().server(&server).guest.node.is_some());
    assert_eq!(simulator.cloud().server(&server).rebuilds, 0);
}

#[tokio::test]
async fn a_server_joins_no_other_cluster_with_a_volume_of_its_last() {
    let (simulator, provider) = stage("").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    simulator.cloud().server(&server).data_volumes = 1;
    provider.call(&id, configure("other")).await.unwrap();
    provider.waits_on(&id, "still has a volume attached").await;
    simulator.cloud().server(&server).data_volumes = 0;
    provider.reaches(&id, Configured).await;
}

#[tokio::test]
async fn a_server_that_has_joined_some_cluster_gets_a_new_disk_though_nothing_says_which() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    simulator
        .cloud()
        .server(&server)
        .metadata
        .remove("bigfleet-last-cluster");
    provider.restart(Signal::KILL, "").await;
    join(&provider, &id, "other").await;
    assert_eq!(simulator.cloud().server(&server).rebuilds, 1);
}

#[tokio::test]
async fn a_boot_volume_that_nova_would_leave_as_it_is_joins_no_other_cluster() {
    let offerings = json!([{ "flavor": "b2-7", "count": 1, "boot_volume": { "size_gb": 50 } }]);
    let (simulator, provider) = stage_offering(offerings, "--cool-down=1h").await;
    assert_has(
        &provider.log(),
        &["lacks microversion 2.93", "--reuse-disks"],
    );
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    assert_has(
        &provider.fails(&id, configure("other")).await,
        &["needs a new boot volume", "[cannot-rebuild: "],
    );
    assert_eq!(simulator.cloud().server(&server).guest.hook_runs.len(), 1);
}

#[tokio::test]
async fn a_server_of_the_go_providers_with_an_unknown_past_gets_a_new_disk() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    simulator
        .cloud()
        .server(&server)
        .metadata
        .remove("bigfleet-operation");
    provider.restart(Signal::KILL, "").await;
    join(&provider, &id, "prod").await;
    assert_eq!(simulator.cloud().server(&server).rebuilds, 1);
}

//! `--max-spend`.

use futures::future::join_all;
use serde_json::json;

use crate::{
    simulator::Simulator,
    support::{launch::Launch, process::Signal, *},
};

#[tokio::test]
async fn a_thousand_creates_on_three_workers_launch_only_what_fits() {
    let (simulator, redis) = tokio::join!(Simulator::start(), Redis::start(""));
    let offerings = simulator.folder.write(
        "offerings.yaml",
        "[{flavor: b2-7, count: 1000, price: 0.1}]",
    );
    let api = redis.shared_by(Launch::quick()).with(&format!(
        "--role=api --region=GRA11 --allow-unauthenticated --offerings={offerings} --max-spend=0.7"
    ));
    // Waiting Creates ask again every 5 s, not every 250 ms.
    let worker = || redis.shared_by(simulator.launch("--role=worker --time-scale=1 --lease=10s"));
    let mut pool = join_all([api, worker(), worker(), worker()].map(Launch::start)).await;
    let api = pool.remove(0);
    until("the store to open", async || {
        api.probe("readyz").await.0 == 200
    })
    .await;
    api.has(7, Speculative).await;
    assert_has(
        &api.order("offerings").await,
        &["993: --max-spend has room for 7 more"],
    );

    let ids: Vec<_> = (0..1000)
        .map(|index| format!("ovh-public-b2-7-gra11-{index:03}-g1"))
        .collect();
    join_all(ids.iter().map(|id| api.send(id, CallKind::Create))).await;
    until("the rest to wait", async || {
        api.findings()
            .await
            .iter()
            .any(|finding| finding["code"] == "over-budget" && finding["count"] == 993)
    })
    .await;
    api.has(7, Idle).await;
    assert_eq!(simulator.cloud().count(LAUNCH), 7);
    assert_has(
        &api.order("status").await,
        &["$0.700 an hour, of at most $0.700"],
    );
}

#[tokio::test]
async fn a_kept_server_counts_and_a_create_with_no_room_fails_at_its_deadline() {
    let offerings = json!([
        { "flavor": "b2-7", "count": 1, "price": 1 },
        { "flavor": "c2-7", "count": 4, "price": 1, "create_timeout": "1s" },
        { "flavor": "b3-8", "count": 1, "capacity_type": "reserved" },
    ]);
    let (simulator, provider) = stage_offering(
        offerings,
        "--max-spend=1 --cool-down=0 --offering-back-off=1h",
    )
    .await;
    let [kept, reserved] = provider.slots().await;
    simulator.cloud().hook_status = 1;
    provider.drive(&kept, &[CallKind::Create]).await;
    provider.fails(&kept, configure("prod")).await;
    provider.names("over-budget", "ovh-public-c2-7-gra11").await;
    assert_eq!(provider.has(1, Speculative).await, [reserved.as_str()]);
    provider.drive(&reserved, &[CallKind::Create]).await;

    let late = [0, 1, 2].map(|index| format!("ovh-public-c2-7-gra11-00{index}-g1"));
    join_all(late.iter().map(|id| provider.send(id, CallKind::Create))).await;
    for id in &late {
        provider.retires(id).await;
        assert_has(
            &provider.describe(id).await.to_string(),
            &["timed out", "[over-budget: "],
        );
    }
    assert_eq!(simulator.cloud().count(LAUNCH), 2);

    // Those failures were not the offering's, so it does not back off.
    provider
        .order(&format!("retire {kept} --yes --why=test"))
        .await;
    provider.has(2, Speculative).await;
    provider.is_untroubled().await;
    assert!(
        !provider
            .admin("offerings")
            .await
            .to_string()
            .contains("timed out")
    );
}

#[tokio::test]
async fn a_launch_that_is_refused_gives_its_room_back_before_its_cool_down() {
    let (simulator, provider) = stage_offering(
        json!([{ "flavor": "b2-7", "count": 3, "price": 1 }]),
        "--max-spend=1 --cool-down=1h",
    )
    .await;
    simulator.cloud().quota = 0;
    provider
        .fails("ovh-public-b2-7-gra11-000-g1", Request::Create)
        .await;
    simulator.cloud().quota = -1;
    provider
        .drive("ovh-public-b2-7-gra11-001-g1", &[CallKind::Create])
        .await;
}

#[tokio::test]
async fn the_servers_of_a_store_that_has_no_meters_are_counted_before_any_launch() {
    let (simulator, mut provider, redis) = stage_with_redis("--flavor-price=b2-15=1").await;
    let [old, new] = provider.slots().await;
    provider.drive(&old, &[CallKind::Create]).await;
    provider.all_workflows("pause").await;
    provider.send(&new, CallKind::Create).await;
    provider.process.end(Signal::TERM).await;
    for key in ["meters", "spend", "meter-changes", "ledger"] {
        redis.run(&format!("DEL {PREFIX}{key}")).await;
    }
    provider.restart(Signal::KILL, "--max-spend=1.5").await;
    provider.all_workflows("resume").await;
    provider.waits_on(&new, "--max-spend has no room").await;
    assert_eq!(simulator.live().len(), 1);

    provider.drive(&old, &[CallKind::Delete]).await;
    provider.reaches(&new, Idle).await;
}

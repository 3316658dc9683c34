//! Offerings that cannot deliver step aside, and come back.

use std::collections::BTreeMap;

use serde_json::json;

use crate::support::*;

async fn listed(provider: &Provider, flavor: &str) -> Vec<String> {
    provider
        .ids(Speculative)
        .await
        .into_iter()
        .filter(|id| id.contains(flavor))
        .collect()
}

async fn lists(provider: &Provider, flavor: &str, count: usize) {
    until(&format!("{count} free slots of {flavor}"), async || {
        listed(provider, flavor).await.len() == count
    })
    .await;
}

fn cheap_and_dear() -> serde_json::Value {
    json!([{ "flavor": "b2-7", "count": 10 }, { "flavor": "c2-15", "count": 10 }])
}

#[tokio::test]
async fn no_stock_leaves_one_probe_so_the_shard_buys_something_else() {
    let (simulator, provider) =
        stage_offering(cheap_and_dear(), "--cool-down=0 --offering-back-off=1h").await;
    simulator.cloud().out_of_stock.insert("b2-7");
    let [first, .., last] = provider.slots::<10>().await;
    provider.send(&first, CallKind::Create).await;
    provider.retires(&first).await;
    lists(&provider, "b2-7", 1).await;
    assert_has(
        &provider.order("offerings").await,
        &["9: ", "No valid host"],
    );

    let mut shard = provider.shard("shard");
    until("the demand to be met", async || {
        shard.reconcile().await.unwrap();
        shard.act(&BTreeMap::from([("web", 3)])).await;
        shard.in_state(Configured, None).len() == 3
    })
    .await;
    lists(&provider, "b2-7", 0).await;
    simulator
        .until("the failed servers to go", |cloud| {
            cloud.live().all(|server| server.status != "ERROR")
        })
        .await;

    // An incremental shard never sees a slot go, so it may still buy one. Success brings them all
    // back.
    simulator.cloud().out_of_stock.clear();
    provider.drive(&last, &[CallKind::Create]).await;
    lists(&provider, "b2-7", 9).await;
}

#[tokio::test]
async fn three_failures_in_a_row_withdraw_an_offering_until_its_back_off_ends() {
    let (simulator, provider) =
        stage_offering(cheap_and_dear(), "--cool-down=1h --offering-back-off=3s").await;
    simulator.cloud().failing_builds = 1.0;
    for (at, id) in provider.slots::<3>().await.iter().enumerate() {
        provider.reconciles(1).await;
        assert_eq!(listed(&provider, "b2-7").await.len(), 10 - at);
        provider.fails(id, Request::Create).await;
    }
    provider.logs("free slots are withdrawn").await;
    provider.logs("free slots are listed again").await;
    lists(&provider, "b2-7", 7).await;
    assert_eq!(listed(&provider, "c2-15").await.len(), 10);
}

#[tokio::test]
async fn the_quota_limits_what_is_listed_and_raising_it_needs_no_person() {
    let (simulator, provider) =
        stage_offering(cheap_and_dear(), "--cool-down=1s --offering-back-off=500ms").await;
    simulator.cloud().quota = 3;
    lists(&provider, "b2-7", 3).await;
    simulator.cloud().quota = 1;
    lists(&provider, "b2-7", 1).await;
    let [last] = provider.slots().await;
    provider.drive(&last, &[CallKind::Create]).await;
    lists(&provider, "b2-7", 1).await;
    let [probe] = provider.slots().await;
    assert_has(
        &provider.fails(&probe, Request::Create).await,
        &["Quota exceeded for instances", "[over-quota: "],
    );
    simulator.cloud().quota = 50;
    lists(&provider, "b2-7", 9).await;
    lists(&provider, "c2-15", 10).await;
}

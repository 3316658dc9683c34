//! One loop asks Nova about all the servers that operations wait for.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;

use crate::support::*;

#[tokio::test]
async fn the_watchers_news_of_a_machines_earlier_server_does_not_fail_its_create() {
    let (simulator, provider, redis) = stage_with_redis("").await;
    let [id] = provider.slots().await;
    simulator.cloud().build_time = FOREVER;
    provider.send(&id, CallKind::Create).await;
    provider.waits_on(&id, "is in BUILD").await;

    // A watcher that was paused has read this alias before the slot was freed and bought again.
    let earlier = simulator.cloud().plant("earlier", &BTreeMap::new());
    redis
        .run(&format!("HSET {PREFIX}aliases {earlier} {id}"))
        .await;
    let operation = redis.operation_of(&id).await;
    let read_news = format!("HMGET {PREFIX}operation:{operation} seen sighting lease");
    until("a worker to act on the news", async || {
        // Each time, so that it stays the newest change.
        simulator.cloud().server(&earlier).vanish();
        let [seen, unclaimed, lease]: [Option<String>; 3] = redis.ask(&read_news).await;
        assert!(
            seen.is_some() || provider.get(&id).await.last_error.is_empty(),
            "the Create failed"
        );
        seen.is_some_and(|seen| seen.starts_with("Deleted"))
            && unclaimed.is_none()
            && lease.is_none()
    })
    .await;

    simulator.cloud().build_time = Duration::ZERO;
    provider.reaches(&id, Idle).await;
}

#[tokio::test]
async fn many_builds_share_the_watchers_polls() {
    let (simulator, provider) =
        stage("--seed-count=30 --time-scale=0.5 --reconcile-interval=0").await;
    simulator.cloud().build_time = Duration::from_secs(1);
    join_all(
        provider
            .ids(Speculative)
            .await
            .iter()
            .map(|id| provider.drive(id, &[CallKind::Create])),
    )
    .await;
    let cloud = simulator.cloud();
    assert_eq!(
        (
            cloud.count(LAUNCH),
            cloud.count("^GET .*/servers/[0-9a-f]{8}")
        ),
        (30, 0)
    );
}

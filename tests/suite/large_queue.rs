//! With over a thousand operations in flight, a front end answers from its own copy of them.

use futures::{StreamExt, stream};
use serde_json::json;

use crate::support::{launch::Launch, process::Signal, *};

const OPERATIONS: u64 = 1100;

/// Waits until the queue has so many operations that are ready, running and parked.
async fn counts(api: &Provider, expected: [u64; 3]) {
    until(&format!("the counts {expected:?}"), async || {
        let total = &api.admin("status").await["queue"];
        ["ready", "running", "parked"].map(|name| total[name].as_u64().unwrap()) == expected
    })
    .await;
}

#[tokio::test]
async fn the_copy_follows_every_kind_of_change() {
    let redis = Redis::start("appendfsync no").await;
    let launch = |flags: &str| redis.shared_by(Launch::quick()).with(flags).start();
    let api = launch(&format!("--role=api --seed-count={}", OPERATIONS + 1)).await;
    let ids = api.ids(Speculative).await;
    let (last, most) = ids.split_last().unwrap();
    stream::iter(most)
        .for_each_concurrent(32, async |id| drop(api.send(id, CallKind::Create).await))
        .await;
    counts(&api, [OPERATIONS, 0, 0]).await;
    api.send(last, CallKind::Create).await;
    let all = OPERATIONS + 1;
    counts(&api, [all, 0, 0]).await;

    let slow_worker = "--role=worker --concurrency=2 --fake-pace=1h --lease=1m";
    api.order("pause create").await;
    let mut worker = launch(slow_worker).await;
    counts(&api, [0, 0, all]).await;
    worker.process.end(Signal::TERM).await;

    api.order(&format!("hold {last}")).await;
    api.order("resume create").await;
    let mut worker = launch(slow_worker).await;
    until("a saved step", async || {
        let steps = api.admin("status").await["queue"]["steps"].clone();
        let mut steps = steps.as_array().unwrap().iter();
        steps.any(|step| step["step"] == "launch" && step["running"] == 2)
    })
    .await;
    worker.process.end(Signal::TERM).await;
    // A claim unparks one batch, and this worker soon had no room to claim more.
    let parked: u64 = redis.ask(&format!("ZCARD {PREFIX}parked")).await;
    assert!((2..all).contains(&parked));
    counts(&api, [all - parked, 0, parked]).await;

    api.order(&format!("release {last}")).await;
    counts(&api, [all - parked + 1, 0, parked - 1]).await;
    api.order(&format!("cancel --yes {last}")).await;
    api.names("by-operator", last).await;
    let retire = json!({ "action": "retire", "machines": [last] });
    assert_eq!(api.post_order(&retire).await.0, 200);
    let finding = api.names("by-operator", last).await;
    assert_has(&finding["next_step"].to_string(), &["it has been retired"]);
}

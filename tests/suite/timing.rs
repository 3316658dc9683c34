//! `--poll-interval` sets how often a waiting step looks again, and no other duration.

use crate::{
    healing::{TO_CONFIGURED, fleet},
    simulator::Simulator,
    support::*,
};

#[tokio::test]
async fn a_slow_poll_does_not_delay_the_warning_about_a_slow_step() {
    let provider = Provider::fake("--time-scale=1 --poll-interval=10s").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    provider
        .call(&id, configure("fault-readiness-block"))
        .await
        .unwrap();
    provider.waits_on(&id, "the node is not Ready").await;

    let described = provider.describe(&id).await;
    let position = &described["operations"][1]["position"];
    let overdue_after_ms =
        position["overdue_at"].as_u64().unwrap() - position["since"].as_u64().unwrap();
    assert_eq!(overdue_after_ms, 120_000);
}

#[tokio::test]
async fn a_quick_poll_does_not_skip_the_reset_hook() {
    let simulator = Simulator::start().await;
    let clusters = simulator.with_clusters(&["prod"]);
    let provider = simulator
        .provider(&format!("{clusters} --time-scale=1 --poll-interval=10ms"))
        .await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    simulator.cloud().boot_time = FOREVER;
    simulator.cloud().server(&server).guest.halt();

    provider.send(&id, CallKind::Drain).await;
    until("the reset step to outlast a hundred polls", async || {
        let described = provider.describe(&id).await;
        assert_eq!(described["machine"]["state"], "DRAINING");
        let position = &described["operations"][2]["position"];
        let a_second_on = position["since"].as_u64().map(|since| since + 1000);
        position["step"] == "reset" && described["now"].as_u64() > a_second_on
    })
    .await;

    simulator.cloud().boot_time = std::time::Duration::ZERO;
    provider.reaches(&id, Idle).await;
    let history = provider.describe(&id).await["operations"][2]["history"].to_string();
    assert!(
        !history.contains("went on without the reset hook"),
        "{history}"
    );
}

#[tokio::test]
async fn a_worker_with_little_to_do_does_not_slow_its_polls_of_a_step_that_is_on_time() {
    let provider = Provider::fake("--time-scale=1 --poll-interval=10ms").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    let blocked = configure("fault-readiness-block");
    provider.call(&id, blocked).await.unwrap();
    provider.waits_on(&id, "the node is not Ready").await;

    until("the wait to have lasted two seconds", async || {
        let described = provider.describe(&id).await;
        let now = u64::try_from(jiff::Timestamp::now().as_millisecond()).unwrap();
        let operation = &described["operations"][1];
        if operation["worker"].is_null() {
            assert!(operation["due"].as_u64() <= Some(now + 10), "{operation}");
        }
        operation["position"]["since"].as_u64().unwrap() + 2000 < now
    })
    .await;
}

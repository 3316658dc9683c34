//! A Delete ends only when its server is really gone.

use std::time::Duration;

use crate::{simulator::Mischief, support::*};

#[tokio::test]
async fn a_deletion_is_followed_and_sent_again_until_the_server_is_gone() {
    let (simulator, provider) = stage("").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    simulator.cloud().drops_deletes = true;
    simulator.cloud().delete_time = FOREVER;
    provider.send(&id, CallKind::Delete).await;
    simulator
        .until("a second delete", |cloud| cloud.count("^DELETE") >= 2)
        .await;
    simulator.cloud().behave();
    simulator
        .until("the deletion to begin", |cloud| {
            cloud.servers[0].task == Some("deleting")
        })
        .await;
    provider.reconciles(2).await;
    assert_eq!(provider.state(&id).await, Deleting);
    simulator.cloud().delete_time = Duration::ZERO;
    provider.reaches(&id, Speculative).await;
}

#[tokio::test]
async fn a_404_that_we_did_not_cause_does_not_end_a_delete() {
    let (simulator, provider) = stage("--lost-after=1h").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    simulator.cloud().denies_servers = true;
    provider.send(&id, CallKind::Delete).await;
    provider.waits_on(&id, "does not list it as deleted").await;
    simulator.cloud().behave();
    provider.reaches(&id, Speculative).await;
    assert!(simulator.live().is_empty());
}

#[tokio::test]
async fn one_404_after_a_dropped_deletion_does_not_end_a_delete() {
    let (simulator, provider) = stage("").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    simulator.cloud().drops_deletes = true;
    provider.send(&id, CallKind::Delete).await;
    simulator
        .until("a delete", |cloud| cloud.count("^DELETE") > 0)
        .await;
    {
        let mut cloud = simulator.cloud();
        cloud.drops_deletes = false;
        cloud.misbehave("^GET .*/servers/[0-9a-f-]{36}$", 1, Mischief::Refuse(404));
    }
    provider.reaches(&id, Speculative).await;
    assert!(simulator.live().is_empty());
}

//! A server is stopped, deleted or swapped for another while a call needs it.

use crate::{simulator::Kubelet, support::*};

#[tokio::test]
async fn a_new_server_at_an_old_address_configures_and_hears_nothing_meant_for_the_old_one() {
    let (simulator, provider) = stage("--reconcile-interval=0").await;
    let [old, new] = provider.slots().await;
    let gone = server_of(&provider.drive(&old, &[CallKind::Create]).await);
    simulator.cloud().server(&gone).vanish();
    let heir = server_of(&provider.drive(&new, &[CallKind::Create]).await);
    assert_eq!(
        provider.describe(&old).await["address"],
        provider.describe(&new).await["address"]
    );

    assert_has(
        &provider.fails(&old, configure("old")).await,
        &["was deleted, and not by us"],
    );
    provider.waits_on(&old, "its server is gone").await;
    assert!(simulator.cloud().server(&heir).guest.commands.is_empty());
    provider.drive(&new, &[CallKind::Configure]).await;
}

#[tokio::test]
async fn a_drain_that_waits_for_its_reset_hook_finds_out_that_the_server_is_gone() {
    let (simulator, provider) = stage("--time-scale=0.01").await;
    let [id] = provider.slots().await;
    let server = server_of(&provider.drive(&id, &KINDS[..2]).await);
    simulator.cloud().has_endless_reset_hook = true;
    provider.send(&id, CallKind::Drain).await;
    provider.waits_on(&id, "the reset hook is running").await;

    simulator.cloud().server(&server).delete_behind_our_back();
    let failed = provider.reaches(&id, Failed).await;
    assert_has(&failed.last_error, &["[server-lost"]);
}

#[tokio::test]
async fn a_configure_that_waits_for_its_node_finds_out_that_the_server_is_stopped_or_gone() {
    let (simulator, provider) = stage_with_clusters(&["prod"], "--time-scale=0.01").await;
    let [stopped, deleted] = provider.slots().await;
    let wait_for_node = async |id: &str| {
        let server = server_of(&provider.drive(id, &[CallKind::Create]).await);
        simulator
            .cloud()
            .server(&server)
            .harm_kubelet(Kubelet::Broken);
        provider.send(id, CallKind::Configure).await;
        provider.waits_on(id, "is not Ready").await;
        server
    };
    let servers = tokio::join!(wait_for_node(&stopped), wait_for_node(&deleted));

    simulator.cloud().server(&servers.0).become_("SHUTOFF");
    simulator
        .cloud()
        .server(&servers.1)
        .delete_behind_our_back();
    simulator.cloud().mend_kubelets();
    provider.reaches(&stopped, Configured).await;
    assert_has(
        &provider.reaches(&deleted, Failed).await.last_error,
        &["was deleted, and not by us"],
    );
}

#[tokio::test]
async fn a_server_with_another_host_key_is_sent_nothing_and_can_still_be_deleted() {
    let (simulator, provider) = stage("").await;
    let ids = provider.slots::<2>().await;
    for id in &ids {
        let server = server_of(&provider.drive(id, &[CallKind::Create]).await);
        let mut cloud = simulator.cloud();
        let guest = &mut cloud.server(&server).guest;
        guest.ignores_host_key = true;
        guest.logins = Vec::new();
        guest.halt();
    }
    assert_has(
        &provider.fails(&ids[0], configure("prod")).await,
        &["host key mismatch"],
    );
    provider.drive(&ids[1], &[CallKind::Delete]).await;
    assert!(
        simulator
            .cloud()
            .servers
            .iter()
            .all(|server| server.guest.logins.is_empty())
    );
}

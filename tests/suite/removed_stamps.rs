//! A server that names a Configure and has no stamp. Either a drain left no mark, or someone took a
//! node's stamp off.

use crate::{
    catching_up::restore_with_stamps_removed,
    healing::{TO_CONFIGURED, TO_DRAINED, fleet},
    simulator::Simulator,
    support::{process::Signal, *},
};

/// As the Go provider or an earlier version leaves it, or a drain that was killed between its two
/// writes.
fn remove_mark_of_drain(simulator: &Simulator, server: &str) {
    let mut cloud = simulator.cloud();
    let metadata = &mut cloud.server(server).metadata;
    metadata.remove("bigfleet-last-cluster");
    let operation = metadata.get_mut("bigfleet-cluster-operation").unwrap();
    *operation = operation.strip_prefix("drained:").unwrap().to_owned();
}

fn remove_stamp(simulator: &Simulator, server: &str) {
    simulator
        .cloud()
        .server(server)
        .metadata
        .remove("bigfleet-cluster")
        .unwrap();
}

async fn lose_store(provider: &mut Provider, flags: &str) {
    provider.restart(Signal::KILL, flags).await;
}

#[tokio::test]
async fn a_server_that_was_found_with_no_mark_of_its_drain_can_be_used_or_deleted() {
    for (flags, rebuilds) in [("", 1), ("--reuse-disks", 0)] {
        let simulator = Simulator::start().await;
        let mut provider = simulator.provider("").await;
        let [(used, used_server), (deleted, deleted_server)] = fleet(&provider, TO_DRAINED).await;
        remove_mark_of_drain(&simulator, &used_server);
        remove_mark_of_drain(&simulator, &deleted_server);
        lose_store(&mut provider, flags).await;

        provider.drive(&used, &[CallKind::Configure]).await;
        assert_eq!(simulator.cloud().server(&used_server).rebuilds, rebuilds);
        provider
            .drive(&used, &[CallKind::Drain, CallKind::Delete])
            .await;
        provider.drive(&deleted, &[CallKind::Delete]).await;
        assert!(simulator.live().is_empty());
    }
}

#[tokio::test]
async fn a_node_that_was_found_with_its_stamp_removed_is_not_deleted_for_its_silence() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("").await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    provider.process.end(Signal::KILL).await;
    remove_stamp(&simulator, &server);
    simulator.cloud().server(&server).guest.refuses_logins = true;

    let redis = Redis::start("").await;
    let provider = redis.shared_by(simulator.launch("")).start().await;
    provider.send(&id, CallKind::Delete).await;
    let reason = "cannot be seen to be empty now";
    assert_has(&redis.times_out(&provider, &id, reason).await, &[reason]);
    assert_eq!(simulator.live(), [server]);
}

#[tokio::test]
async fn a_node_that_was_found_with_its_stamp_removed_runs_no_hook_over_its_pods() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("--reuse-disks").await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    provider.process.end(Signal::KILL).await;
    remove_stamp(&simulator, &server);

    provider
        .launch
        .clone()
        .start()
        .await
        .drive(&id, &[CallKind::Configure])
        .await;
    assert_eq!(simulator.cloud().server(&server).guest.drain_runs, 1);
}

#[tokio::test]
async fn a_found_server_that_joined_after_the_backup_is_left_alone() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    lose_store(&mut provider, "").await;
    provider.reaches(&id, Idle).await;
    let backup = simulator.folder.path("backup.json");
    provider.order(&format!("export {backup}")).await;
    provider.drive(&id, &[CallKind::Configure]).await;

    let restored = restore_with_stamps_removed(&simulator, provider, &backup).await;
    assert_has(
        &restored.fails(&id, request(CallKind::Delete)).await,
        &["its stamp has been removed"],
    );
    assert!(simulator.cloud().server(&server).guest.may_run_pods);
}

#[tokio::test]
async fn a_late_stamp_between_a_drains_two_writes_is_removed_again() {
    let (simulator, provider) = stage("").await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    simulator.cloud().has_late_stamp = true;
    provider.drive(&id, &[CallKind::Drain]).await;
    assert_eq!(
        simulator
            .cloud()
            .server(&server)
            .metadata
            .get("bigfleet-cluster"),
        None
    );
    provider.drive(&id, &[CallKind::Configure]).await;
}

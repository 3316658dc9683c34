//! A store that is behind the world: restored from an older backup, or failed over to a replica
//! that lacked writes.

use serde_json::Value;

use crate::{
    healing::{TO_CONFIGURED, fleet},
    simulator::{Mischief, Simulator},
    support::{launch::Launch, process::Signal, *},
};

/// Each machine that has a server, with its state, cluster and server.
async fn occupied(provider: &Provider) -> Vec<(String, Option<State>, String, String)> {
    let machines = provider
        .all()
        .await
        .into_iter()
        .filter(|machine| machine.host.is_some());
    let mut lines: Vec<_> = machines
        .map(|machine| {
            (
                machine.id.clone(),
                machine.our_state(),
                machine.cluster.clone(),
                server_of(&machine),
            )
        })
        .collect();
    lines.sort();
    lines
}

/// One machine of each kind that `move_on` changes, and one that it does not.
async fn set_out(provider: &Provider) -> [String; 5] {
    let [(moved, _), (drained, _), (unchanged, _)] = fleet(provider, TO_CONFIGURED).await;
    let [(joined, _), (replaced, _)] = fleet(provider, &[CallKind::Create]).await;
    [moved, drained, joined, replaced, unchanged]
}

async fn move_on(provider: &Provider, [moved, drained, joined, replaced, _]: &[String; 5]) {
    provider.drive(moved, &[CallKind::Drain]).await;
    provider.call(moved, configure("new")).await.unwrap();
    provider.reaches(moved, Configured).await;
    provider.drive(drained, &[CallKind::Drain]).await;
    provider.drive(joined, &[CallKind::Configure]).await;
    provider
        .drive(
            replaced,
            &[CallKind::Delete, CallKind::Create, CallKind::Configure],
        )
        .await;
    let [(retired, _)] = fleet(provider, &[CallKind::Create]).await;
    provider.order(&format!("retire {retired} --yes")).await;
    provider.retires(&retired).await;
    // The first has a later generation.
    fleet::<2>(provider, TO_CONFIGURED).await;
}

async fn corrections(provider: &Provider) -> usize {
    let is_correction = |entry: &&Value| entry["action"] == "correct-record";
    provider
        .admin("audit")
        .await
        .as_array()
        .unwrap()
        .iter()
        .filter(is_correction)
        .count()
}

#[tokio::test]
async fn a_restored_backup_has_caught_up_with_its_servers_before_its_first_list() {
    let (simulator, mut provider) = stage("--cool-down=0").await;
    let machines = set_out(&provider).await;
    let backup = simulator.folder.path("backup.json");
    provider.order(&format!("export {backup}")).await;
    move_on(&provider, &machines).await;
    let truth = occupied(&provider).await;
    provider.process.end(Signal::TERM).await;

    let state = format!("--state={}", simulator.folder.path("restored"));
    assert_has(
        &cli(&format!("import {backup} {state}")).await.out,
        &["before it serves"],
    );
    simulator
        .cloud()
        .misbehave("servers/detail", 3, Mischief::Refuse(503));
    let restored = provider.launch.clone().with(&state).start().await;
    assert_eq!(
        (occupied(&restored).await, restored.all().await.len()),
        (truth, 32)
    );
    assert_eq!(corrections(&restored).await, 6);
    restored.reconciles(2).await;
    restored.is_untroubled().await;

    restored
        .drive(&machines[0], &[CallKind::Drain, CallKind::Delete])
        .await;
    restored.drive(&machines[1], &[CallKind::Configure]).await;
    assert!(
        simulator
            .cloud()
            .servers
            .iter()
            .all(|server| !server.had_pods_when_deleted)
    );
}

#[tokio::test]
async fn servers_that_were_deleted_after_a_backup_are_no_mass_loss() {
    let (simulator, mut provider) = stage("--cool-down=0").await;
    let machines = fleet::<3>(&provider, &[CallKind::Create]).await;
    let backup = simulator.folder.path("backup.json");
    provider.order(&format!("export {backup}")).await;
    for (id, _) in &machines {
        provider.drive(id, &[CallKind::Delete]).await;
    }
    provider.process.end(Signal::TERM).await;

    let state = format!("--state={}", simulator.folder.path("restored"));
    cli(&format!("import {backup} {state}")).await;
    let restored = provider.launch.clone().with(&state).start().await;
    assert!(restored.ids(Idle).await.is_empty());
    until("every slot to be free", async || {
        restored.ids(Speculative).await.len() == 32
    })
    .await;
}

#[tokio::test]
async fn work_that_was_in_flight_in_a_backup_is_not_done_again_to_a_server_that_has_moved_on() {
    let (simulator, mut provider) = stage("").await;
    let [(draining, _)] = fleet(&provider, TO_CONFIGURED).await;
    let [(configuring, _)] = fleet(&provider, &[CallKind::Create]).await;
    let [creating] = provider.slots().await;
    let backup = simulator.folder.path("backup.json");
    provider.all_workflows("pause").await;
    for (id, kind) in [
        (&draining, CallKind::Drain),
        (&configuring, CallKind::Configure),
        (&creating, CallKind::Create),
    ] {
        provider.send(id, kind).await;
    }
    provider.order(&format!("export {backup}")).await;
    provider.all_workflows("resume").await;
    for (id, state) in [
        (&draining, Idle),
        (&creating, Idle),
        (&configuring, Configured),
    ] {
        provider.reaches(id, state).await;
        provider
            .drive(
                id,
                &[if state == Idle {
                    CallKind::Configure
                } else {
                    CallKind::Drain
                }],
            )
            .await;
    }
    let truth = occupied(&provider).await;
    provider.process.end(Signal::TERM).await;

    let state = format!("--state={}", simulator.folder.path("restored"));
    cli(&format!("import {backup} {state}")).await;
    let restored = provider.launch.clone().with(&state).start().await;
    assert_eq!(occupied(&restored).await, truth);
    assert_eq!(
        restored.admin("queue").await["steps"],
        serde_json::json!([])
    );
}

/// Stops the provider, takes `bigfleet-cluster` off every server as a person might, and starts from
/// the backup.
pub async fn restore_with_stamps_removed(
    simulator: &Simulator,
    mut provider: Provider,
    backup: &str,
) -> Provider {
    provider.process.end(Signal::TERM).await;
    for server in &mut simulator.cloud().servers {
        server.metadata.remove("bigfleet-cluster");
    }
    let state = format!("--state={}", simulator.folder.path("restored"));
    cli(&format!("import {backup} {state}")).await;
    provider.launch.clone().with(&state).start().await
}

#[tokio::test]
async fn a_restored_configure_knows_its_own_join_by_what_is_left_of_its_stamp() {
    let simulator = Simulator::start().await;
    let key = simulator
        .folder
        .write("seal.key", "a key that opens the backup's blob too");
    let provider = simulator
        .provider(&format!("--secret-key-file={key}"))
        .await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    let backup = simulator.folder.path("backup.json");
    provider.order("pause configure").await;
    provider.send(&id, CallKind::Configure).await;
    provider.order(&format!("export {backup}")).await;
    provider.order("resume configure").await;
    provider.reaches(&id, Configured).await;

    let restored = restore_with_stamps_removed(&simulator, provider, &backup).await;
    restored.order("resume configure").await;
    restored.reaches(&id, Configured).await;
    let mut cloud = simulator.cloud();
    let server = cloud.server(&server);
    assert_eq!((server.rebuilds, server.guest.hook_runs.len()), (0, 1));
    assert_eq!(server.metadata["bigfleet-cluster"], "prod");
}

#[tokio::test]
async fn a_node_that_joined_after_the_backup_is_left_alone_though_its_stamp_was_removed() {
    let (simulator, provider) =
        stage_with_clusters(&["prod", "new"], "--keep-failed=0 --cool-down=0").await;
    let [(deleted, _), (configured, _)] = fleet(&provider, &[CallKind::Create]).await;
    let [(drained, _), (moved, _)] = fleet(&provider, TO_CONFIGURED).await;
    provider.drive(&drained, &[CallKind::Drain]).await;
    let backup = simulator.folder.path("backup.json");
    provider.order(&format!("export {backup}")).await;
    provider.drive(&moved, &[CallKind::Drain]).await;
    let calls = [
        (deleted, CallKind::Delete),
        (configured, CallKind::Configure),
        (drained, CallKind::Delete),
        (moved, CallKind::Drain),
    ];
    for (id, _) in &calls {
        provider.call(id, configure("new")).await.unwrap();
        provider.reaches(id, Configured).await;
    }

    let restored = restore_with_stamps_removed(&simulator, provider, &backup).await;
    for (id, call) in &calls {
        assert_has(
            &restored.fails(id, request(*call)).await,
            &["its stamp has been removed", "[server-in-use: "],
        );
    }
    assert!(
        simulator
            .cloud()
            .servers
            .iter()
            .all(|server| server.guest.may_run_pods && !server.had_pods_when_deleted)
    );
}

#[tokio::test]
async fn a_failover_that_lost_writes_is_caught_up_with_and_one_that_lost_none_changes_nothing() {
    let (simulator, mut redis) = tokio::join!(Simulator::start(), Redis::start("appendonly no"));
    let provider = redis
        .shared_by(simulator.launch("--cool-down=0 --shard-notice=5s --allow-lossy-redis"))
        .start()
        .await;
    let machines = set_out(&provider).await;
    redis.run("SAVE").await;
    move_on(&provider, &machines).await;
    let truth = occupied(&provider).await;
    redis.kill().await;
    redis.revive().await;
    until("the store to catch up", async || {
        occupied(&provider).await == truth
    })
    .await;

    redis.run("SAVE").await;
    let history: String = redis.ask(&format!("HGET {PREFIX}meta history")).await;
    redis.kill().await;
    redis.revive().await;
    until("another comparison", async || {
        let (now, gap): (String, Option<String>) = redis
            .ask(&format!("HMGET {PREFIX}meta history behind_since"))
            .await;
        now != history && gap.is_none()
    })
    .await;
    assert_eq!(
        (occupied(&provider).await, corrections(&provider).await),
        (truth, 6)
    );
}

#[tokio::test]
async fn a_node_that_was_drained_before_the_store_was_lost_is_uncordoned_when_it_joins_again() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("").await;
    let machines = fleet::<2>(
        &provider,
        &[CallKind::Create, CallKind::Configure, CallKind::Drain],
    )
    .await;
    // As the Go provider leaves one.
    simulator
        .cloud()
        .server(&machines[1].1)
        .metadata
        .remove("bigfleet-cluster-operation");
    provider.restart(Signal::KILL, "").await;
    for (id, server) in &machines {
        provider.drive(id, &[CallKind::Configure]).await;
        assert_has(
            simulator
                .cloud()
                .server(server)
                .guest
                .commands
                .last()
                .unwrap(),
            &["kubectl uncordon"],
        );
    }
}

#[tokio::test]
async fn a_server_that_was_stamped_and_never_joined_before_the_store_was_lost_can_be_drained() {
    let (simulator, mut provider) = stage_with_clusters(&["prod"], "").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    simulator
        .cloud()
        .server(&server)
        .metadata
        .insert("bigfleet-cluster".into(), "prod".into());
    // From an earlier life.
    simulator.cloud().server(&server).guest.has_kubelet = true;
    provider.restart(Signal::KILL, "").await;
    assert_eq!(provider.state(&id).await, Configured);
    provider
        .drive(&id, &[CallKind::Drain, CallKind::Delete])
        .await;
}

/// Leaves one machine CREATING in a new store, which knows of it only from its server.
async fn lose_store_during_a_build(
    simulator: &Simulator,
    launch: Launch,
) -> (Provider, Redis, String) {
    simulator.cloud().build_time = FOREVER;
    let mut first = launch.clone().start().await;
    let [id] = first.slots().await;
    first.send(&id, CallKind::Create).await;
    first.waits_on(&id, "is in BUILD").await;
    first.process.end(Signal::KILL).await;

    let redis = Redis::start("").await;
    let provider = redis.shared_by(launch).start().await;
    provider.waits_on(&id, "is in BUILD").await;
    (provider, redis, id)
}

#[tokio::test]
async fn a_build_that_is_found_has_its_offerings_create_timeout() {
    let simulator = Simulator::start().await;
    let offerings = simulator.folder.write(
        "offerings.yaml",
        "[{flavor: b2-7, count: 1, create_timeout: 2h}]",
    );
    let launch = simulator.launch(&format!("--offerings={offerings}"));
    let (provider, redis, id) = lose_store_during_a_build(&simulator, launch).await;
    assert_has(
        &redis.times_out(&provider, &id, "is in BUILD").await,
        &["create timed out after 2h"],
    );
}

#[tokio::test]
async fn a_build_that_is_found_is_reported_when_it_takes_too_long() {
    let simulator = Simulator::start().await;
    let launch = simulator.launch("--time-scale=0.01");
    let (provider, _redis, id) = lose_store_during_a_build(&simulator, launch).await;
    assert_has(
        provider.names("slow", &id).await["cause"].as_str().unwrap(),
        &["create at active", "is in BUILD"],
    );
}

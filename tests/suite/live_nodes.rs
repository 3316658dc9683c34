//! Ways in which a node that runs pods could come to harm, and does not.

use std::time::Duration;

use serde_json::json;

use crate::{
    healing::{TO_CONFIGURED, TO_DRAINED, fleet},
    simulator::{Mischief, OTHER_PROJECT, Simulator},
    support::{process::Signal, *},
};

const DELETION: &str = "^DELETE .*/servers/[^/]+$";

fn mark(simulator: &Simulator, server: &str, key: &str, value: &str) {
    simulator
        .cloud()
        .server(server)
        .metadata
        .insert(format!("bigfleet-{key}"), value.into());
}

#[tokio::test]
async fn a_hook_that_joined_and_then_failed_is_drained_though_its_stamp_has_gone() {
    let (simulator, provider) = stage("--cool-down=0").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    simulator.cloud().hook_status = 7;
    simulator.cloud().joins_regardless = true;
    provider.fails(&id, configure("prod")).await;
    provider.waits_on(&id, "for diagnosis").await;
    simulator
        .cloud()
        .server(&server)
        .metadata
        .remove("bigfleet-cluster");
    provider.order(&format!("retire {id} --yes")).await;
    provider.retires(&id).await;
    let mut cloud = simulator.cloud();
    let server = cloud.server(&server);
    assert_eq!(
        (
            server.had_pods_when_deleted,
            &*server.metadata["bigfleet-cluster"]
        ),
        (false, "prod")
    );
}

#[tokio::test]
async fn nothing_is_done_to_a_server_with_a_stamp_or_an_owner_that_its_record_lacks() {
    let (simulator, provider) = stage("--keep-failed=0 --cool-down=0").await;
    let cases = [
        (&[CallKind::Create][..], "cluster", CallKind::Configure),
        (&[CallKind::Create], "owner", CallKind::Delete),
        (&[CallKind::Create], "machine-id", CallKind::Delete),
        (TO_CONFIGURED, "cluster", CallKind::Drain),
        (TO_CONFIGURED, "cluster-operation", CallKind::Drain),
        (TO_DRAINED, "cluster", CallKind::Configure),
    ];
    for (past, key, call) in cases {
        let [(id, server)] = fleet(&provider, past).await;
        mark(&simulator, &server, key, "someone-elses");
        let observe = || {
            let mut cloud = simulator.cloud();
            let server = cloud.server(&server);
            let changes = server
                .guest
                .commands
                .iter()
                .filter(|command| command.starts_with("start") || command.contains("kubectl"));
            (server.metadata.clone(), changes.count(), server.deleter)
        };
        let before = observe();
        provider.names("server-in-use", &id).await;
        assert_has(
            &provider.fails(&id, request(call)).await,
            &["[server-in-use: "],
        );
        until("its clean-up to give up", async || {
            provider.describe(&id).await["stuck"]
                .to_string()
                .contains(". Now ")
        })
        .await;
        assert_eq!(observe(), before, "{key}, {call}");
    }
}

#[tokio::test]
async fn a_stamp_that_a_person_sets_after_a_drain_is_not_taken_for_our_spent_one() {
    let (simulator, provider) = stage("--cool-down=0").await;
    let [(by_hand, rejoined), (late, written_late)] = fleet(&provider, TO_CONFIGURED).await;
    let stamped = simulator.cloud().server(&written_late).metadata.clone();
    for id in [&by_hand, &late] {
        provider.drive(id, &[CallKind::Drain]).await;
    }
    mark(&simulator, &rejoined, "cluster", "prod");
    simulator.cloud().server(&written_late).metadata = stamped;

    assert_has(
        &provider.fails(&by_hand, Request::Delete).await,
        &["is stamped for cluster \"prod\""],
    );
    provider.drive(&late, &[CallKind::Delete]).await;
    provider.waits_on(&by_hand, "is stamped").await;
    assert_eq!(simulator.live(), [rejoined]);
}

#[tokio::test]
async fn only_a_launch_that_the_store_knows_is_deleted_and_not_during_a_pause() {
    let (simulator, provider) = stage("").await;
    provider.order("pause delete").await;
    simulator.cloud().lists_nothing = true;
    simulator
        .cloud()
        .misbehave(LAUNCH, 1, Mischief::ActThenDrop);
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    let duplicate = simulator.live().remove(0);
    let marks = simulator.cloud().server(&server).metadata.clone();
    let copy = simulator.cloud().plant(&id, &marks);
    simulator.cloud().behave();
    provider.names("stray-server", &duplicate).await;
    assert_eq!(simulator.cloud().count(DELETION), 0);

    provider.order("resume delete").await;
    provider.drive(&id, &[CallKind::Delete]).await;
    until("the duplicate to go", async || simulator.live() == [&*copy]).await;
    provider.reconciles(2).await;
    assert_eq!(
        provider.finding("stray-server").await["subjects"],
        json!([{ "kind": "server", "id": copy }])
    );
    let audit = provider.order("audit").await;
    assert_has(
        &audit,
        &[
            &format!("{duplicate}: it is a duplicate"),
            &format!("{server}: it never joined"),
        ],
    );
    assert_eq!(audit.matches("delete-server").count(), 2);
}

#[tokio::test]
async fn two_processes_of_one_name_with_no_state_leave_each_others_servers_alone() {
    let simulator = Simulator::start().await;
    let (first, second) = tokio::join!(simulator.provider(""), simulator.provider(""));
    let [(_, one)] = fleet(&first, &[CallKind::Create]).await;
    let [(_, other)] = fleet(&second, &[CallKind::Create]).await;
    tokio::join!(
        first.names("stray-server", &other),
        second.names("stray-server", &one)
    );
    assert_eq!(simulator.live(), [one, other]);
}

#[tokio::test]
async fn a_drained_node_that_is_in_use_again_is_neither_deleted_nor_moved() {
    let (simulator, provider) =
        stage_with_clusters(&["prod", "next"], "--cool-down=0 --keep-failed=0").await;
    let machines = fleet::<2>(&provider, TO_DRAINED).await;
    for ((id, server), call) in machines.iter().zip([Request::Delete, configure("next")]) {
        simulator.cloud().server(server).uncordon_by_hand();
        assert_has(
            &provider.fails(id, call).await,
            &[&format!("has shop/{id}"), "[server-in-use: "],
        );
        provider.waits_on(id, "is in use again").await;
        let mut cloud = simulator.cloud();
        let (cluster, node) = cloud.server(server).guest.node.clone().unwrap();
        assert_eq!(
            (&*cluster, &node["spec"]["unschedulable"]),
            ("prod", &json!(false))
        );
    }
    // Nor when it is switched off, and its cluster has stopped saying so.
    simulator
        .cloud()
        .misbehave("/kubernetes/", usize::MAX, Mischief::Refuse(503));
    for (id, server) in &machines {
        simulator.cloud().server(server).become_("SHUTOFF");
        provider
            .waits_on(id, "cannot be seen to be empty now: the cluster would not")
            .await;
        provider.waits_on(id, "; and SSH").await;
    }
    simulator.cloud().behave();
    assert_eq!(simulator.cloud().count(DELETION), 0);

    let (id, server) = &machines[0];
    {
        let mut cloud = simulator.cloud();
        let guest = &mut cloud.server(server).guest;
        guest.node.as_mut().unwrap().1["spec"]["unschedulable"] = true.into();
        guest.may_run_pods = false;
    }
    provider.retires(id).await;
}

#[tokio::test]
async fn one_bad_answer_from_its_last_cluster_does_not_let_a_node_in_use_be_moved() {
    let (simulator, provider) = stage_with_clusters(&["prod", "next"], "--time-scale=0.5").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    simulator.cloud().server(&server).uncordon_by_hand();
    simulator
        .cloud()
        .misbehave("/kubernetes/prod/api/v1/pods", 1, Mischief::Refuse(500));
    assert_has(
        &provider.fails(&id, configure("next")).await,
        &["is in use again", "[server-in-use: "],
    );
}

/// Two tries each spend longer on Nova than we wait for a silent cluster, and then get a bad answer
/// from the cluster.
fn hold_up_two_tries(simulator: &Simulator) {
    simulator.cloud().misbehave(
        "^GET .*/servers/[0-9a-f-]{36}$",
        2,
        Mischief::Delay(Duration::from_secs(2)),
    );
    simulator
        .cloud()
        .misbehave("/kubernetes/prod/api/v1/pods", 2, Mischief::Refuse(500));
}

#[tokio::test]
async fn time_lost_elsewhere_is_no_silence_of_the_cluster_that_would_allow_a_deletion() {
    let (simulator, provider) = stage_with_clusters(&["prod"], "--reconcile-interval=0").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    simulator.cloud().server(&server).uncordon_by_hand();
    simulator.cloud().server(&server).become_("SHUTOFF");
    hold_up_two_tries(&simulator);
    assert_has(
        &provider.fails(&id, request(CallKind::Delete)).await,
        &["is in use again", "[server-in-use: "],
    );
    assert_eq!(simulator.live(), [server]);
}

#[tokio::test]
async fn time_lost_elsewhere_is_no_silence_of_the_cluster_that_would_allow_a_move() {
    let (simulator, provider) =
        stage_with_clusters(&["prod", "next"], "--reconcile-interval=0 --reuse-disks").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    simulator.cloud().server(&server).uncordon_by_hand();
    hold_up_two_tries(&simulator);
    assert_has(
        &provider.fails(&id, configure("next")).await,
        &["still in use in its last cluster"],
    );
}

#[tokio::test]
async fn a_server_that_was_found_with_no_marks_of_its_past_is_drained_before_it_is_deleted() {
    let simulator = Simulator::start().await;
    let mut provider = simulator.provider("").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    provider.process.end(Signal::KILL).await;
    // As the Go provider leaves one.
    simulator
        .cloud()
        .server(&server)
        .metadata
        .remove("bigfleet-cluster-operation");
    simulator.cloud().server(&server).uncordon_by_hand();
    provider
        .launch
        .clone()
        .start()
        .await
        .drive(&id, &[CallKind::Delete])
        .await;
    assert!(!simulator.cloud().server(&server).had_pods_when_deleted);
}

#[tokio::test]
async fn a_drain_that_an_earlier_version_kept_no_note_of_fails_no_configure() {
    let (_simulator, provider, redis) = stage_with_redis("").await;
    let [(id, _)] = fleet(&provider, TO_DRAINED).await;
    let mut host: serde_json::Value = redis
        .ask::<String>(&format!("HGET {PREFIX}machine:{id} host"))
        .await
        .parse()
        .unwrap();
    host.as_object_mut()
        .unwrap()
        .retain(|name, _| !name.contains("drained"));
    redis
        .run(&format!("HSET {PREFIX}machine:{id} host '{host}'"))
        .await;
    provider
        .drive(
            &id,
            &[CallKind::Configure, CallKind::Drain, CallKind::Delete],
        )
        .await;
}

#[tokio::test]
async fn a_drained_server_waits_for_a_word_on_its_pods() {
    let (simulator, provider) = stage_with_clusters(&["prod"], "").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    simulator
        .cloud()
        .misbehave("/kubernetes/", usize::MAX, Mischief::Refuse(503));
    provider.send(&id, CallKind::Delete).await;
    provider
        .waits_on(&id, "cannot be seen to be empty now")
        .await;
    provider.names("server-in-use", &id).await;
    assert_eq!(simulator.cloud().count(DELETION), 0);
    // The server's own word will do.
    simulator.cloud().server(&server).guest.has_kubelet = false;
    provider.reaches(&id, Speculative).await;
}

#[tokio::test]
async fn trusting_the_hook_a_drained_node_is_drained_again_before_it_is_deleted() {
    let (simulator, provider) = stage("").await;
    let [(id, server)] = fleet(&provider, TO_DRAINED).await;
    simulator.cloud().server(&server).uncordon_by_hand();
    provider.drive(&id, &[CallKind::Delete]).await;
    assert!(!simulator.cloud().server(&server).had_pods_when_deleted);
}

#[tokio::test]
async fn the_credentials_of_another_project_are_refused_at_start_up_and_at_a_renewal() {
    let simulator = Simulator::start().await;
    let use_project = |project: &str| simulator.folder.write("secret/OS_TENANT_ID", project);
    for (name, value) in simulator
        .launch("")
        .env
        .iter()
        .filter(|(name, _)| name.starts_with("OS_"))
    {
        simulator.folder.write(&format!("secret/{name}"), value);
    }
    use_project(OTHER_PROJECT);
    let flags = format!(
        "--os-credentials={} --state={}",
        simulator.folder.path("secret"),
        simulator.folder.path("state")
    );
    let mut provider = simulator
        .launch(&flags)
        .with("--lost-after=0")
        .start()
        .await;
    // With no server yet, it may still change its mind.
    use_project("project");
    provider.restart(Signal::TERM, "").await;
    let machines = fleet::<2>(&provider, TO_CONFIGURED).await;

    use_project(OTHER_PROJECT);
    simulator.cloud().tokens.clear();
    let [free] = provider.slots().await;
    provider.send(&free, CallKind::Create).await;
    provider.names("wrong-project", &free).await;
    provider.reconciles(3).await;
    use_project("project");
    provider.reaches(&free, Idle).await;
    assert_eq!(provider.ids(Configured).await, machines.map(|(id, _)| id));
    assert!(
        simulator
            .cloud()
            .servers
            .iter()
            .all(|server| server.region != OTHER_PROJECT)
    );

    use_project(OTHER_PROJECT);
    provider.process.end(Signal::TERM).await;
    assert_has(
        &provider.launch.refusal().await,
        &[
            "the store's servers are in project project",
            "[wrong-project: ",
        ],
    );
}

#[tokio::test]
async fn a_store_that_does_not_know_its_project_yet_believes_only_one_that_has_its_servers() {
    let (simulator, mut provider, redis) = stage_with_redis("--lost-after=0").await;
    let [(id, _)] = fleet(&provider, TO_CONFIGURED).await;
    provider.process.end(Signal::TERM).await;
    redis.run(&format!("DEL {PREFIX}project")).await;
    let mut mistaken = provider
        .launch
        .clone()
        .env("OS_TENANT_ID", OTHER_PROJECT)
        .start()
        .await;
    let [free] = mistaken.slots().await;
    mistaken.send(&free, CallKind::Create).await;
    mistaken.names("wrong-project", &free).await;
    mistaken.reconciles(3).await;
    assert_eq!(
        (mistaken.state(&id).await, simulator.live().len()),
        (Configured, 1)
    );

    mistaken.process.end(Signal::TERM).await;
    provider
        .launch
        .clone()
        .start()
        .await
        .reaches(&free, Idle)
        .await;
}

#[tokio::test]
async fn an_error_that_passes_fails_no_machine_at_rest_or_at_work() {
    let (simulator, provider) = stage("--lost-after=1h").await;
    let [(bound, bound_server)] = fleet(&provider, TO_CONFIGURED).await;
    let [(idle, idle_server)] = fleet(&provider, &[CallKind::Create]).await;
    for server in [&bound_server, &idle_server] {
        simulator
            .cloud()
            .server(server)
            .break_down("the migration failed");
    }
    provider.send(&idle, CallKind::Configure).await;
    provider.waits_on(&idle, "is in ERROR").await;
    provider.names("server-error", &bound).await;
    provider.reconciles(2).await;
    for server in [&bound_server, &idle_server] {
        simulator.cloud().server(server).become_("ACTIVE");
    }
    provider.reaches(&idle, Configured).await;
    provider.is_untroubled().await;
    assert_eq!(provider.state(&bound).await, Configured);
}

#[tokio::test]
async fn a_server_that_nova_still_lists_is_not_lost_for_its_404s() {
    let (simulator, provider) = stage("--reconcile-interval=0 --lost-after=100ms").await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    simulator.cloud().misbehave(
        &format!("^GET .*/servers/{server}$"),
        3,
        Mischief::Refuse(404),
    );
    provider.drive(&id, &[CallKind::Drain]).await;
    // A server that has been taken for gone is not looked for again.
    assert_eq!(simulator.cloud().count("name=.*changes-since=1970"), 3);
}

//! What the reconciler and Recycle put right by themselves, and what they leave to a person.

use std::collections::BTreeMap;

use futures::future::join_all;
use rand::{SeedableRng, rngs::StdRng, seq::IteratorRandom};

use crate::{
    simulator::{Deleter, Mischief, Simulator},
    support::{process::Signal, *},
};

pub const TO_CONFIGURED: &[CallKind] = &[CallKind::Create, CallKind::Configure];
pub const TO_DRAINED: &[CallKind] = &[CallKind::Create, CallKind::Configure, CallKind::Drain];
const WRITES: &str = "^(POST|DELETE) /compute";

/// Each machine with its server.
pub async fn fleet<const N: usize>(
    provider: &Provider,
    kinds: &[CallKind],
) -> [(String, String); N] {
    let ids = provider.slots::<N>().await;
    let machines = join_all(ids.iter().map(|id| provider.drive(id, kinds))).await;
    std::array::from_fn(|at| (ids[at].clone(), server_of(&machines[at])))
}

#[tokio::test]
async fn passing_and_unknown_statuses_touch_nothing_and_a_quiet_fleet_stays_silent() {
    let (simulator, provider) = stage("--reconcile-interval=10ms").await;
    let machines = fleet::<5>(&provider, TO_CONFIGURED).await;
    for ((_, server), status) in
        machines
            .iter()
            .zip(["REBOOT", "MIGRATING", "UNKNOWN", "HIBERNATING", "RESCUE"])
    {
        simulator.cloud().server(server).become_(status);
    }
    assert_has(
        provider.finding("server-busy").await["cause"]
            .as_str()
            .unwrap(),
        &["is in RESCUE"],
    );
    let observe = async || {
        let lines = provider
            .log()
            .lines()
            .filter(|line| !line.contains("msg=rpc"))
            .count();
        let writes = simulator.cloud().count(WRITES);
        (provider.revision().await, lines, writes)
    };
    let before = observe().await;
    provider.reconciles(100).await;
    assert_eq!(observe().await, before);
    assert_eq!(provider.ids(Configured).await.len(), 5);
}

#[tokio::test]
async fn each_dormant_status_is_woken_and_a_repair_that_recurs_is_stopped() {
    let (simulator, provider) = stage("").await;
    let machines = fleet::<4>(&provider, TO_CONFIGURED).await;
    let stop = async |server: &str, status| {
        simulator.cloud().server(server).become_(status);
        simulator
            .until("it to be woken", |cloud| {
                cloud.server(server).status == "ACTIVE"
            })
            .await;
    };
    for ((_, server), status) in
        machines
            .iter()
            .zip(["SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED_OFFLOADED"])
    {
        stop(server, status).await;
    }
    let (id, server) = &machines[0];
    stop(server, "SHUTOFF").await;
    stop(server, "SHUTOFF").await;
    simulator.cloud().server(server).become_("SHUTOFF");
    assert_eq!(
        provider.finding("repair-recurs").await["subjects"][0]["id"],
        **id
    );
    provider.reconciles(2).await;
    assert_eq!(simulator.cloud().server(server).status, "SHUTOFF");
    simulator.cloud().server(server).become_("ACTIVE");
    provider.is_untroubled().await;
}

#[tokio::test]
async fn one_server_that_nova_cannot_read_keeps_no_other_from_being_healed() {
    let (simulator, provider) = stage("").await;
    let [(_, unreadable), (_, stopped)] = fleet(&provider, TO_CONFIGURED).await;
    simulator
        .cloud()
        .misbehave(&unreadable, usize::MAX, Mischief::Refuse(500));
    for server in [&unreadable, &stopped] {
        simulator.cloud().server(server).become_("SHUTOFF");
    }
    simulator
        .until("it to be woken", |cloud| {
            cloud.server(&stopped).status == "ACTIVE"
        })
        .await;
    provider.finding("cloud-unavailable").await;
}

#[tokio::test]
async fn a_server_that_runs_containers_is_kept_though_its_cluster_knows_no_such_node() {
    let (simulator, provider, redis) =
        stage_with_redis("--readiness=auto --keep-failed=0 --cool-down=0").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    simulator.cloud().server(&server).guest.hides_node = true;
    provider.send(&id, CallKind::Configure).await;
    assert_has(
        &redis.times_out(&provider, &id, "no Node named").await,
        &["no Node named"],
    );
    provider
        .waits_on(&id, "it may run pods, and cannot be drained")
        .await;
    simulator.cloud().server(&server).guest.may_run_pods = false;
    provider.retires(&id).await;
}

#[tokio::test]
async fn a_lost_stamp_is_put_back_and_one_on_an_idle_server_is_reported() {
    let (simulator, provider) = stage("").await;
    let [(_, bound)] = fleet(&provider, TO_CONFIGURED).await;
    let [(_, idle)] = fleet(&provider, &[CallKind::Create]).await;
    simulator
        .cloud()
        .server(&bound)
        .metadata
        .remove("bigfleet-cluster");
    simulator
        .cloud()
        .server(&idle)
        .metadata
        .insert("bigfleet-cluster".into(), "by-hand".into());
    simulator
        .until("the stamp", |cloud| {
            cloud
                .server(&bound)
                .metadata
                .get("bigfleet-cluster")
                .is_some_and(|cluster| cluster == "prod")
        })
        .await;
    assert_has(
        provider.finding("server-in-use").await["cause"]
            .as_str()
            .unwrap(),
        &[&idle, "by-hand"],
    );
}

#[tokio::test]
async fn a_lost_server_is_shown_to_both_kinds_of_shard_in_steps_that_they_accept() {
    let (simulator, provider) = stage("--shard-notice=2s --cool-down=2s --lost-after=1s").await;
    let [(bound, bound_server)] = fleet(&provider, TO_CONFIGURED).await;
    let [(idle, idle_server)] = fleet(&provider, &[CallKind::Create]).await;
    let mut full = provider.shard("full");
    let mut incremental = provider.shard("incremental");
    incremental.is_incremental = true;
    incremental.reconcile().await.unwrap();
    simulator
        .cloud()
        .server(&bound_server)
        .delete_behind_our_back();
    // This one leaves no row, so only its lasting 404s tell.
    simulator.cloud().server(&idle_server).is_purged = true;
    simulator.cloud().server(&idle_server).vanish();

    let heirs = [&bound, &idle].map(|id| id.replace("-g1", "-g2"));
    until("both slots to return", async || {
        let (a, b) = tokio::join!(full.reconcile(), incremental.reconcile());
        a.and(b).is_ok()
            && heirs
                .iter()
                .all(|id| full.inventory.contains_key(id) && incremental.inventory.contains_key(id))
    })
    .await;
    assert_eq!(
        (full.in_state(Speculative, None).len(), full.inventory.len()),
        (32, 32)
    );
    assert_eq!(incremental.in_state(Failed, None), [&*bound, &*idle]);
    assert_has(
        &provider.describe(&idle).await.to_string(),
        &["Nova has answered 404"],
    );
    assert_eq!(simulator.cloud().count("^DELETE"), 0);
}

#[tokio::test]
async fn when_nova_denies_everything_nothing_is_failed_and_the_alarm_clears_by_itself() {
    let (simulator, provider) = stage("--lost-after=100ms").await;
    fleet::<4>(&provider, TO_CONFIGURED).await;
    let before = provider.revision().await;
    let writes = simulator.cloud().count(WRITES);
    simulator.cloud().denies_servers = true;
    provider.finding("mass-loss").await;
    provider.reconciles(5).await;
    simulator.cloud().behave();
    provider.is_untroubled().await;
    assert_eq!(
        (provider.revision().await, simulator.cloud().count(WRITES)),
        (before, writes)
    );
}

#[tokio::test]
async fn neither_an_empty_list_nor_a_short_run_of_404s_loses_a_server() {
    let (simulator, provider) = stage("--lost-after=1h").await;
    let [(id, _)] = fleet(&provider, TO_CONFIGURED).await;
    simulator.cloud().lists_nothing = true;
    provider.reconciles(3).await;
    assert!(provider.findings().await.is_empty());
    simulator.cloud().denies_servers = true;
    provider.finding("server-missing").await;
    simulator.cloud().behave();
    provider.is_untroubled().await;
    assert_eq!(provider.state(&id).await, Configured);
}

#[tokio::test]
async fn a_stopped_server_that_nova_still_lists_is_not_lost_for_its_404s() {
    let (simulator, provider) = stage("--lost-after=1ms").await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    simulator.cloud().misbehave(
        &format!("^GET .*/servers/{server}$"),
        usize::MAX,
        Mischief::Refuse(404),
    );
    // The reconciler reads a server only if the list shows something amiss.
    simulator.cloud().server(&server).become_("SHUTOFF");
    provider.finding("server-missing").await;
    provider.reconciles(3).await;
    simulator.cloud().behave();
    until("the server to be started", async || {
        simulator.cloud().server(&server).status == "ACTIVE"
    })
    .await;
    provider.is_untroubled().await;
    assert_eq!(provider.state(&id).await, Configured);
}

#[tokio::test]
async fn a_listing_whose_second_page_fails_is_discarded_whole() {
    let simulator = Simulator::start().await;
    simulator.cloud().page_limit = 3;
    let mut provider = simulator.provider("").await;
    fleet::<6>(&provider, TO_CONFIGURED).await;
    provider.process.end(Signal::KILL).await;
    simulator
        .cloud()
        .misbehave("marker=", 5, Mischief::Refuse(500));
    let rebuilt = simulator.provider("").await;
    assert_eq!(rebuilt.ids(Configured).await.len(), 6);
    rebuilt
        .logs("rebuilding the store from the cloud failed")
        .await;
}

#[tokio::test]
async fn a_server_with_our_marks_and_no_record_is_reported_and_left() {
    let (simulator, provider) = stage("").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    let marks = simulator.cloud().server(&server).metadata.clone();
    let plant = |changes: &[(&str, &str)]| {
        let mut marks = marks.clone();
        marks.extend(
            changes
                .iter()
                .map(|(key, value)| (format!("bigfleet-{key}"), (*value).to_owned())),
        );
        simulator.cloud().plant(&id, &marks)
    };
    let theirs = plant(&[("owner", "another-installation")]);
    let mut reported = [
        plant(&[("cluster", "prod")]),
        plant(&[("store", "another")]),
        plant(&[("machine-id", "nobody"), ("operation", "op-0")]),
        plant(&[]),
    ];
    provider.reconciles(2).await;

    let mut strays: Vec<_> = provider
        .findings()
        .await
        .iter()
        .flat_map(subjects)
        .collect();
    strays.sort();
    reported.sort();
    assert_eq!(strays, reported);
    assert!(simulator.live().len() == 6 && simulator.live().contains(&theirs));
}

#[tokio::test]
async fn a_server_that_breaks_at_rest_is_deleted_only_if_it_is_in_no_cluster() {
    let (simulator, provider) = stage("--cool-down=0").await;
    let [(bound, bound_server)] = fleet(&provider, TO_CONFIGURED).await;
    let [(idle, idle_server)] = fleet(&provider, &[CallKind::Create]).await;
    for server in [&bound_server, &idle_server] {
        simulator.cloud().server(server).break_down("the host died");
    }
    provider.retires(&idle).await;
    provider
        .waits_on(&bound, "kept until a person decides")
        .await;
    assert_has(&provider.get(&bound).await.last_error, &["the host died"]);
    assert_has(
        &provider.cli(&format!("retire {bound} --yes")).await.out,
        &["--force"],
    );
    assert_eq!(simulator.live(), [bound_server]);
}

#[tokio::test]
async fn the_three_newest_failed_configures_are_kept_with_their_evidence() {
    let (simulator, mut provider) = stage("--cool-down=0").await;
    simulator.cloud().hook_status = 1;
    let machines = fleet::<4>(&provider, &[CallKind::Create]).await;
    for (id, _) in &machines {
        provider.fails(id, configure("prod")).await;
    }
    provider.retires(&machines[0].0).await;
    for (id, _) in &machines[1..] {
        provider.waits_on(id, "for diagnosis").await;
    }
    assert_eq!(simulator.live().len(), 3);
    let described = provider.order(&format!("describe {}", machines[0].0)).await;
    assert_has(
        &described,
        &[
            "(retired)",
            "hook output:",
            "joining with [redacted]",
            "cloud-init finished",
            "two default routes",
        ],
    );

    provider.restart(Signal::TERM, "--keep-failed=0").await;
    until("every slot to return", async || {
        provider.ids(Speculative).await.len() == 32
    })
    .await;
    assert!(simulator.live().is_empty());
}

#[tokio::test]
async fn a_failed_configure_that_did_join_is_drained_before_its_server_goes() {
    let (simulator, provider, redis) = stage_with_redis("--cool-down=0 --keep-failed=0").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    simulator.cloud().hook_time = FOREVER;
    simulator.cloud().drain_time = FOREVER;
    provider.send(&id, CallKind::Configure).await;
    redis.times_out(&provider, &id, "the hook is running").await;
    provider.waits_on(&id, "the hook is still running").await;
    simulator.cloud().hook_time = std::time::Duration::ZERO;
    provider.waits_on(&id, "kubectl drain is running").await;
    simulator.cloud().drain_time = std::time::Duration::ZERO;
    provider.retires(&id).await;
    let mut cloud = simulator.cloud();
    assert_eq!(
        (
            cloud.server(&server).status,
            cloud.server(&server).had_pods_when_deleted
        ),
        ("DELETED", false)
    );
}

#[tokio::test]
async fn a_failed_drain_keeps_its_server_until_a_person_decides() {
    let (simulator, provider, redis) = stage_with_redis("--cool-down=0 --keep-failed=0").await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    simulator.cloud().drain_time = FOREVER;
    provider.send(&id, CallKind::Drain).await;
    assert_has(
        &redis
            .times_out(&provider, &id, "kubectl drain is running")
            .await,
        &["drain timed out"],
    );
    provider.waits_on(&id, "kept until a person decides").await;
    assert_has(
        &provider.cli(&format!("retire {id} --yes")).await.out,
        &["may run pods", "--force"],
    );
    assert_eq!(simulator.live(), [&*server]);

    // Deleting it by hand is a decision too.
    simulator.cloud().server(&server).delete_behind_our_back();
    provider.retires(&id).await;
}

#[tokio::test]
async fn a_machine_that_stays_idle_is_reported_with_its_cost() {
    let provider = Provider::fake("--forgotten-after=1s --forgotten=report").await;
    let [(id, _)] = fleet(&provider, &[CallKind::Create]).await;
    until("a second's cost", async || {
        let finding = provider.finding("forgotten").await;
        finding["usd_so_far"].as_f64().unwrap() >= 0.1342 * 1.08 / 3600.0
    })
    .await;
    provider.drive(&id, &[CallKind::Configure]).await;
    provider.is_untroubled().await;
}

#[tokio::test]
async fn demand_is_met_again_after_each_fault_in_a_cloud_that_fails_a_fifth_of_its_builds() {
    let (simulator, provider) = stage("--cool-down=500ms --offering-back-off=200ms").await;
    simulator.cloud().failing_builds = 0.2;
    let mut shard = provider.shard("shard");
    let mut random = StdRng::seed_from_u64(4);
    let demand = BTreeMap::from([("web", 7), ("batch", 3)]);
    for round in 0..=6 {
        until("the demand to be met by live servers", async || {
            shard.reconcile().await.unwrap();
            shard.act(&demand).await;
            let serving: Vec<_> = simulator
                .cloud()
                .live()
                .filter(|server| server.deleter.is_none() && server.guest.may_run_pods)
                .map(|server| server.name.clone())
                .collect();
            serving.len() == 10
                && serving.iter().all(|id| {
                    shard
                        .inventory
                        .get(id)
                        .is_some_and(|machine| machine.state == Configured)
                })
        })
        .await;
        let mut cloud = simulator.cloud();
        let serving = cloud
            .servers
            .iter_mut()
            .filter(|server| server.deleter.is_none() && server.guest.may_run_pods);
        serving
            .sample(&mut random, if round < 6 { 2 } else { 0 })
            .into_iter()
            .for_each(crate::simulator::Server::delete_behind_our_back);
    }
    until("the fleet to settle", async || {
        shard.reconcile().await.unwrap();
        shard.act(&demand).await;
        provider.ids(Speculative).await.len() == 22 && simulator.live().len() == 10
    })
    .await;
    let mut recorded: Vec<_> = provider
        .all()
        .await
        .iter()
        .filter_map(|machine| Some(machine.host.clone()?.r#ref))
        .collect();
    let mut live = simulator.live();
    let cloud = simulator.cloud();
    recorded.sort();
    live.sort();
    assert_eq!(recorded, live);
    assert!(
        cloud.servers.iter().any(|server| server.fault.is_some()),
        "no build failed"
    );
    assert!(
        !cloud
            .servers
            .iter()
            .any(|server| server.deleter == Some(Deleter::Provider) && server.had_pods_when_deleted)
    );
}

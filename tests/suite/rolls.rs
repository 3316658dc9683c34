//! Outdated machines are named, and a roll replaces them with no dip.

use serde_json::json;

use crate::{
    previews::NOTION_LINK,
    simulator::{Kubelet, Mischief, Takedown, make_key},
    support::{fleet::Fleet, process::Signal, *},
};

async fn move_to_a_new_image(fleet: &Fleet) -> String {
    let image = fleet.simulator.cloud().publish_new_image();
    fleet
        .prints("outdated", &format!("its offering's is {image}"))
        .await;
    image
}

async fn edit_host(redis: &Redis, id: &str, edit: fn(&mut serde_json::Value)) {
    let key = format!("{PREFIX}machine:{id}");
    let mut host =
        serde_json::from_str(&redis.ask::<String>(&format!("HGET {key} host")).await).unwrap();
    edit(&mut host);
    redis.run(&format!("HSET {key} host '{host}'")).await;
}

#[track_caller]
fn assert_no_dip(fleet: &Fleet) {
    for cordon in fleet.disruptions(Takedown::Cordon) {
        assert!(cordon.serving >= fleet.first.len(), "{cordon:?}");
    }
    fleet.assert_no_pod_was_killed();
}

#[tokio::test]
async fn a_roll_moves_a_cluster_to_a_new_image_through_a_blocked_drain_a_pause_and_a_kill() {
    let mut fleet = Fleet::of(3, "").await;
    fleet
        .prints("outdated", "0 outdated, 0 unknown, 3 up to date")
        .await;
    let image = move_to_a_new_image(&fleet).await;
    until("the metric", async || {
        fleet
            .provider
            .metric("outdated_machines{reason=\"image\"}")
            .await
            > 2.5
    })
    .await;
    let page = fleet
        .provider
        .admin_request("GET", "upkeep")
        .send()
        .await
        .unwrap();
    assert_has(&page.text().await.unwrap(), &[&image, &fleet.first[0]]);
    assert_has(
        &fleet.provider.order("roll --outdated --dry-run").await,
        &["3 of 3"],
    );
    assert_has(
        &fleet.provider.order("roll status").await,
        &["No roll is under way"],
    );

    fleet.simulator.cloud().blocks_evictions = true;
    fleet
        .provider
        .order("roll --outdated --yes --why=CVE-1")
        .await;
    fleet.reports("drain-blocked", "disruption budget").await;
    assert_eq!(fleet.provider.ids(Draining).await.len(), 1);
    fleet
        .provider
        .order(&format!(
            "roll pause --cluster=prod --who=ann --why={NOTION_LINK}"
        ))
        .await;
    fleet.simulator.cloud().blocks_evictions = false;
    fleet.provider.has(0, Draining).await;
    fleet
        .reports("roll-stopped", &format!("paused by ann: {NOTION_LINK}"))
        .await;
    fleet.looks(2).await;
    let rolls = fleet.provider.admin("rolls").await;
    assert_eq!(
        [
            &rolls["clusters"][0]["replaced"],
            &rolls["clusters"][0]["queued"]
        ],
        [1, 2]
    );

    let advice = async || fleet.provider.finding("roll-stopped").await["next_step"].to_string();
    assert_has(
        &advice().await,
        &["`bigfleet-ovh roll resume --cluster=prod`"],
    );
    // That command is refused while every roll is paused.
    fleet.provider.order("roll pause").await;
    assert_has(&advice().await, &["`bigfleet-ovh roll resume`"]);

    fleet.provider.order("roll resume").await;
    fleet.provider.has(1, Draining).await;
    fleet.kill_and_restart().await;
    fleet.provider.order("roll status --watch").await;
    fleet
        .prints("outdated", "0 outdated, 0 unknown, 3 up to date")
        .await;
    assert!(
        fleet
            .simulator
            .cloud()
            .live()
            .all(|server| server.image() == image)
    );
    assert_eq!(fleet.disruptions(Takedown::Cordon).len(), 3);
    assert_no_dip(&fleet);
    assert_has(
        &fleet.provider.order("audit").await,
        &["CVE-1", "pause-roll"],
    );
    fleet.provider.is_untroubled().await;
}

#[tokio::test]
async fn a_bad_image_stops_the_roll_and_the_old_nodes_go_on_serving() {
    let fleet = Fleet::of(
        3,
        "--roll=outdated --roll-wait=5s --keep-failed=0 --cluster-back-off=100ms",
    )
    .await;
    fleet.simulator.cloud().hook_status = 1;
    fleet.simulator.cloud().publish_new_image();
    fleet
        .reports(
            "roll-stopped",
            "new machines fail to join: the hook exited with status 1",
        )
        .await;
    assert_eq!(fleet.provider.cli("roll status --watch").await.status, 1);
    assert_eq!(fleet.provider.ids(Draining).await.len(), 1);
    assert_eq!(fleet.simulator.cloud().serving("prod"), 3);

    fleet.simulator.cloud().hook_status = 0;
    fleet.provider.has(3, Configured).await;
    fleet.provider.order("roll resume --cluster=prod").await;
    for id in &fleet.first {
        fleet.provider.retires(id).await;
    }
    assert_no_dip(&fleet);
}

#[tokio::test]
async fn a_cancel_keeps_the_rest_and_a_machine_that_nobody_needs_goes_after_the_wait() {
    let fleet = Fleet::of(3, "--roll-wait=1s").await;
    let provider = &fleet.provider;
    provider.reload("[{flavor: b2-7, count: 3}]").await;
    provider.has(0, Speculative).await;
    provider.order("roll --cluster=prod --yes").await;
    fleet.reports("roll-blocked", "no slot is free").await;
    assert_eq!(provider.ids(Configured).await, fleet.first);

    provider.order("pause create").await;
    provider.reload("[{flavor: b2-7, count: 4}]").await;
    let [leaving] = &provider.has(1, Draining).await[..] else {
        unreachable!()
    };
    assert_has(
        &provider.order("roll cancel").await,
        &["accepts no step back", "2 of 3"],
    );
    fleet.reports("roll-blocked", "slow to join").await;
    fleet.set_demand(2);
    provider.order("resume create").await;
    provider.retires(leaving).await;
    fleet.prints("roll status", "No roll is under way").await;
    let kept: Vec<_> = fleet
        .first
        .iter()
        .filter(|id| *id != leaving)
        .cloned()
        .collect();
    assert_eq!(provider.ids(Configured).await, kept);
}

#[tokio::test]
async fn a_machine_that_waits_for_its_replacement_is_started_if_stopped_and_goes_if_deleted() {
    let fleet = Fleet::of(2, "").await;
    let id = &fleet.first[0];
    let server = server_of(&fleet.provider.get(id).await);
    fleet.provider.order("pause create").await;
    fleet.provider.order(&format!("roll {id} --yes")).await;
    fleet.provider.waits_on(id, "it serves until").await;
    fleet.provider.order("roll pause").await;

    fleet.simulator.cloud().server(&server).become_("SHUTOFF");
    until("the server to be started", async || {
        fleet.simulator.cloud().server(&server).is_serving()
    })
    .await;
    fleet
        .simulator
        .cloud()
        .server(&server)
        .delete_behind_our_back();
    fleet.provider.retires(id).await;
}

#[tokio::test]
async fn a_node_that_dies_while_an_outage_delays_a_cordon_makes_the_roll_wait_again() {
    let fleet = Fleet::of(2, "--repair=off").await;
    let (id, other) = (&fleet.first[0], fleet.server(1));
    let has_one = async |stage: &str| {
        until(&format!("one machine to be {stage}"), async || {
            fleet.provider.admin("rolls").await["clusters"][0][stage] == 1
        })
        .await;
    };
    let set_other_kubelet = |kubelet| fleet.simulator.cloud().server(&other).harm_kubelet(kubelet);
    let reading = format!("GET .*/servers/{}", fleet.server(0));
    fleet
        .simulator
        .cloud()
        .misbehave(&reading, usize::MAX, Mischief::Refuse(503));
    fleet.provider.order(&format!("roll {id} --yes")).await;
    has_one("evicting").await;

    set_other_kubelet(Kubelet::Broken);
    fleet
        .provider
        .names("node-unhealthy", &fleet.first[1])
        .await;
    fleet.looks(2).await;
    has_one("waiting").await;
    fleet.simulator.cloud().forget_rules();
    fleet.provider.waits_on(id, "nodes are counted again").await;
    assert!(fleet.disruptions(Takedown::Cordon).is_empty());

    set_other_kubelet(Kubelet::Works);
    fleet.provider.retires(id).await;
    assert_no_dip(&fleet);
}

#[tokio::test]
async fn a_forced_retire_ends_a_replacement_that_a_budget_blocks() {
    let fleet = Fleet::of(1, "").await;
    let id = &fleet.first[0];
    fleet.simulator.cloud().blocks_evictions = true;
    fleet.provider.order(&format!("roll {id} --yes")).await;
    fleet.provider.names("drain-blocked", id).await;
    assert_has(
        &fleet.provider.cli(&format!("retire {id} --yes")).await.out,
        &["may run pods"],
    );
    fleet
        .provider
        .order(&format!("retire {id} --force --yes"))
        .await;
    fleet.provider.retires(id).await;
}

#[tokio::test]
async fn an_offerings_changes_make_its_machines_outdated() {
    let fleet = Fleet::of(1, "").await;
    fleet
        .simulator
        .folder
        .write("more.yaml", "#cloud-config\npackages: [jq]\n");
    let changed = json!([{
        "flavor": "b2-7", "count": 12, "user_data": "more.yaml", "networks": ["private"],
        "security_groups": ["nodes"],
    }]);
    fleet.provider.reload(&changed.to_string()).await;
    let said = fleet.prints("outdated", "user data has changed").await;
    assert_has(
        &said,
        &[
            "its networks are",
            "[\"default\"], and its offering's are [\"nodes\"]",
        ],
    );
    assert_eq!(fleet.provider.ids(Configured).await, fleet.first);
}

#[tokio::test]
async fn a_machine_of_an_earlier_version_is_unknown_until_nova_shows_a_difference() {
    let (simulator, provider, redis) = stage_with_redis("--time-scale=0.01").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    edit_host(&redis, &id, |host| host["built_from"] = json!(null)).await;
    provider.reconciles(2).await;
    assert_eq!(provider.admin("outdated").await["unknown"], json!([id]));

    simulator.cloud().publish_new_image();
    until("the difference", async || {
        provider.admin("outdated").await["machines"][0]["differences"][0]["part"] == "image"
    })
    .await;
    provider.order("roll --outdated --yes").await;
    provider.retires(&id).await;
    assert_eq!(simulator.live(), [""; 0]);
}

#[tokio::test]
async fn a_server_past_its_max_age_is_rolled_unasked() {
    let folder = Folder::new();
    let offerings = folder.write("offerings.yaml", "[{flavor: b2-7, count: 2, max_age: 30d}]");
    let (_simulator, provider, redis) = stage_with_redis(&format!(
        "--time-scale=0.01 --roll=outdated --offerings={offerings}"
    ))
    .await;
    let [old, young] = provider.slots().await;
    for id in [&young, &old] {
        provider.drive(id, &[CallKind::Create]).await;
    }
    edit_host(&redis, &old, |host| host["born"] = 1.into()).await;
    provider.retires(&old).await;
    assert_has(&provider.order("audit").await, &["max_age of 30d0h"]);
    assert_eq!(provider.describe(&old).await["stuck"], json!([]));
    assert_eq!(provider.ids(Idle).await, [young]);
}

#[tokio::test]
async fn a_new_ssh_key_serves_beside_the_old_until_no_server_needs_that() {
    let (simulator, mut provider, _redis) = stage_with_redis("--time-scale=0.01").await;
    simulator.cloud().checks_keys = true;
    let [old, new] = provider.slots().await;
    provider.drive(&old, &[CallKind::Create]).await;
    let public_key = make_key(&simulator.folder, "new-key");
    simulator.cloud().key_pairs.insert("new".into(), public_key);
    assert_has(
        &provider
            .launch
            .clone()
            .with("--key-name=new")
            .refusal()
            .await,
        &["does not match --ssh-key"],
    );

    let flags = format!(
        "--key-name=new --ssh-key={}",
        simulator.folder.path("new-key")
    );
    provider.restart(Signal::TERM, &flags).await;
    provider.drive(&old, &[CallKind::Configure]).await;
    provider
        .drive(&new, &[CallKind::Create, CallKind::Configure])
        .await;
    let outdated = until("the old key to be named", async || {
        Some(provider.order("outdated").await)
            .filter(|said| said.contains("1 outdated, 0 unknown, 1 up to date"))
    });
    assert_has(
        &outdated.await,
        &[
            "it needs the SSH key of key pair \"lab\"",
            &format!("machines  {old}\n"),
        ],
    );
}

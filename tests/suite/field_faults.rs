//! What has gone wrong for others while a call is being carried out.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use serde_json::json;

use crate::{
    simulator::{Image, Kubelet, Mischief, Simulator},
    support::{process::Signal, *},
};

#[tokio::test]
async fn a_name_that_vanishes_after_start_up_fails_create_with_the_reason() {
    for (vanishing, words) in [
        ("flavor", "unknown flavor \"b2-15\""),
        ("image", "image \"Ubuntu 24.04\" not found"),
        ("network", "network \"Ext-Net\" not found"),
        ("key pair", "[unknown-key-pair: "),
    ] {
        let (simulator, provider) = stage("").await;
        let [id] = provider.slots().await;
        match (vanishing, &mut *simulator.cloud()) {
            ("flavor", cloud) => drop(cloud.flavors.remove("b2-15")),
            ("image", cloud) => drop(cloud.images.remove(0)),
            ("network", cloud) => drop(cloud.networks.remove(0)),
            (_, cloud) => cloud.public_key.clear(),
        }
        assert_has(&provider.fails(&id, Request::Create).await, &[words]);
    }
}

#[tokio::test]
async fn a_launch_whose_answer_is_lost_leaves_one_server() {
    let (simulator, provider) = stage("").await;
    let mischiefs = [
        Mischief::ActThenRefuse(503),
        Mischief::ActThenDrop,
        Mischief::Refuse(503),
        Mischief::Refuse(429),
    ];
    for (at, (id, mischief)) in provider
        .slots::<4>()
        .await
        .iter()
        .zip(mischiefs)
        .enumerate()
    {
        simulator.cloud().misbehave(LAUNCH, 1, mischief);
        // A look that fails must not let it launch again.
        simulator
            .cloud()
            .misbehave("name=", 5, Mischief::Refuse(500));
        provider
            .drive(id, &[CallKind::Create, CallKind::Configure])
            .await;
        assert_eq!(simulator.cloud().servers.len(), at + 1, "{mischief:?}");
    }
}

#[tokio::test]
async fn the_server_of_a_worker_that_died_before_the_answer_is_adopted_and_look_alikes_are_not() {
    let (simulator, mut provider) = stage("").await;
    let [id] = provider.slots().await;
    let look_alikes = [
        format!("{id}1"),
        format!("x{id}"),
        id.to_uppercase(),
        id.clone(),
    ]
    .map(|name| simulator.cloud().plant(&name, &[].into()));
    simulator
        .cloud()
        .misbehave(LAUNCH, 1, Mischief::ActThenHang);
    provider.send(&id, CallKind::Create).await;
    simulator
        .until("the launch", |cloud| cloud.servers.len() == 5)
        .await;
    provider.restart(Signal::KILL, "").await;

    assert_eq!(
        server_of(&provider.reaches(&id, Idle).await),
        simulator.live()[4]
    );
    assert_has(&provider.describe(&id).await.to_string(), &["took-over"]);
    provider.drive(&id, &[CallKind::Delete]).await;
    provider.reconciles(2).await;
    assert_eq!(
        (simulator.live(), provider.findings().await),
        (look_alikes.to_vec(), Vec::new())
    );
}

#[tokio::test]
async fn a_launch_that_lands_late_makes_a_duplicate_which_is_removed() {
    let (simulator, provider) = stage("").await;
    let [id] = provider.slots().await;
    simulator.cloud().lists_nothing = true;
    simulator
        .cloud()
        .misbehave(LAUNCH, 1, Mischief::ActThenDrop);
    let server = server_of(&provider.drive(&id, &[CallKind::Create]).await);
    assert_eq!(
        simulator.live().len(),
        2,
        "a wait ends even though lists never show its server"
    );
    simulator.cloud().behave();
    until("the duplicate to go", async || {
        simulator.live() == [&*server]
    })
    .await;
    provider.drive(&id, &[CallKind::Configure]).await;
}

#[tokio::test]
async fn a_slow_build_succeeds_and_an_endless_one_fails_at_a_deadline_that_survives_restarts() {
    let (simulator, mut provider, redis) = stage_with_redis("--cool-down=1h").await;
    let [slow, endless] = provider.slots().await;
    simulator.cloud().build_time = FOREVER;
    provider.send(&slow, CallKind::Create).await;
    provider.restart(Signal::TERM, "--create-timeout=20m").await;
    provider.send(&endless, CallKind::Create).await;
    provider.waits_on(&endless, "is in BUILD").await;
    assert_eq!(provider.get(&endless).await.host, None);

    provider.restart(Signal::KILL, "--create-timeout=1h").await;
    provider.reconciles(1).await;
    assert!(redis.time_allowed(&endless, CallKind::Create).await < Duration::from_mins(30));
    assert_has(
        &redis.times_out(&provider, &endless, "is in BUILD").await,
        &[
            "create timed out after 20m00s, at step active",
            "is in BUILD",
        ],
    );
    provider.waits_on(&endless, "its server is gone").await;
    simulator.cloud().build_time = Duration::ZERO;
    assert_eq!(
        simulator.live(),
        [server_of(&provider.reaches(&slow, Idle).await)]
    );
}

#[tokio::test]
async fn a_deadline_holds_over_a_request_that_hangs_and_its_server_is_found_afterwards() {
    // Long enough to reach the request on a busy machine, and shorter than the request's limit and
    // the lease.
    let (simulator, provider) =
        stage("--create-timeout=15s --lease=1m --reconcile-interval=0 --cool-down=0").await;
    let [id] = provider.slots().await;
    simulator
        .cloud()
        .misbehave(LAUNCH, 1, Mischief::ActThenHang);
    provider.send(&id, CallKind::Create).await;
    provider.retires(&id).await;
    assert_has(
        &provider.describe(&id).await.to_string(),
        &["timed out after 15s, at step launch"],
    );
    assert_eq!(simulator.cloud().servers.len(), 1);
    assert!(simulator.live().is_empty());
}

#[tokio::test]
async fn an_image_name_is_followed_to_its_new_id_and_refused_when_two_have_it() {
    let (simulator, provider) = stage("").await;
    let [first, second, third] = provider.slots().await;
    provider.drive(&first, &[CallKind::Create]).await;
    simulator.cloud().images[0].id = "new-id".into();
    let server = server_of(&provider.drive(&second, &[CallKind::Create]).await);
    assert_eq!(
        simulator.cloud().server(&server).request["server"]["imageRef"],
        "new-id"
    );

    simulator.cloud().images = ["twin-1", "twin-2"]
        .map(|id| Image {
            id: id.into(),
            ..Image::named("Ubuntu 24.04")
        })
        .into();
    assert_has(
        &provider.fails(&third, Request::Create).await,
        &["2 images in GRA11 are named", "twin-1, twin-2"],
    );
}

#[tokio::test]
async fn one_new_sign_in_serves_fifty_operations_after_a_token_is_revoked() {
    // An operation that lost its lease would abandon the sign-in that it had begun.
    let (simulator, provider) = stage("--seed-count=50 --lease=30s").await;
    let ids = provider.ids(Speculative).await;
    // A slow start signs in twice, since the search of other regions needs a fresh catalogue.
    let sign_ins_at_start = simulator.cloud().count("auth/tokens");
    simulator.cloud().tokens.clear();
    join_all(ids.iter().map(|id| provider.drive(id, &[CallKind::Create]))).await;
    assert_eq!(
        simulator.cloud().count("auth/tokens"),
        sign_ins_at_start + 1
    );
    assert_eq!(simulator.live().len(), 50);
}

#[tokio::test]
async fn a_token_is_renewed_early_with_a_secret_that_was_rotated_meanwhile() {
    let simulator = Simulator::start().await;
    simulator.cloud().token_life = Duration::from_secs(2);
    simulator
        .folder
        .write("secret/OS_PASSWORD", "lab-password\n");
    let provider = simulator
        .launch(&format!(
            "--os-credentials={}",
            simulator.folder.path("secret")
        ))
        .env("OS_PASSWORD", "")
        .start()
        .await;
    simulator.folder.write("secret/OS_PASSWORD", "rotated\n");
    simulator.cloud().password = "rotated".into();
    simulator
        .until("two renewals", |cloud| cloud.tokens.len() >= 3)
        .await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
}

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

#[tokio::test]
async fn ssh_uses_the_chosen_network_and_a_launch_has_all_of_its_offerings_settings() {
    let folder = Folder::new();
    let offering = json!([{
        "flavor": "b2-7", "count": 4, "image": "Debian 12", "networks": ["Ext-Net", "private"],
        "ssh_network": "private",
        "security_groups": ["nodes"], "availability_zone": "nova", "server_group": "apart", "ssh_user": "debian",
        "boot_volume": { "size_gb": 80, "type": "high-speed" }, "user_data": folder.write("own.yaml",
        "#cloud-config\r\npackages: [own]\r\n"),
    }]);
    let (simulator, provider) = stage_offering(
        offering,
        &format!(
            "--base-user-data={}",
            folder.write("base.sh", "#!/bin/sh\necho base\n")
        ),
    )
    .await;
    join_all(
        provider
            .ids(Speculative)
            .await
            .iter()
            .map(|id| provider.drive(id, &[CallKind::Create, CallKind::Configure])),
    )
    .await;

    let cloud = simulator.cloud();
    let server = &cloud.servers[0];
    let asked = &cloud.servers[0].request["server"];
    assert_eq!(
        asked["networks"],
        json!([{ "uuid": cloud.networks[0]["id"] }, { "uuid": cloud.networks[1]["id"] }])
    );
    assert_eq!(
        (&asked["security_groups"], &asked["availability_zone"]),
        (&json!([{ "name": "nodes" }]), &json!("nova"))
    );
    let volume = json!({
        "boot_index": 0, "uuid": cloud.images[2].id, "source_type": "image", "destination_type": "volume",
        "volume_size": 80,
        "volume_type": "high-speed", "delete_on_termination": true,
    });
    assert_eq!(
        (
            &asked["block_device_mapping_v2"][0],
            &server.request["os:scheduler_hints"]["group"]
        ),
        (&volume, &json!("id-apart"))
    );
    assert!(server.guest.logins.iter().all(|user| user == "debian"));
    let user_data = server.user_data();
    assert!(
        user_data.starts_with("Content-Type: multipart/mixed") && !user_data.contains("echo base")
    );
    assert!(
        user_data.find("packages: [own]\n").unwrap() < user_data.find("ed25519_private").unwrap()
    );
}

#[tokio::test]
async fn an_offering_has_a_create_deadline_of_its_own() {
    let (simulator, provider) = stage_offering(
        json!([{ "flavor": "b2-7", "count": 1, "create_timeout": "1s" }]),
        "",
    )
    .await;
    simulator.cloud().boot_time = FOREVER;
    let [id] = provider.slots().await;
    assert_has(
        &provider.fails(&id, Request::Create).await,
        &["create timed out after 1s"],
    );
}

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

#[tokio::test]
async fn a_400_that_quotes_our_request_leaves_no_key_anywhere() {
    let (_simulator, provider) = stage_offering(
        json!([{ "flavor": "b2-7", "count": 1, "availability_zone": "quote-me" }]),
        "",
    )
    .await;
    let [id] = provider.slots().await;
    let error = provider.fails(&id, Request::Create).await;
    assert_has(
        &error,
        &["Nova answered 400: Invalid input for field/attribute server (request req-"],
    );
    // That is "#cloud-config" in base64.
    assert!(
        ![
            error,
            provider.log(),
            provider.describe(&id).await.to_string()
        ]
        .concat()
        .contains("I2Nsb3Vk")
    );
}

#[tokio::test]
async fn user_data_that_leaves_no_room_for_the_host_key_is_refused_with_both_sizes() {
    let simulator = Simulator::start().await;
    let path = simulator.folder.write(
        "base.yaml",
        format!("#cloud-config\n{}", "#".repeat(48_986)),
    );
    assert_has(
        &simulator
            .launch(&format!("--base-user-data={path}"))
            .refusal()
            .await,
        &["has 49000 bytes, which with our host key make 66", "65535"],
    );
}

#[tokio::test]
async fn one_regions_outage_does_not_hold_up_another() {
    let offerings = json!([
        { "flavor": "b2-7", "region": "GRA11", "count": 2 }, { "flavor": "b2-7", "region": "sbg5", "count": 20 }
    ]);
    let (simulator, provider) = stage_offering(offerings, "--concurrency=8").await;
    let [here, _, there @ ..] = provider.slots::<22>().await;
    simulator
        .cloud()
        .misbehave("/SBG5/", usize::MAX, Mischief::ActThenHang);
    join_all(there.iter().map(|id| provider.send(id, CallKind::Create))).await;
    provider.drive(&here, &KINDS).await;
    assert_eq!(provider.ids(Creating).await, there);
}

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

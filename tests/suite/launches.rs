//! What a Create asks of Nova, and what can go wrong with that request.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;

use crate::{
    simulator::{Image, Mischief, Simulator},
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

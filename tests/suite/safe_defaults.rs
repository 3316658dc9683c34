//! What the real backend does for a user who sets nothing.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{
    healing::{TO_CONFIGURED, fleet},
    simulator::{Mischief, Simulator},
    support::{launch::Launch, process::Signal, redis::Cluster, *},
};

#[tokio::test]
async fn the_store_goes_in_the_users_state_folder_and_with_none_it_refuses() {
    let simulator = Simulator::start().await;
    let home = Folder::new();
    let launch = simulator
        .launch("--provider=../mine")
        .without("--state-in-memory");
    for homeless in [
        launch.clone(),
        launch.clone().env("HOME", &home.path("missing")),
    ] {
        assert_has(
            &homeless.refusal().await,
            &[
                "XDG_STATE_HOME",
                "--state or --redis-url",
                "--state-in-memory",
            ],
        );
    }
    let launch = launch.env("HOME", &home.path(""));
    let place = home.path(".local/state/bigfleet-ovh/%2E%2E%2Fmine/state.redis");
    assert_has(&launch.clone().with("doctor").run().await.out, &[&place]);
    assert_eq!(home.all_text(), "", "doctor writes nothing");

    let mut provider = launch.start().await;
    assert_has(&provider.log(), &[&format!("state={place}")]);
    let [id] = provider.slots().await;
    provider.all_workflows("pause").await;
    provider.send(&id, CallKind::Create).await;
    provider.restart(Signal::KILL, "").await;
    assert_eq!(provider.state(&id).await, Creating);
}

#[tokio::test]
async fn no_slot_is_offered_that_nobody_chose() {
    let said = Simulator::start()
        .await
        .launch("")
        .without("--seed-count")
        .refusal()
        .await;
    assert_has(&said, &["--offerings", "bigfleet-ovh init", "--seed-count"]);
}

#[tokio::test]
async fn a_reload_is_checked_against_the_cloud() {
    let (simulator, mut provider) =
        stage_offering(json!([{ "flavor": "b2-7", "count": 1 }]), "").await;
    simulator.folder.write(
        "offerings.json",
        r#"[{"flavor": "b2-7", "count": 2, "image": "Ubuntu 42"}]"#,
    );
    provider.process.signal(Signal::HUP);
    provider.logs("the offerings stay as they were").await;
    assert_has(&provider.log(), &["Ubuntu 42", "not found in GRA11"]);
    assert_eq!(provider.all().await.len(), 1);
}

/// A front end, which needs no cloud, with mutual TLS, so that only its Redis is in question.
fn front_end(authority: &crate::tls::Authority, redis: &Redis, url: &str) -> Launch {
    let (certificate, key) = authority.issue("provider", &[]);
    let tls = format!(
        "--tls-cert={certificate} --tls-key={key} --tls-ca={}",
        authority.path
    );
    Launch::quick().with(&format!(
        "doctor --role=api --region=GRA11 --seed-count=1 {tls} --redis-url={url} {}",
        redis.key_flag()
    ))
}

#[tokio::test]
async fn a_redis_on_a_port_must_want_a_password_of_everyone() {
    let authority = crate::tls::Authority::new();
    let sockets = Folder::new();
    let socket = sockets.path("redis.sock");
    let redis = Redis::start(&format!(
        "unixsocket {socket}\nuser ours on >secret ~* &* +@all"
    ))
    .await;
    let by_port = |login: &str| {
        front_end(
            &authority,
            &redis,
            &format!("redis://{login}127.0.0.1:{}", redis.port),
        )
    };
    for login in ["", "ours:secret@"] {
        let said = by_port(login).run().await.out;
        assert_has(
            &said,
            &[
                "PROBLEM  Redis at 127.0.0.1",
                "--redis-password-file",
                "--allow-unauthenticated",
            ],
        );
        let allowed = by_port(login).with("--allow-unauthenticated").run().await;
        assert_has(&allowed.out, &["warning  Redis at 127.0.0.1"]);
        assert_eq!(allowed.status, 0);
    }
    assert_eq!(
        front_end(&authority, &redis, &format!("unix://{socket}"))
            .run()
            .await
            .status,
        0
    );
    redis.run("ACL SETUSER default off").await;
    assert_eq!(by_port("ours:secret@").run().await.status, 0);
}

#[tokio::test]
async fn a_sentinel_must_want_a_password_too() {
    let authority = crate::tls::Authority::new();
    let redis = Redis::start("requirepass secret").await;
    let watch = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main secret",
        redis.port
    );
    let doctor = async |config: &str, login: &str| {
        let sentinel = Redis::launch(&format!("{watch}\n{config}"), true).await;
        let url = format!(
            "redis+sentinel://:secret@127.0.0.1:{}/main{login}",
            sentinel.port
        );
        front_end(&authority, &redis, &url).run().await
    };
    assert_has(
        &doctor("", "").await.out,
        &[
            "PROBLEM  the Sentinel at",
            "sentinel_password",
            "--allow-unauthenticated",
        ],
    );
    assert_eq!(
        doctor("requirepass other", "?sentinel_password=other")
            .await
            .status,
        0
    );
}

#[tokio::test]
async fn a_redis_that_can_lose_a_write_is_refused() {
    let simulator = Simulator::start().await;
    for (setting, words) in [
        ("appendonly no", "appendonly is off"),
        ("appendfsync no", "appendfsync is no"),
        // As on any Redis before 7.2.
        (
            "appendfsync everysec\nuser default on nopass ~* &* +@all -@connection +hello +ping +select",
            "appendfsync is everysec",
        ),
        (
            "maxmemory-policy allkeys-lru",
            "maxmemory-policy is allkeys-lru",
        ),
    ] {
        let redis = Redis::start(setting).await;
        let launch = redis.shared_by(simulator.launch(""));
        assert_has(&launch.refusal().await, &[words, "--allow-lossy-redis"]);
        let provider = launch.with("--allow-lossy-redis").start().await;
        assert_has(&provider.log(), &[words]);
        provider.is_untroubled().await;
    }
}

#[tokio::test]
async fn a_redis_that_becomes_lossy_is_a_finding_until_it_is_put_back() {
    let (_simulator, provider, redis) = stage_with_redis("").await;
    redis.run("CONFIG SET maxmemory-policy allkeys-lru").await;
    assert_has(
        provider.finding("lossy-redis").await["cause"]
            .as_str()
            .unwrap(),
        &["allkeys-lru"],
    );
    redis.run("CONFIG SET maxmemory-policy noeviction").await;
    provider.is_untroubled().await;
}

#[tokio::test]
async fn behind_sentinel_no_write_is_acknowledged_that_no_replica_has() {
    let (simulator, mut cluster) = tokio::join!(Simulator::start(), Cluster::start());
    let provider = cluster
        .shared_by(simulator.launch(""))
        .without("--redis-min-replicas")
        .start()
        .await;
    for replica in &mut cluster.nodes[1..] {
        replica.kill().await;
    }
    until("calls to be refused", async || {
        provider
            .probe("readyz")
            .await
            .1
            .contains("0 of the 1 replicas")
    })
    .await;
    cluster.nodes[1].revive().await;
    until("calls to be taken", async || {
        provider.probe("readyz").await.0 == 200
    })
    .await;
}

#[tokio::test]
async fn an_open_default_group_withdraws_a_public_offering_until_a_group_is_named() {
    let simulator = Simulator::start().await;
    simulator.cloud().open_default_group();
    let offer = |groups: &[&str]| {
        let public = json!({ "flavor": "b2-7", "count": 2, "security_groups": groups });
        let private = json!({ "flavor": "c2-7", "count": 1, "networks": ["private"] });
        format!(
            "--offerings={}",
            simulator
                .folder
                .write("offerings.json", json!([public, private]).to_string())
        )
    };
    let mut provider = simulator.provider(&offer(&[])).await;
    assert_eq!(
        provider.ids(Speculative).await,
        ["ovh-public-c2-7-gra11-000-g1"]
    );
    let finding = provider
        .names("open-security-group", "ovh-public-b2-7-gra11")
        .await;
    assert_has(
        finding["cause"].as_str().unwrap(),
        &["lets the world reach every port"],
    );
    assert_has(
        &provider.launch.clone().with("doctor").run().await.out,
        &["PROBLEM  an offering would be withdrawn"],
    );
    assert_has(
        &provider
            .fails("ovh-public-b2-7-gra11-000-g1", Request::Create)
            .await,
        &["[open-security-group: "],
    );
    assert!(simulator.live().is_empty());

    offer(&["default"]);
    provider.process.signal(Signal::HUP);
    until("its slots", async || {
        provider
            .ids(Speculative)
            .await
            .iter()
            .any(|id| id.contains("b2-7"))
    })
    .await;
    provider
        .drive("ovh-public-b2-7-gra11-001-g1", &[CallKind::Create])
        .await;
    let doctor = provider.launch.clone().with("doctor").run().await;
    assert_has(
        &doctor.out,
        &["warning  security group \"default\" in GRA11 lets the world reach every port"],
    );
    assert_eq!(doctor.status, 0);
}

#[tokio::test]
async fn the_spend_counts_strays_and_a_failed_machine_from_its_first_moment() {
    let (simulator, provider) = stage_offering(
        json!([{ "flavor": "b2-7", "count": 1 }]),
        "--flavor-price=b2-7=1 --eur-usd=2",
    )
    .await;
    let [(id, _)] = fleet(&provider, &[CallKind::Create]).await;
    provider.order("pause recycle").await;
    simulator.cloud().hook_status = 1;
    provider.fails(&id, configure("prod")).await;
    assert_eq!(
        format!("{:.4}", provider.metric("spend_usd_per_hour").await),
        "1.0000"
    );

    let marks = [
        ("managed", "true"),
        ("owner", "ovh-public"),
        ("machine-id", "old"),
        ("flavor", "c2-7"),
    ];
    let marks: BTreeMap<_, _> = marks
        .map(|(key, value)| (format!("bigfleet-{key}"), value.to_owned()))
        .into();
    simulator.cloud().plant("old", &marks);
    provider.finding("stray-server").await;
    assert_eq!(
        format!("{:.4}", provider.metric("spend_usd_per_hour").await),
        "1.2036"
    );
}

/// A provider that has a CONFIGURED machine in SBG5, and is then stopped. Its offerings are left
/// naming only GRA11.
async fn lose_store_with_a_machine_elsewhere(simulator: &Simulator) -> (Provider, String, String) {
    let offer = |region| {
        simulator.folder.write(
            "offerings.yaml",
            format!("[{{flavor: b2-7, region: {region}, count: 1}}]"),
        )
    };
    let mut provider = simulator
        .provider(&format!("--offerings={} --eur-usd=2", offer("SBG5")))
        .await;
    let [(id, server)] = fleet(&provider, TO_CONFIGURED).await;
    provider.process.end(Signal::KILL).await;
    offer("GRA11");
    (provider, id, server)
}

#[tokio::test]
async fn a_lost_store_finds_our_servers_in_every_region() {
    let simulator = Simulator::start().await;
    let (mut provider, id, _) = lose_store_with_a_machine_elsewhere(&simulator).await;
    provider.restart(Signal::KILL, "").await;
    let machine = provider.get(&id).await;
    assert_eq!(
        (machine.our_state(), machine.price_per_hour.to_string()),
        (Some(Configured), "0.1418".into())
    );
    provider.drive(&id, &[CallKind::Drain]).await;
}

#[tokio::test]
async fn a_region_that_is_down_delays_only_its_own_servers() {
    let simulator = Simulator::start().await;
    let (mut provider, id, _) = lose_store_with_a_machine_elsewhere(&simulator).await;
    simulator
        .cloud()
        .misbehave("/SBG5", usize::MAX, Mischief::Refuse(503));
    provider.restart(Signal::KILL, "").await;
    assert_eq!(provider.all().await.len(), 1);
    simulator.cloud().behave();
    until("its record", async || {
        provider.client.get(&id).await.is_ok()
    })
    .await;
    assert_eq!(provider.state(&id).await, Configured);
}

#[tokio::test]
async fn a_go_providers_server_in_another_region_is_reported_and_not_taken() {
    let simulator = Simulator::start().await;
    let (mut provider, id, server) = lose_store_with_a_machine_elsewhere(&simulator).await;
    simulator
        .cloud()
        .server(&server)
        .metadata
        .remove("bigfleet-operation");
    provider.restart(Signal::KILL, "").await;
    provider.names("stray-server", &server).await;
    assert!(provider.client.get(&id).await.is_err());
}

#[tokio::test]
async fn the_clean_up_of_a_failed_machine_gives_each_pod_its_own_grace() {
    let (simulator, provider) = stage("--keep-failed=0 --cool-down=0").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    simulator.cloud().hook_status = 1;
    simulator.cloud().joins_regardless = true;
    provider.send(&id, CallKind::Configure).await;
    provider.retires(&id).await;
    let commands = simulator.cloud().server(&server).guest.commands.join("\n");
    assert!(
        commands.contains("--grace-period=-1") && !commands.contains("--grace-period=30"),
        "{commands}"
    );
}

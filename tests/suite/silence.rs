//! Ways in which work could stop with nothing saying so.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;

use crate::{
    healing::{TO_CONFIGURED, fleet},
    simulator::{Mischief, Simulator},
    support::{launch::Launch, process::Signal, *},
};

pub async fn operation_key(redis: &Redis, id: &str) -> String {
    format!("{PREFIX}operation:{}", redis.operation_of(id).await)
}

#[tokio::test]
async fn the_largest_blobs_and_metadata_go_through_a_pause_and_a_backup() {
    let folder = Folder::new();
    let redis = Redis::start("client-output-buffer-limit normal 16mb 0 0").await;
    let provider = redis
        .shared_by(Launch::quick())
        .with("--lease=30s")
        .start()
        .await;
    let machines = fleet::<9>(&provider, &[CallKind::Create]).await;
    provider.order("pause configure").await;
    for (id, _) in &machines {
        let binding = Binding {
            cluster: ClusterId::new("prod"),
            metadata: [("k".into(), "v".repeat(1 << 19))].into(),
        };
        provider
            .call(
                id,
                Request::Configure {
                    binding,
                    blob: Blob(vec![7; 4 << 20]),
                },
            )
            .await
            .unwrap();
    }
    provider
        .order(&format!("export {}", folder.path("backup.json")))
        .await;
    provider.order("resume configure").await;
    for (id, _) in &machines {
        provider.reaches(id, Configured).await;
    }
}

#[tokio::test]
async fn a_machine_whose_operation_is_lost_or_unreadable_is_reported_and_can_be_ended() {
    let redis = Redis::start("").await;
    let provider = redis
        .shared_by(Launch::quick())
        .with("--keep-failed=0 --cool-down=0")
        .start()
        .await;
    let cases = [
        ("DEL {}", "operation-lost", "cancel"),
        ("SET {} text", "operation-lost", "retire"),
        ("HDEL {} machine", "operation-lost", "cancel"),
        ("HSET {} terms nonsense", "unreadable", "cancel"),
    ];
    for (harm, code, cure) in cases {
        let [(id, _)] = fleet(&provider, &[CallKind::Create]).await;
        provider
            .call(&id, configure("fault-readiness-block"))
            .await
            .unwrap();
        provider.waits_on(&id, "not Ready").await;
        redis
            .run(&harm.replace("{}", &operation_key(&redis, &id).await))
            .await;
        provider.names(code, &id).await;
        let retried = provider.cli(&format!("retry {id}")).await;
        assert!(
            retried.err.is_empty() && (code == "unreadable" || retried.out.contains("cancel it")),
            "{}",
            retried.err
        );
        provider.order(&format!("{cure} --code={code} --yes")).await;
        provider.retires(&id).await;
    }
    provider.is_untroubled().await;
}

#[tokio::test]
async fn a_failed_machine_whose_clean_up_is_lost_keeps_its_server_for_a_person() {
    let redis = Redis::start("").await;
    let provider = redis
        .shared_by(Launch::quick())
        .with("--cool-down=0")
        .start()
        .await;
    let [(id, _)] = fleet(&provider, &[CallKind::Create]).await;
    let last_error = provider.fails(&id, configure("fault-error")).await;
    provider.waits_on(&id, "for diagnosis").await;
    redis
        .run(&format!("DEL {}", operation_key(&redis, &id).await))
        .await;
    provider.names("operation-lost", &id).await;
    assert_has(
        &provider.cli(&format!("retire {id} --yes")).await.out,
        &["--force"],
    );
    provider.order(&format!("cancel {id} --yes")).await;
    provider.waits_on(&id, "kept until a person decides").await;
    assert_eq!(provider.get(&id).await.last_error, last_error);
    provider.order(&format!("retire {id} --force --yes")).await;
    provider.retires(&id).await;
}

#[tokio::test]
async fn an_operation_that_the_queue_has_lost_is_queued_again() {
    let redis = Redis::start("").await;
    let provider = redis
        .shared_by(Launch::quick())
        .with("--reconcile-interval=0 --time-scale=0.01")
        .start()
        .await;
    let [id] = provider.slots().await;
    provider.order("pause create").await;
    provider.send(&id, CallKind::Create).await;
    redis
        .run(&format!("DEL {PREFIX}queue {PREFIX}parked"))
        .await;
    provider.order("resume create").await;
    provider.reaches(&id, Idle).await;
}

#[tokio::test]
async fn a_loop_that_keeps_failing_is_a_finding_and_a_metric_until_it_works() {
    let (simulator, provider) = stage("").await;
    let overdue = async || {
        provider
            .metric("loop_overdue{loop=\"reconciler/GRA11\"}")
            .await
            > 0.0
    };
    simulator
        .cloud()
        .misbehave("servers/detail$", usize::MAX, Mischief::Refuse(500));
    let finding = provider.names("loop-overdue", "reconciler/GRA11").await;
    assert_has(
        finding["cause"].as_str().unwrap(),
        &["reconciling GRA11 keeps failing", "500"],
    );
    assert!(overdue().await && provider.cli("stuck").await.status == 1);
    simulator.cloud().behave();
    provider.is_untroubled().await;
    assert!(!overdue().await && provider.metric("loop_last_success_timestamp_seconds").await > 0.0);
}

#[tokio::test]
async fn a_loop_that_hangs_is_overdue_though_it_says_nothing() {
    let (simulator, provider, redis) = stage_with_redis("").await;
    // Until it has seen a server, the shared poll asks for the same list as the reconciler.
    fleet::<1>(&provider, &[CallKind::Create]).await;
    simulator
        .until("the shared poll", |cloud| cloud.count("changes-since") > 0)
        .await;
    provider.reconciles(1).await;
    let lists = simulator.cloud().count("servers/detail$");
    simulator
        .cloud()
        .misbehave("servers/detail$", 1, Mischief::ActThenHang);
    simulator
        .until("the list", |cloud| cloud.count("servers/detail$") > lists)
        .await;
    let long_ago = json!({ "doing": "reconciling GRA11", "last_good": 1, "patience_ms": 30_000, "failures": 0, "error": "" });
    redis
        .run(&format!("HSET {PREFIX}loops reconciler/GRA11 '{long_ago}'"))
        .await;
    let finding = provider.names("loop-overdue", "reconciler/GRA11").await;
    assert_has(
        finding["cause"].as_str().unwrap(),
        &["has not finished a pass in time"],
    );
}

#[tokio::test]
async fn a_dropped_region_is_watched_until_its_last_finding_has_gone() {
    let offered = |regions: &[&str]| {
        regions
            .iter()
            .map(|region| json!({ "flavor": "b2-7", "region": region, "count": 1 }))
            .collect::<serde_json::Value>()
    };
    let state = Folder::new();
    let (simulator, mut provider) = stage_offering(
        offered(&["GRA11", "SBG5"]),
        &format!("--state={}", state.path("state")),
    )
    .await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    let marks = simulator.cloud().server(&server).metadata.clone();
    let stray = simulator.cloud().plant(&id, &marks);
    provider.drive(&id, &[CallKind::Delete]).await;
    provider.names("stray-server", &stray).await;

    simulator
        .folder
        .write("offerings.json", offered(&["SBG5"]).to_string());
    provider.restart(Signal::TERM, "").await;
    provider.reconciles(4).await;
    provider.names("stray-server", &stray).await;
    simulator.cloud().server(&stray).vanish();
    provider.is_untroubled().await;
    until("its loops to stop", async || {
        !provider.probe("metrics").await.1.contains("/GRA11")
    })
    .await;
}

#[tokio::test]
async fn a_region_that_is_dropped_just_after_its_first_create_is_still_watched() {
    let offered = |region: &str| json!([{ "flavor": "b2-7", "region": region, "count": 1 }]);
    let (simulator, mut provider) =
        stage_offering(offered("GRA11"), "--reconcile-interval=1h").await;
    until("a pass", async || {
        provider.metric("reconcile_total").await > 0.0
    })
    .await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    simulator
        .folder
        .write("offerings.json", offered("SBG5").to_string());
    provider.process.signal(Signal::HUP);
    until("the new region's loops", async || {
        provider
            .probe("metrics")
            .await
            .1
            .contains("reconciler/SBG5")
    })
    .await;
    simulator.cloud().server(&server).vanish();
    provider.reaches(&id, Failed).await;
}

#[tokio::test]
async fn a_token_that_is_still_good_serves_while_keystone_hangs() {
    let simulator = Simulator::start().await;
    simulator.cloud().token_life = Duration::from_secs(25);
    let provider = simulator.provider("").await;
    let with_one_renewal = simulator.cloud().count("auth/tokens") + 1;
    simulator
        .cloud()
        .misbehave("auth/tokens", usize::MAX, Mischief::ActThenHang);
    simulator
        .until("the renewal", |cloud| {
            cloud.count("auth/tokens") == with_one_renewal
        })
        .await;
    let asked = simulator.cloud().count("/compute/");
    simulator
        .until("more requests to Nova", |cloud| {
            cloud.count("/compute/") > asked + 2
        })
        .await;
    assert_eq!(
        simulator.cloud().count("auth/tokens"),
        with_one_renewal,
        "{}",
        provider.log()
    );
}

#[tokio::test]
async fn an_offering_that_is_never_in_line_keeps_no_other_from_changing() {
    let redis = Redis::start("appendonly no").await;
    let offer = |count: usize| {
        let offerings = json!([
        { "flavor": "b2-7", "region": "GRA", "count": 1 },
        { "flavor": "c2-7", "region": "GRA", "count": count },
        ]);
        redis.folder.write("offerings.json", offerings.to_string())
    };
    let mut provider = redis
        .shared_by(Launch::quick())
        .with(&format!("--offerings={}", offer(1)))
        .start()
        .await;
    // As long as a pass over it takes while its Creates keep ending, and with no slot to show for
    // it.
    redis
        .run(&format!(
            "HSET {PREFIX}offering:ovh-public-b2-7-gra extent 1000000000"
        ))
        .await;
    redis
        .run(&format!("HSET {PREFIX}unaligned ovh-public-b2-7-gra 0"))
        .await;
    until("that pass to begin", async || {
        redis
            .ask::<u64>(&format!("HGET {PREFIX}unaligned ovh-public-b2-7-gra"))
            .await
            > 0
    })
    .await;
    offer(3);
    provider.process.signal(Signal::HUP);
    until("the change", async || provider.all().await.len() == 4).await;
}

#[tokio::test]
async fn a_redis_that_blobs_have_filled_refuses_new_calls_and_finishes_the_rest() {
    let redis = Redis::start("appendonly no\nmaxmemory 16mb\nmaxmemory-policy noeviction").await;
    let provider = redis
        .shared_by(Launch::quick())
        .with("--keep-failed=0 --cool-down=0")
        .start()
        .await;
    let mut machines = fleet::<24>(&provider, &[CallKind::Create])
        .await
        .into_iter()
        .map(|(id, _)| id);
    provider.order("pause configure").await;
    let mut accepted = Vec::new();
    let refusal = loop {
        let machine_id = machines.next().unwrap();
        let cluster_id = "prod".into();
        let call = wire::ConfigureRequest {
            machine_id,
            cluster_id,
            bootstrap_blob: vec![7; 1 << 20],
            ..Default::default()
        };
        let mut request = tonic::Request::new(call.clone());
        request.set_timeout(Duration::from_secs(5));
        match provider.raw_client().configure(request).await {
            Ok(_) => accepted.push(call.machine_id),
            Err(refusal) => break refusal,
        }
    };
    assert_has(refusal.message(), &["nine tenths of its maxmemory"]);

    // Whatever else may fill it, all the way.
    redis.run("CONFIG SET maxmemory 1").await;
    assert_has(
        provider.finding("store-unavailable").await["cause"]
            .as_str()
            .unwrap(),
        &["raise maxmemory"],
    );
    assert_eq!(
        provider.admin("status").await["machines"]["CONFIGURING"],
        accepted.len()
    );
    let cancelled = accepted.pop().unwrap();
    provider.order(&format!("cancel {cancelled} --yes")).await;
    provider.order("resume configure").await;
    provider.retires(&cancelled).await;
    join_all(accepted.iter().map(|id| provider.reaches(id, Configured))).await;
    assert!(
        provider
            .findings()
            .await
            .iter()
            .all(|finding| finding["code"] != "no-worker")
    );
}

#[tokio::test]
async fn a_step_that_takes_down_each_of_its_workers_is_set_aside_until_a_person_tries_it_again() {
    let (simulator, mut provider) = stage("--lease=300ms --time-scale=1").await;
    let [(id, server)] = fleet(&provider, &[CallKind::Create]).await;
    let stamp = format!("^POST .*{server}/metadata");
    simulator.cloud().requests.clear();
    simulator
        .cloud()
        .misbehave(&stamp, usize::MAX, Mischief::Delay(FOREVER));
    provider.send(&id, CallKind::Configure).await;
    let mut tries = 0;
    while until("another try, or the finding", async || {
        let is_set_aside = provider
            .findings()
            .await
            .iter()
            .any(|finding| finding["code"] == "kills-workers");
        (is_set_aside || simulator.cloud().count(&stamp) > tries).then_some(!is_set_aside)
    })
    .await
    {
        tries = simulator.cloud().count(&stamp);
        assert!(tries <= 5, "it is handed on for ever");
        provider.restart(Signal::KILL, "").await;
    }
    simulator.cloud().behave();
    provider.order(&format!("retry {id}")).await;
    provider.reaches(&id, Configured).await;
    let timeline = provider.order(&format!("describe {id}")).await;
    assert_has(&timeline, &["5 workers in a row", "for queued-or-paused"]);
    assert!(!timeline.contains("not open yet"), "{timeline}");
}

#[tokio::test]
async fn a_mass_loss_names_its_machines_so_that_its_cure_can_be_followed() {
    let (simulator, provider) = stage("--cool-down=0").await;
    let [(spared, _), lost @ ..] = fleet::<4>(&provider, TO_CONFIGURED).await;
    // A pass that began while some were still CONFIGURING would count too few.
    provider.reconciles(1).await;
    {
        let mut cloud = simulator.cloud();
        for (_, server) in &lost {
            cloud.server(server).vanish();
        }
    }
    let finding = provider.finding("mass-loss").await;
    assert_eq!(finding["count"], 3);
    let cure = finding["next_step"]
        .as_str()
        .unwrap()
        .split('`')
        .nth(1)
        .unwrap();
    provider
        .order(&format!(
            "{} --yes",
            cure.trim_start_matches("bigfleet-ovh ")
        ))
        .await;
    join_all(lost.iter().map(|(id, _)| provider.retires(id))).await;
    provider.is_untroubled().await;
    assert_eq!(provider.ids(Configured).await, [spared]);
}

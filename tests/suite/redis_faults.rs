//! Redis that is locked, restarted, failed over, full, or damaged.

use std::{collections::HashMap, time::Duration};

use futures::future::join_all;
use tonic::Code;

use crate::{
    support::{launch::Launch, process::Signal, redis::Cluster, *},
    tls::Authority,
};

/// The ACL that `docs/pools.md` gives.
fn documented_acl() -> String {
    let line = include_str!("../../docs/pools.md")
        .lines()
        .find(|line| line.starts_with("user bigfleet "))
        .unwrap();
    line.replace("PASSWORD", "p@ss/word")
}

async fn call_within(provider: &Provider, id: &str, time: Duration) -> Result<(), tonic::Status> {
    let mut request = tonic::Request::new(wire::CreateRequest {
        machine_id: id.into(),
        ..Default::default()
    });
    request.set_timeout(time);
    provider.raw_client().create(request).await.map(drop)
}

#[tokio::test]
async fn an_acl_user_over_tls_can_do_everything_and_a_wrong_password_is_named() {
    let authority = Authority::new();
    let port = fixed_port();
    let (certificate, key) = authority.issue("redis", &[]);
    let tls = format!(
        "tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no"
    );
    // As Redis 6.2 has it by default.
    let _redis = Redis::start(&format!(
        "{tls}\nacl-pubsub-default allchannels\nuser default off\n{}",
        documented_acl()
    ))
    .await;
    let launch = |password: &str| {
        let password = authority
            .folder
            .write("password", format!("{password}\r\n"));
        Launch::quick().with(&format!(
            "--redis-url=rediss://bigfleet@127.0.0.1:{port} --redis-ca={} --redis-password-file={password}",
            authority.path
        ))
    };
    let said = launch("hunter2").refusal().await;
    assert!(
        said.contains("refused us") && !said.contains("hunter2"),
        "{said}"
    );

    let provider = launch("p@ss/word")
        .with("--redis-min-replicas=0")
        .start()
        .await;
    let [id] = provider.slots().await;
    provider.drive(&id, &KINDS).await;
    provider.all_workflows("pause").await;
    provider.all_workflows("resume").await;
    provider.order("status").await;
    assert_eq!(
        provider.log().matches("level=WARN").count(),
        1 + 8,
        "the fake's warning and the orders:\n{}",
        provider.log()
    );
}

#[tokio::test]
async fn settings_that_could_lose_a_call_are_named_at_start_up_and_by_doctor() {
    let redis = Redis::start("appendonly no\nmaxmemory-policy allkeys-lru").await;
    let doctor = redis.shared_by(Launch::quick()).with("doctor").run().await;
    assert_eq!(
        redis.ask::<usize>("DBSIZE").await,
        0,
        "doctor changes nothing"
    );
    for said in [
        doctor.out,
        redis.shared_by(Launch::quick()).start().await.log(),
    ] {
        assert_has(
            &said,
            &["appendonly is off", "set maxmemory-policy noeviction"],
        );
    }
}

#[tokio::test]
async fn a_command_that_a_managed_service_withholds_is_named_by_doctor_and_at_start_up() {
    for (config, command) in [
        ("user default on nopass ~* &* +@all -script", "script"),
        ("user default on nopass ~* &* +@all -evalsha", "evalsha"),
        ("user default on nopass ~* &* +@all -info", "info"),
        ("rename-command SCRIPT ''", "script"),
        ("rename-command EVALSHA ''", "evalsha"),
        ("rename-command INFO ''", "info"),
    ] {
        let redis = Redis::start(config).await;
        let launch = redis.shared_by(Launch::quick());
        let doctor = launch.clone().with("doctor").run().await;
        assert_eq!(doctor.status, 1, "{config}");
        for said in [doctor.out, launch.refusal().await] {
            assert_has(&said.to_lowercase(), &[command, "docs/pools.md"]);
        }
    }
}

#[tokio::test]
async fn a_restart_of_redis_is_invisible_to_a_call() {
    let mut redis = Redis::start("").await;
    let provider = redis.shared_by(Launch::quick()).start().await;
    let [id] = provider.slots().await;
    redis.kill().await;
    let (ack, ()) = tokio::join!(provider.call(&id, Request::Create), async {
        until("it to be unready", async || {
            provider.probe("readyz").await.0 == 503
        })
        .await;
        assert_eq!(provider.probe("healthz").await.0, 200);
        redis.revive().await;
    });
    ack.unwrap();
    provider.reaches(&id, Idle).await;
    until("it to be ready", async || {
        provider.probe("readyz").await.0 == 200
    })
    .await;
}

#[tokio::test]
async fn our_own_second_try_gets_the_first_answer_where_a_callers_replay_is_fenced() {
    let mut redis = Redis::start("").await;
    let provider = redis.shared_by(Launch::quick()).start().await;
    let [id] = provider.slots().await;
    let call = || {
        provider.client.call(Call {
            machine: MachineId::new(&id),
            token: Token::new("s".into(), 1, 1),
            request: Request::Create,
        })
    };
    // The first try lies in Redis's socket until after the front end has given up on it, and then
    // runs.
    redis.process.signal(Signal::STOP);
    let (ack, ()) = tokio::join!(call(), async {
        until("the front end to give up on Redis", async || {
            provider.probe("readyz").await.0 == 503
        })
        .await;
        redis.process.signal(Signal::CONT);
    });
    assert_eq!(
        provider.describe(&id).await["operations"][0]["id"],
        ack.unwrap().operation_id
    );
    assert_eq!(call().await.unwrap_err().code(), Code::FailedPrecondition);
}

#[tokio::test]
async fn a_full_or_read_only_redis_refuses_calls_and_is_not_ready() {
    let redis = Redis::start("").await;
    let absent = fixed_port();
    let provider = redis.shared_by(Launch::quick()).start().await;
    let faults = [
        (
            "CONFIG SET maxmemory 1".to_owned(),
            "CONFIG SET maxmemory 0",
        ),
        (format!("REPLICAOF 127.0.0.1 {absent}"), "REPLICAOF NO ONE"),
    ];
    for (id, (harm, cure)) in provider.slots::<2>().await.iter().zip(faults) {
        redis.run(&harm).await;
        until("it to be unready", async || {
            provider.probe("readyz").await.0 == 503
        })
        .await;
        let refusal = call_within(&provider, id, Duration::from_secs(3))
            .await
            .unwrap_err();
        assert_eq!(refusal.code(), Code::Unavailable, "{refusal}");
        redis.run(cure).await;
        assert_eq!(provider.state(id).await, Speculative);
        provider.drive(id, &[CallKind::Create]).await;
    }
}

#[tokio::test]
async fn a_call_is_not_acknowledged_until_a_replica_has_it() {
    let primary = Redis::start("").await;
    let mut replica = Redis::start(&format!("replicaof 127.0.0.1 {}", primary.port)).await;
    until("the replica", async || {
        // The replica calls its link up a moment before the primary counts it.
        let seen = primary.info("slave0").await;
        seen.is_some_and(|line| line.contains("state=online"))
    })
    .await;
    let provider = primary.shared_by(Launch::quick()).start().await;
    let [id] = provider.slots().await;
    replica.process.signal(Signal::STOP);
    assert_eq!(
        call_within(&provider, &id, Duration::from_secs(3))
            .await
            .unwrap_err()
            .code(),
        Code::Unavailable
    );
    replica.process.signal(Signal::CONT);
    provider.drive(&id, &[CallKind::Create]).await;
}

#[tokio::test]
async fn a_failover_fails_no_call_and_loses_none() {
    let mut cluster = Cluster::start().await;
    let provider = cluster
        .shared_by(Launch::quick())
        .with("--fake-pace=100ms")
        .start()
        .await;
    let ids = provider.ids(Speculative).await;
    let cursor = provider.revision().await;
    let lives = join_all(ids.iter().map(|id| provider.drive(id, &KINDS)));
    tokio::join!(lives, async {
        until("some work", async || {
            !provider.ids(Configuring).await.is_empty()
        })
        .await;
        cluster.nodes[0].kill().await;
        cluster.moves_from(0).await;
    });
    let since = provider
        .client
        .list(wire::ListFilter {
            since_revision: cursor,
            ..Default::default()
        })
        .await
        .unwrap();
    assert_eq!(since.machines.len(), 32);
}

#[tokio::test]
async fn an_old_primary_that_still_has_a_replica_acknowledges_nothing_once_another_is_promoted() {
    let cluster = Cluster::start().await;
    let provider = cluster
        .shared_by(Launch::quick())
        .with("--role=api")
        .start()
        .await;
    let [before, after] = provider.slots().await;
    // One replica stays with the old primary whatever it is told, and the other is cut off and then
    // promoted.
    cluster.nodes[1].run("CONFIG SET replica-priority 0").await;
    cluster.nodes[1]
        .run("ACL SETUSER default -replicaof -slaveof")
        .await;
    cluster.nodes[0]
        .run("ACL SETUSER default -replicaof -slaveof")
        .await;
    until("Sentinel to see the priority", async || {
        let replicas: Vec<HashMap<String, String>> =
            cluster.sentinels[0].ask("SENTINEL REPLICAS main").await;
        replicas
            .iter()
            .any(|replica| replica["slave-priority"] == "0")
    })
    .await;
    for words in [
        "CONFIG SET masteruser nobody",
        "CONFIG SET masterauth wrong",
        "CLIENT KILL TYPE master",
    ] {
        cluster.nodes[2].run(words).await;
    }
    provider.send(&before, CallKind::Create).await;

    until("a failover to begin", async || {
        cluster.sentinels[0]
            .try_ask::<()>("SENTINEL FAILOVER main")
            .await
            .is_ok()
    })
    .await;
    cluster.moves_from(0).await;
    assert_eq!(
        cluster.nodes[0].info("connected_slaves").await.unwrap(),
        "1"
    );
    let refusal = call_within(&provider, &after, Duration::from_secs(3))
        .await
        .unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable, "{refusal}");
}

#[tokio::test]
async fn calls_are_acknowledged_while_a_replica_and_a_sentinel_hang_together() {
    let mut cluster = Cluster::start().await;
    let provider = cluster.shared_by(Launch::quick()).start().await;
    let [id] = provider.slots().await;
    let replica = (cluster.whole().await + 1) % 3;
    cluster.nodes[replica].process.signal(Signal::STOP);
    cluster.sentinels[2].process.signal(Signal::STOP);
    provider.drive(&id, &KINDS).await;
}

#[tokio::test]
async fn the_embedded_redis_is_restarted_and_dies_with_its_parent() {
    let folder = Folder::new();
    let mut provider = Provider::fake(&format!("--state={}", folder.path(""))).await;
    let [id] = provider.slots().await;
    let idle = provider.drive(&id, &[CallKind::Create]).await;
    let child = |provider: &Provider| {
        let threads = std::fs::read_dir(format!("/proc/{}/task", provider.process.pid())).unwrap();
        threads
            .filter_map(|thread| {
                std::fs::read_to_string(thread.unwrap().path().join("children")).ok()
            })
            .collect::<String>()
            .trim()
            .parse::<i32>()
            .unwrap()
    };
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(child(&provider)).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    provider.logs("the embedded Redis stopped").await;
    assert_eq!(provider.get(&id).await, idle);

    let status = format!("/proc/{}/status", child(&provider));
    provider.process.end(Signal::KILL).await;
    until("the child to die", async || {
        std::fs::read_to_string(&status)
            .ok()
            .is_none_or(|text| text.contains("zombie"))
    })
    .await;
}

#[tokio::test]
async fn an_unreadable_record_is_reported_stays_listed_and_stops_nothing_else() {
    let mut redis = Redis::start("").await;
    let provider = redis.shared_by(Launch::quick()).start().await;
    let [damaged, other] = provider.slots().await;
    let good = provider.drive(&damaged, &[CallKind::Create]).await;
    provider.all().await;
    redis
        .run(&format!(
            "HSET bigfleet:{{ovh-public}}:machine:{damaged} host '{{oops'"
        ))
        .await;
    assert_eq!(
        provider.finding("unreadable").await["subjects"][0]["id"],
        damaged
    );
    // A restart makes the front end load every record again.
    redis.kill().await;
    redis.revive().await;
    assert!(provider.all().await.contains(&good));
    assert_eq!(
        provider.launch.clone().start().await.ids(Idle).await,
        [&*damaged],
        "a new front end lists it too"
    );
    provider.drive(&other, &KINDS).await;
    assert_has(
        &provider.order(&format!("describe {damaged}")).await,
        &["its stored host cannot be read"],
    );
    assert_eq!(
        redis
            .ask::<usize>("HLEN bigfleet:{ovh-public}:fake-servers")
            .await,
        1
    );
}

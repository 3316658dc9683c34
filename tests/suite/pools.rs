//! Front ends and workers that come and go on one Redis.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use futures::future::join_all;
use tokio::time::Instant;
use tonic::Code;

use crate::{
    simulator::{Mischief, Simulator},
    support::{balancer::Balancer, launch::Launch, model_shard::Shard, process::Signal, *},
};

struct Pool {
    api: Provider,
    simulator: Simulator,
    redis: Redis,
}

impl Pool {
    /// The front end has no credentials and no SSH key.
    async fn new(api_flags: &str, worker_flags: &str) -> (Self, Provider) {
        let simulator = Simulator::start().await;
        let redis = Redis::start("").await;
        let api = redis
            .shared_by(Launch::quick())
            .with("--role=api --region=GRA11")
            .with(launch::UNGUARDED)
            .with(api_flags)
            .start();
        let (api, worker) = tokio::join!(
            api,
            redis
                .shared_by(simulator.launch("--role=worker"))
                .with(worker_flags)
                .start()
        );
        until("the store to open", async || {
            api.probe("readyz").await.0 == 200
        })
        .await;
        (
            Self {
                api,
                simulator,
                redis,
            },
            worker,
        )
    }

    async fn worker(&self, flags: &str) -> Provider {
        self.redis
            .shared_by(self.simulator.launch("--role=worker"))
            .with(flags)
            .start()
            .await
    }
}

#[tokio::test]
async fn calls_wait_for_a_worker_and_the_wait_does_not_count_against_their_deadline() {
    let redis = Redis::start("").await;
    let api = redis
        .shared_by(Launch::quick())
        .with("--role=api --create-timeout=1h")
        .start()
        .await;
    let [id] = api.slots().await;
    api.send(&id, CallKind::Create).await;
    api.finding("no-worker").await;
    until("the call to wait", async || {
        api.admin("queue").await["oldest_ready_ms"].as_u64() > Some(1500)
    })
    .await;
    let _worker = redis
        .shared_by(Launch::quick())
        .with("--role=worker")
        .start()
        .await;
    api.reaches(&id, Idle).await;
    assert!(
        redis.time_allowed(&id, CallKind::Create).await
            > Duration::from_hours(1) + Duration::from_millis(1500)
    );
}

#[tokio::test]
async fn one_worker_leads_at_a_time_and_none_runs_more_than_its_limit() {
    let redis = Redis::start("").await;
    let launch = |flags: &str| redis.shared_by(Launch::quick()).with(flags).start();
    let api = launch("--role=api").await;
    let mut first = launch("--role=worker --concurrency=2").await;
    let leaders = async || {
        api.admin("workers")
            .await
            .as_array()
            .unwrap()
            .iter()
            .filter(|worker| worker["leads"] == true)
            .map(|worker| worker["concurrency"].clone())
            .collect::<Vec<_>>()
    };
    let ids = api.slots::<6>().await;
    join_all(ids.iter().map(|id| api.drive(id, &[CallKind::Create]))).await;
    join_all(
        ids.iter()
            .map(|id| api.call(id, configure("fault-timeout"))),
    )
    .await;
    let second = launch("--role=worker --concurrency=3").await;
    let depths = async || {
        let queue = api.admin("queue").await;
        (
            queue["running"].as_u64().unwrap(),
            queue["ready"].as_u64().unwrap(),
        )
    };
    until("five to run", async || depths().await == (5, 1)).await;
    assert_eq!(
        (
            leaders().await,
            second.metric("reconcile_total").await < 0.5
        ),
        (vec![2.into()], true)
    );

    first.process.end(Signal::KILL).await;
    until("the other to lead", async || {
        leaders().await == [3] && depths().await == (3, 3)
    })
    .await;
    second.reconciles(1).await;
    assert_eq!(api.order("workers").await.lines().count(), 3);
}

#[tokio::test]
async fn a_paused_workers_operation_moves_on_and_its_late_writes_are_refused() {
    let (pool, mut paused) = Pool::new("", "").await;
    let [id] = pool.api.slots().await;
    pool.simulator
        .cloud()
        .misbehave(LAUNCH, 1, Mischief::Delay(Duration::from_secs(6)));
    pool.api.send(&id, CallKind::Create).await;
    pool.simulator
        .until("the launch to be sent", |cloud| cloud.count(LAUNCH) == 1)
        .await;
    paused.process.signal(Signal::STOP);

    let _heir = pool.worker("").await;
    let server = server_of(&pool.api.reaches(&id, Idle).await);
    let settled = pool.api.drive(&id, &[CallKind::Configure]).await;
    pool.simulator
        .until("every launch to land", |cloud| {
            cloud.servers.len() == cloud.count(LAUNCH)
        })
        .await;
    paused.process.signal(Signal::CONT);
    paused.logs("lost the lease, and stopped").await;
    until("one server to remain", async || {
        pool.simulator.live() == [&*server]
    })
    .await;
    assert_eq!(pool.api.get(&id).await, settled);
}

#[tokio::test]
async fn a_stopping_worker_hands_its_leases_back_at_once() {
    let (pool, mut leaving) = Pool::new("", "--lease=1h").await;
    let [id] = pool.api.slots().await;
    pool.simulator
        .cloud()
        .misbehave(LAUNCH, 1, Mischief::ActThenHang);
    pool.api.send(&id, CallKind::Create).await;
    pool.simulator
        .until("the launch", |cloud| cloud.servers.len() == 1)
        .await;
    assert!(leaving.process.end(Signal::TERM).await.success());
    let _heir = pool.worker("").await;
    assert_eq!(
        pool.simulator.live(),
        [server_of(&pool.api.reaches(&id, Idle).await)]
    );
}

#[tokio::test]
async fn rolling_every_process_under_load_fails_no_call() {
    let redis = Redis::start("").await;
    let balancer = Balancer::new("").await;
    let mut processes = Vec::new();
    for role in ["api", "api", "worker", "worker"] {
        processes.push(
            redis
                .shared_by(Launch::quick())
                .with(&format!(
                    "--role={role} --shutdown-delay=300ms --fake-pace=20ms"
                ))
                .start()
                .await,
        );
    }
    balancer.point_at(&processes[..2]);
    let mut shard = Shard::new(balancer.client.clone(), "shard");
    let is_over = Cell::new(false);
    let calls = Cell::new(0);
    let load = async {
        for round in (0..).take_while(|_| !is_over.get()) {
            shard.reconcile().await.unwrap();
            shard
                .act(&BTreeMap::from([(
                    "web",
                    if round / 20 % 2 == 0 { 16 } else { 0 },
                )]))
                .await;
            calls.set(shard.history.len());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let rollout = async {
        for at in (0..4).chain(0..4) {
            let before = calls.get();
            until("more load", async || calls.get() > before + 20).await;
            processes[at].restart(Signal::TERM, "").await;
            balancer.point_at(&processes[..2]);
        }
        is_over.set(true);
    };
    tokio::join!(load, rollout);
    assert_eq!(
        shard
            .history
            .iter()
            .filter_map(|exchange| exchange.answer.clone().err())
            .collect::<Vec<_>>(),
        []
    );
    assert!(processes[0].ids(Failed).await.is_empty());
}

#[tokio::test]
async fn a_stopping_front_end_turns_unready_and_goes_on_serving_for_its_delay() {
    let mut provider = Provider::fake("--shutdown-delay=1h").await;
    provider.process.signal(Signal::TERM);
    until("it to be unready", async || {
        provider.probe("readyz").await == (503, "not ready: this process is stopping\n".into())
    })
    .await;
    let [id] = provider.slots().await;
    provider.send(&id, CallKind::Create).await;
    assert!(
        provider.process.end(Signal::TERM).await.success(),
        "a second signal ends it"
    );
}

#[tokio::test]
async fn a_lost_store_waits_for_adopt_and_never_makes_a_working_node_idle() {
    let (pool, _worker) = Pool::new("", "--cool-down=0").await;
    let Pool {
        api,
        simulator,
        redis,
    } = &pool;
    let [idle, reissued, building] = api.slots().await;
    api.drive(&reissued, &[CallKind::Create]).await;
    api.order(&format!("retire {reissued} --yes")).await;
    api.retires(&reissued).await;
    let bound = reissued.replace("-g1", "-g2");
    let before = [
        api.drive(&idle, &[CallKind::Create]).await,
        api.drive(&bound, &[CallKind::Create, CallKind::Configure])
            .await,
    ];
    simulator.cloud().build_time = FOREVER;
    api.send(&building, CallKind::Create).await;
    api.waits_on(&building, "is in BUILD").await;

    redis.run("FLUSHALL").await;
    let refusal = api
        .client
        .list(wire::ListFilter::default())
        .await
        .unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert_has(
        refusal.message(),
        &["3 of the cloud's servers", "bigfleet-ovh adopt"],
    );
    assert_eq!(api.probe("readyz").await.0, 503);
    assert_has(
        &api.order("adopt --dry-run").await,
        &["takes over 3 servers, 1 of them in clusters"],
    );
    api.order("adopt --yes").await;

    let all = until("the store to open", async || {
        api.client.list(wire::ListFilter::default()).await.ok()
    })
    .await
    .machines;
    assert!(
        all.len() == 32 && before.iter().all(|machine| all.contains(machine)),
        "{all:?}"
    );
    simulator.cloud().build_time = Duration::ZERO;
    api.reaches(&building, Idle).await;
    api.drive(&bound, &[CallKind::Drain, CallKind::Delete])
        .await;
    assert_eq!(
        (simulator.live().len(), api.findings().await),
        (2, Vec::new())
    );
}

#[tokio::test]
async fn an_empty_store_does_not_believe_an_empty_list_that_the_quota_contradicts() {
    let (pool, worker) = Pool::new("", "").await;
    let [id] = pool.api.slots().await;
    pool.api
        .drive(&id, &[CallKind::Create, CallKind::Configure])
        .await;
    pool.simulator.cloud().lists_nothing = true;
    pool.redis.run("FLUSHALL").await;
    worker.logs("though its quota says that some exist").await;
    assert_eq!(pool.api.probe("readyz").await.0, 503);
}

#[tokio::test]
async fn blobs_are_sealed_and_removed_and_their_key_rotates_under_load() {
    let keys = Folder::new();
    let key_flag = |name: &str| format!("--secret-key-file={}", keys.write(name, name.repeat(11)));
    let old = key_flag("old");
    let new = key_flag("new");
    let simulator = Simulator::start().await;
    let redis = Redis::start("").await;
    let launch = |flags: String| simulator.launch(&format!("--redis-url={} {flags}", redis.url()));
    assert_has(
        &launch(String::new()).refusal().await,
        &["a shared Redis needs --secret-key-file"],
    );

    let mut first = launch(old.clone()).start().await;
    let [id] = first.slots().await;
    first.drive(&id, &[CallKind::Create]).await;
    first.all_workflows("pause").await;
    let operation = first
        .call(&id, configure_with("prod", b"the-join-secret"))
        .await
        .unwrap()
        .operation_id;
    first.process.end(Signal::TERM).await;

    let mut keyless = launch(new.clone()).start().await;
    keyless.all_workflows("resume").await;
    keyless
        .logs("sealed with a key that this process does not have")
        .await;
    keyless.restart(Signal::TERM, &old).await;
    keyless.reaches(&id, Configured).await;
    assert_eq!(
        simulator.cloud().servers[0].guest.hook_runs,
        [b"the-join-secret"]
    );
    assert!(
        !redis
            .ask::<bool>(&format!(
                "HEXISTS bigfleet:{{ovh-public}}:operation:{operation} blob"
            ))
            .await
    );
    assert!(
        ![redis.folder.all_text(), first.log(), keyless.log()]
            .concat()
            .contains("the-join-secret")
    );
}

#[tokio::test]
async fn all_workers_share_one_budget_whose_queue_counts_against_no_deadline() {
    let (pool, _first) = Pool::new(
        "--seed-count=40 --create-timeout=1h",
        "--cloud-rate=10 --time-scale=1 --reconcile-interval=0",
    )
    .await;
    let _second = pool.worker("--cloud-rate=10 --time-scale=1").await;
    let ids = pool.api.ids(Speculative).await;
    let nova_requests = || u32::try_from(pool.simulator.cloud().count("/compute/")).unwrap();
    let began = Instant::now();
    let earlier = nova_requests();
    join_all(ids.iter().map(|id| pool.api.drive(id, &[CallKind::Create]))).await;
    // Two budgets would make 20 a second. A busy machine can bunch requests, but not raise their mean.
    let rate = f64::from(nova_requests() - earlier) / began.elapsed().as_secs_f64();
    assert!(rate < 12.0, "{rate} requests a second");
    let allowed = join_all(
        ids.iter()
            .map(|id| pool.redis.time_allowed(id, CallKind::Create)),
    )
    .await;
    assert!(allowed.into_iter().max().unwrap() > Duration::from_hours(1) + Duration::from_secs(2));
}

#[tokio::test]
async fn a_429_makes_the_whole_pool_yield() {
    let (pool, worker) = Pool::new("", "--cloud-rate=100").await;
    let [id] = pool.api.slots().await;
    pool.simulator
        .cloud()
        .misbehave(LAUNCH, 1, Mischief::Refuse(429));
    pool.api.drive(&id, &[CallKind::Create]).await;
    assert!(worker.metric("rate_limited_total{service=\"Nova\"}").await > 0.5);
    assert!(
        worker
            .metric("rate_budget_wait_seconds_sum{service=\"Nova\"}")
            .await
            > 0.5
    );
    assert!(
        pool.redis
            .ask::<bool>("HEXISTS bigfleet:{ovh-public}:budget Nova:slow")
            .await
    );
}

#[tokio::test]
async fn an_old_front_end_cannot_undo_new_offerings_until_they_are_abandoned() {
    let redis = Redis::start("").await;
    let launch = |flags: &str| redis.shared_by(Launch::quick()).with(flags).start();
    let mut old = launch("--seed-count=8").await;
    let mut new = launch("--seed-count=12").await;
    old.restart(Signal::KILL, "--rollback-after=4s").await;
    old.logs("the store has newer offerings").await;
    assert_eq!(old.all().await.len(), 12);
    new.process.end(Signal::TERM).await;
    until("the rollback", async || old.all().await.len() == 8).await;
}

#[tokio::test]
async fn what_a_newer_version_wrote_is_handed_back_or_carried_along_unharmed() {
    let redis = Redis::start("").await;
    let provider = redis.shared_by(Launch::quick()).start().await;
    let [id] = provider.slots().await;
    provider.all_workflows("pause").await;
    let key = format!(
        "bigfleet:{{ovh-public}}:operation:{}",
        provider.send(&id, CallKind::Create).await.operation_id
    );
    let journal =
        |step: &str| format!(r#"{{"position":{{"step":"{step}"}},"notes":{{"novelty":7}}}}"#);
    redis
        .run(&format!("HSET {key} journal '{}'", journal("teleport")))
        .await;
    provider.all_workflows("resume").await;
    provider
        .logs("a step that this version does not know")
        .await;
    assert_eq!(
        redis.ask::<String>(&format!("HGET {key} journal")).await,
        journal("teleport")
    );

    redis
        .run(&format!("HSET {key} journal '{}'", journal("resolve")))
        .await;
    provider.reaches(&id, Idle).await;
    assert_has(
        &redis.ask::<String>(&format!("HGET {key} journal")).await,
        &["\"novelty\":7"],
    );
}

#[tokio::test]
async fn a_store_refuses_another_format_or_backend_and_keeps_installations_apart() {
    let simulator = Simulator::start().await;
    let redis = Redis::start("").await;
    let fake = redis.shared_by(Launch::quick()).start().await;
    let other = redis
        .shared_by(Launch::quick())
        .with("--provider=other --seed-count=4")
        .start()
        .await;
    assert_eq!((fake.all().await.len(), other.all().await.len()), (32, 4));
    assert_has(
        &redis.shared_by(simulator.launch("")).refusal().await,
        &["the store belongs to the fake backend"],
    );
    redis.run("HSET bigfleet:{other}:meta format 2").await;
    assert_has(&other.launch.refusal().await, &["the store has format 2"]);
    assert_has(
        other
            .call("any", Request::Create)
            .await
            .unwrap_err()
            .message(),
        &["the store has format 2"],
    );
}

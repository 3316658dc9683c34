//! Several shards on one provider: each has its own machines, and none can harm another.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicI64, Ordering},
};

use serde_json::json;
use tonic::Code;

use crate::{
    support::{launch::Launch, model_shard::Shard, process::Signal, *},
    tls::Authority,
};

const TWO_ADDRESSES: &str = "--shard=a=127.0.0.1:0 --shard b=127.0.0.1:0";

/// Sends a call with a token that is newer than any before it.
async fn call_as(client: &Client, shard: &str, machine: &str, kind: CallKind) -> Code {
    static SEQUENCE: AtomicI64 = AtomicI64::new(1 << 20);
    let call = Call {
        machine: MachineId::new(machine),
        token: Token::new(shard.into(), 1, SEQUENCE.fetch_add(1, Ordering::Relaxed)),
        request: request(kind),
    };
    client
        .call(call)
        .await
        .map_or_else(|status| status.code(), |_| Code::Ok)
}

async fn listed(client: &Client) -> BTreeSet<String> {
    let machines = peek(client).await.machines;
    machines.into_iter().map(|machine| machine.id).collect()
}

async fn restore(provider: &mut Provider, redis: &Redis, backup: &str) {
    provider.process.end(Signal::KILL).await;
    redis.run("FLUSHALL").await;
    let import = cli(&format!("import {backup} --redis-url={}", redis.url())).await;
    assert_eq!(import.status, 0, "{}", import.err);
    provider.restart(Signal::KILL, "").await;
}

/// Runs the shard until the cluster has that many nodes, and returns them.
pub async fn meet(shard: &mut Shard, cluster: &str, count: usize) -> Vec<String> {
    until("the demand to be met", async || {
        drop(shard.reconcile().await);
        shard.act(&BTreeMap::from([(cluster, count)])).await;
        let nodes = shard.in_state(Configured, Some(cluster));
        (nodes.len() == count).then_some(nodes)
    })
    .await
}

/// Keeps the shards listing until the work is done.
pub async fn while_listing<T>(shards: &mut [&mut Shard], work: impl Future<Output = T>) -> T {
    let listing = async {
        loop {
            for shard in &mut *shards {
                drop(shard.reconcile().await);
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        done = work => done,
        never = listing => never,
    }
}

async fn advises(provider: &Provider, command: &str) {
    until(&format!("the advice to run {command}"), async || {
        provider.cli("stuck").await.out.contains(command)
    })
    .await;
}

#[tokio::test]
async fn each_address_has_its_own_machines_and_anothers_call_moves_no_fence() {
    let provider = Provider::fake(&format!("{TWO_ADDRESSES} --time-scale=1")).await;
    let [a, b] = ["a", "b"].map(|name| provider.dial_as(name));
    let of_a = listed(&a).await;
    let of_b = listed(&b).await;
    assert_eq!(
        (of_a.len(), of_b.len(), of_a.union(&of_b).count()),
        (16, 16, 32)
    );

    let mut incremental = provider.shard("b");
    incremental.is_incremental = true;
    incremental.reconcile().await.unwrap();
    let nodes = meet(&mut provider.shard("a"), "web", 2).await;
    incremental.reconcile().await.unwrap();
    assert!(
        nodes
            .iter()
            .all(|id| !incremental.inventory.contains_key(id))
    );
    assert!(
        listed(&b)
            .await
            .is_disjoint(&nodes.iter().cloned().collect())
    );
    for kind in KINDS {
        assert_eq!(
            call_as(&b, "b", &nodes[0], kind).await,
            Code::PermissionDenied
        );
        assert_eq!(
            call_as(&provider.client, "b", &nodes[0], kind).await,
            Code::PermissionDenied
        );
    }
    let described = provider.describe(&nodes[0]).await;
    assert_eq!(described["marks"].as_array().unwrap().len(), 1);
    assert_eq!(described["machine"]["shard"], "a");

    // A person's call on the shared address takes the machine from nobody.
    provider.drive(&nodes[0], &[CallKind::Drain]).await;
    assert!(listed(&a).await.contains(&nodes[0]));

    // An incremental shard may still buy a slot that has been dealt away.
    let dealt_away = listed(&b).await.pop_last().unwrap();
    assert_eq!(
        call_as(&a, "a", &dealt_away, CallKind::Create).await,
        Code::Ok
    );
    assert_eq!(
        call_as(&b, "b", &dealt_away, CallKind::Create).await,
        Code::PermissionDenied
    );
    assert!(listed(&a).await.contains(&dealt_away) && !listed(&b).await.contains(&dealt_away));
}

#[tokio::test]
async fn one_busy_shard_can_use_the_whole_count_and_then_another_can() {
    for is_incremental in [false, true] {
        let flags = format!("{TWO_ADDRESSES} --shard=c=127.0.0.1:0 --seed-count=12");
        let provider = Provider::fake(&flags).await;
        let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| provider.shard(name));
        a.is_incremental = is_incremental;
        b.is_incremental = is_incremental;
        while_listing(&mut [&mut a, &mut c], meet(&mut b, "web", 12)).await;
        assert_eq!(provider.ids(Configured).await.len(), 12);

        // Whatever `a` still takes for free, it now tries and writes off.
        a.act(&BTreeMap::from([("batch", 12)])).await;
        let give_back = until("every slot to be free", async || {
            meet(&mut b, "web", 0).await;
            provider.ids(Speculative).await.len() == 12
        });
        while_listing(&mut [&mut a, &mut c], give_back).await;
        while_listing(&mut [&mut b, &mut c], meet(&mut a, "batch", 12)).await;
        assert_eq!(provider.all().await.len(), 12);
    }
}

#[tokio::test]
async fn a_certificate_needs_no_flag_and_one_shard_alone_notices_nothing() {
    let authority = Authority::new();
    let provider = authority
        .provider(&format!("--tls-ca={} --time-scale=1", authority.path))
        .await;
    let [a, b, person] = ["a", "b", "by-hand"].map(|name| {
        let certificate = authority.issue(name, &[&format!("bigfleet://shard/{name}")]);
        authority.client(&provider, Some(certificate))
    });
    let before = peek(&person).await;
    assert_eq!(peek(&a).await, before);

    let [by_person, by_shard] = [0, 1].map(|index| before.machines[index].id.clone());
    assert_eq!(
        call_as(&person, "by-hand", &by_person, CallKind::Create).await,
        Code::Ok
    );
    assert_eq!(
        call_as(&a, "a", &by_shard, CallKind::Create).await,
        Code::Ok
    );
    let of_b = listed(&b).await;
    let of_a = listed(&a).await;
    assert!(
        of_a.is_disjoint(&of_b) && of_b.len() >= 12,
        "{of_a:?} {of_b:?}"
    );
    assert_eq!(listed(&person).await.len(), 32);
    for id in [by_person, by_shard] {
        assert!(of_a.contains(&id));
        assert_eq!(
            call_as(&b, "b", &id, CallKind::Delete).await,
            Code::PermissionDenied
        );
    }
}

#[tokio::test]
async fn a_running_fleet_goes_to_the_shards_that_moved_it_and_a_silent_shards_machines_can_be_reassigned()
 {
    let folder = Folder::new();
    let mut provider = Provider::fake(&format!("--state={}", folder.path("state"))).await;
    let [of_a, of_b, of_gone] = provider.slots().await;
    for (shard, id) in [("a", &of_a), ("b", &of_b), ("gone", &of_gone)] {
        call_as(&provider.client, shard, id, CallKind::Create).await;
        provider.reaches(id, Idle).await;
    }
    provider.restart(Signal::TERM, TWO_ADDRESSES).await;
    let [mut a, mut b] = ["a", "b"].map(|name| provider.shard(name));
    b.is_incremental = true;
    let finding = while_listing(
        &mut [&mut a, &mut b],
        provider.names("shard-silent", "gone"),
    )
    .await;
    assert_has(
        &finding.to_string(),
        &["shard gone has never listed, and has 1 machine"],
    );
    assert_eq!(
        [a.in_state(Idle, None), b.in_state(Idle, None)],
        [[&*of_a], [&*of_b]]
    );

    let advice = advises(&provider, "`bigfleet-ovh reassign --from=gone --to OTHER`");
    while_listing(&mut [&mut a, &mut b], advice).await;

    let typo = provider.cli("reassign --from gone --to bb --yes").await;
    assert_has(&typo.out, &["no shard \"bb\" has listed"]);
    provider.order("reassign --from gone --to b --yes").await;
    while_listing(&mut [&mut a, &mut b], provider.is_untroubled()).await;
    b.reconcile().await.unwrap();
    assert_eq!(b.in_state(Idle, None).len(), 2);

    assert_has(
        &provider.order("status").await,
        &["a (1 in use), b (2 in use)"],
    );
    assert_eq!(
        provider.admin("machines?shard=b&state=idle").await["total"],
        2
    );
    let series = r#"shard_machines{shard="b",state="IDLE"}"#;
    assert_eq!(json!(provider.metric(series).await), json!(2.0));
    let page = provider.admin_request("GET", "").send().await.unwrap();
    assert_has(&page.text().await.unwrap(), &["/machines?shard=b"]);

    // Its free slots need no order.
    let finding = while_listing(&mut [&mut a], provider.names("shard-silent", "b")).await;
    assert_has(
        &finding.to_string(),
        &["has stopped listing, and has 2 machines"],
    );
    let advice = advises(&provider, "`bigfleet-ovh reassign --from=b --to=a`");
    while_listing(&mut [&mut a], advice).await;
    until(
        "every free slot to go to the shard that lists",
        async || {
            a.reconcile().await.unwrap();
            a.in_state(Speculative, None).len() == 29
        },
    )
    .await;
}

#[tokio::test]
async fn in_a_store_of_format_1_the_fence_marks_say_whose_each_machine_is() {
    let redis = Redis::start("").await;
    let mut provider = redis.shared_by(Launch::quick()).start().await;
    let [bought, taken_over, touched_by_hand] = provider.slots().await;
    for (id, shard, kind, state) in [
        (&bought, "b", CallKind::Create, Idle),
        (&taken_over, "a", CallKind::Create, Idle),
        (&taken_over, "b", CallKind::Configure, Configured),
        (&touched_by_hand, "b", CallKind::Create, Idle),
        (&touched_by_hand, "by-hand", CallKind::Configure, Configured),
    ] {
        call_as(&provider.client, shard, id, kind).await;
        provider.reaches(id, state).await;
        redis
            .run(&format!(
                "HDEL bigfleet:{{ovh-public}}:machine:{id} shard moved"
            ))
            .await;
    }
    provider.restart(Signal::TERM, TWO_ADDRESSES).await;
    let of_b = listed(&provider.dial_as("b")).await;
    assert!(
        [&bought, &taken_over, &touched_by_hand]
            .iter()
            .all(|id| of_b.contains(*id))
    );
    provider
        .order(&format!("reassign {bought} --to a --yes"))
        .await;
    assert!(listed(&provider.dial_as("a")).await.contains(&bought));
}

#[tokio::test]
async fn a_store_that_is_rebuilt_or_restored_gives_each_machine_to_the_shard_that_its_server_names()
{
    let (simulator, mut provider, redis) = stage_with_redis(TWO_ADDRESSES).await;
    let [mut a, mut b] = ["a", "b"].map(|name| provider.shard(name));
    let (of_a, mut of_b) = tokio::join!(meet(&mut a, "web", 1), meet(&mut b, "batch", 1));
    let backup = simulator.folder.path("backup.json");
    provider.order(&format!("export {backup}")).await;
    provider
        .order(&format!("reassign {} --to b --yes", of_a[0]))
        .await;
    simulator
        .until("the servers to name their shard", |cloud| {
            cloud
                .live()
                .all(|server| server.metadata["bigfleet-shard"] == "b")
        })
        .await;

    redis.run("FLUSHALL").await;
    until("the servers to be adopted", async || {
        provider.cli("adopt --yes").await.status == 0
    })
    .await;
    b.restart();
    until("the store to open", async || b.reconcile().await.is_ok()).await;
    of_b.extend(of_a);
    of_b.sort();
    assert_eq!(b.in_state(Configured, None), of_b);
    a.reconcile().await.unwrap();
    assert_eq!(a.in_state(Configured, None), [""; 0]);

    // The backup is older than the order.
    restore(&mut provider, &redis, &backup).await;
    let mut b = provider.shard("b");
    until("the store to open", async || b.reconcile().await.is_ok()).await;
    assert_eq!(b.in_state(Configured, None), of_b);
}

#[tokio::test]
async fn a_restore_keeps_a_reassign_that_the_server_has_not_heard_of() {
    let (simulator, mut provider, redis) = stage_with_redis(TWO_ADDRESSES).await;
    let nodes = meet(&mut provider.shard("a"), "web", 1).await;
    // The provider writes nothing on the server of a machine that is held.
    provider.order(&format!("hold {}", nodes[0])).await;
    provider
        .order(&format!("reassign {} --to b --yes", nodes[0]))
        .await;
    let backup = simulator.folder.path("backup.json");
    provider.order(&format!("export {backup}")).await;

    restore(&mut provider, &redis, &backup).await;
    let mut b = provider.shard("b");
    until("the store to open", async || b.reconcile().await.is_ok()).await;
    assert_eq!(b.in_state(Configured, None), nodes);
}

#[tokio::test]
async fn a_shard_that_dials_anothers_address_moves_nothing_and_is_reported() {
    let provider = Provider::fake(TWO_ADDRESSES).await;
    let nodes = meet(&mut provider.shard("a"), "web", 1).await;
    let mut misdialled = Shard::new(provider.dial_as("a"), "b");
    misdialled.reconcile().await.unwrap();
    misdialled.act(&BTreeMap::from([("web", 0)])).await;
    assert_eq!(misdialled.in_state(Failed, None), nodes);
    assert_eq!(provider.state(&nodes[0]).await, Configured);
    let finding = while_listing(
        &mut [&mut misdialled],
        provider.names("several-shards", "b"),
    )
    .await;
    assert_has(&finding.to_string(), &["b dials the address of shard a"]);
}

#[tokio::test]
async fn on_one_address_a_shard_cannot_drain_or_delete_what_another_uses_while_that_one_lists() {
    let redis = Redis::start("").await;
    let launch = redis.shared_by(Launch::quick().with("--time-scale=1"));
    let front_ends = [
        launch.clone().start().await,
        launch.with("--role=api").start().await,
    ];
    let mut a = front_ends[0].shard("a");
    let nodes = meet(&mut a, "web", 2).await;
    a.act(&BTreeMap::from([("web", 1)])).await;
    let [configured, idle] = [&nodes[0], &nodes[1]];
    front_ends[0].reaches(idle, Idle).await;

    // The other front end learns of the first shard from a heartbeat.
    let rivals = front_ends
        .each_ref()
        .map(|front_end| front_end.dial_as("b"));
    for rival in &rivals {
        rival.list(wire::ListFilter::default()).await.unwrap();
        until("the shard to be known", async || {
            call_as(rival, "b", configured, CallKind::Delete).await == Code::PermissionDenied
        })
        .await;
        assert_eq!(
            call_as(rival, "b", configured, CallKind::Drain).await,
            Code::PermissionDenied
        );
        assert_eq!(
            call_as(rival, "b", idle, CallKind::Delete).await,
            Code::PermissionDenied
        );
    }
    let finding = front_ends[1].finding("several-shards").await;
    assert_has(
        &finding.to_string(),
        &["a, b dial one address", "--shard NAME=ADDR"],
    );

    drop(a);
    until("the first shard's connection to go", async || {
        call_as(&rivals[1], "b", idle, CallKind::Delete).await == Code::Ok
    })
    .await;
    front_ends[1].is_untroubled().await;
}

#[tokio::test]
async fn on_one_address_a_shard_that_reconnects_during_a_configure_keeps_its_node() {
    let provider = Provider::fake("--time-scale=1").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    provider.order("pause configure").await;
    call_as(&provider.dial_as("a"), "a", &id, CallKind::Configure).await;
    provider.outwait_clock_lag().await;
    let mut reconnected = provider.shard("a");
    reconnected.reconcile().await.unwrap();
    provider.order("resume configure").await;
    provider.reaches(&id, Configured).await;
    let answer = call_as(&provider.dial_as("b"), "b", &id, CallKind::Drain).await;
    assert_eq!(answer, Code::PermissionDenied);
}

#[tokio::test]
async fn one_connection_may_use_several_shard_ids() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    for (kind, shard) in KINDS.into_iter().zip(["a", "b", "c", "d"]) {
        provider
            .client
            .list(wire::ListFilter::default())
            .await
            .unwrap();
        assert_eq!(call_as(&provider.client, shard, &id, kind).await, Code::Ok);
        provider.reaches(&id, kind.transition().to).await;
    }
    assert_eq!(provider.findings().await, [json!(null); 0]);
}

#[tokio::test]
async fn a_bad_shard_flag_is_refused_with_its_cause() {
    let authority = Authority::new();
    let (certificate, key) = authority.issue("provider", &[]);
    let mutual = format!(
        "--tls-cert={certificate} --tls-key={key} --tls-ca={} --shard=a=:0",
        authority.path
    );
    for (flags, words) in [
        ("--shard=:9001", "write NAME=ADDR"),
        ("--shard==:9001", "NAME must be a shard's id"),
        ("--shard=a=nowhere", "a=nowhere"),
        ("--shard=a=127.0.0.1:0,a=127.0.0.1:0", "names a twice"),
        (&mutual, "known by its certificate"),
    ] {
        assert_has(&Launch::quick().with(flags).refusal().await, &[words]);
    }
}

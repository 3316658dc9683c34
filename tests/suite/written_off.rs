//! What a shard has written off, or cannot see, comes back or stops billing.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    healing::fleet,
    shards::{meet, while_listing},
    simulator::Simulator,
    support::{
        launch::Launch,
        model_shard::{Need, Shard},
        process::Signal,
        *,
    },
};

/// Flags with which a provider comes back at the same address, with the same store.
fn lasting(folder: &Folder) -> String {
    format!(
        "--state={} --addr=127.0.0.1:{}",
        folder.path("state"),
        fixed_port()
    )
}

/// Lists until the provider has made that many reoffers, and the shard has free slots again.
async fn see_reoffer(provider: &Provider, shard: &mut Shard, reoffers: f64) {
    until("a reoffer", async || {
        drop(shard.reconcile().await);
        provider.metric("reoffers_total").await >= reoffers
            && !shard.in_state(Speculative, None).is_empty()
    })
    .await;
}

/// Waits until a caller of the shared address has listed for so long that the store knows of it.
async fn is_on_roster(provider: &Provider) {
    until("the caller to be on the roster", async || {
        provider.admin("backup").await["tables"]["shards"][""].is_string()
    })
    .await;
}

#[tokio::test]
async fn after_an_outage_that_burnt_every_slot_demand_is_met_and_no_server_was_left_out() {
    for is_incremental in [false, true] {
        let folder = Folder::new();
        let mut provider = Provider::fake(&format!("{} --seed-count=8", lasting(&folder))).await;
        let mut shard = provider.shard("shard");
        shard.is_incremental = is_incremental;
        let nodes = meet(&mut shard, "web", 2).await;
        provider.process.end(Signal::KILL).await;
        let needs = [Need::machines("web", 8)];
        shard.cycle(&needs).await;
        assert_eq!(shard.in_state(Failed, None).len(), 6);

        provider.restart(Signal::KILL, "").await;
        let by_script = provider.client.list(wire::ListFilter::default()).await;
        assert_eq!(by_script.unwrap().machines.len(), 8);
        // Nor does a script that keeps listing use up the shard's reoffer.
        let mut script = provider.shard("script");
        if !is_incremental {
            see_reoffer(&provider, &mut script, 1.0).await;
            while_listing(&mut [&mut script], is_on_roster(&provider)).await;
        }
        until("the demand to be met", async || {
            shard.cycle(&needs).await;
            assert!(
                nodes
                    .iter()
                    .all(|id| shard.inventory[id].state == Configured)
            );
            shard.in_state(Configured, None).len() == 8
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "it takes two minutes; ./dev shards runs it"]
async fn at_full_length_demand_is_met_within_a_minute_of_the_providers_return() {
    const CYCLE: Duration = Duration::from_secs(10);
    let folder = Folder::new();
    let launch = Launch::plain().with(&lasting(&folder));
    let mut provider = launch.with("--seed-count=36").start().await;
    let mut shard = provider.shard("shard");
    meet(&mut shard, "web", 2).await;
    provider.process.end(Signal::KILL).await;
    let needs = [Need::machines("web", 12)];
    for _ in 0..6 {
        shard.cycle(&needs).await;
        sleep(CYCLE).await;
    }
    assert_eq!(shard.in_state(Failed, None).len(), 34);

    provider.restart(Signal::KILL, "").await;
    let returned_at = Instant::now();
    // At worst, the shard has listed just before the provider's return.
    while provider.ids(Configured).await.len() < 12 {
        assert!(returned_at.elapsed() < Duration::from_mins(1));
        sleep(CYCLE).await;
        shard.cycle(&needs).await;
        sleep(Duration::from_millis(200)).await;
    }
    println!(
        "demand was met {:.0?} after the provider's return",
        returned_at.elapsed()
    );
}

#[tokio::test]
async fn a_slot_whose_delete_had_no_reply_is_left_out_of_a_list_once_it_is_free() {
    let mut redis = Redis::start("").await;
    let provider = redis
        .shared_by(Launch::quick().with("--lease=1m"))
        .start()
        .await;
    let [(id, _)] = fleet(&provider, &[CallKind::Create]).await;
    provider.order("pause delete").await;
    let client = provider.dial_as("shard");
    let mut shard = Shard::new(client.clone(), "shard");
    shard.reconcile().await.unwrap();

    // The caller gives up while Redis is frozen, and the call takes effect afterwards.
    redis.process.signal(Signal::STOP);
    let delete = Call {
        machine: MachineId::new(&id),
        token: None,
        request: Request::Delete,
    };
    let answer = tokio::time::timeout(Duration::from_millis(300), client.call(delete)).await;
    assert!(answer.is_err());
    provider.logs("the caller gave up").await;
    redis.process.signal(Signal::CONT);
    provider.send(&id, CallKind::Delete).await;
    see_reoffer(&provider, &mut shard, 1.0).await;
    assert_eq!(shard.inventory[&id].state, Deleting);

    provider.order("resume delete").await;
    provider.reaches(&id, Speculative).await;
    for is_listed in [false, true] {
        shard.reconcile().await.unwrap();
        assert_eq!(shard.inventory.contains_key(&id), is_listed);
    }
}

#[tokio::test]
async fn a_node_whose_configure_had_no_reply_is_reported_until_its_shard_restarts() {
    let mut redis = Redis::start("").await;
    let provider = redis
        .shared_by(Launch::quick().with("--lease=6s"))
        .start()
        .await;
    let mut shard = provider.shard("shard");
    meet(&mut shard, "web", 1).await;
    let needs = [Need::machines("web", 2)];
    shard.cycle(&needs).await;
    let id = shard.in_state(Creating, None).remove(0);
    provider.reaches(&id, Idle).await;

    // The shard gives up while Redis is frozen, and the call takes effect afterwards.
    shard.reconcile().await.unwrap();
    redis.process.signal(Signal::STOP);
    let acting = tokio::time::timeout(Duration::from_millis(300), shard.act_on(&needs));
    assert!(acting.await.is_err());
    provider.logs("the caller gave up").await;
    redis.process.signal(Signal::CONT);

    let finding = while_listing(&mut [&mut shard], provider.names("reply-lost", &id)).await;
    assert_has(&finding.to_string(), &["got no reply", "restart the shard"]);
    assert_eq!(subjects(&finding), [&*id]);
    shard.restart();
    meet(&mut shard, "web", 3).await;
    while_listing(&mut [&mut shard], provider.is_untroubled()).await;
    assert_eq!(provider.state(&id).await, Configured);
}

#[tokio::test]
async fn a_shard_that_loses_its_connection_is_offered_its_slots_again() {
    let provider = Provider::fake("").await;
    let mut shard = provider.shard("shard");
    meet(&mut shard, "web", 1).await;
    while_listing(&mut [&mut shard], is_on_roster(&provider)).await;
    assert!(provider.metric("reoffers_total").await < 1.0);
    shard = provider.shard("shard");
    see_reoffer(&provider, &mut shard, 1.0).await;
}

#[tokio::test]
async fn a_shard_that_is_long_in_finding_another_front_end_is_offered_its_slots_again() {
    let redis = Redis::start("").await;
    let launch = redis.shared_by(Launch::quick().with("--shard=a=127.0.0.1:0"));
    let (mut leaving, staying) = tokio::join!(launch.clone().start(), launch.start());
    let mut shard = leaving.shard("a");
    let has_listed = until("the shard's List to be saved", async || {
        staying.admin("shards").await["shards"][0]["listed_at"].is_u64()
    });
    while_listing(&mut [&mut shard], has_listed).await;
    leaving.process.end(Signal::TERM).await;
    until("a long pause", async || {
        let shards = staying.admin("shards").await;
        shards["now"].as_u64().unwrap() > shards["shards"][0]["listed_at"].as_u64().unwrap() + 1500
    })
    .await;
    see_reoffer(&staying, &mut staying.shard("a"), 1.0).await;
}

#[tokio::test]
async fn a_free_slots_new_labels_reach_both_kinds_of_shard_and_the_order_does_the_same() {
    for is_incremental in [false, true] {
        let folder = Folder::new();
        let offer = |team: &str| {
            let offering = format!(
                r#"[{{"flavor": "b2-7", "region": "GRA", "count": 3, "labels": {{"team": "{team}"}}}}]"#
            );
            folder.write("offerings.json", offering)
        };
        let mut provider = Provider::fake(&format!("--offerings={}", offer("old"))).await;
        let mut shard = provider.shard("shard");
        shard.is_incremental = is_incremental;
        shard.reconcile().await.unwrap();
        offer("new");
        provider.process.signal(Signal::HUP);
        let has_only_new_slots = async |shard: &mut Shard| {
            shard.reconcile().await.unwrap();
            let slots = shard.in_state(Speculative, None);
            let is_new = |id: &String| shard.inventory[id].record.labels["team"] == "new";
            slots.len() == 3
                && slots.iter().all(is_new)
                && shard.in_state(Creating, None).is_empty()
        };
        until("the new labels", async || {
            has_only_new_slots(&mut shard).await
        })
        .await;

        // A shard that has lost its epoch file is fenced on each slot that it has used.
        meet(&mut shard, "web", 3).await;
        until("the slots to be free", async || {
            meet(&mut shard, "web", 0).await;
            shard.in_state(Speculative, None).len() == 3
        })
        .await;
        for order in ["reoffer", "reset-fence --shard shard --all --yes"] {
            shard.restart_without_epoch_file();
            shard.cycle(&[Need::machines("web", 1)]).await;
            if shard.in_state(Failed, None).is_empty() {
                assert!(is_incremental, "only a new id has no fence mark");
                break;
            }
            provider.order(order).await;
            until(order, async || has_only_new_slots(&mut shard).await).await;
        }
    }
}

#[tokio::test]
async fn a_forgotten_server_is_deleted_unless_it_is_held() {
    let simulator = Simulator::start().await;
    let provider = simulator
        .launch("--forgotten-after=2s --cool-down=0")
        .start()
        .await;
    let [held, idle] = provider.slots().await;
    provider.drive(&held, &[CallKind::Create]).await;
    provider.order(&format!("hold {held}")).await;
    provider.send(&idle, CallKind::Create).await;

    provider.retires(&idle).await;
    provider.names("forgotten", &held).await;
    assert_eq!(provider.state(&held).await, Idle);
    let live: Vec<_> = simulator
        .cloud()
        .live()
        .map(|server| server.name.clone())
        .collect();
    assert_eq!(live, [&*held]);
    assert_has(
        &provider.describe(&idle).await.to_string(),
        &["[forgotten: "],
    );
}

#[tokio::test]
async fn a_node_whose_drain_was_lost_is_drained_and_deleted_and_one_with_pods_is_not() {
    let simulator = Simulator::start().await;
    let folder = Folder::new();
    let flags = format!(
        "{} {} --cool-down=0",
        lasting(&folder),
        simulator.with_clusters(&["web"])
    );
    let mut provider = simulator
        .launch(&flags)
        .without("--state-in-memory")
        .start()
        .await;
    let mut shard = provider.shard("shard");
    shard.operator = Some(simulator.operator());
    let nodes = meet(&mut shard, "web", 2).await;
    provider.process.end(Signal::KILL).await;
    shard.cycle(&[Need::machines("web", 1)]).await;
    assert_eq!(shard.in_state(Failed, None), [&*nodes[1]]);
    for server in &mut simulator.cloud().servers {
        server.guest.node.as_mut().unwrap().1["spec"]["unschedulable"] = true.into();
    }

    provider.restart(Signal::KILL, "--forgotten-after=1s").await;
    while_listing(&mut [&mut shard], provider.retires(&nodes[1])).await;
    assert_eq!(provider.ids(Configured).await, [&*nodes[0]]);
    assert_eq!(simulator.cloud().live().count(), 1);
    assert_has(
        &provider.order("audit").await,
        &["Drain may have been lost"],
    );
}

#[tokio::test]
async fn a_node_whose_drain_was_fenced_stays_in_draining_until_its_shard_can_have_seen_it() {
    let simulator = Simulator::start().await;
    let clusters = simulator.with_clusters(&["web"]);
    let flags = format!("{clusters} --forgotten-after=1s --shard-notice=1h");
    let provider = simulator.launch(&flags).start().await;
    let mut shard = provider.shard("shard");
    shard.operator = Some(simulator.operator());
    let nodes = meet(&mut shard, "web", 1).await;
    while_listing(&mut [&mut shard], provider.outwait_clock_lag()).await;
    // On the same connection, since a new one would itself be a sign of lost calls.
    shard.restart_without_epoch_file();
    shard.cycle(&[Need::machines("web", 0)]).await;
    assert_eq!(shard.in_state(Failed, None), nodes);

    let waits = until("the Drain to wait for the shard", async || {
        let described = provider.describe(&nodes[0]).await.to_string();
        described.contains("time to see this state")
    });
    while_listing(&mut [&mut shard], waits).await;
    assert_eq!(provider.state(&nodes[0]).await, Draining);
}

#[tokio::test]
async fn a_shard_that_cannot_make_a_blob_gets_only_a_probe_until_it_configures() {
    tokio::join!(buy_without_a_blob(false), buy_without_a_blob(true));
}

async fn buy_without_a_blob(is_incremental: bool) {
    let provider = Provider::fake("--seed-count=100").await;
    let mut shard = provider.shard("shard");
    shard.is_incremental = is_incremental;
    shard.can_make_blob = false;
    let needs = [Need::machines("web", 3)];
    // The real shard's ten seconds, at the tests' scale.
    let cycle = async |shard: &mut Shard| {
        sleep(Duration::from_millis(500)).await;
        shard.cycle(&needs).await;
        shard.history.len()
    };
    until("the free slots to be hidden", async || {
        cycle(&mut shard).await;
        shard.in_state(Speculative, None).is_empty()
    })
    .await;
    let bought = shard.history.len();
    assert!(bought <= 15, "{bought} servers were bought");
    let finding = while_listing(
        &mut [&mut shard],
        provider.names("shard-not-configuring", "shard"),
    )
    .await;
    assert_has(
        &finding.to_string(),
        &["configured none", "bootstrapTemplate"],
    );

    let probes = until("the probes", async || {
        shard.reconcile().await.unwrap();
        Some(shard.in_state(Speculative, None)).filter(|probes| !probes.is_empty())
    })
    .await;
    assert_eq!(
        probes.len(),
        provider.admin("status").await["offerings"]
            .as_array()
            .unwrap()
            .len()
    );
    shard.can_make_blob = true;
    meet(&mut shard, "web", 3).await;
    while_listing(&mut [&mut shard], provider.is_untroubled()).await;
}

//! Named, reserved and warm offerings.

use serde_json::json;

use crate::{
    shards::{meet, while_listing},
    simulator::Simulator,
    support::{process::Signal, wire::CapacityType, *},
};

fn launched_and_live(simulator: &Simulator) -> (usize, usize) {
    let cloud = simulator.cloud();
    (cloud.servers.len(), cloud.live().count())
}

async fn offering_is(provider: &Provider, field: &str, value: serde_json::Value) {
    until(&format!("an offering with {field} {value}"), async || {
        let offerings = provider.admin("offerings").await;
        offerings
            .as_array()
            .unwrap()
            .iter()
            .any(|offering| offering[field] == value)
    })
    .await;
}

#[tokio::test]
async fn a_name_disturbs_no_machine_and_a_rebuilt_store_keeps_to_the_count() {
    let (_simulator, mut provider) = stage_offering(
        json!([{ "flavor": "b2-7", "count": 2, "labels": { "team": "a" } }]),
        "",
    )
    .await;
    let [busy] = provider.slots().await;
    provider.drive(&busy, &KINDS[..2]).await;
    provider.reconciles(2).await;
    let before = peek(&provider.client).await;

    let named = "{name: old, flavor: b2-7, count: 2, labels: {team: a}}";
    provider.reload(&format!("[{named}]")).await;
    offering_is(&provider, "name", json!("old")).await;
    provider.reconciles(2).await;
    assert_eq!(provider.revision().await, before.revision);

    provider
        .reload(&format!(
            "[{{name: Debian_12, flavor: b2-7, count: 1, image: Debian 12}}, {named}]"
        ))
        .await;
    let free = provider.has(2, Speculative).await;
    assert_eq!(
        free,
        [
            "ovh-public-b2-7-gra11-000-debian12-g1",
            "ovh-public-b2-7-gra11-001-g1"
        ]
    );
    provider.drive(&free[0], &[CallKind::Create]).await;
    let all = provider.all().await;
    assert!(before.machines.iter().all(|machine| all.contains(machine)));

    // Its store is in memory, so the names are all that is left.
    provider.restart(Signal::TERM, "").await;
    assert_eq!(
        provider.has(1, Speculative).await,
        ["ovh-public-b2-7-gra11-001-old-g1"]
    );
    assert_eq!(provider.get(&busy).await.labels["team"], "a");
    provider.drive(&busy, &[CallKind::Drain]).await;
    provider.send(&busy, CallKind::Delete).await;
    assert_eq!(
        provider.has(2, Speculative).await[0],
        "ovh-public-b2-7-gra11-000-old-g1"
    );
}

#[tokio::test]
async fn a_zone_that_is_added_after_a_small_change_of_price_fills_like_the_others() {
    let zones = |price: f64, zones: &[&str]| json!([{ "flavor": "b2-7", "count": 4, "price": price, "availability_zones": zones }]);
    let (_simulator, provider) = stage_offering(zones(1.0, &["par-a"]), "").await;
    let mut shard = provider.shard("shard");
    meet(&mut shard, "web", 1).await;
    provider
        .reload(&zones(0.99, &["par-a", "par-b"]).to_string())
        .await;
    until("the shard to see one price", async || {
        shard.reconcile().await.unwrap();
        let free = shard
            .inventory
            .values()
            .filter(|known| known.state == Speculative);
        free.filter(|known| known.record.price_per_hour < 1.0)
            .count()
            == 7
    })
    .await;
    let nodes = meet(&mut shard, "web", 4).await;
    assert_eq!(nodes.iter().filter(|id| id.contains("par-a")).count(), 2);
}

#[tokio::test]
async fn a_smaller_plan_deletes_idle_servers_and_bills_the_busy_ones_beyond_it() {
    let plan = |count: u32| json!([{ "flavor": "b3-8", "count": count, "capacity_type": "Reserved", "price": 0.01 }]);
    let (simulator, provider) = stage_offering(plan(3), "--flavor-price=b3-8=0.3").await;
    let [kept, idle, busy] = provider.slots().await;
    for (id, steps) in [(&kept, 1), (&idle, 1), (&busy, 2)] {
        provider.drive(id, &KINDS[..steps]).await;
    }
    let price_and_type = async |id: &str| {
        let machine = provider.get(id).await;
        (
            format!("{:.3}", machine.price_per_hour),
            machine.capacity_type(),
        )
    };
    assert_eq!(
        price_and_type(&busy).await,
        ("0.010".into(), CapacityType::Reserved)
    );

    provider.reload(&plan(1).to_string()).await;
    provider.retires(&idle).await;
    assert_eq!(
        price_and_type(&busy).await,
        ("0.300".into(), CapacityType::OnDemand)
    );
    assert_eq!(
        (provider.state(&busy).await, simulator.live().len()),
        (Configured, 2)
    );
    assert_has(
        &provider.order("audit").await,
        &["no Savings Plan pays for it"],
    );
    provider.send(&busy, CallKind::Drain).await;
    provider.retires(&busy).await;
    assert_eq!(provider.state(&kept).await, Idle);

    // The shard would keep this one for ever, at the full price.
    provider.reload("[{flavor: b3-8, count: 1}]").await;
    provider.retires(&kept).await;
    assert!(simulator.live().is_empty());
    provider.is_untroubled().await;
}

#[tokio::test]
async fn a_new_plan_covers_the_servers_that_are_running() {
    let (_simulator, provider) =
        stage_offering(json!([{ "flavor": "b3-8", "count": 2 }]), "").await;
    let mut shard = provider.shard("shard");
    let node = meet(&mut shard, "web", 1).await.remove(0);
    provider
        .reload("[{flavor: b3-8, count: 2, capacity_type: reserved}]")
        .await;
    until("the plan to apply", async || {
        provider.get(&node).await.price_per_hour == 0.0
    })
    .await;
    until("the node to be IDLE", async || {
        meet(&mut shard, "web", 0).await;
        shard.in_state(Idle, None).len() == 1
    })
    .await;
    assert!(
        shard
            .history
            .iter()
            .all(|exchange| exchange.kind != CallKind::Delete)
    );
}

#[tokio::test]
async fn a_reoffer_gives_a_shard_back_the_reserved_and_warm_machines_that_it_wrote_off() {
    let offerings = json!([
        { "flavor": "b3-8", "count": 1, "warm": 1, "capacity_type": "reserved" },
        { "flavor": "b2-7", "count": 1, "warm": 1 },
    ]);
    let (simulator, provider) = stage_offering(offerings, "").await;
    provider.has(2, Idle).await;
    let mut shard = provider.shard("shard");
    shard.reconcile().await.unwrap();
    shard.can_make_blob = false;
    shard.act(&[("web", 2)].into()).await;
    let written_off = shard.in_state(Failed, None);

    shard.can_make_blob = true;
    provider.order("reoffer").await;
    assert_eq!(meet(&mut shard, "web", 2).await, written_off);
    assert_eq!(launched_and_live(&simulator), (2, 2));
}

#[tokio::test]
async fn a_rebuilt_store_gives_a_renamed_offering_its_machines() {
    let named = |name: &str| json!([{ "name": name, "flavor": "b2-7", "count": 2, "labels": { "team": "a" } }]);
    let (_simulator, mut provider) = stage_offering(named("old"), "").await;
    let [busy] = provider.slots().await;
    provider.drive(&busy, &KINDS[..2]).await;
    provider.reload(&named("new").to_string()).await;
    provider.restart(Signal::TERM, "").await;
    assert_eq!(
        provider.has(1, Speculative).await,
        ["ovh-public-b2-7-gra11-001-new-g1"]
    );
    assert_eq!(provider.get(&busy).await.labels["team"], "a");
}

#[tokio::test]
async fn a_shard_uses_warm_servers_and_never_deletes_them() {
    for is_incremental in [false, true] {
        let pool = |warm: u32| json!([{ "flavor": "b2-7", "count": 5, "warm": warm }]);
        let (simulator, provider) = stage_offering(pool(0), "--forgotten-after=2s").await;
        let mut shard = provider.shard("shard");
        shard.is_incremental = is_incremental;
        shard.reconcile().await.unwrap();
        // The shard misses every state of the launches but the last.
        provider.reload(&pool(2).to_string()).await;
        let warm = provider.has(2, Idle).await;

        let node = meet(&mut shard, "web", 1).await.remove(0);
        assert!(warm.contains(&node));
        assert_eq!(
            provider.get(&node).await.capacity_type(),
            CapacityType::OnDemand
        );
        until(
            "the used server to go, and the pool to be full",
            async || {
                meet(&mut shard, "web", 0).await;
                shard.inventory[&node].state == Speculative && shard.in_state(Idle, None).len() == 2
            },
        )
        .await;
        let calls: Vec<_> = shard.history.iter().map(|exchange| exchange.kind).collect();
        assert_eq!(calls, KINDS[1..]);
        assert_eq!(launched_and_live(&simulator), (3, 2));

        provider.reload(&pool(1).to_string()).await;
        while_listing(&mut [&mut shard], provider.has(4, Speculative)).await;
        shard.reconcile().await.unwrap();
        assert_eq!(
            (shard.in_state(Idle, None).len(), simulator.live().len()),
            (1, 1)
        );
        provider.is_untroubled().await;
    }
}

#[tokio::test]
async fn warm_servers_keep_within_the_cap_are_shared_among_shards_and_follow_their_offering() {
    let pool = |image: &str| json!([{ "flavor": "b2-7", "count": 9, "warm": 3, "price": 1, "image": image }]);
    let flags = "--max-spend=2 --shard=a=127.0.0.1:0 --shard=b=127.0.0.1:0";
    let (simulator, provider) =
        stage_offering(json!([{ "flavor": "b2-7", "count": 9 }]), flags).await;
    let [mut a, mut b] = ["a", "b"].map(|name| provider.shard(name));
    a.reconcile().await.unwrap();
    b.reconcile().await.unwrap();
    let work = async {
        provider.reload(&pool("Ubuntu 24.04").to_string()).await;
        let old = provider.has(2, Idle).await;
        let by_shard = provider.admin("shards").await;
        let idle = |at: usize| by_shard["shards"][at]["machines"]["IDLE"].clone();
        assert_eq!([idle(0), idle(1)], [1, 1]);

        provider.reload(&pool("Debian 12").to_string()).await;
        for id in &old {
            provider.retires(id).await;
        }
        provider.has(2, Idle).await;
    };
    while_listing(&mut [&mut a, &mut b], work).await;
    assert_eq!(launched_and_live(&simulator), (4, 2));
}

#[tokio::test]
async fn warm_launches_that_fail_back_off() {
    let simulator = Simulator::start().await;
    simulator.cloud().out_of_stock.insert("b2-7");
    let offerings = simulator
        .folder
        .write("offerings.yaml", "[{flavor: b2-7, count: 9, warm: 2}]");
    let provider = simulator
        .provider(&format!(
            "--offerings={offerings} --cool-down=0 --offering-back-off=1h"
        ))
        .await;
    // Two at first, and then one probe.
    simulator
        .until("the probe to go", |cloud| {
            cloud.servers.len() >= 3 && cloud.live().count() == 0
        })
        .await;
    provider.reconciles(6).await;
    assert_eq!(simulator.cloud().servers.len(), 3);
}

#[tokio::test]
async fn a_warm_probe_that_is_still_building_is_the_only_one() {
    let simulator = Simulator::start().await;
    simulator.cloud().out_of_stock.insert("b2-7");
    let offerings = simulator
        .folder
        .write("offerings.yaml", "[{flavor: b2-7, count: 9, warm: 3}]");
    let flags = format!("--offerings={offerings} --cool-down=1h --offering-back-off=1h");
    let provider = simulator.provider(&flags).await;
    provider.has(3, Failed).await;

    simulator.cloud().endless_flavor = "b2-7";
    provider.reload("[{flavor: b2-7, count: 9, warm: 6}]").await;
    simulator
        .until("the probe", |cloud| cloud.servers.len() > 3)
        .await;
    provider.reconciles(6).await;
    assert_eq!(simulator.cloud().servers.len(), 4);
}

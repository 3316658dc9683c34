//! What each cluster has cost.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};

use crate::{
    silence::operation_key,
    simulator::{Mischief, Simulator},
    support::{process::Signal, *},
};

/// A second then costs a dollar.
const PRICE: &str = "--flavor-price=b2-15=3600";

fn kinds(costs: &Value) -> Vec<String> {
    let rows = costs["rows"].as_array().unwrap().iter();
    let mut kinds: Vec<_> = rows
        .map(|row| format!("{} {}", row["kind"], row["cluster"]).replace('"', ""))
        .collect();
    kinds.sort();
    kinds
}

/// Waits until the ledger has seen every server go.
async fn final_costs(provider: &Provider, simulator: &Simulator) -> Value {
    simulator
        .until("the servers to go", |cloud| cloud.live().count() == 0)
        .await;
    until("the ledger to stand still", async || {
        let [earlier, later] = [provider.costs().await, provider.costs().await];
        (earlier["rows"] == later["rows"]).then_some(later)
    })
    .await
}

#[tokio::test]
async fn each_kind_of_time_is_booked_and_shown_by_the_command_the_metric_and_the_page() {
    let (simulator, provider) = stage(PRICE).await;
    assert_has(&provider.order("cost").await, &["No server ran"]);
    let [node, failed] = provider.slots().await;
    let cluster = r#"=HYPERLINK("x");<b>"#;
    provider.drive(&node, &[CallKind::Create]).await;
    provider.call(&node, configure(cluster)).await.unwrap();
    let server = server_of(&provider.reaches(&node, Configured).await);
    simulator.cloud().hook_status = 1;
    provider.drive(&failed, &[CallKind::Create]).await;
    provider.fails(&failed, configure("prod")).await;
    let metadata = simulator.cloud().server(&server).metadata.clone();
    let stray = simulator.cloud().plant("copy", &metadata);
    provider.names("stray-server", &stray).await;
    provider.reconciles(2).await;

    simulator.cloud().server(&stray).delete_behind_our_back();
    provider.drive(&node, &KINDS[2..]).await;
    provider
        .order(&format!("retire {failed} --yes --why=test"))
        .await;
    let costs = final_costs(&provider, &simulator).await;
    let expected = [
        "building null",
        "cluster =HYPERLINK(\\x\\);<b>",
        "cluster prod",
        "idle null",
        "kept prod",
        "stray null",
    ];
    assert_eq!(kinds(&costs), expected);
    let usd = costs["usd"].as_f64().unwrap();
    assert!((usd - costs["server_hours"].as_f64().unwrap() * 3600.0).abs() < 1e-6);
    for by in ["offering", "day"] {
        let other: Value = serde_json::from_str(
            &provider
                .order(&format!("cost --since=30d --by={by} --json"))
                .await,
        )
        .unwrap();
        assert_eq!(
            (&other["usd"], other["rows"][0][by].is_string()),
            (&costs["usd"], true)
        );
    }

    assert_has(
        &provider.order("cost --since=1h").await,
        &[
            "(kept after a failure in prod)",
            "Total",
            "not OVHcloud's invoice",
        ],
    );
    let csv = provider.order("cost --since=1h --csv").await;
    assert_has(
        &csv,
        &[
            "\"cluster\",\"kind\",\"server_hours\",\"estimated_usd\"\n",
            r#""'=HYPERLINK(""x"");<b>","cluster",0."#,
        ],
    );
    assert_has(
        &provider.probe("metrics").await.1,
        &[r#"cost_this_month_usd{kind="cluster",cluster="=HYPERLINK(\"x\");<b>"}"#],
    );
    let page = provider
        .admin_request("GET", "cost?since=1h")
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    assert_has(&page, &["<rect", "&lt;b&gt;", "not OVHcloud's invoice"]);

    assert_has(
        &provider.cli("cost --since=yesterday").await.err,
        &["since: \"yesterday\" is not a time; write a date"],
    );
    assert_has(
        &provider.cli("cost --since=1h --until=2h").await.err,
        &["since must be earlier"],
    );
    assert_eq!(
        provider.admin("cost?until=2020-01-01").await["rows"],
        json!([])
    );
}

#[tokio::test]
async fn the_time_of_an_outage_is_booked_once_and_a_backup_has_it_all() {
    let (simulator, mut provider, redis) = stage_with_redis(PRICE).await;
    let [survivor, lost] = provider.slots().await;
    provider.drive(&survivor, &KINDS[..2]).await;
    let lost_server = server_of(&provider.drive(&lost, &KINDS[..2]).await);
    provider.costs().await;
    let backup = simulator.folder.path("backup.json");
    let shared = |verb: &str| redis.shared_by(launch::Launch::default().with(verb).with(&backup));
    assert_eq!(shared("export").run().await.status, 0);

    // One server goes after the backup, and five seconds before anyone can notice.
    provider.process.end(Signal::KILL).await;
    simulator
        .cloud()
        .server(&lost_server)
        .delete_behind_our_back();
    redis.run("FLUSHALL").await;
    let ended_at = jiff::Timestamp::now().as_second();
    until("five seconds of outage", async || {
        jiff::Timestamp::now().as_second() > ended_at + 5
    })
    .await;
    assert_eq!(shared("import").run().await.status, 0);
    provider.restart(Signal::KILL, "--cool-down=0").await;
    until("the store to open", async || {
        provider.probe("readyz").await.0 == 200
    })
    .await;
    provider.retires(&lost).await;
    provider.restart(Signal::KILL, "").await;
    provider.drive(&survivor, &KINDS[2..]).await;

    let costs = final_costs(&provider, &simulator).await;
    let simulated = simulator.cloud().server_seconds(i64::MAX, &HashMap::new());
    let difference = booked_seconds(&costs)["prod"] - simulated["prod"];
    // Nova's times are whole seconds.
    assert!(difference.abs() < 2.5, "{costs:#} against {simulated:?}");
    assert_eq!(
        redis
            .ask::<String>(&format!("HGET {PREFIX}spend total"))
            .await,
        "0"
    );
    assert_eq!(redis.ask::<usize>(&format!("HLEN {PREFIX}meters")).await, 0);
}

#[tokio::test]
async fn the_ledger_keeps_four_hundred_days_and_the_hours_of_seven() {
    let (_simulator, mut provider, redis) = stage_with_redis(PRICE).await;
    provider.process.end(Signal::TERM).await;
    let long_ago = jiff::Timestamp::now().as_millisecond() - 500 * 86_400_000;
    let running =
        json!([[{ "usage": "idle", "offering": "b2-7" }, { "count": 1, "rate": 1_000_000 }]]);
    let ledger = json!({ "began_at": long_ago, "booked_until": long_ago, "running": running });
    redis.run(&format!("SET {PREFIX}ledger '{ledger}'")).await;
    redis
        .run(&format!("ZADD {PREFIX}ledger-periods {long_ago} old"))
        .await;
    redis.run(&format!("HSET {PREFIX}ledger:old field 1")).await;
    provider.restart(Signal::KILL, "").await;
    provider.costs().await;

    let days = provider.admin("cost?since=2001-01-01&by=day").await;
    assert_eq!(
        (
            days["rows"].as_array().unwrap().len(),
            &days["rows"][0]["usd"]
        ),
        (400, &json!(24.0))
    );
    let keys: Vec<String> = redis.ask(&format!("KEYS {PREFIX}ledger:*")).await;
    assert!(
        (400 + 6 * 24..=400 + 7 * 24).contains(&keys.len()),
        "{}",
        keys.len()
    );
    assert!(!keys.iter().any(|key| key.ends_with("old")));
}

#[tokio::test]
async fn a_server_that_a_failed_configure_took_for_gone_is_counted_again_while_it_is_kept() {
    let (simulator, provider, redis) = stage_with_redis(&format!("{PRICE} --lost-after=1s")).await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    provider.order("pause recycle").await;
    simulator.cloud().denies_servers = true;
    provider.fails(&id, configure("prod")).await;
    let total = async || redis.ask::<u64>(&format!("HGET {PREFIX}spend total")).await;
    assert_eq!(total().await, 0);

    simulator.cloud().denies_servers = false;
    provider.order("resume recycle").await;
    provider.waits_on(&id, "for diagnosis").await;
    assert_eq!(total().await, 3_600_000_000);
}

#[tokio::test]
async fn the_time_since_a_deletion_is_taken_back_when_the_machine_fails_for_another_reason() {
    let (simulator, provider, redis) = stage_with_redis(&format!("{PRICE} --cool-down=0")).await;
    let [id] = provider.slots().await;
    provider.drive(&id, &KINDS[..2]).await;
    // With its operation lost, nothing looks at the server until the machine fails.
    provider.order("pause drain").await;
    provider.send(&id, CallKind::Drain).await;
    redis
        .run(&format!("DEL {}", operation_key(&redis, &id).await))
        .await;
    provider.names("operation-lost", &id).await;

    simulator.cloud().servers[0].delete_behind_our_back();
    let excess = |costs: &Value| {
        let simulated = simulator.cloud().server_seconds(i64::MAX, &HashMap::new());

        let booked = booked_seconds(costs);
        booked.get("prod").unwrap_or(&0.0) - simulated.get("prod").unwrap_or(&0.0)
    };
    until("the meter to run on past the deletion", async || {
        (excess(&provider.costs().await) > 4.0).then_some(())
    })
    .await;

    // The leader checks the meters while the clean-up waits for this answer.
    let slow = Mischief::Delay(Duration::from_secs(2));
    simulator
        .cloud()
        .misbehave("GET .*/servers/detail.*name=", 1, slow);
    provider.order(&format!("cancel {id} --yes")).await;
    provider.retires(&id).await;
    let costs = final_costs(&provider, &simulator).await;
    // Nova's times are whole seconds.
    assert!(excess(&costs).abs() < 2.5, "{costs:#}");
}

#[tokio::test]
async fn a_stray_that_a_list_leaves_out_keeps_its_meter_and_its_finding() {
    let (simulator, provider, redis) = stage_with_redis("").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    let mut metadata = simulator.cloud().servers[0].metadata.clone();
    provider.drive(&id, &[CallKind::Delete]).await;
    metadata.insert("bigfleet-cluster".into(), "prod".into());
    let stray = simulator.cloud().plant("copy", &metadata);
    let has_meter = async || {
        redis
            .ask::<bool>(&format!("HEXISTS {PREFIX}meters stray:GRA11:{stray}"))
            .await
    };
    until("the stray's meter", has_meter).await;

    simulator.cloud().lists_nothing = true;
    provider.reconciles(3).await;
    assert!(has_meter().await);
    provider.names("stray-server", &stray).await;

    simulator.cloud().server(&stray).delete_behind_our_back();
    until("its meter to go", async || !has_meter().await).await;
}

//! What a finding says of its machines, and the view of each cluster.

use futures::future::join_all;
use serde_json::json;

use crate::support::*;

/// The commands between backticks, without the program's name.
fn commands_in(finding: &serde_json::Value) -> Vec<String> {
    let parts = finding["next_step"].as_str().unwrap().split('`');
    parts
        .filter_map(|part| part.strip_prefix("bigfleet-ovh "))
        .map(Into::into)
        .collect()
}

#[tokio::test]
async fn failures_are_traced_to_their_image_and_cleared_with_the_advised_order() {
    let (simulator, provider) =
        stage_offering(json!([{ "flavor": "b2-7", "count": 9 }]), "--cool-down=1h").await;
    let [healthy, failing @ ..] = provider.slots::<9>().await;
    provider
        .drive(&healthy, &[CallKind::Create, CallKind::Configure])
        .await;
    let bad_image = simulator.cloud().publish_new_image();
    until("the new image to be offered", async || {
        provider.admin("outdated").await["machines"] != json!([])
    })
    .await;
    simulator.cloud().hook_status = 1;
    join_all(
        failing
            .iter()
            .map(async |id| provider.drive(id, &[CallKind::Create]).await),
    )
    .await;
    for id in &failing {
        provider.fails(id, configure(id)).await;
    }
    let (gone, kept) = failing.split_at(5);
    for id in gone {
        provider.waits_on(id, "its server is gone").await;
    }
    provider
        .waits_on(
            &kept[0],
            "until its offering has failed 1 more, since only the newest 3",
        )
        .await;
    assert_has(
        &provider.order(&format!("describe {}", gone[0])).await,
        &["its server goes now, since only the newest 3", "(deleted)"],
    );
    provider.order(&format!("hold {}", kept[2])).await;

    let finding = provider.finding("hook-failed").await;
    assert_eq!(subjects(&finding), [kept, gone].concat());
    assert_eq!(finding["shared"].as_array().unwrap().len(), 1, "{finding}");
    assert_eq!(finding["shared"][0]["value"], bad_image);
    assert_has(
        &provider.cli("stuck").await.out,
        &[
            "hook-failed: 8 machines (1 held)",
            &format!("all 8 have image Ubuntu 24.04 ({bad_image}), first used at "),
            &format!("{} (held), {} (server deleted)", kept[2], gone[0]),
        ],
    );
    assert_eq!(
        provider.admin("machines?code=hook-failed").await["total"],
        8
    );
    assert_eq!(
        provider
            .metric(r#"stuck{reason="hook-failed"}"#)
            .await
            .to_string(),
        "7"
    );

    let [read, retire] = &commands_in(&finding)[..] else {
        panic!("{finding}")
    };
    assert_has(&provider.order(read).await, &["joining with"]);
    assert_has(
        &provider.order(&format!("{retire} --yes")).await,
        &[
            &format!("{}: cannot retire, since it is held", kept[2]),
            "7 of 8 machines, and leaves 1 out",
            "Next: ",
        ],
    );
    until("only the held machine to be left", async || {
        provider
            .findings()
            .await
            .iter()
            .all(|finding| subjects(finding) == kept[2..])
    })
    .await;
    assert_eq!(
        commands_in(&provider.finding("hook-failed").await)[1],
        format!("release {0} && bigfleet-ovh retire {0}", kept[2])
    );
}

#[tokio::test]
async fn two_findings_with_one_code_each_have_their_own_machines() {
    let provider = Provider::fake("").await;
    let [a, b, c, d] = provider.slots().await;
    provider.order(&format!("hold {a} {b} --why=recall")).await;
    provider.order(&format!("hold {c} {d} --why=audit")).await;
    let recall = provider.names("held", &a).await;
    assert_eq!(
        provider
            .admin(&format!(
                "machines?finding={}",
                recall["id"].as_str().unwrap()
            ))
            .await["total"],
        2
    );
    provider.order(&commands_in(&recall)[0]).await;
    assert_eq!(subjects(&provider.finding("held").await), [c, d]);
}

#[tokio::test]
async fn a_pause_needs_attention_with_nothing_queued_and_tops_every_page() {
    let provider = Provider::fake("").await;
    provider
        .order("pause create --who=ana --why=maintenance")
        .await;
    for path in [
        "", "machines", "clusters", "upkeep", "cost", "audit", "nowhere",
    ] {
        let page = provider.page(path).await;
        let above_the_heading = page.split("<h1").next().unwrap();
        assert_has(
            above_the_heading,
            &["create is paused by ana: maintenance", "Resume create"],
        );
    }
    provider
        .order(&commands_in(&provider.finding("paused").await)[0])
        .await;
    assert_eq!(provider.cli("stuck").await.status, 0);
}

#[tokio::test]
async fn a_cluster_has_its_own_machines_findings_costs_join_times_and_roll() {
    let provider = Provider::fake("").await;
    let [one, two, other, broken] = provider.slots().await;
    for (id, cluster) in [(&one, "prod-1"), (&two, "prod-1"), (&other, "prod-10")] {
        provider.drive(id, &[CallKind::Create]).await;
        provider
            .order(&format!("configure {id} --cluster={cluster} --wait"))
            .await;
    }
    provider.drive(&broken, &[CallKind::Create]).await;
    provider.fails(&broken, configure("fault-error")).await;
    provider.order(&format!("hold {one} {other}")).await;
    provider.order(&format!("roll {two} --yes")).await;
    provider.costs().await;

    let cluster = until("the roll", async || {
        Some(provider.admin("clusters?name=prod-1").await["clusters"][0].clone())
            .filter(|cluster| cluster["roll"]["queued"] == 1)
    })
    .await;
    assert_eq!(
        (&cluster["machines"], &cluster["join_times"]["count"]),
        (&json!({ "CONFIGURED": 2 }), &json!(2))
    );
    let held = cluster["stuck"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["code"] == "held");
    assert_eq!(subjects(held.unwrap()), [&*one]);
    let price = provider.get(&one).await.price_per_hour + provider.get(&two).await.price_per_hour;
    assert!((cluster["spend_usd_per_hour"].as_f64().unwrap() - price).abs() < 1e-9);
    assert!(cluster["usd_this_month"].as_f64() > Some(0.0));

    assert_has(
        &provider.order("clusters").await,
        &["prod-1 ", "prod-10", "fault-error", "rolling"],
    );
    assert_has(
        &provider.order("clusters fault-error").await,
        &["1 FAILED", "hook-failed: 1 machine"],
    );
    assert_has(
        &provider.page("clusters?name=prod-1").await,
        &["over 2 joins", "1 queued", "Pause the roll"],
    );
    assert_has(
        &provider.cli("clusters prod-2").await.err,
        &["no cluster \"prod-2\"", "prod-1"],
    );
}

#[tokio::test]
async fn failures_are_traced_to_their_cluster_zone_and_offering() {
    let folder = Folder::new();
    let offerings =
        "[{flavor: b2-7, region: GRA11, count: 1}, {flavor: b2-7, region: SBG5, count: 2}]";
    let provider = Provider::fake(&format!(
        "--offerings={}",
        folder.write("offerings.yaml", offerings)
    ))
    .await;
    let [healthy, failing @ ..] = provider.slots::<3>().await;
    provider
        .drive(&healthy, &[CallKind::Create, CallKind::Configure])
        .await;
    for id in &failing {
        provider.drive(id, &[CallKind::Create]).await;
        provider.fails(id, configure("fault-error")).await;
    }
    let stuck = provider.cli("stuck").await.out;
    assert_has(
        &stuck,
        &[
            "all 2 are in cluster fault-error",
            "all 2 are in zone SBG5",
            "all 2 are of offering ",
        ],
    );
    assert!(!stuck.contains("have image"), "{stuck}");
}

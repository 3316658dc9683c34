//! The offerings file, its reloading, prices, and `init`.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::{
    simulator::Simulator,
    support::{launch::Launch, process::Signal, *},
};

const CLEAN: &str = r#"[{"flavor": "t2-90", "region": "GRA11", "capacity_type": "on_demand", "count": 2,
  "resources": {"cpu": "2", "memory": "2Gi"}, "reserved": {"cpu": "500m", "memory": "1Gi"}, "labels": {"tier": "1.10", "spot": "no"}}]"#;

#[tokio::test]
async fn a_file_as_people_type_it_gives_the_same_machines_as_the_clean_one() {
    let folder = Folder::new();
    let machines = async |bytes: &[u8]| {
        Provider::fake(&format!("--offerings={}", folder.write("offerings", bytes)))
            .await
            .all()
            .await
    };
    let clean = machines(CLEAN.as_bytes()).await;
    assert_eq!(
        format!("{:?}", clean[0].allocatable.as_ref().unwrap().resources),
        r#"{"cpu": "29500m", "ephemeral-storage": "25600Mi", "memory": "88976Mi", "nvidia.com/gpu": "2", "pods": "110"}"#
    );
    assert_eq!(
        (
            &*clean[0].labels["bigfleet.io/accelerator"],
            &*clean[0].labels["tier"]
        ),
        ("nvidia-v100s", "1.10")
    );

    let yaml = "# GPUs\n- Flavor: T2-90\n  region: gra11\n  capacity_type: OnDemand\n  count: '2'\n  resources: \
     {cpu: 2, memory: 2Gi}\n  \
                reserved: {cpu: 500m, memory: 1Gi}\n  labels:\n    tier: 1.10\n    spot: no\n";
    let windows = format!(
        "\u{feff}{}",
        CLEAN
            .replace("\n  ", ",\r\n\t")
            .replace(",,", ",")
            .replace("\"2\"", "2")
            .replace("on_", "on-")
    );
    let utf_16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for typed in [yaml.as_bytes(), windows.as_bytes(), &utf_16] {
        assert_eq!(machines(typed).await, clean);
    }
}

#[tokio::test]
async fn an_offering_sets_its_machines_zone_disk_and_allocatable() {
    let offerings = json!([
        { "flavor": "b2-15", "count": 1 },
        { "flavor": "b2-7", "count": 1, "availability_zone": "par-a", "boot_volume": { "size_gb": 200 } },
        { "flavor": "c2-15", "count": 1, "availability_zone": "par-a", "zone": "north",
          "allocatable": { "hugepages-2Mi": "1Gi", "memory": "14Gi" } },
    ]);
    let (_simulator, provider) = stage_offering(offerings, "").await;
    let mut listed = Vec::new();
    for id in provider.ids(Speculative).await {
        let machine = provider.get(&id).await;
        listed.push(json!([
            machine.zone,
            machine.allocatable.unwrap().resources
        ]));
    }
    let expected = json!([
        ["GRA11", { "cpu": "3920m", "memory": "12310Mi", "ephemeral-storage": "40678Mi", "pods": "110" }],
        ["par-a", { "cpu": "1930m", "memory": "4910Mi", "ephemeral-storage": "168550Mi", "pods": "110" }],
        ["north", { "cpu": "3920m", "memory": "14Gi", "ephemeral-storage": "40678Mi", "pods": "110",
                    "hugepages-2Mi": "1Gi" }],
    ]);
    assert_eq!(json!(listed), expected);
}

/// `field` begins at line 5, in the second offering.
async fn is_refused(field: &str, words: &str) {
    let folder = Folder::new();
    let path = folder.write(
        "offerings.yaml",
        format!("- flavor: b2-7\n  count: 1\n\n- flavor: c2-7\n  {field}\n"),
    );
    assert_has(
        &Launch::quick()
            .with(&format!(
                "--use-fake-backend --region=GRA --offerings={path}"
            ))
            .refusal()
            .await,
        &[&path, words],
    );
}

#[tokio::test]
async fn each_mistake_is_told_with_its_line_its_field_and_the_fix() {
    for (field, words) in [
        (
            "cuont: 3",
            "line 5: cuont: an offering has no such field; did you mean \"count\"",
        ),
        (
            "count: 99999999999999",
            "line 5: count: \"99999999999999\" is not a whole number from 0 to 1000000",
        ),
        ("count: [1]", "line 5: count must be one value"),
        (
            "capacity_type: spot",
            "line 5: capacity_type: \"spot\" is not offered",
        ),
        (
            "resources: {memory: 2GB}",
            "line 5: resources.memory: \"2GB\" is not a quantity",
        ),
        (
            "resources: {memory: 512m}",
            "line 5: resources.memory: \"512m\" is under a megabyte",
        ),
        (
            "resources: {cpus: 2}",
            "line 5: resources.cpus: Kubernetes has no such resource",
        ),
        (
            "labels: {team: a b}",
            "line 5: labels.team: Kubernetes would refuse \"a b\"",
        ),
        (
            "labels: {topology.kubernetes.io/zone: a}",
            "the shard takes this from the offering itself",
        ),
        (
            "count: 1\n  reserved: {cpu: 2}",
            "line 4: reserved.cpu: it leaves nothing of a c2-7",
        ),
        (
            "count: 1\n- {flavor: B2-7, count: 1}",
            "line 6: flavor: b2-7 in GRA is already offered at line 1",
        ),
        (
            "count: 1\n- {flavor: b2-8, count: 1}",
            "line 6: flavor: unknown flavor \"b2-8\" has no price",
        ),
        ("count: 1\n- c2-15", "line 6: an offering has fields"),
        ("count: 1 // one", "line 5: write comments with #"),
        ("image: Debian", "line 4: count: the offering needs one"),
    ] {
        is_refused(field, words).await;
    }
}

#[tokio::test]
async fn a_mistake_in_a_name_a_zone_a_price_or_warm_is_told_with_its_line() {
    for (field, words) in [
        (
            "count: 1\n  warm: 2",
            "line 6: warm: warm servers fill slots",
        ),
        ("warm: -1", "line 5: warm: \"-1\" is not a whole number"),
        (
            "count: 1\n  price: 0",
            "line 6: price: only an offering with capacity_type: reserved",
        ),
        (
            "price: 0,05",
            "line 5: price: \"0,05\" is not an amount of US dollars",
        ),
        ("price: NaN", "line 5: price: \"NaN\" is not an amount"),
        ("name: a/b", "line 5: name: \"a/b\" cannot name an offering"),
        (
            "availability_zones: []",
            "line 5: availability_zones: list 1 to 20 zones",
        ),
        (
            "availability_zones: a, b",
            "line 5: availability_zones must be a list",
        ),
        (
            "availability_zones: [a, A]",
            "line 5: availability_zones: \"A\" is given twice",
        ),
        (
            "count: 1\n  zone: a\n  availability_zones: [a]",
            "line 7: availability_zones: each of them is its own zone",
        ),
        (
            "count: 1\n  name: x\n- {flavor: c2-7, count: 1, name: X}",
            "line 7: name: c2-7 in GRA is already offered as \"x\" at line 4",
        ),
        (
            "count: 1\n- {flavor: b300-1990, count: 1}",
            "if it has GPUs, set allocatable: {nvidia.com/gpu",
        ),
    ] {
        is_refused(field, words).await;
    }
}

#[tokio::test]
async fn new_gpu_and_metal_flavors_are_known_and_an_unknown_gpu_draws_a_warning() {
    let folder = Folder::new();
    let offerings = "[{flavor: bm-m1, count: 1}, {flavor: h200-1920-eph, count: 1}, {flavor: rtx5000-84, count: 1},
        {flavor: x300-1990, count: 1, price: 50}, {flavor: b4-8, count: 1, price: 1},
        {flavor: y300-1990, count: 1, price: 50, allocatable: {nvidia.com/gpu: 8}}]";
    let provider = Provider::fake(&format!(
        "--offerings={} --region=GRA11 --ovh-backend=fake --eur-usd=1",
        folder.write("offerings.yaml", offerings)
    ))
    .await;
    let mut listed = Vec::new();
    for id in &provider.slots::<4>().await[1..] {
        let machine = provider.get(id).await;
        let figures = machine.allocatable.unwrap().resources;
        let accelerator = machine.labels.get("bigfleet.io/accelerator");
        listed.push(json!([
            figures["cpu"],
            figures["memory"],
            figures.get("nvidia.com/gpu"),
            accelerator,
            machine.price_per_hour
        ]));
    }
    let expected = json!([
        ["8", "64000Mi", null, null, 0.85],
        ["224", "1920000Mi", "8", "nvidia-h200", 42.0],
        ["16", "84000Mi", "3", "nvidia-rtx5000", 1.08],
    ]);
    assert_eq!(json!(listed), expected);
    let log = provider.log();
    assert_has(
        &log,
        &["x300-1990, which no table of ours knows; if it has GPUs, set allocatable"],
    );
    assert_eq!(log.matches("no table of ours knows").count(), 1);
}

#[tokio::test]
async fn offerings_whose_list_a_shard_would_refuse_draw_a_warning() {
    let doctor = async |slots: u32| {
        cli(&format!("doctor --use-fake-backend --seed-count={slots}"))
            .await
            .out
    };
    assert!(!doctor(500_000).await.contains("a full List"));
    assert_has(
        &doctor(1_000_000).await,
        &["a full List", "a shard takes at most 256 MiB"],
    );
}

#[tokio::test]
async fn sighup_adds_and_retires_free_slots_and_never_touches_a_machine_with_a_server() {
    let folder = Folder::new();
    let write = |text: &str| folder.write("offerings.yaml", text);
    let mut provider = Provider::fake(&format!(
        "--offerings={}",
        write("[{flavor: b2-7, region: A, count: 3}, {flavor: c2-7, region: A, count: 2}]")
    ))
    .await;
    let [_, _, shrunk, removed, _] = provider.slots().await;
    let busy = [
        provider.drive(&shrunk, &[CallKind::Create]).await,
        provider.drive(&removed, &[CallKind::Create]).await,
    ];

    write("[{flavor: b2-7, count: oops}]");
    provider.process.signal(Signal::HUP);
    provider.logs("the offerings stay as they were").await;
    write(
        "[{flavor: b2-7, region: A, count: 1, labels: {new: label}}, {flavor: b3-8, region: A, count: 1}]",
    );
    provider.process.signal(Signal::HUP);
    let expected = ["ovh-public-b2-7-a-000-g1", "ovh-public-b3-8-a-000-g1"];
    until("the new slots", async || {
        provider.ids(Speculative).await == expected
            && provider.get(expected[0]).await.labels.contains_key("new")
    })
    .await;
    for machine in busy {
        assert_eq!(provider.get(&machine.id).await, machine);
        provider.send(&machine.id, CallKind::Delete).await;
        provider.retires(&machine.id).await;
    }
    assert_eq!(provider.all().await.len(), 2);
}

#[tokio::test]
async fn a_shape_is_stored_once_and_goes_with_the_last_record_that_names_it() {
    let folder = Folder::new();
    let redis = Redis::start("").await;
    let write = |label: &str| {
        folder.write(
            "offerings",
            format!("[{{flavor: b2-7, region: A, count: 3, labels: {{a: {label}}}}}]"),
        )
    };
    let mut provider = redis
        .shared_by(Launch::quick())
        .with(&format!("--offerings={}", write("old")))
        .start()
        .await;
    let uses = async || {
        let mut uses: Vec<u32> = redis.ask("HVALS bigfleet:{ovh-public}:shape-uses").await;
        uses.sort_unstable();
        (
            redis
                .ask::<usize>("HLEN bigfleet:{ovh-public}:shapes")
                .await,
            uses,
        )
    };
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    assert_eq!(uses().await, (1, vec![3]));

    write("new");
    provider.process.signal(Signal::HUP);
    until("the free slots to change", async || {
        uses().await == (2, vec![1, 2])
    })
    .await;
    assert_eq!(provider.get(&id).await.labels["a"], "old");
    assert_eq!(
        provider.drive(&id, &[CallKind::Delete]).await.labels["a"],
        "new"
    );
    assert_eq!(uses().await, (1, vec![3]));
}

/// Serves whatever the cell holds, and gives the flags that make a provider ask it.
async fn catalogue(body: &Arc<Mutex<String>>) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let body = body.clone();
    let flags = format!(
        "--price-catalog-url=http://{}/cloud --price-refresh=200ms --eur-usd=2",
        listener.local_addr().unwrap()
    );
    let serve = move |uri: http::Uri| {
        std::future::ready(if uri.query() == Some("ovhSubsidiary=FR") {
            body.lock().unwrap().clone()
        } else {
            String::new()
        })
    };
    tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(serve)).await });
    flags
}

fn priced(eur: u64) -> String {
    let plan = |flavor| {
        json!({
            "planCode": format!("{flavor}.consumption"), "pricings": [{ "price": eur * 100_000_000,
            "intervalUnit": "hour", "capacities": ["consumption"] }]
        })
    };
    json!({ "locale": { "currencyCode": "EUR" }, "addons": [plan("b2-7"), plan("c2-7"), plan("z9-1")] }).to_string()
}

#[tokio::test]
async fn an_override_beats_the_catalogue_which_beats_the_table_and_outlasts_its_own_outage() {
    let body = Arc::new(Mutex::new(priced(1)));
    let folder = Folder::new();
    let offerings = ["b2-7", "c2-7", "d2-2", "z9-1"]
        .map(|flavor| json!({ "flavor": flavor, "region": "GRA11", "count": 1 }));
    let offerings = folder.write("offerings.json", json!(offerings).to_string());
    let provider = Provider::fake(&format!(
        "{} --offerings={offerings} --flavor-price=C2-7=0.5",
        catalogue(&body).await
    ))
    .await;
    let ids = provider.slots::<4>().await;
    let prices = async || {
        futures::future::join_all(
            ids.iter()
                .map(async |id| provider.get(id).await.price_per_hour.to_string()),
        )
        .await
    };
    until("live prices", async || {
        prices().await == ["2", "0.5", "0.0208", "2"]
    })
    .await;
    *body.lock().unwrap() = priced(3);
    until("new prices", async || {
        prices().await == ["6", "0.5", "0.0208", "6"]
    })
    .await;

    let revision = provider.revision().await;
    for broken in [priced(0), r#"{"plans": []}"#.into()] {
        *body.lock().unwrap() = broken;
        let errors = async || {
            provider
                .metric("price_refresh_total{outcome=\"error\"}")
                .await
        };
        let before = errors().await;
        until("failed refreshes", async || errors().await > before + 1.0).await;
    }
    assert_eq!(provider.revision().await, revision);
    assert!(
        provider
            .metric("price_last_success_timestamp_seconds")
            .await
            > 1e9
            && provider.metric("api_calls_total{op=\"Catalog\"").await > 3.0
    );
}

#[tokio::test]
async fn init_spreads_the_quota_over_the_zones_of_a_region_that_has_three() {
    let simulator = Simulator::start().await;
    simulator.cloud().regions.push("EU-WEST-PAR");
    simulator.cloud().quota = 10;
    let path = simulator.folder.path("offerings.json");
    let init = Launch {
        env: simulator.launch("").env,
        ..Launch::default()
    }
    .with(&format!(
        "init -o {path} --region=EU-WEST-PAR --flavors=b3-8 --price-refresh=0"
    ));
    assert_has(&init.run().await.out, &["fits the quota"]);

    let provider = Provider::fake(&format!("--offerings={path}")).await;
    let free = provider.has(9, Speculative).await;
    assert_eq!(free[2], "ovh-public-b3-8-eu-west-par-000-c-g1");
    assert_eq!(provider.get(&free[2]).await.zone, "eu-west-par-c");
}

#[tokio::test]
async fn init_writes_offerings_that_fit_the_quota_and_doctor_says_when_they_do_not() {
    let simulator = Simulator::start().await;
    simulator.cloud().quota = 10;
    let path = simulator.folder.path("offerings.json");
    let prices = catalogue(&Arc::new(Mutex::new(priced(1)))).await;
    let init = Launch {
        env: simulator.launch("").env,
        ..Launch::default()
    }
    .with(&format!("init -o {path} {prices}"));
    assert_has(
        &init.refusal().await,
        &["choose a region with --region", "GRA11, SBG5"],
    );
    let init = init.with("--region=sbg5");
    assert_has(
        &init.run().await.out,
        &["b3-8", "$2.00", "fits the quota in SBG5"],
    );
    assert_has(&init.refusal().await, &["name a new file"]);
    assert!(
        !std::path::Path::new("secrets").exists(),
        "it copied the credentials into the working folder"
    );
    assert_eq!(
        simulator
            .provider(&format!("--offerings={path}"))
            .await
            .ids(Speculative)
            .await
            .len(),
        10
    );

    simulator.cloud().quota = 4;
    let doctor = simulator
        .launch(&format!("doctor --offerings={path}"))
        .run()
        .await;
    assert_eq!(
        (
            doctor.status,
            simulator.cloud().count("^(POST|DELETE) /compute")
        ),
        (0, 0)
    );
    assert_has(
        &doctor.out,
        &["come to 10 servers, and its quota has room for 4 more"],
    );
}

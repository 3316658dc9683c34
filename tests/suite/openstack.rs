//! One set of tests for the simulator and for the real lab, so that the two cannot drift.

use serde_json::{Value, json};

use crate::{
    shards::meet,
    simulator::Simulator,
    support::{launch::Launch, process::Signal, *},
};

struct Stage {
    launch: Launch,
    /// The variables of an application credential.
    application: Vec<(String, String)>,
    nova: String,
    token: String,
    folder: Folder,
    _simulator: Option<Simulator>,
}

macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod in_the_simulator {$(
            #[tokio::test]
            async fn $test() {
                super::$test(&super::Stage::simulator().await).await;
            }
        )+}
        mod in_the_lab {$(
            #[tokio::test]
            #[ignore = "it needs the lab, which ./dev e2e starts"]
            async fn $test() {
                super::$test(&super::Stage::lab().await).await;
            }
        )+}
    };
}

on_both!(
    a_server_carries_its_marks_through_its_life,
    wrong_names_stop_start_up_with_near_matches,
    a_wrong_password_or_region_stops_start_up,
    no_valid_host_fails_at_once_and_the_server_goes,
    an_application_credential_signs_in_and_no_chosen_network_stops_start_up,
    a_zone_that_does_not_exist_stops_start_up,
    one_flavor_in_two_zones_fills_evenly,
    a_reserved_offering_is_used_first_and_outlives_an_idle_spell,
    a_burst_stops_at_the_cap_and_goes_on_when_it_is_raised,
    a_server_gets_a_new_disk_and_new_keys_for_another_cluster,
    a_stopped_server_is_started_and_a_stamped_one_is_never_deleted,
    a_locked_server_fails_its_delete_and_goes_once_unlocked,
    a_server_deleted_behind_our_back_is_confirmed_by_its_row,
);

impl Stage {
    async fn simulator() -> Self {
        let simulator = Simulator::start().await;
        let application = [
            ("OS_APPLICATION_CREDENTIAL_ID", "application"),
            ("OS_APPLICATION_CREDENTIAL_SECRET", "application-secret"),
        ];
        Self::new(
            simulator.launch(""),
            application
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            Some(simulator),
        )
        .await
    }

    async fn lab() -> Self {
        Self::new(
            lab::aim(Launch::quick()).with("--time-scale=0.5"),
            lab::variables("appcred"),
            None,
        )
        .await
    }

    async fn new(
        launch: Launch,
        application: Vec<(String, String)>,
        simulator: Option<Simulator>,
    ) -> Self {
        let user = json!({
            "name": launch.env["OS_USERNAME"], "password": launch.env["OS_PASSWORD"], "domain": { "name": "Default" }
        });
        let auth = json!({
            "identity": { "methods": ["password"], "password": { "user": user } },
            "scope": { "project": { "id": launch.env["OS_TENANT_ID"] } }
        });
        let reply = http()
            .post(format!("{}/auth/tokens", launch.env["OS_AUTH_URL"]))
            .json(&json!({ "auth": auth }))
            .send()
            .await
            .unwrap();
        let token = reply.headers()["x-subject-token"].to_str().unwrap().into();
        let body: Value = reply.json().await.unwrap();
        let find = |list: &Value, field: &str, value: &str| {
            list.as_array()
                .unwrap()
                .iter()
                .find(|entry| entry[field] == value)
                .unwrap()
                .clone()
        };
        let nova = find(
            &find(&body["token"]["catalog"], "type", "compute")["endpoints"],
            "region",
            "GRA11",
        )["url"]
            .as_str()
            .unwrap()
            .into();
        let launch = launch.with(&format!(
            "--provider=t{:x} --seed-count=4 --reconcile-interval=0 --cool-down=1s --lost-after=1h",
            rand::random::<u32>()
        ));
        Self {
            launch,
            application,
            nova,
            token,
            folder: Folder::new(),
            _simulator: simulator,
        }
    }

    fn offering(&self, offerings: &str) -> Launch {
        self.with(&format!(
            "--offerings={}",
            self.folder.write("offerings.yaml", offerings)
        ))
    }

    /// The provider's servers, as Nova lists them.
    async fn servers_of(&self, provider: &Provider) -> Vec<Value> {
        let name = provider.admin("status").await["provider"].clone();
        let request = http()
            .get(format!("{}/servers/detail", self.nova))
            .header("x-auth-token", &self.token);
        let list: Value = request.send().await.unwrap().json().await.unwrap();
        let mut servers = list["servers"].as_array().unwrap().clone();
        servers.retain(|server| server["metadata"]["bigfleet-owner"] == name);
        servers
    }

    fn with(&self, flags: &str) -> Launch {
        self.launch.clone().with(flags)
    }

    /// Null for a 404.
    async fn nova(&self, method: &str, path: &str, body: Option<Value>) -> Value {
        let request = http()
            .request(
                method.parse().unwrap(),
                format!("{}/servers/{path}", self.nova),
            )
            .header("x-auth-token", &self.token);
        let reply = body
            .iter()
            .fold(request, reqwest::RequestBuilder::json)
            .send()
            .await
            .unwrap();
        assert!(
            reply.status().is_success() || reply.status() == 404,
            "{}",
            reply.text().await.unwrap()
        );
        reply.json::<Value>().await.unwrap_or_default()["server"].clone()
    }

    /// Null once it is gone. Nova can show it as DELETED for a moment before its 404.
    async fn server(&self, id: &str) -> Value {
        Some(self.nova("GET", id, None).await)
            .filter(|server| server["status"] != "DELETED")
            .unwrap_or_default()
    }

    async fn act(&self, id: &str, action: &str) {
        self.nova(
            "POST",
            &format!("{id}/action"),
            Some(json!({ action: null })),
        )
        .await;
    }

    async fn idle(&self, flags: &str) -> (Provider, String, String) {
        let provider = self.with(flags).start().await;
        let [id] = provider.slots().await;
        let server = server_of(&provider.drive(&id, &[CallKind::Create]).await);
        (provider, id, server)
    }
}

async fn a_server_carries_its_marks_through_its_life(stage: &Stage) {
    let (provider, id, server) = stage
        .idle(&format!("--state={}", stage.folder.path("state")))
        .await;
    let made = stage.server(&server).await;
    assert_eq!(
        (&made["name"], &made["status"]),
        (&json!(id), &json!("ACTIVE"))
    );
    let marks = &made["metadata"];
    assert_eq!(
        (
            &marks["bigfleet-managed"],
            &marks["bigfleet-machine-id"],
            &marks["bigfleet-cluster"]
        ),
        (&json!("true"), &json!(id), &Value::Null)
    );
    assert_eq!(marks["bigfleet-host-key-fp"].as_str().unwrap().len(), 52);
    assert!(
        id.starts_with(marks["bigfleet-owner"].as_str().unwrap())
            && marks["bigfleet-store"].is_string()
    );

    provider
        .call(&id, configure("prod 100% é🚀"))
        .await
        .unwrap();
    provider.reaches(&id, Configured).await;
    assert_eq!(
        stage.server(&server).await["metadata"]["bigfleet-cluster"],
        "prod 100%25 é%F0%9F%9A%80"
    );
    provider.drive(&id, &[CallKind::Drain]).await;
    assert_eq!(
        stage.server(&server).await["metadata"]["bigfleet-cluster"],
        Value::Null
    );
    provider.drive(&id, &[CallKind::Delete]).await;
    assert_eq!(stage.server(&server).await, Value::Null);
}

async fn wrong_names_stop_start_up_with_near_matches(stage: &Stage) {
    let offerings = stage
        .folder
        .write("offerings.json", r#"[{"flavor": "b3-16", "count": 1}]"#);
    let said = stage
        .with(&format!(
            "--offerings={offerings} --image='Ubuntu 24.4' --network=ext-net --key-name=labs"
        ))
        .refusal()
        .await;
    assert_has(
        &said,
        &[
            "4 things are wrong",
            "unknown flavor \"b3-16\" in GRA11; did you mean",
            "image \"Ubuntu 24.4\" not found in GRA11; did you mean \"Ubuntu 24.04\"",
        ],
    );
    assert_has(
        &said,
        &[
            "network \"ext-net\" not found in GRA11; did you mean \"Ext-Net\"",
            "key pair \"labs\" not found",
            "did you mean \"lab\"",
        ],
    );

    crate::simulator::make_key(&stage.folder, "another-key");
    assert_has(
        &stage
            .with("")
            .without("--ssh-key")
            .with(&format!("--ssh-key={}", stage.folder.path("another-key")))
            .refusal()
            .await,
        &["does not match --ssh-key"],
    );
}

async fn a_wrong_password_or_region_stops_start_up(stage: &Stage) {
    let said = stage
        .with("")
        .env("OS_PASSWORD", "hunter2-wrong")
        .refusal()
        .await;
    assert_has(&said, &["refused our credentials", "bad-credentials"]);
    assert!(!said.contains("hunter2"));
    assert_has(
        &stage.with("--region=GRA").refusal().await,
        &[
            "region GRA has no compute service",
            "these have compute: ",
            "GRA11",
        ],
    );
}

async fn no_valid_host_fails_at_once_and_the_server_goes(stage: &Stage) {
    let offerings = stage
        .folder
        .write("offerings.json", r#"[{"flavor": "too-large", "count": 1}]"#);
    let provider = stage
        .with(&format!(
            "--offerings={offerings} --flavor-price=too-large=1 --cool-down=1h"
        ))
        .start()
        .await;
    let [id] = provider.slots().await;
    assert_eq!(
        provider.get(&id).await.allocatable.unwrap().resources["memory"],
        "4910Mi",
        "a size comes from Nova"
    );
    assert_has(
        &provider.fails(&id, Request::Create).await,
        &["No valid host was found", "[no-stock: "],
    );
    provider.waits_on(&id, "its server is gone").await;
    assert_eq!(
        stage.server(&server_of(&provider.get(&id).await)).await,
        Value::Null
    );
}

async fn an_application_credential_signs_in_and_no_chosen_network_stops_start_up(stage: &Stage) {
    let mut launch = stage.with("--network=");
    launch.env.remove("OS_PASSWORD");
    launch.env.extend(stage.application.clone());
    assert_has(
        &launch.refusal().await,
        &[
            "Nova will not choose",
            "Ext-Net",
            "private",
            "[unknown-network: ",
        ],
    );
}

async fn a_zone_that_does_not_exist_stops_start_up(stage: &Stage) {
    let said = stage
        .offering("[{flavor: b2-7, count: 1, availability_zone: nowhere}]")
        .refusal()
        .await;
    assert_has(
        &said,
        &["availability zone \"nowhere\" not found in GRA11, which has nova"],
    );
}

async fn one_flavor_in_two_zones_fills_evenly(stage: &Stage) {
    let offerings = "[{flavor: b3-8, count: 4, availability_zones: [par-a, par-b]}]";
    let provider = stage.offering(offerings).start().await;
    let mut shard = provider.shard("shard");
    for count in [2, 4] {
        let mut zones = Vec::new();
        for id in meet(&mut shard, "web", count).await {
            let machine = provider.get(&id).await;
            let server = stage.server(&server_of(&machine)).await;
            assert_eq!(server["OS-EXT-AZ:availability_zone"], machine.zone);
            zones.push(machine.zone);
        }
        assert_eq!(zones, ["par-a", "par-b", "par-a", "par-b"][..count]);
    }
}

async fn a_reserved_offering_is_used_first_and_outlives_an_idle_spell(stage: &Stage) {
    let offerings =
        "[{flavor: b3-8, count: 2}, {name: plan, flavor: b3-8, count: 1, capacity_type: reserved}]";
    let provider = stage
        .offering(offerings)
        .with("--forgotten-after=1s")
        .start()
        .await;
    let mut shard = provider.shard("shard");
    let first = meet(&mut shard, "web", 1).await.remove(0);
    let reserved = provider.get(&first).await;
    assert_eq!(
        (reserved.capacity_type(), reserved.price_per_hour),
        (wire::CapacityType::Reserved, 0.0)
    );

    // The on-demand machine is IDLE for less time, and is taken for forgotten.
    shard.idle_hold = FOREVER;
    let mut both = meet(&mut shard, "web", 2).await;
    both.retain(|id| *id != first);
    provider.drive(&first, &[CallKind::Drain]).await;
    provider.send(&both[0], CallKind::Drain).await;
    provider.retires(&both[0]).await;
    shard.restart();
    shard.idle_hold = std::time::Duration::ZERO;
    meet(&mut shard, "web", 0).await;
    assert_eq!(provider.state(&first).await, Idle);
    assert_eq!(meet(&mut shard, "web", 1).await, [first.as_str()]);
    assert_eq!(server_of(&provider.get(&first).await), server_of(&reserved));
}

async fn a_burst_stops_at_the_cap_and_goes_on_when_it_is_raised(stage: &Stage) {
    let launch = stage.offering("[{flavor: b3-8, count: 5, price: 0.10}]");
    let mut provider = launch
        .with(&format!("--state={}", stage.folder.path("state")))
        .start()
        .await;
    let slots = provider.slots::<5>().await;
    provider.restart(Signal::TERM, "--max-spend=0.20").await;
    provider.has(2, Speculative).await;
    futures::future::join_all(slots.iter().map(|id| provider.send(id, CallKind::Create))).await;
    provider.has(2, Idle).await;
    for id in provider.has(3, Creating).await {
        provider.names("over-budget", &id).await;
    }
    assert_eq!(stage.servers_of(&provider).await.len(), 2);

    provider.restart(Signal::TERM, "--max-spend=0.50").await;
    provider.has(5, Idle).await;
    assert_eq!(stage.servers_of(&provider).await.len(), 5);
}

async fn a_server_gets_a_new_disk_and_new_keys_for_another_cluster(stage: &Stage) {
    let (provider, id, server) = stage.idle("").await;
    stage
        .nova(
            "POST",
            &format!("{server}/metadata"),
            Some(json!({ "metadata": { "team": "batch" } })),
        )
        .await;
    let marks = async || stage.server(&server).await["metadata"].clone();
    let first = provider
        .drive(&id, &[CallKind::Configure, CallKind::Drain])
        .await;
    let before = marks().await;
    let operation = provider
        .call(&id, configure("other"))
        .await
        .unwrap()
        .operation_id;
    assert_eq!(provider.reaches(&id, Configured).await.host, first.host);
    let after = marks().await;
    assert_eq!(
        (&after["bigfleet-rebuilt-for"], &after["team"]),
        (&json!(operation), &json!("batch"))
    );
    assert_ne!(
        after["bigfleet-host-key-fp"],
        before["bigfleet-host-key-fp"]
    );
    provider
        .drive(&id, &[CallKind::Drain, CallKind::Delete])
        .await;
}

async fn a_stopped_server_is_started_and_a_stamped_one_is_never_deleted(stage: &Stage) {
    let (provider, id, server) = stage.idle("").await;
    stage.act(&server, "os-stop").await;
    until("the server to stop", async || {
        stage.server(&server).await["status"] == "SHUTOFF"
    })
    .await;
    provider
        .drive(&id, &[CallKind::Configure, CallKind::Drain])
        .await;

    stage
        .nova(
            "POST",
            &format!("{server}/metadata"),
            Some(json!({ "metadata": { "bigfleet-cluster": "by-hand" } })),
        )
        .await;
    assert_has(
        &provider.fails(&id, Request::Delete).await,
        &["is stamped for cluster \"by-hand\""],
    );
    provider.waits_on(&id, "may run pods").await;
    assert_eq!(stage.server(&server).await["status"], "ACTIVE");
    provider.order(&format!("retire {id} --force --yes")).await;
    provider.retires(&id).await;
    assert_eq!(stage.server(&server).await, Value::Null);
}

async fn a_locked_server_fails_its_delete_and_goes_once_unlocked(stage: &Stage) {
    let (provider, id, server) = stage.idle("").await;
    stage.act(&server, "lock").await;
    assert_has(
        &provider.fails(&id, Request::Delete).await,
        &["is locked", "[server-locked: "],
    );
    stage.act(&server, "unlock").await;
    provider.retires(&id).await;
    assert_eq!(stage.server(&server).await, Value::Null);
}

async fn a_server_deleted_behind_our_back_is_confirmed_by_its_row(stage: &Stage) {
    let (provider, id, server) = stage.idle("--reconcile-interval=1s").await;
    stage.nova("DELETE", &server, None).await;
    provider.retires(&id).await;
    assert_has(
        &provider.describe(&id).await.to_string(),
        &["was deleted, and not by us"],
    );
    assert_eq!(provider.state(&id.replace("-g1", "-g2")).await, Speculative);
}

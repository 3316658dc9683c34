//! The operator's commands and orders, and who may use the admin port.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{launch::Launch, *};

async fn stuck_in_configure(provider: &Provider) -> String {
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    provider
        .call(&id, configure("fault-readiness-block"))
        .await
        .unwrap();
    provider.waits_on(&id, "not Ready").await;
    id
}

#[tokio::test]
async fn stuck_groups_by_cause_and_its_exit_status_says_what_it_found() {
    let (simulator, provider) = stage("").await;
    simulator.cloud().hook_status = 1;
    let calm = provider.cli("stuck").await;
    assert_eq!((calm.status, &*calm.out), (0, "Nothing needs attention.\n"));
    join_all(provider.slots::<20>().await.iter().map(async |id| {
        provider.drive(id, &[CallKind::Create]).await;
        // A cluster each, since one that kept failing would hold its Configures back.
        provider.fails(id, configure(id)).await
    }))
    .await;
    let troubled = provider.cli("stuck").await;
    assert_eq!(troubled.status, 1);
    assert_has(
        &troubled.out,
        &[
            "hook-failed: 20 machines",
            "  cause  FAILED: the hook exited",
            "  next   read the hook's",
            "and 16 more",
        ],
    );
    let json: Value = serde_json::from_str(&provider.cli("stuck --json").await.out).unwrap();
    assert_eq!(
        (
            json["stuck"].as_array().unwrap().len(),
            &json["stuck"][0]["count"]
        ),
        (1, &json!(20))
    );
    assert_eq!(
        provider.admin("machines?code=hook-failed").await["total"],
        20
    );
    // Three of each offering are kept, and only those still cost anything.
    until("the spend to fall", async || {
        provider
            .order("status")
            .await
            .contains("Spend      $1.30 an hour")
    })
    .await;

    let unanswered = cli(&format!("stuck --admin-addr=127.0.0.1:{}", fixed_port())).await;
    assert_eq!(unanswered.status, 2);
    assert_has(&unanswered.err, &["no provider answers", "--admin-addr"]);
}

#[tokio::test]
async fn describe_finds_a_machine_by_any_of_its_names_and_keeps_outside_text_from_the_terminal() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    provider
        .order(&format!(
            "create {id} --wait --shard-id=shard-a --epoch=4 --sequence=9"
        ))
        .await;
    provider
        .call(&id, configure("evil\x1b[2J\u{9b}\nlevel=ERROR"))
        .await
        .unwrap();
    let server = server_of(&provider.reaches(&id, Configured).await);
    let address = provider.describe(&id).await["address"]
        .as_str()
        .unwrap()
        .to_owned();
    for name in [&id, &server, &address] {
        assert_has(
            &provider.order(&format!("describe {name}")).await,
            &[
                &id,
                "launch",
                "CONFIGURED after",
                "shard \"shard-a\" at epoch 4, sequence 9",
            ],
        );
    }
    for command in [
        format!("describe {id}"),
        format!("describe {id} --json"),
        format!("get {id}"),
        "list".into(),
        "list --json".into(),
    ] {
        let printed = provider.order(&command).await;
        assert!(
            printed.contains("evil")
                && !printed.contains(['\x1b', '\u{9b}'])
                && !printed.contains("\nlevel"),
            "{printed}"
        );
    }
    assert_has(
        &provider.cli("describe nobody").await.err,
        &["no machine, retired machine, server or address"],
    );
}

#[tokio::test]
async fn a_destructive_order_needs_consent_has_a_dry_run_and_is_audited() {
    let provider = Provider::fake("--cool-down=1s").await;
    let id = stuck_in_configure(&provider).await;
    assert_has(&provider.order("queue").await, &["configure  ready"]);
    assert_has(
        &provider.cli(&format!("cancel {id}")).await.err,
        &["cancel fails its configure", "add --yes"],
    );
    assert_has(
        &provider.order("cancel --state=configuring --dry-run").await,
        &[&id, "dry run"],
    );
    assert_has(
        &provider
            .cli(&format!("cancel {id} mistyped --yes"))
            .await
            .err,
        &["mistyped"],
    );
    assert_has(
        &provider
            .cli("cancel --state=configuring --cluster '' --yes")
            .await
            .err,
        &["filter is empty"],
    );
    let misspelt =
        json!({ "action": "cancel", "filter": {}, "who": "a", "why": "b", "dry-run": true });
    assert_eq!(
        status(
            http()
                .post(format!("http://{}/api/v1/orders", provider.admin_addr))
                .json(&misspelt)
        )
        .await,
        400
    );
    assert_eq!(
        (provider.state(&id).await, provider.admin("audit").await),
        (Configuring, json!([]))
    );

    provider
        .order("cancel --cluster=fault-readiness-block --yes --who=on-call --why='bad image'")
        .await;
    assert_has(
        &provider.get(&id).await.last_error,
        &["cancelled by on-call: bad image"],
    );
    provider.waits_on(&id, "for diagnosis").await;
    provider.order("retire --code=by-operator --yes").await;
    provider.retires(&id).await;
    let trail = provider.order("audit").await;
    assert_has(&trail, &["on-call", "cancel", "retire", &id, "bad image"]);
}

#[tokio::test]
async fn a_configured_machine_is_retired_only_by_force() {
    let provider = Provider::fake("--cool-down=0").await;
    let [id] = provider.slots().await;
    provider
        .drive(&id, &[CallKind::Create, CallKind::Configure])
        .await;
    assert_eq!(
        (
            provider.cli(&format!("retire {id} --yes")).await.status,
            provider.state(&id).await
        ),
        (1, Configured)
    );
    provider.order(&format!("retire {id} --yes --force")).await;
    provider.retires(&id).await;
    assert_eq!(provider.ids(Speculative).await.len(), 32);
}

#[tokio::test]
async fn a_hold_and_a_pause_accept_calls_and_stop_their_deadlines() {
    let redis = Redis::start("").await;
    let provider = redis
        .shared_by(Launch::quick())
        .with("--create-timeout=1h")
        .start()
        .await;
    let [held, paused] = provider.slots().await;
    provider.order(&format!("hold {held} --why=looking")).await;
    provider.order("pause create").await;
    join_all([&held, &paused].map(|id| provider.send(id, CallKind::Create))).await;
    until("the calls to wait", async || {
        provider.admin("queue").await["steps"][0]["oldest_ms"].as_u64() > Some(1500)
    })
    .await;
    assert_has(
        &provider.cli("stuck").await.out,
        &["held: 1 machine", "looking", "paused: 1 machine"],
    );

    provider.order("resume create").await;
    provider.reaches(&paused, Idle).await;
    assert_eq!(provider.state(&held).await, Creating);
    provider.order(&format!("release {held}")).await;
    provider.reaches(&held, Idle).await;
    for id in [&held, &paused] {
        assert!(
            redis.time_allowed(id, CallKind::Create).await
                > Duration::from_hours(1) + Duration::from_secs(1)
        );
    }
    provider.is_untroubled().await;
}

#[tokio::test]
async fn a_resume_of_many_batches_reaches_every_operation_but_a_held_one() {
    let provider = Provider::fake("--seed-count=600").await;
    let ids = provider.ids(Speculative).await;
    provider
        .order(&format!("hold {} --why=looking", ids[0]))
        .await;
    provider.order("pause create").await;
    join_all(ids.iter().map(|id| provider.send(id, CallKind::Create))).await;
    until("all to be set aside", async || {
        provider.admin("queue").await["parked"] == 600
    })
    .await;
    provider.order("resume create").await;
    until("the rest to end", async || {
        provider.ids(Creating).await == ids[..1]
    })
    .await;
    assert_eq!(provider.ids(Idle).await.len(), 599);
}

#[tokio::test]
async fn retry_cuts_a_back_off_short() {
    let (simulator, provider) = stage("--retry-min=1h --retry-max=1h").await;
    let [id] = provider.slots().await;
    simulator
        .cloud()
        .misbehave(LAUNCH, 1, crate::simulator::Mischief::Refuse(429));
    provider.send(&id, CallKind::Create).await;
    provider.waits_on(&id, "429").await;
    assert_has(
        &provider.order(&format!("describe {id}")).await,
        &["retrying", "(request req-", "next try in"],
    );
    provider.order(&format!("retry {id}")).await;
    provider.reaches(&id, Idle).await;
}

#[tokio::test]
async fn watch_prints_changes_as_they_come() {
    let provider = Provider::fake("").await;
    let mut command = tokio::process::Command::from(
        Launch::default()
            .with(&format!("watch --admin-addr={}", provider.admin_addr))
            .command(),
    );
    let mut watch = command
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut said = BufReader::new(watch.stderr.take().unwrap()).lines();
    assert_has(&said.next_line().await.unwrap().unwrap(), &["Watching"]);
    let [id] = provider.slots().await;
    provider.send(&id, CallKind::Create).await;
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    while !lines
        .next_line()
        .await
        .unwrap()
        .unwrap()
        .ends_with(&format!("{id}  IDLE"))
    {}
}

async fn status(request: reqwest::RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

fn pause() -> Value {
    json!({ "action": "pause", "workflow": "drain", "who": "test", "why": "test" })
}

#[tokio::test]
async fn with_no_token_only_loopback_names_and_our_own_pages_are_heard() {
    assert_has(
        &Launch::quick().with("--admin-addr=:0").refusal().await,
        &["needs --admin-token-file"],
    );
    let provider = Provider::fake("").await;
    let root = format!("http://{}", provider.admin_addr);
    let order = || http().post(format!("{root}/api/v1/orders"));
    assert_eq!(
        status(http().get(&root).header("host", "rebound.example:9091")).await,
        403
    );
    assert_eq!(
        status(http().get(&root).header("host", "localhost:1234")).await,
        200
    );
    assert_eq!(
        status(
            order()
                .json(&pause())
                .header("origin", "http://other.example")
        )
        .await,
        403
    );
    assert_eq!(
        status(order().json(&pause()).header("sec-fetch-site", "same-site")).await,
        403
    );
    assert_eq!(
        status(
            order()
                .header("content-type", "text/plain")
                .body(pause().to_string())
        )
        .await,
        403
    );
    assert_eq!(
        status(order().json(&json!({ "action": "retire", "who": "a", "why": "b" }))).await,
        400
    );
    assert_eq!(provider.admin("audit").await, json!([]));
    assert_eq!(
        status(order().json(&pause()).header("origin", &root)).await,
        200
    );
}

#[tokio::test]
async fn one_token_acts_and_the_other_only_reads() {
    let folder = Folder::new();
    let full = String::from("full-0123456789abcdef");
    let reader = String::from("reader-0123456789abcdef");
    let paths = [&full, &reader].map(|token| folder.write(token, format!("{token}\n")));
    let provider = Provider::fake(&format!(
        "--admin-token-file={} --admin-read-token-file={}",
        paths[0], paths[1]
    ))
    .await;
    let url = |path: &str| format!("http://{}/{path}", provider.admin_addr);
    assert_eq!(status(http().get(url("api/v1/stuck"))).await, 401);
    assert_eq!(
        status(http().get(url("")).bearer_auth("wrong-0123456789abcdef")).await,
        401
    );
    assert_eq!(
        status(http().get(url("")).basic_auth("anyone", Some(&reader))).await,
        200
    );
    assert_eq!(
        status(http().get(url("api/v1/backup")).bearer_auth(&reader)).await,
        403
    );
    assert_eq!(
        status(
            http()
                .post(url("api/v1/orders"))
                .json(&pause())
                .bearer_auth(&reader)
        )
        .await,
        403
    );
    assert_eq!(provider.cli("stuck").await.status, 2);
    provider
        .order(&format!("pause drain --admin-token-file={}", paths[0]))
        .await;
    assert!(!provider.log().contains(&full));
}

#[tokio::test]
async fn a_character_that_reorders_text_reaches_no_page() {
    let (simulator, provider) = stage("").await;
    simulator.cloud().hook_status = 1;
    let ids = provider.slots::<5>().await;
    for id in &ids {
        provider.drive(id, &[CallKind::Create]).await;
        provider.fails(id, configure("prod\u{202e}tset")).await;
    }
    for path in [
        String::new(),
        "machines?q=prod%E2%80%AEtset".into(),
        format!("machines/{}", ids[4]),
    ] {
        let page = provider.admin_request("GET", &path).send().await.unwrap();
        let page = page.text().await.unwrap();
        assert!(
            page.contains("prod tset") && !page.contains('\u{202e}'),
            "{path}"
        );
    }
}

//! An order does what its preview said or nothing, is carried out once, and can be called off.

use futures::future::join_all;
use serde_json::{Value, json};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{launch::Launch, process::Signal, *};

/// It would be taken for a secret if a node had printed it.
pub const NOTION_LINK: &str =
    "https://www.notion.so/acme/platform/incidents/archive/0123456789abcdef0123456789abcdef";

/// Previews the order, and gives what confirms that preview.
async fn confirmation(provider: &Provider, mut order: Value) -> Value {
    order["dry_run"] = true.into();
    let (status, results) = provider.post_order(&order).await;
    assert_eq!(status, 200, "{results}");
    let applying = results
        .as_array()
        .unwrap()
        .iter()
        .filter(|result| result["applies"] == true);
    order["previewed"] = applying
        .map(|result| {
            (
                result["subject"].as_str().unwrap(),
                result["preview"].clone(),
            )
        })
        .collect();
    order["dry_run"] = false.into();
    order
}

async fn orders_given(provider: &Provider) -> usize {
    let trail = provider.admin("audit").await;
    trail
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["who"] == "test")
        .count()
}

#[tokio::test]
async fn a_confirmation_changes_nothing_once_any_of_its_machines_has_moved_on() {
    let provider = Provider::fake("").await;
    let [moving, resting] = provider.slots().await;
    for id in [&moving, &resting] {
        provider.drive(id, &[CallKind::Create]).await;
    }
    let order = json!({ "action": "retire", "force": true, "machines": [moving, resting] });
    let on_idle = confirmation(&provider, order).await;

    provider.drive(&moving, &[CallKind::Configure]).await;
    let (status, refusal) = provider.post_order(&on_idle).await;
    assert_eq!(status, 409);
    assert_has(
        refusal["error"].as_str().unwrap(),
        &["nothing was done", &moving],
    );
    let again = &refusal["preview"][0];
    assert_eq!(
        (&again["state"], &again["cluster"]),
        (&json!("CONFIGURED"), &json!("prod"))
    );

    // The state is the same again, but the machine has had another life.
    provider.drive(&moving, &[CallKind::Drain]).await;
    assert_eq!(provider.post_order(&on_idle).await.0, 409);
    assert_eq!(
        (
            provider.state(&resting).await,
            orders_given(&provider).await
        ),
        (Idle, 0)
    );
}

#[tokio::test]
async fn a_preview_confirms_neither_a_later_operation_nor_a_stronger_order() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    provider.order("pause create").await;
    provider.send(&id, CallKind::Create).await;
    let cancel = confirmation(&provider, json!({ "action": "cancel", "machines": [id] })).await;
    provider.order("resume create").await;
    provider.reaches(&id, Idle).await;

    let mut retire = confirmation(&provider, json!({ "action": "retire", "machines": [id] })).await;
    retire["force"] = true.into();
    assert_eq!(provider.post_order(&retire).await.0, 409);

    provider
        .call(&id, configure("fault-readiness-block"))
        .await
        .unwrap();
    assert_eq!(provider.post_order(&cancel).await.0, 409);
    assert_eq!(provider.state(&id).await, Configuring);
}

#[tokio::test]
async fn a_hold_or_the_end_of_a_pause_makes_a_preview_stale() {
    let provider = Provider::fake("").await;
    let [creating, idle] = provider.slots().await;
    provider.drive(&idle, &[CallKind::Create]).await;
    provider.order("roll pause").await;
    let roll = confirmation(&provider, json!({ "action": "roll", "machines": [idle] })).await;
    provider.order("roll resume").await;
    assert_eq!(provider.post_order(&roll).await.0, 409);

    provider.order("pause create").await;
    provider.send(&creating, CallKind::Create).await;
    let cancel = json!({ "action": "cancel", "machines": [creating] });
    let cancel = confirmation(&provider, cancel).await;
    provider.order(&format!("hold {creating}")).await;
    let (status, refusal) = provider.post_order(&cancel).await;
    assert_eq!(status, 409);
    assert_eq!(
        refusal["preview"][0]["effect"],
        "fails its create, though it is held"
    );
}

#[tokio::test]
async fn cancel_fails_a_held_machine_only_if_it_is_named() {
    let provider = Provider::fake("").await;
    let [held, other] = provider.slots().await;
    provider.order("pause create").await;
    for id in [&held, &other] {
        provider.send(id, CallKind::Create).await;
    }
    provider.order(&format!("hold {held}")).await;
    for flag in ["--dry-run", "--yes"] {
        assert_has(
            &provider
                .order(&format!("cancel --state=creating {flag}"))
                .await,
            &[
                &format!("{held}: cannot cancel, since it is held"),
                "1 of 2",
            ],
        );
    }
    assert_eq!(provider.state(&held).await, Creating);
    provider.order(&format!("cancel {held} --yes")).await;
    assert_eq!(provider.state(&held).await, Failed);
}

#[tokio::test]
async fn one_change_among_hundreds_stops_the_whole_order() {
    let provider = Provider::fake("--seed-count=260").await;
    let ids = provider.ids(Speculative).await;
    let hold_all = json!({ "action": "hold", "filter": { "all": true } });
    let stale = confirmation(&provider, hold_all.clone()).await;
    provider.drive(&ids[259], &[CallKind::Create]).await;
    assert_eq!(provider.post_order(&stale).await.0, 409);
    assert_eq!(orders_given(&provider).await, 0);

    let fresh = confirmation(&provider, hold_all).await;
    assert_eq!(provider.post_order(&fresh).await.0, 200);
    assert_eq!(provider.admin("machines?limit=0").await["held"], 260);
}

/// An address of Redis through which no command passes once any machine is held.
async fn relay_until_a_hold(redis: &Redis) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let port = redis.port;
    let watcher = redis.connection().await.unwrap();
    let relaying = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let (mut commands, mut to_client) = client.into_split();
            let (mut replies, mut to_server) = server.into_split();
            let mut watcher = watcher.clone();
            tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_client).await });
            tokio::spawn(async move {
                let mut bytes = vec![0; 1 << 16];
                while let Ok(count @ 1..) = commands.read(&mut bytes).await {
                    let has_hold = ::redis::Cmd::exists(format!("{PREFIX}holds"));
                    if has_hold.query_async(&mut watcher).await != Ok(false)
                        || to_server.write_all(&bytes[..count]).await.is_err()
                    {
                        return;
                    }
                }
            });
        }
    });
    (url, AbortOnDropHandle::new(relaying))
}

#[tokio::test]
async fn a_large_order_that_was_cut_off_is_finished_when_it_is_sent_again() {
    let redis = Redis::start("").await;
    let launch = redis.shared_by(Launch::quick().with("--seed-count=260"));
    let (relay, _relaying) = relay_until_a_hold(&redis).await;
    let through_relay = launch
        .clone()
        .without("--redis-url")
        .with(&format!("--redis-url={relay}"));
    let mut provider = through_relay.start().await;
    let ids = provider.has(260, Speculative).await;
    let hold_all = json!({ "action": "hold", "filter": { "all": true } });
    let order = confirmation(&provider, hold_all).await;

    assert_eq!(provider.post_order(&order).await.0, 503);
    provider.process.end(Signal::KILL).await;
    assert_eq!(
        redis.ask::<usize>(&format!("HLEN {PREFIX}holds")).await,
        200
    );

    // It is too late to refuse the whole order, so only the machine that has moved on is left out.
    let provider = launch.start().await;
    provider.drive(&ids[259], &[CallKind::Create]).await;
    let (status, results) = provider.post_order(&order).await;
    assert_eq!(status, 200, "{results}");
    let results = results.as_array().unwrap();
    let repeats = results.iter().filter(|result| result["is_repeat"] == true);
    assert_eq!(repeats.count(), 200);
    let left_out: Vec<_> = results
        .iter()
        .filter(|result| result["applies"] == false)
        .map(|result| &result["subject"])
        .collect();
    assert_eq!(left_out, [&json!(ids[259])]);
    assert_eq!(orders_given(&provider).await, 259);
}

#[tokio::test]
async fn an_order_that_is_sent_twice_is_carried_out_once_and_says_so() {
    let provider = Provider::fake("").await;
    let [id, other] = provider.slots().await;
    let previewed = confirmation(&provider, json!({ "action": "hold", "machines": [id] })).await;
    let named = json!({ "action": "hold", "machines": [other], "id": "ticket-7" });
    for order in [&previewed, &named] {
        let replies = join_all([order; 4].map(|order| provider.post_order(order))).await;
        assert!(
            replies
                .iter()
                .all(|(status, results)| *status == 200 && results[0]["applies"] == true),
            "{replies:?}"
        );
        assert_eq!(
            replies
                .iter()
                .filter(|(_, results)| results[0]["is_repeat"] == false)
                .count(),
            1
        );
    }
    assert_eq!(orders_given(&provider).await, 2);

    // A late copy does not undo what came after it, and a new preview is a new order.
    provider.order(&format!("release {id}")).await;
    assert_eq!(
        provider.post_order(&previewed).await.1[0]["is_repeat"],
        true
    );
    assert!(provider.describe(&id).await["hold"].is_null());
    let anew = confirmation(&provider, json!({ "action": "hold", "machines": [id] })).await;
    assert_eq!(provider.post_order(&anew).await.1[0]["is_repeat"], false);

    let [.., free] = provider.slots::<3>().await;
    let in_part = json!({ "action": "hold", "machines": [id, free], "id": "ticket-8" });
    provider.post_order(&in_part).await;
    let (_, again) = provider.post_order(&in_part).await;
    assert_eq!(
        (&again[0]["is_repeat"], &again[1]["effect"]),
        (&json!(true), &json!("it is held already"))
    );
}

#[tokio::test]
async fn a_forced_retirement_names_its_pods_and_can_be_called_off_until_the_server_is_touched() {
    let (simulator, provider) = stage_with_clusters(&["prod"], "--cool-down=1h").await;
    let [node, idle] = provider.slots().await;
    let server = server_of(
        &provider
            .drive(&node, &[CallKind::Create, CallKind::Configure])
            .await,
    );
    provider.drive(&idle, &[CallKind::Create]).await;
    assert_has(
        &provider
            .order(&format!("retire {node} --force --dry-run"))
            .await,
        &[
            "CONFIGURED in cluster prod",
            &format!("1 pod would die: shop/{node}"),
        ],
    );

    // The pause stands for the 30 seconds in which the shard takes notice.
    provider.order("pause condemn").await;
    provider
        .order(&format!("retire {node} {idle} --force --yes"))
        .await;
    let page = provider.page(&format!("machines/{node}")).await;
    assert_has(&page, &["Cancel the retirement", "can still call it off"]);
    assert!(
        !page.contains("Retire…") && !page.contains("Replace…"),
        "{page}"
    );
    assert_has(
        &provider.order(&format!("cancel {node} {idle} --yes")).await,
        &["calls its retirement off"],
    );
    assert_has(
        &provider.cli(&format!("cancel {node} --yes")).await.out,
        &["called off already"],
    );
    provider.order("resume condemn").await;
    for id in [&node, &idle] {
        provider
            .waits_on(id, "had its retirement called off, so it is kept")
            .await;
    }
    assert_eq!(simulator.live().len(), 2);
    provider.names("server-in-use", &node).await;
    assert!(simulator.cloud().server(&server).guest.may_run_pods);

    provider.order(&format!("retire {idle} --yes")).await;
    provider
        .order(&format!("retire {node} --force --yes"))
        .await;
    for id in [&node, &idle] {
        provider.waits_on(id, "its server is gone").await;
    }
    assert_has(
        &provider.cli(&format!("cancel {node} --yes")).await.out,
        &["too late"],
    );
    let page = provider.page(&format!("machines/{node}")).await;
    assert_has(&page, &["too late to call it off", "(deleted)"]);
    assert!(
        !page.contains("<button") && !page.contains("bigfleet-ovh ssh"),
        "{page}"
    );
    provider.is_untroubled().await;
}

#[tokio::test]
async fn a_retirement_that_waits_for_pods_to_leave_can_be_called_off() {
    let (simulator, provider) = stage_with_clusters(&["prod"], "--cool-down=1h").await;
    let [id] = provider.slots().await;
    let life = [CallKind::Create, CallKind::Configure, CallKind::Drain];
    let server = server_of(&provider.drive(&id, &life).await);
    provider.order("pause recycle").await;
    provider.order(&format!("retire {id} --yes")).await;
    provider.reaches(&id, Failed).await;
    simulator.cloud().server(&server).guest.may_run_pods = true;
    provider.order("resume recycle").await;
    until("the check to refuse the deletion", async || {
        let operations = &provider.describe(&id).await["operations"];
        let position = &operations.as_array().unwrap().last().unwrap()["position"];
        position["step"] == "check" && position["attempts"].as_u64() > Some(0)
    })
    .await;

    provider.order(&format!("cancel {id} --yes")).await;
    simulator.cloud().server(&server).guest.may_run_pods = false;
    provider
        .waits_on(&id, "had its retirement called off, so it is kept")
        .await;
    assert_eq!(simulator.live(), [server]);
    assert_has(
        &provider.get(&id).await.last_error,
        &["its retirement was called off"],
    );

    provider.order(&format!("retire {id} --yes")).await;
    provider.waits_on(&id, "its server is gone").await;
}

#[tokio::test]
async fn the_page_refuses_an_order_in_words_that_fit_it() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    provider
        .drive(&id, &[CallKind::Create, CallKind::Configure])
        .await;
    let preview = async |action: &str| {
        let query = [
            ("order", &json!({ "action": action }).to_string()),
            ("machine", &id),
        ];
        provider
            .page(&format!(
                "orders?{}",
                serde_urlencoded::to_string(query).unwrap()
            ))
            .await
    };
    let refusal = preview("retire").await;
    assert_has(&refusal, &["may run pods", "Retire by force…"]);
    assert!(
        !refusal.contains("--force") && !refusal.contains("id=\"confirmation\""),
        "{refusal}"
    );

    provider.order("pause condemn").await;
    provider.order(&format!("retire {id} --force --yes")).await;
    let call_off = preview("cancel").await;
    let below_the_banners = call_off.split_once("<h1").unwrap().1;
    assert_has(below_the_banners, &["Cancel the retirement"]);
    assert!(!below_the_banners.contains("condemn"), "{call_off}");
}

#[tokio::test]
async fn a_reason_is_stored_whole_or_refused() {
    let provider = Provider::fake("").await;
    let [id, creating] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    let too_long = provider
        .cli(&format!(
            "retire {id} --yes --why='{}'",
            "word ".repeat(201)
        ))
        .await;
    assert_has(&too_long.err, &["1000 characters; nothing was done"]);

    let link =
        "https://github.com/acme/platform/pull/12/commits/0123456789abcdef0123456789abcdef01234567";
    provider
        .order(&format!("retire {id} --yes --why={link}"))
        .await;
    assert_has(&provider.reaches(&id, Failed).await.last_error, &[link]);
    assert_has(&provider.order("audit").await, &[link]);

    provider.order("pause create").await;
    provider.send(&creating, CallKind::Create).await;
    provider
        .order(&format!("cancel {creating} --yes --why={NOTION_LINK}"))
        .await;
    assert_has(&provider.get(&creating).await.last_error, &[NOTION_LINK]);
}

#[tokio::test]
async fn a_retirement_shows_its_link_whole_while_it_waits() {
    let provider = Provider::fake("--shard-notice=1h").await;
    let [id] = provider.slots().await;
    provider.drive(&id, &[CallKind::Create]).await;
    provider
        .order(&format!("retire {id} --yes --why={NOTION_LINK}"))
        .await;
    provider.waits_on(&id, NOTION_LINK).await;
    provider
        .order(&format!("cancel {id} --yes --who=ana --why={NOTION_LINK}"))
        .await;
    provider
        .waits_on(&id, &format!("called off by ana: {NOTION_LINK}"))
        .await;
}

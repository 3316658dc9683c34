//! Who may use the admin port when nothing is set, and which provider an order reaches.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::{
    simulator::Simulator,
    support::{launch::Launch, *},
};

async fn status(request: reqwest::RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn with_no_token_file_only_our_own_user_gets_in() {
    let (_simulator, provider) = stage("").await;
    let url = |path: &str| format!("http://{}/{path}", provider.admin_addr);
    let order = json!({ "action": "retire", "force": true, "filter": { "all": true }, "who": "a", "why": "b" });
    assert_eq!(status(http().get(url("api/v1/backup"))).await, 401);
    assert_eq!(status(http().get(url(""))).await, 401);
    assert_eq!(
        status(http().post(url("api/v1/orders")).json(&order)).await,
        401
    );

    let log = provider.log();
    let file = log
        .split_whitespace()
        .find_map(|field| field.strip_prefix("admin_token_file="))
        .unwrap();
    assert_eq!(
        std::fs::metadata(file).unwrap().permissions().mode() & 0o077,
        0
    );
    assert!(provider.admin_token.len() >= 32 && !log.contains(&provider.admin_token));
    assert_has(&provider.order("status").await, &["on the ovh backend"]);
    let by_name = provider.admin_addr.replace("127.0.0.1", "localhost");
    provider
        .order(&format!("status --admin-addr={by_name}"))
        .await;
}

#[tokio::test]
async fn a_link_signs_a_browser_in_once_and_only_to_the_pages() {
    let (_simulator, provider) = stage("").await;
    let link = provider.order("page").await;
    assert!(!link.contains(&provider.admin_token));
    let browser = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap();
    let reply = browser.get(link.trim()).send().await.unwrap();
    let cookie = reply.headers()["set-cookie"].to_str().unwrap();
    assert_has(cookie, &["HttpOnly", "SameSite=Lax"]);
    let visit = |path: &str| {
        browser
            .get(format!("http://{}/{path}", provider.admin_addr))
            .header("cookie", cookie.split(';').next().unwrap())
    };
    assert_eq!(
        (
            status(visit("")).await,
            status(visit("api/v1/backup")).await
        ),
        (200, 401)
    );
    assert_eq!(status(browser.get(link.trim())).await, 403);
}

#[tokio::test]
async fn an_order_reaches_only_the_provider_that_was_meant() {
    // If this fails, something else holds the default port, which serves the test as well.
    let _taken = std::net::TcpListener::bind("127.0.0.1:9091");
    let simulator = Simulator::start().await;
    let names = ["a", "b"].map(|prefix| format!("{prefix}{:x}", rand::random::<u32>()));
    let start = |name| {
        simulator
            .launch(&format!("--provider={name}"))
            .without("--admin-addr")
            .start()
    };
    let (first, second) = tokio::join!(start(&names[0]), start(&names[1]));

    assert_has(
        &cli("pause create").await.err,
        &[
            "several providers run here",
            &names[0],
            &names[1],
            "--provider",
        ],
    );
    let preview = cli(&format!("pause create --dry-run --provider={}", names[1])).await;
    assert_has(
        &preview.out,
        &[&format!("Provider {} at {}", names[1], second.admin_addr)],
    );
    let misdirected = first
        .cli(&format!("pause create --provider={}", names[1]))
        .await;
    assert_has(
        &misdirected.err,
        &[&format!("the provider there is {:?}", names[0])],
    );
    assert_eq!(
        Launch::default()
            .with("pause create")
            .env("BIGFLEET_OVH_PROVIDER", &names[1])
            .run()
            .await
            .status,
        0
    );
    assert_eq!(first.admin("queue").await["paused"], json!({}));
    assert!(second.admin("queue").await["paused"]["create"].is_object());
}

#[tokio::test]
async fn an_empty_filter_matches_no_machine() {
    let provider = Provider::fake("--seed-count=2").await;
    let hold = async |filter| {
        let order = json!({ "action": "hold", "filter": filter, "who": "a", "why": "b" });
        provider
            .admin_request("POST", "api/v1/orders")
            .json(&order)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    for empty in [json!({}), json!({ "state": null }), json!({ "all": false })] {
        assert_has(&hold(empty).await, &["the filter is empty"]);
    }
    assert!(provider.findings().await.is_empty());
    hold(json!({ "all": true })).await;
    assert_eq!(provider.finding("held").await["count"], 2);
}

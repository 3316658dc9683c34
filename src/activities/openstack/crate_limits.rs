//! The cases in which the `openstack` and `osauth` crates cannot serve us. `docs/architecture.md`
//! lists them. When an upgrade makes one of these tests fail, that part of our own code can go.

use axum::{
    Json, Router,
    http::StatusCode,
    routing::{get, post},
};
use openstack::{Cloud, ErrorKind};
use osauth::{AuthType, CloudConfig, NoAuth, identity::Password};
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Serves the routes that are made for its own URL, and gives that URL.
async fn serve(routes: impl FnOnce(&str) -> Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes(&url)).into_future());
    url
}

/// A Keystone that gives a new token at each sign-in.
async fn sign_in(token: Value) -> openstack::Result<Password> {
    let answer = async move || {
        (
            [("x-subject-token", crate::domain::ids::nonce())],
            Json(json!({ "token": token })),
        )
    };
    let url = serve(|_| Router::new().route("/v3/auth/tokens", post(answer))).await;
    let password = Password::new(format!("{url}/v3"), "user", "password", "Default")?;
    password.refresh(&reqwest::Client::new()).await?;
    Ok(password)
}

fn good_token() -> Value {
    json!({ "expires_at": "2999-01-01T00:00:00Z", "catalog": [] })
}

/// A Nova that says that it lives at `own_path`, and answers a list of flavors with `status`.
async fn list_flavors(own_path: &str, status: StatusCode) -> openstack::Result<usize> {
    let url = serve(|url| {
        let link = json!({ "rel": "self", "href": format!("{url}{own_path}") });
        let version = json!({ "version": { "id": "v2.1", "status": "CURRENT", "links": [link] } });
        let flavors = (
            status,
            [("retry-after", "7")],
            Json(json!({ "flavors": [] })),
        );
        Router::new()
            .route("/v2.1/", get(Json(version)))
            .route("/v2.1/flavors", get(flavors))
    })
    .await;
    let cloud = Cloud::new(NoAuth::new(format!("{url}/v2.1/"))?).await?;
    Ok(cloud.list_flavors().await?.len())
}

#[test]
fn its_configuration_drops_a_tenant_and_a_domains_id() {
    let auth = json!({ "username": "user", "tenant_name": "0123", "user_domain_id": "default" });
    let config: CloudConfig = serde_json::from_value(json!({ "auth": auth })).unwrap();
    let kept = serde_json::to_string(&config).unwrap();
    assert!(kept.contains("username"), "{kept}");
    assert!(
        !kept.contains("0123") && !kept.contains("default"),
        "{kept}"
    );
}

#[tokio::test]
async fn its_sign_in_fails_on_an_expiry_with_no_time_zone() {
    assert!(sign_in(good_token()).await.is_ok());
    let unzoned = json!({ "expires_at": "2999-01-01T00:00:00.000000", "catalog": [] });
    assert!(sign_in(unzoned).await.is_err());
}

#[tokio::test]
async fn its_refresh_keeps_a_token_that_has_been_revoked() {
    let client = reqwest::Client::new();
    let password = sign_in(good_token()).await.unwrap();
    let token = async || {
        let request = password
            .authenticate(&client, client.get("http://127.0.0.1/"))
            .await;
        request.unwrap().build().unwrap().headers()["x-auth-token"].clone()
    };
    let revoked = token().await;
    password.refresh(&client).await.unwrap();
    assert_eq!(token().await, revoked);
}

#[tokio::test]
async fn its_lookups_take_a_429_for_bad_input_and_lose_its_retry_after() {
    let error = list_flavors("/v2.1/", StatusCode::TOO_MANY_REQUESTS)
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(!format!("{error:?}").contains('7'), "{error:?}");
}

#[tokio::test]
async fn its_lookups_go_to_the_inner_address_of_a_service_behind_a_proxy() {
    assert_eq!(list_flavors("/v2.1/", StatusCode::OK).await.unwrap(), 0);
    let error = list_flavors("/inner/v2.1/", StatusCode::OK)
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResourceNotFound);
}

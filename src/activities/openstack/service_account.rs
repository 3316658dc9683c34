//! Gets the OpenID Connect token with which a service account signs in to Keystone.

use reqwest::{Client, StatusCode};
use serde_json::Value;
use url::Url;

use super::{
    Service,
    credentials::{ServiceAccount, TokenEndpoint},
    reply::Reply,
};
use crate::{
    activities::Outcome,
    domain::{code::Code, fault::Fault},
};

/// `origin` says where the credentials came from.
pub async fn fetch_token(
    client: &Client,
    account: &ServiceAccount,
    origin: &str,
) -> Outcome<String> {
    let endpoint = match &account.token_endpoint {
        TokenEndpoint::At(url) => url.clone(),
        TokenEndpoint::NamedBy(discovery) => discover(client, discovery).await?,
    };
    let request = client
        .post(endpoint.clone())
        .basic_auth(&account.client_id, Some(&account.client_secret))
        .form(&[
            ("grant_type", "client_credentials"),
            ("scope", &account.scope),
        ]);
    let reply = Reply::fetch(Service::OpenId, request).await?;
    // Its own words are left out, since they may quote the request.
    if is_refusal(&reply) {
        return Err(bad_credentials(format!(
            "{endpoint} refused our service account, from {origin}, with {}; check OS_CLIENT_ID, \
             OS_CLIENT_SECRET and OS_OPENID_SCOPE",
            reply.status
        )));
    }
    if !reply.status.is_success() {
        let cause = format!("{endpoint} answered {}", reply.status);
        return Err(Fault::transient(Code::CloudUnavailable, cause));
    }
    let answer: Value = reply.json()?;
    let token = answer[&account.token_type].as_str().ok_or_else(|| {
        bad_credentials(format!(
            "{endpoint} gave no {}; check OS_ACCESS_TOKEN_TYPE and OS_OPENID_SCOPE",
            account.token_type
        ))
    })?;
    Ok(token.into())
}

async fn discover(client: &Client, discovery: &Url) -> Outcome<Url> {
    let reply = Reply::fetch(Service::OpenId, client.get(discovery.clone())).await?;
    if !is_refusal(&reply) && !reply.status.is_redirection() {
        reply.check()?;
    }
    let named = reply.part::<String>("token_endpoint").ok();
    // The secret must not travel in the clear because a document says so.
    let is_safe = |url: &Url| url.scheme() == "https" || url.scheme() == discovery.scheme();
    let endpoint = named.and_then(|named| Url::parse(&named).ok());
    endpoint.filter(is_safe).ok_or_else(|| {
        bad_credentials(format!(
            "{discovery} names no https token_endpoint; check OS_DISCOVERY_ENDPOINT"
        ))
    })
}

fn is_refusal(reply: &Reply) -> bool {
    reply.status.is_client_error() && reply.status != StatusCode::TOO_MANY_REQUESTS
}

fn bad_credentials(cause: String) -> Fault {
    Fault::transient(Code::BadCredentials, cause)
}

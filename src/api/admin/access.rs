//! Who may use the admin port.
//!
//! With no token, which only the fake backend allows, the port listens on loopback alone. The
//! danger there is the operator's own browser: another site can post to the port, or point its own
//! name at the port.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{
    Refusal,
    sign_in::{Right, SignIns},
    views::SignIn,
};

/// Names the provider that a request is meant for.
pub const PROVIDER_HEADER: &str = "bigfleet-provider";

const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; \
    connect-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; \
    base-uri 'none'";

#[derive(Clone, Default)]
pub struct Tokens {
    pub full: Option<String>,
    pub read_only: Option<String>,
}

impl Tokens {
    pub fn are_set(&self) -> bool {
        self.full.is_some() || self.read_only.is_some()
    }

    fn right(&self, headers: &HeaderMap) -> Result<Right, Refusal> {
        if !self.are_set() {
            if header_text(headers, "host").is_some_and(is_loopback) {
                return Ok(Right::Act);
            }
            let denied =
                "with no token, the admin port answers only to localhost or a loopback address";
            return Err(Refusal::Forbidden(denied.into()));
        }
        let presented = Sha256::digest(presented_token(headers).ok_or(Refusal::NoToken)?);
        let is_presented = |token: &Option<String>| {
            token
                .as_ref()
                .is_some_and(|token| Sha256::digest(token)[..].ct_eq(&presented[..]).into())
        };
        let is_full = is_presented(&self.full);
        let is_read_only = is_presented(&self.read_only);
        if is_full {
            Ok(Right::Act)
        } else if is_read_only {
            Ok(Right::Read)
        } else {
            Err(Refusal::NoToken)
        }
    }
}

pub struct Gate {
    tokens: Tokens,
    provider: Arc<str>,
    sign_ins: SignIns,
}

impl Gate {
    pub fn new(tokens: Tokens, provider: Arc<str>) -> Self {
        Self {
            tokens,
            provider,
            sign_ins: SignIns::new(),
        }
    }

    /// A browser's session is good for the pages alone, which hold no backup and give one order at
    /// a time.
    fn right(&self, request: &Request) -> Result<Right, Refusal> {
        let headers = request.headers();
        let session = self
            .sign_ins
            .right(headers)
            .filter(|_| !request.uri().path().starts_with("/api/"));
        let right = session.map_or_else(|| self.tokens.right(headers), Ok)?;
        match header_text(headers, PROVIDER_HEADER).filter(|meant| *meant != &*self.provider) {
            Some(meant) => Err(Refusal::Forbidden(format!(
                "the provider there is {0:?}, and not {meant:?}; check --admin-addr, \
                 or give --provider={0} if it is the one",
                self.provider
            ))),
            None => Ok(right),
        }
    }

    fn redeem_link(&self, request: &Request) -> Result<Response, Refusal> {
        let code = request
            .uri()
            .query()
            .and_then(|query| query.strip_prefix("code="));
        let spent = || {
            Refusal::Forbidden(
                "that link has been used, or is too old; `bigfleet-ovh page` gives another".into(),
            )
        };
        let cookie = code
            .and_then(|code| self.sign_ins.redeem(code))
            .ok_or_else(spent)?;
        Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response())
    }

    async fn authorize_and_run(
        &self,
        mut request: Request,
        next: Next,
    ) -> Result<Response, Refusal> {
        if (request.method(), request.uri().path()) == (&Method::GET, "/sign-in") {
            return self.redeem_link(&request);
        }
        let right = self.right(&request)?;
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        if !is_read && !is_same_origin(request.headers()) {
            let foreign =
                "an order must come from this page or from a program, not from another site";
            return Err(Refusal::Forbidden(foreign.into()));
        }
        if (request.method(), request.uri().path()) == (&Method::POST, "/api/v1/sign-in") {
            let code = self.tokens.are_set().then(|| self.sign_ins.new_code(right));
            return Ok(Json(SignIn { code }).into_response());
        }
        if !is_read && right == Right::Read {
            return Err(Refusal::Forbidden("this token may only read".into()));
        }
        request.extensions_mut().insert(right);
        Ok(next.run(request).await)
    }
}

pub async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let mut response = gate.authorize_and_run(request, next).await.into_response();
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A program sends the token as a bearer token, and a browser sends it as the password.
fn presented_token(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = header_text(headers, "authorization")?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.trim().into());
    }
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = BASE64_STANDARD.decode(value.trim()).ok()?;
    let login = String::from_utf8(decoded).ok()?;
    let (_user, password) = login.split_once(':')?;
    Some(password.into())
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

/// A browser says where a request comes from. A request that does not say must be JSON, which no
/// other site can send.
fn is_same_origin(headers: &HeaderMap) -> bool {
    match (
        header_text(headers, "sec-fetch-site"),
        header_text(headers, "origin"),
    ) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin
            .split_once("://")
            .is_some_and(|(_, host)| Some(host) == header_text(headers, "host")),
        (None, None) => header_text(headers, "content-type")
            .is_some_and(|kind| kind.starts_with("application/json")),
    }
}

//! The operator's port: a JSON API, and pages drawn from the same views.

mod access;
mod machines;
mod orders;
mod overview;
mod pages;
mod sign_in;
mod stuck;
pub mod views;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::{
        DefaultBodyLimit, Path, Query, Request, State,
        rejection::{JsonRejection, QueryRejection},
    },
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Serialize;
use tokio::sync::Semaphore;

pub use self::access::{PROVIDER_HEADER, Tokens};
use self::{
    access::Gate,
    sign_in::Right,
    views::{Failure, OrderRequest, Search},
};
use super::ApiContext;
use crate::{domain::lifecycle::WorkflowKind, store};

/// Room for an order that names half a million machines.
const MAX_BODY_BYTES: usize = 32 << 20;
const SMALL_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(15);
const BODIES_AT_ONCE: usize = 2;
const AUDIT_LINES: isize = 1000;

#[derive(Clone)]
pub struct Admin {
    pub api: ApiContext,
    pub step_names: fn(WorkflowKind) -> Vec<&'static str>,
    /// `--eur-usd`.
    pub eur_usd: Option<f64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    BadRequest(String),
    #[error(
        "the admin port needs its token: run this as the provider's user on its machine, or give --admin-token-file. For a browser, `bigfleet-ovh page` prints a link that signs in once"
    )]
    NoToken,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("the store cannot be read: {0}")]
    Store(#[from] store::Error),
}

impl Admin {
    /// Empty for a workflow of a newer version.
    fn steps(&self, workflow: &str) -> Vec<&'static str> {
        workflow.parse().map(self.step_names).unwrap_or_default()
    }
}

pub fn router(admin: Admin, tokens: Tokens) -> Router {
    type Asked = State<Admin>;
    let api = Router::new()
        .route(
            "/status",
            get(async |State(admin): Asked| json(admin.overview().await)),
        )
        .route(
            "/stuck",
            get(async |State(admin): Asked| json(admin.attention(None).await)),
        )
        .route(
            "/queue",
            get(async |State(admin): Asked| json(admin.queue().await)),
        )
        .route(
            "/workers",
            get(async |State(admin): Asked| json(admin.processes().await)),
        )
        .route(
            "/offerings",
            get(async |State(admin): Asked| json(admin.offerings().await)),
        )
        .route(
            "/audit",
            get(async |State(admin): Asked| json(admin.api.store.audit_trail(AUDIT_LINES).await)),
        )
        .route("/backup", get(backup))
        .route("/machines", get(search))
        .route(
            "/machines/{*name}",
            get(async |State(admin): Asked, Path(name): Path<String>| {
                json(admin.describe(&name).await)
            }),
        )
        .route("/orders", post(order))
        .fallback(async || {
            Refusal::NotFound("this version of the admin API has no such route".into())
        });
    let routes = pages::router()
        .nest("/api/v1", api)
        .layer(DefaultBodyLimit::disable());
    let routes = routes.layer(middleware::from_fn_with_state(
        Arc::new(Semaphore::new(BODIES_AT_ONCE)),
        read_body,
    ));
    let gate = Arc::new(Gate::new(tokens, admin.api.provider.clone()));
    routes
        .layer(middleware::from_fn_with_state(gate, access::guard))
        .with_state(admin)
}

/// A few at a time, and each within its limits.
async fn read_body(
    State(turns): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let (head, body) = request.into_parts();
    let reading = async {
        let turn = turns.acquire().await;
        let bytes = axum::body::to_bytes(body, MAX_BODY_BYTES).await.ok()?;
        // A large one keeps its turn until it has been answered.
        Some(((bytes.len() > SMALL_BODY_BYTES).then_some(turn), bytes))
    };
    let read = tokio::time::timeout(BODY_TIMEOUT, reading)
        .await
        .ok()
        .flatten();
    let limits = format!(
        "a request may have {} MiB, and must arrive within {BODY_TIMEOUT:?}",
        MAX_BODY_BYTES >> 20
    );
    let (_turn, bytes) = read.ok_or(Refusal::BadRequest(limits))?;
    Ok(next.run(Request::from_parts(head, bytes.into())).await)
}

async fn search(
    State(admin): State<Admin>,
    search: Result<Query<Search>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Query(search) = search.map_err(|rejection| Refusal::BadRequest(rejection.body_text()))?;
    json(admin.machines(&search).await)
}

async fn backup(
    State(admin): State<Admin>,
    Extension(right): Extension<Right>,
) -> Result<Response, Refusal> {
    if right != Right::Act {
        return Err(Refusal::Forbidden(
            "a backup holds sealed blobs, so it needs the full token".into(),
        ));
    }
    json(admin.api.store.export_backup().await)
}

async fn order(
    State(admin): State<Admin>,
    request: Result<Json<OrderRequest>, JsonRejection>,
) -> Result<Response, Refusal> {
    let Json(request) = request.map_err(|rejection| Refusal::BadRequest(rejection.body_text()))?;
    json(admin.order(&request).await)
}

fn json(view: Result<impl Serialize, impl Into<Refusal>>) -> Result<Response, Refusal> {
    Ok(Json(view.map_err(Into::into)?).into_response())
}

impl Refusal {
    fn status(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::NoToken => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let prompt = matches!(self, Self::NoToken)
            .then_some([(header::WWW_AUTHENTICATE, "Basic realm=\"bigfleet-ovh\"")]);
        (
            self.status(),
            prompt,
            Json(Failure {
                error: self.to_string(),
            }),
        )
            .into_response()
    }
}

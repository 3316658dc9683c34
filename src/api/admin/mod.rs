//! The operator's port: a JSON API, and pages drawn from the same views.

mod access;
mod advice;
mod attention;
mod body_limit;
mod clusters;
mod cost;
mod describe;
mod grouping;
mod machines;
mod offerings;
mod order_subjects;
mod orders;
mod overview;
mod pages;
mod queue;
mod reach;
mod selector;
mod shards;
mod shared_traits;
mod sign_in;
mod stuck;
mod upkeep;
pub mod views;
pub mod wording;

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{
        DefaultBodyLimit, Path, Query, RawQuery, State,
        rejection::{JsonRejection, QueryRejection},
    },
    http::{StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Serialize;

pub use self::access::{PROVIDER_HEADER, Tokens};
use self::{
    access::Gate,
    sign_in::Right,
    views::{ClusterQuery, CostQuery, Failure, LogQuery, OrderRequest, Search, StalePreview},
};
use super::ApiContext;
use crate::{domain::lifecycle::WorkflowKind, store};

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
        "the admin port needs its token: run this as the provider's user on its machine, or give \
         --admin-token-file. For a browser, `bigfleet-ovh page` prints a link that signs in once"
    )]
    NoToken,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Stale(StalePreview),
    /// A worker could not ask a server, a cluster or the cloud.
    #[error("{0}")]
    Unreachable(String),
    #[error("the store cannot be read: {0}")]
    Store(#[from] store::Error),
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Self::BadRequest(rejection.body_text())
    }
}

impl Admin {
    /// Empty for a workflow of a newer version.
    fn steps(&self, workflow: &str) -> Vec<&'static str> {
        workflow.parse().map(self.step_names).unwrap_or_default()
    }
}

pub fn router(admin: Admin, tokens: Tokens) -> Router {
    let turns = body_limit::turns();
    let gate = Arc::new(Gate::new(tokens, admin.api.provider.clone()));
    pages::router()
        .nest("/api/v1", api_router())
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn_with_state(turns, body_limit::read_body))
        .layer(middleware::from_fn_with_state(gate, access::guard))
        .with_state(admin)
}

fn api_router() -> Router<Admin> {
    Router::new()
        .route("/status", get(status))
        .route("/stuck", get(list_stuck))
        .route("/queue", get(show_queue))
        .route("/workers", get(list_workers))
        .route("/offerings", get(list_offerings))
        .route("/shards", get(list_shards))
        .route("/clusters", get(list_clusters))
        .route("/cost", get(show_cost))
        .route("/outdated", get(list_outdated))
        .route("/rolls", get(list_rolls))
        .route("/audit", get(audit))
        .route("/backup", get(backup))
        .route("/machines", get(search))
        .route("/machines/{*name}", get(describe_machine))
        .route("/logs/{*name}", get(show_log))
        .route("/ssh/{*name}", get(show_login))
        .route("/orders", post(order))
        .fallback(async || {
            Refusal::NotFound("this version of the admin API has no such route".into())
        })
}

async fn status(State(admin): State<Admin>) -> Result<Response, Refusal> {
    json(admin.overview().await)
}

async fn list_stuck(State(admin): State<Admin>) -> Result<Response, Refusal> {
    json(admin.attention().await)
}

async fn show_queue(State(admin): State<Admin>) -> Result<Response, Refusal> {
    json(admin.queue().await)
}

async fn list_workers(State(admin): State<Admin>) -> Result<Response, Refusal> {
    json(admin.processes().await)
}

async fn list_offerings(State(admin): State<Admin>) -> Result<Response, Refusal> {
    json(admin.offerings().await)
}

async fn list_shards(State(admin): State<Admin>) -> Result<Response, Refusal> {
    json(admin.shards().await)
}

async fn list_outdated(State(admin): State<Admin>) -> Result<Response, Refusal> {
    json(admin.outdated().await)
}

async fn list_rolls(State(admin): State<Admin>) -> Result<Response, Refusal> {
    json(admin.rolls().await)
}

async fn audit(State(admin): State<Admin>) -> Result<Response, Refusal> {
    json(admin.api.store.audit_trail(AUDIT_LINES).await)
}

async fn describe_machine(
    State(admin): State<Admin>,
    Path(name): Path<String>,
) -> Result<Response, Refusal> {
    json(admin.describe(&name).await)
}

async fn search(
    State(admin): State<Admin>,
    RawQuery(query): RawQuery,
) -> Result<Response, Refusal> {
    let search = Search::from_query(&query.unwrap_or_default()).map_err(Refusal::BadRequest)?;
    json(admin.machines(&search).await)
}

async fn list_clusters(
    State(admin): State<Admin>,
    query: Result<Query<ClusterQuery>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Query(query) = query?;
    json(admin.clusters(query.name.as_deref()).await)
}

async fn show_log(
    State(admin): State<Admin>,
    Path(name): Path<String>,
    query: Result<Query<LogQuery>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Query(query) = query?;
    json(admin.log(&name, query.source).await)
}

async fn show_login(
    State(admin): State<Admin>,
    Path(name): Path<String>,
) -> Result<Response, Refusal> {
    json(admin.login(&name).await)
}

async fn show_cost(
    State(admin): State<Admin>,
    query: Result<Query<CostQuery>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Query(query) = query?;
    json(admin.costs(&query).await)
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
            Self::Stale(_) => StatusCode::CONFLICT,
            Self::Unreachable(_) => StatusCode::BAD_GATEWAY,
            Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        if let Self::Stale(stale) = &self {
            return (self.status(), Json(stale)).into_response();
        }
        let prompt = matches!(self, Self::NoToken)
            .then_some([(header::WWW_AUTHENTICATE, "Basic realm=\"bigfleet-ovh\"")]);
        let failure = Failure {
            error: self.to_string(),
        };
        (self.status(), prompt, Json(failure)).into_response()
    }
}

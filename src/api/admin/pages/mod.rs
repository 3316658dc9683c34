//! The operator's pages. maud escapes every value, so text from outside stays text.

mod audit;
mod banners;
mod buttons;
mod clusters;
mod cost;
mod findings;
mod frame;
mod list;
mod logs;
mod machine;
mod orders;
mod overview;
mod parts;
mod preview;
mod upkeep;
mod visit;

use axum::{Router, http::header::CONTENT_TYPE, routing::get};

use self::{frame::Page, visit::Visit};
use super::{Admin, Refusal};

pub fn router() -> Router<Admin> {
    let file = |kind: &'static str, content: &'static str| get(([(CONTENT_TYPE, kind)], content));
    Router::new()
        .route("/", get(overview::page))
        .route("/machines", get(list::page))
        .route("/machines/{*name}", get(machine::page))
        .route("/logs/{*name}", get(logs::page))
        .route("/clusters", get(clusters::page))
        .route("/upkeep", get(upkeep::page))
        .route("/cost", get(cost::page))
        .route("/audit", get(audit::page))
        .route("/orders", get(orders::preview).post(orders::confirm))
        .route(
            "/style.css",
            file("text/css; charset=utf-8", include_str!("style.css")),
        )
        .route(
            "/refresh.js",
            file("text/javascript", include_str!("refresh.js")),
        )
        .route(
            "/drafts.js",
            file("text/javascript", include_str!("drafts.js")),
        )
        .route("/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
        .fallback(async |visit: Visit| {
            let missing = Refusal::NotFound("There is no such page.".into());
            Page::fixed("Not found").show(&visit, Err(missing)).await
        })
}

//! The operator's pages. maud escapes every value, so text from outside stays text.

mod list;
mod machine;
mod orders;
mod overview;
mod parts;

use axum::{
    Router,
    extract::State,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use maud::{DOCTYPE, Markup, html};

use super::{AUDIT_LINES, Admin, Refusal};
use crate::domain::text;

pub fn router() -> Router<Admin> {
    let file = |kind: &'static str, content: &'static str| get(([(CONTENT_TYPE, kind)], content));
    Router::new()
        .route("/", get(overview::page))
        .route("/machines", get(list::page))
        .route("/machines/{*name}", get(machine::page))
        .route("/audit", get(audit))
        .route("/orders", post(orders::submit))
        .route(
            "/style.css",
            file("text/css; charset=utf-8", include_str!("style.css")),
        )
        .route(
            "/refresh.js",
            file("text/javascript", include_str!("refresh.js")),
        )
        .route("/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
        .fallback(async |State(admin): State<Admin>| {
            Page::still("Not found").show(
                &admin,
                Err(Refusal::NotFound("There is no such page.".into())),
            )
        })
}

struct Page<'a> {
    title: &'a str,
    /// The part of the site that it is in.
    section: &'a str,
    refreshes: bool,
}

impl<'a> Page<'a> {
    fn live(title: &'a str, section: &'a str) -> Self {
        Self {
            title,
            section,
            refreshes: true,
        }
    }

    fn still(title: &'a str) -> Self {
        Self {
            title,
            section: "",
            refreshes: false,
        }
    }

    fn show(&self, admin: &Admin, content: Result<Markup, Refusal>) -> Response {
        let status = content
            .as_ref()
            .map_or_else(Refusal::status, |_| axum::http::StatusCode::OK);
        let content = content.unwrap_or_else(|refusal| {
            html! {
                h1 { @if self.refreshes { (status.canonical_reason().unwrap_or_default()) } @else { (self.title) } }
                p.banner role="alert" { (refusal) }
                p { a href="/" { "Back to the overview" } }
            }
        });
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · " (admin.api.provider) }
                    link rel="stylesheet" href="/style.css";
                    link rel="icon" href="/icon.svg";
                    @if self.refreshes {
                        script src="/refresh.js" defer {}
                        noscript { meta http-equiv="refresh" content="60"; }
                    }
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header {
                        a.brand href="/" { img src="/icon.svg" alt="" width="20" height="20"; (admin.api.provider) }
                        nav aria-label="Sections" {
                            @for (name, path) in [("Overview", "/"), ("Machines", "/machines"), ("Audit", "/audit")] {
                                a href=(path) aria-current=[(name == self.section).then_some("page")] { (name) }
                            }
                        }
                    }
                    p.banner #stale role="status" hidden {
                        "The provider does not answer. This is what it last showed."
                    }
                    main #main { (content) }
                }
            }
        };
        // Escaping does not stop a character that reorders the text around it.
        let document = document
            .into_string()
            .replace(|c| c != '\n' && !text::is_printable(c), " ");
        (
            status,
            [(CONTENT_TYPE, "text/html; charset=utf-8")],
            document,
        )
            .into_response()
    }
}

async fn audit(State(admin): State<Admin>) -> Response {
    let content = admin
        .api
        .store
        .audit_trail(AUDIT_LINES)
        .await
        .map(|entries| {
            html! {
                h1 { "Audit trail" }
                @if entries.is_empty() {
                    p.empty { "No order has been given, and no server deleted." }
                } @else {
                    (parts::table(&["When (UTC)", "Who", "Order", "Why", "Effect"], &html! {
                        @for entry in &entries {
                            tr {
                                td.nowrap { (text::moment(entry.at)) }
                                td { (entry.who) }
                                td.nowrap { b { (entry.action) } " " code { (entry.subject) } }
                                td.wide { (entry.why) }
                                td.quiet.wide { (entry.effect) }
                            }
                        }
                    }))
                }
            }
        });
    Page::live("Audit trail", "Audit").show(&admin, content.map_err(Into::into))
}

//! The operator's pages. maud escapes every value, so text from outside stays text.

mod cost;
mod list;
mod machine;
mod orders;
mod overview;
mod parts;
mod upkeep;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use maud::{DOCTYPE, Markup, html};

use super::{AUDIT_LINES, Admin, Refusal};
use crate::{domain::text, store::audit::AuditEntry};

/// The name and the path of each link in the header.
const SECTIONS: [(&str, &str); 5] = [
    ("Overview", "/"),
    ("Machines", "/machines"),
    ("Upkeep", "/upkeep"),
    ("Cost", "/cost"),
    ("Audit", "/audit"),
];

pub fn router() -> Router<Admin> {
    let file = |kind: &'static str, content: &'static str| get(([(CONTENT_TYPE, kind)], content));
    Router::new()
        .route("/", get(overview::page))
        .route("/machines", get(list::page))
        .route("/machines/{*name}", get(machine::page))
        .route("/upkeep", get(upkeep::page))
        .route("/cost", get(cost::page))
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
            Page::fixed("Not found").show(
                &admin,
                Err(Refusal::NotFound("There is no such page.".into())),
            )
        })
}

struct Page<'a> {
    title: &'a str,
    /// The part of the site that the page is in.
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

    fn fixed(title: &'a str) -> Self {
        Self {
            title,
            section: "",
            refreshes: false,
        }
    }

    fn show(&self, admin: &Admin, content: Result<Markup, Refusal>) -> Response {
        let status = content
            .as_ref()
            .map_or_else(Refusal::status, |_| StatusCode::OK);
        let content = content.unwrap_or_else(|refusal| self.error_content(&refusal));
        // Escaping does not stop a character that reorders the text around it.
        let document = self
            .document(admin, &content)
            .into_string()
            .replace(|c| c != '\n' && !text::is_printable(c), " ");
        (
            status,
            [(CONTENT_TYPE, "text/html; charset=utf-8")],
            document,
        )
            .into_response()
    }

    fn error_content(&self, refusal: &Refusal) -> Markup {
        let heading = if self.refreshes {
            refusal.status().canonical_reason().unwrap_or_default()
        } else {
            self.title
        };
        html! {
            h1 { (heading) }
            p.banner role="alert" { (refusal) }
            p { a href="/" { "Back to the overview" } }
        }
    }

    fn document(&self, admin: &Admin, content: &Markup) -> Markup {
        html! {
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
                        a.brand href="/" {
                            img src="/icon.svg" alt="" width="20" height="20";
                            (admin.api.provider)
                        }
                        nav aria-label="Sections" {
                            @for (name, path) in SECTIONS {
                                @let current = (name == self.section).then_some("page");
                                a href=(path) aria-current=[current] { (name) }
                            }
                        }
                    }
                    p.banner #stale role="status" hidden {
                        "The provider does not answer. This is what it last showed."
                    }
                    main #main { (content) }
                }
            }
        }
    }
}

async fn audit(State(admin): State<Admin>) -> Response {
    let entries = admin.api.store.audit_trail(AUDIT_LINES).await;
    let content = entries.map(|entries| audit_table(&entries));
    Page::live("Audit trail", "Audit").show(&admin, content.map_err(Into::into))
}

fn audit_table(entries: &[AuditEntry]) -> Markup {
    html! {
        h1 { "Audit trail" }
        @if entries.is_empty() {
            p.empty { "No order has been given, and no server deleted." }
        } @else {
            (parts::table(&["When (UTC)", "Who", "Order", "Why", "Effect"], &html! {
                @for entry in entries {
                    tr {
                        td.nowrap { (text::format_time(entry.at)) }
                        td { (entry.who) }
                        td.nowrap { b { (entry.action) } " " code { (entry.subject) } }
                        td.wide { (entry.why) }
                        td.quiet.wide { (entry.effect) }
                    }
                }
            }))
        }
    }
}

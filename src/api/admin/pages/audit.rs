//! The audit trail.

use axum::response::Response;
use maud::{Markup, html};

use super::{frame::Page, parts, visit::Visit};
use crate::{api::admin::AUDIT_LINES, domain::text, store::audit::AuditEntry};

pub async fn page(visit: Visit) -> Response {
    let entries = visit.admin.api.store.audit_trail(AUDIT_LINES).await;
    let content = entries.map(|entries| audit_table(&entries));
    Page::live("Audit trail", "Audit")
        .show(&visit, content.map_err(Into::into))
        .await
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

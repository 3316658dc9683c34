//! The end of one of a machine's logs. The page's refresh follows the log.

use axum::{
    extract::{Path, Query, rejection::QueryRejection},
    response::Response,
};
use maud::{Markup, html};
use strum::VariantArray;

use super::{
    frame::Page,
    parts::{log_path, machine_link, with_commands},
    visit::Visit,
};
use crate::{
    api::admin::{Refusal, views::LogQuery},
    domain::question::LogSource,
};

pub async fn page(
    visit: Visit,
    Path(name): Path<String>,
    query: Result<Query<LogQuery>, QueryRejection>,
) -> Response {
    let content = async {
        let Query(LogQuery { source }) = query?;
        let (shown, body) = match visit.admin.log(&name, source).await {
            Ok(log) => (
                Some(log.source),
                html! {
                    p.quiet { (with_commands(&log.note)) }
                    @if log.lines.is_empty() { p.empty { "It is empty." } } @else { pre.log tabindex="0" { (log.lines.join("\n")) } }
                },
            ),
            // The other logs may still be there.
            Err(Refusal::NotFound(why) | Refusal::Unreachable(why)) => {
                (source, html! { p.banner { (why) } })
            }
            Err(refusal) => return Err(refusal),
        };
        Ok(html! { h1 { "Logs of " (machine_link(&name)) } (links(&name, shown)) (body) })
    };
    Page::live("Logs", "Machines")
        .show(&visit, content.await)
        .await
}

pub fn links(machine: &str, shown: Option<LogSource>) -> Markup {
    html! {
        nav.row aria-label="Logs" {
            @for &source in LogSource::VARIANTS {
                @let current = (shown == Some(source)).then_some("page");
                a href=(log_path(machine, source)) aria-current=[current] { (source.evidence_title()) }
            }
        }
    }
}

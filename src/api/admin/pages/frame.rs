//! What surrounds the content of every page.

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};

use super::{banners, visit::Visit};
use crate::{api::admin::Refusal, domain::text};

/// The name and the path of each link in the header.
const SECTIONS: [(&str, &str); 6] = [
    ("Overview", "/"),
    ("Machines", "/machines"),
    ("Clusters", "/clusters"),
    ("Upkeep", "/upkeep"),
    ("Cost", "/cost"),
    ("Audit", "/audit"),
];

pub struct Page<'a> {
    title: &'a str,
    /// The part of the site that the page is in.
    section: &'a str,
    refreshes: bool,
}

impl<'a> Page<'a> {
    pub fn live(title: &'a str, section: &'a str) -> Self {
        Self {
            title,
            section,
            refreshes: true,
        }
    }

    pub fn fixed(title: &'a str) -> Self {
        Self {
            title,
            section: "",
            refreshes: false,
        }
    }

    pub async fn show(&self, visit: &Visit, content: Result<Markup, Refusal>) -> Response {
        match content {
            Ok(content) => self.show_with(visit, StatusCode::OK, &content).await,
            Err(refusal) => {
                self.show_with(visit, refusal.status(), &self.error_content(&refusal))
                    .await
            }
        }
    }

    pub async fn show_with(&self, visit: &Visit, status: StatusCode, content: &Markup) -> Response {
        // A store that has just failed would only keep the reader waiting again.
        let banners = if status == StatusCode::SERVICE_UNAVAILABLE {
            html! {}
        } else {
            banners::draw(visit)
                .await
                .unwrap_or_else(|error| html! { p.banner { (Refusal::from(error)) } })
        };
        // Escaping does not stop a character that reorders the text around it.
        let document = self
            .document(visit, &html! { (banners) (content) })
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

    fn document(&self, visit: &Visit, content: &Markup) -> Markup {
        let provider = &visit.admin.api.provider;
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · " (provider) }
                    link rel="stylesheet" href="/style.css";
                    link rel="icon" href="/icon.svg";
                    script src="/drafts.js" defer {}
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
                            (provider)
                            @if !visit.may_act { span.pill.busy { "read-only" } }
                        }
                        nav aria-label="Sections" {
                            @for (name, path) in SECTIONS {
                                @let current = (name == self.section).then_some("page");
                                a href=(path) aria-current=[current] { (name) }
                            }
                        }
                    }
                    p.banner #stale role="status" hidden {}
                    main #main { (content) }
                }
            }
        }
    }
}

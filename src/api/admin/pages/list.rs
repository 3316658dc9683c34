//! The searchable list of machines.

use axum::{
    extract::{Query, State as Shared, rejection::QueryRejection},
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use strum::VariantArray;

use super::{Page, parts};
use crate::{
    api::admin::{
        Admin,
        views::{Machines, Search},
    },
    domain::{lifecycle::State, text},
};

const PAGE_SIZE: usize = 50;

pub async fn page(
    Shared(admin): Shared<Admin>,
    search: Result<Query<Search>, QueryRejection>,
) -> Response {
    let page = Page::live("Machines", "Machines");
    let search = match search {
        Ok(Query(search)) => Search {
            limit: Some(PAGE_SIZE),
            ..search
        },
        Err(rejection) => return page.show(&admin, Err(rejection.into())),
    };
    let found = admin.machines(&search).await;
    // An address or a retired id is in no listed record, but it does name a machine.
    if found.as_ref().is_ok_and(|found| found.total == 0)
        && search.state.is_empty()
        && let Ok(Some(details)) = admin.api.store.machine_details(search.q.trim()).await
    {
        return Redirect::to(&parts::machine_path(details.id.as_str())).into_response();
    }
    page.show(&admin, found.map(|found| list(&search, &found)))
}

fn list(search: &Search, found: &Machines) -> Markup {
    html! {
        h1 {
            "Machines"
            @if !search.offering.is_empty() { span.quiet { " of " (search.offering) } }
            @if !search.shard.is_empty() { span.quiet { " of shard " (search.shard) } }
            @if !search.code.is_empty() { span.pill.bad { (search.code) } }
        }
        (search_form(search))
        @if found.machines.is_empty() {
            p.empty { "No machine matches." }
        } @else {
            (machine_table(found))
            (page_links(search, found))
        }
    }
}

fn search_form(search: &Search) -> Markup {
    html! {
        form.row action="/machines" role="search" {
            label.grow {
                "Id, server, address, cluster or error"
                input type="search" name="q" value=(search.q);
            }
            label { "State" select name="state" {
                option value="" { "any" }
                @for state in State::VARIANTS {
                    option selected[search.state.eq_ignore_ascii_case(state.into())] { (state) }
                }
            } }
            input type="hidden" name="offering" value=(search.offering);
            input type="hidden" name="shard" value=(search.shard);
            input type="hidden" name="code" value=(search.code);
            button { "Search" }
        }
    }
}

fn machine_table(found: &Machines) -> Markup {
    let rows = html! {
        @for machine in &found.machines {
            tr {
                td {
                    (parts::machine_link(&machine.id))
                    @if let Some(error) = &machine.last_error {
                        div.remark title=(error) { (error) }
                    }
                }
                td.nowrap {
                    (parts::state(machine.state))
                    @if machine.is_withdrawn { span.quiet { " withdrawn" } }
                }
                td.number { (parts::age(machine.since, found.now)) }
                td { (text::printable(machine.cluster.as_deref().unwrap_or_default())) }
                td.quiet.nowrap { code { (machine.server.as_deref().unwrap_or_default()) } }
            }
        }
    };
    parts::table(&["Machine", "State", ">For", "Cluster", "Server"], &rows)
}

fn page_links(search: &Search, found: &Machines) -> Markup {
    let path_from = |offset: usize| {
        parts::search_path(&[
            ("q", &search.q),
            ("state", &search.state),
            ("offering", &search.offering),
            ("shard", &search.shard),
            ("code", &search.code),
            ("offset", &offset.to_string()),
        ])
    };
    let previous = search.offset.saturating_sub(PAGE_SIZE);
    let end = search.offset.saturating_add(found.machines.len());
    html! {
        nav.row aria-label="Pages" {
            span.quiet.grow {
                (text::thousands(search.offset + 1)) " to " (text::thousands(end))
                " of " (text::thousands(found.total))
            }
            @if search.offset > 0 { a rel="prev" href=(path_from(previous)) { "Previous" } }
            @if end < found.total { a rel="next" href=(path_from(end)) { "Next" } }
        }
    }
}

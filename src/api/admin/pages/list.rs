//! The list of machines: its filter, and orders for what it shows.

use axum::{
    extract::RawQuery,
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use strum::VariantArray;

use super::{
    buttons,
    frame::Page,
    parts::{self, list_path, search_path},
    visit::Visit,
};
use crate::{
    api::admin::{
        Refusal,
        views::{Filter, Machine, Machines, Search},
    },
    domain::{
        Millis, code::Code, fault::without_cure, ids::ShardId, lifecycle::State, orders::Order,
        text,
    },
    store,
};

const PAGE_SIZE: usize = 50;
/// A longer list has its buttons below it too.
const SHORT_LIST: usize = 10;
const HEADINGS: &[&str] = &[
    "Machine", "State", ">For", "Cluster", "Image", "Zone", "Shard", ">Age", "Address", "Server",
];

pub async fn page(visit: Visit, RawQuery(query): RawQuery) -> Response {
    let page = Page::live("Machines", "Machines");
    let search = match Search::from_query(&query.unwrap_or_default()) {
        Ok(search) => Search {
            limit: Some(PAGE_SIZE),
            ..search
        },
        Err(why) => return page.show(&visit, Err(Refusal::BadRequest(why))).await,
    };
    let found = match visit.admin.machines(&search).await {
        Ok(found) => found,
        // The form stays, so that a mistake can be put right.
        Err(refusal @ Refusal::BadRequest(_)) => {
            let content =
                html! { (heading_and_form(&search.filter)) p.banner role="alert" { (refusal) } };
            return page.show_with(&visit, refusal.status(), &content).await;
        }
        Err(refusal) => return page.show(&visit, Err(refusal)).await,
    };
    // A retired id is in no listed record, but it does name a machine.
    if found.total == 0
        && let [(name, text)] = &search.filter.parts()[..]
        && name == "q"
        && let Ok(details) = visit.admin.details_of(text).await
    {
        return Redirect::to(&parts::machine_path(details.id.as_str())).into_response();
    }
    let content = order_buttons(&visit, &search.filter, &found)
        .await
        .map(|buttons| list(&search, &found, buttons.as_ref()));
    page.show(&visit, content.map_err(Into::into)).await
}

/// `None` for a reader who may not act.
async fn order_buttons(
    visit: &Visit,
    filter: &Filter,
    found: &Machines,
) -> store::Result<Option<Markup>> {
    if !visit.may_act {
        return Ok(None);
    }
    let shown: Vec<_> = found
        .machines
        .iter()
        .map(|machine| machine.id.as_str())
        .collect();
    let mut orders = buttons::for_machines(visit, &found.states, found.held, &shown).await?;
    if filter.rolling {
        orders.retain(|order| *order != Order::Roll);
        orders.push(Order::CancelRoll);
    }
    let mut shard_orders = Vec::new();
    for shard in visit.admin.shards().await?.shards {
        if shard.has_own_machines
            && found
                .states
                .keys()
                .any(|state| *state != State::Speculative)
        {
            shard_orders.push(Order::Reassign {
                to: ShardId::new(&shard.id),
            });
        }
        shard_orders.push(Order::ResetFence { shard: shard.id });
    }
    Ok(Some(html! {
        p.quiet { "For the machines that you tick or, if you tick none, for all " (text::thousands(found.total)) ":" }
        div.row.orders { (buttons::row(&orders)) }
        @if !shard_orders.is_empty() {
            details.operation.shard-orders { summary { "Orders about shards" } div.row { (buttons::row(&shard_orders)) } }
        }
    }))
}

fn list(search: &Search, found: &Machines, buttons: Option<&Markup>) -> Markup {
    html! {
        (heading_and_form(&search.filter))
        @if found.machines.is_empty() {
            p.empty { "No machine matches." }
        } @else if let Some(buttons) = buttons {
            form #selection action="/orders" autocomplete="off" {
                // Enter on a tick box presses a form's first button, so the first button is disabled.
                button disabled hidden {}
                input type="hidden" name="filter" value=(search.filter.to_query());
                (buttons)
                (machine_table(found, true))
                @if found.machines.len() > SHORT_LIST { (buttons) }
            }
        } @else {
            (machine_table(found, false))
        }
        @if !found.machines.is_empty() { (page_links(search, found)) }
    }
}

/// Every part that is in force is named, with a link that takes it off.
fn heading_and_form(filter: &Filter) -> Markup {
    let parts = filter.parts();
    let without = |removed: &str| {
        let kept = parts.iter().filter(|(name, _)| name != removed).cloned();
        list_path(&Filter::from_pairs(kept).unwrap_or_default())
    };
    let has_no_field = |name: &str| matches!(name, "finding" | "rolling" | "outdated");
    html! {
        h1 { "Machines" }
        form #filter action="/machines" role="search" {
            div.row {
                label.grow {
                    "Any part of an id, server, address, cluster, zone, image or error"
                    input type="search" name="q" value=[&filter.q];
                }
                button { "Search" }
            }
            details.operation #exact {
                summary { "Exact filters" }
                div.fields { (exact_fields(filter)) }
                button { "Filter" }
            }
            @for (name, value) in parts.iter().filter(|(name, _)| has_no_field(name)) {
                input type="hidden" name=(name) value=(value);
            }
        }
        @if !parts.is_empty() {
            p.subjects #in-force {
                @for (name, value) in &parts {
                    @let words = match name.as_str() {
                        "q" => format!("text {value}"),
                        "rolling" | "outdated" | "all" => name.clone(),
                        _ => format!("{name} {value}"),
                    };
                    a.chip href=(without(name)) aria-label={ "Remove the filter " (words) } { (words) " ✕" }
                }
            }
        }
    }
}

fn exact_fields(filter: &Filter) -> Markup {
    let texts = [
        ("Cluster", "cluster", &filter.cluster),
        ("Offering", "offering", &filter.offering),
        ("Image", "image", &filter.image),
        ("Zone", "zone", &filter.zone),
        ("Shard", "shard", &filter.shard),
        ("Address", "address", &filter.address),
    ];
    html! {
        @for (label, name, value) in texts { label { (label) input name=(name) value=[value]; } }
        label { "State" (menu("state", State::VARIANTS, filter.state.as_deref())) }
        label { "Reason code" (menu("code", Code::VARIANTS, filter.code.as_deref())) }
    }
}

fn menu(name: &str, choices: &[impl ToString], chosen: Option<&str>) -> Markup {
    let mut choices: Vec<_> = choices.iter().map(ToString::to_string).collect();
    let is_chosen =
        |choice: &String| chosen.is_some_and(|chosen| chosen.eq_ignore_ascii_case(choice));
    // An address can name several states.
    if !choices.iter().any(is_chosen) {
        choices.extend(chosen.map(String::from));
    }
    html! {
        select name=(name) {
            option value="" { "any" }
            @for choice in &choices { option selected[is_chosen(choice)] { (choice) } }
        }
    }
}

fn machine_table(found: &Machines, has_tick_boxes: bool) -> Markup {
    let rows = html! { @for machine in &found.machines { (machine_row(machine, has_tick_boxes, found.now)) } };
    parts::table(HEADINGS, &rows)
}

fn machine_row(machine: &Machine, has_tick_box: bool, now: Millis) -> Markup {
    // Out of the Tab order, which would have hundreds of them. The form sets the same filters.
    let filter_link = |name: &str, value: Option<&String>| {
        html! { td.nowrap { @if let Some(value) = value { a.plain tabindex="-1" href=(search_path(&[(name, value)])) { (value) } } } }
    };
    html! {
        tr {
            td {
                span.nowrap {
                    @if has_tick_box { input type="checkbox" name="machine" value=(machine.id) aria-label={ "Tick " (machine.id) }; }
                    (parts::machine_link(&machine.id))
                }
                @if let Some(error) = &machine.last_error {
                    // The machine's own page has the cure, with commands that name the machine.
                    div.remark.error { (without_cure(error)) }
                }
            }
            td.nowrap {
                (parts::state(machine.state))
                @for remark in machine.remarks() { span.quiet { " " (remark) } }
            }
            td.number { (parts::age(machine.since, now)) }
            (filter_link("cluster", machine.cluster.as_ref()))
            (filter_link("image", machine.image.as_ref()))
            (filter_link("zone", Some(&machine.zone)))
            (filter_link("shard", machine.shard.as_ref()))
            td.number { (machine.age_in_words(now).unwrap_or_default()) }
            @if machine.is_server_deleted {
                td.quiet.nowrap colspan="2" { "server deleted" }
            } @else {
                td.nowrap { code { (machine.address.as_deref().unwrap_or_default()) } }
                td.quiet.nowrap { code { (machine.server.as_deref().unwrap_or_default()) } }
            }
        }
    }
}

fn page_links(search: &Search, found: &Machines) -> Markup {
    let path_from = |offset: usize| format!("{}&offset={offset}", list_path(&search.filter));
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

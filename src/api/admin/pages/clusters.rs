//! Every cluster in a table, or one cluster in full.

use axum::{
    extract::{Query, rejection::QueryRejection},
    response::Response,
};
use maud::{Markup, html};

use super::{
    findings,
    frame::Page,
    parts::{self, cluster_path, machine_link, number, search_path, table},
    upkeep::roll_buttons,
    visit::Visit,
};
use crate::{
    api::admin::{
        Refusal,
        views::{Cluster, ClusterQuery, Clusters},
    },
    domain::{Millis, lifecycle::State, text},
    store,
};

const HEADINGS: &[&str] = &[
    "Cluster",
    ">Nodes",
    ">Moving",
    ">Failed",
    ">Findings",
    ">Spend/h",
    ">This month",
    ">Join time",
    "Upkeep",
];
/// A machine in any other state is in no cluster.
const STATES: [State; 4] = [
    State::Configuring,
    State::Configured,
    State::Draining,
    State::Failed,
];

pub async fn page(visit: Visit, query: Result<Query<ClusterQuery>, QueryRejection>) -> Response {
    let content = async {
        let Query(ClusterQuery { name }) = query?;
        let view = visit.admin.clusters(name.as_deref()).await?;
        if name.is_none() {
            return Ok(all(&view));
        }
        let is_paused_everywhere = visit.admin.rolls().await?.pause.is_some();
        Ok::<_, Refusal>(one(&visit, &view.clusters[0], is_paused_everywhere, view.now).await?)
    };
    Page::live("Clusters", "Clusters")
        .show(&visit, content.await)
        .await
}

fn all(view: &Clusters) -> Markup {
    html! {
        h1 { "Clusters" }
        @if view.clusters.is_empty() {
            p.empty { "No cluster has had a machine this month." }
        } @else {
            (table(HEADINGS, &html! {
                @for cluster in &view.clusters {
                    tr {
                        td { a href=(cluster_path(&cluster.id)) { (cluster.id) } }
                        (number(cluster.count(State::Configured)))
                        (number(cluster.count(State::Configuring) + cluster.count(State::Draining)))
                        (number(cluster.count(State::Failed)))
                        (number(cluster.stuck.len()))
                        td.number { (text::usd(cluster.spend_usd_per_hour)) }
                        td.number { (text::usd(cluster.usd_this_month)) }
                        td.number { (cluster.median_join_in_words().unwrap_or_default()) }
                        td.nowrap { (cluster.upkeep_in_words()) }
                    }
                }
            }))
        }
    }
}

async fn one(
    visit: &Visit,
    cluster: &Cluster,
    is_paused_everywhere: bool,
    now: Millis,
) -> store::Result<Markup> {
    let own = [("cluster", cluster.id.as_str())];
    let counts = STATES.map(|state| (state, cluster.count(state))).into();
    Ok(html! {
        h1 { "Cluster " span.id { (cluster.id) } a.aside href=(search_path(&own)) { "All its machines" } }
        (parts::tiles(&counts, &own))
        (parts::facts(&cluster.facts()))
        @if let Some(roll) = &cluster.roll { (roll_buttons(roll, is_paused_everywhere, visit)) }
        (findings::section(visit, &cluster.stuck, now, Some(&cluster.id)).await?)
        section {
            h2 { "Repairs" }
            @if cluster.repairs.is_empty() {
                p.empty { "No repair is under way." }
            } @else {
                (table(&["Machine", "Stage"], &html! {
                    @for repair in &cluster.repairs { tr { td { (machine_link(&repair.machine)) } td { (repair.stage) } } }
                }))
            }
        }
    })
}

//! What the fleet has cost: a bar for each day, and the sums by cluster and by offering.

use std::collections::BTreeMap;

use axum::{
    extract::{Query, rejection::QueryRejection},
    response::Response,
};
use maud::{Markup, html};

use super::{frame::Page, parts::table, visit::Visit};
use crate::{
    api::admin::{
        cost::{Statement, group_of},
        views::{CostGroup, CostQuery, Costs, Grouping},
    },
    domain::{cost::period, text},
};

/// The dearest clusters each have a colour. `style.css` has one class for each series.
const CLUSTER_CLASSES: [&str; 5] = ["series-1", "series-2", "series-3", "series-4", "series-5"];
const OTHER_CLUSTERS: usize = CLUSTER_CLASSES.len();
const OVERHEAD: usize = OTHER_CLUSTERS + 1;

// The chart is drawn in a `viewBox` of 100 by 100, where y grows downwards.
const CHART_SIZE: f64 = 100.0;
/// A few days keep bars of a usual width.
const MIN_DAYS_DRAWN: u32 = 31;
const BAR_SHARE: f64 = 0.8;

/// One day's dollars, by series.
type Bar = BTreeMap<usize, f64>;

pub async fn page(visit: Visit, query: Result<Query<CostQuery>, QueryRejection>) -> Response {
    let content = async {
        let Query(query) = query?;
        let statement = visit.admin.statement_for(&query).await?;
        let by_cluster = statement.add_up(Grouping::Cluster);
        Ok(html! {
            h1 { "Cost" span.aside { b { (text::usd(by_cluster.usd)) } " in all" } }
            form.row action="/cost" {
                label { "Since" input name="since" value=(query.since) placeholder="2027-01-01, or 30d"; }
                label { "Until" input name="until" value=(query.until) placeholder="now"; }
                button { "Show" }
            }
            p.quiet { (by_cluster.span_in_words()) ". " (by_cluster.note) }
            @if by_cluster.rows.is_empty() {
                p.empty { "No server ran in this time." }
            } @else {
                (chart(&statement, &by_cluster))
                (sums("Cluster", &by_cluster))
                (sums("Offering", &statement.add_up(Grouping::Offering)))
            }
        })
    };
    Page::live("Cost", "Cost").show(&visit, content.await).await
}

fn sums(heading: &str, costs: &Costs) -> Markup {
    table(
        &[heading, ">Server hours", ">Cost"],
        &html! {
            @for row in &costs.rows {
                tr.quiet[row.group.is_overhead()] {
                    td { (row.group.in_words()) }
                    td.number { (format!("{:.2}", row.server_hours)) }
                    td.number { (text::usd(row.usd)) }
                }
            }
        },
    )
}

/// Gives each group its series, and each series its name.
struct Legend<'a> {
    clusters: Vec<&'a CostGroup>,
}

impl Legend<'_> {
    fn series_of(&self, group: &CostGroup) -> usize {
        let own = self.clusters.iter().position(|cluster| *cluster == group);
        own.unwrap_or(if group.is_overhead() {
            OVERHEAD
        } else {
            OTHER_CLUSTERS
        })
    }

    fn name_and_class(&self, series: usize) -> (String, &'static str) {
        match series {
            OVERHEAD => ("(overhead)".into(), "series-overhead"),
            OTHER_CLUSTERS => ("(other clusters)".into(), "series-other"),
            own => (self.clusters[own].in_words(), CLUSTER_CLASSES[own]),
        }
    }
}

fn chart(statement: &Statement, by_cluster: &Costs) -> Markup {
    let groups = by_cluster.rows.iter().map(|row| &row.group);
    let clusters = groups.clone().filter(|group| !group.is_overhead());
    let legend = Legend {
        clusters: clusters.take(CLUSTER_CLASSES.len()).collect(),
    };
    let mut in_use: Vec<_> = groups.map(|group| legend.series_of(group)).collect();
    in_use.dedup();

    let mut bars = BTreeMap::<String, Bar>::new();
    for (period, entries) in &statement.entries {
        let bar = bars
            .entry(period::day_of(period.start).to_string())
            .or_default();
        for (account, amount) in entries {
            let series = legend.series_of(&group_of(Grouping::Cluster, *period, account));
            *bar.entry(series).or_default() += amount.usd();
        }
    }
    let dearest = bars
        .values()
        .map(|bar| bar.values().sum())
        .fold(0.0, f64::max);
    let days = u32::try_from(bars.len())
        .unwrap_or(u32::MAX)
        .max(MIN_DAYS_DRAWN);
    let width = CHART_SIZE / f64::from(days);
    let caption = format!("A bar for each day. The tallest is {}", text::usd(dearest));
    html! {
        figure {
            svg.bars viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=(caption) {
                @for (position, (day, bar)) in (0..days).zip(&bars) {
                    @for (series, usd, top) in stack(bar).filter(|(_, usd, _)| *usd > 0.0) {
                        @let (name, class) = legend.name_and_class(series);
                        rect class=(class) x=(f64::from(position) * width) width=(width * BAR_SHARE)
                            y=(CHART_SIZE * (1.0 - top / dearest)) height=(CHART_SIZE * usd / dearest) {
                            title { (day) ", " (name) ": " (text::usd(usd)) }
                        }
                    }
                }
            }
            figcaption.subjects {
                @for (name, class) in in_use.into_iter().map(|series| legend.name_and_class(series)) {
                    span { span class=(class) aria-hidden="true" { "■ " } (name) }
                }
                span.quiet.aside { (caption) }
            }
        }
    }
}

/// Each series with its dollars, and the sum up to and including it.
fn stack(bar: &Bar) -> impl Iterator<Item = (usize, f64, f64)> {
    bar.iter().scan(0.0, |top, (series, usd)| {
        *top += usd;
        Some((*series, *usd, *top))
    })
}

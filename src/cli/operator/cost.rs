//! `cost`: the ledger, as a table, as JSON or as CSV.

use std::{process::ExitCode, sync::LazyLock};

use anyhow::Result;
use clap::Args;
use regex::Regex;

use super::AdminFlags;
use crate::{
    api::admin::views::{CostGroup, Costs, Grouping},
    cli::output::{self, say, table},
    domain::text,
};

/// What a spreadsheet would take for a formula, a number, a date or a truth value.
static NOT_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let months = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec";
    Regex::new(&format!(
        r"(?i)^(\P{{L}}|(true|false)\s*$|({months})[a-z]*[-/. ]*\d)"
    ))
    .expect("it is valid")
});

#[derive(Args)]
pub struct CostFlags {
    /// A date or a time in UTC, or how long ago, such as 7d [default: the start of the month]
    #[arg(long, value_name = "T")]
    since: Option<String>,
    /// The same; a date stands for the start of that day [default: now]
    #[arg(long, value_name = "T")]
    until: Option<String>,
    /// What each row is
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    by: Grouping,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    admin: AdminFlags,
}

pub async fn run(flags: &CostFlags) -> Result<ExitCode> {
    let query = [
        ("since", flags.since.clone().unwrap_or_default()),
        ("until", flags.until.clone().unwrap_or_default()),
        ("by", flags.by.to_string()),
    ];
    let costs: Costs = flags.admin.client()?.get(&["cost"], &query).await?;
    if flags.admin.json {
        output::json(&costs);
    } else if flags.csv {
        say!("{}", to_csv(&costs)?.trim_end());
    } else {
        print_table(&costs);
    }
    Ok(ExitCode::SUCCESS)
}

fn print_table(costs: &Costs) {
    say!("{}\n", costs.span_in_words());
    if costs.rows.is_empty() {
        say!("No server ran in this time.");
        return;
    }
    let cells = |name, server_hours: f64, usd| [name, format!("{server_hours:.2}"), text::usd(usd)];
    let rows = costs
        .rows
        .iter()
        .map(|row| cells(row.group.in_words(), row.server_hours, row.usd));
    let total = cells("Total".into(), costs.server_hours, costs.usd);
    let heading = costs.by.to_string().to_uppercase();
    table(
        "",
        [&heading, ">SERVER HOURS", ">COST"],
        rows.chain([total]),
    );
    say!("\n{}", costs.note);
}

fn to_csv(costs: &Costs) -> Result<String> {
    // Quotes keep a name in one cell, also where a spreadsheet splits at semicolons.
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    let mut headings = vec![costs.by.to_string()];
    if costs.by == Grouping::Cluster {
        headings.push("kind".into());
    }
    headings.extend(["server_hours".into(), "estimated_usd".into()]);
    writer.write_record(headings)?;
    for row in &costs.rows {
        let mut cells = match &row.group {
            CostGroup::Cluster { kind, cluster } => vec![
                as_text(cluster.as_deref().unwrap_or_default()),
                kind.to_string(),
            ],
            CostGroup::Offering { offering } => vec![as_text(offering)],
            CostGroup::Day { day } => vec![day.clone()],
        };
        cells.extend([row.server_hours, row.usd].map(|figure| format!("{figure:.6}")));
        writer.write_record(cells)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet leaves a cell alone that begins with an apostrophe.
fn as_text(name: &str) -> String {
    let name = text::printable(name);
    if NOT_TEXT.is_match(&name) {
        format!("'{name}")
    } else {
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_a_spreadsheet_would_change_gets_an_apostrophe() {
        for name in [
            "=1+1", "+a", "-a", "@a", " =a", "007", "1e5", "TRUE", "MARCH1", "sep-2", "'a",
        ] {
            assert_eq!(as_text(name), format!("'{name}"));
        }
        for name in ["prod-1", "été", "marketing", "a=b", ""] {
            assert_eq!(as_text(name), name);
        }
    }
}

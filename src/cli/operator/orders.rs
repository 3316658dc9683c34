//! Gives an order: shows what it would destroy, asks, and then does just that.

use std::{
    collections::BTreeMap,
    env,
    io::{IsTerminal, stdin},
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::AdminFlags;
use crate::{
    api::admin::views::{Filter, OrderRequest, OrderResult},
    cli::output::{self, say},
    domain::{lifecycle::State, orders::Order, text},
};

const MOST_LINES: usize = 40;

#[derive(Args)]
pub struct Selection {
    /// By id, server id or address
    #[arg(
        value_name = "MACHINE",
        required_unless_present = "filter",
        conflicts_with = "filter"
    )]
    machines: Vec<String>,
    #[command(flatten)]
    giving: Giving,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Args)]
#[group(id = "filter")]
#[command(next_help_heading = "Filter, in place of machines")]
struct FilterFlags {
    /// Those that `stuck` shows with this reason code
    #[arg(long)]
    code: Option<String>,
    /// Those in this state
    #[arg(long, value_parser = super::state)]
    state: Option<State>,
    /// Those of this offering
    #[arg(long, value_name = "ID")]
    offering: Option<String>,
    /// Those in this cluster
    #[arg(long, value_name = "ID")]
    cluster: Option<String>,
    /// Every machine
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct Giving {
    /// Why, for the audit trail
    #[arg(
        long,
        visible_alias = "reason",
        default_value = "no reason given",
        hide_default_value = true,
        value_name = "TEXT"
    )]
    why: String,
    /// Who gives the order [default: $SUDO_USER, or $USER]
    #[arg(long, value_name = "NAME")]
    who: Option<String>,
    /// Show what it would do, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before an order that cannot be taken back
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    admin: AdminFlags,
}

impl Selection {
    pub async fn give(self, order: Order) -> Result<ExitCode> {
        let FilterFlags {
            code,
            state,
            offering,
            cluster,
            all,
        } = self.filter;
        let filter = self.machines.is_empty().then_some(Filter {
            state,
            offering,
            cluster,
            code,
            all,
        });
        self.giving.give(order, self.machines, filter).await
    }
}

impl Giving {
    /// It fails if the order applies to nothing, or not to every machine that was named.
    pub async fn give(
        self,
        order: Order,
        machines: Vec<String>,
        filter: Option<Filter>,
    ) -> Result<ExitCode> {
        let who = self.who.clone().or_else(|| {
            ["SUDO_USER", "USER", "LOGNAME"]
                .into_iter()
                .find_map(|name| env::var(name).ok())
        });
        let who = who
            .filter(|who| !who.is_empty())
            .unwrap_or_else(|| format!("user {}", rustix::process::getuid().as_raw()));
        let is_filtered = filter.is_some();
        let must_ask = order.is_destructive() && !self.yes && !self.dry_run;
        let mut request = OrderRequest {
            order,
            machines,
            filter,
            who,
            why: self.why.clone(),
            dry_run: self.dry_run || must_ask,
            other_fields: BTreeMap::new(),
        };
        let mut client = self.admin.client()?;
        let mut results: Vec<OrderResult> = client.post("orders", &request).await?;
        // Whatever answers at that address later, only the provider that gave the preview takes the order.
        client.provider = results
            .first()
            .and_then(|result| result.provider.clone())
            .or(client.provider);
        let heading = format!(
            "Provider {} at {}:",
            client.provider.as_deref().unwrap_or("of unknown name"),
            client.address
        );
        let mut applies_to_all = results.iter().all(|result| result.applies);

        if must_ask && results.iter().any(|result| result.applies) {
            eprintln!("{}", text::printable(&heading));
            confirm(&request.order, &results)?;
            // Exactly those that were shown, whatever the filter matches by now.
            if request.order.is_for_machines() {
                request.machines = results
                    .into_iter()
                    .filter(|result| result.applies)
                    .map(|result| result.subject)
                    .collect();
            }
            (request.filter, request.dry_run) = (None, false);
            results = client.post("orders", &request).await?;
            applies_to_all &= results.iter().all(|result| result.applies);
        }
        let applied = results.iter().filter(|result| result.applies).count();
        if self.admin.json {
            output::json(&results);
        } else {
            if self.dry_run {
                say!("{heading}");
            }
            say!("{}", lines(&request.order, &results));
            if self.dry_run {
                say!("This was a dry run, and nothing was changed.");
            }
        }
        Ok(if applied > 0 && (is_filtered || applies_to_all) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

/// What the order does comes last, next to the question.
fn lines(order: &Order, results: &[OrderResult]) -> String {
    let (applied, refused): (Vec<_>, Vec<_>) = results.iter().partition(|result| result.applies);
    let mut refusals = BTreeMap::<_, Vec<_>>::new();
    for result in refused {
        refusals
            .entry(&result.effect)
            .or_default()
            .push(&result.subject);
    }
    let mut lines: Vec<_> = refusals
        .iter()
        .map(|(why, subjects)| {
            format!(
                "{}: cannot {order}, since {why}",
                text::some_of(subjects, 2)
            )
        })
        .collect();
    lines.extend(
        applied
            .iter()
            .take(MOST_LINES)
            .map(|it| format!("{}: {order} {}", it.subject, it.effect)),
    );
    lines.extend((applied.len() > MOST_LINES).then(|| {
        format!(
            "and {} more, which --json lists",
            applied.len() - MOST_LINES
        )
    }));
    match results.len() {
        0 => lines.push("No machine matches.".into()),
        1 => {}
        all => lines.push(format!(
            "It applies to {} of {all} machines.",
            applied.len()
        )),
    }
    lines
        .iter()
        .map(|line| text::printable(line))
        .collect::<Vec<_>>()
        .join("\n")
}

fn confirm(order: &Order, results: &[OrderResult]) -> Result<()> {
    eprintln!("{}", lines(order, results));
    if !stdin().is_terminal() {
        bail!(
            "this cannot be taken back, and there is no terminal to ask on; add --yes to go ahead"
        );
    }
    eprint!("This cannot be taken back. Go ahead? [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
        "nothing was changed"
    );
    Ok(())
}

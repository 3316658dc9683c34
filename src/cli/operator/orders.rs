//! Sends an order. For a destructive order, the operator first sees a preview and confirms it.

use std::{
    collections::BTreeMap,
    env,
    io::{IsTerminal, stdin},
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use rustix::process::getuid;

use super::client::{AdminClient, AdminFlags};
use crate::{
    api::admin::views::{Filter, OrderRequest, OrderResult},
    cli::{
        output::{self, say},
        parsers,
    },
    domain::{lifecycle::State, orders::Order, text},
};

const MAX_LINES: usize = 40;
const MAX_REFUSED_NAMES: usize = 2;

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
    flags: OrderFlags,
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
    #[arg(long, value_parser = parsers::state)]
    state: Option<State>,
    /// Those of this offering
    #[arg(long, value_name = "ID")]
    offering: Option<String>,
    /// Those in this cluster
    #[arg(long, value_name = "ID")]
    cluster: Option<String>,
    /// Those of this shard
    #[arg(long, visible_alias = "from", value_name = "SHARD")]
    of_shard: Option<String>,
    /// Those that `outdated` shows
    #[arg(long)]
    outdated: bool,
    /// Every machine
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct OrderFlags {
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
    pub dry_run: bool,
    /// Do not ask before an order that cannot be taken back
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    pub admin: AdminFlags,
}

impl Selection {
    pub async fn send(self, order: Order) -> Result<ExitCode> {
        let FilterFlags {
            code,
            state,
            offering,
            cluster,
            of_shard,
            outdated,
            all,
        } = self.filter;
        let filter = self.machines.is_empty().then_some(Filter {
            state,
            offering,
            cluster,
            shard: of_shard,
            code,
            outdated,
            rolling: false,
            all,
        });
        self.flags.send_to(order, self.machines, filter).await
    }
}

impl OrderFlags {
    /// Sends an order that names no machine.
    pub async fn send(&self, order: Order) -> Result<ExitCode> {
        self.send_to(order, Vec::new(), None).await
    }

    /// The command fails if the order applies to nothing, or not to every machine that was named.
    pub async fn send_to(
        &self,
        order: Order,
        machines: Vec<String>,
        filter: Option<Filter>,
    ) -> Result<ExitCode> {
        let is_filtered = filter.is_some();
        let must_confirm = order.is_destructive() && !self.yes && !self.dry_run;
        let mut request = OrderRequest {
            order,
            machines,
            filter,
            who: self.operator_name(),
            why: self.why.clone(),
            dry_run: self.dry_run || must_confirm,
            other_fields: BTreeMap::new(),
        };
        let mut client = self.admin.client()?;
        let mut results: Vec<OrderResult> = client.post("orders", &request).await?;
        // Only the provider that gave the preview may take the order, whatever answers at that
        // address later.
        if let Some(provider) = results.first().and_then(|result| result.provider.clone()) {
            client.provider = Some(provider);
        }
        let mut applies_to_all = results.iter().all(|result| result.applies);

        if must_confirm && results.iter().any(|result| result.applies) {
            eprintln!("{}", text::printable(&heading(&client)));
            confirm(&request.order, &results)?;
            limit_to_preview(&mut request, results);
            request.dry_run = false;
            results = client.post("orders", &request).await?;
            applies_to_all &= results.iter().all(|result| result.applies);
        }
        self.print_results(&client, &request.order, &results);
        let applies_to_any = results.iter().any(|result| result.applies);
        Ok(if applies_to_any && (is_filtered || applies_to_all) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    fn operator_name(&self) -> String {
        let name = self.who.clone().or_else(|| {
            ["SUDO_USER", "USER", "LOGNAME"]
                .into_iter()
                .find_map(|variable| env::var(variable).ok())
        });
        match name {
            Some(name) if !name.is_empty() => name,
            _ => format!("user {}", getuid().as_raw()),
        }
    }

    fn print_results(&self, client: &AdminClient, order: &Order, results: &[OrderResult]) {
        if self.admin.json {
            output::json(&results);
        } else if self.dry_run {
            say!("{}", heading(client));
            say!("{}", describe_results(order, results));
            say!("This was a dry run, and nothing was changed.");
        } else {
            say!("{}", describe_results(order, results));
        }
    }
}

/// The order must reach exactly the machines that the operator saw, whatever the filter matches by
/// now.
fn limit_to_preview(request: &mut OrderRequest, preview: Vec<OrderResult>) {
    if request.order.is_for_machines() {
        request.machines = preview
            .into_iter()
            .filter(|result| result.applies)
            .map(|result| result.subject)
            .collect();
    }
    request.filter = None;
}

fn heading(client: &AdminClient) -> String {
    let provider = client.provider.as_deref().unwrap_or("of unknown name");
    format!("Provider {provider} at {}:", client.address)
}

/// What the order does comes last, next to the question.
fn describe_results(order: &Order, results: &[OrderResult]) -> String {
    let (applied, refused): (Vec<_>, Vec<_>) = results.iter().partition(|result| result.applies);
    let mut refusals = BTreeMap::<_, Vec<_>>::new();
    for result in refused {
        refusals
            .entry(&result.effect)
            .or_default()
            .push(&result.subject);
    }
    let mut lines = Vec::new();
    for (why, subjects) in &refusals {
        let subjects = text::list_up_to(subjects, MAX_REFUSED_NAMES);
        lines.push(format!("{subjects}: cannot {order}, since {why}"));
    }
    for result in applied.iter().take(MAX_LINES) {
        lines.push(format!("{}: {order} {}", result.subject, result.effect));
    }
    if applied.len() > MAX_LINES {
        let more = applied.len() - MAX_LINES;
        lines.push(format!("and {more} more, which --json lists"));
    }
    match results.len() {
        0 => lines.push("No machine matches.".into()),
        1 => {}
        total => lines.push(format!(
            "It applies to {} of {total} machines.",
            applied.len()
        )),
    }
    let lines: Vec<_> = lines.iter().map(|line| text::printable(line)).collect();
    lines.join("\n")
}

fn confirm(order: &Order, results: &[OrderResult]) -> Result<()> {
    eprintln!("{}", describe_results(order, results));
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

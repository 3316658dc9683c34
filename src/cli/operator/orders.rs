//! Sends an order. For a destructive order, the operator first sees a preview and confirms it.

use std::{
    env,
    io::{IsTerminal, stdin},
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use rustix::process::getuid;

use super::{
    client::{AdminClient, AdminFlags},
    filter::FilterFlags,
};
use crate::{
    api::admin::{
        views::{Filter, OrderRequest, OrderResult, StalePreview},
        wording::order::{by_effect, what_comes_next},
    },
    cli::output::{self, say},
    domain::{orders::Order, text},
};

/// For each effect.
const MAX_LINES: usize = 50;
const MAX_REFUSED_NAMES: usize = 5;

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
        let filter = self.machines.is_empty().then(|| self.filter.to_filter());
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
            who: self.operator_name(),
            why: self.why.clone(),
            dry_run: self.dry_run || must_confirm,
            ..OrderRequest::dry_run(order, machines, filter)
        };
        let mut client = self.admin.client()?;
        let mut results: Vec<OrderResult> = client.post("orders", &request).await?;
        // Only the provider that gave the preview may take the order, whatever answers at that
        // address later.
        if let Some(provider) = results.first().and_then(|result| result.provider.clone()) {
            client.provider = Some(provider);
        }
        let applies_to_all_at_first = results.iter().all(|result| result.applies);
        if must_confirm {
            results = confirm_and_send(&client, &mut request, results).await?;
        }
        self.print_results(&client, &request.order, &results);

        let applies_to_all = applies_to_all_at_first && results.iter().all(|result| result.applies);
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
            let has_done_something = results
                .iter()
                .any(|result| result.applies && !result.is_repeat);
            if let Some(next) = what_comes_next(order).filter(|_| has_done_something) {
                say!("Next: {next}");
            }
        }
    }
}

/// Asks again for as long as the machines change before the answer. The results include the machines
/// that the last preview left out.
async fn confirm_and_send(
    client: &AdminClient,
    request: &mut OrderRequest,
    mut preview: Vec<OrderResult>,
) -> Result<Vec<OrderResult>> {
    request.dry_run = false;
    while preview
        .iter()
        .any(|result| result.applies && !result.is_repeat)
    {
        eprintln!("{}", text::printable(&heading(client)));
        confirm(&request.order, &preview)?;
        request.previewed = Some(OrderResult::previews(&preview));
        match client.post::<Vec<OrderResult>>("orders", request).await {
            Ok(results) => {
                preview.retain(|result| !result.applies);
                preview.extend(results);
                break;
            }
            Err(error) => {
                let stale: StalePreview = error.downcast()?;
                eprintln!("\nNot done: {}.\n", text::printable(&stale.error));
                preview = stale.preview;
            }
        }
    }
    Ok(preview)
}

fn heading(client: &AdminClient) -> String {
    let provider = client.provider.as_deref().unwrap_or("of unknown name");
    format!("Provider {provider} at {}:", client.address)
}

/// What the order does comes last, next to the question.
fn describe_results(order: &Order, results: &[OrderResult]) -> String {
    let mut lines = Vec::new();
    for (why, refused) in by_effect(results, false) {
        let subjects: Vec<_> = refused.iter().map(|result| &result.subject).collect();
        let subjects = text::list_up_to(&subjects, MAX_REFUSED_NAMES);
        let flag = if refused[0].needs_force {
            " (--force)"
        } else {
            ""
        };
        lines.push(format!("{subjects}: cannot {order}, since {why}{flag}"));
    }
    for (effect, applied) in by_effect(results, true) {
        for result in applied.iter().take(MAX_LINES) {
            lines.push(format!("{}: {order} {effect}", result.subject));
            if let Some((place, pods)) = result.place_in_words().zip(result.pods_in_words()) {
                lines.push(format!("  It is {place}, and {pods}"));
            }
        }
        if applied.len() > MAX_LINES {
            lines.push(format!(
                "and {} more, which --json lists",
                applied.len() - MAX_LINES
            ));
        }
    }
    let applied = results.iter().filter(|result| result.applies).count();
    match (results.len(), results.len() - applied) {
        (0, _) => lines.push("No machine matches.".into()),
        (1, _) => {}
        (total, 0) => lines.push(format!("It applies to {total} of {total} machines.")),
        (total, left_out) => lines.push(format!(
            "It applies to {applied} of {total} machines, and leaves {left_out} out."
        )),
    }
    let lines: Vec<_> = lines.iter().map(|line| text::printable(line)).collect();
    lines.join("\n")
}

fn confirm(order: &Order, results: &[OrderResult]) -> Result<()> {
    eprintln!("{}", describe_results(order, results));
    if !stdin().is_terminal() {
        bail!(
            "this order needs a confirmation, and there is no terminal to ask on; add --yes to go ahead"
        );
    }
    eprint!("Go ahead? [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
        "nothing was changed"
    );
    Ok(())
}

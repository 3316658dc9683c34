//! `outdated`, `roll` and `decommission`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};

use super::{
    client::AdminFlags,
    orders::{OrderFlags, Selection},
    print_view,
};
use crate::{
    api::admin::views::{Filter, Outdated, Rolls},
    cli::output::{self, or_dash, say, table},
    domain::{decommission::Leftovers, ids::ClusterId, orders::Order, text},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MACHINES_NAMED: usize = 5;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct RollFlags {
    #[command(subcommand)]
    command: Option<RollCommand>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Subcommand)]
enum RollCommand {
    /// Show each cluster's roll
    Status {
        /// Show each change until the rolls end; exits 1 if one is paused or stops itself
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        admin: AdminFlags,
    },
    /// Begin no more evictions
    Pause(ClusterOrder),
    /// Go on after a pause, or after a roll has stopped itself
    Resume(ClusterOrder),
    /// Keep the machines that have not begun to leave
    Cancel(ClusterOrder),
}

#[derive(Args)]
struct ClusterOrder {
    /// Only in this cluster
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    cluster: Option<String>,
    #[command(flatten)]
    flags: OrderFlags,
}

#[derive(Args)]
pub struct DecommissionFlags {
    /// Stop, and offer the slots again
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    flags: OrderFlags,
}

pub fn print_outdated(view: &Outdated) {
    for ((offering, differences), ids) in view.groups() {
        say!("{} of {offering}", text::thousands(ids.len()));
        for difference in differences {
            say!("  why       {}", difference.text);
        }
        say!("  machines  {}\n", text::list_up_to(&ids, MACHINES_NAMED));
    }
    if !view.unknown.is_empty() {
        let ids = text::list_up_to(&view.unknown, MACHINES_NAMED);
        say!("Too little is known about what these were built from: {ids}\n");
    }
    say!("Machines: {}.", view.summary());
    if !view.machines.is_empty() {
        say!("To replace the outdated ones, run `bigfleet-ovh roll --outdated`.");
    }
}

pub async fn roll(flags: RollFlags) -> Result<ExitCode> {
    match flags.command {
        None => flags.selection.send(Order::Roll).await,
        Some(RollCommand::Status { watch, admin }) => {
            let is_paused = |view: &Rolls| view.clusters.iter().any(|roll| roll.is_paused);
            let has_ended = |view: &Rolls| {
                view.clusters.is_empty() && (view.ordered == 0 || view.pause.is_some())
            };
            let last = follow(&admin, |view| !watch || has_ended(view) || is_paused(view)).await?;
            Ok(exit_code(
                !watch || (last.clusters.is_empty() && last.ordered == 0),
            ))
        }
        Some(RollCommand::Pause(ClusterOrder { cluster, flags })) => {
            flags
                .send(Order::PauseRoll {
                    cluster: cluster.map(ClusterId::new),
                })
                .await
        }
        Some(RollCommand::Resume(ClusterOrder { cluster, flags })) => {
            flags
                .send(Order::ResumeRoll {
                    cluster: cluster.map(ClusterId::new),
                })
                .await
        }
        Some(RollCommand::Cancel(ClusterOrder { cluster, flags })) => {
            let filter = Filter {
                cluster,
                rolling: true,
                ..Filter::default()
            };
            flags
                .send_to(Order::CancelRoll, Vec::new(), Some(filter))
                .await
        }
    }
}

/// The work goes on without this command, and a second run follows it again.
pub async fn decommission(
    DecommissionFlags { cancel, flags }: DecommissionFlags,
) -> Result<ExitCode> {
    if cancel {
        return flags.send(Order::CancelDecommission).await;
    }
    let admin = &flags.admin;
    let before: Rolls = admin.client()?.get(&["rolls"], &[]).await?;
    if before.decommission.is_none() || flags.dry_run {
        let code = flags.send(Order::Decommission).await?;
        if flags.dry_run || code != ExitCode::SUCCESS {
            return Ok(code);
        }
    }
    eprintln!(
        "It goes on if you press Ctrl-C. If it seems to stand still, see `bigfleet-ovh stuck`."
    );
    // A reading from before this command may be out of date.
    let earlier_reading = before
        .decommission
        .and_then(|decommission| decommission.leftovers);
    let has_ended = |view: &Rolls| {
        view.decommission.as_ref().is_none_or(|decommission| {
            decommission.leftovers.is_some() && decommission.leftovers != earlier_reading
        })
    };
    let last = follow(admin, has_ended).await?;
    let Some(leftovers) = last
        .decommission
        .and_then(|decommission| decommission.leftovers)
    else {
        bail!("the decommission was cancelled");
    };
    if !admin.json {
        print_leftovers(&leftovers);
    }
    Ok(exit_code(
        leftovers.servers.is_empty() && leftovers.unread_regions.is_empty(),
    ))
}

fn exit_code(is_success: bool) -> ExitCode {
    if is_success {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Prints the rolls at each change, through any restart of the provider. Returns the last view.
async fn follow(admin: &AdminFlags, is_done: impl Fn(&Rolls) -> bool) -> Result<Rolls> {
    let client = admin.client()?;
    let admin = AdminFlags {
        provider: client.provider.clone(),
        ..admin.clone()
    };
    let mut view: Rolls = client.get(&["rolls"], &[]).await?;
    print_view(&admin, &view, print_rolls);
    let mut was_answering = true;
    while !is_done(&view) && output::has_reader() {
        tokio::time::sleep(POLL_INTERVAL).await;
        // A provider that has restarted has a new token, and maybe a new port.
        let answer = async { admin.client()?.get::<Rolls>(&["rolls"], &[]).await }.await;
        let is_answering = answer.is_ok();
        match answer {
            Ok(latest) if latest != view => {
                view = latest;
                say!();
                print_view(&admin, &view, print_rolls);
            }
            Err(error) if was_answering => eprintln!("{error}; trying again"),
            _ => {}
        }
        was_answering = is_answering;
    }
    Ok(view)
}

fn print_rolls(view: &Rolls) {
    for notice in view.notices() {
        say!("{notice}");
    }
    if view.clusters.is_empty() {
        match view.ordered {
            0 if view.decommission.is_some() => say!("No cluster has a machine to drain."),
            0 => say!("No roll is under way."),
            ordered => say!(
                "Machines that wait for their turn: {}.",
                text::thousands(ordered)
            ),
        }
        return;
    }
    let rows = view.clusters.iter().map(|roll| {
        let [queued, waiting, evicting, replaced] =
            [roll.queued, roll.waiting, roll.evicting, roll.replaced].map(text::thousands);
        [
            roll.cluster.clone(),
            queued,
            waiting,
            evicting,
            replaced,
            or_dash(roll.waits_for.clone()),
        ]
    });
    table(
        "",
        [
            "CLUSTER",
            ">QUEUED",
            ">WAITING",
            ">EVICTING",
            ">DONE",
            "HELD UP BECAUSE",
        ],
        rows,
    );
}

fn print_leftovers(leftovers: &Leftovers) {
    say!(
        "\nThe cloud was read at {} UTC.",
        text::format_time(leftovers.read_at)
    );
    for (region, why) in &leftovers.unread_regions {
        say!("{region} could not be read, and may have servers of ours: {why}");
    }
    if !leftovers.servers.is_empty() {
        say!("These servers of ours still bill. `bigfleet-ovh stuck` says why they were kept.");
        let rows = leftovers.servers.iter().map(|server| {
            [
                server.region.to_string(),
                server.id.to_string(),
                server.name.clone(),
                server.flavor.clone(),
                server.status.clone(),
            ]
        });
        table("", ["REGION", "SERVER", "NAME", "FLAVOR", "STATUS"], rows);
    } else if leftovers.unread_regions.is_empty() {
        say!("No server of ours is left in any region.");
    }
    say!(
        "Savings Plans, and the volumes and load balancers that your clusters made, are not ours to end."
    );
}

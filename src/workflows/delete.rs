//! IDLE to SPECULATIVE. Recycle ends with these steps too.

use super::{
    engine::{
        context::Run,
        workflow::{End, Plan, Stepped, Until, Wait, steps},
    },
    steps::{safety_checks, server::look},
};
use crate::{
    activities::{Deletion, Member, Route},
    domain::{
        code::Code,
        lifecycle::State,
        server::{Server, Status},
    },
};

pub const PLAN: Plan = Plan {
    steps: steps! {
        "check" => refuse_a_server_in_use, overdue after 60;
        "leave" => remove_node_from_within, overdue after 120;
        "delete" => delete_until_gone, overdue after 120;
        "forget" => remove_node_from_without, overdue after 120;
    },
    end: End::At(State::Speculative),
};

pub async fn refuse_a_server_in_use(run: &mut Run) -> Stepped {
    safety_checks::permit(run).await.map(drop)
}

/// With no kubeconfig of ours, this is the last moment at which anyone can. It gets one try.
pub async fn remove_node_from_within(run: &mut Run) -> Stepped {
    if run.journal.notes.is_gone
        || run
            .host
            .as_ref()
            .is_none_or(|host| host.node.is_none() || host.is_reset)
    {
        return Ok(());
    }
    // A Node's pods go with it.
    refuse_a_server_in_use(run).await?;
    let Some(cluster) = run.last_cluster() else {
        return Ok(());
    };
    let removal = run.clusters().remove_node(
        Member {
            target: run.target()?,
            cluster,
        },
        Route::Host,
    );
    let patience = run
        .clock
        .remaining()
        .map_or(run.polls(30), |remaining| run.polls(30).min(remaining / 4));
    if let Ok(Err(fault)) = tokio::time::timeout(patience, removal).await {
        run.note(&format!("left its Node in the cluster: {}", fault.cause()));
    }
    Ok(())
}

pub async fn delete_until_gone(run: &mut Run) -> Stepped {
    let server = match run.server_update.take() {
        Some(seen) if seen.status == Status::Deleted => None,
        Some(seen) if run.journal.notes.is_deleting => return still_there(run, &seen),
        _ => safety_checks::fresh_server(run).await?,
    };
    // Nova can drop a deletion, so one is sent after every read that still shows the server.
    if let Some(server) = server
        && let Some(permit) = safety_checks::permit(run).await?
    {
        match safety_checks::delete_server(
            &run.worker_context,
            run.region(),
            &run.machine.id,
            permit,
        )
        .await?
        {
            Deletion::Finished => {}
            Deletion::Begun => {
                run.notes().is_deleting = true;
                return still_there(run, &server);
            }
            Deletion::NotFound => {
                if let Some(server) = look(run).await? {
                    return still_there(run, &server);
                }
            }
        }
    }
    run.notes().is_gone = true;
    Ok(())
}

fn still_there(run: &Run, server: &Server) -> Stepped {
    // One that is stuck does not keep the watcher polling quickly for ever.
    let until = if run.time_at_step() < run.polls(300) {
        Until::News(run.polls(20))
    } else {
        Until::After(run.polls(60))
    };
    Wait::on(format!("server {} is not gone yet", server.id))
        .coded(Code::ServerBusy)
        .until(until)
        .halt()
}

pub async fn remove_node_from_without(run: &mut Run) -> Stepped {
    remove_node(run, Route::Api).await
}

/// From the cluster that the server last joined. A Node left behind harms
/// little, so a cluster that stays away is noted and fails nothing.
pub async fn remove_node(run: &mut Run, route: Route) -> Stepped {
    let Some(cluster) = run.last_cluster() else {
        return Ok(());
    };
    match run
        .clusters()
        .remove_node(
            Member {
                target: run.target()?,
                cluster,
            },
            route,
        )
        .await
    {
        Ok(()) => Ok(()),
        Err(fault) if run.has_lost_patience() => {
            run.note(&format!("left its Node in the cluster: {}", fault.cause()));
            Ok(())
        }
        Err(fault) => Wait::on(fault.cause()).coded(fault.code).halt(),
    }
}

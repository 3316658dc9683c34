//! What every workflow does about its server: read it without believing a lone 404, and get it to answer.

use super::project;
use crate::{
    activities::{Cloud, Filter, Outcome},
    domain::{
        code::Code,
        fault::Fault,
        ids::{MachineId, Region},
        lifecycle::{DeleteApproval, WorkflowKind},
        machine::Host,
        server::{Server, Status},
    },
    workflows::engine::{
        context::Run,
        workflow::{Halt, Stepped, Until, Wait},
    },
};

/// Reads the machine's server. `None` only once it is certainly gone; until then a 404 is a wait.
pub async fn look(run: &mut Run) -> Stepped<Option<Server>> {
    if run.host.is_none() || run.journal.notes.is_gone {
        return Ok(None);
    }
    let host = run.host()?;
    match run.cloud().read(run.region(), &host.server).await? {
        Some(server) if server.status != Status::Deleted => {
            run.notes().unseen_since = None;
            run.notes()
                .error_since
                .take_if(|_| server.status != Status::Error);
            learn_pin(run, &server)?;
            return Ok(Some(server));
        }
        Some(_) => {}
        None if run.journal.notes.is_deleting
            || run.delete_approval == Some(DeleteApproval::Force) => {}
        None => confirm_gone(run).await?,
    }
    run.notes().is_gone = true;
    Ok(None)
}

/// Ends well only if a 404 for the server can be believed.
async fn confirm_gone(run: &mut Run) -> Stepped {
    let host = run.host()?;
    let reason = format!(
        "Nova answers 404 for server {}, but does not list it as deleted",
        host.server
    );
    let waiting = Wait::on(reason)
        .coded(Code::ServerMissing)
        .until(Until::After(run.polls(10)));
    match listed_status(run.cloud(), run.region(), &run.machine.id, host).await? {
        Some(Status::Deleted) => return Ok(()),
        Some(_) => {
            run.notes().unseen_since = None;
            return waiting.halt();
        }
        None => {}
    }
    let now = run.clock.now();
    let unseen_since = *run.notes().unseen_since.get_or_insert(now);
    if run.since(unseen_since) < run.worker_context.timing.lost_after
        || run
            .worker_context
            .store
            .report(run.region())
            .await?
            .is_frozen()
    {
        return waiting.halt();
    }
    project::confirm(&run.worker_context).await?;
    Ok(())
}

/// Nova hears of each new key before the record does. An import knows only the id of a server that Nova did not show it.
fn learn_pin(run: &mut Run, server: &Server) -> Outcome {
    let found = Host::found(&run.machine.id, server);
    let host = run.host_mut()?;
    if !host.has_pin() {
        host.name.clone_from(&found.name);
        host.found_configure = host
            .found_configure
            .take()
            .or_else(|| found.found_configure.clone());
    }
    if found.has_pin() && found.key != host.key {
        (host.key, host.key_state) = (found.key, found.key_state);
    }
    Ok(())
}

/// `None` if the list lacks the server, even as deleted.
pub async fn listed_status(
    cloud: &dyn Cloud,
    region: &Region,
    machine: &MachineId,
    host: &Host,
) -> Outcome<Option<Status>> {
    // Only a list of changes has deleted servers. This one begins in 1970, so that no clock matters.
    let filter = Filter {
        name: Some(host.server_name(machine)),
        changed_since: Some(1000),
        ..Filter::default()
    };
    let rows = cloud.list(region, filter).await?;
    Ok(rows
        .iter()
        .find(|row| row.id == host.server)
        .map(|row| row.status))
}

pub fn lost(run: &Run) -> Halt {
    match run.host() {
        Ok(host) => Fault::rejected(
            Code::ServerLost,
            format!("server {} was deleted, and not by us", host.server),
        )
        .into(),
        Err(fault) => fault.into(),
    }
}

/// Ends well only if the server is ACTIVE. Otherwise it powers it on, waits, or fails.
pub async fn require_active(run: &mut Run, server: &Server) -> Stepped {
    let waiting = Wait::on(format!("server {} is in {}", server.id, server.status_word));
    match server.status {
        Status::Active => {
            let host = run.host_mut()?;
            host.address = server.address.or(host.address);
            Ok(())
        }
        Status::Stopped(how) => {
            run.cloud().wake(run.region(), &server.id, how).await?;
            waiting.until(Until::News(run.polls(10))).halt()
        }
        Status::Building | Status::InTransition | Status::Unknown => {
            waiting.until(Until::News(run.polls(10))).halt()
        }
        Status::InRescueOrResize => waiting
            .blocked(Code::ServerBusy)
            .until(Until::After(run.polls(10)))
            .halt(),
        Status::Error if run.workflow == WorkflowKind::Create || has_error_lasted(run) => {
            Err(Fault::rejected(Code::ServerError, server.error()).into())
        }
        Status::Error => Wait::on(server.error())
            .coded(Code::ServerError)
            .until(Until::After(run.polls(10)))
            .halt(),
        Status::Deleting | Status::Deleted => Err(lost(run)),
    }
}

/// A server that has been built can come back from ERROR, as after a migration that failed.
fn has_error_lasted(run: &mut Run) -> bool {
    let now = run.clock.now();
    let since = *run.notes().error_since.get_or_insert(now);
    run.since(since) >= run.worker_context.timing.lost_after
}

/// Passes an activity's result on. If the server did not answer, or another did in
/// its place, it first asks the cloud why: it may be stopped, moved or gone.
pub async fn explained<T>(run: &mut Run, outcome: Outcome<T>) -> Stepped<T> {
    use Code::{HostKeyMismatch, ServerBusy, ServerMissing, SshUnreachable};
    let fault = match outcome {
        Err(fault)
            if matches!(
                fault.code,
                SshUnreachable | HostKeyMismatch | ServerBusy | ServerMissing
            ) =>
        {
            fault
        }
        other => return Ok(other?),
    };
    let tried = run.host()?.clone();
    let server = look(run).await?.ok_or_else(|| lost(run))?;
    require_active(run, &server).await?;
    if run.host()?.address != tried.address {
        return Wait::on("the server has a new address").halt();
    }
    if run.host()?.key != tried.key {
        return Wait::on("the server has a new host key").halt();
    }
    Err(fault.into())
}

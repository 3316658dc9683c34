//! Gives a server a new disk before it joins another cluster than its last.
//!
//! That destroys as much as a deletion does, so it takes the same permit. The call marks the server with our operation,
//! which is how a call whose answer was lost is known to have arrived.

use super::{
    safety_checks,
    server::{lost, require_active},
};
use crate::{
    activities::{Rebuild, host_key::HostKeyPair},
    domain::{code::Code, fault::Class, operation::Delay, server::Server},
    workflows::engine::{
        context::Run,
        workflow::{Stepped, Until, Wait},
    },
};

pub async fn renew_disk(run: &mut Run) -> Stepped {
    let server = safety_checks::fresh_server(run)
        .await?
        .ok_or_else(|| lost(run))?;
    if server.rebuilt_for.as_ref() == Some(run.operation()) {
        wait_for_first_boot(run, &server).await
    } else if may_hold_another_clusters_data(run, &server)? {
        ask_for_rebuild(run, &server).await
    } else {
        Ok(())
    }
}

fn may_hold_another_clusters_data(run: &Run, server: &Server) -> Stepped<bool> {
    let Some(last) = run.last_cluster() else {
        // The Go provider leaves no mark of a drain.
        let is_go_providers = server
            .origin
            .as_ref()
            .is_some_and(|origin| origin.operation.is_none());
        return Ok(is_go_providers || server.was_ever_stamped);
    };
    Ok(*last != run.binding()?.cluster)
}

async fn ask_for_rebuild(run: &mut Run, server: &Server) -> Stepped {
    let sent_at = run.journal.notes.rebuild_sent_at;
    if sent_at.is_some_and(|at| run.since(at) < run.worker_context.timing.launch_settle) {
        return Wait::on("a rebuild may have reached Nova; looking for it before asking again")
            .halt();
    }
    require_active(run, server).await?;
    if server.data_volumes > 0 {
        let why = format!(
            "server {} still has a volume attached, which a rebuild would keep",
            server.id
        );
        return Wait::on(why)
            .coded(Code::CannotRebuild)
            .until(Until::After(run.polls(5)))
            .halt();
    }
    let permit = safety_checks::permit(run).await?.ok_or_else(|| lost(run))?;
    run.notes().rebuild_sent_at = Some(run.clock.now());
    run.reading = None;
    run.save().await?;
    run.worker_context
        .store
        .record_rebuild(&run.machine.id, &permit)
        .await?;

    let rebuild = Rebuild {
        spec: &run.machine.spec,
        operation: run.operation(),
        host_key: &HostKeyPair::generate(),
    };
    if let Err(fault) = run.cloud().rebuild(rebuild, permit).await {
        run.notes()
            .rebuild_sent_at
            .take_if(|_| fault.class != Class::OutcomeUnknown);
        return Err(fault.into());
    }
    Wait::on(format!("server {} is getting a new disk", server.id)).halt()
}

/// Only a new disk has the host key that the rebuild brought.
async fn wait_for_first_boot(run: &mut Run, server: &Server) -> Stepped {
    require_active(run, server).await?;
    if let Err(fault) = run.hosts().check_ssh(run.target()?).await {
        // Each look costs a request to Nova.
        return Wait::on(fault.cause())
            .coded(fault.code)
            .until(Until::After(run.polls(5)))
            .halt();
    }
    run.host_mut()?.note_rebuilt(server.image.clone());
    // The join that follows needs as long as any first one.
    run.clock.move_deadline(Delay::Rebuild, run.time_at_step());
    Ok(())
}

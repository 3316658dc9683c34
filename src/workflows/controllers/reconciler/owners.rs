//! Keeps each machine's shard in its server's metadata, so that a rebuilt store gives every machine
//! back to its own shard.

use std::collections::HashMap;

use super::pass::Pass;
use crate::{
    activities::Outcome,
    domain::{
        machine::{Machine, Phase},
        safety::Decision,
        server::{Server, Status},
    },
};

/// Each write costs a request. A later pass writes the rest.
const MAX_WRITES: usize = 100;

/// A launch records the shard. So this has work only after a `reassign`, or an upgrade.
pub async fn record_on_servers(
    pass: &Pass<'_>,
    machines: &[Machine],
    servers: &[Server],
) -> Outcome {
    let roster = pass.worker.store.roster().await?;
    let Some(first_shard) = roster.first_shard() else {
        return Ok(());
    };
    let holds = pass.worker.store.holds().await?;
    let by_id: HashMap<_, _> = servers.iter().map(|server| (&server.id, server)).collect();
    let outdated = machines.iter().filter_map(|machine| {
        let (Phase::Idle(host) | Phase::Configured(host, _)) = &machine.phase else {
            return None;
        };
        let owner = machine.owner.as_ref().unwrap_or(first_shard);
        let server = by_id.get(&host.server)?;
        let is_outdated = server.origin.as_ref()?.shard.as_ref() != Some(owner);
        let may_touch = owner.fits_in_metadata()
            && server.status == Status::Active
            && !holds.contains_key(&machine.id)
            && !matches!(pass.decide(machine, host, server), Decision::HandsOff(_));
        (is_outdated && may_touch).then_some((&server.id, owner))
    });
    let outdated: Vec<_> = outdated.take(MAX_WRITES).collect();
    if outdated.is_empty() {
        return Ok(());
    }
    // `pass.now` is a heartbeat old, and a restore compares this time with its backup's.
    let now = pass.worker.store.now().await?;
    for (server, owner) in outdated {
        // A locked server refuses the write, and must not stop the rest of the pass.
        if let Err(fault) = pass
            .worker
            .cloud()
            .set_shard(pass.region, server, owner, now)
            .await
        {
            tracing::warn!(%server, error = %fault, "could not record a server's shard");
        }
    }
    Ok(())
}

//! Confirms that our credentials are for the project that has the store's servers.
//!
//! Once the store has a project, no request reaches another project. Until then, after an import
//! or an upgrade, a 404 may only mean that the credentials are for the wrong project.

use rand::seq::SliceRandom;

use super::listing::find_in_list;
use crate::{
    activities::Outcome,
    domain::{code::Code, fault::Fault},
    workflows::worker_context::WorkerContext,
};

/// Each server costs a request or two.
const MAX_SERVERS_TRIED: usize = 10;

/// Ties the store to the project as soon as the project shows one of the stored servers.
pub async fn confirm(worker: &WorkerContext) -> Outcome {
    let cloud = worker.cloud();
    let store = &worker.store;
    let project = cloud.project().await?;
    if store.tie_to_project(&project, false).await?.is_some() {
        return Ok(());
    }
    let mut machines: Vec<_> = store.occupied().await?.into_values().flatten().collect();
    machines.shuffle(&mut rand::rng());
    let hosts = machines
        .iter()
        .filter_map(|machine| Some((machine, machine.phase.host()?)));
    for (machine, host) in hosts.take(MAX_SERVERS_TRIED) {
        let region = &machine.spec.region;
        if cloud.read(region, &host.server).await?.is_some()
            || find_in_list(cloud, machine, host).await?.is_some()
        {
            store.tie_to_project(&project, true).await?;
            return Ok(());
        }
    }
    let cause = format!(
        "project {project} shows none of the store's servers, so none is bought or taken for lost; \
         if they are really gone, run `bigfleet-ovh retire --force` on their machines"
    );
    Err(Fault::transient(Code::WrongProject, cause))
}

//! Searches the regions that the store's rebuild left for later.

use super::regions::NewRegions;
use crate::{
    activities::Outcome,
    workflows::{
        recovery::{fleet::list_region, other_regions::record_servers},
        worker_context::WorkerContext,
    },
};

/// A region in which any server has our name goes into `new_regions`, and so gets a reconciler.
pub async fn search_pending(worker: &WorkerContext, new_regions: &NewRegions) -> Outcome {
    for region in worker.store.unsearched_regions().await? {
        let has_our_servers = match list_region(worker.cloud(), &region).await {
            Ok(fleet) => record_servers(worker, fleet).await?,
            // The region is no longer in the project.
            Err(fault) if fault.is_final() => false,
            Err(_) => continue,
        };
        if has_our_servers {
            new_regions.send_modify(|regions| regions.push(region.clone()));
        }
        worker.store.mark_searched(&region).await?;
    }
    Ok(())
}

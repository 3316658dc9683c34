//! Forgets the failures of a cluster that nobody asks for any more, which would otherwise need
//! attention for ever.

use crate::{
    activities::Outcome,
    domain::{elapsed, failing_cluster::FailingCluster},
    workflows::worker_context::WorkerContext,
};

pub async fn forget_old_failures(worker: &WorkerContext) -> Outcome {
    let forget_after = FailingCluster::retention(worker.timing.cluster_back_off);
    for (cluster, failing) in worker.store.failing_clusters().await? {
        if elapsed(failing.latest_at, worker.now()?) > forget_after {
            worker.store.forget_failures(&cluster, &failing).await?;
        }
    }
    Ok(())
}

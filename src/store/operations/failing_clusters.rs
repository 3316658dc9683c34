//! Each cluster's run of failed Configures.

use redis::Cmd;

use super::Lease;
use crate::{
    domain::{failing_cluster::FailingCluster, ids::ClusterId},
    store::{
        Result, Store,
        machines::record::{Field, lenient},
        scripts,
    },
};

const KEY: &str = "failing-clusters";

impl Store {
    /// `None` if its latest Configure succeeded.
    pub async fn failing_cluster(&self, cluster: &ClusterId) -> Result<Option<FailingCluster>> {
        let json: Field = self
            .redis
            .query(&Cmd::hget(self.key(KEY), cluster.as_str()))
            .await?;
        Ok(lenient(json.as_deref()))
    }

    pub async fn failing_clusters(&self) -> Result<Vec<(ClusterId, FailingCluster)>> {
        let records = self.scan_hash(KEY).await?.into_iter();
        Ok(records
            .filter_map(|(id, json)| Some((ClusterId::new(id), lenient(Some(json.as_bytes()))?)))
            .collect())
    }

    /// False if another Configure is the probe, or the cluster is no longer as it was `read`.
    pub async fn start_probe(&self, lease: &Lease, read: &FailingCluster) -> Result<bool> {
        self.run_then_wait(
            &scripts::START_PROBE,
            (lease.args(), read.failures),
            |is_probe| *is_probe,
        )
        .await
    }

    /// Does nothing if the cluster has failed again since it was `read`.
    pub async fn forget_failures(&self, cluster: &ClusterId, read: &FailingCluster) -> Result<()> {
        self.run(&scripts::FORGET_CLUSTER, (cluster.as_str(), read.latest_at))
            .await
    }
}

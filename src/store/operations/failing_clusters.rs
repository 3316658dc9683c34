//! Each cluster's run of failed Configures.

use redis::Cmd;

use super::Lease;
use crate::{
    domain::{
        failing_cluster::{FailingCluster, Probe},
        fault::MachineError,
        ids::{ClusterId, MachineId, OperationId},
        machine::Binding,
    },
    store::{
        Result, Store,
        fields::{Field, parse_json, to_json},
        transaction::Transaction,
    },
};

impl Store {
    /// `None` if the cluster's latest Configure succeeded.
    pub async fn failing_cluster(&self, cluster: &ClusterId) -> Result<Option<FailingCluster>> {
        let json: Field = self
            .redis
            .query(&Cmd::hget(self.keys.failing_clusters(), cluster.as_str()))
            .await?;
        Ok(parse_json(json.as_deref()))
    }

    pub async fn failing_clusters(&self) -> Result<Vec<(ClusterId, FailingCluster)>> {
        let stored = self.redis.scan_hash(&self.keys.failing_clusters()).await?;
        let readable = stored.into_iter().filter_map(|(cluster, json)| {
            Some((ClusterId::new(cluster), parse_json(Some(json.as_bytes()))?))
        });
        Ok(readable.collect())
    }

    /// Makes this Configure the one that tries the cluster.
    /// False if another is trying it, or the cluster has failed again since it was read.
    pub async fn start_probe(
        &self,
        lease: &Lease,
        cluster: &ClusterId,
        as_read: &FailingCluster,
    ) -> Result<bool> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            let operation = tx
                .fields(tx.keys.operation(&lease.operation), &["lease"])
                .await?;
            let failing = read(&tx, cluster).await?;
            let Some(mut failing) = failing.filter(|_| operation.is("lease", &lease.token)) else {
                return Ok(false);
            };
            let ours = Probe {
                operation: lease.operation.clone(),
                machine: lease.machine.clone(),
            };
            if let Some(probe) = &failing.probe
                && is_running(&tx, probe).await?
            {
                if *probe != ours {
                    return Ok(false);
                }
            } else if failing.failures != as_read.failures {
                return Ok(false);
            }
            failing.start_probe(ours);
            write(&tx, cluster, &failing);
            tx.make_durable();
            Ok(true)
        })
        .await
    }

    /// Does nothing if the cluster has failed again since it was read.
    pub async fn forget_failures(
        &self,
        cluster: &ClusterId,
        as_read: &FailingCluster,
    ) -> Result<()> {
        self.transact(|tx| async move {
            let failing = read(&tx, cluster).await?.unwrap_or_default();
            if failing.latest_at == as_read.latest_at {
                tx.write(Cmd::hdel(tx.keys.failing_clusters(), cluster.as_str()));
            }
            Ok(())
        })
        .await
    }
}

pub fn count_success(tx: &Transaction, cluster: &ClusterId) {
    tx.write(Cmd::hdel(tx.keys.failing_clusters(), cluster.as_str()));
}

pub async fn count_failure(
    tx: &Transaction,
    machine: &MachineId,
    operation: &OperationId,
    error: MachineError<'_>,
) -> Result<()> {
    let Some(cluster) = cluster_of(tx, machine).await? else {
        return Ok(());
    };
    let mut failing = read(tx, &cluster).await?.unwrap_or_default();
    failing.count_failure(operation, error, tx.now().await?);
    if failing.failures > 0 {
        write(tx, &cluster, &failing);
    }
    Ok(())
}

/// Lets one Configure try the cluster now.
pub async fn end_backoff(tx: &Transaction, cluster: &ClusterId) -> Result<()> {
    if let Some(mut failing) = read(tx, cluster).await? {
        failing.is_backoff_ended = true;
        write(tx, cluster, &failing);
    }
    Ok(())
}

pub async fn cluster_of(tx: &Transaction, machine: &MachineId) -> Result<Option<ClusterId>> {
    let record = tx.fields(tx.keys.machine(machine), &["binding"]).await?;
    Ok(record
        .json("binding")
        .map(|binding: Binding| binding.cluster))
}

pub async fn read(tx: &Transaction, cluster: &ClusterId) -> Result<Option<FailingCluster>> {
    let json: Field = tx
        .read(Cmd::hget(tx.keys.failing_clusters(), cluster.as_str()))
        .await?;
    Ok(parse_json(json.as_deref()))
}

fn write(tx: &Transaction, cluster: &ClusterId, failing: &FailingCluster) {
    tx.write(Cmd::hset(
        tx.keys.failing_clusters(),
        cluster.as_str(),
        to_json(failing),
    ));
}

/// A probe that is held, or that has ended, must not keep the other Configures waiting.
async fn is_running(tx: &Transaction, probe: &Probe) -> Result<bool> {
    let record = tx
        .fields(tx.keys.machine(&probe.machine), &["operation"])
        .await?;
    let is_held: bool = tx
        .read(Cmd::hexists(tx.keys.holds(), probe.machine.as_str()))
        .await?;
    Ok(record.is("operation", probe.operation.as_str()) && !is_held)
}

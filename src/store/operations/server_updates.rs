//! Hands what the watcher has seen to the operations that wait for it.

use redis::Cmd;

use crate::{
    domain::{
        ids::{MachineId, OperationId, Region, ServerId},
        server::Server,
    },
    store::{Result, Store, fields::to_json, transaction::Transaction},
};

/// Any of these operations that ends meanwhile makes the transaction run again.
const SERVERS_AT_ONCE: usize = 50;

impl Store {
    /// How many operations wait for a region's watcher.
    pub async fn watching(&self, region: &Region) -> Result<usize> {
        self.redis
            .query(&Cmd::scard(self.keys.watching(region)))
            .await
    }

    /// Wakes each operation whose server has changed. Gives the servers of machines at rest.
    pub async fn deliver_server_updates(&self, servers: &[Server]) -> Result<Vec<ServerId>> {
        let mut at_rest = Vec::new();
        for batch in servers.chunks(SERVERS_AT_ONCE) {
            at_rest.extend(
                self.transact(|tx| async move { deliver(&tx, batch).await })
                    .await?,
            );
        }
        Ok(at_rest)
    }
}

async fn deliver(tx: &Transaction, servers: &[Server]) -> Result<Vec<ServerId>> {
    tx.allow_when_full();
    let ids: Vec<_> = servers.iter().map(|server| server.id.as_str()).collect();
    let machines: Vec<Option<String>> = tx
        .unwatched
        .query(&Cmd::hmget(tx.keys.aliases(), ids))
        .await?;
    let mut ours = Vec::new();
    let mut keys = Vec::new();
    for (server, machine) in servers.iter().zip(machines) {
        if let Some(machine) = machine {
            ours.push(server);
            keys.push(tx.keys.machine(&MachineId::new(machine)));
        }
    }
    let records = tx.unwatched.fields_of_each(keys, &["operation"]).await?;

    let mut at_rest = Vec::new();
    let mut busy = Vec::new();
    for (server, record) in ours.into_iter().zip(records) {
        match record.text("operation") {
            Some(operation) => busy.push((server, OperationId::new(operation), record)),
            None => at_rest.push(server.id.clone()),
        }
    }
    let keys = busy
        .iter()
        .map(|(_, operation, _)| tx.keys.operation(operation));
    let stored = tx.unwatched.fields_of_each(keys, &["seen"]).await?;

    for ((server, operation, record), stored) in busy.iter().zip(stored) {
        let summary = format!("{:?} {:?}", server.status, server.address);
        if stored.is("seen", &summary) || stored.is_wrong_type() {
            continue;
        }
        tx.watch(&record.read);
        let fields = [("seen", summary), ("sighting", to_json(server))];
        tx.write(Cmd::hset_multiple(tx.keys.operation(operation), &fields));
        tx.wake(operation);
    }
    Ok(at_rest)
}

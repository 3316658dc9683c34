//! The one cloud project in which a store's servers are.

use redis::Cmd;

use crate::{
    domain::project::{self, ProjectFacts},
    store::{Result, Store},
};

impl Store {
    /// Gives the store's project, which becomes `ours` if it safely can.
    /// `None` if the store has servers, and none of them has been seen in any project yet.
    pub async fn tie_to_project(
        &self,
        ours: &str,
        has_seen_a_server: bool,
    ) -> Result<Option<String>> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            let current: Option<String> = tx.read(Cmd::get(tx.keys.project())).await?;
            if current.as_deref() == Some(ours) {
                return Ok(current);
            }
            let facts = ProjectFacts {
                has_project: current.is_some(),
                has_machines_in_use: tx.read(Cmd::exists(tx.keys.occupied())).await?,
                has_servers: tx.read(Cmd::exists(tx.keys.aliases())).await?,
                has_seen_a_server,
            };
            if !project::may_take_new_project(&facts) {
                return Ok(current);
            }
            tx.write(Cmd::set(tx.keys.project(), ours));
            Ok(Some(ours.into()))
        })
        .await
    }

    /// It writes nothing. `None` if any project would do.
    pub async fn project_in_use(&self) -> Result<Option<String>> {
        let has_machines: bool = self.redis.query(&Cmd::exists(self.keys.occupied())).await?;
        Ok(self.project().await?.filter(|_| has_machines))
    }

    pub async fn project(&self) -> Result<Option<String>> {
        self.redis.query(&Cmd::get(self.keys.project())).await
    }
}

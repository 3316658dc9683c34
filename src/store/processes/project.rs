//! The one cloud project in which a store's servers are.

use crate::store::{Result, Store, scripts};

impl Store {
    /// Gives the store's project, which becomes this one if it safely can. `None` if the store has servers, and none
    /// has yet been seen in any project.
    pub async fn tie_to_project(
        &self,
        project: &str,
        has_seen_a_server: bool,
    ) -> Result<Option<String>> {
        self.run(&scripts::PROJECT, (project, has_seen_a_server))
            .await
    }

    /// It writes nothing. `None` if any project would do.
    pub async fn project_in_use(&self) -> Result<Option<String>> {
        let has_machines: bool = self
            .redis
            .query(&redis::Cmd::exists(self.key("occupied")))
            .await?;
        Ok(self.project().await?.filter(|_| has_machines))
    }

    pub async fn project(&self) -> Result<Option<String>> {
        self.redis
            .query(&redis::Cmd::get(self.key("project")))
            .await
    }
}

//! Finds a Redis or a Sentinel that anyone can use without a password.

use redis::{Cmd, ConnectionAddr, ProtocolVersion, RedisConnectionInfo, cmd};
use tokio::time::timeout;

use super::{CONNECT_TIMEOUT, Redis, address::PrimaryLocation};
use crate::store::Result;

impl Redis {
    /// Returns the primary, if its port lets anyone read our keys. That can be so even when our own
    /// user has a password, because Redis's default user starts with no password.
    pub async fn find_open_primary(&self) -> Result<Option<ConnectionAddr>> {
        let server = self.link().await?.server.clone();
        let mut command = cmd("EXISTS");
        command.arg(format!("{}meta", self.prefix));
        let is_open = self.runs_without_login(&server, &command).await?;
        Ok(is_open.then_some(server))
    }

    /// Returns a Sentinel that would let anyone name another primary.
    pub async fn find_open_sentinel(&self) -> Result<Option<ConnectionAddr>> {
        let PrimaryLocation::Behind(sentinels) = &self.address().primary else {
            return Ok(None);
        };
        let mut command = cmd("SENTINEL");
        command.arg("MASTER").arg(&sentinels.primary_name);
        for server in &sentinels.servers {
            if self.runs_without_login(server, &command).await? {
                return Ok(Some(server.clone()));
            }
        }
        Ok(None)
    }

    async fn runs_without_login(&self, server: &ConnectionAddr, command: &Cmd) -> Result<bool> {
        if matches!(server, ConnectionAddr::Unix(_)) {
            return Ok(false);
        }
        let no_login = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP2);
        let client = self.address().client(server.clone(), no_login)?;
        let attempt = async {
            let mut connection = client.get_multiplexed_async_connection().await?;
            command.exec_async(&mut connection).await
        };
        let outcome = timeout(CONNECT_TIMEOUT, attempt).await;
        Ok(matches!(outcome, Ok(Ok(()))))
    }
}

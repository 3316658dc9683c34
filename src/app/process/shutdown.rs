//! Waits for a signal to stop, and then stops the parts in order.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{sleep, timeout};

use super::{
    Running,
    signals::{SignalAction, Signals},
};

/// A call in flight has at most 30 s.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(35);
const DEREGISTER_TIMEOUT: Duration = Duration::from_secs(1);

impl Running {
    pub async fn until_stopped(mut self, mut signals: Signals) -> Result<()> {
        self.serve_until_stop_signal(&mut signals).await?;
        tracing::info!("stopping");
        tokio::select! {
            () = self.shut_down() => tracing::info!("stopped"),
            () = signals.wait_for_stop() => {
                tracing::warn!("told to stop again, so stopping at once");
            }
        }
        Ok(())
    }

    /// Fails if any task ends. A process with a part missing would look healthy, and any other
    /// process can take its work.
    async fn serve_until_stop_signal(&mut self, signals: &mut Signals) -> Result<()> {
        loop {
            let action = tokio::select! {
                action = signals.receive() => action,
                Some(ended) = self.graceful.join_next() => {
                    bail!("a part of the provider stopped: {ended:?}");
                }
                Some(ended) = self.background.join_next() => {
                    bail!("a background loop stopped: {ended:?}");
                }
            };
            match action {
                SignalAction::Stop => return Ok(()),
                SignalAction::Reload => tokio::select! {
                    () = self.reload_offerings() => {}
                    () = signals.wait_for_stop() => return Ok(()),
                },
            }
        }
    }

    pub async fn shut_down(&mut self) {
        self.admin.api.stopping.cancel();
        if self.grpc_address.is_some() {
            sleep(self.flags.timing.shutdown_delay).await;
        }
        self.close_grpc.cancel();
        let all_ended = async { while self.graceful.join_next().await.is_some() {} };
        if timeout(SHUTDOWN_TIMEOUT, all_ended).await.is_err() {
            tracing::warn!("stopping without waiting any longer for the work in flight");
        }
        self.background.shutdown().await;
        let _ = timeout(DEREGISTER_TIMEOUT, self.storage.store.deregister(&self.id)).await;
    }
}

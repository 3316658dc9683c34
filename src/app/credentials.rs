//! Keeps track of this process's own credentials for its heartbeat, and signs in again on an order.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{sync::watch, time::Instant};

use crate::{
    activities::{Outcome, kubernetes::kubeconfig_expiries, openstack::OpenStack},
    api::{ApiContext, grpc::tls::Tls},
    domain::{
        Millis,
        access::{CloudCredential, Credentials, Expiry, SignInError},
        timing::{ScaledDuration, Timing},
    },
    workflows::controllers::supervisor::Controller,
};

const READ_EXPIRIES_EVERY: ScaledDuration = ScaledDuration::from_mins(2);
/// Wrong passwords that come faster could lock the account.
const RETRY_SIGN_IN_AFTER: ScaledDuration = ScaledDuration::from_mins(1);

/// Where a process's credentials are.
#[derive(Clone)]
pub struct Sources {
    pub cloud: Option<Arc<OpenStack>>,
    pub kubeconfig_dir: Option<PathBuf>,
    pub tls: Option<Arc<Tls>>,
}

impl Sources {
    pub async fn near_expiries(&self, now: Millis) -> Vec<Expiry> {
        let mut expiries = Vec::new();
        if let Some(cloud) = &self.cloud {
            expiries.extend(cloud.expiries().await);
        }
        if let Some(folder) = &self.kubeconfig_dir {
            expiries.extend(kubeconfig_expiries(folder));
        }
        if let Some(tls) = &self.tls {
            expiries.extend(tls.expiries(now));
        }
        expiries.retain(|expiry| expiry.is_near(now));
        expiries.sort();
        expiries
    }
}

#[derive(Clone)]
pub struct CredentialWatch {
    sources: Sources,
    api: ApiContext,
    timing: Timing,
    report: watch::Sender<Credentials>,
    expiries_read_at: Option<Instant>,
    tried_at: Option<Instant>,
}

impl CredentialWatch {
    pub fn new(
        sources: Sources,
        api: ApiContext,
        timing: &Timing,
        report: watch::Sender<Credentials>,
    ) -> Self {
        Self {
            sources,
            api,
            timing: *timing,
            report,
            expiries_read_at: None,
            tried_at: None,
        }
    }

    async fn cloud_credential(&self) -> Outcome<Option<CloudCredential>> {
        let Some(cloud) = &self.sources.cloud else {
            return Ok(None);
        };
        // The clock is read first, so that a sign-in never seems later than it was.
        let now = self.api.store.now().await?;
        Ok(cloud.credential_in_use(now))
    }

    /// Does nothing if this process has signed in since the order.
    async fn obey(&mut self, cloud: &OpenStack, ordered_at: Millis) -> Outcome {
        let held = self.cloud_credential().await?;
        if held.is_some_and(|held| held.signed_in_at > ordered_at) {
            self.report
                .send_modify(|report| report.sign_in_error = None);
            return Ok(());
        }
        let pause = self.timing.scale(RETRY_SIGN_IN_AFTER);
        let has_just_failed = self
            .report
            .borrow()
            .sign_in_error
            .as_ref()
            .is_some_and(|error| error.ordered_at == ordered_at)
            && self.tried_at.is_some_and(|at| at.elapsed() < pause);
        if has_just_failed {
            return Ok(());
        }
        self.tried_at = Some(Instant::now());
        let fault = cloud.sign_in_again().await.err();
        let error = fault.map(|fault| SignInError {
            ordered_at,
            cause: fault.cause().into(),
        });
        self.report
            .send_modify(|report| report.sign_in_error = error);
        self.expiries_read_at = None;
        Ok(())
    }
}

#[async_trait]
impl Controller for CredentialWatch {
    async fn run_once(&mut self) -> Outcome {
        // The heartbeat reports a Redis that is away.
        let Ok(status) = self.api.status_receiver.borrow_and_update().clone() else {
            return Ok(());
        };
        if let Some((cloud, ordered_at)) = self
            .sources
            .cloud
            .clone()
            .zip(status.reauthenticate_ordered_at)
        {
            self.obey(&cloud, ordered_at).await?;
        }
        let credential = self.cloud_credential().await?;
        self.report.send_modify(|report| report.cloud = credential);

        let interval = self.timing.scale(READ_EXPIRIES_EVERY);
        if self
            .expiries_read_at
            .is_none_or(|at| at.elapsed() >= interval)
        {
            let expiries = self.sources.near_expiries(status.now).await;
            self.report.send_modify(|report| report.expiries = expiries);
            self.expiries_read_at = Some(Instant::now());
        }
        Ok(())
    }

    /// An order comes with a heartbeat.
    async fn wait_for_next_pass(&mut self, interval: Duration) {
        let _ = tokio::time::timeout(interval, self.api.status_receiver.changed()).await;
    }
}

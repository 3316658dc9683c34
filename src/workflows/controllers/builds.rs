//! Keeps, for each offering, what its next server would be built from.

use async_trait::async_trait;
use futures::future::join_all;
use tokio::time::Instant;

use super::supervisor::Controller;
use crate::{
    activities::Outcome,
    domain::{build::OfferedBuild, timing::ScaledDuration},
    store::offerings::{OfferingUpdate, StoredOffering},
    workflows::worker_context::WorkerContext,
};

/// An image's name can move to another image at any time, and a file of user data can change.
const LOOK_UP_AGAIN_AFTER: ScaledDuration = ScaledDuration::from_mins(2);

pub struct Builds<'a> {
    worker: &'a WorkerContext,
    /// A new leader may have other flags than the last, so it looks everything up at once.
    looked_up_at: Option<Instant>,
}

impl<'a> Builds<'a> {
    pub fn new(worker: &'a WorkerContext) -> Self {
        Self {
            worker,
            looked_up_at: None,
        }
    }
}

#[async_trait]
impl Controller for Builds<'_> {
    async fn run_once(&mut self) -> Outcome {
        let worker = self.worker;
        let interval = worker.timing.scale(LOOK_UP_AGAIN_AFTER);
        let mut offerings = worker.store.offerings().await?;
        if self
            .looked_up_at
            .is_some_and(|time| time.elapsed() < interval)
        {
            offerings.retain(|stored| stored.current_build().is_none());
        } else {
            self.looked_up_at = Some(Instant::now());
        }
        join_all(offerings.iter().map(|stored| refresh(worker, stored)))
            .await
            .into_iter()
            .collect()
    }
}

/// A failed lookup needs no report here, since each Create fails with that cause.
async fn refresh(worker: &WorkerContext, stored: &StoredOffering) -> Outcome {
    let spec = &stored.machine_spec;
    let look_up = async {
        worker
            .cloud()
            .build_of(spec, &worker.cloud().resolve(spec).await?)
            .await
    };
    let offered = match look_up.await {
        Ok(build)
            if stored
                .current_build()
                .is_some_and(|known| known.build == build) =>
        {
            return Ok(());
        }
        Ok(build) => Some(OfferedBuild {
            build,
            launch_options: spec.launch_options.clone(),
            since: stored.read_at,
        }),
        // Nothing is outdated by an image that no server could be built from.
        Err(fault) if fault.is_final() => None,
        Err(_) => return Ok(()),
    };
    if offered != stored.build {
        worker
            .store
            .update_offering(stored, &[OfferingUpdate::Build(offered.as_ref())])
            .await?;
    }
    Ok(())
}

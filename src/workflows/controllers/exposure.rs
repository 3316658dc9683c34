//! Checks which offerings' servers would be public, and which would be open to the internet.

use super::findings;
use crate::{
    activities::{Exposure, Outcome},
    domain::{
        code::Code,
        finding::{Finding, Subject},
    },
    store::{findings::Topic, offerings::OfferingUpdate},
    workflows::worker_context::WorkerContext,
};

pub async fn check(worker: &WorkerContext) -> Outcome {
    let store = &worker.store;
    let offerings = store.offerings().await?;
    let requests = offerings
        .iter()
        .map(|published| worker.cloud().exposure(&published.machine_spec));
    let responses = futures::future::join_all(requests).await;
    let since = worker.now()?;
    let mut found = Vec::new();
    for (published, response) in offerings.iter().zip(responses) {
        let known = Exposure {
            is_public: !published.facts.is_private,
            danger: published.danger().map(Into::into),
        };
        // The stored value is safe to keep, since a Create makes the same request and fails too.
        let exposure = response.unwrap_or_else(|_| known.clone());
        if exposure != known {
            let updates = [
                OfferingUpdate::Private(!exposure.is_public),
                OfferingUpdate::Danger(exposure.danger.as_deref()),
            ];
            store.update_offering(published, &updates).await?;
        }
        if let Some(danger) = exposure.danger {
            found.push(Finding {
                code: Code::OpenSecurityGroup,
                subject: Subject::Offering(published.offering.id.to_string()),
                cause: format!("it is withdrawn: {danger}"),
                since,
                usd_per_hour: 0.0,
            });
        }
    }
    findings::save(store, Topic::Offerings, found).await
}

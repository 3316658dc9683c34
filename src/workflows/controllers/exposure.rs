//! Learns which offerings' servers would be public, and which of them the world could reach.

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

pub async fn learn(worker: &WorkerContext) -> Outcome {
    let offerings = worker.store.offerings().await?;
    let asked = offerings
        .iter()
        .map(|published| worker.cloud().exposure(&published.machine_spec));
    let answers = futures::future::join_all(asked).await;
    let since = worker.now()?;
    let mut found = Vec::new();
    for (published, answer) in offerings.iter().zip(answers) {
        let known = Exposure {
            is_public: !published.facts.is_private,
            danger: published.danger().map(Into::into),
        };
        // While the cloud cannot say, no Create gets past the same question.
        let exposure = answer.unwrap_or_else(|_| known.clone());
        if exposure != known {
            worker
                .store
                .update_offering(
                    published,
                    &[
                        OfferingUpdate::Private(!exposure.is_public),
                        OfferingUpdate::Danger(exposure.danger.as_deref()),
                    ],
                )
                .await?;
        }
        found.extend(exposure.danger.map(|danger| Finding {
            code: Code::OpenSecurityGroup,
            subject: Subject::Offering(published.offering.id.to_string()),
            cause: format!("it is withdrawn: {danger}"),
            since,
            usd_per_hour: 0.0,
        }));
    }
    findings::file(&worker.store, Topic::Offerings, found).await
}

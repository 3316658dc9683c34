//! Reads the offerings again, on SIGHUP.

use super::Running;
use crate::app::cloud_check::Occasion;
use crate::{
    config::{offerings, problems::Problems},
    domain::machine_spec::first_specs,
};

impl Running {
    pub(super) async fn reload_offerings(&self) {
        let Some(offering_set) = &self.offering_set else {
            return;
        };
        let mut problems = Problems::default();
        let loaded = problems.record_all(offerings::load(&self.flags, self.backend).await);
        if let Some(loaded) = &loaded
            && let Some(check) = &self.cloud_check
        {
            let specs = first_specs(&loaded.offerings);
            problems
                .check_cloud(check, &specs, Occasion::InService)
                .await;
        }
        let Some(loaded) = loaded.filter(|_| problems.errors.is_empty()) else {
            tracing::error!(
                error = problems.errors.join("; "),
                "the offerings stay as they were"
            );
            return;
        };
        let offering_warnings = offerings::warnings(&loaded.offerings);
        for warning in offering_warnings.into_iter().chain(problems.warnings) {
            tracing::warn!("{warning}");
        }
        tracing::info!(
            offerings = loaded.offerings.len(),
            "read the offerings again"
        );
        drop(offering_set.send_replace(loaded));
    }
}

//! Wires a worker, which runs operations and may become the leader.

use std::sync::Arc;

use super::Running;
use crate::{
    activities::{Activities, observed::ApiMetrics},
    app::backend,
    domain::go_state::GoState,
    workflows::{
        self,
        controllers::{
            leader::{self, LeaderConfig},
            prices::PriceFeed,
        },
        engine::worker::run_worker,
        metrics::Metrics,
        worker_context::WorkerContext,
    },
};

impl Running {
    pub(super) fn spawn_worker(
        &mut self,
        activities: Activities,
        go_state: Option<GoState>,
        metrics: &Metrics,
        api_metrics: Arc<ApiMetrics>,
    ) {
        let flags = &self.flags;
        let api = &self.admin.api;
        let worker = Arc::new(WorkerContext {
            store: self.storage.store.clone(),
            activities: activities.observed_by(api_metrics.clone()),
            timing: flags.timing.timing(),
            metrics: metrics.clone(),
            name: self.id.clone(),
            provider: flags.provider.clone(),
            is_durable: flags.storage.is_durable(),
            settings: backend::node_settings(&flags.nodes),
            eur_usd: flags.offerings.eur_usd,
            status_receiver: api.status_receiver.clone(),
        });

        let prices = flags
            .offerings
            .price_source(self.backend, flags.cloud.region.as_ref())
            .map(|source| PriceFeed::new(source, flags.offerings.price_refresh, api_metrics));
        let config = LeaderConfig {
            prices,
            go_state,
            forgotten: flags.timing.forgotten,
            upkeep: flags.upkeep.policy().into(),
        };
        self.background.spawn(leader::lead(worker.clone(), config));

        self.background
            .spawn(workflows::questions::answer_questions(worker.clone()));
        let concurrency = usize::from(flags.concurrency);
        let work = run_worker(
            worker,
            workflows::runner_of,
            concurrency,
            api.stopping.clone(),
        );
        self.graceful.spawn(async { Ok(work.await?) });
    }
}

//! What an operator's views cost as the operations in flight grow.

use std::time::Duration;

use tokio::time::sleep;

use crate::{measure::*, rig::Rig, support::*};

const RUNS: usize = 7;

/// With no worker, so that every operation needs attention. `waiting` has them all healthy.
pub async fn by_operations_in_flight() {
    let rig = Rig::front_end(50_000).await;
    let mut sent = 0;
    for count in [100, 1000, 10_000, 50_000] {
        rig.callers
            .send_all(&rig.ids[sent..count], CallKind::Create)
            .await;
        sent = count;
        // No operator is quicker than this.
        sleep(Duration::from_secs(3)).await;
        println!("{count} operations, all stuck: {}", time_views(&rig).await);
    }
}

pub async fn time_views(rig: &Rig) -> String {
    let provider = &rig.provider;
    let first = timed(provider.cli("stuck")).await.as_millis();
    format!(
        "stuck answers in {:.0} ms ({first} ms the first time), the page in {:.0} ms, and /metrics in {:.0} ms",
        median_ms(RUNS, || provider.cli("stuck")).await,
        median_ms(RUNS, || provider.page("")).await,
        median_ms(RUNS, || provider.probe("metrics")).await,
    )
}

//! A provider on a simulated cloud, in the forms that most tests begin with.

use std::time::Duration;

use super::{Provider, Redis};
use crate::simulator::Simulator;

pub const LAUNCH: &str = "^POST .*/servers$";
pub const FOREVER: Duration = Duration::from_hours(1);

pub async fn stage(flags: &str) -> (Simulator, Provider) {
    let simulator = Simulator::start().await;
    let provider = simulator
        .provider(&format!(
            "--state={} {flags}",
            simulator.folder.path("state")
        ))
        .await;
    (simulator, provider)
}

/// With the default `--readiness`.
pub async fn stage_with_clusters(clusters: &[&str], flags: &str) -> (Simulator, Provider) {
    let simulator = Simulator::start().await;
    let provider = simulator
        .provider(&format!("{} {flags}", simulator.with_clusters(clusters)))
        .await;
    (simulator, provider)
}

/// For a test that needs the store itself.
pub async fn stage_with_redis(flags: &str) -> (Simulator, Provider, Redis) {
    let (simulator, redis) = tokio::join!(Simulator::start(), Redis::start(""));
    let provider = redis.shared_by(simulator.launch(flags)).start().await;
    (simulator, provider, redis)
}

pub async fn stage_offering(offerings: serde_json::Value, flags: &str) -> (Simulator, Provider) {
    let simulator = Simulator::start().await;
    let provider = simulator
        .provider(&format!(
            "--offerings={} {flags}",
            simulator
                .folder
                .write("offerings.json", offerings.to_string())
        ))
        .await;
    (simulator, provider)
}

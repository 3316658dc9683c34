//! Saves what an operator needs to see why a machine failed.

use crate::{
    activities::{Outcome, probes},
    domain::{ids::ClusterId, question::LogSource, server::Status, text},
    workflows::engine::{
        context::Context,
        next::{DONE, Next},
        tracked_server::TrackedServer,
    },
};

const CONSOLE_ATTEMPTS: u32 = 3;
const CONSOLE_LINES: usize = 40;
const KUBELET_LOG_LINES: usize = 25;
const CONDITION_LINES: usize = 20;

/// With a cluster, it also saves what the Node and its kubelet say.
pub async fn collect_evidence(
    context: &mut Context,
    server: &TrackedServer,
    cluster: Option<&ClusterId>,
) -> Outcome<Next> {
    let shown = context.cloud().read(context.region(), server.id()).await?;
    let Some(shown) = shown.filter(|shown| shown.status != Status::Deleted) else {
        return Ok(DONE);
    };
    let console = match context
        .cloud()
        .console_log(context.region(), server.id())
        .await
    {
        Err(fault) if !fault.is_final() && context.journal.position.attempts < CONSOLE_ATTEMPTS => {
            return Err(fault);
        }
        other => other.map(|log| text::tail(&log, CONSOLE_LINES)),
    };
    let mut evidence = vec![
        ("server fault", Ok(shown.fault.unwrap_or_default())),
        (LogSource::Console.evidence_title(), console),
    ];

    if let Some(cluster) = cluster {
        let (conditions, kubelet_log, routes) = tokio::join!(
            context
                .clusters()
                .conditions(context.member(server, cluster)),
            probes::kubelet_log(context.hosts(), context.target(server), KUBELET_LOG_LINES),
            probes::routes(context.hosts(), context.target(server)),
        );
        let conditions = conditions
            .map(|conditions| text::tail(&conditions.unwrap_or_default(), CONDITION_LINES));
        let kubelet_log = kubelet_log.map(|lines| text::tail(&lines.join("\n"), KUBELET_LOG_LINES));
        evidence.extend([
            ("node conditions", conditions),
            (LogSource::Kubelet.evidence_title(), kubelet_log),
            ("routes", routes),
        ]);
    }

    for (title, found) in evidence {
        let found = found.unwrap_or_else(|fault| format!("could not be read: {}", fault.cause()));
        context.keep_evidence(title, found);
    }
    Ok(DONE)
}

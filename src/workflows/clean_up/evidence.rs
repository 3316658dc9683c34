//! The `evidence` step: saves what an operator needs to see why the machine failed.

use super::CleanUp;
use crate::{
    activities::{Outcome, probes},
    domain::{lifecycle::Failure, server::Status, text},
    workflows::{
        engine::{
            context::Context,
            next::{DONE, Next},
        },
        steps::safety_checks::has_joined,
    },
};

const CONSOLE_ATTEMPTS: u32 = 3;
const CONDITION_LINES: usize = 20;

impl CleanUp {
    pub(super) async fn collect_evidence(&mut self, context: &mut Context) -> Outcome<Next> {
        let Some(server) = &self.server else {
            return Ok(DONE);
        };
        let shown = context.cloud().read(context.region(), server.id()).await?;
        let Some(shown) = shown.filter(|shown| shown.status != Status::Deleted) else {
            return Ok(DONE);
        };
        let console = match context
            .cloud()
            .console_log(context.region(), server.id())
            .await
        {
            Err(fault)
                if !fault.is_final() && context.journal.position.attempts < CONSOLE_ATTEMPTS =>
            {
                return Err(fault);
            }
            other => other,
        };
        let mut evidence = vec![
            ("server fault", Ok(shown.fault.unwrap_or_default())),
            ("console log", console),
        ];

        let node_may_explain = matches!(self.input.failure, Failure::Configure | Failure::Drain);
        if let Some(cluster) = &self.input.cluster
            && node_may_explain
            && has_joined(context, server)
        {
            let (conditions, kubelet_log, routes) = tokio::join!(
                context
                    .clusters()
                    .conditions(context.member(server, cluster)),
                probes::kubelet_log(context.hosts(), context.target(server)),
                probes::routes(context.hosts(), context.target(server)),
            );
            let conditions = conditions
                .map(|conditions| text::tail(&conditions.unwrap_or_default(), CONDITION_LINES));
            evidence.extend([
                ("node conditions", conditions),
                ("kubelet log", kubelet_log),
                ("routes", routes),
            ]);
        }

        for (title, found) in evidence {
            let found =
                found.unwrap_or_else(|fault| format!("could not be read: {}", fault.cause()));
            context.keep_evidence(title, found);
        }
        Ok(DONE)
    }
}

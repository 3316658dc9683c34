//! Answers the questions that front ends ask for operators. No answer changes anything.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::Semaphore, task::JoinSet};

use super::worker_context::WorkerContext;
use crate::{
    activities::{Member, Outcome, Target, probes},
    domain::{
        code::Code,
        fault::Fault,
        question::{Question, Topic},
    },
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const QUESTIONS_AT_ONCE: usize = 16;
const LOG_LINES: usize = 200;

/// Never ends.
pub async fn answer_questions(worker: Arc<WorkerContext>) {
    let turns = Arc::new(Semaphore::new(QUESTIONS_AT_ONCE));
    let mut answering = JoinSet::new();
    loop {
        let turn = turns.clone().acquire_owned().await;
        while answering.try_join_next().is_some() {}
        // The heartbeat reports a Redis that is away.
        let Ok(Some(asked)) = worker.store.take_question().await else {
            tokio::time::sleep(POLL_INTERVAL).await;
            continue;
        };
        let worker = worker.clone();
        answering.spawn(async move {
            let answer = answer(&worker, &asked.question)
                .await
                .map_err(|fault| fault.cause().into());
            // If this write fails, the front end says that no answer came.
            let _ = worker.store.give_answer(&asked.id, &answer).await;
            drop(turn);
        });
    }
}

async fn answer(worker: &WorkerContext, question: &Question) -> Outcome<Value> {
    let no_server = || Fault::rejected(Code::ServerMissing, "the machine has no server");
    let machine = worker
        .store
        .machine(&question.machine)
        .await?
        .ok_or_else(no_server)?;
    let host = machine.phase.host().ok_or_else(no_server)?;
    let target = Target {
        machine: &machine.id,
        spec: &machine.spec,
        host,
    };
    let hosts = &*worker.activities.hosts;
    Ok(match question.topic {
        Topic::KubeletLog => json!(probes::kubelet_log(hosts, target, LOG_LINES).await?),
        Topic::Console => {
            let log = worker
                .cloud()
                .console_log(&machine.spec.region, &host.server)
                .await?;
            json!(log.lines().collect::<Vec<_>>())
        }
        Topic::Login => json!(hosts.login(target).await?),
        Topic::Pods => {
            let bound = machine.phase.binding().map(|binding| &binding.cluster);
            let last_joined = host.stamp.as_ref().map(|stamp| &stamp.cluster);
            match bound.or(last_joined) {
                Some(cluster) => json!(
                    worker
                        .activities
                        .clusters
                        .pods(Member { target, cluster })
                        .await?
                ),
                None if host.was_found => {
                    return Err(Fault::rejected(Code::Imported, "its cluster is not known"));
                }
                None => json!([]),
            }
        }
    })
}

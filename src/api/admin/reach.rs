//! What only a worker can find out about a machine: its logs, its pods, and how to sign in to it.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    Admin, Refusal,
    advice::for_a_shell,
    views::{Log, LogState},
};
use crate::{
    activities::JobKind,
    domain::{
        ids::MachineId,
        lifecycle::WorkflowKind,
        question::{LogSource, Login, Question, Topic},
        text,
    },
    store::{
        self,
        machines::describe::{MachineDetails, OperationDetails},
        processes::questions::Answer,
    },
};

/// Longer than a worker waits for a server or a cluster, and shorter than a command waits for us.
const PATIENCE: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RESET_OUTPUT: &str = "reset hook output";

impl Admin {
    pub(super) async fn ask_worker<T: DeserializeOwned>(
        &self,
        machine: &MachineId,
        topic: Topic,
    ) -> store::Result<Answer<T>> {
        let store = &self.api.store;
        if !store.registry().await?.has_workers() {
            return Ok(Err("no worker is alive".into()));
        }
        let id = store
            .ask(
                Question {
                    machine: machine.clone(),
                    topic,
                },
                PATIENCE,
            )
            .await?;
        let give_up_at = Instant::now() + PATIENCE;
        while Instant::now() < give_up_at {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Some(answer) = store.take_answer(&id).await? {
                return Ok(answer);
            }
        }
        Ok(Err(format!(
            "no worker answered within {}",
            text::format_duration(PATIENCE)
        )))
    }

    pub async fn login(&self, name: &str) -> Result<Login, Refusal> {
        let details = self.details_of(name).await?;
        if !details.has_server() {
            return Err(Refusal::NotFound(format!(
                "{} has no server now",
                details.id
            )));
        }
        let answer = self.ask_worker(&details.id, Topic::Login).await?;
        answer
            .map_err(|why| Refusal::Unreachable(format!("{} cannot be reached: {why}", details.id)))
    }

    pub async fn log(&self, name: &str, source: Option<LogSource>) -> Result<Log, Refusal> {
        let details = self.details_of(name).await?;
        let hook_run = on_latest_server(&details)
            .iter()
            .rfind(|operation| has_run_hook(operation));
        let source = source.unwrap_or(if hook_run.is_some() {
            LogSource::Hook
        } else {
            LogSource::Console
        });
        let topic = match source {
            LogSource::Hook => return hook_log(&details, hook_run),
            LogSource::Kubelet => Topic::KubeletLog,
            LogSource::Console => Topic::Console,
        };
        let machine = details.id.to_string();
        let title = source.evidence_title();
        if !details.has_server() {
            let none = || {
                Refusal::NotFound(format!(
                    "{machine} has no server now, and no {title} was saved"
                ))
            };
            return saved_log(&details, source, "it has no server now").ok_or_else(none);
        }
        match self.ask_worker(&details.id, topic).await? {
            Ok(lines) => Ok(Log {
                machine,
                source,
                lines,
                state: LogState::Live,
                note: format!("The end of the {title}, as it is now."),
            }),
            Err(why) => saved_log(&details, source, &why).ok_or_else(|| {
                Refusal::Unreachable(format!("the {title} of {machine} cannot be read: {why}"))
            }),
        }
    }
}

/// A machine keeps its history through a Delete, and its next Create gets another server.
fn on_latest_server(details: &MachineDetails) -> &[OperationDetails] {
    let operations = &details.operations;
    let create = operations
        .iter()
        .rposition(|operation| operation.workflow.parse() == Ok(WorkflowKind::Create));
    &operations[create.unwrap_or(0)..]
}

fn has_run_hook(operation: &OperationDetails) -> bool {
    let journal = &operation.journal;
    let has_saved = |title| journal.notes.evidence.contains_key(title);
    has_saved(LogSource::Hook.evidence_title())
        || has_saved(RESET_OUTPUT)
        || (operation.workflow == "configure" && operation.ended.is_none())
        || journal.history.iter().any(|event| event.step == "hook")
}

/// A worker saves the end of the output while the hook runs. Nothing more is fetched later, since
/// the blob is gone by then, and without the blob its secrets cannot be found in the output.
fn hook_log(details: &MachineDetails, run: Option<&OperationDetails>) -> Result<Log, Refusal> {
    let machine = details.id.to_string();
    let run = run.ok_or_else(|| Refusal::NotFound(format!("no hook has run on {machine}")))?;
    let notes = &run.journal.notes;
    let hook_output = notes.evidence.get(LogSource::Hook.evidence_title());
    let reset_output = notes
        .evidence
        .get(RESET_OUTPUT)
        .filter(|_| hook_output.is_none());
    let (job, hook) = if reset_output.is_some() {
        (JobKind::Reset, "reset hook")
    } else {
        (JobKind::Hook, "hook")
    };

    let mut note = format!(
        "The end of the {hook}'s output, from the {} of {} UTC.",
        run.workflow,
        text::format_time(run.accepted)
    );
    if let Some(settings) = notes.settings.as_ref().filter(|_| details.has_server()) {
        let path = format!("{}/output", job.folder(&settings.hook, &run.id));
        note = format!(
            "{note} For all of it, secrets included, run `bigfleet-ovh ssh {} -- sudo cat {}`.",
            for_a_shell(&machine),
            for_a_shell(&for_a_shell(&path)),
        );
    }
    let output = hook_output.or(reset_output).map_or("", String::as_str);
    let lines = output.lines().map(Into::into).collect();
    Ok(Log {
        machine,
        source: LogSource::Hook,
        lines,
        state: if run.ended.is_none() {
            LogState::Live
        } else {
            LogState::Ended
        },
        note,
    })
}

/// What a clean-up or a repair saved, for when the log cannot be read now.
fn saved_log(details: &MachineDetails, source: LogSource, why_not_live: &str) -> Option<Log> {
    let title = source.evidence_title();
    let mut newest_first = on_latest_server(details).iter().rev();
    let (saved_at, saved) = newest_first.find_map(|operation| {
        Some((
            operation.accepted,
            operation.journal.notes.evidence.get(title)?,
        ))
    })?;
    Some(Log {
        machine: details.id.to_string(),
        source,
        lines: saved.lines().map(Into::into).collect(),
        state: if details.has_server() {
            LogState::Unreachable
        } else {
            LogState::Ended
        },
        note: format!(
            "The {title} as it was saved at {} UTC. It cannot be read now: {why_not_live}.",
            text::format_time(saved_at)
        ),
    })
}

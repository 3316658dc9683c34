//! The admin API's views, as text for a terminal.

use std::time::Duration;

use crate::{
    api::admin::views::{
        Attention, Description, Offering, Operation, Overview, Process, Queue, Stuck,
    },
    cli::output::{say, table},
    domain::{Millis, elapsed, lifecycle::State, text},
    store::audit::AuditEntry,
};

const SUBJECTS_SHOWN: usize = 4;

fn span(millis: Millis) -> String {
    text::span(Duration::from_millis(millis))
}

pub fn attention(Attention { now, stuck }: &Attention) {
    if stuck.is_empty() {
        say!("Nothing needs attention.");
    }
    for (at, group) in stuck.iter().enumerate() {
        say!(
            "{}{}: {}, {}",
            if at > 0 { "\n" } else { "" },
            group.code,
            group.what(),
            toll(group, *now)
        );
        cause_and_cure(group);
        let ids: Vec<_> = group
            .subjects
            .iter()
            .take(SUBJECTS_SHOWN)
            .map(crate::domain::finding::Subject::id)
            .collect();
        let more = Some(group.count - ids.len())
            .filter(|more| *more > 0)
            .map(|more| format!(" and {} more", text::thousands(more)));
        say!(
            "  which  {}{}",
            text::printable(&ids.join(", ")),
            more.unwrap_or_default()
        );
    }
}

fn toll(group: &Stuck, now: Millis) -> String {
    let cost = (group.usd_per_hour > 0.0).then(|| {
        format!(
            ", {}/h, {} so far",
            text::usd(group.usd_per_hour),
            text::usd(group.usd_so_far)
        )
    });
    format!(
        "for {}{}",
        text::span(elapsed(group.since, now)),
        cost.unwrap_or_default()
    )
}

fn cause_and_cure(group: &Stuck) {
    say!(
        "  cause  {}\n  next   {}",
        text::printable(&group.cause),
        group.next_step
    );
}

pub fn status(view: &Overview) {
    let backend = view
        .processes
        .first()
        .map_or("unknown", |process| &process.backend);
    say!(
        "Provider   {} on the {backend} backend, as of {} UTC",
        view.provider,
        text::moment(view.now)
    );
    say!(
        "Store      {}",
        view.obstacle.as_deref().unwrap_or("takes calls")
    );
    let counts = view
        .machines
        .iter()
        .filter(|(_, count)| **count > 0)
        .map(|(state, count)| format!("{} {state}", text::thousands(*count)));
    say!(
        "Machines   {}",
        Some(counts.collect::<Vec<_>>().join(", "))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| "none".into())
    );
    say!("Spend      {} an hour", text::usd(view.spend_usd_per_hour));
    if let Some(rate) = &view.exchange_rate {
        say!("Euro       {}", rate.in_words(view.now));
    }
    say!("Queue      {}", queue_in_brief(&view.queue));
    let workers = view
        .processes
        .iter()
        .filter(|process| process.concurrency > 0)
        .count();
    let front_ends = view
        .processes
        .iter()
        .filter(|process| process.role != "worker")
        .count();
    say!(
        "Processes  {} ({workers} working, {front_ends} serving)",
        view.processes.len()
    );
    match view.stuck.iter().map(|group| group.count).sum::<usize>() {
        0 => say!("Attention  nothing needs it"),
        count => say!(
            "Attention  needed by {}; see `bigfleet-ovh stuck`",
            text::thousands(count)
        ),
    }
}

fn queue_in_brief(queue: &Queue) -> String {
    let mut parts: Vec<_> = queue
        .total
        .by_name()
        .map(|(name, count)| format!("{} {name}", text::thousands(count)))
        .into();
    parts.extend(
        (queue.total.ready > 0)
            .then(|| format!("the oldest ready for {}", span(queue.oldest_ready_ms))),
    );
    parts.extend(
        queue
            .paused
            .iter()
            .map(|(workflow, pause)| format!("{workflow} paused by {} ({})", pause.who, pause.why)),
    );
    parts.join(", ")
}

pub fn queue(queue: &Queue) {
    say!("{}", queue_in_brief(queue));
    if !queue.steps.is_empty() {
        say!();
        table(
            "",
            [
                "WORKFLOW",
                "STEP",
                ">READY",
                ">RUNNING",
                ">WAITING",
                ">RETRYING",
                ">PARKED",
                ">OLDEST",
            ],
            queue.steps.iter().map(|line| {
                let [ready, running, waiting, retrying, parked] =
                    line.counts.by_name().map(|(_, count)| count.to_string());
                [
                    line.workflow.clone(),
                    line.step.clone(),
                    ready,
                    running,
                    waiting,
                    retrying,
                    parked,
                    span(line.oldest_ms),
                ]
            }),
        );
    }
}

pub fn processes(processes: &[Process]) {
    table(
        "",
        ["PROCESS", "ROLE", ">RUNNING", ">ROOM", ">UP", "VERSION"],
        processes.iter().map(|it| {
            let role = format!("{}{}", it.role, if it.leads { " (leader)" } else { "" });
            [
                it.id.clone(),
                role,
                it.running.to_string(),
                it.concurrency.to_string(),
                span(it.uptime_ms),
                it.version.clone(),
            ]
        }),
    );
}

pub fn offerings(offerings: &[Offering]) {
    table(
        "",
        [
            "OFFERING",
            ">SLOTS",
            ">FREE",
            ">IN USE",
            ">FAILED",
            ">PRICE/H",
            ">SPEND/H",
            "WITHDRAWN",
        ],
        offerings.iter().map(|it| {
            let [free, failed] = [State::Speculative, State::Failed]
                .map(|state| it.machines.get(&state).copied().unwrap_or(0));
            let in_use = it.machines.values().sum::<usize>() - free - failed;
            let withdrawn = it
                .withdrawn_because
                .as_ref()
                .filter(|_| it.withdrawn > 0)
                .map_or("-".into(), |why| format!("{}: {why}", it.withdrawn));
            let [price, spend] = [it.usd_per_hour, it.spend_usd_per_hour].map(text::usd);
            [
                it.id.clone(),
                it.slots.to_string(),
                free.to_string(),
                in_use.to_string(),
                failed.to_string(),
                price,
                spend,
                withdrawn,
            ]
        }),
    );
}

pub fn audit(entries: &[AuditEntry]) {
    if entries.is_empty() {
        return say!("No order has been given, and no server deleted.");
    }
    table(
        "",
        ["WHEN (UTC)", "WHO", "ORDER", "SUBJECT", "WHY"],
        entries.iter().map(|it| {
            [
                text::moment(it.at),
                it.who.clone(),
                it.action.clone(),
                it.subject.clone(),
                it.why.clone(),
            ]
        }),
    );
}

pub fn description(view: &Description) {
    say!(
        "{:<10}  {}{}",
        "Machine",
        view.id,
        if view.is_retired { " (retired)" } else { "" }
    );
    for (name, value) in view.facts() {
        say!("{name:<10}  {value}");
    }
    for it in &view.operations {
        operation(it, view.now);
    }
    // Last, so that it is what stays on the screen.
    for group in &view.stuck {
        say!(
            "\nNeeds attention: {}, {}",
            group.code,
            toll(group, view.now)
        );
        cause_and_cure(group);
    }
}

fn operation(operation: &Operation, now: Millis) {
    say!(
        "\n{} {}, accepted {} UTC: {}",
        operation.workflow,
        operation.id,
        text::moment(operation.accepted),
        operation.summary(now)
    );
    if !operation.history.is_empty() {
        table(
            "  ",
            ["TIME", "STEP", "WHAT", ">TOOK", "WORKER", "DETAIL"],
            operation.history.iter().map(|it| {
                [
                    text::time_of_day(it.at),
                    it.step.clone(),
                    it.what.to_string(),
                    span(it.took_ms),
                    it.worker.clone(),
                    it.detail.clone(),
                ]
            }),
        );
    }
    if let Some(error) = operation.untold_error() {
        say!("  error: {error}");
    }
    for (title, evidence) in &operation.evidence {
        say!("  {title}:\n    | {}", evidence.replace('\n', "\n    | "));
    }
}

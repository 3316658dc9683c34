//! The admin API's views, as text for a terminal.

use crate::{
    api::admin::{
        views::{
            Description, Offering, Operation, Overview, Process, Queue, Shard, Shards, Stuck,
            StuckSubject,
        },
        wording::{counts_in_words, span},
    },
    cli::output::{say, table},
    domain::{Millis, elapsed, lifecycle::State, text},
    store::audit::AuditEntry,
};

const MAX_SUBJECTS: usize = 4;

pub fn findings(stuck: &[Stuck], now: Millis) {
    if stuck.is_empty() {
        say!("Nothing needs attention.");
    }
    for (index, group) in stuck.iter().enumerate() {
        if index > 0 {
            say!();
        }
        say!(
            "{}: {}, {}",
            group.code,
            group.what(),
            age_and_cost(group, now)
        );
        print_cause_and_next_step(group);
        let in_words = |stuck: &StuckSubject| match stuck.remark(group.code) {
            Some(remark) => format!("{} ({remark})", stuck.subject.id()),
            None => stuck.subject.id().to_owned(),
        };
        let ids: Vec<_> = group
            .subjects
            .iter()
            .take(MAX_SUBJECTS)
            .map(in_words)
            .collect();
        let shown = text::printable(&ids.join(", "));
        match group.count - ids.len() {
            0 => say!("  which  {shown}"),
            more => {
                let way_to_all = if group.states.is_empty() {
                    String::new()
                } else {
                    format!("; see `bigfleet-ovh list --finding {}`", group.id)
                };
                say!(
                    "  which  {shown} and {} more{way_to_all}",
                    text::thousands(more)
                );
            }
        }
    }
}

fn age_and_cost(group: &Stuck, now: Millis) -> String {
    let age = text::format_duration(elapsed(group.since, now));
    if group.usd_per_hour > 0.0 {
        let hourly = text::usd(group.usd_per_hour);
        let so_far = text::usd(group.usd_so_far);
        format!("for {age}, {hourly}/h, {so_far} so far")
    } else {
        format!("for {age}")
    }
}

fn print_cause_and_next_step(group: &Stuck) {
    say!("  cause  {}", text::printable(&group.cause));
    for shared in &group.shared {
        say!("  shared {}", text::printable(&shared.text));
    }
    say!("  next   {}", text::printable(&group.next_step));
}

pub fn status(view: &Overview) {
    let backend = view
        .processes
        .first()
        .map_or("unknown", |process| &process.backend);
    say!(
        "Provider   {} on the {backend} backend, as of {} UTC",
        view.provider,
        text::format_time(view.now)
    );
    say!(
        "Store      {}",
        view.obstacle.as_deref().unwrap_or("takes calls")
    );
    say!("Machines   {}", counts_in_words(&view.machines));
    say!("Spend      {}", view.spend_in_words());
    if let Some(rate) = &view.exchange_rate {
        say!("Euro       {}", rate.in_words(view.now));
    }
    say!("Queue      {}", queue_in_brief(&view.queue));
    say!("Shards     {}", shards_in_brief(view));
    say!("Upkeep     {}", view.upkeep_in_words());
    for notice in view.rolls.notices() {
        say!("           {notice}");
    }
    say!("Processes  {}", processes_in_brief(&view.processes));
    credentials(view);
    match view.stuck.iter().map(|group| group.count).sum::<usize>() {
        0 => say!("Attention  nothing needs it"),
        count => say!(
            "Attention  needed by {}; see `bigfleet-ovh stuck`",
            text::thousands(count)
        ),
    }
}

pub fn credentials(view: &Overview) {
    for process in &view.processes {
        if let Some(credential) = process.credential_in_words(view.now) {
            say!(
                "Credential {}: {}",
                process.id,
                text::printable(&credential)
            );
        }
    }
}

fn shards_in_brief(view: &Overview) -> String {
    let in_brief = |shard: &Shard| {
        let in_use = text::thousands(shard.in_use());
        format!("{} ({in_use} in use)", text::printable(&shard.id))
    };
    let shards: Vec<_> = view.shards.iter().map(in_brief).collect();
    if shards.is_empty() {
        "none has called".into()
    } else {
        text::list_up_to(&shards, MAX_SUBJECTS)
    }
}

fn processes_in_brief(processes: &[Process]) -> String {
    let working = processes
        .iter()
        .filter(|process| process.is_worker())
        .count();
    let serving = processes
        .iter()
        .filter(|process| process.role != "worker")
        .count();
    format!("{} ({working} working, {serving} serving)", processes.len())
}

fn queue_in_brief(queue: &Queue) -> String {
    let mut parts = Vec::new();
    for (name, count) in queue.total.by_name() {
        parts.push(format!("{} {name}", text::thousands(count)));
    }
    if queue.total.ready > 0 {
        parts.push(format!(
            "the oldest ready for {}",
            span(queue.oldest_ready_ms)
        ));
    }
    for (workflow, pause) in &queue.paused {
        parts.push(format!(
            "{workflow} paused by {} ({})",
            pause.who, pause.why
        ));
    }
    parts.join(", ")
}

pub fn queue(queue: &Queue) {
    say!("{}", queue_in_brief(queue));
    if queue.steps.is_empty() {
        return;
    }
    let headings = [
        "WORKFLOW",
        "STEP",
        ">READY",
        ">RUNNING",
        ">WAITING",
        ">RETRYING",
        ">PARKED",
        ">OLDEST",
    ];
    let rows = queue.steps.iter().map(|step| {
        [
            step.workflow.clone(),
            step.step.clone(),
            step.counts.ready.to_string(),
            step.counts.running.to_string(),
            step.counts.waiting.to_string(),
            step.counts.retrying.to_string(),
            step.counts.parked.to_string(),
            span(step.oldest_ms),
        ]
    });
    say!();
    table("", headings, rows);
}

pub fn processes(processes: &[Process]) {
    let headings = ["PROCESS", "ROLE", ">RUNNING", ">ROOM", ">UP", "VERSION"];
    let rows = processes.iter().map(|process| {
        let leader_mark = if process.leads { " (leader)" } else { "" };
        [
            process.id.clone(),
            format!("{}{leader_mark}", process.role),
            process.running.to_string(),
            process.concurrency.to_string(),
            span(process.uptime_ms),
            process.version.clone(),
        ]
    });
    table("", headings, rows);
}

pub fn offerings(offerings: &[Offering]) {
    let headings = [
        "OFFERING",
        ">SLOTS",
        ">FREE",
        ">IN USE",
        ">FAILED",
        ">PRICE/H",
        ">SPEND/H",
        "WITHDRAWN",
        "NOTES",
    ];
    let rows = offerings.iter().map(|offering| {
        let count = |state: State| offering.machines.get(&state).copied().unwrap_or(0);
        let free = count(State::Speculative);
        let failed = count(State::Failed);
        let in_use = offering.machines.values().sum::<usize>() - free - failed;
        let withdrawn = match &offering.withdrawn_because {
            Some(why) if offering.withdrawn > 0 => format!("{}: {why}", offering.withdrawn),
            _ => "-".into(),
        };
        [
            offering.id.clone(),
            offering.slots.to_string(),
            free.to_string(),
            in_use.to_string(),
            failed.to_string(),
            text::usd(offering.usd_per_hour),
            text::usd(offering.spend_usd_per_hour),
            withdrawn,
            offering.traits_in_words(),
        ]
    });
    table("", headings, rows);
}

pub fn shards(Shards { now, shards }: &Shards) {
    if shards.is_empty() {
        say!("No shard has called.");
        return;
    }
    let rows = shards.iter().map(|shard| {
        [
            shard.id.clone(),
            shard.free_in_words(),
            shard.in_use().to_string(),
            shard.count(State::Failed).to_string(),
            shard.last_list_in_words(*now),
        ]
    });
    table(
        "",
        ["SHARD", ">FREE", ">IN USE", ">FAILED", "LAST LIST"],
        rows,
    );
}

pub fn audit(entries: &[AuditEntry]) {
    if entries.is_empty() {
        say!("No order has been given, and no server deleted.");
        return;
    }
    let rows = entries.iter().map(|entry| {
        [
            text::format_time(entry.at),
            entry.who.clone(),
            entry.action.clone(),
            entry.subject.clone(),
            entry.why.clone(),
        ]
    });
    table("", ["WHEN (UTC)", "WHO", "ORDER", "SUBJECT", "WHY"], rows);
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
    for operation in &view.operations {
        print_operation(operation, view.now);
    }
    // The findings come last, so that they stay on the screen.
    for group in &view.stuck {
        say!(
            "\nNeeds attention: {}, {}",
            group.code,
            age_and_cost(group, view.now)
        );
        print_cause_and_next_step(group);
    }
}

fn print_operation(operation: &Operation, now: Millis) {
    say!(
        "\n{} {}, accepted {} UTC: {}",
        operation.workflow,
        operation.id,
        text::format_time(operation.accepted),
        operation.summary(now)
    );
    if !operation.history.is_empty() {
        table(
            "  ",
            ["TIME", "STEP", "WHAT", ">TOOK", "WORKER", "DETAIL"],
            operation.history.iter().map(|event| {
                [
                    text::time_of_day(event.at),
                    event.step.clone(),
                    event.what.to_string(),
                    span(event.took_ms),
                    event.worker.clone(),
                    event.detail.clone(),
                ]
            }),
        );
    }
    if let Some(error) = operation.error_not_in_history() {
        say!("  error: {error}");
    }
    for (title, evidence) in &operation.evidence {
        say!("  {title}:\n    | {}", evidence.replace('\n', "\n    | "));
    }
}

//! One checker for each promise in `docs/promises.md`.

mod tests;
mod upkeep;

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use tonic::Code;

use super::{
    history::{
        Deadline, Ended, Failure, Harm, History, ServerHistory, ShardView, field, is_refusal,
    },
    rig::{ENDLESS_FLAVOR, SCARCE_FLAVOR},
};
use crate::support::{
    model_shard::{BLOB_MARK, Exchange},
    *,
};

/// For a worker to notice a deadline and commit the failure.
const DEADLINE_SLACK_MS: i64 = 5000;

/// For the machines that a restore has set back to be found out.
const RESTORE_AFTERMATH_MS: i64 = 10_000;
/// From the time that is noted for a call to its acknowledgement, while nothing else is being
/// harmed.
const SENDING_MS: i64 = 5000;
/// After this many in a row, a step is set aside.
const MAX_TAKEOVERS: usize = 5;
const TAKEOVER: &str = "took over an operation whose lease ran out";

impl Harm {
    /// How much of that time had an outage in it, by the run's own clock.
    fn outage_ms(&self, during: &Range<i64>) -> i64 {
        let is_out = |at: &i64| self.outages.iter().any(|outage| outage.contains(at));
        during
            .clone()
            .step_by(100)
            .filter(is_out)
            .map(|_| 100)
            .sum()
    }

    fn follows_a_restore(&self, at: i64) -> bool {
        self.restores
            .iter()
            .any(|restore| (restore.start..restore.end + RESTORE_AFTERMATH_MS).contains(&at))
    }
}

type Checker = fn(&History) -> Vec<String>;

const PROMISES: [(&str, Checker); 13] = [
    ("Fenced", fenced),
    ("Settles", settles),
    ("Survives", survives),
    ("One server", one_server),
    ("Hook once", hook_once),
    ("Spares the living", spares_the_living),
    ("Shard agrees", shard_agrees),
    ("Own machines", own_machines),
    ("Quiet", quiet),
    ("Secret", secret),
    ("Counted once", counted_once),
    ("No dip", upkeep::no_dip),
    ("No stampede", upkeep::no_stampede),
];

/// Each broken promise, with the first few breaches.
pub fn broken(history: &History) -> Vec<(&'static str, Vec<String>)> {
    let checked = PROMISES
        .map(|(name, check)| (name, check(history).into_iter().take(5).collect::<Vec<_>>()));
    checked
        .into_iter()
        .filter(|(_, breaches)| !breaches.is_empty())
        .collect()
}

impl History {
    /// The failure's own word is not enough: the logs must show each takeover.
    fn lost_five_workers(&self, failure: &Failure<'_>) -> bool {
        let takeovers = self.log_lines().filter(|line| {
            line.contains(TAKEOVER) && field(line, " operation=") == failure.operation
        });
        failure.words.contains("[kills-workers: ") && takeovers.count() >= MAX_TAKEOVERS
    }

    /// One case has no cure. The shard missed the reply to a Configure that went on to succeed, and
    /// nothing tells that node from any other that serves pods. And a stop of repairs is for a person.
    pub fn disagreements(&self, views: &[ShardView]) -> Vec<String> {
        let has_no_cure = |id: &String| {
            self.left_unrepaired.contains(id)
                || self
                    .lost_replies()
                    .any(|lost| lost.machine == *id && lost.kind == CallKind::Configure)
        };
        let mut found = Vec::new();
        for view in views {
            let ids: HashSet<_> = view.theirs.keys().chain(view.ours.keys()).collect();
            for id in ids {
                let states = (view.theirs.get(id), view.ours.get(id));
                let is_excused = match states {
                    (Some(Failed), Some(Configured)) => has_no_cure(id),
                    (Some(Failed), Some(Draining)) => self.in_blocked_rolls.contains(id),
                    _ => false,
                };
                if states.0 != states.1 && !is_excused {
                    found.push(format!("the shard's view and ours of {id}: {states:?}"));
                }
            }
        }
        found
    }

    fn has_server(&self, machine: &str, predicate: fn(&ServerHistory) -> bool) -> bool {
        self.servers
            .iter()
            .any(|server| server.machine == machine && predicate(server))
    }
}

/// A stale lease that could write would show as a step done twice in one journal.
fn fenced(history: &History) -> Vec<String> {
    let passed = history
        .replays
        .iter()
        .filter(|code| matches!(code, Code::Ok | Code::Aborted | Code::NotFound));
    let repeats_a_step = |ended: &Ended| {
        let distinct: HashSet<_> = ended.steps_done.iter().collect();
        distinct.len() < ended.steps_done.len()
    };
    let forked = history
        .ended
        .iter()
        .filter(|(_, ended)| repeats_a_step(ended));
    passed
        .map(|code| format!("a used token got {code:?}"))
        .chain(forked.map(|operation| format!("{operation:?}")))
        .collect()
}

/// The product's own deadline excuses nothing. Time with no worker counts only as far as the run
/// itself caused it.
fn settles(history: &History) -> Vec<String> {
    let is_in_time = |ended: &Ended, deadline: &Deadline| {
        let due = ended.life.start + deadline.timeout_ms + deadline.moved_for_other_reasons_ms;
        deadline.at <= due + deadline.moved_with_no_worker_ms
            && ended.life.end <= due + history.harm.outage_ms(&ended.life) + DEADLINE_SLACK_MS
    };
    let is_sound = |ended: &Ended| {
        ended
            .deadline
            .as_ref()
            .is_none_or(|deadline| is_in_time(ended, deadline))
            && ended.error.as_ref().is_none_or(|error| !error.is_empty())
    };
    let may_be_forgotten = |sent_at: i64, call: &Exchange| {
        history
            .harm
            .restores
            .iter()
            .any(|restore| (restore.start - SENDING_MS..restore.end).contains(&sent_at))
            || history.harm.machines_with_lost_keys.contains(&call.machine)
    };
    let calls = history.exchanges.iter().chain(&history.harm.calls);
    let mut breaches = Vec::new();
    for (sent_at, call) in calls {
        let Ok(operation_id) = &call.answer else {
            continue;
        };
        let ended = history.ended.get(operation_id);
        let is_settled = match ended {
            Some(ended) => is_sound(ended),
            None => may_be_forgotten(*sent_at, call),
        };
        if !is_settled {
            breaches.push(format!("{:?}", (sent_at, call, ended)));
        }
    }
    breaches
}

/// Only harm to its own server or record may fail a machine, or have a call to it refused.
fn survives(history: &History) -> Vec<String> {
    let refusals = history.exchanges.iter().filter_map(|(at, exchange)| {
        let (_, words) = exchange
            .answer
            .as_ref()
            .err()
            .filter(|(code, _)| is_refusal(*code))?;
        Some(Failure {
            at: *at,
            machine: &exchange.machine,
            operation: None,
            words,
        })
    });
    let is_excused = |failure: &Failure<'_>| {
        history.has_server(failure.machine, |server| server.was_harmed)
            || history
                .harm
                .machines_with_lost_keys
                .contains(failure.machine)
            || failure.machine.contains(ENDLESS_FLAVOR)
            || history.harm.follows_a_restore(failure.at)
            || history.lost_five_workers(failure)
            || (failure.words.contains("[forgotten: ")
                && history
                    .lost_replies()
                    .any(|lost| lost.machine == failure.machine))
            || (failure.words.contains("server-lost")
                && history.has_server(failure.machine, |server| server.was_deleted_by_lost_work))
    };
    // A shard that has missed some Lists may call about a machine that a roll has taken away.
    let refusals = refusals.filter(|refusal| {
        !history
            .harm
            .machines_ordered_rolled
            .contains(refusal.machine)
    });
    let unexplained = history
        .failures()
        .into_iter()
        .chain(refusals)
        .filter(|failure| !is_excused(failure));
    unexplained.map(|failure| format!("{failure:?}")).collect()
}

fn one_server(history: &History) -> Vec<String> {
    let is_recorded = |server: &ServerHistory| {
        history
            .machines
            .get(&server.machine)
            .is_some_and(|(_, host)| host.as_ref() == Some(&server.id))
    };
    let has_host = |machine: &String| {
        history
            .machines
            .get(machine)
            .is_some_and(|(_, host)| host.is_some())
    };
    let leaked = history.servers.iter().filter(|server| {
        server.is_live
            && !is_recorded(server)
            && (has_host(&server.machine) || !history.reported.contains(&server.id))
    });
    let is_live = |id: &String| {
        history
            .servers
            .iter()
            .any(|server| server.is_live && server.id == *id)
    };
    let without_server = history.machines.iter().filter(|(_, (state, host))| {
        matches!(state, Idle | Configured) && !host.as_ref().is_some_and(is_live)
    });
    leaked
        .map(|server| format!("leaked: {server:?}"))
        .chain(without_server.map(|machine| format!("no server: {machine:?}")))
        .collect()
}

/// Each Configure has a blob of its own.
fn hook_once(history: &History) -> Vec<String> {
    let mut seen = HashSet::new();
    let runs = history.servers.iter().flat_map(|server| &server.hook_runs);
    runs.filter(|blob| !seen.insert(*blob))
        .map(|blob| format!("run again: {}", String::from_utf8_lossy(blob)))
        .collect()
}

fn spares_the_living(history: &History) -> Vec<String> {
    let killed = history
        .servers
        .iter()
        .filter(|server| server.was_deleted_with_pods)
        .map(|server| format!("deleted with pods: {} of {}", server.id, server.machine));
    let is_wrongly_lost = |failure: &Failure<'_>| {
        let was_deleted_since_a_backup = history.harm.follows_a_restore(failure.at)
            && history.has_server(failure.machine, |server| !server.is_live);
        let was_deleted_by_the_run = history.has_server(failure.machine, |server| {
            server.was_deleted_by_outsider || server.was_deleted_by_lost_work
        });
        failure.words.contains("server-lost")
            && !was_deleted_by_the_run
            && !was_deleted_since_a_backup
    };
    let wrongly_lost = history.failures().into_iter().filter(is_wrongly_lost);
    killed
        .chain(wrongly_lost.map(|failure| format!("declared lost: {failure:?}")))
        .collect()
}

fn shard_agrees(history: &History) -> Vec<String> {
    history.disagreements(&history.shards)
}

/// A restore undoes calls, so it starts the account of who has bought what afresh.
fn own_machines(history: &History) -> Vec<String> {
    let mut breaches = Vec::new();
    // A Create that had no reply may have taken effect, so a machine can have several.
    let mut possible_buyers = HashMap::<&str, Vec<&str>>::new();
    for (at, call) in &history.exchanges {
        if history.harm.follows_a_restore(*at) {
            possible_buyers.clear();
            continue;
        }
        let buyers = possible_buyers.entry(&call.machine).or_default();
        match (call.kind, &call.answer) {
            (CallKind::Create, Ok(_)) => *buyers = vec![call.shard()],
            (CallKind::Create, Err((code, _)))
                if *code != Code::PermissionDenied && !buyers.is_empty() =>
            {
                buyers.push(call.shard())
            }
            (_, Ok(_)) if !buyers.is_empty() && !buyers.contains(&call.shard()) => {
                breaches.push(format!("{buyers:?} bought the machine of {call:?}"));
            }
            _ => {}
        }
    }
    let (flavor, count) = SCARCE_FLAVOR;
    if history.peak_scarce_machines > count {
        breaches.push(format!(
            "{} machines of {flavor} had servers",
            history.peak_scarce_machines
        ));
    }
    breaches
}

fn quiet(history: &History) -> Vec<String> {
    history.moved_while_quiet.clone()
}

fn secret(history: &History) -> Vec<String> {
    // The last is how every OpenSSH private key begins.
    let leaks = |text: &str| {
        [BLOB_MARK, "PRIVATE KEY", "b3BlbnNzaC1rZXktdjE"]
            .iter()
            .any(|secret| text.contains(secret))
    };
    history
        .texts
        .iter()
        .filter(|(_, text)| leaks(text))
        .map(|(place, _)| format!("a secret is in {place}"))
        .collect()
}

fn counted_once(history: &History) -> Vec<String> {
    let time = &history.server_time;
    let rows = time.compared().into_iter();
    rows.filter(|(_, (booked, simulated))| {
        (booked - simulated).abs() > simulated / 100.0 + time.slack
    })
    .map(|(name, (booked, simulated))| {
        format!("{name}: {booked:.1} s were booked, of {simulated:.1} s")
    })
    .collect()
}

//! One checker for each promise in `docs/promises.md`, and a bad history that each must reject.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use serde_json::Value;
use tonic::Code;

use super::faults::ENDLESS_FLAVOR;
use crate::support::{
    model_shard::{BLOB_MARK, Exchange},
    *,
};

/// For a worker to notice a deadline and commit the failure.
const DEADLINE_SLACK_MS: i64 = 5000;

/// For the machines that a restore has set back to be found out.
const RESTORE_AFTERMATH_MS: i64 = 10_000;
/// From the time that is noted for a call to its acknowledgement, while nothing else is being harmed.
const SENDING_MS: i64 = 5000;
/// After this many in a row, a step is set aside.
const MOST_TAKEOVERS: usize = 5;
const TAKEOVER: &str = "took over an operation whose lease ran out";

/// In milliseconds, on the clock that Redis has too.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// What the run itself did, and so may excuse.
#[derive(Default)]
pub struct Harm {
    /// For people to read. No checker does.
    pub faults: Vec<(jiff::Timestamp, String)>,
    /// When a process or Redis may have been away.
    pub outages: Vec<Range<i64>>,
    /// From each backup to its restore.
    pub restores: Vec<Range<i64>>,
    pub machines_with_lost_keys: HashSet<String>,
    /// Its own calls, as in `History::exchanges`.
    pub calls: Vec<(i64, Exchange)>,
}

#[derive(Default)]
pub struct History {
    pub harm: Harm,
    /// Each with a time just before it was sent.
    pub exchanges: Vec<(i64, Exchange)>,
    /// The answers to tokens that had been used before.
    pub replays: Vec<Code>,
    /// By operation.
    pub ended: HashMap<String, Ended>,
    /// The rest is from the end, once all was quiet.
    pub shard: HashMap<String, State>,
    pub machines: HashMap<String, (State, Option<String>)>,
    pub servers: Vec<ServerLife>,
    pub reported: HashSet<String>,
    pub moved_while_quiet: bool,
    pub texts: Vec<(&'static str, String)>,
}

#[derive(Debug, Default)]
pub struct Ended {
    pub machine: String,
    pub life: Range<i64>,
    /// Absent for an operation of our own, such as walks a lost machine to FAILED.
    pub deadline: Option<Deadline>,
    pub error: Option<String>,
    pub steps_done: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Deadline {
    /// As it stood at the end.
    pub at: i64,
    pub timeout_ms: i64,
    /// How far the operation's own record says that it moved.
    pub moved_with_no_worker_ms: i64,
    pub moved_for_other_reasons_ms: i64,
}

#[derive(Debug)]
pub struct Failure<'a> {
    at: i64,
    machine: &'a str,
    /// `None` for a call that was refused.
    operation: Option<&'a str>,
    words: &'a str,
}

impl Ended {
    /// From the fields of an operation in Redis; `None` if it has not ended.
    pub fn of(fields: &HashMap<String, String>) -> Option<Self> {
        let number = |name: &str| fields.get(name)?.parse::<i64>().ok();
        let json = |name: &str| {
            fields
                .get(name)
                .map_or(Value::Null, |it| serde_json::from_str(it).unwrap())
        };
        let life = number("accepted")?..number("ended")?;
        let journal = json("journal");
        let done = journal["history"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|event| event["what"] == "done");
        let extensions = journal["notes"]["extensions"]
            .as_object()
            .into_iter()
            .flatten();
        let deadline = number("deadline").filter(|at| *at > 0).map(|at| Deadline {
            at,
            timeout_ms: json("terms")["timeout_ms"].as_i64().unwrap(),
            moved_with_no_worker_ms: number("unworked").unwrap_or(0),
            moved_for_other_reasons_ms: extensions.filter_map(|(_, time)| time.as_i64()).sum(),
        });
        Some(Self {
            machine: fields["machine"].clone(),
            life,
            deadline,
            error: (fields["outcome"] == "FAILED")
                .then(|| fields.get("error").cloned().unwrap_or_default()),
            steps_done: done
                .map(|event| event["step"].as_str().unwrap().into())
                .collect(),
        })
    }
}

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

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct ServerLife {
    pub id: String,
    pub machine: String,
    pub is_live: bool,
    pub was_harmed: bool,
    pub was_deleted_by_outsider: bool,
    pub was_deleted_with_pods: bool,
    /// Between a backup and its restore, which brought its record back. Finding that out can wait behind other faults.
    pub was_deleted_by_lost_work: bool,
    pub hook_runs: Vec<Vec<u8>>,
}

type Checker = fn(&History) -> Vec<String>;

const PROMISES: [(&str, Checker); 9] = [
    ("Fenced", fenced),
    ("Settles", settles),
    ("Survives", survives),
    ("One server", one_server),
    ("Hook once", hook_once),
    ("Spares the living", spares_the_living),
    ("Shard agrees", shard_agrees),
    ("Quiet", quiet),
    ("Secret", secret),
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

fn is_refusal(code: Code) -> bool {
    matches!(
        code,
        Code::InvalidArgument | Code::FailedPrecondition | Code::NotFound | Code::Aborted
    )
}

fn field<'a>(log_line: &'a str, name: &str) -> Option<&'a str> {
    log_line.split(name).nth(1)?.split(' ').next()
}

impl History {
    /// From every log too, since a machine can also fail with no call.
    pub fn failures(&self) -> Vec<Failure<'_>> {
        let of_calls = self.ended.iter().filter_map(|(id, ended)| {
            let words = ended.error.as_ref()?;
            Some(Failure {
                at: ended.life.end,
                machine: &ended.machine,
                operation: Some(id),
                words,
            })
        });
        let lines = self.texts.iter().flat_map(|(_, text)| text.lines());
        let logged = lines
            .filter(|line| line.contains("msg=\"operation failed\""))
            .map(|words| {
                let at = field(words, "time=")
                    .unwrap()
                    .parse::<jiff::Timestamp>()
                    .unwrap()
                    .as_millisecond();
                Failure {
                    at,
                    machine: field(words, " machine=").unwrap(),
                    operation: field(words, " operation="),
                    words,
                }
            });
        of_calls.chain(logged).collect()
    }

    /// The failure's own word is not enough: the logs must show each takeover.
    fn lost_five_workers(&self, failure: &Failure<'_>) -> bool {
        let lines = self.texts.iter().flat_map(|(_, text)| text.lines());
        let takeovers = lines.filter(|line| {
            line.contains(TAKEOVER) && field(line, " operation=") == failure.operation
        });
        failure.words.contains("[kills-workers: ") && takeovers.count() >= MOST_TAKEOVERS
    }

    /// Calls whose outcome the shard never learnt.
    pub fn lost_replies(&self) -> impl Iterator<Item = &Exchange> {
        let exchanges = self.exchanges.iter().map(|(_, exchange)| exchange);
        exchanges.filter(|it| {
            it.answer
                .as_ref()
                .is_err_and(|(code, _)| !is_refusal(*code))
        })
    }

    fn has_server(&self, machine: &str, that: fn(&ServerLife) -> bool) -> bool {
        self.servers
            .iter()
            .any(|server| server.machine == machine && that(server))
    }
}

/// A stale lease that could write would show as a step done twice in one journal.
fn fenced(history: &History) -> Vec<String> {
    let passed = history
        .replays
        .iter()
        .filter(|code| matches!(code, Code::Ok | Code::Aborted | Code::NotFound));
    let forked = history
        .ended
        .iter()
        .filter(|(_, it)| it.steps_done.iter().collect::<HashSet<_>>().len() < it.steps_done.len());
    passed
        .map(|code| format!("a used token got {code:?}"))
        .chain(forked.map(|it| format!("{it:?}")))
        .collect()
}

/// The product's own deadline excuses nothing. Time with no worker counts only as far as the run itself caused it.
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
    let acknowledged =
        calls.filter_map(|(at, it)| Some((*at, it, history.ended.get(it.answer.as_ref().ok()?))));
    let unsettled =
        acknowledged.filter(|(at, it, ended)| !ended.map_or(may_be_forgotten(*at, it), is_sound));
    unsettled.map(|it| format!("{it:?}")).collect()
}

/// Only harm to its own server or record may fail a machine, or have a call to it refused.
fn survives(history: &History) -> Vec<String> {
    let refusals = history.exchanges.iter().filter_map(|(at, it)| {
        let (_, words) = it
            .answer
            .as_ref()
            .err()
            .filter(|(code, _)| is_refusal(*code))?;
        Some(Failure {
            at: *at,
            machine: &it.machine,
            operation: None,
            words,
        })
    });
    let is_excused = |failure: &Failure<'_>| {
        history.has_server(failure.machine, |it| it.was_harmed)
            || history
                .harm
                .machines_with_lost_keys
                .contains(failure.machine)
            || failure.machine.contains(ENDLESS_FLAVOR)
            || history.harm.follows_a_restore(failure.at)
            || history.lost_five_workers(failure)
            || (failure.words.contains("server-lost")
                && history.has_server(failure.machine, |it| it.was_deleted_by_lost_work))
    };
    let unexplained = history
        .failures()
        .into_iter()
        .chain(refusals)
        .filter(|failure| !is_excused(failure));
    unexplained.map(|it| format!("{it:?}")).collect()
}

fn one_server(history: &History) -> Vec<String> {
    let is_recorded = |server: &ServerLife| {
        history
            .machines
            .get(&server.machine)
            .is_some_and(|(_, host)| host.as_ref() == Some(&server.id))
    };
    let has_one = |machine: &String| {
        history
            .machines
            .get(machine)
            .is_some_and(|(_, host)| host.is_some())
    };
    let leaked = history.servers.iter().filter(|it| {
        it.is_live
            && !is_recorded(it)
            && (has_one(&it.machine) || !history.reported.contains(&it.id))
    });
    let is_live = |id: &String| {
        history
            .servers
            .iter()
            .any(|server| server.is_live && server.id == *id)
    };
    let hollow = history.machines.iter().filter(|(_, (state, host))| {
        matches!(state, Idle | Configured) && !host.as_ref().is_some_and(is_live)
    });
    leaked
        .map(|it| format!("leaked: {it:?}"))
        .chain(hollow.map(|it| format!("no server: {it:?}")))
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
        .map(|it| format!("deleted with pods: {} of {}", it.id, it.machine));
    let buried = history.failures().into_iter().filter(
        |Failure {
             at, machine, words, ..
         }| {
            let was_deleted_since_a_backup = history.harm.follows_a_restore(*at)
                && history.has_server(machine, |it| !it.is_live);
            words.contains("server-lost")
                && !history.has_server(machine, |it| {
                    it.was_deleted_by_outsider || it.was_deleted_by_lost_work
                })
                && !was_deleted_since_a_backup
        },
    );
    killed
        .chain(buried.map(|it| format!("declared lost: {it:?}")))
        .collect()
}

fn shard_agrees(history: &History) -> Vec<String> {
    let excused: HashSet<_> = history.lost_replies().map(|it| &it.machine).collect();
    let ids: HashSet<_> = history
        .shard
        .keys()
        .chain(history.machines.keys())
        .filter(|id| !excused.contains(id))
        .collect();
    let views = ids.into_iter().map(|id| {
        (
            id,
            history.shard.get(id),
            history.machines.get(id).map(|(state, _)| state),
        )
    });
    views
        .filter(|(_, theirs, ours)| theirs != ours)
        .map(|it| format!("the shard's view and ours: {it:?}"))
        .collect()
}

fn quiet(history: &History) -> Vec<String> {
    history
        .moved_while_quiet
        .then(|| "a record or the revision changed".into())
        .into_iter()
        .collect()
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

#[test]
fn each_checker_rejects_its_own_bad_histories_and_no_other() {
    fn good() -> History {
        let server = ServerLife {
            id: "s".into(),
            machine: "m".into(),
            is_live: true,
            hook_runs: vec![b"1".into()],
            ..ServerLife::default()
        };
        let deadline = Some(Deadline {
            at: 21_000,
            timeout_ms: 1000,
            moved_with_no_worker_ms: 20_000,
            ..Deadline::default()
        });
        let ended = Ended {
            machine: "m".into(),
            life: 0..22_000,
            deadline,
            error: None,
            steps_done: vec!["hook".into()],
        };
        History {
            exchanges: vec![(
                0,
                Exchange {
                    machine: "m".into(),
                    kind: CallKind::Configure,
                    sequence: 1,
                    answer: Ok("op".into()),
                },
            )],
            replays: vec![Code::FailedPrecondition, Code::Unavailable],
            ended: [("op".into(), ended)].into(),
            harm: Harm {
                outages: vec![0..20_000, 5000..10_000],
                ..Harm::default()
            },
            shard: [("m".into(), Configured)].into(),
            machines: [("m".into(), (Configured, Some("s".into())))].into(),
            servers: vec![server],
            ..History::default()
        }
    }
    fn operation(history: &mut History) -> &mut Ended {
        history.ended.get_mut("op").unwrap()
    }
    fn another_server(history: &mut History, machine: &str) {
        history.servers.push(ServerLife {
            id: "t".into(),
            machine: machine.into(),
            is_live: true,
            ..ServerLife::default()
        });
    }
    type Spoil = fn(&mut History);
    let bad: [(&str, Spoil); 17] = [
        ("Fenced", |it| it.replays.push(Code::Ok)),
        ("Fenced", |it| operation(it).steps_done.push("hook".into())),
        ("Settles", |it| it.ended.clear()),
        ("Settles", |it| operation(it).life.end = 60_000),
        ("Settles", |it| it.harm.outages.clear()),
        ("Settles", |it| {
            operation(it).deadline.as_mut().unwrap().at += 1
        }),
        ("Survives", |it| {
            operation(it).error = Some("timed out".into())
        }),
        ("Survives", |it| {
            it.texts.push((
                "a log",
                "time=2026-01-01T00:00:00Z msg=\"operation failed\" machine=m".into(),
            ))
        }),
        ("One server", |it| another_server(it, "m")),
        ("One server", |it| another_server(it, "retired")),
        ("One server", |it| it.servers[0].is_live = false),
        ("Hook once", |it| it.servers[0].hook_runs.push(b"1".into())),
        ("Spares the living", |it| {
            it.servers[0].was_deleted_with_pods = true
        }),
        ("Spares the living", |it| {
            (operation(it).error, it.servers[0].was_harmed) = (Some("[server-lost: ".into()), true)
        }),
        ("Shard agrees", |it| {
            it.shard.extend([("ghost".into(), Idle)])
        }),
        ("Quiet", |it| it.moved_while_quiet = true),
        ("Secret", |it| {
            it.texts.push(("a log", format!("{BLOB_MARK}1")))
        }),
    ];
    assert_eq!(broken(&good()), []);
    for (promise, spoil) in bad {
        let mut history = good();
        spoil(&mut history);
        assert_eq!(
            broken(&history)
                .into_iter()
                .map(|(name, _)| name)
                .collect::<Vec<_>>(),
            [promise]
        );
    }
    for (promise, _) in PROMISES {
        assert!(
            bad.iter().any(|(name, _)| *name == promise)
                && include_str!("../../../docs/promises.md").contains(promise)
        );
    }
}

#[test]
fn a_step_that_was_set_aside_is_excused_only_by_five_takeovers_of_its_operation() {
    for (operation, takeovers, error, is_excused) in [
        ("op", 5, "[kills-workers: ", true),
        ("op", 4, "[kills-workers: ", false),
        ("another", 5, "[kills-workers: ", false),
        ("op", 5, "timed out", false),
    ] {
        let ended = Ended {
            machine: "m".into(),
            error: Some(error.into()),
            ..Ended::default()
        };
        let log = format!("msg={TAKEOVER:?} machine=m operation={operation}\n").repeat(takeovers);
        let history = History {
            ended: [("op".into(), ended)].into(),
            texts: vec![("a log", log)],
            ..History::default()
        };
        assert_eq!(
            survives(&history).is_empty(),
            is_excused,
            "{takeovers} of {operation}: {error}"
        );
    }
}

//! What a run records, for the checkers to judge.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use serde_json::Value;
use tonic::Code;

use super::{budgets::Sample, server_time::ServerTime};
use crate::{
    simulator::Disruption,
    support::{model_shard::Exchange, *},
};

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
    /// From each backup until the store was emptied. Workers act on the restored store before its
    /// restore has ended, and what they do then stands.
    pub undone: Vec<Range<i64>>,
    pub machines_with_lost_keys: HashSet<String>,
    pub machines_ordered_rolled: HashSet<String>,
    /// The calls that the fault injector made, in the form of `History::exchanges`.
    pub calls: Vec<(i64, Exchange)>,
}

#[derive(Default)]
pub struct History {
    pub harm: Harm,
    /// The shard's calls, each with a time just before the call was sent.
    pub exchanges: Vec<(i64, Exchange)>,
    /// The answers to tokens that had been used before.
    pub replays: Vec<Code>,
    /// The most machines of `SCARCE_FLAVOR` that had servers at one time.
    pub peak_scarce_machines: usize,
    /// By operation.
    pub ended: HashMap<String, Ended>,
    /// The rest is from the end, once all was quiet.
    pub shards: Vec<ShardView>,
    pub machines: HashMap<String, (State, Option<String>)>,
    pub servers: Vec<ServerHistory>,
    pub reported: HashSet<String>,
    /// Each field that changed, as it was and as it became.
    pub moved_while_quiet: Vec<String>,
    pub texts: Vec<(&'static str, String)>,
    pub server_time: ServerTime,
    /// Throughout the run, the earliest first.
    pub budget_samples: Vec<Sample>,
    pub disruptions: Vec<Disruption>,
    /// How many nodes each cluster had when a roll began under steady demand.
    pub roll_began_with: HashMap<String, usize>,
    /// The machines that `stuck` shows as left alone, since too many of their cluster's nodes are unhealthy.
    pub left_unrepaired: HashSet<String>,
    /// The machines whose rolls wait for the same reason.
    pub in_blocked_rolls: HashSet<String>,
}

/// Each machine's state, as one shard has it and as we list it to that shard.
pub struct ShardView {
    pub theirs: HashMap<String, State>,
    pub ours: HashMap<String, State>,
}

#[derive(Debug, Default)]
pub struct Ended {
    pub machine: String,
    pub life: Range<i64>,
    /// Absent for the provider's own operations, such as marking a lost machine FAILED.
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
    pub at: i64,
    pub machine: &'a str,
    /// `None` for a call that was refused.
    pub operation: Option<&'a str>,
    pub words: &'a str,
}

impl Ended {
    /// From the fields of an operation in Redis; `None` if it has not ended.
    pub fn of(fields: &HashMap<String, String>) -> Option<Self> {
        let number = |name: &str| fields.get(name)?.parse::<i64>().ok();
        let json = |name: &str| {
            fields
                .get(name)
                .map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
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

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct ServerHistory {
    pub id: String,
    pub machine: String,
    pub is_live: bool,
    pub was_harmed: bool,
    pub was_deleted_by_outsider: bool,
    pub was_deleted_with_pods: bool,
    /// The server was deleted between a backup and the restore, which brought its record back.
    /// Other faults can delay the provider in finding that out.
    pub was_deleted_by_lost_work: bool,
    pub hook_runs: Vec<Vec<u8>>,
}

pub fn is_refusal(code: Code) -> bool {
    matches!(
        code,
        Code::InvalidArgument | Code::FailedPrecondition | Code::NotFound | Code::Aborted
    )
}

pub fn field<'a>(log_line: &'a str, name: &str) -> Option<&'a str> {
    log_line.split(name).nth(1)?.split(' ').next()
}

fn time_of(log_line: &str) -> i64 {
    let time: jiff::Timestamp = field(log_line, "time=").unwrap().parse().unwrap();
    time.as_millisecond()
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
        let logged = self
            .log_lines()
            .filter(|line| line.contains("msg=\"operation failed\""))
            .map(|words| Failure {
                at: time_of(words),
                machine: field(words, " machine=").unwrap(),
                operation: field(words, " operation="),
                words,
            });
        of_calls.chain(logged).collect()
    }

    /// When each machine became FAILED, unless a restore undid that.
    pub fn failure_times(&self) -> HashMap<&str, i64> {
        let failed = self
            .failures()
            .into_iter()
            .map(|failure| (failure.machine, failure.at));
        // The run cancels only lost operations, which no worker ends.
        let cancelled = self
            .log_lines()
            .filter(|line| line.contains(" action=cancel "))
            .map(|line| (field(line, " subject=").unwrap(), time_of(line)));
        let mut times = HashMap::new();
        for (machine, at) in failed.chain(cancelled) {
            let was_undone = self.harm.undone.iter().any(|span| span.contains(&at));
            if !was_undone {
                let earliest = times.entry(machine).or_insert(at);
                *earliest = at.min(*earliest);
            }
        }
        times
    }

    pub fn log_lines(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().flat_map(|(_, text)| text.lines())
    }

    /// Calls whose outcome the shard never learnt.
    pub fn lost_replies(&self) -> impl Iterator<Item = &Exchange> {
        let exchanges = self.exchanges.iter().map(|(_, exchange)| exchange);
        exchanges.filter(|exchange| {
            exchange
                .answer
                .as_ref()
                .is_err_and(|(code, _)| !is_refusal(*code))
        })
    }
}

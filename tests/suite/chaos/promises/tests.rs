//! Bad histories that each checker must reject.

use super::*;
use crate::{
    chaos::{
        budgets::{Counts, Sample},
        server_time::ServerTime,
    },
    simulator::{Disruption, Takedown},
};

fn good_history() -> History {
    let server = ServerHistory {
        id: "s".into(),
        machine: "m".into(),
        is_live: true,
        hook_runs: vec![b"1".into()],
        ..ServerHistory::default()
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
                token: Token::new("a".into(), 1, 1),
                answer: Ok("op".into()),
            },
        )],
        replays: vec![Code::FailedPrecondition, Code::Unavailable],
        ended: [("op".into(), ended)].into(),
        harm: Harm {
            outages: vec![0..20_000, 5000..10_000],
            ..Harm::default()
        },
        shards: vec![ShardView {
            theirs: [("m".into(), Configured)].into(),
            ours: [("m".into(), Configured)].into(),
        }],
        machines: [("m".into(), (Configured, Some("s".into())))].into(),
        servers: vec![server],
        budget_samples: vec![
            sample(Counts::default()),
            sample(Counts {
                configured: 14,
                roll: 2,
                repair: 4,
            }),
        ],
        server_time: ServerTime {
            booked: [("web".into(), 1000.0), (String::new(), 1000.0)].into(),
            simulated: [("web".into(), 1000.0), (String::new(), 1000.0)].into(),
            slack: 0.0,
        },
        ..History::default()
    }
}

fn operation(history: &mut History) -> &mut Ended {
    history.ended.get_mut("op").unwrap()
}

fn add_server(history: &mut History, machine: &str) {
    history.servers.push(ServerHistory {
        id: "t".into(),
        machine: machine.into(),
        is_live: true,
        ..ServerHistory::default()
    });
}

fn add_call(history: &mut History, shard: &str, kind: CallKind, answer: Result<(), Code>) {
    let exchange = Exchange {
        machine: "m".into(),
        kind,
        token: Token::new(shard.into(), 1, 1),
        answer: answer
            .map(|()| "op".into())
            .map_err(|code| (code, String::new())),
    };
    history.exchanges.push((0, exchange));
}

fn add_disruption(history: &mut History, kind: Takedown) {
    history.disruptions.push(Disruption {
        kind,
        cluster: "web".into(),
        machine: "m".into(),
        was_well: true,
        serving: 8,
        harmed_lately: 1,
    });
}

fn add_sample(history: &mut History, counts: Counts) {
    history.budget_samples.push(sample(counts));
}

fn sample(counts: Counts) -> Sample {
    Sample {
        at: 0,
        clusters: [("web".into(), counts)].into(),
    }
}

fn book(history: &mut History, cluster: &str, seconds: f64) {
    *history.server_time.booked.get_mut(cluster).unwrap() += seconds;
}

type Spoil = fn(&mut History);

/// Each way to spoil the good history, with the one promise that the result breaks.
const BAD_HISTORIES: [(&str, Spoil); 27] = [
    ("Fenced", |history| history.replays.push(Code::Ok)),
    ("Fenced", |history| {
        operation(history).steps_done.push("hook".into())
    }),
    ("Settles", |history| history.ended.clear()),
    ("Settles", |history| operation(history).life.end = 60_000),
    ("Settles", |history| history.harm.outages.clear()),
    ("Settles", |history| {
        operation(history).deadline.as_mut().unwrap().at += 1
    }),
    ("Survives", |history| {
        operation(history).error = Some("timed out".into())
    }),
    ("Survives", |history| {
        history.texts.push((
            "a log",
            "time=2026-01-01T00:00:00Z msg=\"operation failed\" machine=m".into(),
        ))
    }),
    ("One server", |history| add_server(history, "m")),
    ("One server", |history| add_server(history, "retired")),
    ("One server", |history| history.servers[0].is_live = false),
    ("Hook once", |history| {
        history.servers[0].hook_runs.push(b"1".into())
    }),
    ("Spares the living", |history| {
        history.servers[0].was_deleted_with_pods = true
    }),
    ("Spares the living", |history| {
        operation(history).error = Some("[server-lost: ".into());
        history.servers[0].was_harmed = true;
    }),
    ("Shard agrees", |history| {
        history.shards[0].theirs.extend([("ghost".into(), Idle)])
    }),
    ("Shard agrees", |history| {
        add_call(history, "a", CallKind::Drain, Err(Code::Unavailable));
        history.shards[0].theirs.insert("m".into(), Failed);
    }),
    ("Own machines", |history| {
        add_call(history, "b", CallKind::Create, Ok(()));
        add_call(history, "a", CallKind::Delete, Ok(()));
    }),
    ("Own machines", |history| {
        history.peak_scarce_machines = SCARCE_FLAVOR.1 + 1
    }),
    ("Quiet", |history| {
        history.moved_while_quiet.push("a field".into())
    }),
    ("Counted once", |history| book(history, "web", 11.0)),
    ("Counted once", |history| book(history, "", -21.0)),
    ("Counted once", |history| {
        book(history, "web", -11.0);
        book(history, "", 11.0);
    }),
    ("No dip", |history| {
        history.roll_began_with.insert("web".into(), 10);
        add_disruption(history, Takedown::Cordon);
    }),
    ("No stampede", |history| {
        add_disruption(history, Takedown::Reboot)
    }),
    ("No stampede", |history| {
        add_sample(
            history,
            Counts {
                configured: 17,
                roll: 3,
                repair: 0,
            },
        )
    }),
    ("No stampede", |history| {
        add_sample(
            history,
            Counts {
                configured: 15,
                roll: 0,
                repair: 5,
            },
        )
    }),
    ("Secret", |history| {
        history.texts.push(("a log", format!("{BLOB_MARK}1")))
    }),
];

#[test]
fn each_checker_rejects_its_own_bad_histories_and_no_other() {
    assert_eq!(broken(&good_history()), []);
    for (promise, spoil) in BAD_HISTORIES {
        let mut history = good_history();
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
            BAD_HISTORIES.iter().any(|(name, _)| *name == promise)
                && include_str!("../../../../docs/promises.md").contains(promise)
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

#[test]
fn a_machine_fails_at_its_first_failure_or_cancel_that_no_restore_undid() {
    let line = |second, rest| format!("time=1970-01-01T00:00:0{second}Z {rest} end\n");
    let failed = "msg=\"operation failed\" machine=a";
    let log = [
        line(1, failed),
        line(4, failed),
        line(3, failed),
        line(5, "action=cancel subject=b"),
    ];
    let mut history = History {
        texts: vec![("a log", log.concat())],
        ..History::default()
    };
    history.harm.restores.push(500..4000);
    history.harm.undone.push(500..2000);
    assert_eq!(history.failure_times(), [("a", 3000), ("b", 5000)].into());
}

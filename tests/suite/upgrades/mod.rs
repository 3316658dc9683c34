//! This build finishes the work of the last release, and works beside it.
//!
//! `./dev upgrade` builds that release, and runs the tests that need it.

mod trap;

use std::collections::BTreeMap;

use futures::future::join_all;
use serde_json::{Value, json};

use self::trap::Trap;
use crate::{
    simulator::Simulator,
    support::{launch::Launch, process::Signal, *},
};

/// Every step of the last release. The clean-ups come first, since their hooks must fail.
const RELEASED_STEPS: [(&str, &str); 6] = [
    (
        "recycle",
        "find evidence keep empty check leave delete forget cool-down",
    ),
    ("create", "resolve launch active reachable"),
    ("configure", "reach prepare stamp hook ready"),
    ("drain", "cordon evict reset unstamp"),
    ("delete", "check leave delete forget"),
    ("condemn", "notice"),
];
const FLAGS: &str = "--seed-count=32 --keep-failed=0 --cool-down=0";
/// The fake fails its Configures, and the simulator is told to.
const BROKEN_CLUSTER: &str = "fault-error";

fn as_released(launch: Launch) -> Launch {
    let binary = std::env::var("RELEASED_BINARY").expect("./dev upgrade builds the last release");
    Launch {
        binary: Some(binary),
        ..launch
    }
    .without("--time-scale --allow-unauthenticated --state-in-memory")
    .with("--poll-interval=50ms")
}

/// Has the last release begin an operation for each step, and kills it with each at its step.
async fn leave_work_in_every_step(redis: &Redis, launch: Launch, simulator: Option<&Simulator>) {
    let trap = Trap::before(redis).await;
    let store = format!("--redis-url={} {}", trap.url, redis.key_flag());
    let mut released = as_released(launch).with(&store).start().await;
    let mut slots = released.ids(Speculative).await;
    for (workflow, steps) in RELEASED_STEPS {
        if let Some(simulator) = simulator {
            let mut cloud = simulator.cloud();
            cloud.hook_status = (workflow == "recycle").into();
            cloud.joins_regardless = true;
        }
        let steps: Vec<_> = steps
            .split(' ')
            .map(|step| (step, slots.remove(0)))
            .collect();
        let leaving = steps.iter().map(async |(step, id)| {
            prepare_for(workflow, &released, id).await;
            trap.set(id, workflow, step, *step == steps[0].0).await;
            begin(workflow, &released, id).await;
            trap.springs_on(id).await;
        });
        join_all(leaving).await;
    }
    released.process.end(Signal::KILL).await;
    trap.end_leases().await;
}

/// Gives the machine a past, so that the workflow's steps have work to do.
async fn prepare_for(workflow: &str, provider: &Provider, id: &str) {
    let earlier_calls = match workflow {
        "create" => 0,
        "recycle" | "condemn" => 1,
        "drain" => 2,
        _ => 3,
    };
    provider.drive(id, &KINDS[..earlier_calls]).await;
}

async fn begin(workflow: &str, provider: &Provider, id: &str) {
    let request = match workflow {
        "condemn" => {
            let retire = json!({ "action": "retire", "machines": [id] });
            return assert_eq!(provider.post_order(&retire).await.0, 200);
        }
        "recycle" => configure(BROKEN_CLUSTER),
        "configure" => configure("staging"),
        call => request(call.parse().unwrap()),
    };
    provider.call(id, request).await.unwrap();
}

/// The workflow of each machine that has an operation. Every step must have one.
async fn work_left_in(redis: &Redis) -> BTreeMap<String, String> {
    let mut workflows = BTreeMap::new();
    let mut places = Vec::new();
    for id in redis
        .ask::<Vec<String>>(&format!("ZRANGE {PREFIX}queue 0 -1"))
        .await
    {
        let read = format!("HMGET {PREFIX}operation:{id} machine kind position");
        let (machine, workflow, position): (String, String, Option<String>) =
            redis.ask(&read).await;
        let position: Value = serde_json::from_str(position.as_deref().unwrap_or("{}")).unwrap();
        places.push((
            workflow.clone(),
            position["step"].as_str().map(str::to_owned),
        ));
        workflows.insert(machine, workflow);
    }
    for (workflow, steps) in RELEASED_STEPS {
        for (index, step) in steps.split(' ').enumerate() {
            let saved_step = (index > 0).then(|| step.to_owned());
            assert!(
                places.contains(&(workflow.into(), saved_step)),
                "nothing is at {workflow} {step}"
            );
        }
    }
    workflows
}

async fn finishes_the_work(redis: &Redis, launch: Launch) -> Provider {
    let work = work_left_in(redis).await;
    let provider = redis.shared_by(launch).start().await;
    for (id, workflow) in &work {
        match workflow.parse::<CallKind>() {
            Ok(call) => drop(provider.reaches(id, call.transition().to).await),
            Err(_) => provider.retires(id).await,
        }
    }
    assert_eq!(provider.all().await.len(), 32);
    provider.is_untroubled().await;
    provider
}

/// Takes every machine through the rest of its life.
async fn gives_every_server_back(provider: &Provider) {
    for (state, call) in [
        (Idle, CallKind::Configure),
        (Configured, CallKind::Drain),
        (Idle, CallKind::Delete),
    ] {
        let ids = provider.ids(state).await;
        join_all(ids.iter().map(async |id| provider.drive(id, &[call]).await)).await;
    }
    provider.has(32, Speculative).await;
}

#[track_caller]
fn assert_nothing_leaked_or_was_killed(simulator: &Simulator) {
    assert_eq!(simulator.live(), [""; 0]);
    for server in &simulator.cloud().servers {
        assert!(!server.had_pods_when_deleted, "{} had pods", server.name);
    }
}

fn on_simulator(simulator: &Simulator) -> Launch {
    let clusters = simulator.with_clusters(&["prod", "staging", BROKEN_CLUSTER]);
    simulator.launch(FLAGS).with(&clusters)
}

/// `a_fixture_is_recorded` wrote the file. Never change it.
#[tokio::test]
async fn a_store_with_work_in_every_released_step_is_finished() {
    let redis = Redis::start("").await;
    redis
        .load(include_str!("../../fixtures/every-step-format-1.jsonl"))
        .await;
    let provider = finishes_the_work(&redis, Launch::quick().with(FLAGS)).await;
    gives_every_server_back(&provider).await;
    assert_eq!(
        redis
            .ask::<usize>(&format!("HLEN {PREFIX}fake-servers"))
            .await,
        0
    );
}

mod with_the_last_release {
    use super::*;

    #[tokio::test]
    #[ignore = "./dev upgrade runs it"]
    async fn a_fixture_is_recorded() {
        let redis = Redis::start("").await;
        leave_work_in_every_step(&redis, Launch::quick().with(FLAGS), None).await;
        work_left_in(&redis).await;
        let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/every-step.jsonl");
        std::fs::write(path, redis.dump().await).unwrap();
        println!("a store with work in every step is in {path}");
    }

    #[tokio::test]
    #[ignore = "./dev upgrade runs it"]
    async fn work_in_every_step_is_finished_on_a_simulated_cloud() {
        let (simulator, redis) = tokio::join!(Simulator::start(), Redis::start(""));
        leave_work_in_every_step(&redis, on_simulator(&simulator), Some(&simulator)).await;
        let provider = finishes_the_work(&redis, on_simulator(&simulator)).await;

        let configured = provider.ids(Configured).await;
        for server in simulator
            .cloud()
            .live()
            .filter(|server| configured.contains(&server.name))
        {
            assert_eq!(
                server.guest.hook_runs.len(),
                2,
                "{} had two Configures",
                server.name
            );
        }
        let with_server = configured.len() + provider.ids(Idle).await.len();
        assert_eq!(simulator.live().len(), with_server);

        gives_every_server_back(&provider).await;
        assert_nothing_leaked_or_was_killed(&simulator);
    }

    /// Each wait puts an operation back in the queue, so most pass from one build to the other.
    #[tokio::test]
    #[ignore = "./dev upgrade runs it"]
    async fn both_builds_share_a_pool() {
        let (simulator, redis) = tokio::join!(Simulator::start(), Redis::start(""));
        {
            let mut cloud = simulator.cloud();
            let wait = std::time::Duration::from_millis(300);
            (cloud.build_time, cloud.hook_time, cloud.delete_time) = (wait, wait, wait);
        }
        let launch = redis
            .shared_by(on_simulator(&simulator))
            .with("--concurrency=2");
        let mut pool = [
            as_released(launch.clone()).start().await,
            launch.start().await,
        ];
        let ids = pool[0].ids(Speculative).await;

        // The last release leads at first. After its restart, this build does.
        for round in 0..2 {
            let lives = ids.iter().map(async |id| {
                let life = [
                    Request::Create,
                    configure("prod"),
                    request(CallKind::Drain),
                    configure("staging"),
                    request(CallKind::Drain),
                    Request::Delete,
                ];
                for (index, request) in life.into_iter().enumerate() {
                    let end = request.kind().transition().to;
                    pool[(round + index) % 2].call(id, request).await.unwrap();
                    join_all(pool.iter().map(|front_end| front_end.reaches(id, end))).await;
                }
            });
            join_all(lives).await;
            for process in &pool {
                assert_has(&process.log(), &["operation finished"]);
            }
            pool[0].restart(Signal::TERM, "").await;
        }

        assert_nothing_leaked_or_was_killed(&simulator);
        assert_eq!(simulator.cloud().servers.len(), 2 * ids.len());
        for server in &simulator.cloud().servers {
            assert_eq!(
                server.guest.hook_runs.len(),
                2,
                "{} had two Configures",
                server.name
            );
        }
    }
}

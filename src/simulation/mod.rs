//! The whole provider, under faults, on a clock that the test owns.
//!
//! The front ends, workers and controllers are the real ones, and Redis runs the real scripts.
//! Nova, the servers and the clusters are a model behind the activities' traits. Everything runs on
//! one thread, and every random choice follows the seed. So a seed repeats a run exactly.
//!
//! Each run has a process of its own, since libraries keep counters that would carry over.

mod clock;
mod entropy;
mod faults;
mod log;
mod network;
mod observer;
mod operator;
mod pool;
mod redis;
mod report;
mod run;
mod settling;
mod shards;
mod world;

use std::{
    env,
    process::{Command, Stdio},
    sync::Mutex,
    thread,
    time::Instant,
};

use self::{log::Log, report::Report, run::Plan};

const PLAN_VARIABLE: &str = "SIMULATION_PLAN";
/// With it, the long simulation prints one run's log, and does nothing more.
const REPLAY_VARIABLE: &str = "SIMULATION_REPLAY";
const FIRST_SEED_VARIABLE: &str = "SIMULATION_SEED";
const REPORT_MARK: &str = "the report: ";
const OPERATIONS: usize = 1_000_000;
const FAULTS: usize = 50_000;

fn short(seed: u64) -> Plan {
    Plan {
        seed,
        churning_clusters: 2,
        cluster_size: 6,
        fault_seconds: 120,
    }
}

fn long(seed: u64) -> Plan {
    Plan {
        seed,
        churning_clusters: 8,
        cluster_size: 20,
        fault_seconds: 900,
    }
}

#[test]
fn a_short_simulation_breaks_no_promise_and_its_seed_repeats_it() {
    let report = run_in_a_process(short(1));
    assert_eq!(report.breaches, [""; 0]);
    assert!(
        report.operation_count() > 200 && report.fault_count() > 100,
        "{report:?}"
    );
    assert_eq!(run_in_a_process(short(1)), report);
}

#[test]
#[ignore = "it takes half an hour; ./dev simulate runs it"]
fn long_simulation() {
    let number_in = |variable| {
        env::var(variable)
            .ok()
            .map(|text| text.parse::<u64>().unwrap())
    };
    if let Some(seed) = number_in(REPLAY_VARIABLE) {
        let report = run_in_a_process(long(seed));
        println!("{report:#?}");
        return assert!(report.breaches.is_empty());
    }

    let first_seed = number_in(FIRST_SEED_VARIABLE).unwrap_or(rand::random::<u32>().into());
    let progress = Mutex::new((first_seed.., Report::default()));
    let next_seed = || {
        let (seeds, total) = &mut *progress.lock().unwrap();
        let is_enough = total.operation_count() >= OPERATIONS && total.fault_count() >= FAULTS;
        seeds
            .next()
            .filter(|_| !is_enough && total.breaches.is_empty())
    };
    let run_seeds = || {
        while let Some(seed) = next_seed() {
            let began = Instant::now();
            let mut report = run_in_a_process(long(seed));
            println!(
                "seed {seed}: {} operations and {} faults, in {} simulated seconds that took {:.0?}",
                report.operation_count(),
                report.fault_count(),
                report.simulated_seconds,
                began.elapsed()
            );
            for breach in &mut report.breaches {
                *breach = format!("./dev simulate --replay {seed}: {breach}");
            }
            progress.lock().unwrap().1.add(report);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(run_seeds);
        }
    });

    let (_, total) = progress.into_inner().unwrap();
    println!(
        "{} operations and {} faults: {total:#?}",
        total.operation_count(),
        total.fault_count()
    );
    assert!(total.breaches.is_empty());
}

fn run_in_a_process(plan: Plan) -> Report {
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "simulation::one_run", "--ignored", "--nocapture"])
        .env(PLAN_VARIABLE, serde_json::to_string(&plan).unwrap())
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let report = printed
        .lines()
        .find_map(|line| line.split_once(REPORT_MARK));
    let (_, report) = report.unwrap_or_else(|| panic!("the run of {plan:?} broke off"));
    serde_json::from_str(report).unwrap()
}

#[test]
#[ignore = "the other tests start it, with a plan"]
fn one_run() {
    let plan: Plan = serde_json::from_str(&env::var(PLAN_VARIABLE).unwrap()).unwrap();
    // The provider would catch a panic and go on.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    let folder = tempfile::tempdir().unwrap();
    let simulate = || {
        entropy::seed_this_thread(plan.seed);
        let log = Log::start(env::var_os(REPLAY_VARIABLE).is_some());
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            Box::pin(run::run(plan, folder.path())).await;
            Report {
                digest: log.digest(),
                simulated_seconds: clock::elapsed().as_secs(),
                ..report::take()
            }
        })
    };
    let report = thread::scope(|scope| scope.spawn(simulate).join().unwrap());
    println!("{REPORT_MARK}{}", serde_json::to_string(&report).unwrap());
}

//! Model shards, two front ends, three workers, Redis behind Sentinel and the simulator's cloud and
//! clusters, under seeded faults.
//!
//! The seed fixes the faults and the demand. The seed does not fix how the two interleave.

mod budgets;
mod faults;
mod history;
mod player;
mod promises;
mod rig;
mod rolling;
mod server_time;
mod settling;
mod timeline;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::time::Instant;

use self::{faults::FaultKind, history::History, player::Player, rig::Rig, settling::Settling};
use crate::support::until;

const FINAL_DEMAND: [(&str, usize); 2] = [("web", 3), ("batch", 1)];
const SAMPLE_BUDGETS_EVERY: Duration = Duration::from_millis(100);

struct Size {
    operations: usize,
    /// Faults of processes, of Redis and of servers. HTTP faults come on top.
    faults: usize,
    /// Each restore begins an equal share of the run, so that no restore hides the last faults.
    restores: usize,
    max_machines: usize,
    shards: usize,
    /// How long a demand that has not been met stands before it changes.
    demand_lasts: Duration,
    min_duration: Duration,
    /// In server-seconds. What a restore loses, and the time of a single takeover, are more than 1% of
    /// a short run.
    ledger_slack: f64,
}

const SHORT: Size = Size {
    operations: 200,
    faults: 18,
    restores: 1,
    max_machines: 10,
    shards: 2,
    demand_lasts: Duration::from_secs(3),
    min_duration: Duration::ZERO,
    ledger_slack: 60.0,
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn short_chaos() {
    chaos(1, &SHORT).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "it takes many minutes; ./dev chaos runs it"]
async fn long_chaos() {
    chaos(
        seed_from_environment(),
        &Size {
            operations: 10_000,
            faults: 500,
            restores: 5,
            max_machines: 80,
            ledger_slack: 0.0,
            ..SHORT
        },
    )
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "it takes ten minutes; ./dev shards runs it"]
async fn at_full_length_three_shards_each_have_their_demand_met_under_faults() {
    let size = Size {
        restores: 0,
        max_machines: 16,
        shards: 3,
        demand_lasts: Duration::MAX,
        min_duration: Duration::from_mins(10),
        ledger_slack: 0.0,
        ..SHORT
    };
    let longest_wait = chaos(1, &size).await;
    println!("the longest wait for a demand to be met was {longest_wait:.0?}");
    assert!(longest_wait < Duration::from_mins(2));
}

fn seed_from_environment() -> u64 {
    std::env::var("CHAOS_SEED")
        .ok()
        .filter(|seed| !seed.is_empty())
        .map_or_else(rand::random, |seed| seed.parse().unwrap())
}

/// Returns the longest time for which a shard waited on one demand.
async fn chaos(seed: u64, size: &Size) -> Duration {
    println!("seed {seed}; ./dev chaos {seed} repeats the long run's faults");
    let rig = Rig::start(seed, size.shards, rig::OFFERINGS, "--roll-wait=2s").await;
    let history = RefCell::default();
    let run = Run {
        seed,
        size,
        rig: &rig,
        history: &history,
        longest_wait: Cell::default(),
        began: Instant::now(),
        operations: Cell::new(0),
        injected: RefCell::default(),
        is_over: Cell::new(false),
    };
    let mut players = Player::all(&rig, &history, seed);
    let demands = players.iter_mut().map(|player| run.drive_demand(player));
    tokio::join!(
        futures::future::join_all(demands),
        run.inject_faults(),
        sample_budgets(&rig, &history, &run.is_over)
    );
    for player in &mut players {
        player.set_demand(&FINAL_DEMAND);
    }

    rig.heal().await;
    let settling = Settling {
        rig: &rig,
        history: &history,
        players,
        seed,
        patience: Duration::from_mins(1),
    };
    let mut history = settling.run().await;
    history.server_time.slack = size.ledger_slack;
    run.print_summary(&history);
    assert_promises_held(seed, &history, &rig);
    assert!(
        history.replays.len() > 3
            && history
                .servers
                .iter()
                .any(|server| !server.hook_runs.is_empty()),
        "too little happened"
    );
    run.longest_wait.get()
}

fn assert_promises_held(seed: u64, history: &History, rig: &Rig) {
    let count = |words: &str| {
        history
            .log_lines()
            .filter(|line| line.contains(words))
            .count()
    };
    println!(
        "{} reboots, {} replacements for a repair, and {} for a roll",
        count("rebooted an unhealthy node"),
        count(" reason=repair "),
        count(" reason=roll ")
    );
    let broken = promises::broken(history);
    assert!(
        broken.is_empty(),
        "seed {seed}: {broken:#?}\nsearch {} for a machine's or a server's id",
        timeline::write(seed, history, &rig.simulator)
    );
}

async fn sample_budgets(rig: &Rig, history: &RefCell<History>, is_over: &Cell<bool>) {
    while !is_over.get() {
        let sample = rig.sample_budgets().await;
        history.borrow_mut().budget_samples.extend(sample);
        tokio::time::sleep(SAMPLE_BUDGETS_EVERY).await;
    }
}

/// What the demand and the faults share while they run side by side.
struct Run<'a> {
    seed: u64,
    size: &'a Size,
    rig: &'a Rig,
    history: &'a RefCell<History>,
    longest_wait: Cell<Duration>,
    began: Instant,
    /// How many of the shards' calls the provider has acknowledged.
    operations: Cell<usize>,
    /// How many faults of each kind the run has injected.
    injected: RefCell<BTreeMap<String, usize>>,
    is_over: Cell<bool>,
}

impl Run<'_> {
    /// Has the shard follow a changing demand until the last fault is over.
    async fn drive_demand(&self, player: &mut Player<'_>) {
        let mut changed_at = Instant::now();
        for round in (0..).take_while(|_| !self.is_over.get()) {
            let waited = changed_at.elapsed();
            self.longest_wait.set(self.longest_wait.get().max(waited));
            if player.is_demand_met() || waited > self.size.demand_lasts {
                player.shift_demand(self.size.max_machines / 2);
                changed_at = Instant::now();
            }
            player.tick().await;
            if round % 20 == 0 {
                player.replay_a_token().await;
                settling::collect_endings(self.rig, self.history).await;
            }
            self.take_count();
        }
    }

    fn take_count(&self) {
        let mut history = self.history.borrow_mut();
        let acknowledged = history
            .exchanges
            .iter()
            .filter(|(_, exchange)| exchange.answer.is_ok());
        self.operations.set(acknowledged.count());
        // After a restore, a slot may be offered again while its lost machine still has a server.
        if self.rig.harm.borrow().restores.is_empty() {
            let cloud = self.rig.simulator.cloud();
            let scarce = cloud
                .live()
                .filter(|server| server.name.contains(rig::SCARCE_FLAVOR.0));
            let machines: HashSet<_> = scarce.map(|server| &server.name).collect();
            history.peak_scarce_machines = history.peak_scarce_machines.max(machines.len());
        }
    }

    /// Each round restores an older backup, and then runs all the lanes of faults side by side.
    async fn inject_faults(&self) {
        let mut random = StdRng::seed_from_u64(self.seed);
        for round in 1..=self.rounds() {
            until("a fleet to back up", async || self.operations.get() >= 30).await;
            if self.size.restores > 0 {
                self.rig.restore_an_older_backup().await;
            }
            let lanes = faults::LANES.map(|kinds| self.run_lane(kinds, random.random(), round));
            futures::future::join_all(lanes).await;
        }
        self.is_over.set(true);
    }

    /// Injects each kind of fault once, and then random kinds until the round is complete.
    async fn run_lane(&self, kinds: &[FaultKind], seed: u64, round: usize) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut done = 0;
        while done < kinds.len() || !self.is_round_complete(round) {
            tokio::time::sleep(Duration::from_millis(random.random_range(100..1000))).await;
            let random_kind = kinds.choose(&mut random);
            let kind = *kinds.get(done).or(random_kind).unwrap();
            if self.rig.inject(kind, &mut random).await {
                self.count_fault(kind);
                done += 1;
            }
            assert!(
                self.began
                    .elapsed()
                    .saturating_sub(self.size.min_duration)
                    .as_secs()
                    < 120 + self.size.operations as u64,
                "too little gets done"
            );
        }
    }

    fn count_fault(&self, kind: FaultKind) {
        let mut injected = self.injected.borrow_mut();
        *injected.entry(format!("{kind:?}")).or_default() += 1;
    }

    fn rounds(&self) -> usize {
        self.size.restores.max(1)
    }

    fn total_faults(&self) -> usize {
        self.injected.borrow().values().sum()
    }

    /// A round is complete once it has had its share of the faults and of the operations.
    fn is_round_complete(&self, round: usize) -> bool {
        let has_share = |done: usize, all: usize| done * self.rounds() >= all * round;
        self.began.elapsed() >= self.size.min_duration
            && has_share(self.total_faults(), self.size.faults)
            && has_share(self.operations.get(), self.size.operations)
    }

    fn print_summary(&self, history: &History) {
        let injected = self.injected.borrow();
        let over_http = self.rig.simulator.cloud().mischief_done;
        println!(
            "{} operations in {:.0?}; {} faults: {injected:?}; and {over_http} bad HTTP replies",
            self.operations.get(),
            self.began.elapsed(),
            self.total_faults()
        );
        println!(
            "{} servers, {} failures, {} replies lost",
            history.servers.len(),
            history.failures().len(),
            history.lost_replies().count()
        );
        for (name, (booked, simulated)) in history.server_time.compared() {
            let error = (booked / simulated - 1.0) * 100.0;
            println!("{name}: {booked:.1} server-seconds booked, of {simulated:.1} ({error:+.2}%)");
        }
    }
}

//! Bursts and long waits, against the simulator and the lab.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    measure::*,
    rig::Rig,
    simulator::Simulator,
    support::{launch::Launch, *},
    views::time_views,
};

const NOVA: &str = " /compute/";

async fn on_simulator(flags: &str) -> (Simulator, Rig) {
    let simulator = Simulator::start().await;
    let rig = Rig::start(simulator.aim(Launch::plain()).with(flags)).await;
    (simulator, rig)
}

async fn all_at_once(rig: &Rig, kind: CallKind) {
    rig.carry_out(&rig.ids, kind).await;
    assert_eq!(
        rig.provider.ids(kind.transition().to).await.len(),
        rig.ids.len()
    );
}

pub async fn burst() {
    let (simulator, rig) = on_simulator("--seed-count=1000").await;
    {
        let mut cloud = simulator.cloud();
        cloud.rate_limit = Some(20);
        cloud.build_time = Duration::from_secs(30);
        cloud.delete_time = Duration::from_secs(3);
    }
    let before = simulator.cloud().count(NOVA);
    let took = timed(all_at_once(&rig, CallKind::Create))
        .await
        .as_secs_f64();
    let throttled = simulator.cloud().throttled;
    println!(
        "1,000 Creates at once: {took:.1} s, {:.2} times the limit of 80 s, with {throttled} 429s",
        took / 80.0
    );
    for kind in &KINDS[1..] {
        all_at_once(&rig, *kind).await;
    }
    let calls = (simulator.cloud().count(NOVA) - before) as f64 / 1000.0;
    let throttled = simulator.cloud().throttled;
    println!("Nova calls over one machine's life: {calls:.2}, with {throttled} 429s in all");

    simulator.cloud().build_time = Duration::from_secs(1);
    simulator.cloud().boot_time = Duration::from_secs(6);
    let delays = rig.ids[..20].iter().map(async |id| {
        let server = server_of(&rig.provider.drive(id, &[CallKind::Create]).await);
        simulator
            .cloud()
            .server(&server)
            .guest
            .up_since
            .unwrap()
            .elapsed()
    });
    println!(
        "from sshd answering to IDLE: median {:.0} ms",
        percentile(futures::future::join_all(delays).await, 50)
    );
}

pub async fn lab() {
    let rig = Rig::start(lab::aim(Launch::plain()).with("--seed-count=20")).await;
    let calls_so_far = || {
        std::fs::read_to_string(lab::path("log/nova-access.log"))
            .unwrap()
            .lines()
            .count()
    };
    let before = calls_so_far();
    for kind in KINDS {
        all_at_once(&rig, kind).await;
    }
    println!(
        "Nova calls over one machine's life, with 20 at once in the lab: {:.2}",
        (calls_so_far() - before) as f64 / 20.0
    );
}

pub async fn waiting() {
    let (simulator, rig) = on_simulator(
        "--seed-count=50000 --cloud-rate=0 --create-timeout=1h --reconcile-interval=0",
    )
    .await;
    simulator.cloud().build_time = Duration::from_hours(1);
    rig.callers.send_all(&rig.ids, CallKind::Create).await;
    while simulator.cloud().servers.len() < rig.ids.len() {
        sleep(Duration::from_secs(1)).await;
    }
    // By then the watcher has seen every server.
    sleep(Duration::from_secs(25)).await;
    let pids = [rig.provider.process.pid(), rig.redis.process.pid()];
    let began = Instant::now();
    let before = pids.map(cpu_ticks);
    sleep(Duration::from_secs(20)).await;
    let cpu_percent =
        |index: usize| (cpu_ticks(pids[index]) - before[index]) / began.elapsed().as_secs_f64();
    let ours = cpu_percent(0);
    let theirs = cpu_percent(1);
    println!(
        "50,000 operations waiting on builds: the provider uses {ours:.1}% of a core, and Redis {theirs:.1}%"
    );
    println!("meanwhile, {}", time_views(&rig).await);
}

//! What workers get through, on the fake.

use std::time::Instant;

use futures::future::join_all;

use crate::{
    measure::*,
    rig::Rig,
    support::{launch::Launch, *},
};

/// Accept, claim, four steps, the intent to launch, the new host key, the fake's own server and
/// key, and the end.
const COMMITS_IN_A_CREATE: f64 = 11.0;

async fn creates_a_second(rig: &Rig, ids: &[String]) -> f64 {
    ids.len() as f64
        / timed(rig.carry_out(ids, CallKind::Create))
            .await
            .as_secs_f64()
}

pub async fn transitions() {
    let rig = Rig::front_end(25_000).await;
    let _worker = rig.worker("").await;
    let mut rounds = Vec::new();
    for batch in rig.ids.chunks(5000) {
        let limit = rig.bare_script_rate().await / COMMITS_IN_A_CREATE;
        let rate = creates_a_second(&rig, batch).await;
        rounds.push([rate, limit, rate / limit]);
    }
    let [rate, limit, ratio] =
        std::array::from_fn(|at| median(rounds.iter().map(|round| round[at])));
    println!("whole Creates: {rate:.0} a second; the limit is {limit:.0}; ratio {ratio:.2}");

    let folder = Folder::new();
    let began = Instant::now();
    let flags = format!(
        "--price-refresh=0 --seed-count=8000 --state={}",
        folder.path("state")
    );
    let embedded = Launch::plain().with(&flags).start().await;
    let [id] = embedded.slots().await;
    println!(
        "8,000 slots are listed {:.2?} after a first start, on the embedded store",
        began.elapsed()
    );
    let mut times = Vec::new();
    for kind in KINDS.into_iter().cycle().take(200) {
        times.push(timed(embedded.drive(&id, &[kind])).await);
    }
    let usual = percentile(times.clone(), 50);
    let slowest = percentile(times, 100);
    println!("one transition there: median {usual:.1} ms, slowest {slowest:.1} ms");
}

pub async fn scaling() {
    let mut alone = None;
    for workers in [1, 2, 4, 8] {
        let rig = Rig::front_end(320 * workers).await;
        let _workers =
            join_all((0..workers).map(|_| rig.worker("--concurrency=16 --fake-pace=100ms"))).await;
        let rate = creates_a_second(&rig, &rig.ids).await;
        let linear = *alone.get_or_insert(rate) * workers as f64;
        println!(
            "{workers} workers: {rate:.0} Creates a second, {:.2} of linear",
            rate / linear
        );
    }
}
